"""TRL is the oracle for gradients, and runs our verifiers."""

import pytest
import runs
import tiny
import torch
from datasets import Dataset
from peft import LoraConfig, set_peft_model_state_dict
from safetensors.torch import load_file

import nlcl
from nlcl.policies.lm.codec import Codec
from nlcl.training.engine import Engine
from nlcl.verifiers import CodeVerifier, MathVerifier, StepsVerifier

trl = pytest.importorskip("trl")


def grpo_config(folder, rows, **keys):
    quiet = {
        "report_to": "none",
        "save_strategy": "no",
        "use_cpu": not torch.cuda.is_available(),
        "bf16": False,
    }
    return trl.GRPOConfig(str(folder), per_device_train_batch_size=rows, num_generations=4, **quiet, **keys)


CASES = {  # our keys, and TRL's
    "dr_grpo": ({}, {"loss_type": "dr_grpo"}),
    "all weights": ({"lora_rank": 0}, {"loss_type": "dr_grpo"}),
    "grpo": ({"loss": "grpo"}, {"loss_type": "grpo"}),
    "dapo": (
        {"loss": "dapo", "clip_high": 0.28, "mask_truncated": True},
        {"loss_type": "dapo", "epsilon_high": 0.28, "mask_truncated_completions": True},
    ),
    "gspo": (
        {"loss": "gspo", "clip": 0.05},
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.05},
    ),
    "cispo": ({"loss": "cispo", "clip_high": 1.2}, {"loss_type": "cispo", "epsilon_high": 1.2}),
}


def drift(token):
    """How far a token's old log-probability is moved, so that the clip has work to do."""
    return 0.2 * (token % 5 - 2)


@pytest.mark.parametrize(("keys", "trl_keys"), CASES.values(), ids=CASES)
def test_the_gradient_equals_trls(recipe, tmp_path, monkeypatch, keys, trl_keys):
    """TRL gets the batch that nlcl sampled, and computes its own advantages, loss and gradient."""
    batch, ours, step, lora_rank = {}, {}, Engine.step, keys.get("lora_rank", 4)
    turn = Codec.turn

    def drifted(codec, prompt, drawn):
        old = [x + drift(token) for token, x in zip(drawn.action_ids, drawn.log_probs, strict=True)]
        return turn(codec, prompt, drawn._replace(log_probs=old))

    monkeypatch.setattr(Codec, "turn", drifted)

    def reward(prompts, completion_ids, **_):
        batch.setdefault("prompts", prompts)
        batch.setdefault("ids", completion_ids)
        return [float(sum(ids) % 7) for ids in completion_ids]

    def recording_step(engine, rate):
        ours.update({name: p.grad.clone() for name, p in engine._parameters.items()})
        return step(engine, 0.0)

    monkeypatch.setattr(Engine, "step", recording_step)
    matching = {"advantage": "standardised", "kl_weight": 0, "temperature": 0.7, "max_new_tokens": 20}
    nlcl.train(
        recipe | matching | keys, reward=reward, constraints={}, steps=1, evaluate=False, kl_limit=None
    )
    assert {ids[-1] == 1 for ids in batch["ids"]} == {True, False}  # some are cut off
    assert (runs.lines(recipe)[0]["clipped"] > 0) == (keys.get("loss") != "cispo")

    config = grpo_config(tmp_path, 12, temperature=0.7, max_completion_length=20, **trl_keys)
    lora = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear") if lora_rank else None
    rows = [{"prompt": prompt} for prompt in batch["prompts"]]
    trainer = trl.GRPOTrainer(recipe["model"], reward, config, Dataset.from_list(rows), peft_config=lora)
    if lora_rank:
        set_peft_model_state_dict(
            trainer.model, load_file(f"{recipe['output']}/policy/adapter_model.safetensors")
        )
    monkeypatch.setattr(trainer, "_generate_single_turn", lambda *_, **__: (batch["ids"], None, None))
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    inputs = trainer._generate_and_score_completions(rows)
    ids, mask = (torch.cat([inputs[f"prompt_{x}"], inputs[f"completion_{x}"]], 1) for x in ("ids", "mask"))
    length = inputs["completion_ids"].shape[1]
    now = trainer._get_per_token_logps_and_entropies(trainer.model, ids, mask, length)[0].detach()
    inputs["old_per_token_logps"] = now + drift(inputs["completion_ids"])
    trainer.compute_loss(trainer.model, inputs).backward()

    theirs = {name: p.grad for name, p in trainer.model.named_parameters() if p.requires_grad}
    assert sum(gradient.norm() for gradient in theirs.values()) > 0.01
    torch.testing.assert_close(ours, theirs, atol=3e-6, rtol=1e-3)


def test_our_verifiers_are_reward_functions_for_trl(model_folder, tmp_path, monkeypatch):
    rows = Dataset.from_list([{"prompt": "tell me", "answer": "42", "tests": ["assert f(2) == 4"]}] * 4)
    config = grpo_config(tmp_path, 4, max_steps=1, max_completion_length=4, logging_steps=1)
    words = tiny.tokenizer()
    replies = [
        "6 * 7 = 42\n#### 42",
        "6 * 7 = 41\n#### 42",
        "#### 41",
        "```python\ndef f(x):\n    return 2 * x\n```",
    ]
    trainer = trl.GRPOTrainer(
        model_folder, [MathVerifier(), StepsVerifier(), CodeVerifier()], config, rows, processing_class=words
    )
    score = trainer._calculate_rewards
    monkeypatch.setattr(
        trainer, "_calculate_rewards", lambda rows, prompts, _, ids: score(rows, prompts, replies, ids)
    )
    trainer.train()
    logged = trainer.state.log_history[0]
    assert [logged[f"rewards/{name}/mean"] for name in ("math", "steps", "code")] == [0.5, 0.5, 0.25]
