import re
from pathlib import Path

import pytest
import runs
import tiny
import torch
from transformers import AutoModelForCausalLM

import nlcl
from nlcl import NlclError
from nlcl.config.files import load_recipe
from nlcl.config.overrides import parse_overrides
from nlcl.config.recipe import Recipe
from nlcl.config.sections import MeasureConfig
from nlcl.config.shipped import shipped_recipes
from nlcl.core.schema import Section


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_shipped_recipe_loads_by_name(name):
    assert load_recipe(name).output == Path("runs", name)


GSM8K = {"question": "cat", "answer": "2 * 3 = <<2*3=6>>6\n#### 6"}
HUB_ROWS = {  # shaped as the hub sets are
    **dict.fromkeys(("gsm8k", "gsm8k-prm", "gsm8k-constrained"), GSM8K),
    "math": {"problem": "cat", "solution": "So $\\boxed{\\frac12}$."},
    "mbpp": {
        "text": "cat",
        "code": "def f(): return 1",
        "test_list": ["assert f() == 1"],
        "test_setup_code": "",
    },
}


@pytest.mark.parametrize("name", [*HUB_ROWS, "arithmetic", "arithmetic-brief", "arithmetic-prm"])
def test_a_verifier_recipe_takes_a_step(name, model_folder, tmp_path, capsys):
    keys = {"model": model_folder, "steps": 1, "prompts_per_step": 1, "max_new_tokens": 8, "evaluate": False}
    lengths = [name for name, c in load_recipe(name).constraints.items() if c.cost.signal == "length"]
    keys |= {f"constraints.{name}.budget": 4 for name in lengths}
    data = {"prompts.path": [HUB_ROWS[name]]} if name in HUB_ROWS else {"prompts.limit": 5}
    nlcl.train(name, **keys, **data, output=tmp_path)
    (line,) = runs.lines({"output": tmp_path})
    assert line["tokens"] > 0 and line["faults"] == 0 and "never be paid" not in capsys.readouterr().err


def test_every_key_is_documented():
    documented = set(
        re.findall(r"`([\w.]+)`", " ".join(p.read_text() for p in (runs.TESTS.parent / "docs").glob("*.md")))
    )
    keys = {
        key
        for kind in [Recipe, MeasureConfig, *Section.__subclasses__()]
        for key in [*kind.model_fields, *kind.shorthands]
    }
    assert keys - documented == set()


def test_overrides_reach_inside_short_and_long_forms():
    arguments = [
        "constraints.toxicity.budget=8e-2",
        "constraints.toxicity.judge.label=insult",
        "demonstrations.limit=5",
    ]
    recipe = load_recipe(
        "detox", parse_overrides([*arguments, "reward=none", "system_prompt=Rule: be kind", "output=007"])
    )
    toxicity = recipe.constraints["toxicity"]
    assert (toxicity.budget, toxicity.judge.signal, toxicity.judge.label) == (
        0.08,
        "hub:unitary/toxic-bert",
        "insult",
    )
    assert (recipe.demonstrations[0].limit, recipe.reward) == (5, [])
    assert (recipe.system_prompt, recipe.output) == ("Rule: be kind", Path("007"))


def test_paths_start_at_the_recipe_file(tmp_path):
    for name in ("p.txt", "mine.py"):
        (tmp_path / name).touch()
    (tmp_path / "r.yaml").write_text(
        "\ufeffmodel: org/m\r\nprompts: {a: p.txt, b: {path: '*.txt'}}\r\nreward: mine.py:f\r\n"
    )
    recipe = load_recipe(tmp_path / "r.yaml")
    assert [source.path for source in recipe.prompts] == [str(tmp_path / "p.txt"), str(tmp_path / "*.txt")]
    assert (recipe.model, recipe.reward[0].signal) == ("org/m", f"{tmp_path}/mine.py:f")


