"""The `markers` option: what the user says that cells hide, and which cells those are."""

from __future__ import annotations

import copy
import re
import unicodedata
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from ..wording import marker_option, quoted
from .cells import Cells, Statements, float_type
from .notation import Relation, relation_of, tidy

End = float | str  # a number, or the name of a column
Meaning = tuple[End, End] | Literal["exact"] | None  # None: the value is missing
Given = tuple[End | None, End | None] | float | Literal["exact"] | None
Markers = Mapping[str, Given] | Mapping[float, Given] | Mapping[str | float, Given]

_MOST_FLAGS = 4  # after one number


def marker_key(text: str) -> str:
    """A marker without regard to case or spaces."""
    return _tidy_key(tidy([text])[0])


def _tidy_key(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).casefold().split())


def checked_markers(markers: Markers | None) -> dict[str, Meaning]:
    """The user's markers, keyed by text."""
    if markers is None:
        return {}
    if not isinstance(markers, Mapping):
        raise ValueError(
            f"markers must map text to a range, as in {marker_option({'Suppressed': (1, 9)})}."
        )
    checked: dict[str, Meaning] = {}
    spellings: dict[str, str] = {}
    for marker, value in markers.items():
        text = "" if pd.isna(marker) is True else str(marker)
        meaning = _checked_meaning(text, value)
        earlier = spellings.setdefault(marker_key(text), text)
        if checked.setdefault(earlier, meaning) != meaning:
            raise ValueError(
                f"The markers {quoted(earlier)} and {quoted(text)} differ only in case or "
                "spaces, so they cannot have different ranges."
            )
    return checked


def _checked_meaning(text: str, value: Given) -> Meaning:
    if value is None or (isinstance(value, str) and value == "exact"):
        return value
    try:
        low, high = (
            (float(value),) * 2 if isinstance(value, int | float | str | np.number) else value
        )
        ends = _end(low, -np.inf), _end(high, np.inf)
    except (TypeError, ValueError):
        ends = np.nan, np.nan
    least = -np.inf if isinstance(ends[0], str) else ends[0]
    most = np.inf if isinstance(ends[1], str) else ends[1]
    if not (least <= most and least < np.inf and most > -np.inf):
        raise ValueError(
            f"The marker {quoted(text)} is mapped to {value!r}, which is no range. Give its "
            f"lower and then its upper end, as in {marker_option({text: (1, 9)})}, or "
            f"{marker_option({text: None})} if the value is missing."
        )
    return ends


def _end(end: End | None, unbounded: float) -> End:
    if isinstance(end, str) and not re.fullmatch(r"[-+]?(inf|\d+\.?\d*)", end):
        return end
    return unbounded if end is None else float(end)


def marker_columns(markers: Markers | None, marker_column: str | None) -> list[str]:
    """The columns, beside the response, that reading it needs."""
    ranges = (ends for ends in checked_markers(markers).values() if isinstance(ends, tuple))
    limits = [end for ends in ranges for end in ends if isinstance(end, str)]
    return list(dict.fromkeys(limits if marker_column is None else [marker_column, *limits]))


class Declared:
    """The user's markers as arrays. A last element, at position -1, stands for no marker."""

    def __init__(self, markers: Markers | None) -> None:
        self.meanings = checked_markers(markers)
        self.positions = {marker_key(text): k for k, text in enumerate(self.meanings)}
        meanings = [*self.meanings.values(), unbounded := (-np.inf, np.inf)]
        self.exact = np.array([meaning == "exact" for meaning in meanings])
        self.missing = np.array([meaning is None for meaning in meanings])
        ranges = [meaning if isinstance(meaning, tuple) else unbounded for meaning in meanings]
        ends = [[np.nan if isinstance(end, str) else end for end in pair] for pair in ranges]
        self.lower, self.upper = np.array(ends).T  # NaN where an end names a column

    def match(
        self, cells: Cells, decimal: str | None = None, *, counts: bool = False
    ) -> tuple[np.ndarray, Statements, str]:
        """Each distinct cell's marker or -1, what it says without flags, and the decimal mark."""
        marker = np.full(len(cells.values), -1, np.min_scalar_type(-100 - len(self.meanings)))
        if "" in self.positions:
            marker[cells.blank] = self.positions[""]
        if cells.codes is not None and self.meanings:
            spelled, unread = cells.texts != "", cells.texts != ""
            for form, slots in cells.forms:  # spares a million numbers the comparison
                spelled[slots] = form.ambiguous or form.padded or form.relation != Relation.EQUAL
                unread[slots] = False
            marker[spelled] = [self.positions.get(_tidy_key(t), -1) for t in cells.texts[spelled]]
            cells = self._without_flags(cells, np.flatnonzero(unread & (marker < 0)), marker)
        decimal = decimal or cells.decimal_mark(counts, settled=marker >= 0)
        said = cells.read(decimal)
        self._match_values(cells, said, decimal, marker)
        return marker, said, decimal

    def _without_flags(self, cells: Cells, slots: np.ndarray, marker: np.ndarray) -> Cells:
        """Read '131 e' and '16.6 (e)' as numbers, and put the marker e in `marker`.

        A marker with a fixed range is never a flag: 120* is not the 1 to 9 that * alone stands for.
        """
        is_flag = self.exact | self.missing | np.isnan(self.lower) | np.isnan(self.upper)
        flags = [key for key, k in self.positions.items() if key and is_flag[k]]
        flags = sorted((key for key in flags if not relation_of(key)), key=len, reverse=True)
        if not (flags and slots.size):
            return cells
        spelled = "|".join(r"\s*".join(map(re.escape, key)) for key in flags)
        last_flag = re.compile(rf"[\s,]*(?:({spelled})|[(\[]\s*({spelled})\s*[)\]])$", re.I)
        bare = copy.copy(cells)  # whose messages still show the cells as they are
        bare.texts = cells.texts.copy()
        del bare.forms
        for slot in slots.tolist():
            text, found = cells.texts[slot], []
            for _ in range(_MOST_FLAGS):
                flag = last_flag.search(text, max(0, len(text) - 200))
                if not flag or (text and _tidy_key(text) in self.positions):
                    break
                text = text[: flag.start()]
                found.append(self.positions.get(_tidy_key(flag[1] or flag[2]), -1))
            own = self.positions.get(_tidy_key(text), -1)
            if text and min(found, default=-1) >= 0 and (own >= 0 or relation_of(text)):
                bare.texts[slot] = text
                marker[slot] = next((k for k in [*found, own] if not self.exact[k]), -1)
        return bare

    def _match_values(
        self, cells: Cells, said: Statements, decimal: str, marker: np.ndarray
    ) -> None:
        """Add to `marker` the cells that say what a marker says: 10.0 for '10'."""
        for k, text in enumerate(self.meanings):
            if not relation_of(text):
                continue
            own = Cells(pd.Series([text], dtype=object))
            thousands = own.where("ambiguous")[0] and text.endswith(f"{decimal}000")
            if cells.codes is not None and (thousands or own.where("padded")[0]):
                continue  # '1.000' and '01' are spellings, which say nothing of the cell '1'
            (relation,), (first,), (second,) = own.read(next(iter(own.proven_marks()), decimal))
            same = (said.relation == relation) & (relation != Relation.NOTHING) & (marker < 0)
            same &= said.first == float_type(cells.column.dtype)(first)
            marker[same & (said.second == second) if relation == Relation.BETWEEN else same] = k
