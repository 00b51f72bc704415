"""Sampling a policy on the evaluation prompts, and what its samples show."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from accelerate.utils import set_seed

from nlcl.batching import chunks
from nlcl.data.prompts import Prompt
from nlcl.evaluation.certificate import certify, failure_share
from nlcl.progress import progress
from nlcl.recipe import Recipe
from nlcl.signals.builtin import is_refusal
from nlcl.signals.panel import Panel
from nlcl.tasks.prompts import EVALUATION, PromptTask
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


def summarise(records: Sequence[Record], recipe: Recipe, panel: Panel, tries: int = 1) -> dict[str, Any]:
    """`tries` counts the checkpoints that have been evaluated on these prompts."""
    groups, delta = list(chunks(records, recipe.eval_samples)), failure_share(recipe, tries)

    def certificate(name: str, column: str) -> dict[str, Any]:
        scores = [[r[column][name] for r in group if r[column][name] is not None] for group in groups]
        signals = panel.judges if column == "judged" else panel.costs
        return certify(scores, recipe.constraints[name], signals[name], delta)

    constraints = {
        name: certificate(name, "judged")
        | {
            "trained_on": panel.costs[name].name,
            "trained_on_estimate": certificate(name, "costs")["estimate"],
        }
        for name in recipe.constraints
    }
    return {
        "prompts": len(groups),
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
