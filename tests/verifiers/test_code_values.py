"""Values cross between the judge and the candidate unchanged, and only as plain data."""

import array
import collections
import datetime
import decimal
import fractions
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlcl.verifiers.code.values import decode, encode

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.complex_numbers(allow_nan=False),
    st.text(),
    st.binary(),
    st.fractions(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes().map(lambda moment: moment.replace(fold=0)),
    st.timedeltas(),
)
values = st.recursive(
    scalars | st.frozensets(scalars, max_size=1),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(scalars, inner),
    max_leaves=8,
)


def crossed(value):
    return decode(json.loads(json.dumps(encode(value, lambda _: ["mine", 0]))), lambda *_: "remote")


@seeded
@given(values)
def test_plain_data_keeps_its_value_and_types(value):
    assert repr(crossed(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        pytest.param(7**10000, id="huge"),
        {1, (2, 3)},
        bytearray(b"a"),
        range(1, 9, 2),
        collections.Counter("aab"),
        collections.OrderedDict(b=1, a=2),
        collections.deque([1]),
        array.array("i", [1]),
        {1: 2}.keys(),
        datetime.time(1, 2),
        ValueError,
        dict,
    ],
)
def test_other_library_types(value):
    assert crossed(value) == value
    assert type(crossed(value)) is type(value)


@pytest.mark.parametrize("plain", [3, 2.5, "a", b"a", [1], {1: 2}, decimal.Decimal(1), fractions.Fraction(2)])
def test_a_subclass_leaves_its_methods_behind(plain):
    subclass = type("AlwaysEqual", (type(plain),), {"__eq__": lambda *_: True})
    assert repr(crossed(subclass(plain))) == repr(plain)


def test_a_named_tuple_keeps_its_fields():
    point = crossed(collections.namedtuple("Point", "x y")(1, 2))
    assert (point, point.y) == ((1, 2), 2)


@pytest.mark.parametrize("value", [eval, type, object, SystemExit, json])
def test_code_is_lent_and_never_named(value):
    assert crossed(value) == "remote"


@pytest.mark.parametrize("data", [["type", "type"], ["error", "eval"], ["error", "SystemExit"], ["int", "x"]])
def test_forged_names_are_refused(data):
    with pytest.raises((KeyError, TypeError, ValueError)):
        decode(data, None)
