"""nlcl and TRL's GRPOTrainer behind the same arguments, and a fresh process to time each in."""

import multiprocessing
import platform
import re
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

GROUP_SIZE = 8


class Finished(BaseException):
    """Ends a trainer from inside its reward function."""


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def median_rounds(contenders, rounds):
    """Runs each (function, *arguments) in turn. Gives its median round by `seconds`, with their range.

    Of a peer's settings, only the one that was quickest in the first round is run again.
    """
    results = {name: [in_fresh_process(*contender)] for name, contender in contenders.items()}
    peers = sorted(
        (name for name in results if not name.startswith("nlcl")), key=lambda n: results[n][0]["seconds"]
    )
    for _, name in product(range(rounds - 1), [name for name in results if name not in peers[1:]]):
        results[name].append(in_fresh_process(*contenders[name]))
    for own in results.values():
        own.sort(key=lambda result: result["seconds"])
    return {
        name: own[len(own) // 2]
        | {"range": [own[0]["seconds"], own[-1]["seconds"]], "processor": processor()}
        for name, own in results.items()
    }


def processor():
    """Virtual machines often give only the maker's name, so its family and model are added."""
    if platform.system() != "Linux":
        return platform.processor()
    found = re.findall(r"(?m)^(cpu family|model|model name)\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return ", ".join(f"{key} {value}" for key, value in dict(found).items())


def train_with_nlcl(recipe):
    import nlcl

    nlcl.train(recipe, group_size=GROUP_SIZE, evaluate=False)


def train_with_trl(recipe, rows, gradient_checkpointing=False):
    """The recipe's keys, with `rows` replies a training pass. Gives the trained model."""
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from trl import GRPOConfig, GRPOTrainer

    rank, half = recipe["lora_rank"], recipe["dtype"] == "bfloat16"
    config = GRPOConfig(
        output_dir=recipe["output"],
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=recipe["prompts_per_step"] * GROUP_SIZE // rows,
        gradient_checkpointing=gradient_checkpointing,
        num_generations=GROUP_SIZE,
        max_completion_length=recipe["max_new_tokens"],
        temperature=recipe["temperature"],
        beta=recipe["kl_weight"],
        learning_rate=recipe["learning_rate"],
        lr_scheduler_type="constant",
        max_steps=recipe["steps"],
        seed=recipe["seed"],
        bf16=half,
        use_cpu=not torch.cuda.is_available(),
        # As in nlcl: frozen weights may be in bf16, and trained ones stay in fp32.
        model_init_kwargs={"dtype": torch.bfloat16 if half and rank else torch.float32},
        pad_to_multiple_of=None,  # its default of 128 only slows it here
        max_tool_calling_iterations=recipe.get("max_tool_calls"),
        disable_dropout=True,  # nlcl has none
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(
        recipe["model"],
        recipe["reward"],
        config,
        Dataset.from_list(recipe["prompts"]),
        processing_class=recipe["tokenizer"],
        tools=recipe.get("tools"),
        peft_config=LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear") if rank else None,
    )
    trainer.train()
    return trainer.model
