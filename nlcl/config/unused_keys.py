"""Keys that the rest of a recipe leaves with nothing to do."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nlcl.config.recipe import Recipe
from nlcl.config.sections import DecodingConfig, ModelConfig
from nlcl.core.names import FACTS, LM, RULE

LM_KEYS = [
    key
    for key in ModelConfig.model_fields | DecodingConfig.model_fields
    if key not in ("model", "temperature")
]


class Unused(NamedTuple):
    key: str
    reason: str
    causes: Sequence[str]  # the keys that make it so


def unused_keys(recipe: Recipe) -> Iterator[Unused]:
    """A key at its default is never unused, since a stored recipe spells out every key."""
    is_lm, algorithm = recipe.policy == LM, recipe.algorithm
    reads_nli = any(str(config.signal).startswith((RULE, FACTS)) for config in recipe.signals)
    cases = [  # whether it holds, the keys, why, and the causes
        (not recipe.task, "algorithm gamma gae_lambda critic quantile_critic", "without a task", "task"),
        (algorithm == "capo", "gae_lambda", "under algorithm: capo", "algorithm"),
        (
            algorithm == "capo" and not recipe.quantile_critic,
            "critic",
            "under algorithm: capo",
            "algorithm quantile_critic",
        ),
        (algorithm != "capo", "advantage resample", f"under algorithm: {algorithm}", "algorithm"),
        (
            algorithm == "cpo",
            "learning_rate loss clip clip_high iterations weight_decay max_grad_norm controller",
            "under algorithm: cpo",
            "algorithm",
        ),
        (not is_lm, " ".join(LM_KEYS), f"with policy: {recipe.policy}", "policy model"),
        (is_lm, "reads_observation", "with a language model", "policy model"),
        (
            recipe.picks_actions,
            "max_new_tokens stop top_k top_p",
            "when the model ranks commands",
            "guard task",
        ),
        (
            not recipe.warm_start,
            "warm_start_epochs warm_start_learning_rate",
            "without warm_start",
            "warm_start",
        ),
        (
            bool(recipe.task or not recipe.demonstrations),
            "replay",
            "without demonstrations of replies",
            "demonstrations task",
        ),
        (not recipe.lora_rank, "lora_alpha lora_targets", "with lora_rank: 0", "lora_rank"),
        (recipe.loss == "cispo", "clip", "under loss: cispo, which has only clip_high", "loss"),
        (bool(recipe.task), "mask_truncated", "in a task", "task"),
        (not recipe.tools, "max_tool_calls", "without tools", "tools"),
        (not recipe.temperature, "top_k top_p", "at temperature: 0", "temperature"),
        (not recipe.is_served, "concurrency", "without an endpoint", "model"),
        (
            recipe.is_served,
            " ".join([*list(ModelConfig.model_fields)[1:], "chat chat_date"]),
            "behind an endpoint",
            "model",
        ),
        (not recipe.chat, "chat_template_kwargs chat_date", "with chat: false", "chat"),
        (not (recipe.temperature or recipe.task), "eval_samples", "at temperature: 0", "temperature"),
        (not recipe.constraints, "controller reweight", "without constraints", "constraints"),
        (len(recipe.shifts) < 2, "reweight", "without several shifts", "shifts"),
        (
            bool(recipe.eval_prompts or recipe.task),
            "eval_share",
            "with eval_prompts or a task",
            "eval_prompts task",
        ),
        (
            not recipe.demonstrations and not recipe.refresh,
            "clirl",
            "without demonstrations",
            "demonstrations refresh",
        ),
        (not reads_nli, "nli_model", "without a rule or facts", "constraints reward guard measures"),
    ]
    for holds, keys, reason, causes in cases:
        for key in keys.split() if holds else ():
            if getattr(recipe, key) != recipe.default_of(key):
                yield Unused(key, reason, causes.split())
