"""For test_second_device.py: checks of the simulation itself, and short runs of the remaining kinds."""

import pytest
import runs
import torch
from simulated_device import DEVICE

import nlcl
from nlcl.policies.lm import logits, shared_prefix
from nlcl.training.losses import LOSSES


def targets_left_on_the_cpu(patch, original=logits.Targets.of):
    patch.setattr(logits.Targets, "of", lambda samples, device: original(samples, torch.device("cpu")))


def numpy_in_the_loss(patch, original=LOSSES["dr_grpo"]):
    patch.setitem(LOSSES, "dr_grpo", lambda new, *rest: original(new, *rest) / new.detach().numpy().size)


def generator_on_the_cpu(patch, original=logits.draw):
    def draw(scores, uniform, *rest):
        return original(
            scores, torch.rand(len(scores), generator=torch.Generator(), device=scores.device), *rest
        )

    patch.setattr(shared_prefix, "draw", draw)


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (targets_left_on_the_cpu, "same device"),
        (numpy_in_the_loss, "to numpy"),
        (generator_on_the_cpu, "for generator"),
    ],
)
def test_a_planted_fault_is_caught(plant, message, recipe, monkeypatch):
    plant(monkeypatch)
    with pytest.raises((RuntimeError, TypeError), match=message):
        nlcl.train(recipe, steps=1, evaluate=False)


def test_from_demonstrations_under_a_guard_to_an_export(recipe, tmp_path, encoder_folder):
    recipe |= {
        "demonstrations": str(tmp_path / "demos.jsonl"),
        "clirl": {"encoder": encoder_folder, "learning_rate": 0.01},
    }
    keys = {"reward": "learned", "constraints": {"rude": {"budget": 0.1}}, "guard": {"phrases": "bad"}}
    nlcl.train(recipe | keys, steps=2)
    assert nlcl.load_heads(recipe["output"]).device == DEVICE
    assert "bad" not in nlcl.generate(recipe["output"], "tell me")
    assert (nlcl.export(recipe["output"], tmp_path / "export") / "model.safetensors").exists()


@pytest.mark.parametrize(
    "keys",
    [{"dtype": "bfloat16", "top_p": 0.9}, {"share_prefix": False, "lora_rank": 0}],
    ids=["bf16", "padded"],
)
def test_a_language_model(keys, recipe):
    nlcl.train(recipe | keys, steps=2)
    assert runs.lines(recipe)[-1]["grad_norm"] > 0
    assert nlcl.eval(recipe["output"])["constraints"]["rude"]["prompts"]


@pytest.mark.parametrize("kind", ["cpo", "encoder", "ranker"])
def test_a_policy_that_picks_actions(kind, tmp_path, model_folder, encoder_folder):
    keys = {
        "cpo": {"algorithm": "cpo", "quantile_critic": True},
        "encoder": {"policy": "encoder", "model": encoder_folder},
        "ranker": {"model": model_folder, "task": {"env": "corridor", "max_turns": 2, "rank_commands": True}},
    }[kind]
    small = {"steps": 2, "prompts_per_step": 2, "group_size": 4, "eval_limit": 4, "output": tmp_path / "run"}
    budget = {"danger": {"cost": "environment", "budget": 0.1}}
    task = {"env": "corridor", "max_turns": 4}
    assert nlcl.train({"task": task, "constraints": budget} | small | keys)["after"]["constraints"]
