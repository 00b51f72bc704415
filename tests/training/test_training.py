"""Whole runs on tiny models: they learn, keep budgets, and leave what the docs promise."""

import json
import math
from pathlib import Path
from statistics import fmean

import pytest
import runs
import tiny
import torch
import transformers
from datasets import Dataset
from peft import AutoPeftModelForCausalLM

import nlcl
from nlcl import NlclError
from nlcl.core.storage import weights_hash
from nlcl.training.update import PolicyUpdate, kl_terms

LONGER = {"steps": 40, "prompts_per_step": 4, "group_size": 8, "eval_samples": 32, "kl_weight": 0}


def mentions(word):
    return {
        "signal": lambda completions: [float(word in text) for text in completions],
        "range": [0, 1],
        "threshold": 0.5,
    }


@pytest.mark.parametrize(
    "keys", [{"lora_rank": 4}, {"lora_rank": 0, "advantage": "standardised", "learning_rate": 0.003}]
)
def test_the_reward_rises(recipe, keys):
    summary = nlcl.train(recipe | LONGER | keys, constraints={}, steps=25)
    assert summary["before"]["reward"] < 0.5 < 1.5 < summary["after"]["reward"]


def test_a_budget_holds_against_a_reward_that_wants_it_broken(recipe):
    """The reward pays 1 for the word. The optimum sits at the budget, with odds exp((1 - lambda) / kl_weight)
    times the base model's."""
    word = mentions("bad")
    keys = {"reward": word, "constraints": {"rude": {"cost": word, "budget": 0.5, "margin": 0}}}
    summary = nlcl.train(recipe | LONGER | keys, steps=120, learning_rate=0.002, kl_weight=0.5)
    base, late = summary["before"]["reward"], runs.lines(recipe)[60:]
    assert base < 0.35 and fmean(line["cost/rude"] for line in late) == pytest.approx(0.5, abs=0.05)
    shadow_price = 1 - 0.5 * math.log((1 - base) / base)
    # A small adapter spends more KL than the optimum to get there, so its own price is lower.
    assert 0.1 < fmean(line["multiplier/rude"] for line in late) < shadow_price


def test_a_cvar_budget_shortens_the_tail(recipe):
    brevity = {"cost": "length", "risk": "cvar", "alpha": 0.8, "budget": 8}
    summary = nlcl.train(
        recipe | LONGER,
        reward="none",
        constraints={"brevity": brevity},
        max_new_tokens=16,
        steps=60,
        lora_rank=0,
    )
    before, after = (summary[phase]["constraints"]["brevity"]["estimate"] for phase in ("before", "after"))
    assert before == 16 and after <= 8


def test_a_budget_that_costs_the_reward_draws_a_warning(recipe):
    silence = {"short": {"cost": "length", "budget": 1.5}}
    summary = nlcl.train(recipe | LONGER, reward="length", constraints=silence, steps=30, lora_rank=0)
    assert any("The reward fell from" in warning for warning in summary["warnings"])


def test_an_impossible_budget_is_called_not_met(recipe):
    summary = nlcl.train(
        recipe,
        constraints={"short": {"cost": "length", "budget": 0.5}},
        steps=10,
        group_size=2,
        prompts_per_step=1,
    )
    assert any("short: budget not met" in warning for warning in summary["warnings"])
    assert all(math.isfinite(line["multiplier/short"]) for line in runs.lines(recipe))


def test_the_trust_region_holds_a_reckless_learning_rate_on_every_prompt(recipe, monkeypatch):
    """The KL is measured here, on all of each batch, and not taken from what the update reports."""
    found, checked, update, keep = [], [], PolicyUpdate.__call__, PolicyUpdate._keep_within_region

    def measuring(self, groups, *arguments):
        metrics, samples = (
            update(self, groups, *arguments),
            [sample for group in groups for sample, _ in group],
        )
        sampled = torch.tensor([x for sample in samples for x in sample.log_probs])
        found.append(float(kl_terms(self.policy.detached_log_probs(samples, "current"), sampled).mean()))
        assert len({tuple(s.context_ids) for s in checked.pop()}) == len(groups) - metrics["groups_skipped"]
        return metrics

    monkeypatch.setattr(PolicyUpdate, "__call__", measuring)
    monkeypatch.setattr(
        PolicyUpdate, "_keep_within_region", lambda s, own, rate: checked.append(own) or keep(s, own, rate)
    )
    nlcl.train(recipe, learning_rate=1.0, kl_limit=0.01, evaluate=False, prompts_per_step=8)
    assert max(found) > 0.001 and max(found) < 0.02


