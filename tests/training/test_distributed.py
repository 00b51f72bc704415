"""Real engines on two processes over loopback, started by the documented command and the shipped configs."""

import json
import os
from pathlib import Path

import pytest
import runs
import tiny
import torch
from launch import GPUS, PROCESSES, assert_same_training, launch, train
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM

import nlcl


def first_group_is_tied(prompts, completions, trainer_state, **_):
    """Leaves some groups, and at step 2 the whole batch, without any advantage."""
    tied = [trainer_state.global_step == 2 or prompt.endswith(("good", "fine")) for prompt in prompts]
    return [0.0 if tie else float(len(text)) for tie, text in zip(tied, completions, strict=True)]


def fails_on_the_last_process(completions, **_):
    if int(os.environ["RANK"]) == PROCESSES - 1:
        raise ValueError("no verdict on this process")
    return [0.0] * len(completions)


@pytest.mark.parametrize(
    ("engine", "lora_rank"),
    [("ddp", 4), ("zero2", 4), ("zero2", 0), ("zero3", 4), ("zero3-offload", 0), ("fsdp2", 4), ("fsdp2", 0)],
)
def test_an_engine_trains_as_one_process_does(engine, lora_rank, recipe, tmp_path):
    """Three prompts on two processes, uneven micro-batches, a back-off, and a resume from another engine."""
    if not lora_rank:  # tied embeddings are the hard case for sharding
        recipe["model"] = tiny.save(
            tiny.language_model(spread=0.1, tie_word_embeddings=True), tmp_path / "tied"
        )
    tail = {"cost": "length", "risk": "cvar", "alpha": 0.5, "budget": 3}
    recipe |= {
        "lora_rank": lora_rank,
        "micro_batch_tokens": 20,
        "gradient_checkpointing": True,
        "kl_limit": 0.002,
    }
    recipe |= {"constraints": recipe["constraints"] | {"tail": tail}, "steps": 1}
    alone = recipe | {"output": recipe["output"] + "-alone"}
    for start in (recipe, alone):
        nlcl.train(start)
        start["steps"] = 4
    result = train(engine, recipe)
    nlcl.train(alone)

    assert_same_training(recipe, alone)
    assert any(line["learning_rate"] < 0.005 for line in runs.lines(recipe)[1:])
    for kind in ("exp_avg", "exp_avg_sq"):
        ours, theirs = (
            runs.load_file(f"{r['output']}/checkpoints/step-0000004/{kind}.safetensors")
            for r in (recipe, alone)
        )
        assert sum((ours[k] - theirs[k]).norm() for k in theirs) < 0.01 * sum(
            x.norm() for x in theirs.values()
        )
    opened = (AutoPeftModelForCausalLM if lora_rank else AutoModelForCausalLM).from_pretrained(
        f"{recipe['output']}/policy"
    )
    assert opened(torch.tensor([[3, 4]])).logits.isfinite().all()
    assert result.stdout.count("Report:") == 1


@pytest.mark.parametrize(("engine", "lora_rank"), [("ddp", 4), ("zero2", 0), ("zero3", 4), ("fsdp2", 0)])
def test_an_engine_warms_up_and_replays_as_one_process_does(engine, lora_rank, recipe, tmp_path):
    rows = [{"prompt": prompt, "completion": prompt, "label": True} for prompt in tiny.PROMPTS[:20]]
    (tmp_path / "demos.jsonl").write_text("\n".join(map(json.dumps, rows)))
    recipe |= {"demonstrations": str(tmp_path / "demos.jsonl"), "warm_start": True, "warm_start_epochs": 1}
    recipe |= {"lora_rank": lora_rank, "steps": 2, "warm_start_learning_rate": 0.01}
    train(engine, recipe)
    nlcl.train(alone := recipe | {"output": recipe["output"] + "-alone"})
    assert_same_training(recipe, alone)


def test_idle_processes_do_not_hang_and_heads_are_fitted_once(recipe, tmp_path, encoder_folder):
    recipe |= {
        "reward": ["test_distributed:first_group_is_tied", {"signal": "learned", "weight": 0}],
        "demonstrations": str(tmp_path / "demos.jsonl"),
        "clirl": {"encoder": encoder_folder, "epochs": 1, "reference_samples": 2},
        "constraints": {},
        "kl_weight": 0,
        "prompts_per_step": 1,
        "steps": 6,
        "eval_limit": 1,
    }
    result = train("fsdp2", recipe)
    alone = recipe | {"output": recipe["output"] + "-alone"}
    nlcl.train(alone)
    assert_same_training(recipe, alone)
    assert {line["groups_skipped"] for line in runs.lines(recipe)} == {0, 1}
    assert result.stderr.count("Fitting heads") == 1


def test_an_error_on_one_process_ends_all_with_its_message(recipe):
    result = launch(
        "ddp", "train", runs.recipe_file(recipe), "reward=test_distributed:fails_on_the_last_process"
    )
    assert result.returncode != 0
    assert "ValueError: no verdict on this process" in result.stderr


BF16_CASES = [("ddp", 0), ("zero2", 4), ("zero3", 0), ("zero3-offload", 4), ("fsdp2", 4)]


@pytest.mark.parametrize(
    ("engine", "lora_rank"), BF16_CASES + [(engine, 4 - rank) for engine, rank in BF16_CASES if GPUS]
)
def test_an_engine_learns_in_bf16(engine, lora_rank, recipe, tmp_path):
    recipe["model"] = tiny.save(tiny.language_model(spread=0.1).bfloat16(), tmp_path / "half")
    recipe |= {"dtype": "bfloat16", "lora_rank": lora_rank, "steps": 15, "group_size": 8, "constraints": {}}
    train(engine, recipe)
    summary = json.loads(Path(recipe["output"], "summary.json").read_text())
    assert summary["after"]["reward"] > summary["before"]["reward"] + 0.5
    assert {weight.dtype for weight in runs.weights(recipe).values()} == {torch.float32}
