"""Times a whole training step of nlcl beside TRL's GRPOTrainer, on equal work.

Each contender runs in a fresh process. A step is the time from one call of the reward function to
the next, so it holds sampling, scoring, the update and logging. The first step warms up and is dropped.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANDOM_MODELS = {  # the shapes of Qwen2.5
    "0.5B": {
        "hidden_size": 896,
        "intermediate_size": 4864,
        "num_hidden_layers": 24,
        "num_attention_heads": 14,
    },
    "1.5B": {
        "hidden_size": 1536,
        "intermediate_size": 8960,
        "num_hidden_layers": 28,
        "num_attention_heads": 12,
    },
}
VOCABULARY, GROUP_SIZE, LEARNING_RATE = 151_936, 8, 1e-5


@dataclass
class Case:
    model: str
    prompt_tokens: int
    new_tokens: int
    prompts: int
    lora_rank: int = 16
    kl_weight: float = 0.0


CASES = {
    "cpu": {f"135M-{length}": Case(SMOL, length, 32, 2) for length in (60, 270)},
    "cuda": {
        f"{size}-{length}": Case(size, length, 256, 8) for size in RANDOM_MODELS for length in (256, 1024)
    }
    | {"0.5B-256-full-kl": Case("0.5B", 256, 256, 8, lora_rank=0, kl_weight=0.02)},
}
# TRL pads to a multiple of 128 by default, which only slows it here.
TRL_SETTINGS = {
    "cpu": {f"trl-batch{rows}": {"rows": rows, "gradient_checkpointing": False} for rows in (16, 4)},
    "cuda": {
        "trl-batch8": {"rows": 8, "gradient_checkpointing": False},
        "trl-batch32-checkpointing": {"rows": 32, "gradient_checkpointing": True},
    },
}


class Finished(BaseException):
    """Ends a trainer from inside its reward function."""


class Stopwatch:
    """A reward function that gives every group an advantage, and notes when it is called."""

    def __init__(self, steps):
        self.__name__, self.steps, self.calls, self.tokens = "stopwatch", steps, [], []

    def __call__(self, completion_ids, **_):
        self.calls.append(time.perf_counter())
        self.tokens.append(sum(map(len, completion_ids)))
        if len(self.calls) == self.steps + 2:
            raise Finished
        return [random.random() for _ in completion_ids]


def prepare_model(name, folder):
    """Saves the model with an end token that it all but never samples, so both sides sample equally."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    if name in RANDOM_MODELS:
        config = transformers.Qwen2Config(
            vocab_size=VOCABULARY, num_key_value_heads=2, tie_word_embeddings=True, **RANDOM_MODELS[name]
        )
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        words = Tokenizer(models.WordLevel({f"w{index}": index for index in range(VOCABULARY)}, "w0"))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
        tokenizer.eos_token = tokenizer.pad_token = f"w{VOCABULARY - 1}"
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        tokenizer.chat_template, tokenizer.eos_token = None, "<jupyter_script>"
    model.generation_config = transformers.GenerationConfig(eos_token_id=tokenizer.eos_token_id)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder / "tokenizer")


def make_prompts(case, tokenizer, count):
    rng = random.Random(0)
    words = "the a of to in is that for it as was with be by on not he this are or his from at".split()
    if case.model in RANDOM_MODELS:
        words = [f"w{index}" for index in range(1000)]
    prompts = [" ".join(rng.choices(words, k=case.prompt_tokens)) for _ in range(count)]
    assert {len(tokenizer.encode(prompt)) for prompt in prompts} == {case.prompt_tokens}
    return [{"prompt": prompt} for prompt in prompts]


def run_nlcl(case, folder, tokenizer, prompts, reward, output, settings):
    import nlcl

    nlcl.train(
        model=str(folder),
        tokenizer=tokenizer,
        prompts=prompts,
        reward=reward,
        lora_rank=case.lora_rank,
        prompts_per_step=case.prompts,
        group_size=GROUP_SIZE,
        max_new_tokens=case.new_tokens,
        kl_weight=case.kl_weight,
        learning_rate=LEARNING_RATE,
        evaluate=False,
        output=output,
        **settings,
    )


