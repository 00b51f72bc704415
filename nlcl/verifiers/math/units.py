"""Splits `54 \\text{ cm}^2` into its figure and its unit."""

import re

from nlcl.verifiers.math.notation import plain_number, without_text_commands

# The first spelling names the unit. Plurals in -s are found without being listed.
_SPELLINGS = (
    "% percent pct;° degree deg;rad radian;$ dollar usd;€ euro;£;¢ cent;"
    "mm millimeter millimetre;cm centimeter centimetre;m meter metre;km kilometer kilometre;"
    "in inch inches;ft foot feet;yd yard;mi mile;mg milligram;g gm gram;kg kilogram;lb pound;oz ounce;ton;"
    "ml milliliter millilitre;l liter litre;gal gallon;qt quart;pint;cup;"
    "ms millisecond;s sec second;min minute;h hr hour;day;week;month;yr year;am;pm"
)
_MEASURES = {word: names.split()[0] for names in _SPELLINGS.split(";") for word in names.split()}
_MEASURES |= {"mph": "mi / h", "kph": "km / h", "per": "/", "/": "/"}
_POWERS = {"square": "2", "sq": "2", "squared": "2", "cubic": "3", "cubed": "3", "2": "2", "3": "3"}
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}

NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
).split()
# Words that change or blur the figure before them, and so are no unit.
_NOT_UNITS = re.compile(
    rf"\b(?:{'|'.join([*NUMBER_WORDS, *_SCALES])}|(?:thir|for|fif|six|seven|eigh|nine)ty|half|halves"
    r"|(?:third|fourth|fifth|sixth|eighth|tenth|hundredth|thousandth)s?|or|not|no|maybe|perhaps|least|most"
    r"|plus|minus|factorial|wrong|incorrect|pi|sqrt|root|sin|cos|tan|log|ln|[a-df-kn-rt-z](?<!\ba))\b|^e$|^a$"
)
_CURRENCY = re.compile(r"(-?) ?\\?([$€£]) ?(.+)")
_BASE = re.compile(r"(-?[\dA-F.]*\d[\dA-F.]*)_ ?\{?(\d+)\}?")
_MARKED = re.compile(r"(.+?) ?((?:[%°¢€£]|\\text\{[^{}]*\})(?:\\text\{[^{}]*\}|[a-zA-Z/. ]|\^\{?[23]\}?)*)")
_BARE = re.compile(r"(.*?[\d}])( ?)([a-zA-Z](?:[a-zA-Z/. ']|\^\{?[23]\}?)*)")


def split_unit(text: str) -> tuple[str, str]:
    """The figure, and the unit's name: empty for none and for things counted, such as apples."""
    if match := _BASE.fullmatch(text):
        return match[1], "" if match[2] == "10" else f"base {match[2]}"
    currency = ""
    if match := _CURRENCY.fullmatch(text):
        text, currency = match[1] + match[3], match[2]
    figure, suffix = _split_suffix(text)
    words = re.findall(r"[a-z]+|[%°¢€£/23]", re.sub(r"°\s*[cf]\b", "°", suffix.lower().replace(".", "")))
    if words and words[0] in _SCALES:
        figure = rf"{figure}\times 10^{{{_SCALES[words.pop(0)]}}}"
    if _NOT_UNITS.search(" ".join(word for word in words if not _measure(word))) or re.search(
        r"(?<![\^{])\d", suffix
    ):
        return text, currency
    measures = [measure for word in words if (measure := _measure(word))]
    powers = [_POWERS[word] for word in words if word in _POWERS]
    if powers and not measures and len(words) == 1 and words[0] not in ("square", "sq"):
        return text, currency  # "5 squared" is not 5
    return figure, currency or " ".join(measures + powers if measures else [])


def _split_suffix(text: str) -> tuple[str, str]:
    if "°" in text and re.search("sin|cos|tan|cot|sec |csc", text):  # the degrees belong to the angle
        return text, ""
    if match := _MARKED.fullmatch(text):
        return match[1], without_text_commands(match[2])
    if (match := _BARE.fullmatch(text)) and plain_number(match[1]) is not None:
        word = re.split(r"[ /^]", match[3])[0].replace(".", "").lower()
        # Without \text, `5m` and `3 ab` are algebra, while `5 m`, `5cm` and `3 apples` are quantities.
        if (_measure(word) and (match[2] or len(word) > 1)) or (match[2] and len(word) > 2):
            return match[1], match[3]
    return text, ""


def _measure(word: str) -> str | None:
    return _MEASURES.get(word) or _MEASURES.get(word.removesuffix("s"))
