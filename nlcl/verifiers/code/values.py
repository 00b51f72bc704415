"""Values as plain JSON. Decoding builds only the types named here, so it is safe on hostile input.

A subclass crosses as its base type, which leaves any overridden `__eq__` behind.
"""

import array
import builtins
import collections
import datetime
import decimal
import fractions
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class _Kind(NamedTuple):
    type: type
    split: Callable[[Any], Iterable[Any]]
    build: Callable[[Any], Any]


def _collection(kind: type) -> _Kind:
    return _Kind(kind, iter, kind)


def _mapping(kind: type) -> _Kind:
    return _Kind(kind, lambda mapping: mapping.items(), lambda pairs: kind(dict(pairs)))


def _record(kind: type, *fields: str) -> _Kind:
    return _Kind(kind, lambda value: [getattr(value, field) for field in fields], lambda parts: kind(*parts))


def _text(kind: type, write: Callable[[Any], str], read: Callable[[str], Any]) -> _Kind:
    return _Kind(kind, lambda value: [write(value)], lambda parts: read(*parts))


_KINDS = {
    kind.type.__name__: kind
    for kind in [
        *map(_collection, (list, tuple, set, frozenset, collections.deque)),
        *map(_mapping, (dict, collections.Counter, collections.OrderedDict)),
        _text(int, hex, lambda digits: int(digits, 16)),  # decimal digits are capped, and slow to read
        _text(float, float.hex, float.fromhex),
        _text(str, str.__str__, str),
        _text(bytes, bytes.hex, bytes.fromhex),
        _text(bytearray, bytearray.hex, bytearray.fromhex),
        _text(decimal.Decimal, str, decimal.Decimal),
        _text(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
        _text(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
        _text(datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
        _record(datetime.timedelta, "days", "seconds", "microseconds"),
        _record(fractions.Fraction, "numerator", "denominator"),
        _record(complex, "real", "imag"),
        _record(range, "start", "stop", "step"),
        _record(slice, "start", "stop", "step"),
        _Kind(array.array, lambda items: [items.typecode, items.tolist()], lambda parts: array.array(*parts)),
        _Kind(type({}.keys()), iter, lambda keys: dict.fromkeys(keys).keys()),
        _Kind(type({}.items()), iter, lambda pairs: dict(pairs).items()),
    ]
}
_KIND_OF: dict[type, _Kind] = {kind.type: kind for kind in _KINDS.values()}
_NAMED_TYPES = {cls.__name__: cls for cls in list[type]([bool, type(None), *_KIND_OF])}
_AS_IS = frozenset({str, float, bool, type(None)})


def encode(value: Any, lend: Callable[[Any], Any]) -> Any:
    """A scalar, or a list of a tag and its parts. `lend` encodes what is not plain data."""
    cls = type(value)
    if cls in _AS_IS or (cls is int and value.bit_length() < 64):
        return value
    if cls is list or cls is tuple:
        return [cls.__name__, *[encode(part, lend) for part in value]]
    if isinstance(value, type):
        return _encode_class(value) or lend(value)
    if cls not in _KIND_OF:
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.ndarray):
            return ["ndarray", encode(value.tolist(), lend)]
        if numpy and isinstance(value, numpy.generic):
            return encode(value.item(), lend)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["namedtuple", encode(value._fields, lend), *[encode(part, lend) for part in value]]
    for base in cls.__mro__:
        if kind := _KIND_OF.get(base):
            return [base.__name__, *[encode(part, lend) for part in kind.split(value)]]
    return lend(value)


def decode(data: Any, borrow: Callable[[str, int], Any]) -> Any:
    """The inverse of `encode`; `borrow` gets the tags that `lend` wrote. Raises on anything else."""
    if type(data) is not list:
        return data
    tag = data[0]
    if tag == "list":
        return [decode(part, borrow) if type(part) is list else part for part in data[1:]]
    # A generator, so that a time limit can interrupt the building of a set of colliding keys.
    parts = (decode(part, borrow) for part in data[1:])
    if tag in _KINDS:
        return _KINDS[tag].build(parts)
    if tag == "type":
        return _NAMED_TYPES[data[1]]
    if tag == "error":
        return _error_class(*parts)
    if tag == "namedtuple":
        return _named_tuple(next(parts))(*parts)
    if tag == "ndarray":
        import numpy

        return numpy.array(next(parts))
    return borrow(tag, *parts)


def _encode_class(cls: type) -> list[Any] | None:
    if _NAMED_TYPES.get(cls.__name__) is cls:
        return ["type", cls.__name__]
    if not issubclass(cls, Exception):
        return None
    if getattr(builtins, cls.__name__, None) is cls:
        return ["error", cls.__name__]
    return ["error", cls.__name__, _encode_class(next(b for b in cls.__bases__ if issubclass(b, Exception)))]


@functools.lru_cache(maxsize=256)
def _error_class(name: str, base: type | None = None) -> type:
    """A built-in exception, or an empty stand-in for one that the other side defined."""
    cls: type = type(name, (base,), {}) if base else getattr(builtins, name)
    if not issubclass(cls, Exception):
        raise TypeError(f"{name} is not an exception")
    return cls


@functools.lru_cache(maxsize=256)
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("record", fields, rename=True)