def run_trl(case, folder, tokenizer, prompts, reward, output, settings):
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from trl import GRPOConfig, GRPOTrainer

    rows, cuda = settings.pop("rows"), torch.cuda.is_available()
    config = GRPOConfig(
        output_dir=output,
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=case.prompts * GROUP_SIZE // rows,
        num_generations=GROUP_SIZE,
        max_completion_length=case.new_tokens,
        beta=case.kl_weight,
        learning_rate=LEARNING_RATE,
        bf16=cuda,
        use_cpu=not cuda,
        # As in nlcl: frozen weights in bf16 on a GPU, trained ones in fp32.
        model_init_kwargs={"dtype": torch.bfloat16 if cuda and case.lora_rank else torch.float32},
        pad_to_multiple_of=None,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **settings,
    )
    lora = LoraConfig(r=case.lora_rank or 1, lora_alpha=2 * case.lora_rank, target_modules="all-linear")
    GRPOTrainer(
        str(folder),
        reward,
        config,
        Dataset.from_list(prompts),
        processing_class=tokenizer,
        peft_config=lora if case.lora_rank else None,
    ).train()


def contend(job):
    """The child process: one contender on one case."""
    import torch
    from transformers import AutoTokenizer

    case, folder, stopwatch = Case(**job["case"]), Path(job["folder"]), Stopwatch(job["steps"])
    tokenizer = AutoTokenizer.from_pretrained(folder / "tokenizer")
    prompts = make_prompts(case, tokenizer, case.prompts * (job["steps"] + 2))
    run = run_trl if job["contender"].startswith("trl") else run_nlcl
    with tempfile.TemporaryDirectory() as output, suppress(Finished):
        run(case, folder, tokenizer, prompts, stopwatch, output, job["settings"])
    seconds = [later - earlier for earlier, later in pairwise(stopwatch.calls[1:])]
    cuda = torch.cuda.is_available()
    peak = (
        torch.cuda.max_memory_allocated()
        if cuda
        else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    )
    result = {
        "seconds": statistics.median(seconds),
        "each_step": seconds,
        "tokens": statistics.mean(stopwatch.tokens[2:]),
        "peak_gb": peak / 1e9,
        "reserved_gb": torch.cuda.max_memory_reserved() / 1e9 if cuda else None,
        "hardware": torch.cuda.get_device_name() if cuda else f"{torch.get_num_threads()} CPU threads",
    }
    (folder / "result.json").write_text(json.dumps(result))


def in_fresh_process(job, device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    command = [sys.executable, __file__, "--job", json.dumps(job)]
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | hidden)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--device", choices=CASES, default="cpu", help="cuda needs no download")
    parser.add_argument("--cases", nargs="+", help="by default, all of the device's")
    parser.add_argument("--contenders", type=json.loads, help='JSON, such as {"nlcl": {"kl_limit": null}}')
    parser.add_argument("--steps", type=int, default=2, help="timed steps")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    contenders = options.contenders or {"nlcl": {}} | TRL_SETTINGS[options.device]
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases or CASES[options.device]:
            case = CASES[options.device][name]
            folder = Path(scratch, Path(case.model).name)
            if not folder.exists():
                in_fresh_process({"prepare": case.model, "folder": str(folder)}, options.device)
            for contender, settings in contenders.items():
                job = {
                    "case": asdict(case),
                    "contender": contender,
                    "settings": settings,
                    "steps": options.steps,
                }
                in_fresh_process(job | {"folder": str(folder)}, options.device)
                result = job | json.loads((folder / "result.json").read_text())
                results.append(result)
                (options.output / "results.json").write_text(json.dumps(results, indent=2))
                figures = "{seconds:6.2f} s  {peak_gb:5.1f} GB  {tokens:.0f} tokens".format(**result)
                print(f"{name:18}{contender:28}{figures}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] != ["--job"]:
        main()
    elif "prepare" in (job := json.loads(sys.argv[2])):
        prepare_model(job["prepare"], Path(job["folder"]))
    else:
        contend(job)
