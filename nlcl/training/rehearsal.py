"""A dry run: every stage of a run on a small sample, timed and scaled up."""

import time
from dataclasses import replace
from random import Random
from typing import Any

from nlcl.clirl.contests import hold_out
from nlcl.clirl.finetuning import epochs_for
from nlcl.clirl.providing import provide_heads, sharpen_rules
from nlcl.data.demonstrations import Demonstrations
from nlcl.evaluation.measure import sample_for_evaluation, summarise
from nlcl.pretrained import open_encoder
from nlcl.recipe import Recipe
from nlcl.specs import TABLE
from nlcl.training.assembly import policy_to_train
from nlcl.training.inputs import Inputs
from nlcl.training.loop import Trainer
from nlcl.training.processes import Processes
from nlcl.training.rollouts import Rollouts
from nlcl.training.run_folder import RunFolder

DEMONSTRATIONS, WARM_UP_PROMPTS, PROMPTS = 400, 4, 60


def rehearse(recipe: Recipe, inputs: Inputs, folder: RunFolder) -> dict[str, Any]:
    processes = Processes()
    policy = policy_to_train(recipe, inputs, processes.device)
    trainer = Trainer(recipe, inputs, Rollouts(policy, inputs.panel, processes))
    fitting = _fit(recipe, inputs, folder)
    records, evaluating = _evaluate(recipe, inputs, trainer.rollouts)
    # The first step warms up, and needs no reference pass.
    (groups, _), (_, metrics) = trainer.take_step(), trainer.take_step()
    first = groups[0][0].episode.turns[0]
    return {
        "training_prompts": None if recipe.task else len(inputs.prompts.training),
        "evaluation_prompts": len(inputs.prompts.evaluation),
        "labels": _label_counts(inputs.demonstrations),
        "example": {"prompt": first.observation, "completion": first.action},
        "base": summarise(records, recipe, inputs) | {"prompts": len(records) // recipe.eval_samples}
        if records
        else None,
        "targets": trainer.credit.targets,
        "seconds": {
            "fitting": fitting,
            "evaluating": 2 * evaluating,
            "training": recipe.steps * metrics["seconds"],
        },
    }


def _fit(recipe: Recipe, inputs: Inputs, folder: RunFolder) -> float:
    """Gives the seconds that all the demonstrations would take. Trajectories are quick, and go in whole."""
    shown, settings, scale = inputs.demonstrations, recipe.clirl, 1.0
    if shown and len(shown.rows) > 2 * DEMONSTRATIONS and settings.encoder != TABLE and not recipe.task:
        _, rows = hold_out(shown.rows, DEMONSTRATIONS / len(shown.rows), Random(recipe.seed))
        scale = len(shown.rows) / len(rows)
        settings = settings.model_copy(update={"epochs": epochs_for(len(shown.rows), settings)})
        shown = replace(shown, rows=rows)
        open_encoder(settings.encoder, "clirl.encoder")  # a download must not be scaled up
    began = time.perf_counter()
    provide_heads(recipe.model_copy(update={"clirl": settings}), shown, folder.heads)
    sharpen_rules(shown, inputs.panel)
    return scale * (time.perf_counter() - began)


def _evaluate(recipe: Recipe, inputs: Inputs, rollouts: Rollouts) -> tuple[list[dict[str, Any]], float]:
    """Some samples, and the seconds that all would take."""
    count = len(inputs.mixture.evaluation)
    if not count:
        return [], 0.0
    starts = Random(recipe.seed).sample(range(count), min(count, PROMPTS))
    sample_for_evaluation(recipe, inputs, rollouts, "warm-up", 0, starts[:WARM_UP_PROMPTS])  # judges load
    began = time.perf_counter()
    records = sample_for_evaluation(recipe, inputs, rollouts, "sample", 0, starts)
    return records, count / len(starts) * (time.perf_counter() - began)


def _label_counts(demonstrations: Demonstrations | None) -> dict[str, dict[str, int]]:
    if not demonstrations:
        return {}
    rows = demonstrations.rows
    columns = {"demonstrations": [not row.desirable for row in rows]} | {
        f"demonstrations of {name}": [row.violates[name] for row in rows if name in row.violates]
        for name in (*demonstrations.heads, *demonstrations.rules)
    }
    return {name: {"good": len(bad) - sum(bad), "bad": sum(bad)} for name, bad in columns.items()}
