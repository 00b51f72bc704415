"""Deterministic verifiers. Nothing in this package imports torch.

`from nlcl.verifiers import MathVerifier` gives a class whose instances are TRL reward functions.
"""

import pkgutil
from typing import Any

VERIFIERS = {
    name: f"nlcl.verifiers.{name}:{name.title()}Verifier" for name in ("math", "code", "steps", "logic")
}


def __getattr__(name: str) -> Any:
    for place in VERIFIERS.values():
        if place.endswith(f":{name}"):
            return pkgutil.resolve_name(place)
    raise AttributeError(name)