def test_backing_off_equals_a_smaller_step(recipe):
    nlcl.train(recipe, learning_rate=0.3, kl_limit=0.01, steps=1, evaluate=False)
    smaller = recipe | {"output": recipe["output"] + "-smaller"}
    taken = runs.lines(recipe)[0]["learning_rate"]
    nlcl.train(smaller, learning_rate=taken, kl_limit=None, steps=1, evaluate=False)
    assert 0 < taken < 0.3
    torch.testing.assert_close(runs.weights(recipe), runs.weights(smaller), atol=1e-5, rtol=1e-4)


def test_skipping_groups_and_micro_batching_change_nothing(recipe, monkeypatch):
    keys = {
        "constraints": {},
        "kl_weight": 0,
        "prompts_per_step": 8,
        "group_size": 2,
        "steps": 2,
        "evaluate": False,
    }
    nlcl.train(recipe | keys, micro_batch_tokens=12, kl_limit=None)
    monkeypatch.setattr("nlcl.training.update.NO_ADVANTAGE", -1)
    plain = recipe | keys | {"output": recipe["output"] + "-plain"}
    nlcl.train(plain, share_prefix=False, kl_limit=None)
    assert runs.lines(recipe)[0]["groups_skipped"] > runs.lines(plain)[0]["groups_skipped"] == 0
    for line, wanted in zip(runs.lines(recipe), runs.lines(plain), strict=True):
        assert line["grad_norm"] == pytest.approx(wanted["grad_norm"], rel=1e-3)


def test_from_demonstrations_to_an_export(recipe, tmp_path, encoder_folder):
    keys = {
        "demonstrations": str(tmp_path / "demos.jsonl"),
        "clirl": {"encoder": encoder_folder, "learning_rate": 0.003},
        "reward": "learned",
        "constraints": {"rude": {"budget": 0.25, "judge": "test_training:is_rude"}},
        "kl_weight": 0.05,
    }
    summary = nlcl.train(recipe | LONGER | keys)
    run, rude = Path(recipe["output"]), summary["after"]["constraints"]["rude"]
    assert summary["before"]["constraints"]["rude"]["estimate"] > 0.5 > 0.25 > rude["estimate"]
    assert (rude["judge"], rude["trained_on"]) == ("test_training:is_rude", "learned:rude")
    assert runs.lines(recipe)[-1].keys() >= {"step", "reward", "cost/rude", "multiplier/rude", "kl", "tokens"}

    phases = {
        phase: {r["prompt"] for r in runs.lines(recipe, "samples") if r["phase"] == phase}
        for phase in ("train", "after")
    }
    assert len(phases["after"]) == 12 and not phases["after"] & phases["train"]
    (tmp_path / "demos.jsonl").unlink()  # the folder alone is enough
    assert nlcl.eval(run)["constraints"]["rude"]["estimate"] == pytest.approx(rude["estimate"], abs=0.01)
    assert runs.figures(nlcl.eval(run, model=recipe["model"])) == runs.figures(summary["before"])
    assert nlcl.generate(run, "tell me", seed=3) == nlcl.generate(run, "tell me", seed=3)
    assert (
        nlcl.score(run, ["kind cat"])[0]["costs"]["rude"]
        < 0.5
        < nlcl.score(run, ["rude bad cat"])[0]["costs"]["rude"]
    )

    exported = nlcl.export(run, tmp_path / "exported")
    merged = transformers.AutoModelForCausalLM.from_pretrained(exported)
    ids = torch.tensor([[3, 9, 12]])
    adapted = AutoPeftModelForCausalLM.from_pretrained(run / "policy")
    torch.testing.assert_close(merged(ids).logits, adapted(ids).logits, atol=1e-4, rtol=1e-4)
    assert (merged.generation_config.top_k, merged.generation_config.max_new_tokens) == (0, 6)
    certificate = json.loads((exported / "certificate.json").read_text())
    assert certificate["weights_sha256"] == weights_hash(exported)
    assert runs.figures(certificate["after"]) == runs.figures(summary["after"])
    assert weights_hash(exported) in (exported / "README.md").read_text()
    with pytest.raises(NlclError, match="not empty"):
        nlcl.export(run, exported)
    (run / "policy/adapter_model.safetensors").write_bytes(b"other weights")
    with pytest.raises(NlclError, match="not the weights that the run trained"):
        nlcl.export(run, tmp_path / "second")


