"""Forks candidates, watches them and clears up after them. It never sees tests or code.

The judge sends one byte to start a candidate and gets a socket to it; it sends another to stop the
candidate and gets a report.
"""

import contextlib
import gc
import importlib
import json
import os
import random
import select
import signal
import socket
import sys
import time
from pathlib import Path
from typing import NoReturn

from .candidate import run_candidate
from .channel import Channel
from .isolation import Isolation
from .limits import Limits
from .scratch import empty
from .watch import TICK_SECONDS, Watch

_PRELOADED = ("bisect", "cmath", "copy", "heapq", "itertools", "math", "re", "string", "typing")


class Spawner:
    def __init__(self, judge: Channel, scratch: Path, limits: Limits, isolated: bool) -> None:
        self._judge = judge
        self._scratch = scratch
        self._limits = limits
        self._isolation = Isolation(scratch) if isolated else None
        # A byte arrives here when a child exits, so that `select` can wait for that too.
        self._child_exited, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)

    def serve(self) -> None:
        while self._judge.socket.recv(1):
            judge_end, candidate_end = socket.socketpair()
            with candidate_end:
                with judge_end:
                    socket.send_fds(self._judge.socket, [b"+"], [judge_end.fileno()])
                pid = os.fork()
                if pid == 0:
                    self._become_candidate(candidate_end)
                report = self._supervise(pid)
                with contextlib.suppress(OSError):
                    candidate_end.shutdown(socket.SHUT_RDWR)  # even if a stray process holds a copy
                self._judge.socket.recv(1)
            empty(self._scratch)
            self._judge.send(report)

    def _become_candidate(self, connection: socket.socket) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            for inherited in (self._judge.socket, self._child_exited, self._wakeup):
                inherited.close()
            os.dup2(1, 2)
            os.setsid()
            random.seed(0)
            run_candidate(Channel(connection, sys.maxsize), self._limits, self._isolation)
        finally:
            os._exit(1)

    def _supervise(self, pid: int) -> tuple[str | None, int]:
        """Waits until the candidate is dead. Returns the limit that it passed, if any, and its exit code."""
        watch = Watch(pid, self._limits)
        next_tick = time.monotonic() + TICK_SECONDS
        breach, reaped = None, 0
        while not (breach or reaped):
            wait = max(0.0, next_tick - time.monotonic())
            ready = select.select([self._judge.socket, self._child_exited], [], [], wait)[0]
            if self._judge.socket in ready:
                breach = watch.output_breach()
                break
            if ready:
                self._child_exited.recv(4096)
                reaped, status, usage = os.wait4(pid, os.WNOHANG)
            else:
                breach = watch.tick()
                next_tick = time.monotonic() + TICK_SECONDS
        if not reaped:
            os.kill(pid, signal.SIGKILL)
            _, status, usage = os.wait4(pid, 0)
        if not self._isolation:
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        if usage.ru_utime + usage.ru_stime > self._limits.cpu_seconds:
            breach = "CPU time"
        return breach, os.waitstatus_to_exitcode(status)


def main() -> None:
    scratch, limits, isolated = json.loads(sys.argv.pop())
    judge = Channel(socket.socket(fileno=os.dup(0)), 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115
    os.chdir(scratch)
    for module in _PRELOADED:
        importlib.import_module(module)
    try:
        spawner = Spawner(judge, Path(scratch), Limits(*limits), isolated)
        gc.freeze()  # a collection in a fork would copy every page that it walks
        with contextlib.suppress(ConnectionError):
            spawner.serve()
    finally:
        empty(Path(scratch))
        Path(scratch).rmdir()
