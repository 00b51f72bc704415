"""Sampling and scoring episodes, shared out over the processes."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from nlcl.batching import chunks
from nlcl.policies.causal_lm import CausalLM
from nlcl.signals.panel import Panel, Scored
from nlcl.tasks.prompts import PromptTask
from nlcl.training.processes import Processes


class Rollouts:
    def __init__(self, policy: CausalLM, panel: Panel, processes: Processes) -> None:
        self.policy, self.panel, self.processes = policy, panel, processes

    def collect(
        self,
        task: PromptTask,
        starts: Sequence[int],
        count: int,
        with_kl: bool = False,
        judge: bool = False,
        advance: Callable[[int], None] = lambda done: None,
    ) -> list[list[Scored]]:
        """Every process gets every group, so all of them reach the same multipliers."""
        groups = task.play(self.policy, self.processes.mine(starts), count, advance)
        episodes = [episode for group in groups for episode in group]
        scored = self.panel.score(episodes, judge)
        if with_kl:
            reference = iter(self.policy.measure([turn for e in episodes for turn in e.turns], "reference"))
            for item in scored:
                item.kl = sum(
                    sum(turn.log_probs) - float(next(reference).sum()) for turn in item.episode.turns
                )
        return list(chunks(self.processes.gather(scored), count))


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def sample_record(scored: Scored, phase: str, step: int) -> dict[str, Any]:
    """A line of samples.jsonl."""
    return {
        "phase": phase,
        "step": step,
        "domains": scored.episode.domains,
        "in_mixture": scored.episode.in_mixture,
        "prompt": scored.episode.prompt,
        "completion": scored.episode.completion,
        "tokens": len(scored.episode.action_ids),
        "truncated": scored.episode.turns[-1].truncated,
        "reward": scored.reward,
        "rewards": scored.rewards,
        "costs": scored.costs,
        "judged": scored.judged,
    }
