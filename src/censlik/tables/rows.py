"""Where rows stand in the data as given."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..wording import listing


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

    describe = name

    @contextmanager
    def locating(self) -> Iterator[None]:
        yield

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
