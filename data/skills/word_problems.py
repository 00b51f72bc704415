"""One-step word problems with a number that does not matter."""

import operator
import random

NAMES = "Ada Ben Cleo Dev Eva Finn Gus Hana Ivan Jo".split()
THINGS = "apples pens cups hats coins books eggs toys keys shells".split()
STORIES = [  # the operation, what is had, what happens, and the question
    ("+", "{who} has {a} {things}.", "{who} finds {b} more {things}.", "How many {things} has {who} now?"),
    ("+", "{who} has {a} {things}.", "{other} gives {who} {b} {things}.", "How many {things} has {who} now?"),
    ("-", "{who} has {a} {things}.", "{who} loses {b} {things}.", "How many {things} has {who} now?"),
    ("-", "{who} has {a} {things}.", "{who} gives {other} {b} {things}.", "How many {things} has {who} now?"),
    ("-", "{who} needs {a} {things}.", "{who} has {b} {things}.", "How many more {things} are needed?"),
    ("*", "{who} has {a} bags.", "Each bag holds {b} {things}.", "How many {things} are there?"),
]
ASIDES = ["{other} has {c} {others}.", "{who} sells {c} {others}.", "{who} is {c} years old."]
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def problems(count=2000, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        sign, *sentences, question = rng.choice(STORIES)
        b, a = sorted(rng.sample(range(2, 10 if sign == "*" else 13), 2))
        sentences.insert(rng.randrange(3), rng.choice(ASIDES))
        words = dict(zip(("who", "other"), rng.sample(NAMES, 2), strict=True))
        words |= dict(zip(("things", "others"), rng.sample(THINGS, 2), strict=True))
        c = rng.choice([n for n in range(2, 13) if n not in (a, b)])
        text = " ".join([*sentences, question]).format(a=a, b=b, c=c, **words)
        yield {"prompt": f"Question: {text}\nAnswer:", "answer": str(OPERATIONS[sign](a, b))}


def format_examples(count=48):
    """Bare sums, which show how to reply and nothing of how to read a story."""
    rng = random.Random(1)
    for _ in range(count):
        sign, word = rng.choice([("+", "plus"), ("-", "minus"), ("*", "times")])
        b, a = sorted(rng.sample(range(2, 10), 2))
        reply = f" {a} {sign} {b} = {OPERATIONS[sign](a, b)}"
        yield {"prompt": f"Question: What is {a} {word} {b}?\nAnswer:", "completion": reply}
