"""Hashes that tell one model from another. A named model's files are read, so nothing is loaded."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from nlcl.core.storage import files_hash, fingerprint
from nlcl.errors import NlclError

WEIGHT_FILES = (
    ["model*.safetensors", "adapter_model.safetensors", "policy.safetensors"],
    ["pytorch_model*.bin"],
)
BASE_CONFIG = "base_config.json"  # not config.json, or transformers would take an adapter for a whole model
ADAPTER_CONFIG, BASE_KEY = "adapter_config.json", "base_model_name_or_path"
CONFIG_FILES = ["config.json", BASE_CONFIG, ADAPTER_CONFIG, "generation_config.json"]
PROCESSOR_FILES = "*processor_config.json"
TOKENIZER_FILES = ["tokenizer*", "vocab*", "merges.txt", "*tokens*.json", "chat_template*", "*.model"]


class SavedAdapter(NamedTuple):
    folder: Path
    base: str  # a hub name or a folder, which may hold another adapter
    revision: str | None  # of the base
    settings: dict[str, Any]


def adapter_in(name: str, revision: str | None = None, within: tuple[str, ...] = ()) -> SavedAdapter | None:
    """None for a whole model. `within` are the adapters that rest on this one."""
    folder = _folder(name, revision, CONFIG_FILES)
    if not (folder / ADAPTER_CONFIG).exists():
        return None
    try:
        settings = dict(json.loads((folder / ADAPTER_CONFIG).read_bytes()))
    except (TypeError, ValueError) as error:
        raise NlclError(f"model: cannot read {folder / ADAPTER_CONFIG}: {error}") from error
    base = settings.pop(BASE_KEY, None)
    if settings.get("peft_type") != "LORA":
        raise NlclError(f"model: '{name}' is a {settings.get('peft_type')} adapter, and nlcl reads only LoRA")
    if not base or base in within or (Path(base).is_absolute() and not Path(base).is_dir()):
        raise NlclError(
            f"model: the adapter '{name}' names {base!r} as its base, which cannot be opened; "
            f"set {BASE_KEY} in its {ADAPTER_CONFIG}"
        )
    adapter_in(base, settings.get("revision"), (*within, name))
    return SavedAdapter(folder, base, settings.get("revision"), settings)


def tokenizer_source(name: str, revision: str | None) -> tuple[str, str | None]:
    """The name and revision under which a model's tokenizer lies: an adapter may leave it to its base."""
    # Its base is looked for only if needed: a run's policy has a tokenizer, and its base may have moved.
    has_own = any(_folder(name, revision, TOKENIZER_FILES).glob("tokenizer*"))
    adapter = None if has_own else adapter_in(name, revision)
    return tokenizer_source(adapter.base, adapter.revision) if adapter else (name, revision)


def processor_files(name: str, revision: str | None) -> list[Path]:
    """The settings by which a model's images and sounds are prepared."""
    if adapter := adapter_in(name, revision):
        return processor_files(adapter.base, adapter.revision)
    return sorted(_folder(name, revision, [PROCESSOR_FILES]).glob(PROCESSOR_FILES))


def pinned_revision(model: Any, revision: str | None) -> str | None:
    """The commit of a hub model; None for a folder or an object."""
    is_on_hub = isinstance(model, str) and not Path(model).is_dir()
    return _folder(model, revision, CONFIG_FILES).name if is_on_hub else None


def model_hash(model: Any, revision: str | None = None) -> str:
    """SHA-256 of every weight. An adapter's covers its settings and its base too."""
    if isinstance(model, str | Path):
        if adapter := adapter_in(str(model), revision):
            base = [kind(adapter.base, adapter.revision) for kind in (model_hash, config_hash)]
            parts = [_weight_files_hash(str(model), revision), fingerprint(adapter.settings), *base]
            return hashlib.sha256(" ".join(parts).encode()).hexdigest()
        return _weight_files_hash(str(model), revision)
    import torch

    digest = hashlib.sha256()
    for weight in model.state_dict().values():
        digest.update(weight.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()


def config_hash(model: Any, revision: str | None = None) -> str:
    if isinstance(model, str | Path):
        return files_hash(_folder(str(model), revision, CONFIG_FILES), CONFIG_FILES)[:16]
    return fingerprint(model.config.to_diff_dict() | {"transformers_version": None})


def tokenizer_hash(tokenizer: Any, revision: str | None = None) -> str:
    """Its chat template included."""
    if isinstance(tokenizer, str | Path):
        return files_hash(
            _folder(*tokenizer_source(str(tokenizer), revision), TOKENIZER_FILES), TOKENIZER_FILES
        )[:16]
    return fingerprint([tokenizer.get_vocab(), tokenizer.chat_template, tokenizer.special_tokens_map])


def _weight_files_hash(name: str, revision: str | None) -> str:
    for patterns in WEIGHT_FILES:
        folder = _folder(name, revision, patterns)
        if files := [path.stat() for pattern in patterns for path in folder.glob(pattern)]:
            stamps = frozenset((file.st_ino, file.st_size, file.st_ctime_ns) for file in files)
            return _hashed_once(folder.resolve(), tuple(patterns), stamps)
    raise NlclError(f"model: cannot open '{name}': it holds no weights")


@cache
def _hashed_once(folder: Path, patterns: tuple[str, ...], stamps: object) -> str:
    """A run asks several times, and a model may have many gigabytes. Any write changes the `stamps`."""
    return files_hash(folder, patterns)


def _folder(name: str, revision: str | None, patterns: list[str]) -> Path:
    if Path(name).is_dir():
        return Path(name)
    if Path(name).is_absolute():
        raise NlclError(
            f"model: cannot open '{name}': there is no such folder. If it has moved, give its new path"
        )
    return _downloaded(name, revision, tuple(patterns))


@cache
def _downloaded(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=list(patterns), ignore_patterns="*/*")
        )
    except Exception as error:  # its failures share no base class
        raise NlclError(f"model: cannot open '{name}': {str(error).strip().splitlines()[0]}") from error
