"""Runs a script of tests in the judge, against a program in the candidate."""

import ast
import builtins
import functools
import inspect
import random
import re
import sys
import types
from typing import Any

from .namespace import Names
from .remote import Peer

_FILENAME = "<tests>"
_NO_CALLS = re.compile(r"#.*|def \w+")
_CALLED = re.compile(r"\b(check|test_\w+)\(")


class Unsupported(BaseException):
    """The tests cannot judge any program."""


def permits(operation: str, target: Any, name: Any = "", *_: Any) -> bool:
    """What the candidate may do to a test's object. Attributes such as `__globals__` hold the answers."""
    if operation in ("call", "iter", "next"):
        return True
    private = operation in ("getattr", "setattr") and (type(name) is not str or name.startswith("_"))
    return type(target).__module__ == "__main__" and operation != "state" and not private


def run_suite(job: dict[str, Any], candidate: Peer) -> None:
    """Returns only if every test passes; raises what the first failing one raised."""
    tests, entry_point = job["tests"], job["entry_point"]
    try:
        code = _compile(tests)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise Unsupported(f"the tests are not valid Python: {error}") from None
    entry_point = entry_point or _shadowed_builtin(code)
    functions, look_up = candidate.await_reply()

    def fetch(name: str) -> Any:
        try:
            return functions[name] if name in functions else look_up(name)
        except Exception:
            candidate.fail(f"the program does not define '{name}'")

    candidate.accepts_changes = lambda: _running_line() not in _lines_that_reuse_an_argument(tests)
    names = Names(tests, job["stub"], entry_point, fetch)
    namespace = {"__builtins__": names, "__name__": "__main__"}
    random.seed(0)  # tests that draw inputs must give the same verdict every time
    try:
        exec(code, namespace)
        _call_test_functions(namespace, names, tests, entry_point)
    except (Exception, SystemExit) as error:
        if names.used_candidate:
            raise
        raise Unsupported(f"the tests fail before they use the program: {error!r}") from None
    if not names.used_candidate:
        raise Unsupported("the tests never use the program; if they should, name it in `entry_point`")


@functools.lru_cache(maxsize=64)  # the completions of a group share their tests
def _compile(tests: str) -> types.CodeType:
    return compile(tests, _FILENAME, "exec", optimize=0, dont_inherit=True)


def _shadowed_builtin(code: types.CodeType) -> str | None:
    """Tests whose only name is a built-in's, as in `assert sum(1, 2) == 3`, mean the program's."""
    only_name = code.co_names[0] if len(code.co_names) == 1 else ""
    return only_name if hasattr(builtins, only_name) else None


def _call_test_functions(namespace: dict[str, Any], names: Names, tests: str, entry: str | None) -> None:
    """Runs the `check` and `test_*` functions that the script defines and leaves to its runner."""
    for name, value in list(namespace.items()):
        if isinstance(value, type) and any(base.__name__ == "TestCase" for base in value.__mro__):
            raise Unsupported("unittest classes are not run; write the tests as asserts")
        if not (inspect.isfunction(value) and (name == "check" or name.startswith("test_"))):
            continue
        if name in _CALLED.findall(_NO_CALLS.sub("", tests)):
            continue
        if not value.__code__.co_argcount:
            value()
        elif name == "check" and entry:
            value(names[entry])
        else:
            raise Unsupported(f"nothing calls the tests' `{name}`; `check` needs the row's `entry_point`")


def _running_line() -> int | None:
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename != _FILENAME:
        frame = frame.f_back
    return frame.f_lineno if frame else None


@functools.lru_cache(maxsize=64)
def _lines_that_reuse_an_argument(tests: str) -> set[int]:
    """In `f(xs) == sorted(xs)`, a program that empties `xs` would choose its own expected value."""
    lines: set[int] = set()
    for node in ast.walk(ast.parse(tests)):
        if isinstance(node, ast.Compare):
            inner = list(ast.walk(node))
            used = [name.id for name in inner if isinstance(name, ast.Name)]
            passed = [argument for call in inner if isinstance(call, ast.Call) for argument in call.args]
            if any(isinstance(name, ast.Name) and used.count(name.id) > 1 for name in passed):
                lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return lines
