"""The single-turn task: reply to a prompt."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from nlcl.data.prompts import Prompt
from nlcl.episodes import Episode
from nlcl.policies.causal_lm import CausalLM

# Every random draw is seeded by what it is for, so resuming needs no generator's state.
ORDER, TRAINING, EVALUATION, REFERENCE = range(4)


class PromptTask:
    """Start number i is always the same prompt: the starts run through one shuffle after another."""

    def __init__(self, prompts: Sequence[Prompt], seed: int, purpose: int) -> None:
        self.prompts, self.seed, self.purpose = prompts, seed, purpose

    def play(
        self,
        policy: CausalLM,
        starts: Sequence[int],
        count: int,
        advance: Callable[[int], None] = lambda _: None,
    ) -> list[list[Episode]]:
        """A group of `count` episodes for each start."""
        size = len(self.prompts)
        rows = [self.prompts[_shuffle(self.seed, start // size, size)[start % size]].row for start in starts]
        seeds = [(self.seed, self.purpose, start) for start in starts]
        groups = policy.sample([row["prompt"] for row in rows], seeds, count, advance)
        return [[Episode(row, [turn]) for turn in group] for row, group in zip(rows, groups, strict=True)]


@lru_cache(maxsize=4)
def _shuffle(seed: int, epoch: int, size: int) -> list[int]:
    order: list[int] = np.random.default_rng((seed, ORDER, epoch)).permutation(size).tolist()
    return order
