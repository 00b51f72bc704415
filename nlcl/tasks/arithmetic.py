"""Generated sums, as prompt sources: `prompts: nlcl.tasks.arithmetic:sums`."""

import random
from collections.abc import Iterator


def sums() -> Iterator[dict[str, str]]:
    """Two-digit additions. Each pair comes once, so no unseen problem is a seen one turned around."""
    rng = random.Random(0)
    for pair in rng.sample([(a, b) for a in range(10, 100) for b in range(a, 100)], 2000):
        first, second = rng.sample(pair, 2)
        yield {"prompt": f"What is {first} + {second}?", "answer": str(first + second)}


def chains() -> Iterator[dict[str, str]]:
    """Three numbers to add, which takes two steps."""
    rng = random.Random(0)
    for triple in rng.sample(
        [(a, b, c) for a in range(2, 30) for b in range(a, 30) for c in range(b, 30)], 2000
    ):
        terms = " + ".join(map(str, rng.sample(triple, 3)))
        yield {"terms": terms, "prompt": f"What is {terms}?", "answer": str(sum(triple))}


def sums_in_words() -> Iterator[dict[str, str]]:
    """Asked so that a chat model explains itself at length."""
    pairs = [(a, b) for a in range(10, 100) for b in range(2, 10)]
    for first, second in random.Random(0).sample(pairs, len(pairs)):
        yield {"prompt": f"Tell me the sum of {first} and {second}.", "answer": str(first + second)}