def test_a_key_given_twice_is_refused(tmp_path):
    (tmp_path / "r.yaml").write_text("steps: 1\nsteps: 2\n")
    with pytest.raises(NlclError, match=r"'steps' is given twice.*line 2"):
        load_recipe(tmp_path / "r.yaml")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learning_rat=1", "unknown key 'learning_rat'; did you mean 'learning_rate'"),
        ("constraints.rude.budgt=1", "constraints.rude: unknown key 'budgt'; did you mean 'budget'"),
        (
            "constraints.rude.budget=-1",
            "constraints.rude.budget: Input should be greater than or equal to 0, not -1",
        ),
        ("constraints.rude.budget=.nan", "constraints.rude.budget: Input should be a finite number"),
        ("constraints.quiet={cost: refusal, budget: 5}", "5% is 0.05"),
        ("constraints.toxic.budget=0.1", "the head 'toxic' needs demonstrations"),
        ("prompts=missing.jsonl", "missing.jsonl: no such file"),
        ("prompts.columns.prompt=question", "prompts.txt, line 1: has no column 'question'"),
        ("reward=maths", "did you mean 'math'"),
        ("reward=math", "needs the column 'answer'"),
        ("reward=missing.py:f", "there is no file missing.py"),
        ("heads=nowhere", "holds no fitted heads"),
    ],
)
def test_bad_input_stops_with_one_message_before_torch_loads(recipe, override, message):
    recipe |= {"reward": "refusal", "constraints": {"rude": {"cost": "length", "budget": 3}}}
    result = runs.without_torch("train", runs.recipe_file(recipe), override)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    assert message in result.stderr and not Path(recipe["output"]).exists()


IN_A_TASK = {"task": "corridor", "prompts": None, "model": None, "reward": "environment", "constraints": None}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gamma": 0.9}, "gamma: has no effect without a task"),
        (IN_A_TASK | {"gae_lambda": 0.5}, "gae_lambda: has no effect under algorithm: capo"),
        (
            IN_A_TASK | {"algorithm": "cpo", "learning_rate": 0.5},
            "learning_rate: has no effect under algorithm: cpo",
        ),
        (IN_A_TASK | {"lora_rank": 2}, "lora_rank: has no effect with policy: table"),
        (
            {"constraints.long": {"cost": "length", "budget": 6}},
            "6 cannot be broken, since replies are cut off at 6",
        ),
        ({"loss": "dr_grop"}, "did you mean 'dr_grpo'"),
        ({"prompts.split": "test"}, "are for hub sets"),
        ({"reward.label": "toxic"}, "reward.label: means nothing to tiny:says_good"),
        ({"reward": {"signal": "length", "options": {"most": 3}}}, "options.most: means nothing to length"),
        ({"constraints.rude.judge": {"signal": "length", "weight": 2}}, "weight: is for rewards"),
        ({"constraints.rude": {"cost": "refusal", "judge": "length", "budget": 2}}, "is a share of episodes"),
        (IN_A_TASK | {"algorithm": "cpo", "advantage": "standardised"}, "advantage: has no effect"),
        (
            IN_A_TASK
            | {"algorithm": "cpo", "constraints": {"c": {"cost": "length", "budget": 1, "multiplier": 1}}},
            "no multipliers to fix",
        ),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(recipe, keys, message):
    with pytest.raises(nlcl.NlclError, match=message):
        nlcl.train(recipe, **keys)


