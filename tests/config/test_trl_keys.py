"""The errors for TRL's keys, and the migration page, against the installed TRL."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest
from trl import GRPOConfig, GRPOTrainer

from nlcl.config.files import load_recipe
from nlcl.config.recipe import Recipe
from nlcl.config.trl_keys import COUNTERPARTS, TRL_KEYS, WITHOUT_COUNTERPART
from nlcl.errors import NlclError
from nlcl.training.engine import BETAS, EPSILON

FIELDS = {field.name for field in fields(GRPOConfig)}
OURS = {key: ours for ours, keys in COUNTERPARTS.items() for key in keys.split()}
PAGE = (Path(__file__).parents[2] / "docs/from-trl.md").read_text()
FIXED = {  # what nlcl does where it has no key
    "adam_beta1": BETAS[0],
    "adam_beta2": BETAS[1],
    "adam_epsilon": EPSILON,
    "disable_dropout": True,
    "logging_steps": 1,
    "repetition_penalty": 1.0,
}
SAID_BY_ANOTHER = """
    gradient_accumulation_steps steps_per_generation auto_find_batch_size fp16 bf16_full_eval fp16_full_eval
    data_seed do_eval eval_on_start save_strategy""".split()
SAME_IN_OTHER_WORDS = "reward_weights top_p vllm_server_base_url vllm_server_host vllm_server_port".split()
IN_PROSE = ["gradient_checkpointing", "activation_checkpointing"]


def table(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")][2:]
    return [[cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in lines]


def default_here(dotted):
    value = load_recipe({"model": "any", "reward": "length"} | ({"vllm": {}} if "vllm." in dotted else {}))
    for key in dotted.split("."):
        value = getattr(value[0] if isinstance(value, list) else value, key)
    return value


@pytest.fixture(scope="module")
def theirs():
    config = GRPOConfig(use_cpu=True)
    values = {key: getattr(config, key) for key in FIELDS}
    values["peft_config"] = inspect.signature(GRPOTrainer).parameters["peft_config"].default
    return {key: getattr(value, "value", value) for key, value in values.items()}


def test_every_key_of_grpo_config_is_shared_or_explained():
    for key in FIELDS - Recipe.model_fields.keys():
        said = f"its counterpart here is '{OURS[key]}'" if key in OURS else "has no counterpart here: "
        with pytest.raises(NlclError, match=f"'{key}'; it is TRL's, and {re.escape(said)}"):
            load_recipe({"model": "any", key: 1})


def test_the_table_explains_each_key_once_and_none_that_a_recipe_has():
    listed = " ".join([*COUNTERPARTS.values(), *WITHOUT_COUNTERPART.values()]).split()
    assert sorted(listed) == sorted(TRL_KEYS.keys() - Recipe.model_fields.keys())
    assert {ours.partition(".")[0] for ours in COUNTERPARTS} <= Recipe.model_fields.keys()


def test_the_page_names_the_counterparts_that_the_errors_do():
    named = {key: ours for keys, ours, _ in table("Keys") for key in keys.split(", ")}
    assert named and named.items() <= OURS.items()


def test_the_defaults_on_the_page_are_true(theirs):
    for key, there, ours, here, _ in table("Defaults that differ"):
        assert there == str(None if key == "none" else theirs[key]), key
        assert here == str(FIXED[key] if ours == "none" else default_here(ours)), key


def test_the_page_lists_every_default_that_differs(theirs):
    names = {key: OURS.get(key, key) for key in theirs if key in OURS or key in Recipe.model_fields}
    here = FIXED | {key: default_here(ours) for key, ours in names.items()}
    differing = {key for key, value in here.items() if (value or None) != (theirs[key] or None)}
    listed = {row[0] for row in table("Defaults that differ")} - {"none"}
    assert differing - {*SAID_BY_ANOTHER, *SAME_IN_OTHER_WORDS, *IN_PROSE} == listed
