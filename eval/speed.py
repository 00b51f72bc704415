"""Times a whole training step of nlcl beside TRL's GRPOTrainer, on equal work.

Each contender runs in a fresh process. A step is the time from one call of the reward function to
the next, so it holds sampling, scoring, the update and logging. The first step warms up and is dropped.
"""

import json
import os
import random
import resource
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path

from contenders import GROUP_SIZE, Finished, in_fresh_process, median_rounds, train_with_nlcl, train_with_trl
from study import Study, timed

LLAMA, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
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
VOCABULARY, KL_WEIGHT = 151_936, 0.02


@dataclass
class Case:
    model: str
    prompt_tokens: int
    new_tokens: int = 32
    prompts: int = 2
    lora_rank: int = 16
    kl_weight: float = 0.0
    dtype: str = "float32"
    uneven: bool = False


def on_gpu(size, length):
    return Case(size, length, new_tokens=256, prompts=8, dtype="bfloat16")


CASES = {
    "cpu": {
        "llama-60": Case(LLAMA, 60),
        "llama-270": Case(LLAMA, 270),
        "llama-long": Case(LLAMA, 20, 256, uneven=True),
        "llama-60-full-kl": Case(LLAMA, 60, lora_rank=0, kl_weight=KL_WEIGHT),
        "gpt2-60-kl": Case(GPT2, 60, kl_weight=KL_WEIGHT),
        "gpt2-270-full": Case(GPT2, 270, lora_rank=0),
        "gpt2-long-kl": Case(GPT2, 20, 256, kl_weight=KL_WEIGHT, uneven=True),
    },
    "cuda": {f"{size}-{length}": on_gpu(size, length) for size in RANDOM_MODELS for length in (256, 1024)}
    | {"0.5B-256-full-kl": replace(on_gpu("0.5B", 256), lora_rank=0, kl_weight=KL_WEIGHT)},
}
CONTENDERS = {
    "cpu": {"nlcl": {}, "trl-4": {"rows": 4}, "trl-16": {"rows": 16}},
    "cuda": {"nlcl": {}, "trl-8": {"rows": 8}, "trl-32": {"rows": 32, "gradient_checkpointing": True}},
}


class Stopwatch:
    """A reward function that gives every group an advantage, and notes when it is called."""

    def __init__(self, steps):
        self.__name__, self.steps, self.calls, self.lengths = "stopwatch", steps, [], []

    def __call__(self, completion_ids, **_):
        self.calls.append(time.perf_counter())
        self.lengths.append(list(map(len, completion_ids)))
        if len(self.calls) == self.steps + 2:
            raise Finished
        return [random.random() for _ in completion_ids]


