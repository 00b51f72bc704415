"""Checkpoints: safetensors and JSON, the same under every engine and process count."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from nlcl.core.storage import read_json, staged, write_json
from nlcl.runs.folder import STATE, RunFolder
from nlcl.training.engine import MOMENTS, WEIGHTS, Engine

CRITICS = "critics.safetensors"


class Checkpoints:
    def __init__(self, folder: RunFolder, engine: Engine, keep: int) -> None:
        self.folder, self._engine, self._keep = folder, engine, keep

    def save(self, state: Mapping[str, Any], critics: dict[str, Tensor]) -> None:
        engine, is_first = self._engine, self._engine.processes.is_first
        target = self.folder.checkpoint(state["step"])
        with staged(target) if is_first else nullcontext(target) as staging:
            if is_first:
                staging.mkdir()
                write_json(staging / STATE, {**state, "updates": engine.updates})
                if critics:
                    save_file(critics, staging / CRITICS)
            for kind in (WEIGHTS, *MOMENTS) if engine.updates else ():
                engine.write(kind, staging / f"{kind}.safetensors")
        # The others wait, since a launcher kills the writer as soon as any of them exits.
        engine.processes.on_first(lambda: self.folder.prune_checkpoints(self._keep))

    def last_weights(self) -> Path:
        """The last one's file of weights, which is written now if no update had changed them."""
        processes = self._engine.processes
        file = processes.on_first(lambda: self.folder.checkpoints()[-1] / f"{WEIGHTS}.safetensors")
        if not processes.on_first(file.exists):
            with staged(file) if processes.is_first else nullcontext(file) as staging:
                self._engine.write(WEIGHTS, staging)
        return file

    def restore(self, critics: Mapping[str, Tensor]) -> dict[str, Any] | None:
        """Loads the last one into the engine and the critics, and gives the rest of its state."""
        # A process that looked for itself might find the one that the first is about to save.
        if not (found := self._engine.processes.on_first(self.folder.checkpoints)):
            return None
        last = found[-1]
        state = read_json(last / STATE)
        for name, tensor in critics.items():
            tensor.copy_(load_file(last / CRITICS)[name])
        if state["updates"]:
            self._engine.restore(last, state["updates"])
        return state
