"""Loading a recipe from a file, a shipped name or a mapping."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from nlcl.config.overrides import SIGNAL_KEYS, with_overrides
from nlcl.config.recipe import Recipe
from nlcl.config.shipped import shipped_recipes
from nlcl.config.stored import require_values
from nlcl.config.unused_keys import unused_keys
from nlcl.config.yaml_files import read_yaml
from nlcl.core.names import FACTS, HEADS, HUB, LLM
from nlcl.core.schema import validated
from nlcl.core.source import is_list_of_sources
from nlcl.errors import NlclError, suggestion

RecipeLike = str | Path | Mapping[str, Any] | Recipe

SOURCE_KEYS = {"prompts", "eval_prompts", "demonstrations", "warm_start"}
PATH_KEYS = (
    {
        "model",
        "tokenizer",
        "heads",
        "encoder",
        "nli_model",
        "critic",
        "path",
        "signal",
        "shift",
        "facts",
        "task",
        "env",
    }
    | {"function", "tools"}
    | SOURCE_KEYS
    | SIGNAL_KEYS
)


def load_recipe(
    recipe: RecipeLike, overrides: Mapping[str, Any] | None = None, stored: bool = False
) -> Recipe:
    """Overrides take dotted keys. A file's relative paths start at the file, an override's here.

    A key with no effect is refused, unless an override is what left it so, or the recipe is a `stored` one.
    """
    if isinstance(recipe, str | Path):
        path = Path(recipe) if Path(recipe).is_file() else shipped_recipes().get(str(recipe))
        if path is None:
            raise NlclError(
                f"no recipe file or name '{recipe}'; {suggestion(str(recipe), shipped_recipes())}"
            )
        keys = {"output": f"runs/{path.stem}", **anchored(read_yaml(path), path.parent)}
    else:
        path, keys = None, _as_keys(recipe)
    for given_key, other in (("steps", "epochs"), ("epochs", "steps")):
        if (overrides or {}).get(given_key) is not None:
            keys.pop(other, None)
    keys, where = anchored(with_overrides(keys, overrides or {}), Path()), f"{path}: " if path else ""
    if not stored:
        require_values(keys)
    if keys.get("epochs") is not None and "steps" in keys and not isinstance(recipe, Recipe):
        raise NlclError(f"{where}epochs: stands in for steps, so give one of them")
    loaded, given = validated(Recipe, keys, where), {key.partition(".")[0] for key in overrides or ()}
    for key, reason, causes in unused_keys(loaded):
        if key in given or not (stored or given & set(causes)):
            raise NlclError(f"{where}{key}: has no effect {reason}; remove it")
        keys.pop(key, None)
    return validated(Recipe, keys, where)


def _as_keys(value: Any) -> Any:
    if isinstance(value, BaseModel | Mapping):
        return {key: _as_keys(item) for key, item in dict(value).items()}
    return [_as_keys(item) for item in value] if isinstance(value, list) else value


def _with_function(name: Any, spec: Any) -> Any:
    if ":" not in str(name) or spec is None:
        return spec
    return {"shift": name, **(spec if isinstance(spec, Mapping) else {"share": spec})}


def anchored(value: Any, folder: Path, key: str = "") -> Any:
    """Makes the paths that exist under `folder` absolute, so that the stored recipe works from anywhere."""
    if isinstance(value, Mapping):
        if key in ("columns", "filter", "labels", "options") or {"prompt", "completion"} & value.keys():
            return value
        if key == "shifts":  # a function may be the domain's name
            value = {name: _with_function(name, spec) for name, spec in value.items()}
        is_named = key == "measures" or (key in SOURCE_KEYS and "path" not in value)
        inner = "judge" if key == "measures" else key  # a measure is written as any signal is
        return {name: anchored(item, folder, inner if is_named else name) for name, item in value.items()}
    if isinstance(value, list) and (key not in SOURCE_KEYS or is_list_of_sources(value)):
        return [anchored(item, folder, key) for item in value]
    if key not in PATH_KEYS or not isinstance(value, str | Path):
        return value
    prefix = next((p for p in (HUB, HEADS, FACTS, LLM) if str(value).startswith(p)), "")
    name = str(value).removeprefix(prefix)
    file, colon, function = name.rpartition(":") if ".py:" in name else (name, "", "")
    if key in SIGNAL_KEYS | {"signal", "shift", "task", "env", "tools"} and not (prefix or colon):
        return value  # a built-in name, whatever folder shares it
    path = folder / Path(file).expanduser()
    if path.exists() or glob.glob(str(path), recursive=True):  # noqa: PTH207 (Path.glob takes no absolute pattern)
        # Links are not followed: a cached file's target has lost the ending that tells its format.
        return f"{prefix}{os.path.normpath(path.absolute())}{colon}{function}"
    return str(value)
