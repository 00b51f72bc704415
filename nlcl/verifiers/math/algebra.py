"""The worker that compares expressions with sympy. The parent process never imports it."""

import random
import re
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from sympy.core.evalf import PrecisionExhausted

from nlcl.verifiers.math.answers import UnreadableError, bracket_depths
from nlcl.verifiers.math.grading import Grader
from nlcl.verifiers.math.notation import decimal, plain_number
from nlcl.verifiers.pool import serve

MAX_BITS = 100_000
MAX_FACTORIAL = 5000
MAX_NESTING = 10
DIGITS = 300  # a difference that cancels to this many digits is zero
SMALL, LARGE = 1_000_003, 30_011  # divisors that put a six-digit number near 0.5 and near 20
SCALES = [(SMALL, SMALL), (LARGE, LARGE), (-SMALL, -LARGE), (-LARGE, SMALL), (LARGE, -SMALL)]

_CONVERSION = ConversionConfig(interpret_as_mixed_fractions=False, lowercase_symbols=False)
_REWRITES = [
    (r"(?<![\\a-z])(sqrt|pi|sin|cos|tan|log|ln|exp)(?![a-z])", r"\\\1"),
    (r"(?<![\\a-z])(?:infinity|inf|oo)(?![a-z])", r"\\infty"),
    (r"\\sqrt ?\(([^()]*)\)", r"\\sqrt{\1}"),
    (r"\*\*", "^"),
    (r"(\^|(?<=log)_) ?(-?\d+)", r"\1{\2}"),
    (r"\^\(([^()]*)\)", r"^{\1}"),
    (r"([\d.]+)°", r"(\1\\pi/180)"),
    (r"\\text\{([ie])\}", r" \1"),
    (r"(?<![\d.^_])(\d+) ?(\\frac\{\d+\}\{\d+\})", r"(\1+\2)"),
]
# The parser drops or guesses at these, and evaluates matrices and calculus while it parses.
_REFUSED = re.compile(r"\\(?:text|begin|int|lim|variable|operatorname|phantom|boxed)|[$%#&;\"'`]|\d +\d|\d_")


class Sympy:
    def parse(self, latex: str) -> Any:
        return _parse(latex)

    def equal(self, first: str, second: str) -> bool:
        expected, given = _parse(first), _parse(second)
        if expected == given:
            return True
        points = _points(expected, given)
        # A root or a logarithm in the gold is compared only where it is real.
        real = [point for point in points if expected.evalf(5, subs=point).is_real]
        return all(_is_zero(expected - given, point) for point in real or points)

    def proportional(self, first: str, second: str, positive: bool) -> bool:
        expected, given = _parse(first), _parse(second)
        if not expected.free_symbols:
            return False
        anchor, *points = _points(expected, given)
        if _is_zero(given, anchor) or _is_zero(expected, anchor):
            return False
        ratio = _evaluate(given / expected, anchor)
        return (ratio.is_positive or not positive) and all(
            _is_zero(ratio * expected - given, point) for point in points
        )


@lru_cache(maxsize=4096)
def _parse(latex: str) -> Any:
    if (number := plain_number(latex)) is not None:
        return sympy.Rational(*number.as_integer_ratio())
    for pattern, replacement in _REWRITES:
        latex = re.sub(pattern, replacement, latex)
    latex = re.sub(
        r"\d*\.\d+", lambda m: r"\frac{{{}}}{{{}}}".format(*decimal(m[0]).as_integer_ratio()), latex
    )
    if _REFUSED.search(latex) or max(bracket_depths(latex)) > MAX_NESTING:
        raise UnreadableError("it is not an expression")
    try:
        parsed = latex2sympy(latex, normalization_config=None, conversion_config=_CONVERSION)
        expression = _evaluate(parsed, {}) if isinstance(parsed, sympy.Expr) else sympy.nan
    except Exception as error:  # the parser raises bare Exceptions
        raise UnreadableError("it is not an expression") from error
    if expression.has(sympy.nan, sympy.zoo):
        raise UnreadableError("it has no value")
    return expression


def _evaluate(node: Any, values: dict[Any, Any]) -> Any:
    """Computes from the leaves up. A part too large to compute becomes a symbol that equals only itself."""
    if node.is_Symbol:
        return sympy.I if node.name == "i" else values.get(node, sympy.Symbol(node.name))
    if not node.args:
        return node
    args = [_evaluate(arg, values) for arg in node.args]
    if _is_too_large(node, args) or isinstance(node, sympy.core.function.AppliedUndef):
        return sympy.Symbol(f"{node.func.__name__}{[hash(arg) for arg in args]}")
    return node.func(*args)


def _is_too_large(node: Any, args: list[Any]) -> bool:
    if isinstance(node, sympy.Pow | sympy.exp) and args[-1].is_number and args[0] not in (0, 1, -1, sympy.I):
        bits = max((max(abs(n.p), n.q).bit_length() for n in args[0].atoms(sympy.Rational)), default=2)
        return bool(abs(args[-1].evalf(5)) * bits > MAX_BITS)
    if isinstance(node, sympy.factorial | sympy.binomial | sympy.gamma):
        return bool(args[-1].is_number and abs(args[-1]) > MAX_FACTORIAL)
    return False


def _points(*expressions: Any) -> list[dict[Any, Any]]:
    """Fixed, arbitrary values for the variables: small and large, positive, negative and mixed."""
    symbols = sorted(set().union(*(expression.free_symbols for expression in expressions)), key=str)
    if not symbols:
        return [{}]
    rng = random.Random(0)
    return [
        {s: sympy.Rational(rng.randrange(10**5, 10**6), scales[i % 2]) for i, s in enumerate(symbols)}
        for scales in SCALES
    ]


def _is_zero(value: Any, point: dict[Any, Any]) -> bool:
    """Relative, not absolute: 10^-30 is not 0. Zero is what has no digit left after cancelling."""
    if value.is_Rational or value is sympy.nan:
        return bool(value == 0)
    try:
        return bool(value.evalf(5, subs=point, maxn=DIGITS, strict=True) == 0)
    except PrecisionExhausted:
        # A cancellation deep inside, as in 5 + sqrt(zero), also lands here, so look at the whole as well.
        rest = value.evalf(DIGITS // 3, subs=point)
        return bool(rest.is_number and abs(complex(rest)) < 10.0 ** -(DIGITS // 6))


def _grade(job: list[Any]) -> bool | str:
    gold, answer, strict = job
    return Grader(Sympy(), strict).grade(gold, answer)


if __name__ == "__main__":
    _grade([r"\frac{\sqrt{2}}{x}+\sin(\pi x^2)", r"2(x-1)", False])  # the parser is slow on first use
    serve(_grade)
