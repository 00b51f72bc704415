"""Hashes of everything that a verdict depends on. Nothing is loaded, and no plug-in is run."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nlcl.commands.assembly import Assembly, cost_use
from nlcl.commands.stored_runs import rests_on_base
from nlcl.config.files import load_recipe
from nlcl.config.recipe import Recipe
from nlcl.config.sections import DecodingConfig, SignalConfig
from nlcl.config.stored import portable, storable
from nlcl.core.names import IN_MEMORY, LM, PERSON, TABLE
from nlcl.core.plugins import source_hash
from nlcl.core.source import Source
from nlcl.core.storage import fingerprint, weights_hash
from nlcl.models.identity import config_hash, model_hash, tokenizer_hash
from nlcl.policies.lm.text_agent import PROMPT_VERSION
from nlcl.runs.folder import RunFolder
from nlcl.signals.learned import SharedHeads
from nlcl.signals.registry import SignalRegistry, Use


def what_is_tested(recipe: Recipe, registry: SignalRegistry, trained: Path | None) -> dict[str, str]:
    """A hash of each thing that a verdict depends on, but for the judges and the prompts. Loads nothing."""
    tested = base_hashes(recipe) if trained is None else _trained_hashes(recipe, trained)
    barrier = recipe.guard and recipe.guard.barrier
    code = [recipe.task and recipe.task.env, *(shift.shift for shift in recipe.shifts.values())]
    budgets = {name: [c.budget, c.risk, c.alpha, c.domain] for name, c in recipe.constraints.items()}
    floors = {name: [m.at_least, m.domain] for name, m in recipe.measures.items()}
    precision = [recipe.dtype, recipe.quantize] if recipe.quantize else recipe.dtype
    task = recipe.task and storable(recipe.task) | {"rank_commands": recipe.task.rank_commands or None}
    parts = {
        "decoding settings": [recipe.section(DecodingConfig), precision, recipe.reads_observation],
        "guards": [
            recipe.guard,
            _source_of(barrier and barrier.function),
            [
                registry.hashes(Use(config))
                for config in recipe.guard_signals
                if isinstance(config.signal, str) and not config.signal.startswith(IN_MEMORY)
            ],
        ],
        "task or shifts": [task, recipe.shifts, list(map(_source_of, code))],
        "budgets": [budgets, floors, recipe.confidence],
    }
    if recipe.tools:
        parts["tools"] = [recipe.tools, recipe.max_tool_calls, list(map(_source_of, recipe.tools))]
    return tested | {name: settings_hash(part) for name, part in parts.items()}


def everything_tested(
    assembly: Assembly, trained: Path | None, recipe: Recipe | None = None
) -> dict[str, str]:
    recipe, registry = recipe or assembly.recipe, assembly.registry
    prompts = [[p.row["prompt"], p.domains, p.in_mixture] for p in assembly.mixture.evaluation]
    return {
        **what_is_tested(recipe, registry, trained),
        **judge_hashes(judges_of(recipe), assembly.home, registry),
        "prompts": fingerprint([prompts, recipe.seed, recipe.eval_samples]),
        # Either gives other samples, and so is another try.
        **({"sampler": "a vLLM server"} if recipe.samples_remotely else {}),
        **({"prompt version": str(PROMPT_VERSION)} if recipe.task and recipe.policy == LM else {}),
    }


def samples_hash(tested: Mapping[str, str]) -> str:
    """The same for two evaluations that draw the same samples, however they judge them."""
    return fingerprint(
        {part: x for part, x in tested.items() if part != "budgets" and not part.startswith("judge of")}
    )


def try_hash(tested: Mapping[str, str]) -> str:
    """Another judge is another chance to pass. Another budget is not, since the bounds stay the same."""
    return fingerprint({part: x for part, x in tested.items() if part != "budgets"})


def source_names(recipe: Recipe) -> dict[str, str]:
    def names(sources: Sequence[Source]) -> str:
        return ", ".join(dict.fromkeys(portable(storable(source))["path"] for source in sources))

    task = recipe.task and f"the task {portable(storable(recipe.task.env))}"
    prompts = task or names(recipe.eval_prompts) or f"a held-out share of {names(recipe.prompts)}"
    return {"prompts": prompts, "demonstrations": names(recipe.demonstrations)}


def base_hashes(recipe: Recipe) -> dict[str, str]:
    if recipe.policy == TABLE:
        return {"weights": TABLE}
    if recipe.is_served:
        return {"weights": "unknown, behind a server"}
    model, revision = recipe.model, recipe.revision
    tokenizer = recipe.tokenizer or (model if isinstance(model, str) else model.name_or_path)
    return {
        "weights": model_hash(model, revision),
        "model config": config_hash(model, revision),
        "tokenizer or chat template": tokenizer_hash(tokenizer, None if recipe.tokenizer else revision)
        if tokenizer
        else "",
    }


def judge_hashes(
    judges: Mapping[str, SignalConfig], home: RunFolder, registry: SignalRegistry
) -> dict[str, str]:
    return {
        f"judge of {name}": settings_hash([config, registry.hashes(cost_use(name, config, home))])
        for name, config in judges.items()
    }


def judges_of(recipe: Recipe) -> dict[str, SignalConfig]:
    return {**recipe.judges, **{f"measure {name}": config for name, config in recipe.measures.items()}}


def steering_hashes(configs: Iterable[SignalConfig], registry: SignalRegistry) -> set[str]:
    return {value for config in configs if config.signal != PERSON for value in registry.hashes(Use(config))}


def steered_by(run: RunFolder) -> set[str]:
    """The hashes of what a run was optimised against. Format 1 kept no list, so its recipe gives one."""
    if hashes := run.record().trained_against:
        return set(hashes)
    stored = load_recipe(run.stored_recipe(), stored=True)
    return steering_hashes(
        stored.optimised_signals, SignalRegistry(SharedHeads(run.heads), nli_model=stored.nli_model)
    )


def _trained_hashes(recipe: Recipe, trained: Path) -> dict[str, str]:
    """The base model's hash is the one on record, against which it is checked whenever it loads."""
    weights = weights_hash(trained)
    if rests_on_base(recipe):
        base = RunFolder(trained.parent).record().base.get("weights")
        weights = hashlib.sha256(
            f"{base} {weights} {recipe.lora_rank} {recipe.lora_alpha}".encode()
        ).hexdigest()
    return {
        "weights": weights,
        "model config": config_hash(trained),
        "tokenizer or chat template": tokenizer_hash(recipe.tokenizer or trained),
    }


def _source_of(plugin: Any) -> str:
    """An object from Python is not stored, so nothing could be compared with its hash."""
    return source_hash(plugin) if isinstance(plugin, str) and not plugin.startswith(IN_MEMORY) else ""


def settings_hash(settings: Any) -> str:
    """Keys that are not set leave no trace, so a later version may add some."""

    def pruned(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): pruned(item) for key, item in value.items() if item not in (None, [], {})}
        return list(map(pruned, value)) if isinstance(value, list) else value

    return fingerprint(pruned(portable(storable(settings))))
