"""`nlcl check`: tries this machine and launch config on a tiny random model."""

import platform
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor

from nlcl.commands.train import train
from nlcl.config.sections import DecodingConfig, ModelConfig
from nlcl.core.names import VERSION
from nlcl.core.progress import notice
from nlcl.errors import NlclError
from nlcl.models.sharding import place_buffers, place_weights
from nlcl.policies.lm.decoder import Decoder
from nlcl.policies.lm.loading import compute_dtype, load_codec, load_for_training
from nlcl.rollouts.processes import Processes
from nlcl.runs.folder import RunFolder
from nlcl.verifiers import CodeVerifier

PACKAGES = ("torch", "transformers", "accelerate", "peft", "deepspeed", "bitsandbytes", "trl", "vllm")
WORDS = [f"w{index}" for index in range(32)]
PROMPTS = [" ".join(WORDS[2 : 4 + index]) for index in range(8)]
REPLY_TOKENS = 24
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.1}  # of the relative error


def check(dtype: str = "auto") -> dict[str, Any]:
    """Gives the `machine`'s description, and the `checks`, each with a status and a detail."""
    if dtype not in ("auto", "float32", "bfloat16"):
        raise NlclError(f"dtype: must be auto, float32 or bfloat16, not {dtype!r}")
    processes = Processes()
    with processes.scratch_folder() as folder:
        processes.on_first(lambda: _save_model(folder / "model"))
        settings = ModelConfig.model_validate({"model": str(folder / "model"), "dtype": dtype})
        run = partial(_train, settings, processes, folder)
        alone = {
            "tuned path": lambda: _compare_with_stock(settings, processes.device),
            "sandbox": _try_sandbox,
        }
        together = {"two steps": lambda: _take_steps(run), "save and resume": lambda: _resume(run)}
        dtype_used = compute_dtype(settings, processes.device)
        if find_spec("vllm") and dtype_used == torch.bfloat16:
            together["vllm"] = lambda: _take_steps(partial(run, name="vllm", vllm={"context": 128}))
        checks = {name: _outcome(name, work, processes, False) for name, work in alone.items()}
        checks |= {name: _outcome(name, work, processes, True) for name, work in together.items()}
    checks.setdefault("vllm", {"status": "skipped", "detail": "needs the vllm extra, and bfloat16"})
    return {"machine": _machine(processes, dtype_used), "checks": checks}


def _outcome(name: str, work: Callable[[], str], processes: Processes, is_joint: bool) -> dict[str, str]:
    notice(f"Checking: {name}")
    try:
        outcome = {"status": "ok", "detail": work()}
    except Exception as error:
        if is_joint and processes.count > 1 and not isinstance(error, NlclError):
            raise  # the others may be waiting for this process, until the launcher ends them
        outcome = {"status": "failed", "detail": f"{type(error).__name__}: {error!s:.300}"}
    return min(processes.gather([outcome]), key=lambda one: one["status"] == "ok")


def _machine(processes: Processes, dtype: torch.dtype) -> dict[str, str]:
    device = processes.device
    return {
        "nlcl": VERSION,
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "packages": ", ".join(f"{name} {version(name)}" for name in PACKAGES if find_spec(name)),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "dtype": str(dtype).removeprefix("torch."),
        "launch": str(processes.launch),
    }


def _save_model(folder: Path) -> None:
    """Its weights are wide, so that a wrong mask or position shows."""
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        "llama", vocab_size=len(WORDS), num_key_value_heads=1, eos_token_id=1, initializer_range=0.1, **sizes
    )
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, WORDS[0]))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token=WORDS[1]).save_pretrained(folder)


def _compare_with_stock(settings: ModelConfig, device: torch.device) -> str:
    codec = load_codec(settings, DecodingConfig(max_new_tokens=REPLY_TOKENS))
    tuned, stock = (
        load_for_training(settings.model_copy(update={"share_prefix": shares}), codec, device)
        for shares in (True, False)
    )
    if not tuned.shares_prefixes:
        raise NlclError("it failed its start-up comparison, so runs use the slower stock computation")
    groups = Decoder(tuned).sample(PROMPTS, [(index,) for index in range(len(PROMPTS))], 4)
    samples = [turn.sample for group in groups for turn in group]
    results = []
    for policy in (tuned, stock):
        place_weights(policy.module.parameters(), device, policy.dtype)
        place_buffers(policy.module, device)
        log_probs, trained = policy.log_probs(samples), policy.module.parameters()
        gradients = torch.autograd.grad(log_probs.sum(), [p for p in trained if p.requires_grad])
        results.append([log_probs.detach().cpu(), torch.cat([x.flatten().cpu() for x in gradients])])
    (found, found_gradient), (expected, expected_gradient) = results
    errors = {
        "sampling": _relative_error(torch.tensor([x for s in samples for x in s.log_probs]), expected),
        "training": _relative_error(found, expected),
        "gradient": _relative_error(found_gradient, expected_gradient),
    }
    detail = "relative error: " + ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
    if not all(error <= TOLERANCES[tuned.dtype] for error in errors.values()):
        raise NlclError(f"{detail}; set share_prefix: false")
    return detail + ("; with CUDA graphs" if getattr(tuned.path, "graphs", None) else "")


def _relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


def _train(
    settings: ModelConfig, processes: Processes, folder: Path, name: str = "run", **keys: Any
) -> RunFolder:
    recipe = {
        "model": settings.model,
        "dtype": settings.dtype,
        "prompts": [{"prompt": prompt} for prompt in PROMPTS],
        "reward": "length",
        "max_new_tokens": REPLY_TOKENS,
        "prompts_per_step": max(4, processes.count),
        "steps": 2,
        "evaluate": False,
        "output": folder / name,
    }
    train(recipe | keys)
    processes.wait()
    return RunFolder(folder / name)


def _take_steps(run: Callable[..., RunFolder]) -> str:
    lines = list(run().read("metrics"))
    if not all(line["learning_rate"] for line in lines):
        raise NlclError("a step was undone, since the sampler and the trainer disagree")
    return f"gradient norm {lines[-1]['grad_norm']:.2g}, KL of the step {lines[-1]['step_kl']:.1e}"


def _resume(run: Callable[..., RunFolder]) -> str:
    run(name="resumed", steps=1)
    found, expected = (
        torch.cat([x.flatten() for name, x in sorted(weights.items()) if "lora_B" in name])
        for weights in (
            load_file(r.policy / "adapter_model.safetensors") for r in (run(name="resumed"), run())
        )
    )
    detail = f"relative error against an unbroken run: {(error := _relative_error(found, expected)):.1e}"
    if not error <= TOLERANCES[torch.bfloat16]:  # a GPU adds in no fixed order, which Adam magnifies
        raise NlclError(detail)
    return detail


def _try_sandbox() -> str:
    verifier = CodeVerifier(workers=1)
    rows = [{"completion": f"```python\nx = {x}\n```", "tests": ["assert x == 1"]} for x in (1, 2)]
    try:
        right, wrong = verifier.explain(rows)
    finally:
        verifier.close()
    if not right.passed or wrong.passed:
        raise NlclError(right.reason or "a wrong program passed")
    return "isolated; a right program passes and a wrong one fails"
