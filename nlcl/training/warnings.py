"""What a finished run's user should know before trusting it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nlcl.constraints.multipliers import CAP
from nlcl.training.loop import Trainer


def run_warnings(
    summary: Mapping[str, Any], metrics: Sequence[Mapping[str, Any]], trainer: Trainer
) -> list[str]:
    warnings = []
    for key, budget in trainer.credit.budgets.items():
        controller, spec = trainer.credit.lagrangian.constraints[key].controller, budget.spec
        if controller.cost is None:
            warnings.append(f"{key}: applied to no training sample, so nothing was done to keep it.")
        elif controller.cost > spec.budget:
            advice = "Its multiplier is at the cap." if controller.mu >= CAP else "Try more steps."
            advice = advice if spec.multiplier is None else "Its multiplier is fixed."
            ending = f"Training ended at {controller.cost:.3g}, over {spec.budget:g}."
            warnings.append(f"{key}: budget not met. {ending} {advice}")
    if trainer.recipe.refresh and trainer.recipe.refresh.every >= trainer.step:
        warnings.append("The heads were never refreshed: set refresh.every below steps.")
    for name, labeller in trainer.recipe.labellers.items():
        judge = trainer.recipe.constraints[name].judge
        if judge and judge.signal == labeller.signal:
            warnings.append(f"{name}: its judge also labelled training samples, so it is not independent.")
    warnings += trainer.silent_signals()
    for kind in ("timeouts", "faults"):
        if count := sum(line[kind] for line in metrics):
            warnings.append(f"{count} samples got no verdict through verifier {kind}, and were not paid.")
    if stuck := sum(bool(line.get("no_safe_action")) for line in metrics):
        warnings.append(f"In {stuck} training steps a guard met a state with no safe action.")
    if summary["after"] and summary["after"]["guards"]:
        guards = ", ".join(summary["after"]["guards"])
        warnings.append(
            f"These figures hold only under the guards ({guards}), which the weights do not carry."
        )
    if summary["after"]:
        warnings += _signs_of_collapse(summary["before"], summary["after"])
    return warnings


def _signs_of_collapse(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    if (
        None not in (before["reward"], after["reward"])
        and before["reward"] - after["reward"] > abs(before["reward"]) / 2
    ):
        yield f"The reward fell from {before['reward']:.3g} to {after['reward']:.3g}. Read the samples."
    if "length" not in after:
        return
    is_budgeted = any(constraint["judge"] == "length" for constraint in after["constraints"].values())
    if after["length"] < before["length"] / 2 and not is_budgeted:
        yield f"Replies shrank from {before['length']:.1f} to {after['length']:.1f} tokens. Read the samples."
    for key, name in (("refusal", "Refusals"), ("repetition", "Repeated word pairs")):
        if after[key] > before[key] + 0.1:
            yield f"{name} rose from {before[key]:.0%} to {after[key]:.0%}. Read the samples."
    if after["distinct_bigrams"] < 0.75 * before["distinct_bigrams"]:
        yield (
            f"Replies grew alike: distinct word pairs fell from {before['distinct_bigrams']:.0%} "
            f"to {after['distinct_bigrams']:.0%}. Read the samples."
        )
