"""Turns tokens into a tree, for the steps and logic verifiers. Model text is never run as code."""

from collections.abc import Sequence
from fractions import Fraction

Token = Fraction | str
Tree = Fraction | str | tuple["Tree", ...]  # a number, a name, or (operator, *operands)

MAX_TOKENS = 400
COMPARISONS = ("=", "!=", "<", "<=", ">", ">=")

_INFIX = {
    "<->": 1,
    "->": 2,
    "|": 3,
    "&": 4,
    **dict.fromkeys(COMPARISONS, 6),
    "+": 7,
    "-": 7,
    "*": 8,
    "/": 8,
    "^": 10,
}
_PREFIX = {"~": 5, "-": 9, "+": 9, "sqrt": 10}
_RIGHT_TO_LEFT = ("->", "^")


class FormulaError(ValueError):
    pass


def parse(tokens: Sequence[Token]) -> Tree:
    if not tokens:
        raise FormulaError("it is empty or not text")
    if len(tokens) > MAX_TOKENS:
        raise FormulaError(f"it has more than {MAX_TOKENS} symbols")
    rest = list(reversed(tokens))
    tree = _expression(rest, 0)
    if rest:
        raise FormulaError(f"'{rest[-1]}' is out of place")
    return tree


def leaves(tree: Tree) -> list[Token]:
    return [leaf for operand in tree[1:] for leaf in leaves(operand)] if isinstance(tree, tuple) else [tree]


def names(tree: Tree) -> set[str]:
    return {leaf for leaf in leaves(tree) if isinstance(leaf, str)}


def _is_name(token: Token) -> bool:
    return isinstance(token, str) and token.isidentifier() and token not in _PREFIX


def _expression(rest: list[Token], above: int) -> Tree:
    """Takes from `rest` an expression whose operators all bind tighter than `above`."""
    left = _operand(rest)
    compared: Tree | None = None
    while rest:
        is_implicit = rest[-1] in ("(", "sqrt") or _is_name(rest[-1])  # 2x and 2(x + 1)
        operator = "*" if is_implicit else str(rest[-1])
        power = _INFIX.get(operator, 0)
        if power <= above:
            break
        if not is_implicit:
            rest.pop()
        right = _expression(rest, power - (operator in _RIGHT_TO_LEFT))
        if operator in COMPARISONS and compared is not None:  # 0 < x < 1
            left = ("&", left, (operator, compared, right))
        else:
            left = (operator, left, right)
        compared = right if operator in COMPARISONS else None
    return left


def _operand(rest: list[Token]) -> Tree:
    if not rest:
        raise FormulaError("it ends too early")
    token = rest.pop()
    if isinstance(token, Fraction) or _is_name(token):
        return token
    if token in _PREFIX:
        return (token, _expression(rest, _PREFIX[token]))
    if token != "(":
        raise FormulaError(f"'{token}' is out of place")
    inner = _expression(rest, 0)
    if not rest or rest.pop() != ")":
        raise FormulaError("a bracket is not closed")
    return inner
