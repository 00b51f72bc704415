"""Reads a formula in ASCII, Unicode, LaTeX or words."""

import re
from fractions import Fraction
from itertools import pairwise

from nlcl.verifiers.steps.formulas import FormulaError, Token, Tree, parse

MAX_CHARS = 2000

_SPELLINGS = r"""
    <-> <=> ↔ ⇔ iff \iff \leftrightarrow \Leftrightarrow
    -> => ==> → ⇒ implies \implies \to \rightarrow \Rightarrow
    | || ∨ or \/ \lor \vee
    & && ∧ and /\ \land \wedge
    ~ ! ¬ not \neg \lnot
    = ==
    != ≠ \ne \neq
    <= ≤ \le \leq
    >= ≥ \ge \geq
    * × · \cdot \times
    - −
    ( [
    ) ]
    true ⊤ \top
    false ⊥ \bot
"""
_CANONICAL = {word: line.split()[0] for line in _SPELLINGS.splitlines() for word in line.split()}
_SIGNS = sorted((word for word in _CANONICAL if not word[-1].isalpha()), key=len, reverse=True)
_TOKEN = re.compile(rf"(\d*\.\d+|\d+)|({'|'.join(map(re.escape, _SIGNS))}|\\?[^\W\d]\w*|\S)")
_LEAD_IN = re.compile(
    r"^\s*(?:(?:step )?\d+[.):]\s+)?(?:(?:therefore|thus|hence|so|answer)\b[,:]?\s|∴)?", re.I
)


def read(text: str) -> Tree:
    """Allows a line number, a "therefore" and a closing `# remark` around the formula."""
    if len(text) > MAX_CHARS:
        raise FormulaError(f"it has more than {MAX_CHARS} characters")
    text = re.sub(r"[$`]|\\[\[\]()]", "", _LEAD_IN.sub("", text).partition("#")[0]).strip().removesuffix(".")
    tokens: list[Token] = [
        Fraction(number) if number else _CANONICAL.get(word) or _CANONICAL.get(word.lower(), word)
        for number, word in _TOKEN.findall(text)
    ]
    if any(str(first).isidentifier() and str(second).isidentifier() for first, second in pairwise(tokens)):
        raise FormulaError("it is prose, not a formula")
    return parse(tokens)
