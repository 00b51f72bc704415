"""A run's evaluations on record, and which of them still hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nlcl.commands.assembly import signal_registry
from nlcl.commands.fingerprints import judge_hashes, settings_hash, what_is_tested
from nlcl.commands.stored_runs import stored_recipe
from nlcl.config.sections import MeasureConfig, SignalConfig
from nlcl.config.stored import rebased, storable
from nlcl.core.names import IN_MEMORY
from nlcl.core.storage import files_hash
from nlcl.errors import NlclError
from nlcl.evaluation.audit import is_over_budget
from nlcl.evaluation.standing import Certificate
from nlcl.runs.folder import RunFolder


def keep(run: RunFolder, evaluation: Mapping[str, Any], judges: Mapping[str, SignalConfig]) -> None:
    """Records an evaluation, if it is of the run as stored. A repeat replaces its original, as the latest."""
    entry = {
        "evaluation": evaluation,
        "judges": storable(judges),
        "origin": str(run.path.absolute()),
        "files": _run_files(run, evaluation),
    }
    if _Current(run).changes(entry):
        return
    with run.updated_record() as record:
        others = [old for old in record.evaluations if old["evaluation"]["tested"] != evaluation["tested"]]
        record.evaluations = [*others, entry]


def certificate_of(run: RunFolder) -> Certificate:
    current, entries = _Current(run), run.record().evaluations
    changes = [current.changes(entry) for entry in entries]
    valid = [entry["evaluation"] for entry, changed in zip(entries, changes, strict=True) if not changed]
    return Certificate(valid, changes[-1] if changes else ())


def changed_since(run: RunFolder, evaluation: Mapping[str, Any]) -> list[str]:
    return _Current(run).changes(
        {"evaluation": evaluation, "judges": {}, "origin": run.path.absolute(), "files": {}}
    )


class _Current:
    """The run as its folder has it now."""

    def __init__(self, run: RunFolder) -> None:
        self._run, recipe = run, stored_recipe(run, {}, needs="nothing")
        self._registry = signal_registry(recipe, None)
        self._tested = what_is_tested(recipe, self._registry, run.policy)

    def changes(self, entry: Mapping[str, Any]) -> list[str]:
        evaluation, now = entry["evaluation"], {"tools": None, **self._tested}
        for name, keys in rebased(entry["judges"], Path(entry["origin"]), self._run.path.absolute()).items():
            if not str(keys["signal"]).startswith(IN_MEMORY):  # which the run cannot look at again
                config = (MeasureConfig if "at_least" in keys else SignalConfig).model_validate(keys)
                try:
                    now |= judge_hashes({name: config}, self._run, self._registry)
                except NlclError:
                    now[f"judge of {name}"] = "missing"
        files = _run_files(self._run, evaluation)
        changed = [part for part, value in now.items() if evaluation["tested"].get(part) != value]
        return changed + [name for name, value in entry["files"].items() if files[name] != value]


def _run_files(run: RunFolder, evaluation: Mapping[str, Any]) -> dict[str, str]:
    keys = run.stored_recipe()
    judges = [
        {name: c["judge"] or c["cost"] for name, c in keys["constraints"].items()},
        keys.get("measures") or {},
    ]
    # Losing or saving a sheet again must not undo what it found.
    needs_sheet = evaluation.get("is_audit") and not any(
        map(is_over_budget, evaluation["constraints"].values())
    )
    files = [run.eval_prompts_file, *[run.audit_sheet] * bool(needs_sheet)]
    return {"the recipe's judges": settings_hash(judges)} | {
        file.name: files_hash(run.path, [file.name]) for file in files
    }
