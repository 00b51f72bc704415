"""Align language models under explicit constraints. Each command is also a function here."""

import os
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlcl.errors import NlclError

if TYPE_CHECKING:
    from nlcl.clirl.commands import fit, score
    from nlcl.evaluation.command import evaluate as eval
    from nlcl.evaluation.outcomes import compare
    from nlcl.exporting import export
    from nlcl.serving import Generator, generate
    from nlcl.shipping import copy, recipes
    from nlcl.training.command import dry_run, train
    from nlcl.verifiers.command import verify

# torch reads this when it first allocates. Large CPU tensors then cost a fraction of the page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", str(int(Path("/sys/kernel/mm/transparent_hugepage").exists())))

__all__ = [
    "Generator",
    "NlclError",
    "compare",
    "copy",
    "dry_run",
    "eval",
    "export",
    "fit",
    "generate",
    "recipes",
    "score",
    "train",
    "verify",
]

# Imported on first use, so that the command line and the verifiers' workers start quickly.
_COMMANDS = {
    "train": "nlcl.training.command:train",
    "dry_run": "nlcl.training.command:dry_run",
    "recipes": "nlcl.shipping:recipes",
    "copy": "nlcl.shipping:copy",
    "fit": "nlcl.clirl.commands:fit",
    "score": "nlcl.clirl.commands:score",
    "verify": "nlcl.verifiers.command:verify",
    "eval": "nlcl.evaluation.command:evaluate",
    "compare": "nlcl.evaluation.outcomes:compare",
    "export": "nlcl.exporting:export",
    "Generator": "nlcl.serving:Generator",
    "generate": "nlcl.serving:generate",
}


def __getattr__(name: str) -> Any:
    if name not in _COMMANDS:
        raise AttributeError(f"module 'nlcl' has no attribute '{name}'")
    return pkgutil.resolve_name(_COMMANDS[name])
