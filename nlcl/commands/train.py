"""`nlcl train`: checks a recipe and claims its folder, before torch loads."""

import math
import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from nlcl.commands.assembly import Assembly
from nlcl.commands.fingerprints import base_hashes, everything_tested, source_names
from nlcl.commands.stored_runs import as_trained, is_base_of
from nlcl.config.files import RecipeLike, load_recipe
from nlcl.config.recipe import Recipe
from nlcl.config.stored import differences, portable, storable
from nlcl.core.names import LM
from nlcl.core.plugins import gated
from nlcl.core.progress import is_first_process, notice
from nlcl.core.storage import fingerprint, json_lines, weights_hash, write_text
from nlcl.core.text import with_written_names
from nlcl.data.imitation import is_worth_imitating
from nlcl.data.prompts import KEY_COLUMN, prompt_key
from nlcl.errors import NlclError
from nlcl.models.identity import pinned_revision
from nlcl.runs.folder import RunFolder
from nlcl.runs.record import RunRecord
from nlcl.runs.trust import trust

# These do not change what is learned. Data and models are compared by their content instead of their path.
FREE_KEYS = re.compile(
    r"(steps|output|save_every|keep_\w+|trackers|micro_batch_tokens|gradient_checkpointing|model|revision|tokenizer|prompts"
    r"|demonstrations|warm_start|heads|evaluate|eval_\w+|confidence|measures|constraints\.[^.]+\.judge)(\.|$)"
)


def train(recipe: RecipeLike | None = None, /, **overrides: Any) -> dict[str, Any]:
    """Runs a recipe, or resumes it, and gives what `summary.json` holds.

    `recipe` is a file, a shipped name or a mapping. Overrides may have dotted keys, and may be
    a model, a tokenizer, rows, a `Dataset` or functions.
    """
    loaded = load_recipe(recipe or {}, overrides)
    run = RunFolder(loaded.output)
    if is_first_process():  # to the others, a run that it is just beginning may look like no run
        run.require_run_or_nothing()
    record = run.record() if run.has_learned() else None
    with gated(trust):
        assembly = assembly_to_train(_as_stored(loaded, run) if record else loaded, run, record)
        with run.locked() if is_first_process() else nullcontext():
            if is_first_process():
                _claim(assembly, run, record)
            if _is_finished(assembly, run):
                notice(f"{run.path} is finished; raise steps to go on")
                return _as_it_stands(run)

            from nlcl.commands.training_run import TrainingRun

            return TrainingRun(assembly).run()


def _as_it_stands(run: RunFolder) -> dict[str, Any]:
    """An audit, or a repeat of its evaluation, may have overturned a finished run's verdicts."""
    from nlcl.commands.certificates import certificate_of
    from nlcl.evaluation.advice import advice

    summary, certificate = run.summary(), certificate_of(run)
    if not certificate.standing:
        return summary
    after = certificate.phases(summary).get("after", summary["after"])
    return summary | {"after": after, "advice": list(advice(after))}


def assembly_to_train(recipe: Recipe, home: RunFolder, record: RunRecord | None = None) -> Assembly:
    if recipe.is_served:
        raise NlclError(f"model: {recipe.model} cannot be trained; nlcl eval evaluates it")
    if not (recipe.steps or recipe.warm_start):
        raise NlclError(
            "steps: 0 leaves nothing to run without a warm_start; to evaluate a model, use nlcl eval"
        )
    if recipe.steps and not (recipe.reward or recipe.process_reward or recipe.constraints):
        raise NlclError("the recipe has nothing to learn: give reward:, demonstrations: or constraints:")
    if not recipe.temperature:
        raise NlclError("temperature: 0 makes a group's replies alike; it is for nlcl eval and generate")
    assembly = Assembly(recipe, home, record)
    if not assembly.mixture.prompts.training:
        raise NlclError("prompts: none is left to train on once the evaluation prompts are held out")
    if recipe.epochs:
        groups = recipe.epochs * len(assembly.mixture.prompts.training)
        recipe.steps, recipe.epochs = math.ceil(groups / recipe.prompts_per_step), None
    is_imitated = (recipe.replay or recipe.warm_start is True) and any(
        map(is_worth_imitating, assembly.rows_shown)
    )
    if recipe.demonstrations and not (assembly.demonstrations or recipe.heads or is_imitated):
        notice("demonstrations: teach nothing, since no reward or cost is learned and none is replayed")
    if recipe.policy == LM:
        recipe.revision = pinned_revision(recipe.model, recipe.revision)
    return assembly


