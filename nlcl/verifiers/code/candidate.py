"""The inside of the sandbox: confines a fresh fork, then runs the program that the judge sends."""

import atexit
import contextlib
import math
import os
import resource
import sys
import types
from pathlib import Path
from typing import Any

from .channel import Channel
from .isolation import Isolation, die_with_parent
from .limits import MAX_OPEN_FILES, Limits
from .remote import Peer


def run_candidate(channel: Channel, limits: Limits, isolation: Isolation | None) -> None:
    _set_limits(limits)
    if isolation:
        die_with_parent()
        isolation.enter()
    channel.send("confined")  # sent before any untrusted code runs, so its absence is our fault
    program = channel.receive()
    if "stdin" in program:
        _run_script(program["source"], program["stdin"], channel)
    else:
        _serve_module(program["helpers"], program["source"], Peer(channel))


def _set_limits(limits: Limits) -> None:
    for kind, limit in (
        (resource.RLIMIT_CPU, math.ceil(limits.cpu_seconds) + 1),  # the spawner's watch acts first
        (resource.RLIMIT_AS, limits.memory_bytes),
        (resource.RLIMIT_FSIZE, limits.output_bytes),
        (resource.RLIMIT_NOFILE, MAX_OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        lower_limit(kind, limit)


def lower_limit(kind: int, limit: int) -> None:
    with contextlib.suppress(ValueError):  # it is lower already, or macOS does not have it
        resource.setrlimit(kind, (limit, limit))


def _new_module(name: str) -> dict[str, Any]:
    module = sys.modules[name] = types.ModuleType(name)  # dataclasses look their module up
    return vars(module)


def _serve_module(helpers: list[str], source: str, judge: Peer) -> None:
    namespace = _new_module("solution")  # not "__main__", so a guarded demonstration stays unrun

    def load() -> None:
        for helper in helpers:
            with contextlib.suppress(Exception):  # a draft may be broken and the final answer right
                exec(helper, namespace)
        exec(source, namespace)

    judge.send(load, lambda name: namespace[name])
    judge.serve()


def _run_script(source: str, stdin: str, channel: Channel) -> None:
    """The channel becomes stdout, so what is flushed arrives however the script ends."""
    input_file = Path(".stdin")
    input_file.write_text(stdin, errors="replace")
    os.dup2(os.open(input_file, os.O_RDONLY), 0)
    os.dup2(channel.socket.fileno(), 1)
    namespace = _new_module("__main__")
    code: object = None
    try:
        exec(source, namespace)
    except SystemExit as request:
        code = request.code
    # What the interpreter does on its way out, which fast-input templates rely on.
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.__stdout__):
        if stream and not getattr(stream, "closed", False):
            stream.flush()
    namespace.clear()
    os._exit(1 if code else 0)
