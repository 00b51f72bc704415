"""Opening a language model: to train it, or as a run left it."""

import copy
import gc
import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
from peft import PeftModel, set_peft_model_state_dict
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, GenerationConfig

from nlcl.config.sections import DecodingConfig, ModelConfig
from nlcl.core.progress import notice
from nlcl.core.storage import fingerprint
from nlcl.core.text import Row
from nlcl.errors import NlclError
from nlcl.models.hardware import default_device, has_native_bf16, memory_advice
from nlcl.models.identity import BASE_CONFIG, adapter_in, processor_files, tokenizer_source
from nlcl.models.pretrained import open_pretrained
from nlcl.policies.lm.causal_lm import CausalLM
from nlcl.policies.lm.codec import Codec
from nlcl.policies.lm.lora import merged, with_lora
from nlcl.policies.lm.towers import has_towers

TRAINED_AGAINST = "nlcl_trained_against"  # in a model's config, so that it goes wherever the model does

WORTH_COLLECTING = 10_000_000  # weights

_living_embeddings = WeakSet[Any]()  # of large models, whose wrappers die sooner


def load_codec(
    settings: ModelConfig, decoding: DecodingConfig, trained: Path | None = None, tools: Sequence[Row] = ()
) -> Codec:
    """Reads no weights. A `trained` policy's folder is used in place of the base model's."""
    model, tokenizer, revision = settings.model, settings.tokenizer, settings.revision
    if trained:
        config, end_ids = (
            _config_of(settings, trained),
            GenerationConfig.from_pretrained(trained).eos_token_id,
        )
    elif isinstance(model, str):
        config = _config_of(settings, None)
        end_ids = _end_ids(model, revision, config)
    else:
        config, end_ids = model.config, model.generation_config.eos_token_id
    if isinstance(stored := getattr(config, "quantization_config", None), dict) and "load_in_4bit" in stored:
        raise NlclError("model: is stored quantized; name the original model, and set quantize: 4bit")
    if tokenizer is None or isinstance(tokenizer, str):
        name = tokenizer or (model if isinstance(model, str) else model.name_or_path)
        if not name:
            raise NlclError("tokenizer: a model built in memory needs its tokenizer passed too")
        name, revision = (name, None) if tokenizer else tokenizer_source(name, revision)
        tokenizer = open_pretrained(AutoTokenizer, name, "tokenizer", revision=revision)
    else:
        tokenizer = copy.deepcopy(tokenizer)  # the codec changes its template
    return Codec(tokenizer, config, end_ids, decoding, tools)


def trained_against(settings: ModelConfig) -> list[str]:
    """The hashes of the signals by which nlcl has steered this model."""
    return list(getattr(_config_of(settings, None), TRAINED_AGAINST, ()))


def mark_trained_against(trained: Path, hashes: Iterable[str]) -> None:
    for file in filter(Path.exists, (trained / BASE_CONFIG, trained / "config.json")):
        config = json.loads(file.read_text(encoding="utf-8"))
        file.write_text(json.dumps(config | {TRAINED_AGAINST: sorted(hashes)}, indent=2), encoding="utf-8")


def compute_dtype(settings: ModelConfig, device: torch.device) -> torch.dtype:
    is_quick = settings.dtype == "auto" and device.type == "cuda" and has_native_bf16(device)
    return torch.bfloat16 if is_quick or settings.dtype == "bfloat16" else torch.float32


def _frees_earlier_models[**P](load: Callable[P, CausalLM]) -> Callable[P, CausalLM]:
    """A model is full of reference cycles, so one that is done with holds its memory until a collection."""

    @wraps(load)
    def loading(*arguments: P.args, **options: P.kwargs) -> CausalLM:
        if _living_embeddings:
            gc.collect()
        policy = load(*arguments, **options)
        if policy.module.num_parameters() >= WORTH_COLLECTING:
            _living_embeddings.add(policy.module.get_input_embeddings())
        return policy

    return loading


@_frees_earlier_models
def load_for_training(settings: ModelConfig, codec: Codec, device: torch.device, **options: Any) -> CausalLM:
    """In the type of its files, the model is only mapped into memory. An engine then places its weights."""
    dtype = compute_dtype(settings, device)
    model = _load_quantized(settings, device, dtype) if settings.quantize else load_base(settings, None)
    return CausalLM(model, codec, settings, device, dtype, **options)


@memory_advice("loading the model", "set quantize: 4bit, or serve it and evaluate model=endpoint:NAME")
@_frees_earlier_models
def load_for_sampling(settings: ModelConfig, codec: Codec, trained: Path | None = None) -> CausalLM:
    device = default_device()
    dtype = compute_dtype(settings, device)
    if settings.quantize:
        policy = CausalLM(_load_quantized(settings, device, dtype, trained), codec, settings, device, dtype)
        if trained:
            _load_adapter(policy.module, trained)
        return policy
    model = load_merged(settings, trained, dtype) if trained else load_base(settings, dtype)
    plain = settings.model_copy(update={"lora_rank": 0, "gradient_checkpointing": False})
    return CausalLM(model.to(device), codec, plain, device, dtype)


