"""Opening a run that an earlier command wrote, perhaps elsewhere and by someone else."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, TypeGuard

from nlcl.config.files import anchored, load_recipe
from nlcl.config.overrides import with_overrides
from nlcl.config.recipe import Recipe
from nlcl.config.sections import ModelConfig
from nlcl.config.stored import require_values, storable
from nlcl.core.names import IN_MEMORY, LM, TABLE
from nlcl.core.plugins import gated
from nlcl.core.progress import notice
from nlcl.core.storage import read_json, weights_hash
from nlcl.errors import NlclError
from nlcl.models.identity import model_hash
from nlcl.runs.folder import STATE, RunFolder
from nlcl.runs.trust import require_trusted, trust


def is_run(given: object) -> TypeGuard[str | Path]:
    return isinstance(given, str | Path) and Path(given).is_dir()


def stored_recipe(
    run: RunFolder, overrides: Mapping[str, Any], needs: Literal["all", "sampling", "nothing"] = "all"
) -> Recipe:
    """The run's recipe, reading only its folder. What it `needs` must have been stored or given."""
    keys = run.stored_recipe()
    if fixed := overrides.keys() & {"lora_rank", "lora_alpha", "lora_targets"}:
        raise NlclError(f"{min(fixed)}: is part of what {run.path} trained, and cannot be changed")
    if any(key.partition(".")[0] == "prompts" for key in overrides):
        raise NlclError("prompts: is for training; give a run new prompts with eval_prompts=")
    keys |= dict.fromkeys(
        ("prompts", "demonstrations", "warm_start", "refresh", "cvar_penalty", "vllm", "eval_every")
    )
    keys |= {"heads": run.heads if run.heads.exists() else None, "algorithm": "capo"}
    keys["eval_prompts"] = None if keys["task"] or needs != "all" else str(run.eval_prompts_file.absolute())
    keys["constraints"] = {name: config | {"labeller": None} for name, config in keys["constraints"].items()}
    if needs == "sampling":
        keys |= dict.fromkeys(("reward", "process_reward", "constraints", "measures", "shifts"))
        if keys["policy"] == LM and keys["task"]:  # the model alone is wanted
            guard = keys["guard"] or {}
            keys |= {"task": None, "guard": {"phrases": guard["phrases"]} if guard.get("phrases") else None}
            if guard and not keys["guard"]:
                notice("The run's guards vet moves in its task, and do not apply to a reply outside it")
    if str(keys["tokenizer"]).startswith(
        IN_MEMORY
    ):  # the run has its own copy, so it need not be passed again
        overrides = {key: value for key, value in overrides.items() if key != "tokenizer"}
    changes_template = any(key.startswith(("chat", "system_prompt")) for key in overrides)
    if keys["policy"] == LM and run.policy.exists() and not changes_template:
        keys["tokenizer"] = str(run.policy.absolute())
    if needs != "nothing":
        require_values(with_overrides(keys, overrides))
    return load_recipe(keys, overrides, stored=True)


def as_trained(recipe: Recipe, run: RunFolder) -> Recipe:
    """With the tokenizer that the run saved, which is the one that is evaluated and exported."""
    return recipe.model_copy(update={"tokenizer": str(run.policy)}) if recipe.policy == LM else recipe


def trained_weights(run: RunFolder, recipe: Recipe) -> Path:
    """The run's `policy/`, once it and the base model are known to be what the run trained."""
    summary = run.summary()
    if weights_hash(run.policy) != summary["policy_sha256"]:
        raise NlclError(f"{run.policy}: these are not the weights that the run trained")
    if rests_on_base(recipe) and not is_base_of(run, recipe):
        raise NlclError(f"model: is not the base model on which {run.path} was trained")
    return run.policy


def rests_on_base(recipe: Recipe) -> bool:
    """Whether the trained weights are of no use without the base model's."""
    return bool(recipe.lora_rank) if recipe.policy == LM else recipe.policy != TABLE


def is_base_of(run: RunFolder, recipe: Recipe) -> bool:
    require_values({"model": recipe.model})
    if recipe.is_served:
        return False
    if base := run.record().base:
        return model_hash(recipe.model, recipe.revision) == base["weights"]
    from nlcl.policies.lm.loading import format_1_signature

    stored = run.summary()["base_signature"] if run.summary_file.exists() else None
    known = [stored, *(read_json(checkpoint / STATE).get("model") for checkpoint in run.checkpoints())]
    return recipe.policy != LM or not any(known) or format_1_signature(recipe.section(ModelConfig)) in known


def code_gate(overrides: Mapping[str, Any], trusts_code: bool) -> AbstractContextManager[None]:
    """Within it, code that only a stored recipe names is not imported without the user's word."""
    given = json.dumps(storable(anchored(with_overrides({}, overrides), Path())), ensure_ascii=False)
    return gated(
        lambda name: (
            trust(name)
            if trusts_code or json.dumps(name, ensure_ascii=False) in given
            else require_trusted(name)
        )
    )
