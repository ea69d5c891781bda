"""Tables for a terminal and for Jupyter. Whatever users wrote stays text in both."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from html import escape
from typing import TypeAlias, TypeVar

T = TypeVar("T")

_Lines: TypeAlias = Sequence[str]
_Parts: TypeAlias = tuple[_Lines, _Lines, _Lines, Sequence[_Lines], _Lines]


class Report(str):
    """Lines, a table and notes. It is a string, which Jupyter shows as HTML."""

    _parts: _Parts

    def __new__(
        cls,
        title: Sequence[str],
        header: Sequence[str],
        labels: Sequence[str],
        cells: Sequence[Sequence[str]],
        notes: Sequence[str] = (),
    ) -> Report:
        title, header, labels, notes = (
            [*map(printable, x)] for x in (title, header, labels, notes)
        )
        rows = [header, *cells]
        widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
        indent = max(map(_width, labels), default=0)
        table = [
            (label + " " * (indent - _width(label)) + "".join(map(str.rjust, row, widths))).rstrip()
            for label, row in zip(["", *labels], rows, strict=True)
        ]
        sections = ("\n".join(lines) for lines in (title, table, notes) if lines)
        report = super().__new__(cls, "\n\n".join(sections))
        report._parts = title, header, labels, cells, notes
        return report

    def __getnewargs__(self) -> _Parts:  # type: ignore[override]
        return self._parts

    def __repr__(self) -> str:
        return str.__str__(self)

    def _repr_html_(self) -> str:
        title, header, labels, cells, notes = self._parts

        def tagged(tag: str, texts: Sequence[str], style: str = "") -> str:
            return "".join(f"<{tag}{style}>{escape(text)}</{tag}>" for text in texts)

        def paragraph(lines: Sequence[str]) -> str:
            return f"<p>{'<br>'.join(map(escape, lines))}</p>" if lines else ""

        left = ' style="text-align: left"'
        body = "".join(
            f"<tr>{tagged('th', [label], left)}{tagged('td', row)}</tr>"
            for label, row in zip(labels, cells, strict=True)
        )
        # Those classes keep MathJax from typesetting a label such as "$5 to $10".
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{paragraph(title)}<table><thead><tr>'
            f"{tagged('th', ['', *header])}</tr></thead><tbody>{body}</tbody></table>"
            f"{paragraph(notes)}</div>"
        )


class Printable:
    """A result that shows itself by its summary."""

    def summary(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def printable(text: str) -> str:
    """With control characters spelled out, so that a label cannot steer a terminal."""
    if text.isprintable():
        return text
    kept = (c.isprintable() or unicodedata.category(c) == "Zs" for c in text)
    return "".join(c if keep else ascii(c)[1:-1] for c, keep in zip(text, kept, strict=True))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in spacing)


def number(value: float) -> str:
    """Five significant digits; a blank for NaN."""
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if 99999.5 <= abs(value) < 1e10 else f"{value:.5g}"


def in_reading_order(levels: list[T]) -> list[T]:
    """Ages such as "5-14" before "15-24", unless the levels have an order of their own."""
    numbers = {level: [*map(int, re.findall(r"\d{1,18}", str(level)))] for level in levels}
    texts = all(isinstance(level, str) for level in levels)
    if texts and levels == sorted(levels, key=str) and all(numbers.values()):
        return sorted(levels, key=numbers.__getitem__)
    return levels


def percent(level: float) -> list[str]:
    """The headings of an interval's ends."""
    return [f"{50 * (1 + sign * level):.6g}%" for sign in (-1, 1)]