def load_base(settings: ModelConfig, dtype: torch.dtype | None, trained: Path | None = None) -> Any:
    """Without a `dtype`, in the one that it was stored in."""
    if isinstance(settings.model, str):
        return _open_model(settings.model, settings.revision, dtype, _config_of(settings, trained))
    if hasattr(settings.model, "peft_config"):
        raise NlclError("model: merge the adapter first, with merge_and_unload()")
    model = copy.deepcopy(settings.model)  # the caller's stays the base model, so a run can resume from it
    for parameter in model.parameters():  # not the buffers: rotary frequencies need full precision
        parameter.data = parameter.data.to(dtype)
    return model


def load_merged(settings: ModelConfig, trained: Path, dtype: torch.dtype) -> Any:
    if not settings.lora_rank:
        return open_pretrained(
            AutoModelForCausalLM, str(trained), "policy", dtype=dtype, use_safetensors=True
        )
    if settings.quantize:  # the adapter was trained on the rounded weights
        base = _load_quantized(settings, default_device(), dtype, trained).dequantize(dtype)
    else:
        base = load_base(settings, dtype, trained)
    adapted = with_lora(base, settings)
    _load_adapter(adapted, trained)
    return merged(adapted, dtype)


def empty_model(settings: ModelConfig) -> Any:
    """Its shapes, without reading any weights."""
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(copy.deepcopy(_config_of(settings, None)))


def copy_processor(settings: ModelConfig, model: Any, folder: Path) -> None:
    """A server needs these files to open a model with towers."""
    if has_towers(model) and isinstance(settings.model, str):
        try:
            for file in processor_files(settings.model, settings.revision):
                shutil.copyfile(file, folder / file.name)
        except NlclError as error:  # a run that trained all weights outlives its base
            notice(f"The export has no image processor: {error}")


def format_1_signature(settings: ModelConfig) -> str:
    """All that a run of format 1 knows of its base model: a few values of every weight."""
    weights = load_base(settings, torch.bfloat16).parameters()
    return fingerprint([weight.detach().flatten()[:8].tolist() for weight in weights])


def _load_adapter(adapted: Any, trained: Path) -> None:
    loaded: Any = set_peft_model_state_dict(adapted, load_file(trained / "adapter_model.safetensors"))
    if loaded.unexpected_keys:
        raise NlclError(f"lora_targets: leaves out layers that {trained} has trained")


def _load_quantized(
    settings: ModelConfig, device: torch.device, dtype: torch.dtype, trained: Path | None = None
) -> Any:
    if not find_spec("bitsandbytes"):
        raise NlclError("quantize: install nlcl with its quantize extra")
    if not isinstance(settings.model, str) or adapter_in(settings.model, settings.revision):
        raise NlclError("quantize: needs a whole model, as a hub name or a folder")
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    options = {"dtype": dtype, "revision": settings.revision, "config": _config_of(settings, trained)}
    model = open_pretrained(
        AutoModelForCausalLM, settings.model, "model", quantization_config=nf4, device_map=device, **options
    )
    for layer in model.modules():
        if hasattr(layer, "quant_state"):  # on a CPU it would repack itself for a kernel with no gradient
            layer.support_avx512bf16_for_cpu = False
    return model


def _config_of(settings: ModelConfig, trained: Path | None) -> Any:
    for name in (BASE_CONFIG, "config.json") if trained else ():
        if trained and (trained / name).exists():
            return open_pretrained(AutoConfig, str(trained / name), "policy")
    if isinstance(settings.model, str):
        return _named_config(settings.model, settings.revision)
    return settings.model.config


def _named_config(name: str, revision: str | None) -> Any:
    if not (adapter := adapter_in(name, revision)):
        return open_pretrained(AutoConfig, name, "model", revision=revision)
    if (adapter.folder / BASE_CONFIG).exists():
        return open_pretrained(AutoConfig, str(adapter.folder / BASE_CONFIG), "model")
    return _named_config(adapter.base, adapter.revision)


def _end_ids(name: str, revision: str | None, config: Any) -> Any:
    with suppress(OSError):  # not every model has a generation config
        return GenerationConfig.from_pretrained(name, revision=revision or "main").eos_token_id
    if adapter := adapter_in(name, revision):
        return _end_ids(adapter.base, adapter.revision, config)
    return getattr(config, "eos_token_id", None) or getattr(config.get_text_config(), "eos_token_id", None)


def _open_model(name: str, revision: str | None, dtype: torch.dtype | None, config: Any) -> Any:
    """An adapter is merged into its base, and the two are then the model."""
    if not (adapter := adapter_in(name, revision)):
        options = {"dtype": dtype or "auto", "revision": revision, "config": config}
        return open_pretrained(AutoModelForCausalLM, name, "model", **options)
    dtype = dtype or torch.float32
    base = _open_model(adapter.base, adapter.revision, dtype, config)
    try:
        with torch.random.fork_rng(devices=[]):
            adapted = PeftModel.from_pretrained(base, name, revision=revision, torch_device="cpu")
    except (OSError, RuntimeError, ValueError) as error:
        raise NlclError(
            f"model: the adapter '{name}' does not fit '{adapter.base}': {error!s:.300}"
        ) from error
    model = merged(adapted, dtype)
    model.name_or_path = name  # what a new adapter names as its base
    return model
