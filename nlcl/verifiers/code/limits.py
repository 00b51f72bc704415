"""What one run of a candidate may use."""

from typing import NamedTuple

MEGABYTE = 2**20
MAX_THREADS = 64
MAX_OPEN_FILES = 64


class Limits(NamedTuple):
    cpu_seconds: float
    idle_seconds: float
    memory_bytes: int
    output_bytes: int
