"""Holds a running candidate to the limits that the kernel does not enforce for us."""

import os
from collections.abc import Callable
from pathlib import Path

from .limits import MAX_THREADS, Breach, Limits

TICK_MILLISECONDS = 50
_FILES_AT_THE_OUTPUT_LIMIT = 4
_CLOCK_TICKS = os.sysconf("SC_CLK_TCK")
_STATE, _USER_TIME, _SYSTEM_TIME, _THREADS = 0, 11, 12, 17


class Watch:
    """Without /proc it sees no work, so every tick counts as idle and that limit is one of wall time."""

    def __init__(self, pid: int, limits: Limits) -> None:
        self._pid = pid
        self._limits = limits
        self._idle_seconds = 0.0

    def until(self, await_stop: Callable[[int], object]) -> Breach | None:
        """The first limit that the candidate passes, or None if it is stopped before that."""
        while not (breach := self._tick()) and not await_stop(TICK_MILLISECONDS):
            pass
        return breach

    def _tick(self) -> Breach | None:
        if stat := _stat(f"{self._pid}"):
            if int(stat[_USER_TIME]) + int(stat[_SYSTEM_TIME]) > self._limits.cpu_seconds * _CLOCK_TICKS:
                return Breach.CPU_TIME
            if int(stat[_THREADS]) > MAX_THREADS:
                return Breach.THREAD
        if _bytes_written(self._pid) > _FILES_AT_THE_OUTPUT_LIMIT * self._limits.output_bytes:
            return Breach.OUTPUT
        # Waiting for a core, or for a judge that waits for one, is the machine's load and not idling.
        # The candidate is read twice, as the two may hand over between readings.
        if not any(map(_wants_to_run, (self._pid, os.getppid(), self._pid))):
            self._idle_seconds += TICK_MILLISECONDS / 1000
        return Breach.IDLE_TIME if self._idle_seconds > self._limits.idle_seconds else None


def _bytes_written(pid: int) -> int:
    counters = _read(f"{pid}/io").split()
    return int(counters[counters.index(b"wchar:") + 1]) if counters else 0


def _wants_to_run(pid: int) -> bool:
    threads = (_stat(f"{pid}/task/{task.name}") for task in Path(f"/proc/{pid}/task").glob("*"))
    return any(stat and stat[_STATE] in b"RD" for stat in threads)


def _stat(process: str) -> list[bytes]:
    return _read(f"{process}/stat").rpartition(b")")[2].split()


def _read(name: str) -> bytes:
    try:
        return Path("/proc", name).read_bytes()
    except OSError:
        return b""
