"""The grammar of numbers and ranges as people write them: 347,131  1.234,5  <5  10+  1 to 9."""

from __future__ import annotations

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._arrays import Floats


class Relation(IntEnum):
    """What a cell says of its value."""

    NOTHING = 0
    EQUAL = 1
    BELOW = 2
    AT_MOST = 3
    ABOVE = 4
    AT_LEAST = 5
    BETWEEN = 6


class Form(NamedTuple):
    """How to read every cell of one shape."""

    relation: Relation
    spans: tuple[slice, ...]  # where its numbers stand
    marks: str  # the decimal marks under which it can be read
    ambiguous: bool  # its value depends on which: 1.234
    plain: bool  # digits alone
    signs: str  # what stands between its outer digits, sign and exponent: "." in -1.5e3
    padded: bool  # a code with leading zeros
    percent: bool

    @property
    def is_number(self) -> bool:
        return self.relation == Relation.EQUAL and not self.percent


def _number_pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = (
        rf"\d+|[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?: \d{{3}})+|(?:'\d{{3}})+)"
        rf"|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # lakhs and crores
    )
    return re.compile(rf"[-+]?(?:(?:{whole})(?:{mark}\d*)?|{mark}\d+)(?:e[-+]?\d+)?", re.ASCII)


_NUMBER = {".": _number_pattern(r"\.", ","), ",": _number_pattern(",", r"\.")}
_N = r"([-+]?[.,]?\d(?:[\d.,']| (?=\d))*(?:e[-+]?\d+)?)(?: ?%)?"
# What laboratories write beside a limit. Any other word may be a unit, or make a label: < 1 year.
_UNDETECTED = r"(?:n\.?d\.?|uj?|j|[bm]?dl|b?lo[dq]|m?rl)"
_PHRASES = [
    (relation, re.compile(pattern, re.ASCII))
    for relation, pattern in (
        (Relation.EQUAL, _N),
        (Relation.BELOW, rf"(?:n *<|<|lt|less than|fewer than|under|below) *{_N}"),
        (Relation.BELOW, rf"{_UNDETECTED} *< *{_N}"),
        (Relation.BELOW, rf"{_UNDETECTED} *\( *<? *{_N} *\)"),
        (Relation.BELOW, rf"< *{_N} *\(?{_UNDETECTED}\)?"),
        (Relation.AT_MOST, rf"(?:(?:n *)?(?:<=|=<)|le|lte|at most) *{_N}"),
        (Relation.AT_MOST, rf"{_N} *(?:or|and) (?:fewer|less|under|below)"),
        (Relation.ABOVE, rf"(?:n *>|>|gt|more than|greater than|over|above) *{_N}"),
        (Relation.AT_LEAST, rf"(?:n *>=|>=|ge|gte|at least) *{_N}"),
        (Relation.AT_LEAST, rf"{_N} *(?:\+|(?:or|and) (?:more|over|above|greater))"),
        (Relation.BETWEEN, rf"{_N} *(?:-|to) *{_N}"),
    )
]
_LONGEST = 400  # characters in a cell that could be a number
_EXACT_DIGITS = 15  # a float holds them all, so one division rounds correctly
_END = "\0"

# Not NFKC, which would turn a footnoted 12² into 122.
_ASCII_TWINS = {
    **{chr(0xFF00 + offset): chr(0x20 + offset) for offset in range(1, 0x5F)},
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u2264\u2266\u2a7d", "<="),
    **dict.fromkeys("\u2265\u2267\u2a7e", ">="),
    **dict.fromkeys("\u200b\ufeff", ""),
    "\u2019": "'",
}


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")


def tidy(texts: list[str]) -> list[str]:
    """Texts without padding, and with typographic signs, spaces and digits as ASCII."""
    joined = "".join(texts)
    if _END in joined:
        texts = [text.replace(_END, " ") for text in texts]
    if not joined.isascii():
        joined = _END.join(texts)
        for sign, twin in _ASCII_TWINS.items():
            joined = joined.replace(sign, twin)
        texts = joined.split(_END)
    return list(map(str.strip, texts))


def shapes_of(texts: list[str]) -> list[bytes]:
    """Tidy texts with 9 for each digit but a leading 0, so that a million cells make a few."""
    if not texts:
        return []
    text = np.frombuffer((_END + _END.join(texts)).encode("ascii", "replace").lower(), np.uint8)
    digit = text - ord("0") < 10
    inside = (digit | (text == ord(".")) | (text == ord(",")))[:-1]
    masked = digit[1:] & (inside | (text[1:] != ord("0")))
    return np.maximum(text[1:], masked * np.uint8(ord("9"))).tobytes().split(_END.encode())


@lru_cache(maxsize=1024)
def form_of(shape: bytes) -> Form | None:
    """How cells of this shape read, or None if they state no number."""
    if len(shape) > _LONGEST:
        return None
    text = shape.decode()
    if text.lstrip("+-") in ("inf", "infinity") and text[1] not in "+-":
        return Form(Relation.EQUAL, (slice(0, len(text)),), ".,", False, False, text, False, False)
    if "9" not in text and "0" not in text:
        return None
    for relation, phrase in _PHRASES:
        if match := phrase.fullmatch(text):
            numbers = match.groups()
            marks = "".join(m for m in ".," if all(map(_NUMBER[m].fullmatch, numbers)))
            if not marks:
                return None
            spans = tuple(slice(*match.span(i + 1)) for i in range(len(numbers)))
            ambiguous = len(marks) == 2 and any(sign in "".join(numbers) for sign in ".,")
            signs = text.strip("0123456789e+-")
            padded = relation == Relation.EQUAL and text[0] == "0" and text[1:2].isdigit()
            percent = "%" in text
            return Form(relation, spans, marks, ambiguous, text.isdigit(), signs, padded, percent)
    return None


def to_numbers(texts: list[str], span: slice, decimal: str) -> Floats:
    """The number that stands at `span` in each of some texts of one shape."""
    number = texts[0][span]
    digits = [span.indices(len(texts[0]))[0] + k for k, c in enumerate(number) if c.isdigit()]
    if len(digits) > _EXACT_DIGITS or any(map(str.isalpha, number)):
        plain = str.maketrans(decimal, ".", " '" + ".,".replace(decimal, ""))
        numbers = _END.join([text[span] for text in texts]).translate(plain).split(_END)
        return np.fromiter(map(float, numbers), np.float64, len(texts))
    chars = np.frombuffer("".join(texts).encode(), np.uint8).reshape(len(texts), -1)
    values = np.zeros(len(texts))
    for column in digits:
        values *= 10
        values += chars[:, column] - ord("0")
    places = sum(map(str.isdigit, number.partition(decimal)[2]))
    return values / (-(10.0**places) if number[0] == "-" else 10.0**places)


def forms_of(texts: list[str]) -> list[Form | None]:
    """How each of the texts, blanks aside, is written."""
    return [form_of(shape) for shape in shapes_of(tidy(texts)) if shape]


@lru_cache(maxsize=1024)
def relation_of(text: str) -> Relation:
    """What one cell says."""
    form = form_of(shapes_of(tidy([text]))[0])
    return Relation.NOTHING if form is None else form.relation


def flag_of(text: str) -> str | None:
    """What follows the number in a cell such as '131 e' or '16.6 (Unreliable)'."""
    match = re.fullmatch(r"(.{0,30}[0-9%]) *([^0-9.,%][^0-9]{0,30})", text)
    return match[2].strip() if match and relation_of(match[1]) and not relation_of(text) else None
