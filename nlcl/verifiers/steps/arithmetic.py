"""The value of a tree: exact where it is rational, and bounded in size."""

import math
import operator
from collections.abc import Mapping
from fractions import Fraction

from nlcl.verifiers.steps.formulas import Tree

Number = Fraction | float

MAX_BITS = 20_000
_BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class UncheckableError(Exception):
    """It may be true, but it is not real arithmetic."""


def evaluate(tree: Tree, values: Mapping[str, Number]) -> Number:
    """Raises ArithmeticError for a division by zero or a number too large to check."""
    if not isinstance(tree, tuple):
        return values[tree] if isinstance(tree, str) else tree
    sign, operands = tree[0], [evaluate(operand, values) for operand in tree[1:]]
    result: Number
    match sign, operands:
        case "+" | "-", [only]:
            result = only if sign == "+" else -only
        case "sqrt", [only]:
            result = _power(only, Fraction(1, 2))
        case "^", [base, exponent]:
            result = _power(base, exponent)
        case str(), [left, right] if sign in _BINARY:
            result = _BINARY[sign](left, right)
        case _:
            raise UncheckableError
    if _bits(result) > MAX_BITS:
        raise OverflowError
    return result


def same(first: Number, second: Number) -> bool:
    if isinstance(first, float) or isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-12)
    return first == second


def _power(base: Number, exponent: Number) -> Number:
    if base not in (0, 1, -1) and math.fabs(exponent) * (_bits(base) - 1) > MAX_BITS:
        raise OverflowError
    result = base**exponent
    if isinstance(result, complex):
        raise UncheckableError
    return result


def _bits(number: Number) -> int:
    return max(map(abs, number.as_integer_ratio())).bit_length()