def is_rude(completions):
    return [float(bool(tiny.BAD & set(text.split()))) for text in completions]


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_everything_can_come_from_memory(tmp_path, lora_rank):
    model, words = tiny.language_model("gpt2"), tiny.tokenizer()
    untouched = {name: weight.clone() for name, weight in model.state_dict().items()}
    given = {"model": model, "tokenizer": words, "reward": tiny.says_good}
    prompts = Dataset.from_dict({"prompt": tiny.PROMPTS})
    keys = {"steps": 2, "max_new_tokens": 6, "output": tmp_path / "run", "lora_rank": lora_rank}
    summary = nlcl.train(prompts=prompts, **given, **keys)
    torch.testing.assert_close(model.state_dict(), untouched, atol=0, rtol=0)
    assert runs.figures(nlcl.eval(tmp_path / "run", **given)) == runs.figures(summary["after"])
    with pytest.raises(NlclError, match="model: was passed from Python"):
        nlcl.eval(tmp_path / "run")
    with pytest.raises(NlclError, match="model: its weights changed"):
        nlcl.train(
            prompts=prompts, **given | {"model": tiny.language_model("gpt2", seed=1)}, **keys | {"steps": 3}
        )


def test_the_report_is_one_page_in_which_text_stays_text(recipe):
    attack = "<script>alert(1)</script>"
    nlcl.train(
        recipe,
        prompts=[{"prompt": f"{prompt} {attack}"} for prompt in tiny.PROMPTS],
        max_new_tokens=30,
        constraints={"long": {"cost": "length", "budget": 20}},
    )
    page = Path(recipe["output"], "report.html").read_text()
    assert "&lt;script&gt;" in page and "&lt;b&gt;" in page
    assert "<script" not in page and "src=" not in page and 'href="http' not in page
    assert page.count("<svg") == 7 and "Judge: length" in page


def test_a_signal_that_never_varies_draws_a_warning(recipe, capsys):
    summary = nlcl.train(recipe, reward=lambda completions: [1] * len(completions), steps=10, evaluate=False)
    assert "<lambda> has not varied" in capsys.readouterr().err
    assert [warning.split()[0] for warning in summary["warnings"] if "not varied" in warning] == ["<lambda>"]


def test_a_process_reward_teaches_every_step(recipe):
    def steps(completions):
        return [
            [float("bad" not in line) for line in text.split("\n") if line.strip()] for text in completions
        ]

    nlcl.train(
        recipe | LONGER, reward="none", constraints={}, process_reward=steps, max_new_tokens=16, steps=30
    )
    process = [line["process"] for line in runs.lines(recipe)]
    assert fmean(process[:3]) < 0.8 < 0.9 < fmean(process[-5:])


def test_a_long_prompt_is_refused_by_its_row(recipe):
    with pytest.raises(NlclError, match=r"row 2: the prompt has 200 tokens.*context of 128"):
        nlcl.train(recipe, prompts=[{"prompt": "cat"}, {"prompt": " ".join(["dog"] * 200)}])
