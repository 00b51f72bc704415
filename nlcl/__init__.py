"""Align language models under explicit constraints. Each command is also a function here."""

import pkgutil
from typing import TYPE_CHECKING, Any

from nlcl.errors import NlclError

if TYPE_CHECKING:
    from nlcl.commands.audit import audit
    from nlcl.commands.certify import certify
    from nlcl.commands.check import check
    from nlcl.commands.compare import compare
    from nlcl.commands.dry_run import dry_run
    from nlcl.commands.evaluate import evaluate as eval
    from nlcl.commands.export import export
    from nlcl.commands.fit import fit
    from nlcl.commands.generate import Generator, generate
    from nlcl.commands.recipes import copy, recipes
    from nlcl.commands.score import load_heads, score
    from nlcl.commands.train import train
    from nlcl.commands.verify import verify
    from nlcl.core.episodes import Episode
    from nlcl.core.signal import Score, Signal
    from nlcl.core.thinking import answer_of

__all__ = [
    "Episode",
    "Generator",
    "NlclError",
    "Score",
    "Signal",
    "answer_of",
    "audit",
    "certify",
    "check",
    "compare",
    "copy",
    "dry_run",
    "eval",
    "export",
    "fit",
    "generate",
    "load_heads",
    "recipes",
    "score",
    "train",
    "verify",
]

# Imported on first use, so that the command line and the verifiers' workers start quickly.
_PLACES = {
    **{
        name: f"commands.{name}:{name}"
        for name in "train dry_run fit score verify audit certify check compare export".split()
    },
    **{name: f"commands.recipes:{name}" for name in ("recipes", "copy")},
    **{name: f"commands.generate:{name}" for name in ("generate", "Generator")},
    **{name: f"core.signal:{name}" for name in ("Signal", "Score")},
    "eval": "commands.evaluate:evaluate",
    "load_heads": "commands.score:load_heads",
    "Episode": "core.episodes:Episode",
    "answer_of": "core.thinking:answer_of",
}


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(f"module 'nlcl' has no attribute '{name}'")
    return pkgutil.resolve_name(f"nlcl.{_PLACES[name]}")