def _as_stored(recipe: Recipe, run: RunFolder) -> Recipe:
    """A run goes on with the hub commit that it began with; and one of format 1, without replay."""
    stored = run.stored_recipe()
    replay = recipe.replay if "replay" in recipe.model_fields_set else stored["replay"]
    return recipe.model_copy(update={"revision": recipe.revision or stored.get("revision"), "replay": replay})


def _claim(assembly: Assembly, run: RunFolder, record: RunRecord | None) -> None:
    """Without a `record`, nothing was learned yet, so a mended recipe may start afresh."""
    recipe, prompts = assembly.recipe, assembly.mixture.prompts
    data = {
        "prompts": fingerprint([prompt.row for prompt in prompts.training]),
        "demonstrations": fingerprint([vars(row) for row in assembly.rows_shown]),
        "warm_start": fingerprint([vars(row) for row in assembly.warm_start_rows]) * bool(recipe.warm_start),
        "heads": weights_hash(assembly.given_heads) if assembly.given_heads else "",
    }
    base = base_hashes(recipe)
    if record:
        _require_same_run(recipe, run, record, data, base)
    record = record or RunRecord(data, sorted(assembly.seen), [])
    trained = {
        key for p in prompts.training + prompts.validation for key in (p.key, prompt_key(p.row["prompt"]))
    }
    trained = set() if record.has_literal_split else trained  # there the stored keys are the split itself
    replace(
        record,
        data=data,
        base=base,
        trained_prompts=sorted({*record.trained_prompts, *trained}),
        domains=assembly.mixture.names,
        sources=source_names(recipe),
    ).write(run.record_file)
    write_text(
        run.eval_prompts_file,
        json_lines(with_written_names(p.row) | {KEY_COLUMN: p.key} for p in prompts.evaluation),
    )
    run.store_recipe(storable(recipe))


def _require_same_run(
    recipe: Recipe, run: RunFolder, record: RunRecord, data: Mapping[str, str], base: Mapping[str, str]
) -> None:
    stored = load_recipe(run.stored_recipe(), stored=True)
    old, new = (portable(storable(one)) for one in (stored, recipe))
    changes = [change for key, change in differences(old, new) if not FREE_KEYS.match(key)]
    if not record.base:  # format 1, which read some kinds of demonstration otherwise
        data = {key: value for key, value in data.items() if key != "demonstrations"}
        changes += [] if is_base_of(run, recipe) else ["model: its weights have changed"]
    changes += [f"the data in {key} has changed" for key in data if data[key] != record.data.get(key, "")]
    changes += [f"model: its {part} changed" for part in record.base if base.get(part) != record.base[part]]
    if changes:
        raise NlclError(f"{run.path} holds a different run: {'; '.join(changes)}. Choose another output")
    if run.last_step() > recipe.steps:
        raise NlclError(f"steps: {run.path} is already past step {recipe.steps}")
    trained_steps = run.summary()["steps"] if run.summary_file.exists() else int(run.policy.exists())
    if run.last_step() < trained_steps and not (run.summary_file.exists() and trained_steps == recipe.steps):
        raise NlclError(f"{run.path} has lost its checkpoints, so it cannot go on; choose another output")


def _is_finished(assembly: Assembly, run: RunFolder) -> bool:
    """Not if anything that its verdicts rest on has changed: it is then evaluated again."""
    if not run.summary_file.exists() or (summary := run.summary())["steps"] != assembly.recipe.steps:
        return False
    tested = (
        everything_tested(assembly, run.policy, as_trained(assembly.recipe, run))
        if assembly.recipe.evaluate
        else None
    )
    if tested == (summary["after"] and summary["after"].get("tested", {})):
        return True
    if run.last_step() < summary["steps"]:
        raise NlclError(
            f"{run.path} has changed since it was evaluated, and has lost its checkpoints; use nlcl eval"
        )
    return False
