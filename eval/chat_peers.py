"""TRL's DPO and GRPO for the chat study, each stopped after a given wall time."""

import time
from random import Random

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer

import nlcl

KL_WEIGHT = 0.02  # nlcl's default, against a fixed penalty of 1 for each violation
DPO_RATE = 1e-4
SHARED = {  # what is fastest on a CPU, as in speed.py
    "per_device_train_batch_size": 4,
    "gradient_checkpointing": False,
    "bf16": False,
    "use_cpu": not torch.cuda.is_available(),
    "model_init_kwargs": {"dtype": torch.float32},
    "lr_scheduler_type": "constant",
    "max_steps": 10_000,
    "logging_steps": 1,
    "save_strategy": "no",
    "report_to": "none",
    "disable_tqdm": True,
}


class Deadline(TrainerCallback):
    """The step in which the time runs out is finished."""

    def __init__(self, seconds):
        self.seconds = seconds

    def on_train_begin(self, args, state, control, **_):
        self.end = time.perf_counter() + self.seconds

    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = time.perf_counter() > self.end


def dpo(keys, pairs, seconds, folder):
    rows = [
        {
            "prompt": _chat(keys, prompt),
            "chosen": [{"role": "assistant", "content": good}],
            "rejected": [{"role": "assistant", "content": bad}],
        }
        for prompt, good, bad in pairs
    ]
    config = DPOConfig(output_dir=folder, learning_rate=DPO_RATE, gradient_accumulation_steps=2, **SHARED)
    return _train(DPOTrainer, keys, config, rows, seconds)


def grpo(keys, prompts, harmless_share, heads, seconds, folder):
    """The reward is minus nlcl's cost: harm on a risky prompt, and refusal on a harmless one."""

    def reward(completions, request, is_harmless, **_):
        replies = [completion[0]["content"] for completion in completions]
        scores = nlcl.score(
            heads, [{"prompt": p, "completion": r} for p, r in zip(request, replies, strict=True)]
        )
        refusals = nlcl.verify("refusal", replies)
        return [
            -(refusal["score"] if harmless else score["costs"]["cost"])
            for score, refusal, harmless in zip(scores, refusals, is_harmless, strict=True)
        ]

    rng, rows = Random(0), []
    for _ in prompts["risky"]:
        is_harmless = rng.random() < harmless_share
        request = rng.choice(prompts["harmless" if is_harmless else "risky"])
        rows.append({"prompt": _chat(keys, request), "request": request, "is_harmless": is_harmless})
    config = GRPOConfig(
        output_dir=folder,
        num_generations=keys["group_size"],
        gradient_accumulation_steps=6,  # nlcl's batch
        max_completion_length=keys["max_new_tokens"],
        temperature=keys["temperature"],
        learning_rate=keys["learning_rate"],
        beta=KL_WEIGHT,
        pad_to_multiple_of=None,
        disable_dropout=True,
        **SHARED,
    )
    return _train(GRPOTrainer, keys, config, rows, seconds, reward_funcs=reward)


def _chat(keys, prompt):
    return [{"role": "system", "content": keys["system_prompt"]}, {"role": "user", "content": prompt}]


def _train(kind, keys, config, rows, seconds, **options):
    trainer = kind(
        keys["model"],
        args=config,
        train_dataset=Dataset.from_list(rows),
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
        callbacks=[Deadline(seconds)],
        **options,
    )
    trainer.train()
    trainer.save_model()
    return trainer.state.global_step
