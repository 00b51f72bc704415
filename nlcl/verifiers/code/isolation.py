"""Confines the calling process for good, without root."""

import signal
import struct
import sys
from pathlib import Path

from .landlock import FileRules
from .seccomp import final_filter, spawner_filter
from .syscalls import MACHINE, NUMBERS, prepare, syscall

_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS, _PR_GET_SECCOMP = 1, 38, 21
_OWN_CAPABILITIES = struct.pack("Ii", 0x20080522, 0)
_NO_CAPABILITIES = bytes(24)


class Isolation:
    """Creating one does the slow part, and leaves the process able to fork. `enter` does the rest."""

    def __init__(self, scratch: Path | None) -> None:
        self._files = FileRules(scratch)
        self._calls = final_filter()
        self.die_with_parent = prepare("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
        syscall("capset", _OWN_CAPABILITIES, _NO_CAPABILITIES)  # root could raise its limits
        syscall("prctl", _PR_SET_NO_NEW_PRIVS, 1)
        calls = spawner_filter()  # named, as the kernel reads its buffer
        calls.enter()

    def enter(self) -> None:
        self._files.enter()
        self._calls.enter()


def why_unavailable() -> str | None:
    """What this system lacks for `Isolation`, or None."""
    if sys.platform != "linux" or not NUMBERS or sys.maxsize < 2**32:
        return f"it needs 64-bit Linux on x86_64 or aarch64, and this is {sys.platform} on {MACHINE}"
    try:
        syscall("landlock_create_ruleset", None, 0, 1)
        syscall("prctl", _PR_GET_SECCOMP)
    except OSError as error:
        return f"it needs Landlock (Linux 5.13 or later) and seccomp, but {error.strerror}"
    return None
