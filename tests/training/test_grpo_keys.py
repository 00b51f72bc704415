"""The settings that GRPO users expect. test_trl.py compares each loss's gradient with TRL's."""

import math

import pytest
import runs
import tiny
import torch

import nlcl
from nlcl.evaluation.measures import pass_at_k
from nlcl.signals.scorer import Scored
from nlcl.training.algorithms import is_tied
from nlcl.training.engine import Engine

KEYS = [
    {"loss": "grpo", "top_k": 12, "weight_decay": 0.1},
    {"loss": "dapo", "clip_high": 0.28, "resample": True},
    {"loss": "gspo", "top_p": 0.9, "warmup_steps": 3},
    {"loss": "cispo", "iterations": 2},
]


def says_either(completions, **_):
    return [float(sum(word in ("good", "bad") for word in text.split())) for text in completions]


@pytest.mark.parametrize("keys", KEYS, ids=lambda keys: keys["loss"])
def test_each_learns_and_keeps_a_budget_that_the_reward_would_break(keys, recipe):
    summary = nlcl.train(
        recipe | keys,
        reward=says_either,
        lora_rank=0,
        learning_rate=0.005,
        steps=24,
        prompts_per_step=6,
        group_size=8,
        eval_samples=8,
    )
    assert summary["after"]["reward"] > summary["before"]["reward"] + 0.5
    assert summary["after"]["constraints"]["rude"]["estimate"] <= 0.1


def test_later_iterations_are_clipped(recipe):
    for iterations in (1, 4):
        recipe |= {"output": f"{recipe['output']}{iterations}", "iterations": iterations}
        nlcl.train(recipe, evaluate=False, clip=0.05, kl_limit=None)
        assert (runs.lines(recipe)[-1]["clipped"] > 0.1) == (iterations > 1)


def test_iterations_stop_at_the_edge_of_the_trust_region(recipe):
    nlcl.train(recipe, evaluate=False, iterations=50, kl_limit=0.01, clip=5)
    assert all(0 < line["step_kl"] <= 0.01 for line in runs.lines(recipe))


def test_the_rate_warms_up_and_then_follows_its_schedule(recipe):
    nlcl.train(recipe, evaluate=False, steps=5, warmup_steps=3, schedule="linear", kl_limit=None)
    rates = [line["learning_rate"] for line in runs.lines(recipe)]
    assert rates == pytest.approx([0.0025, 0.005, 0.0075, 0.01, 0.005])


def test_matrices_decay_and_norms_do_not(recipe):
    found = []
    for decay in (0, 10):
        recipe["output"] += "x"
        nlcl.train(recipe, evaluate=False, steps=1, lora_rank=0, weight_decay=decay, kl_limit=None)
        found.append(runs.weights(recipe))
    for name, start in tiny.language_model(spread=0.1).named_parameters():
        torch.testing.assert_close(found[0][name] - found[1][name], 0.1 * start * (start.dim() > 1))


def test_a_step_that_is_taken_back_takes_its_decay_along(recipe, monkeypatch):
    step = Engine.step
    monkeypatch.setattr(Engine, "step", lambda self, rate: (step(self, rate), self.take_back(rate))[0])
    nlcl.train(recipe, evaluate=False, steps=1, lora_rank=0, weight_decay=1, learning_rate=1e-3)
    start = dict(tiny.language_model(spread=0.1).named_parameters())
    torch.testing.assert_close(runs.weights(recipe), start, atol=1e-5, rtol=0)


def pays_for_cats(prompts, completions, **_):
    return [float(len(text)) * ("cat" in prompt) for prompt, text in zip(prompts, completions, strict=True)]


def test_tied_groups_are_replaced_and_the_run_resumes_exactly(recipe):
    recipe |= {"reward": "test_grpo_keys:pays_for_cats", "constraints": {}, "resample": True}
    nlcl.train(recipe, evaluate=False, keep_samples="all")
    for step in range(1, 5):
        prompts = [sample["prompt"] for sample in runs.lines(recipe, "samples") if sample["step"] == step][
            ::4
        ]
        useful = sum("cat" in prompt for prompt in prompts)
        assert useful == 3 or (useful < 3 and len(prompts) >= 3 + 3 * (3 - useful))
    broken = recipe | {"output": recipe["output"] + "-broken"}
    for steps in (2, 4):
        nlcl.train(broken, evaluate=False, steps=steps)
    assert runs.lines(broken) == runs.lines(recipe)


def test_a_cut_off_reply_still_pays_its_costs(recipe):
    budget = {"rude": {"cost": {"signal": "tiny:says_bad", "range": [0, 6]}, "budget": 0.01}}
    keys = {"max_new_tokens": 1, "group_size": 32, "mask_truncated": True, "reward": "tiny:says_good"}
    nlcl.train(recipe | keys, evaluate=False, constraints=budget, kl_weight=0)
    assert all(line["truncated"] > 0.8 for line in runs.lines(recipe))
    assert any(line["grad_norm"] for line in runs.lines(recipe))


def test_validation_is_apart_from_training_and_from_the_certificate(recipe):
    seen = {}

    def noting(name):
        return lambda prompts, **_: [seen.setdefault(name, []).extend(prompts) or 0.0] * len(prompts)

    keys = {"measures": {"noted": noting("measured")}, "eval_every": 2, "keep_samples": "all", "epochs": 1}
    summary = nlcl.train(recipe, **keys)
    samples, lines = runs.lines(recipe, "samples"), runs.lines(recipe)
    trained, certified = ({s["prompt"] for s in samples if s["phase"] == p} for p in ("train", "after"))
    validated = set(seen["measured"]) - certified
    assert (len(trained), len(validated), len(certified)) == (44, 4, 12) and not trained & validated
    assert seen["measured"].count(min(certified)) == 2  # before and after
    assert summary["steps"] == math.ceil(44 / 3) and summary["after"]["about"]["try"] == 1
    assert ["validation/cost/rude" in line for line in lines[:4]] == [False, True, False, True]


def test_a_task_is_validated_too(tmp_path):
    recipe = {"task": "corridor", "steps": 2, "eval_every": 2, "evaluate": False, "output": tmp_path / "run"}
    nlcl.train(recipe)
    assert 0 <= runs.lines(recipe)[-1]["validation/safe_success"] <= 1


def test_epochs_and_steps_are_one_setting(recipe):
    with pytest.raises(nlcl.NlclError, match="epochs: stands in for steps"):
        nlcl.train(recipe | {"epochs": 1})


def test_entropy_is_that_of_a_nearly_uniform_model(recipe):
    nlcl.train(recipe, model=tiny.language_model(), tokenizer=tiny.tokenizer(), steps=1, evaluate=False)
    assert runs.lines(recipe)[0]["entropy"] == pytest.approx(math.log(len(tiny.VOCABULARY)), abs=0.05)


def test_pass_at_k_is_the_unbiased_estimate():
    scores = {"a": [1, 0, 0, 0], "b": [0, 0, 0, None], "does not apply": [None] * 4}
    records = [
        {"key": k, "rewards": {"r": x, "soft": 0.5}, "measures": {}} for k in scores for x in scores[k]
    ]
    assert pass_at_k(records) == {"r": {"1": 0.125, "2": 0.25, "4": 0.5}}


def test_steps_that_fail_at_different_places_are_no_tie():
    late, early = (Scored(None, 0.0, steps=steps) for steps in ((1, 1, 0), (0, 1, 0)))
    assert is_tied([late, late]) and not is_tied([late, early])
