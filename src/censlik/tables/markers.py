"""The `markers` option: what the user says that cells hide, and which cells those are."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..wording import marker_option, quoted
from .cells import Cells, Statements
from .notation import Relation, relation_of, tidy

Range = tuple[float, float]


def marker_key(text: str) -> str:
    """A marker without regard to case or spaces."""
    return _tidy_key(tidy([text])[0])


def _tidy_key(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).casefold().split())


def checked_markers(markers: Mapping[Any, Any] | None) -> dict[str, Range | None]:
    """The user's markers, keyed by text, each with a valid range or None."""
    if markers is None:
        return {}
    if not isinstance(markers, Mapping):
        raise ValueError(
            f"markers must map text to a range, as in {marker_option({'Suppressed': (1, 9)})}."
        )
    checked: dict[str, Range | None] = {}
    spellings: dict[str, str] = {}
    for marker, value in markers.items():
        text = "" if pd.isna(marker) is True else str(marker)
        ends = None if value is None else _checked_range(text, value)
        earlier = spellings.setdefault(marker_key(text), text)
        if checked.setdefault(earlier, ends) != ends:
            raise ValueError(
                f"The markers {quoted(earlier)} and {quoted(text)} differ only in case or "
                "spaces, so they cannot have different ranges."
            )
    return checked


def _checked_range(text: str, value: Any) -> Range:
    try:
        low, high = (value, value) if isinstance(value, Real | str) else value
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        low = high = np.nan
    if not (low <= high and low < np.inf and high > -np.inf):
        raise ValueError(
            f"The marker {quoted(text)} is mapped to {value!r}, which is no range. Give its "
            f"lower and then its upper end, as in {marker_option({text: (1, 9)})}, or "
            f"{marker_option({text: None})} if the value is missing."
        )
    return low, high


def match_texts(cells: Cells, given: Mapping[str, Any]) -> np.ndarray:
    """For each distinct cell, which given marker is spelled like it, or -1."""
    matches = np.full(len(cells.values), -1, np.int32)
    keys = {marker_key(text): k for k, text in enumerate(given)}
    if "" in keys:
        matches[cells.blank] = keys[""]
    if cells.codes is not None and keys:
        candidates = cells.texts != ""
        lengths = {len(key) for key in keys if any(map(str.isdigit, key))}
        for form, slots in cells.forms:  # spares a million numbers the comparison
            candidates[slots] = len(marker_key(cells.texts[slots[0]])) in lengths and (
                form.ambiguous or form.padded or form.relation != Relation.EQUAL
            )
        slots = np.flatnonzero(candidates)
        matches[slots] = [keys.get(_tidy_key(text), -1) for text in cells.texts[slots]]
    return matches


def match_values(
    cells: Cells, said: Statements, given: Mapping[str, Any], decimal: str, matches: np.ndarray
) -> None:
    """Add to `matches` the cells that say what a given marker says: 10.0 for '10'."""
    for k, text in enumerate(given):
        if relation_of(text) == Relation.NOTHING:
            continue
        marker = Cells(pd.Series([text], dtype=object))
        thousands = marker.where("ambiguous")[0] and text.endswith(f"{decimal}000")
        if cells.codes is not None and (thousands or marker.where("padded")[0]):
            continue  # '1.000' and '01' are spellings, which say nothing of the cell '1'
        (relation,), (first,), (second,) = marker.read(next(iter(marker.proven_marks()), decimal))
        if relation != Relation.NOTHING:
            stored = cells.float_type(first)
            same = (matches < 0) & (said.relation == relation) & (said.first == stored)
            matches[same & (said.second == second) if relation == Relation.BETWEEN else same] = k
