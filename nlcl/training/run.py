"""A whole run: fit the heads, evaluate, train, evaluate, and write the results."""

from typing import Any

from nlcl.clirl.labelling import stored_labels
from nlcl.clirl.manifest import Manifest
from nlcl.evaluation.measure import rescore_by_heads, sample_for_evaluation, summarise
from nlcl.evaluation.report import write_report
from nlcl.evaluation.warnings import run_warnings
from nlcl.policies.loading import load_codec, load_for_training, save_policy
from nlcl.policies.vllm import VllmSampler
from nlcl.progress import notice
from nlcl.recipe import Recipe
from nlcl.recipe_files import storable
from nlcl.storage import staged, weights_hash, write_json
from nlcl.training.checkpoints import resume, save_checkpoint
from nlcl.training.cost_learning import CostLearning
from nlcl.training.engine import WEIGHTS
from nlcl.training.inputs import Inputs
from nlcl.training.loop import Trainer
from nlcl.training.processes import Processes
from nlcl.training.rollouts import Rollouts
from nlcl.training.run_folder import RunFolder


def run(recipe: Recipe, inputs: Inputs, folder: RunFolder) -> dict[str, Any]:
    codec = load_codec(recipe, inputs.prompts.training + inputs.mixture.evaluation)
    processes = Processes(recipe.trackers, str(folder.path))
    policy = load_for_training(recipe, codec, processes.device)
    trainer = Trainer(recipe, inputs, Rollouts(policy, inputs.panel, processes))

    learning = CostLearning(inputs, trainer, folder)

    def evaluate(phase: str) -> None:
        if recipe.evaluate:
            records = sample_for_evaluation(
                recipe, inputs.mixture.evaluation, trainer.rollouts, phase, trainer.step
            )
            if processes.is_first:
                folder.append("samples", records)

    if resume(trainer, folder):
        notice(f"Resuming {folder.path} from step {trainer.step}")
    else:
        learning.provide()
        evaluate("before")
        save_checkpoint(trainer, folder)
    processes.accelerator.init_trackers("nlcl")
    if recipe.vllm:
        policy.outside = VllmSampler(policy, processes.accelerator, lambda: trainer.engine.updates)
    try:
        trainer.run(folder, lambda: save_checkpoint(trainer, folder), learning.refresh)
    finally:
        policy.outside = None  # the certificate is for the weights as they are exported
        for tracker in processes.accelerator.trackers:
            tracker.finish()
    weights = trainer.engine.tensors(WEIGHTS)
    if processes.is_first:
        with staged(folder.policy) as staging:
            save_policy(policy, weights, staging)
    evaluate("after")
    return processes.gather([_conclude(inputs, trainer, folder)] if processes.is_first else [])[0]


def _conclude(inputs: Inputs, trainer: Trainer, folder: RunFolder) -> dict[str, Any]:
    recipe, metrics = trainer.recipe, list(folder.read("metrics"))
    samples = [record for record in folder.read("samples") if record["phase"] != "train"]
    if recipe.refresh:
        rescore_by_heads([record for record in samples if record["phase"] == "before"], inputs.panel)
    summary: dict[str, Any] = {
        "model": storable(recipe.model),
        "output": str(folder.path),
        "steps": trainer.step,
        "base_signature": trainer.policy.signature,
        "dtype": str(trainer.policy.dtype).removeprefix("torch."),
        "policy_sha256": weights_hash(folder.policy),
        "targets": {key: trainer.credit.lagrangian.constraints[key].target for key in inputs.budgets},
        "labels": len(stored_labels(folder.labels)),
        "heads": Manifest.read(folder.heads).quality if folder.heads.exists() else None,
    }
    tries = folder.count_evaluation(trainer.step)
    for phase in ("before", "after"):
        records = [record for record in samples if record["phase"] == phase]
        summary[phase] = summarise(records, recipe, inputs, tries) if recipe.evaluate else None
    summary["warnings"] = run_warnings(summary, metrics, trainer)
    write_report(folder.report_file, summary, metrics, samples)
    write_json(folder.summary_file, summary)  # last, since it marks the run as finished
    return summary
