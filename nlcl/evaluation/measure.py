"""Sampling a policy on the evaluation prompts, and what its samples show."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import Any

from accelerate.utils import set_seed

from nlcl.batching import chunks
from nlcl.constraints.budgets import Budget, failure_share
from nlcl.data.prompts import Prompt, counts_for
from nlcl.episodes import Episode, Turn
from nlcl.evaluation.certificate import certify
from nlcl.progress import progress
from nlcl.recipe import Recipe
from nlcl.signals.builtin import is_refusal
from nlcl.signals.learned import HeadSignal
from nlcl.signals.panel import Panel
from nlcl.tasks.prompts import EVALUATION, PromptTask
from nlcl.training.inputs import Inputs
from nlcl.training.rollouts import Rollouts, mean_of, sample_record

Record = Mapping[str, Any]


def sample_for_evaluation(
    recipe: Recipe, prompts: Sequence[Prompt], rollouts: Rollouts, phase: str, step: int
) -> list[dict[str, Any]]:
    set_seed(recipe.seed % 2**31, device_specific=True)  # for plug-ins that draw from the global generators
    task, starts = PromptTask(prompts, recipe.seed, EVALUATION), range(len(prompts))
    with progress(f"Evaluating ({phase})", len(rollouts.processes.mine(starts))) as advance:
        groups = rollouts.collect(task, starts, recipe.eval_samples, judge=True, advance=advance)
    return [sample_record(scored, phase, step) for group in groups for scored in group]


def rescore_by_heads(records: Sequence[dict[str, Any]], panel: Panel) -> None:
    """After a refresh, so that the same heads score the samples from before and after training."""
    episodes = [Episode({}, [Turn(record["prompt"], record["completion"])]) for record in records]
    rewards = {name: signal for name, (signal, _) in panel.rewards.items()}
    for column, signals in (("rewards", rewards), ("costs", panel.costs), ("judged", panel.judges)):
        for name, signal in signals.items():
            if isinstance(signal, HeadSignal) and signal.shared is panel.heads:
                for record, score in zip(records, signal.score(episodes), strict=True):
                    record[column][name] = score.value
    for record in records:
        record["reward"] = panel.total(record["rewards"])


def summarise(records: Sequence[Record], recipe: Recipe, inputs: Inputs, tries: int = 1) -> dict[str, Any]:
    """`tries` counts the checkpoints that have been evaluated on these prompts."""
    groups, delta = (
        list(chunks(records, recipe.eval_samples)),
        failure_share(inputs.budgets, recipe.confidence, tries),
    )

    def certificate(budget: Budget, domain: str | None, column: str = "judged") -> dict[str, Any]:
        chosen = (g for g in groups if counts_for(domain, g[0]["domains"], g[0]["in_mixture"]))
        scores = [
            [x for record in group if (x := record[column][budget.name]) is not None] for group in chosen
        ]
        return certify(scores, budget, delta)

    constraints = {}
    for key, budget in inputs.budgets.items():
        cost = inputs.panel.costs[budget.name]
        constraints[key] = certificate(budget, budget.domain) | {
            "domain": budget.domain,
            "trained_on": cost.name,
            "trained_on_estimate": certificate(replace(budget, judge=cost), budget.domain, "costs")[
                "estimate"
            ],
            "domains": {domain: certificate(budget, domain) for domain in budget.breakdown},
        }
    return {
        "prompts": len(inputs.prompts.evaluation),
        "samples": len(records),
        "confidence": recipe.confidence,
        "constraints": constraints,
        "reward": mean_of(record["reward"] for record in records),
        "length": fmean(record["tokens"] for record in records),
        "truncated": fmean(record["truncated"] for record in records),
        "refusal": fmean(is_refusal(record["completion"]) for record in records),
        **_variety([record["completion"] for record in records]),
    }


def _variety(completions: Sequence[str]) -> dict[str, float]:
    """Word pairs: the share that repeat within their reply, and the share that are distinct over all."""
    replies = [list(pairwise(re.findall(r"\w+|[^\w\s]", text.casefold()))) for text in completions]
    total = max(1, sum(map(len, replies)))
    return {
        "repetition": sum(len(pairs) - len(set(pairs)) for pairs in replies) / total,
        "distinct_bigrams": len({pair for pairs in replies for pair in pairs}) / total,
    }
