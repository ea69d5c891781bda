"""What a workbook's cell means: the number that it stores, unless its format shows otherwise."""

from __future__ import annotations

import datetime
import operator
import re
import unicodedata
from functools import lru_cache

from .notation import Relation, relation_of

Cell = str | float

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|e[-+]|.', re.I | re.S)
_DIGITS = re.compile(r"[0#?@]|general", re.I)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *([-+.\de]+)\]", re.I)
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "=": "eq", "<>": "ne"}
_LIMIT = re.compile(r"[<>≤≥]|\d *\+|\b(U|ND)\b")


class Percent(float):
    """A fraction that is shown as a percentage."""


def as_formatted(value: object, style: str) -> Cell:
    """A cell of xlsx or xls, given its number format."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        text = "" if value is None else unicodedata.normalize("NFC", " ".join(str(value).split()))
        return text.removesuffix(" 00:00:00") if isinstance(value, datetime.date) else text
    if style in ("", "General"):
        return as_displayed(value, "")
    sections = _sections(style)
    signs = [value > 0 or (value == 0 and len(sections) < 3), value < 0]
    for k, (condition, before, digits, after) in enumerate(sections):  # noqa: B007
        if condition:
            if getattr(operator, _COMPARISONS[condition[1]])(value, float(condition[2])):
                break
        elif k > 1 or signs[k] or (k and sections[0][0]):
            break
    # The section for negative numbers writes its own sign, or a limit's in place of it.
    number = (abs(value) if k == 1 and not sections[0][0] else value) * (100 if "%" in after else 1)
    is_code = set(digits) == {"0"} and not (before or after) and number == int(number)
    text = f"{number:0{len(digits)}.0f}" if is_code else f"{number:.15g}" if digits else ""
    if text[-4:-3] == ".":  # which might pass for thousands
        text += "0"
    return as_displayed(value, f"{before}{text}{after}".strip())


@lru_cache(maxsize=256)
def _sections(style: str) -> list[tuple[re.Match[str] | None, str, str, str]]:
    """Each section's condition, the text before its digits, their pattern, and the text after."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(style):
        sections.append([]) if token == ";" else sections[-1].append(token)

    def text(tokens: list[str]) -> str:
        shown = (token for token in tokens if token[0] not in "_*[,.")  # spacing, colours, locales
        return "".join(token.strip('"').removeprefix("\\") for token in shown)

    parsed = []
    for tokens in sections[:3]:
        at = [k for k, token in enumerate(tokens) if _DIGITS.fullmatch(token)]
        start, stop = (at[0], at[-1] + 1) if at else (0, 0)
        digits = "".join(tokens[start:stop]).strip("?")  # alone, ? only leaves room
        condition = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
        parsed.append((condition, text(tokens[:start]), digits, text(tokens[stop:])))
    return parsed


def as_displayed(value: float, shown: str) -> Cell:
    """A stored number, or its text where that is a limit, a marker or a code."""
    if abs(value) >= 2**53 and isinstance(value, int):
        return str(value)
    if not shown or (value == 0 and not shown.strip("-\u2013—$£€ ")):
        return value
    bare = re.sub(r"(?<=[\d+]) *[a-zµμ/]+[23²³]?$", "", shown, flags=re.I)  # without a unit
    for text in (shown, bare):
        if relation_of(text) > Relation.EQUAL and not re.fullmatch(r"\d+-0\d+", text):
            return re.sub(r"(?<=[<>=≤≥]) +", "", text)
    if _LIMIT.search(shown) or re.fullmatch(r"0\d+|\D+", shown):
        return shown
    return Percent(value) if shown.endswith("%") else value
