"""A run's folder: who may write to it, and what is in it."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from nlcl.config.stored import rebased
from nlcl.config.yaml_files import read_yaml
from nlcl.core.storage import PARTIAL, contents, json_lines, move_files, read_json, remove, staged, write_text
from nlcl.errors import NlclError
from nlcl.runs.record import RunRecord

LOCK, STATE = ".lock", "state.json"
CHECKPOINT_TENSORS = ("weights", "exp_avg", "exp_avg_sq", "critics")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.recipe_file, self.record_file = self.path / "recipe.yaml", self.path / "run.json"
        self.summary_file, self.report_file = self.path / "summary.json", self.path / "report.html"
        self.heads, self.next_heads = self.path / "heads", self.path / "heads.next"
        self.policy, self.labels, self.rules = self.path / "policy", self.path / "labels", self.path / "rules"
        self.warm_start = self.path / "warm-start"  # with checkpoints and metrics of its own
        self.eval_prompts_file = self.path / "eval_prompts.jsonl"
        self.audit_sheet, self.audit_file = self.path / "audit.csv", self.path / "audit.json"

    def record(self) -> RunRecord:
        if not self.record_file.exists():
            raise NlclError(f"{self.path} holds no nlcl run")
        return RunRecord.read(self.record_file)

    @contextmanager
    def updated_record(self) -> Iterator[RunRecord]:
        record = self.record()
        yield record
        record.write(self.record_file)

    def require_run_or_nothing(self) -> None:
        if self.path.is_file() or set(contents(self.path)) - {self.path / LOCK}:
            try:
                self.record()
            except NlclError as error:
                cause = f" ({error})" if self.record_file.exists() else ""
                raise NlclError(
                    f"{self.path} is not empty and holds no nlcl run{cause}; choose another output"
                ) from None

    def has_learned(self) -> bool:
        """Whether it holds any work of a run."""
        return bool(self.checkpoints()) or any(
            path.exists() for path in (self.heads, self.policy, self.rules, self.warm_start)
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise NlclError(f"another run is writing to {self.path}") from None
        try:
            yield
        finally:
            lock.release()

    def stored_recipe(self) -> dict[str, Any]:
        """The keys of `recipe.yaml`, with the paths of files that have moved along with the run."""
        origin, keys = self.record().origin, read_yaml(self.recipe_file)
        keys.setdefault(
            "replay", 0.0 if keys.get("demonstrations") and not keys.get("task") else 1.0
        )  # format 1 had none
        origin = origin or keys.get("output", "")  # all that format 1 says of where it was
        moved: dict[str, Any] = (
            rebased(keys, Path(origin), self.path.absolute()) if Path(origin).is_absolute() else keys
        )
        return moved

    def store_recipe(self, keys: Mapping[str, Any]) -> None:
        write_text(self.recipe_file, yaml.safe_dump(keys, sort_keys=False, allow_unicode=True))
        with self.updated_record() as record:
            record.origin = str(self.path.absolute())

    def summary(self) -> dict[str, Any]:
        if not self.summary_file.exists():
            raise NlclError(f"{self.path} has not finished training; run its `nlcl train` command again")
        return read_json(self.summary_file)

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:07d}"

    def checkpoints(self) -> list[Path]:
        return sorted(state.parent for state in self.path.glob(f"checkpoints/step-{'[0-9]' * 7}/{STATE}"))

    def last_step(self) -> int:
        return max((int(path.name.removeprefix("step-")) for path in self.checkpoints()), default=0)

    def prune_checkpoints(self, keep: int) -> None:
        """Deletes only a checkpoint's own files, beginning with the one that makes it count."""
        kept = self.checkpoints()[-keep:]
        for folder in set(self.path.glob(f"checkpoints/step-{'[0-9]' * 7}")) - set(kept):
            for name in (STATE, *(f"{kind}.safetensors" for kind in CHECKPOINT_TENSORS)):
                (folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()

    def adopt_next_heads(self) -> None:
        """Refreshed heads wait, whole, beside the old ones, so that a crash never leaves neither."""
        if self.next_heads.exists():
            move_files(self.next_heads, self.heads)

    def append(self, log: str, records: Iterable[Mapping[str, Any]]) -> None:
        with self._log(log).open("a", encoding="utf-8") as file:
            file.write(json_lines(records))
            file.flush()
            os.fsync(file.fileno())  # a checkpoint counts on these lines outlasting a power cut

    def read(self, log: str) -> Iterator[dict[str, Any]]:
        """Without a last line that a crash cut short."""
        with suppress(FileNotFoundError), self._log(log).open(encoding="utf-8") as file:
            yield from (json.loads(line) for line in file if line.endswith("\n"))

    def filter(self, log: str, keeps: Callable[[Mapping[str, Any]], bool]) -> None:
        with staged(self._log(log)) as staging, staging.open("w", encoding="utf-8") as file:
            file.writelines(json_lines([record]) for record in self.read(log) if keeps(record))

    def rewind(self) -> None:
        """Back to the last checkpoint. The results go too, since the weights are about to change."""
        for stale in (self.summary_file, self.report_file, *self.path.glob(f"checkpoints/.step-*{PARTIAL}")):
            remove(stale)
        self.adopt_next_heads()
        step = self.last_step()
        for log in ("metrics", "samples"):
            self.filter(log, lambda record: record["step"] <= step and record.get("phase") != "after")

    def _log(self, log: str) -> Path:
        return self.path / f"{log}.jsonl"
