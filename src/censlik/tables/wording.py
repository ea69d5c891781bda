"""How messages name rows and options, in Python and on the command line."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

on_command_line = ContextVar("on_command_line", default=False)


@contextmanager
def command_line_wording() -> Iterator[None]:
    """Within this, messages spell options as flags."""
    token = on_command_line.set(True)
    try:
        yield
    finally:
        on_command_line.reset(token)


def quoted(text: Any, limit: int = 60) -> str:
    """A cell or name in quotes, cut short and with control characters escaped."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[str], limit: int = 8, total: int | None = None) -> str:
    """The first few items, and how many are left out."""
    items = list(items)
    rest = (len(items) if total is None else total) - min(limit, len(items))
    return ", ".join(items[:limit]) + (f" and {rest:,} more" if rest > 0 else "")


def option(name: str, value: Any) -> str:
    """An option as the user would type it."""
    if on_command_line.get():
        return f"--{name.replace('_', '-')} {shlex.quote(str(value))}"
    return f"{name}={json.dumps(value, ensure_ascii=False)}"


def truncation_option(least: int) -> str:
    return f"--truncation {least}-inf" if on_command_line.get() else f"truncation=({least}, np.inf)"


def marker_option(markers: Mapping[str, tuple[Any, Any] | None]) -> str:
    """The `markers` option as the user would type it."""
    if on_command_line.get():
        return " ".join(
            option("marker", f"{text}={'missing' if ends is None else '{}-{}'.format(*ends)}")
            for text, ends in markers.items()
        )
    entries = (
        json.dumps(text, ensure_ascii=False)
        + (": None" if ends is None else ": ({}, {})".format(*ends))
        for text, ends in markers.items()
    )
    return "markers={" + ", ".join(entries) + "}"


@dataclass(frozen=True)
class Rows:
    """Where the rows at hand stand in the data as the user gave it."""

    index: pd.Index | None = None  # of the data as given
    start: int = 0  # rows in earlier partitions
    dropped: np.ndarray | None = None  # sorted positions of the rows left out
    positions: np.ndarray | None = None  # of the rows at hand, where they are a sample

    def name(self, rows: Any) -> str:
        """'rows 3, 5', with their labels in the index where those are other than 3 and 5."""
        total, at = np.size(rows), self._given(rows)
        text = ("row " if total == 1 else "rows ") + listing(map(str, at + self.start), 5, total)
        if self.index is not None and (labels := self.index[at].tolist()) != at.tolist():
            text += f" ({self.index.name or 'index'} {', '.join(map(str, labels))})"
        return text

    def at(self, positions: np.ndarray) -> Rows:
        """A sample of these rows."""
        within = positions if self.positions is None else self.positions[positions]
        return replace(self, positions=within)

    def _given(self, rows: Any) -> np.ndarray:
        at = np.atleast_1d(rows)[:5]
        if self.positions is not None:
            at = self.positions[at]
        if self.dropped is not None:
            at = at + np.searchsorted(self.dropped - np.arange(len(self.dropped)), at, "right")
        return at

    @contextmanager
    def renumbering(self, count: int) -> Iterator[None]:
        """Make errors that name one of `count` rows by position point into the data as given."""

        def renamed(match: re.Match[str]) -> str:
            return self.name(int(match[1])) if int(match[1]) < count else match[0]

        try:
            yield
        except ValueError as error:
            if self.dropped is not None and 0 <= getattr(error, "row", -1) < count:
                error.row = self._given(error.row).item()  # type: ignore[attr-defined]
            if error.args and isinstance(error.args[0], str):
                error.args = (re.sub(r"\brow (\d+)\b", renamed, error.args[0]), *error.args[1:])
            raise
