"""What one run of a candidate may use."""

import enum
import resource
import struct
from typing import NamedTuple

MEGABYTE = 2**20
MAX_THREADS = 64
MAX_OPEN_FILES = 64

REPORT = struct.Struct("ii")  # how a run ended: its Breach or 0, and its exit code


class Breach(enum.IntEnum):
    CPU_TIME = 1
    IDLE_TIME = 2
    OUTPUT = 3
    THREAD = 4


class Limits(NamedTuple):
    cpu_seconds: float
    idle_seconds: float
    memory_bytes: int
    output_bytes: int


def lower_limit(kind: int, limit: int) -> None:
    try:  # noqa: SIM105 (this runs in every fork, where contextlib's pages would have to be copied)
        resource.setrlimit(kind, (limit, limit))
    except ValueError:  # it is lower already, or macOS does not have it
        pass
