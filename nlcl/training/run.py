"""A whole run: fit the heads, evaluate, train, evaluate, and write the results."""

import shutil
from typing import Any

from nlcl.clirl.fitting import fit_heads
from nlcl.clirl.manifest import Manifest
from nlcl.data.demonstrations import Demonstration, Demonstrations
from nlcl.data.prompts import Prompt, prompt_key
from nlcl.evaluation.measure import sample_for_evaluation, summarise
from nlcl.evaluation.report import write_report
from nlcl.evaluation.warnings import run_warnings
from nlcl.policies.loading import load_codec, load_for_training, save_policy
from nlcl.policies.vllm import VllmSampler
from nlcl.progress import notice, progress
from nlcl.recipe import Recipe
from nlcl.recipe_files import storable
from nlcl.storage import staged, weights_hash, write_json
from nlcl.tasks.prompts import REFERENCE, PromptTask
from nlcl.training.checkpoints import resume, save_checkpoint
from nlcl.training.engine import WEIGHTS
from nlcl.training.inputs import Inputs
from nlcl.training.loop import Trainer
from nlcl.training.processes import Processes
from nlcl.training.rollouts import Rollouts
from nlcl.training.run_folder import RunFolder

REFERENCE_SAMPLES_A_PROMPT = 2


def run(recipe: Recipe, inputs: Inputs, folder: RunFolder) -> dict[str, Any]:
    codec = load_codec(recipe, inputs.prompts.training + inputs.prompts.evaluation)
    processes = Processes(recipe.trackers, str(folder.path))
    policy = load_for_training(recipe, codec, processes.device)
    trainer = Trainer(recipe, inputs.prompts, Rollouts(policy, inputs.panel, processes))

    def evaluate(phase: str) -> None:
        if recipe.evaluate:
            records = sample_for_evaluation(
                recipe, inputs.prompts.evaluation, trainer.rollouts, phase, trainer.step
            )
            if processes.is_first:
                folder.append("samples", records)

    if resume(trainer, folder):
        notice(f"Resuming {folder.path} from step {trainer.step}")
    else:
        _provide_heads(recipe, inputs, trainer, folder)
        evaluate("before")
        save_checkpoint(trainer, folder)
    processes.accelerator.init_trackers("nlcl")
    if recipe.vllm:
        policy.outside = VllmSampler(policy, processes.accelerator, lambda: trainer.engine.updates)
    try:
        trainer.run(folder, save=lambda: save_checkpoint(trainer, folder))
    finally:
        policy.outside = None  # the certificate is for the weights as they are exported
        for tracker in processes.accelerator.trackers:
            tracker.finish()
    weights = trainer.engine.tensors(WEIGHTS)
    if processes.is_first:
        with staged(folder.policy) as staging:
            save_policy(policy, weights, staging)
    evaluate("after")
    return processes.gather([_conclude(recipe, trainer, folder)] if processes.is_first else [])[0]


def _provide_heads(recipe: Recipe, inputs: Inputs, trainer: Trainer, folder: RunFolder) -> None:
    """The run keeps its own heads, whether it fits or is given them."""
    is_first = trainer.processes.is_first
    if trainer.processes.gather([folder.heads.exists()])[0]:
        return
    if recipe.heads and is_first:
        with staged(folder.heads) as staging:
            shutil.copytree(recipe.heads, staging)
    if inputs.demonstrations:
        rivals = _reference_samples(recipe, inputs.demonstrations, inputs.prompts.training, trainer)
        if is_first:
            heads = fit_heads(inputs.demonstrations, recipe.clirl, recipe.seed, recipe.learns_reward, rivals)
            with staged(folder.heads) as staging:
                heads.save(staging)
    trainer.processes.wait()


def _reference_samples(
    recipe: Recipe, demonstrations: Demonstrations, training: list[Prompt], trainer: Trainer
) -> list[Demonstration]:
    """The base model's replies to the good demonstrations' prompts, or else to the training prompts."""
    good = [row.prompt for row in demonstrations.rows if row.prompt and row.desirable and not row.preference]
    prompts = [
        Prompt("", {"prompt": p})
        for p in {prompt_key(p): p for p in good}.values()
        if trainer.policy.codec.fits(p)
    ]
    if not any(row.prompt for row in demonstrations.rows):
        prompts = training
    count = min(len(prompts), recipe.clirl.reference_samples // REFERENCE_SAMPLES_A_PROMPT)
    if not recipe.learns_reward or not count:
        return []
    starts = trainer.processes.mine(range(count))
    with progress("Sampling the base model", len(starts)) as advance:
        task = PromptTask(prompts, recipe.seed, REFERENCE)
        groups = task.play(trainer.policy, starts, REFERENCE_SAMPLES_A_PROMPT, advance)
    return trainer.processes.gather(
        [Demonstration(e.prompt, e.completion, False, {}) for g in groups for e in g]
    )


def _conclude(recipe: Recipe, trainer: Trainer, folder: RunFolder) -> dict[str, Any]:
    samples, metrics = folder.read("samples"), folder.read("metrics")
    summary: dict[str, Any] = {
        "model": storable(recipe.model),
        "output": str(folder.path),
        "steps": trainer.step,
        "base_signature": trainer.policy.signature,
        "dtype": str(trainer.policy.dtype).removeprefix("torch."),
        "policy_sha256": weights_hash(folder.policy),
        "targets": {name: constraint.target for name, constraint in trainer.lagrangian.constraints.items()},
        "heads": Manifest.read(folder.heads).quality if folder.heads.exists() else None,
    }
    tries = folder.count_evaluation(trainer.step)
    for phase in ("before", "after"):
        records = [record for record in samples if record["phase"] == phase]
        summary[phase] = summarise(records, recipe, trainer.panel, tries) if recipe.evaluate else None
    summary["warnings"] = run_warnings(summary, metrics, trainer)
    write_report(folder.report_file, summary, metrics, samples)
    write_json(folder.summary_file, summary)  # last, since it marks the run as finished
    return summary
