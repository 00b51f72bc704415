"""Finding a user's function: `file.py:name`, `package.module:name`, or an entry point."""

import ast
import importlib.util
import inspect
import pkgutil
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from nlcl.core.storage import fingerprint
from nlcl.errors import NlclError, suggestion

ENTRY_POINTS = "nlcl.verifiers"
_gate = ContextVar[Callable[[str], None] | None]("gate", default=None)


@contextmanager
def gated(check: Callable[[str], None]) -> Iterator[None]:
    """Within it, `check` is shown the name of any code that is about to be imported, and may refuse."""
    token = _gate.set(check)
    try:
        yield
    finally:
        _gate.reset(token)


def announce(name: str) -> None:
    if check := _gate.get():
        check(name)


@contextmanager
def user_code(name: str) -> Iterator[None]:
    """Whatever a user's code raises becomes one message. Its `sys.exit()` must not pass for success."""
    try:
        yield
    except NlclError:
        raise
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise NlclError(
            f"{name} raised {type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
        ) from error


def in_background(name: str, coroutine: Awaitable[Any]) -> Future[Any]:
    """Starts a user's coroutine."""
    import asyncio

    async def guarded() -> Any:
        with user_code(name):  # or a sys.exit() would end the loop's thread, and the run would wait for ever
            return await coroutine

    return asyncio.run_coroutine_threadsafe(guarded(), _event_loop())


@cache
def _event_loop() -> Any:
    """One loop for the whole run, since clients bind to theirs; in a thread, since a notebook has its own."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def installed_plugins() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names)


def load_plugin(name: str) -> Any:
    place, _, attribute = name.rpartition(":")
    if place.endswith(".py") and not Path(place).is_file():
        raise NlclError(f"{name}: there is no file {place}")
    if place:
        announce(name)
    try:
        if not place:
            return entry_points(group=ENTRY_POINTS)[name].load()
        if not place.endswith(".py"):
            return pkgutil.resolve_name(name)
        module = _load_file(Path(place).resolve(), source_hash(name))
    except (Exception, SystemExit) as error:
        raise NlclError(f"cannot load {name}: {type(error).__name__}: {error}") from error
    if not hasattr(module, attribute):
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise NlclError(f"{place} has no '{attribute}'; {suggestion(attribute, functions)}")
    return getattr(module, attribute)


@cache
def _load_file(path: Path, version: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"nlcl_plugin_{fingerprint(path)}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # for its neighbours; last, so that they shadow no library
    # Compiled here: Python's cached bytecode would miss an edit of the same length within a second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def source_hash(plugin: Any) -> str:
    """Of a plug-in's file and the neighbours that it imports. Nothing is run to find them."""
    if not isinstance(plugin, str):
        return _object_hash(plugin)
    if plugin in installed_plugins():
        plugin = entry_points(group=ENTRY_POINTS)[plugin].value
    place = plugin.rpartition(":")[0]
    first = Path(place) if place.endswith(".py") else _module_file(place, map(Path, sys.path))
    files = [first] if first and first.is_file() else []
    package = "" if place.endswith(".py") else place.partition(".")[0]
    for file in files:
        for module in _imports(file):
            is_own = package and module.partition(".")[0] == package
            found = _module_file(module, map(Path, sys.path) if is_own else [file.parent])
            files += [found] if found and found not in files else []
    return fingerprint([file.read_bytes() for file in files])


def _module_file(module: str, folders: Iterable[Path]) -> Path | None:
    stems = (folder.joinpath(*module.split(".")).absolute() for folder in folders if module)
    return next(
        (f for stem in stems for f in (stem.with_suffix(".py"), stem / "__init__.py") if f.is_file()), None
    )


def _imports(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # loading the file reports these
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module or ""
                yield from (f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)


def _object_hash(plugin: Any) -> str:
    """An object from Python: its code, and the plain values that it holds or closes over."""
    is_function = inspect.isfunction(plugin)
    held = inspect.getclosurevars(plugin).nonlocals if is_function else getattr(plugin, "__dict__", {})
    plain = {name: value for name, value in held.items() if isinstance(value, str | float | int)}
    with suppress(OSError, TypeError):  # one typed at a prompt has no source
        return fingerprint(
            [inspect.getsource(plugin if is_function or inspect.isclass(plugin) else type(plugin)), plain]
        )
    return fingerprint([plugin.__code__.co_code if is_function else type(plugin).__name__, plain])
