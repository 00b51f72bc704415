"""The system calls that a confined process may make. Whatever is not named here fails with EPERM.

The long list takes the kernel a millisecond to compile, so the spawner enters it once, with the few
extra calls that it needs. Each fork then gives those up through a short second filter.
"""

import ctypes
import errno
import os
import struct
from typing import NamedTuple

from .syscalls import MACHINE, NUMBERS, prepare

_FREE = """
    read write readv writev pread64 pwrite64 lseek close dup dup2 dup3 pipe pipe2 ftruncate fsync fdatasync
    stat fstat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd
    chdir mkdir mkdirat rmdir unlink unlinkat rename renameat
    mmap munmap mremap mprotect madvise brk
    futex set_robust_list rseq sched_yield sched_getaffinity exit exit_group
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer getitimer
    clock_gettime clock_getres gettimeofday time times getrusage nanosleep clock_nanosleep
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    sendto recvfrom recvmsg getsockname getsockopt
    getpid gettid getppid getuid geteuid getgid getegid uname sysinfo getrandom
"""
_SPAWNER_ONLY = """
    clone kill wait4 setsid sendmsg shutdown chmod fchmodat memfd_create prctl seccomp landlock_restrict_self
"""


class _Only(NamedTuple):
    """Allows a call only if `argument & mask` is one of `values`."""

    argument: int
    mask: int
    values: tuple[int, ...]


_EVERY_BIT = 0xFFFFFFFF
_CLONE_THREAD = 0x10000
_OPEN_BITS = 0b11 | os.O_TRUNC
_OPEN_MODES = (os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_TRUNC, os.O_RDWR | os.O_TRUNC)

# Threads, but no processes: so nothing can outlive the candidate.
_THREADS_ONLY = _Only(0, _CLONE_THREAD, (_CLONE_THREAD,))
_RESTRICTED = {
    # Before Linux 6.2, Landlock lets O_RDONLY | O_TRUNC empty a file that may only be read.
    "open": _Only(1, _OPEN_BITS, _OPEN_MODES),
    "openat": _Only(2, _OPEN_BITS, _OPEN_MODES),
    # F_DUPFD to F_SETFL, and F_DUPFD_CLOEXEC. F_SETOWN would signal other processes.
    "fcntl": _Only(1, _EVERY_BIT, (0, 1, 2, 3, 4, 1030)),
    # TCGETS, FIONBIO, FIONCLEX and FIOCLEX.
    "ioctl": _Only(1, _EVERY_BIT, (0x5401, 0x5421, 0x5450, 0x5451)),
    # Its own limits, which without capabilities it can only lower.
    "prlimit64": _Only(0, _EVERY_BIT, (0,)),
    # asyncio needs a pair of SOCK_STREAM. A datagram socket could send to a named one.
    "socketpair": _Only(1, 0xF, (1,)),
}

_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _FAIL_WITH, _KILL = 0x7FFF0000, 0x50000, 0x80000000
_DENY = _FAIL_WITH | errno.EPERM
_SET_MODE_FILTER = 1


class SyscallFilter:
    """Assembled once, so that a forked process only has to `enter` it."""

    def __init__(self, branches: dict[str, list[bytes]], listed: str, if_listed: int, otherwise: int) -> None:
        program = [_op(_LOAD, _ARCH_AT), _op(_IF_EQUAL, _AUDIT_ARCH[MACHINE], skip=1), _op(_RETURN, _KILL)]
        program.append(_op(_LOAD, _NUMBER_AT))
        for name, branch in branches.items():
            if name in NUMBERS:
                program += [_op(_IF_EQUAL, NUMBERS[name], else_skip=len(branch)), *branch]
        program += _decide(
            [NUMBERS[name] for name in listed.split() if name in NUMBERS], if_listed, otherwise
        )
        self._code = ctypes.create_string_buffer(b"".join(program))
        header = struct.pack("HP", len(program), ctypes.addressof(self._code))
        self.enter = prepare("seccomp", _SET_MODE_FILTER, 0, header)


def spawner_filter() -> SyscallFilter:
    branches = {name: _check_argument(only) for name, only in _RESTRICTED.items()}
    # A filter cannot read the flags of clone3. On ENOSYS, libc falls back to clone.
    branches["clone3"] = [_op(_RETURN, _FAIL_WITH | errno.ENOSYS)]
    return SyscallFilter(branches, _FREE + _SPAWNER_ONLY, _ALLOW, otherwise=_DENY)


def final_filter() -> SyscallFilter:
    return SyscallFilter({"clone": _check_argument(_THREADS_ONLY)}, _SPAWNER_ONLY, _DENY, otherwise=_ALLOW)


def _check_argument(only: _Only) -> list[bytes]:
    load = [_op(_LOAD, _ARGUMENTS_AT + 8 * only.argument), _op(_AND, only.mask)]
    return load + _decide(list(only.values), _ALLOW, otherwise=_DENY)


def _decide(values: list[int], if_listed: int, otherwise: int) -> list[bytes]:
    tests = [_op(_IF_EQUAL, value, skip=len(values) - i) for i, value in enumerate(values)]
    return [*tests, _op(_RETURN, otherwise), _op(_RETURN, if_listed)]


def _op(code: int, operand: int, skip: int = 0, else_skip: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip, else_skip, operand)
