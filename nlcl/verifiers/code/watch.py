"""Holds a running candidate to the limits that the kernel does not enforce for us."""

import os
from pathlib import Path

from .limits import MAX_THREADS, Limits

TICK_SECONDS = 0.05
_CLOCK_TICKS = os.sysconf("SC_CLK_TCK")
_STATE, _USER_TIME, _SYSTEM_TIME, _THREADS = 0, 11, 12, 17


class Watch:
    """Without /proc it sees no work, so every tick counts as idle and that limit is one of wall time."""

    def __init__(self, pid: int, limits: Limits) -> None:
        self._pid = pid
        self._limits = limits
        self._idle_seconds = 0.0

    def tick(self) -> str | None:
        """The limit that the candidate has passed, if any."""
        if stat := _stat(f"{self._pid}"):
            if int(stat[_USER_TIME]) + int(stat[_SYSTEM_TIME]) > self._limits.cpu_seconds * _CLOCK_TICKS:
                return "CPU time"
            if int(stat[_THREADS]) > MAX_THREADS:
                return "thread"
        # Waiting for a core, or for a judge that waits for one, is the machine's load and not idling.
        if not any(map(_wants_to_run, (self._pid, os.getppid(), self._pid))):
            self._idle_seconds += TICK_SECONDS
        return "idle time" if self._idle_seconds > self._limits.idle_seconds else self.output_breach()

    def output_breach(self) -> str | None:
        counters = _read(f"{self._pid}/io").split()
        written = int(counters[counters.index(b"wchar:") + 1]) if counters else 0
        return "output" if written > self._limits.output_bytes else None


def _wants_to_run(pid: int) -> bool:
    threads = (_stat(f"{pid}/task/{task.name}") for task in Path(f"/proc/{pid}/task").glob("*"))
    return any(stat and stat[_STATE] in b"RD" for stat in threads)


def _stat(process: str) -> list[bytes]:
    return _read(f"{process}/stat").rpartition(b")")[2].split()


def _read(name: str) -> bytes:
    try:
        descriptor = os.open(f"/proc/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
