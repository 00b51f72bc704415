"""Decides whose names the tests see. The candidate supplies only what nothing trusted does."""

import builtins
import importlib
import re
import sys
from collections.abc import Callable
from typing import Any

_THIRD_PARTY = {"np": "numpy", "numpy": "numpy", "pytest": "pytest"}


class Names(dict[str, Any]):
    """Serves as the tests' `__builtins__`, so Python asks it for each name that they do not define."""

    def __init__(self, tests: str, stub: str, entry_point: str | None, fetch: Callable[[str], Any]) -> None:
        super().__init__(vars(builtins))
        self.pop(entry_point or "", None)
        self.used_candidate = False
        self._tests = tests
        self._stub = stub
        self._entry_point = entry_point
        self._fetch = fetch

    def __missing__(self, name: str) -> Any:
        trusted = {} if name == self._entry_point else self._modules(name) or self._stub_names(name)
        if name in trusted:
            self[name] = trusted[name]
            return trusted[name]
        self.used_candidate = True
        value = self._fetch(name)
        if callable(value):  # a variable may change between look-ups
            self[name] = value
        return value

    def _modules(self, name: str) -> dict[str, Any]:
        """Tests often say `math.isclose` and leave the import to the solution."""
        module = name if name in sys.stdlib_module_names else _THIRD_PARTY.get(name)
        if module and re.search(rf"\b{name}\.", self._tests):
            return {name: importlib.import_module(module)}
        return {}

    def _stub_names(self, name: str) -> dict[str, Any]:
        """Our own copy of the prompt's helpers, since the candidate can redefine its copy."""
        names: dict[str, Any] = {}
        if name in self._stub:
            exec(self._stub, names)
        return names
