"""QLoRA."""

import pytest
import runs
import tiny
import torch
from oracle import one_by_one, sample, sampled_log_probs
from transformers import AutoModelForCausalLM

import nlcl

pytest.importorskip("bitsandbytes")


@pytest.fixture
def folder(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16}
    return tiny.save(tiny.language_model(spread=0.1, **sizes), tmp_path / "base")


def test_the_sampler_shares_the_4_bit_weights_and_agrees_with_the_trainer(folder):
    policy = tiny.policy(model=folder, quantize="4bit", dtype="float32")
    samples = sample(policy)
    copied = sum(weight.numel() for weight in policy.frozen("current").parameters())
    assert copied < 0.25 * AutoModelForCausalLM.from_pretrained(folder).num_parameters()
    torch.testing.assert_close(
        sampled_log_probs(samples), policy.log_probs(samples).detach().cpu(), atol=1e-3, rtol=0
    )
    reference = policy.detached_log_probs(samples, "reference")
    for name, weight in policy.module.named_parameters():
        if "lora_B" in name:
            weight.data.zero_()
    torch.testing.assert_close(reference, policy.log_probs(samples).detach().cpu(), atol=1e-3, rtol=0)


def test_it_learns_resumes_and_exports_the_model_that_was_evaluated(recipe, folder, tmp_path):
    recipe |= {"model": folder, "quantize": "4bit", "constraints": {}, "group_size": 8}
    nlcl.train(recipe, steps=4)
    summary = nlcl.train(recipe, steps=12)
    assert summary["after"]["reward"] > summary["before"]["reward"] + 1
    assert nlcl.eval(recipe["output"])["reward"] == summary["after"]["reward"]

    exported = AutoModelForCausalLM.from_pretrained(nlcl.export(recipe["output"], tmp_path / "export"))
    assert not hasattr(exported.config, "quantization_config")
    policy = tiny.policy(model=folder, quantize="4bit", dtype="float32")
    weights = {name.replace(".weight", ".default.weight"): x for name, x in runs.weights(recipe).items()}
    assert not policy.module.load_state_dict(weights, strict=False).unexpected_keys
    samples = sample(policy)
    torch.testing.assert_close(
        one_by_one(exported, samples, 1), sampled_log_probs(samples), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("keys", [{"lora_rank": 0}, {"vllm": {}}, {"model": tiny.language_model()}])
def test_what_it_cannot_go_with_is_refused(keys, recipe):
    with pytest.raises(nlcl.NlclError, match="quantize: "):
        nlcl.train(recipe | keys, quantize="4bit", tokenizer=tiny.tokenizer())
