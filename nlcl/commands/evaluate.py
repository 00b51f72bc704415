"""`nlcl eval`."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nlcl.commands.assembly import Assembly
from nlcl.commands.certificates import certificate_of, changed_since, keep
from nlcl.commands.fingerprints import everything_tested, judges_of, steered_by, try_hash
from nlcl.commands.stored_runs import code_gate, is_base_of, is_run, stored_recipe, trained_weights
from nlcl.config.files import RecipeLike, load_recipe
from nlcl.config.recipe import Recipe
from nlcl.config.sections import ModelConfig
from nlcl.config.stored import storable
from nlcl.core.names import IN_MEMORY, LM
from nlcl.core.progress import notice
from nlcl.core.storage import json_lines, write_text
from nlcl.errors import NlclError
from nlcl.evaluation.audit import with_audit
from nlcl.evaluation.standing import Certificate
from nlcl.runs.folder import RunFolder
from nlcl.runs.record import RunRecord


def evaluate(
    run_or_recipe: RecipeLike,
    /,
    transcripts: str | Path | None = None,
    report: str | Path | None = None,
    trust_code: bool = False,
    **overrides: Any,
) -> dict[str, Any]:
    """Certifies a run's policy, or a recipe's model, on unseen prompts.

    With `model=`, that model is held to a run's constraints, on its prompts. `transcripts` is a new file for
    every sample, and `report` one for a page like a run's.
    """
    for file in (Path(file) for file in (transcripts, report) if file and Path(file).exists()):
        raise NlclError(f"{file} already exists; choose another file")
    overrides |= {"evaluate": True}
    if not is_run(run_or_recipe):
        with TemporaryDirectory() as home:
            changed = {"policy": LM, "algorithm": "capo"} if "model" in overrides else {}
            recipe = load_recipe(run_or_recipe, changed | overrides | {"refresh": None})
            assembly = Assembly(_judges_only(recipe), RunFolder(home))
            assembly.provide_heads()
            return _measure(assembly, RunRecord({}, [], []), None, transcripts, report)
    run = RunFolder(run_or_recipe)
    with code_gate(overrides, trust_code):
        assembly, trained = open_for_evaluation(run, overrides)
        return _measure(assembly, run.record(), trained, transcripts, report)


def open_for_evaluation(run: RunFolder, overrides: Mapping[str, Any]) -> tuple[Assembly, Path | None]:
    """Also the run's trained weights, unless another model was asked for."""
    record = run.record()
    if "model" in overrides and not _is_base_given_again(run, overrides):
        other = {"policy": LM, "tokenizer": None, "revision": None, **overrides}
        recipe, trained = stored_recipe(run, other), None
        if "tokenizer" in overrides:
            recipe.tokenizer = overrides["tokenizer"]
        notice(f"Evaluating {storable(recipe.model)} as it is, without the weights that {run.path} trained")
    else:
        recipe = stored_recipe(run, overrides)
        trained = trained_weights(run, recipe)
    is_given_prompts = recipe.task or any(key.startswith("eval_prompts") for key in overrides)
    if not (is_given_prompts or run.eval_prompts_file.stat().st_size):
        raise NlclError(
            f"{run.path} held no prompts out, as under evaluate: false; give some with eval_prompts="
        )
    if any(key.startswith("shifts") for key in overrides):
        record.domains = []
    assembly = Assembly(recipe, run, record, is_training=False)
    for key, constraint in assembly.constraints.items() if "eval_prompts" in overrides else ():
        if not any(prompt.counts_for(constraint.domain) for prompt in assembly.mixture.evaluation):
            sets = ", ".join(f"{name}: FILE" for name in assembly.mixture.names)
            raise NlclError(
                f"eval_prompts: has none for {key}; name the run's sets, as in eval_prompts={{{sets}}}"
            )
    return assembly, trained


def _is_base_given_again(run: RunFolder, overrides: Mapping[str, Any]) -> bool:
    """A base model that came from Python, or that has moved, must be given for the run to open at all."""
    stored = str(run.stored_recipe()["model"])
    is_lost = stored.startswith(IN_MEMORY) or (Path(stored).is_absolute() and not Path(stored).exists())
    return is_lost and is_base_of(run, stored_recipe(run, {"model": overrides["model"]}, needs="nothing"))


def _judges_only(recipe: Recipe) -> Recipe:
    """Heads are fitted only where one is a judge, though their prompts stay out of the evaluation."""
    if recipe.heads or (recipe.guard and recipe.guard.costs):
        return recipe
    constraints = {
        name: config.model_copy(update={"cost": config.judge, "judge": None})
        if config.judge and config.cost.head(name)
        else config
        for name, config in recipe.constraints.items()
    }
    rewards = [] if recipe.learns_reward else recipe.reward
    return recipe.model_copy(update={"constraints": constraints, "reward": rewards, "process_reward": None})


def _measure(
    assembly: Assembly,
    record: RunRecord,
    trained: Path | None,
    transcripts: str | Path | None,
    report: str | Path | None,
) -> dict[str, Any]:
    from nlcl.commands.evaluator import Evaluator, heatmaps, write_run_report
    from nlcl.commands.policies import policy_to_evaluate
    from nlcl.evaluation.report import write_report
    from nlcl.policies.endpoint import EndpointSampler
    from nlcl.policies.lm.loading import trained_against
    from nlcl.rollouts.processes import Processes

    recipe, run, processes = assembly.recipe, assembly.home, Processes()
    if recipe.is_served and processes.count > 1:
        raise NlclError("model: an endpoint is evaluated by one process; raise concurrency instead")
    policy = policy_to_evaluate(assembly, trained)
    evaluator = Evaluator(assembly, policy, processes)
    step = run.summary()["steps"] if run.summary_file.exists() else 0
    with policy.connected() if isinstance(policy, EndpointSampler) else nullcontext():
        tested, samples = everything_tested(assembly, trained), evaluator.sample("eval", step)
    record.violation_scores |= evaluator.violation_scores()

    def conclude() -> dict[str, Any]:
        if trained:
            against, number = steered_by(run), record.count_try(step, try_hash(tested))
        else:
            against, number = (
                set(
                    trained_against(recipe.section(ModelConfig))
                    if recipe.policy == LM and not recipe.is_served
                    else ()
                ),
                1,
            )
        evaluation = evaluator.summarise(samples, tested, record, against, number)
        if isinstance(policy, EndpointSampler):
            evaluation["tokens_used"] = dict(policy.tokens_used)
        if transcripts:
            write_text(Path(transcripts), json_lines(samples))
        if trained and os.access(run.path, os.W_OK):
            with run.locked():
                with run.updated_record() as latest:
                    latest.count_try(step, try_hash(tested))
                keep(run, evaluation, judges_of(recipe))
                write_run_report(assembly, run, run.summary())
        if trained and not changed_since(run, evaluation):
            evaluation = with_audit(evaluation, certificate_of(run).audit)
        if report:
            title = evaluation["about"]["model"]
            summary = {
                "output": title,
                "model": title,
                "steps": step if trained else None,
                "heads": None,
                "after": evaluation,
                "changes": None,
            }
            write_report(
                Path(report),
                summary,
                Certificate([evaluation]),
                [],
                samples,
                heatmaps(assembly, samples, step),
            )
        return evaluation

    evaluation = processes.on_first(conclude)
    if isinstance(policy, EndpointSampler):
        policy.finish()
    return evaluation
