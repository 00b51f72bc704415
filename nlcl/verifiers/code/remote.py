"""Calls between the judge and the candidate. Plain data is copied; other objects stay put, as `Remote`s."""

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .channel import Channel
from .values import decode, encode


def _state(value: Any) -> Any:
    """What stands in for the `__eq__` that a class defines, or None if it defines none."""
    state = None if type(value).__eq__ is vars(object)["__eq__"] else object.__getstate__(value)
    return state and (type(value), state)


_FORWARDED: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (iter, next, len, bool, int, float, str, repr)},
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem")},
    "setattr": setattr,
    "instancecheck": lambda cls, value: isinstance(value, cls),
}
# These are forwarded only between two Remotes, as a plain operand may be the expected value.
_BINARY = {name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "lt", "le")}
_OPERATIONS = {**_FORWARDED, **_BINARY, "getattr": getattr, "state": _state}
_OPERATIONS["call"] = lambda function, keywords, *arguments: function(*arguments, **keywords or {})


class Broken(BaseException):
    """The other side died or broke the protocol. Not an Exception, which tests often catch."""


class Peer:
    """One end of the connection. `permits(operation, target, *operands)` guards what it has lent."""

    def __init__(self, channel: Channel, permits: Callable[..., bool] = lambda *_: True) -> None:
        self.broken: str | None = None  # stays set even if a bare `except` swallows Broken
        self.accepts_changes: Callable[[], bool] = lambda: True
        self._channel = channel
        self._permits = permits
        self._lent: dict[int, Any] = {}
        self._handles: dict[int, int] = {}  # by id; handles count up, so they reveal no addresses
        self._borrowed: dict[int, Remote] = {}

    def ask(self, operation: str, *operands: Any) -> Any:
        """Has the other side apply `operation`."""
        self._send(self._encode_all("ask", operation, *operands))
        return self.await_reply(operation, *operands)

    def await_reply(self, operation: str = "", *operands: Any) -> Any:
        match self.serve():
            case ("return", value, *changes):
                if changes and self.accepts_changes():
                    for index, changed in changes:
                        _overwrite(operands[index], changed)
                return value
            case ("raise", type() as cls, tuple(arguments)) if issubclass(cls, Exception):
                if issubclass(cls, StopIteration) and operation != "next":
                    cls = RuntimeError  # it would quietly end a test's `all(map(...))`
                raise cls.__new__(cls, *arguments)
        self.fail("the program broke the protocol")

    def serve(self) -> Any:
        """Answers requests, and returns the first message that is not one."""
        while True:
            sent, message = self._receive()
            match message:
                case ("ask", str(operation), *operands):
                    self.reply(functools.partial(self._apply, operation, operands), operands, sent[2:])
                case _:
                    return message

    def reply(
        self, work: Callable[[], Any], operands: Sequence[Any] = (), as_sent: Sequence[Any] = ()
    ) -> None:
        """Sends what `work` returns or raises, and the operands that it changed."""
        try:
            value = work()
            changes = [
                (index, operand)
                for index, operand in enumerate(operands)
                if type(operand) in _MUTABLE and encode(operand, self._lend) != as_sent[index]
            ]
            message = self._encode_all("return", value, *changes)
        except Exception as error:
            arguments = tuple(a if isinstance(a, str | int | float) else repr(a) for a in error.args)
            message = self._encode_all("raise", type(error), arguments)
        self._send(message)

    def fail(self, reason: str) -> NoReturn:
        self.broken = self.broken or reason
        raise Broken(self.broken)

    def _apply(self, operation: str, operands: list[Any]) -> Any:
        if id(operands[0]) not in self._handles or not self._permits(operation, *operands):
            raise AttributeError(f"the tests do not allow '{operation}' on this object")
        return _OPERATIONS[operation](*operands)

    def _send(self, data: Any) -> None:
        if self.broken:
            self.fail(self.broken)
        try:
            self._channel.send(data)
        except OSError:
            self.fail("the program ended early")

    def _receive(self) -> tuple[Any, Any]:
        try:
            data = self._channel.receive()
            return data, [decode(part, self._borrow) for part in data]
        except Exception as error:
            self.fail(str(error) or type(error).__name__)

    def _encode_all(self, *parts: Any) -> list[Any]:
        return [encode(part, self._lend) for part in parts]

    def _lend(self, value: Any) -> list[Any]:
        if type(value) is Remote:
            return ["yours", value._remote_handle]
        handle = self._handles.setdefault(id(value), len(self._lent))
        self._lent[handle] = value
        return ["mine", handle]

    def _borrow(self, tag: str, handle: int) -> Any:
        if tag == "yours":
            return self._lent[handle]
        if tag != "mine" or type(handle) is not int:
            raise ValueError("the program broke the protocol")
        if handle not in self._borrowed:
            self._borrowed[handle] = Remote(self, handle)
        return self._borrowed[handle]


class Remote:
    """An object of the other process. It never equals plain data, and is never asked whether it does."""

    __slots__ = ("_remote_handle", "_remote_peer")

    def __init__(self, peer: Peer, handle: int) -> None:
        object.__setattr__(self, "_remote_peer", peer)
        object.__setattr__(self, "_remote_handle", handle)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._remote_peer.ask("call", self, keywords or None, *arguments)

    def __getattr__(self, name: str) -> Any:
        # Libraries look up hooks such as __array_ufunc__ and would hand them the expected value.
        if name.startswith(("__", "_remote")) and name not in ("__name__", "__dict__"):
            raise AttributeError(name)
        return self._remote_peer.ask("getattr", self, name)

    def __eq__(self, other: object) -> bool:
        if self is other or type(other) is not Remote:
            return self is other
        state = self._remote_peer.ask("state", self)
        return bool(state) and bool(state == self._remote_peer.ask("state", other))

    def __hash__(self) -> int:
        return 0  # equal states must hash alike


def _forward(operation: str) -> Callable[..., Any]:
    def method(self: Remote, *operands: Any) -> Any:
        if operation in _BINARY and type(operands[0]) is not Remote:
            return NotImplemented
        return self._remote_peer.ask(operation, self, *operands)

    return method


for _operation in (*_FORWARDED, *_BINARY):
    setattr(Remote, f"__{_operation}__", _forward(_operation))

_MUTABLE = (list, dict, set, bytearray, collections.deque, collections.Counter, collections.OrderedDict)


def _overwrite(original: Any, changed: Any) -> None:
    """Repeats on our copy of an argument what the call did to theirs."""
    if isinstance(original, _MUTABLE):
        original.clear()
        (original.update if isinstance(original, dict | set) else original.extend)(changed)
