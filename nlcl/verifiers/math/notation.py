"""One spelling for the many ways of writing the same mathematics, and exact plain numbers."""

import re
import unicodedata
from fractions import Fraction

_SYMBOLS = str.maketrans(
    {
        **dict.fromkeys("−–—‐‑", "-"),
        **dict.fromkeys("×·⋅∙", r"\times "),
        **{"÷": r"\div ", "⁄": "/", "±": r"\pm ", "√": r"\sqrt ", "∛": r"\sqrt[3]", "π": r"\pi "},
        **{"∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "∪": r"\cup "},
        **{"∈": r"\in ", "∅": r"\emptyset ", "º": "°", "θ": r"\theta ", "\u200b": ""},
    }
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\", r"\\newline "),  # first, so that its second backslash starts no command
        (r"(?<=\d)(?:,\s?\\!\s?|\{,\}|\\,|\\? )(?=\d{3}(?![\d/]))", ""),
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|\\!", ""),
        (r"\\[,;: ]|\\q?quad|~", " "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\(?:text(?:bf|it|rm|normal)|math(?:rm|bf|it)|mbox|text)\s*\{", r"\\text{"),
        (r"\\([lgn]e)q(?:slant)?(?![a-z])", r"\\\1"),
        (r"\\cdot(?!s)", r"\\times "),
        (r"\^\s?(?:\\circ|\{\s?\\circ\s?\})|\\degree", "°"),
        (r"\\%", "%"),
        (r"\\varnothing", r"\\emptyset"),
        (r"\\frac\s*(\d|\\[a-z]+)", r"\\frac{\1}"),
        (r"(\\frac\s*\{[^{}]*\})\s*(\w|\\pi)", r"\1{\2}"),
        (r"\\sqrt(\[\d\])?\s*(\d+|[a-z])", r"\\sqrt\1{\2}"),
        (r"\s+", " "),
    ]
]

DECIMAL = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)"
_SCIENTIFIC = re.compile(
    rf"({DECIMAL})(?:[eE]([-+]?\d{{1,3}})| ?(?:\\times|[*x]) ?10\^\{{?([-+]?\d{{1,3}})\}}?)?"
)
_REPEATING = re.compile(r"(\d*)\.(\d*) ?\\(?:overline|bar) ?\{?(\d+)\}?")
_PART = rf" ?(-?{DECIMAL}) ?"
_FRACTION = re.compile(rf"(?:(\d+) ?)?\\frac ?\{{{_PART}\}} ?\{{{_PART}\}}|(?:(\d+) )?{_PART}/{_PART}")


def tidy(text: str) -> str:
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda run: f"^{{{unicodedata.normalize('NFKC', run[0])}}}", text)
        text = re.sub("[¼-¾⅐-⅞]", lambda sign: rf"\frac{{{_vulgar(sign[0])}}}", text)
        text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.strip()


def _vulgar(sign: str) -> str:
    return unicodedata.normalize("NFKC", sign).replace("⁄", "}{")


def without_text_commands(text: str) -> str:
    return re.sub(r"\\text\{([^{}]*)\}", r" \1 ", text).strip()


def plain_number(text: str) -> Fraction | None:
    """The exact value of a tidy decimal, fraction, mixed number, repeating decimal or scientific number."""
    if text.isdecimal():
        return Fraction(int(text))
    sign = -1 if text.startswith("-") else 1
    text = text[1:].lstrip() if text.startswith(("-", "+")) else text
    if match := _SCIENTIFIC.fullmatch(text):
        return sign * decimal(match[1]) * Fraction(10) ** int(match[2] or match[3] or 0)
    if match := _FRACTION.fullmatch(text):
        whole, top, bottom = match.groups()[:3] if match[2] else match.groups()[3:]
        return sign * (int(whole or 0) + decimal(top) / decimal(bottom)) if decimal(bottom) else None
    if match := _REPEATING.fullmatch(text):
        whole, fixed, cycle = match.groups()
        digits = int(whole + fixed or 0) + Fraction(int(cycle), 10 ** len(cycle) - 1)
        return sign * digits / Fraction(10) ** len(fixed)
    return None


def decimal(text: str) -> Fraction:
    return Fraction(text.replace(",", ""))


def is_written_out(text: str) -> bool:
    """Whether a tidy number is digits or scientific notation, with nothing left to compute."""
    return bool(_SCIENTIFIC.fullmatch(text.lstrip("+- ")))
