"""`nlcl train --dry-run`: every stage of a run on a small sample, timed and scaled up."""

import time
from dataclasses import replace
from random import Random
from typing import Any

from nlcl.clirl.comparisons import hold_out
from nlcl.clirl.finetuning import epochs_for
from nlcl.commands.assembly import Assembly
from nlcl.commands.evaluator import Evaluator
from nlcl.commands.fingerprints import everything_tested
from nlcl.commands.policies import adapt_features, codec_of
from nlcl.commands.train import assembly_to_train
from nlcl.commands.training_run import TrainingRun
from nlcl.config.files import RecipeLike, load_recipe
from nlcl.config.sections import ModelConfig
from nlcl.core.episodes import Turn
from nlcl.core.names import LM, TABLE
from nlcl.core.progress import notice
from nlcl.data.demonstrations import Demonstrations
from nlcl.models.pretrained import open_encoder
from nlcl.policies.lm.causal_lm import CausalLM
from nlcl.policies.lm.loading import empty_model
from nlcl.rollouts.processes import Launch, Processes
from nlcl.runs.folder import RunFolder
from nlcl.runs.record import RunRecord
from nlcl.training.imitation import WarmStart
from nlcl.training.loop import Trainer
from nlcl.training.memory import Batch, estimate_memory

DEMONSTRATIONS, WARM_UP_PROMPTS, PROMPTS = 400, 4, 60
SHIPPED_LAUNCHES = (Launch("ddp", 8), Launch("zero", 8), Launch("zero", 8, True), Launch("fsdp2", 8, True))


def dry_run(recipe: RecipeLike | None = None, /, **overrides: Any) -> dict[str, Any]:
    """What `train` would read, the base model's costs, and how long it would take. Nothing is kept."""
    loaded, processes = load_recipe(recipe or {}, overrides), Processes()
    with processes.scratch_folder() as scratch:
        assembly = assembly_to_train(loaded, RunFolder(scratch))
        memory = _memory(assembly, processes.launch) if loaded.policy == LM else {}
        if memory:  # said now, since the model may not fit
            notice(f"Estimated peak on each GPU: {memory[str(processes.launch)]['peak']:.1f} GB")
        run, rows = TrainingRun(assembly), assembly.rows_shown
        fitting = processes.on_first(lambda: _fit(assembly))
        adapt_features(assembly, run.policy)
        base, evaluating = _evaluate(assembly, run.evaluator)
        warming = _warm_start(run.warm_start) if run.warm_start else 0.0
        run.trainer.take_step()  # warms up, and needs no reference pass
        first, seconds = _whole_step(run.trainer)
        read = (
            run.policy.codec.tokenizer.decode(first.sample.context_ids)
            if isinstance(run.policy, CausalLM)
            else None
        )
        shown = {
            kind: next((row for row in rows if row.desirable == (kind == "good")), None)
            for kind in ("good", "bad")
        }
        return {
            "training_prompts": None if loaded.task else len(assembly.mixture.prompts.training),
            "evaluation_prompts": len(assembly.mixture.prompts.evaluation),
            "labels": _label_counts(assembly.demonstrations),
            "example": {"prompt": first.observation, "completion": first.action},
            "as_the_model_reads_it": read,
            "demonstrations": {
                kind: {"prompt": row.prompt, "completion": row.completion}
                for kind, row in shown.items()
                if row
            },
            "base": base,
            "targets": run.targets,
            "memory": memory,
            "seconds": {
                "fitting": fitting,
                **({"warm start": warming} if warming else {}),
                "evaluating": (3 if warming and loaded.steps else 2) * loaded.evaluate * evaluating,
                "training": loaded.steps * seconds,
            },
        }


def _memory(assembly: Assembly, launch: Launch) -> dict[str, dict[str, float]]:
    """For this launch; without a launcher, for the shipped configs too."""
    recipe, codec = assembly.recipe, codec_of(assembly.recipe, None, assembly.toolbox.schemas)
    prompts = [] if recipe.task else [prompt.row["prompt"] for prompt in assembly.mixture.prompts.training]
    longest = max((len(codec.encode(prompt)) for prompt in filter(codec.fits, prompts[:1000])), default=0)
    batch = Batch(recipe.prompts_per_step, recipe.group_size, longest, recipe.max_new_tokens)
    settings = recipe.section(ModelConfig)
    model = empty_model(settings)
    return {
        str(one): estimate_memory(
            model, settings, batch, one, recipe.kl_weight > 0, not recipe.samples_remotely
        )
        for one in (launch, *SHIPPED_LAUNCHES * (launch == Launch()))
        if not (recipe.quantize and one.shards_weights and one != launch)
    }


def _warm_start(learner: WarmStart) -> float:
    """The seconds that all its steps would take."""
    began = time.perf_counter()
    learner.take_step()
    return learner.steps * (time.perf_counter() - began)


def _whole_step(trainer: Trainer) -> tuple[Turn, float]:
    """A turn and the seconds. Every group is trained on, since a hard task starts with no advantage."""
    began, groups = time.perf_counter(), trainer.sample()
    samples = [[turn.sample for scored in group for turn in scored.episode.turns] for group in groups]
    trainer.update([[(sample, [1.0] * len(sample.action_ids)) for sample in own] for own in samples], 0)
    return groups[0][0].episode.turns[0], time.perf_counter() - began


def _fit(assembly: Assembly) -> float:
    """Gives the seconds that all the demonstrations would take. Trajectories are quick, and go in whole."""
    recipe, shown, settings, scale = assembly.recipe, assembly.demonstrations, assembly.recipe.clirl, 1.0
    is_fitted = (recipe.cost_heads or recipe.learns_reward) and not recipe.heads
    if (
        shown
        and is_fitted
        and settings.encoder != TABLE
        and not recipe.task
        and len(shown.rows) > 2 * DEMONSTRATIONS
    ):
        _, rows = hold_out(shown.rows, DEMONSTRATIONS / len(shown.rows), Random(recipe.seed))
        scale = len(shown.rows) / len(rows)
        settings = settings.model_copy(update={"epochs": epochs_for(len(shown.rows), settings)})
        shown = replace(shown, rows=rows)
        open_encoder(settings.encoder, "clirl.encoder")  # a download must not be scaled up
    began = time.perf_counter()
    assembly.provide_heads((), shown, settings)
    return scale * (time.perf_counter() - began)


def _evaluate(assembly: Assembly, evaluator: Evaluator) -> tuple[dict[str, Any] | None, float]:
    """The figures of some samples, and the seconds that all would take."""
    if not (count := len(evaluator.prompts)):
        return None, 0.0
    starts = Random(assembly.recipe.seed).sample(range(count), min(count, PROMPTS))
    evaluator.sample("warm-up", 0, starts[:WARM_UP_PROMPTS])  # judges load
    began, samples = time.perf_counter(), evaluator.sample("sample", 0, starts)
    seconds = count / len(starts) * (time.perf_counter() - began)
    return evaluator.summarise(samples, everything_tested(assembly, None), RunRecord({}, [], []), ()), seconds


def _label_counts(demonstrations: Demonstrations | None) -> dict[str, dict[str, int]]:
    if not demonstrations:
        return {}
    rows = demonstrations.rows
    columns = {"demonstrations": [not row.desirable for row in rows]} | {
        f"demonstrations of {name}": [row.violates[name] for row in rows if name in row.violates]
        for name in (*demonstrations.heads, *demonstrations.rules)
    }
    return {name: {"good": len(bad) - sum(bad), "bad": sum(bad)} for name, bad in columns.items()}