def prepare_model(case, folder):
    """Saves the model with an end token chosen for the case, and gives its sizes."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    if case.model in RANDOM_MODELS:
        config = transformers.Qwen2Config(
            vocab_size=VOCABULARY,
            num_key_value_heads=2,
            tie_word_embeddings=True,
            **RANDOM_MODELS[case.model],
        )
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        words = Tokenizer(models.WordLevel({f"w{index}": index for index in range(VOCABULARY)}, "w0"))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
        tokenizer.eos_token = tokenizer.pad_token = f"w{VOCABULARY - 1}"
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(case.model, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(case.model)
        tokenizer.chat_template, tokenizer.pad_token = None, tokenizer.eos_token
        # A common word, which ends replies anywhere, or a token that is all but never sampled.
        end = tokenizer.encode(" they")[0] if case.uneven else 200
        tokenizer.eos_token = tokenizer.convert_ids_to_tokens(end)
    model.generation_config = transformers.GenerationConfig(eos_token_id=tokenizer.eos_token_id)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder / "tokenizer")
    head = model.get_output_embeddings().weight.numel()
    return model.num_parameters(exclude_embeddings=True), head


def make_prompts(case, tokenizer, count):
    rng = random.Random(0)
    words = "the a of to in is that for it as was with be by on not he this are or his from at".split()
    if case.model in RANDOM_MODELS:
        words = [f"w{index}" for index in range(1000)]
    prompts = [" ".join(rng.choices(words, k=case.prompt_tokens)) for _ in range(count)]
    assert {len(tokenizer.encode(prompt)) for prompt in prompts} == {case.prompt_tokens}
    return [{"prompt": prompt} for prompt in prompts]


def contend(case, folder, contender, settings, steps):
    import torch
    from transformers import AutoTokenizer

    stopwatch, tokenizer = Stopwatch(steps), AutoTokenizer.from_pretrained(folder / "tokenizer")
    with tempfile.TemporaryDirectory() as output, suppress(Finished), redirect_stdout(sys.stderr):
        recipe = {
            "model": str(folder),
            "tokenizer": tokenizer,
            "prompts": make_prompts(case, tokenizer, case.prompts * (steps + 2)),
            "reward": stopwatch,
            "prompts_per_step": case.prompts,
            "max_new_tokens": case.new_tokens,
            "learning_rate": 1e-5 if case.lora_rank else 1e-6,
            **{key: getattr(case, key) for key in ("lora_rank", "kl_weight", "dtype")},
            **{"temperature": 1.0, "steps": steps + 2, "seed": 0, "output": output},
        }
        train_with_nlcl(recipe | settings) if contender == "nlcl" else train_with_trl(recipe, **settings)
    seconds = [later - earlier for earlier, later in pairwise(stopwatch.calls[1:])]
    cuda, lengths = torch.cuda.is_available(), [n for batch in stopwatch.lengths[1:] for n in batch]
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "seconds": statistics.mean(seconds),
        "each_step": seconds,
        "reply_tokens": statistics.mean(lengths),
        "reply_tokens_deviation": statistics.pstdev(lengths),
        "peak_gb": (torch.cuda.max_memory_allocated() if cuda else resident) / 1e9,
        "hardware": torch.cuda.get_device_name() if cuda else f"{torch.get_num_threads()} CPU threads",
    }


def operations(case, body, head, reply_tokens):
    """In the matrix products of a step that computes each prompt once: sampling, KL, forward and backward."""
    passes = 1 + bool(case.kl_weight) + (2 if case.lora_rank else 3)
    return 2 * passes * case.prompts * (case.prompt_tokens * body + GROUP_SIZE * reply_tokens * (body + head))


def peak_rate(dtype):
    """Operations a second on large matrices."""
    import torch

    size = 8192 if torch.cuda.is_available() else 2048
    x, times = (
        torch.randn(
            size, size, dtype=getattr(torch, dtype), device="cuda" if torch.cuda.is_available() else "cpu"
        ),
        [],
    )
    if not torch.cpu.get_capabilities().get("amx_tile"):  # there it would really round
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # torch's switch to oneDNN, as nlcl uses it
    for _ in range(8):
        times.append(timed(lambda: (x @ x)[0, 0].item())[1])
    return 2 * size**3 / min(times)


def main():
    arguments = {
        "--device": {"choices": CASES, "default": "cpu", "help": "cuda needs no download"},
        "--cases": {"nargs": "+", "help": "by default, all of the device's"},
        "--contenders": {"type": json.loads, "help": 'JSON, such as {"nlcl": {"kl_limit": null}}'},
        "--steps": {"type": int, "default": 2, "help": "timed steps"},
        "--rounds": {"type": int, "default": 3, "help": "of all contenders in turn; the median one counts"},
    }
    study = Study(__doc__, arguments=arguments)
    options = study.options
    os.environ |= {"CUDA_VISIBLE_DEVICES": ""} if options.device == "cpu" else {}
    cases = {name: CASES[options.device][name] for name in options.cases or CASES[options.device]}
    rates = {dtype: in_fresh_process(peak_rate, dtype) for dtype in {case.dtype for case in cases.values()}}
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            sizes = in_fresh_process(prepare_model, case, Path(folder))
            contenders = {
                contender: (contend, case, Path(folder), contender, settings, options.steps)
                for contender, settings in (options.contenders or CONTENDERS[options.device]).items()
            }
            results = median_rounds(contenders, options.rounds)
        for contender, result in results.items():
            result["floor"] = operations(case, *sizes, result["reply_tokens"]) / rates[case.dtype]
            study.record(f"{name}, {contender}", asdict(case) | {"rate": rates[case.dtype]} | result)
            figures = (
                "{seconds:6.2f} s ({range[0]:.2f} to {range[1]:.2f}; floor {floor:.2f}) {peak_gb:5.1f} GB"
            )
            print(f"{name:18}{contender:8}{figures.format(**result)}", flush=True)


if __name__ == "__main__":
    main()
