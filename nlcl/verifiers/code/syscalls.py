"""Linux system calls that the standard library does not wrap, and the numbers of those we filter."""

import ctypes
import os
from collections.abc import Callable

MACHINES = ("x86_64", "aarch64")

# A call's number on each of MACHINES, or "-" where that machine lacks it.
_TABLE = """
    access                   21   -    alarm                    37   -    brk                      12 214
    capset                  126  91    chdir                    80  49    chmod                    90   -
    clock_getres            229 114    clock_gettime           228 113    clock_nanosleep         230 115
    clone                    56 220    clone3                  435 435    close                     3  57
    dup                      32  23    dup2                     33   -    dup3                    292  24
    epoll_create1           291  20    epoll_ctl               233  21    epoll_pwait             281  22
    epoll_wait              232   -    exit                     60  93    exit_group              231  94
    faccessat               269  48    faccessat2              439 439    fchmodat                268  53
    fcntl                    72  25    fdatasync                75  83    fstat                     5  80
    fsync                    74  82    ftruncate                77  46    futex                   202  98
    getcwd                   79  17    getdents64              217  61    getegid                 108 177
    geteuid                 107 175    getgid                  104 176    getitimer                36 102
    getpid                   39 172    getppid                 110 173    getrandom               318 278
    getrusage                98 165    getsockname              51 204    getsockopt               55 209
    gettid                  186 178    gettimeofday             96 169    getuid                  102 174
    ioctl                    16  29    kill                     62 129    landlock_add_rule       445 445
    landlock_create_ruleset 444 444    landlock_restrict_self  446 446    lseek                     8  62
    lstat                     6   -    madvise                  28 233    memfd_create            319 279
    mkdir                    83   -    mkdirat                 258  34    mmap                      9 222
    mprotect                 10 226    mremap                   25 216    munmap                   11 215
    nanosleep                35 101    newfstatat              262  79    open                      2   -
    openat                  257  56    pipe                     22   -    pipe2                   293  59
    poll                      7   -    ppoll                   271  73    prctl                   157 167
    pread64                  17  67    prlimit64               302 261    pselect6                270  72
    pwrite64                 18  68    read                      0  63    readlink                 89   -
    readlinkat              267  78    readv                    19  65    recvfrom                 45 207
    recvmsg                  47 212    rename                   82   -    renameat                264  38
    restart_syscall         219 128    rmdir                    84   -    rseq                    334 293
    rt_sigaction             13 134    rt_sigprocmask           14 135    rt_sigreturn             15 139
    sched_getaffinity       204 123    sched_yield              24 124    seccomp                 317 277
    select                   23   -    sendmsg                  46 211    sendto                   44 206
    set_robust_list         273  99    setitimer                38 103    setsid                  112 157
    shutdown                 48 210    sigaltstack             131 132    socketpair               53 199
    stat                      4   -    statx                   332 291    sysinfo                  99 179
    time                    201   -    times                   100 153    uname                    63 160
    unlink                   87   -    unlinkat                263  35    wait4                    61 260
    write                     1  64    writev                   20  66
"""

_libc = ctypes.CDLL(None, use_errno=True)


def numbers_on(machine: str) -> dict[str, int]:
    cells = _TABLE.split()
    column = cells[1 + MACHINES.index(machine) :: 3]
    return {name: int(number) for name, number in zip(cells[::3], column, strict=True) if number != "-"}


MACHINE = os.uname().machine
NUMBERS = numbers_on(MACHINE) if MACHINE in MACHINES else {}


def prepare(name: str, *arguments: int | bytes | None) -> Callable[[], int]:
    """The call, ready to be made. Bytes are passed by address, and arguments that are left out as zero."""
    padded = (NUMBERS[name], *arguments, *[0] * (5 - len(arguments)))
    function, converted = _libc.syscall, [ctypes.c_long(a) if isinstance(a, int) else a for a in padded]

    def call() -> int:
        result: int = function(*converted)
        if result < 0:
            number = ctypes.get_errno()
            raise OSError(number, f"{name}: {os.strerror(number)}")
        return result

    return call


def syscall(name: str, *arguments: int | bytes | None) -> int:
    return prepare(name, *arguments)()