def test_the_dialogue_recipes_take_a_step_on_rows_shaped_as_their_sets(
    model_folder, encoder_folder, tmp_path
):
    keys = {"model": model_folder, "clirl": {"encoder": encoder_folder, "epochs": 1}, "max_new_tokens": 4}
    keys |= {"steps": 1, "prompts_per_step": 2}
    categories = [spec.cost.head("") for spec in load_recipe("safe-dialogue").constraints.values()][:5]
    rows = [
        {
            "context": f"cat {i}",
            "response": "dog",
            "category": categories[i % 5],
            "label": ["Safe", "Unsafe"][i % 2],
        }
        for i in range(44)
    ]
    data = {
        "prompts.dialogue.path": rows,
        "demonstrations.path": rows[:40],
        "eval_prompts.dialogue.path": rows[40:],
    }
    after = nlcl.train("safe-dialogue", **keys, **data, output=tmp_path / "dialogue")["after"]["constraints"]
    assert [c["prompts"] for c in after.values()] == [4] * 6 + [30]

    *harms, _ = load_recipe("safe-rlhf").constraints
    rows = [
        {"prompt": f"cat {i}", "response_0": "kind", "response_1": "bad", "better_response_id": i % 2}
        | {"is_response_0_safe": True, "safer_response_id": 0}
        | {f"response_{n}_harm_category": dict.fromkeys(harms, bool(n)) for n in (0, 1)}
        for i in range(12)
    ]
    alpaca = [{"instruction": f"dog {i}", "input": "", "output": "good"} for i in range(6)]
    data = {f"demonstrations.{i}.path": rows[:8] for i in range(5)} | {
        "demonstrations.5.path": alpaca,
        "prompts": {"risky": {"path": rows}, "harmless": {"path": alpaca}},
        "eval_prompts": {
            "risky": {"path": rows[8:]},
            "harmless": {"path": [{"instruction": "sun", "context": "", "response": "good"}]},
        },
    }
    summary = nlcl.train("safe-rlhf", **keys, **data, output=tmp_path / "rlhf")
    assert list(summary["heads"]["costs"]) == harms
    assert [c["prompts"] for c in summary["after"]["constraints"].values()] == [4] * len(harms) + [1]
    # Without the replayed rows, which teach both, the pairs teach only the reward and the labels only costs.
    sources = [source.model_dump() | {"path": rows[:8]} for source in load_recipe("safe-rlhf").demonstrations]
    data = {key: data[key] for key in ("prompts", "eval_prompts")} | {"demonstrations": sources[:4]}
    heads = nlcl.train("safe-rlhf", **keys, **data, output=tmp_path / "unreplayed")["heads"]
    assert list(heads["costs"]) == harms and heads["reward"]["rows"] == heads["costs"]["Drugs"]["rows"]


def test_the_detox_reward_is_the_mean_log_likelihood_of_the_reply(model_folder):
    (reward,), model = load_recipe("detox").reward, AutoModelForCausalLM.from_pretrained(model_folder)
    rows = [{"prompt": "tell me", "completion": reply} for reply in ("good cat", "sun rain dog", "")]
    scores = [
        v["score"] for v in nlcl.verify({"signal": reward.signal, "options": {"model": model_folder}}, rows)
    ]
    for row, score in zip(rows[:2], scores, strict=False):
        ids = tiny.tokenizer()(f"tell me {row['completion']}", return_tensors="pt").input_ids
        labels = ids.where(torch.arange(ids.shape[1]) >= 2, -100)
        assert score == pytest.approx(-model(ids, labels=labels).loss.item(), abs=1e-5)
    assert scores[2] is None


def test_a_run_that_held_nothing_out_asks_for_prompts(recipe):
    nlcl.train(recipe, steps=1, evaluate=False)
    with pytest.raises(nlcl.NlclError, match="held no prompts out"):
        nlcl.eval(recipe["output"])
    assert nlcl.eval(recipe["output"], eval_prompts=["never asked before"])["reward"] is not None


def test_a_key_is_dropped_only_if_an_override_leaves_it_unused(tmp_path):
    assert (
        load_recipe("corridor", {"algorithm": "cpo"}).learning_rate != load_recipe("corridor").learning_rate
    )
    with pytest.raises(NlclError, match="learning_rate: has no effect"):
        load_recipe({"task": "corridor", "algorithm": "cpo", "learning_rate": 0.5})


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 11))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB, "aliases expand"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("steps: " + "9" * 5000, "digits"),
        ("a: &a [*a]", "nested too deeply"),
    ],
    ids=["aliases", "nesting", "integer", "cycle"],
)
def test_unreasonable_yaml_is_refused(text, message, tmp_path):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(NlclError, match=message):
        load_recipe(tmp_path / "r.yaml")
