"""The `markers` option: what the user says that cells hide, and which cells those are."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ..wording import marker_option, quoted
from .cells import Cells, Statements
from .notation import Relation, relation_of, tidy

End = float | str  # a number, or the name of a column
Meaning = tuple[End, End] | Literal["exact"] | None  # None: the value is missing
Given = tuple[End | None, End | None] | float | Literal["exact"] | None
Markers = Mapping[str, Given] | Mapping[float, Given] | Mapping[str | float, Given]

_MOST_FLAGS = 4  # after one number


class Matched(NamedTuple):
    """A column's distinct cells, read with the user's markers."""

    marker: np.ndarray  # the position of the marker that replaces each, or -1
    said: Statements  # without any flags
    decimal: str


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


def limit_columns(meaning: Meaning) -> list[str]:
    return [end for end in meaning if isinstance(end, str)] if isinstance(meaning, tuple) else []


def marker_columns(markers: Markers | None, marker_column: str | None) -> list[str]:
    """The columns, beside the response, that reading it needs."""
    limits = [name for ends in checked_markers(markers).values() for name in limit_columns(ends)]
    return list(dict.fromkeys(limits if marker_column is None else [marker_column, *limits]))


def match_markers(
    cells: Cells,
    given: Mapping[str, Meaning],
    decimal: str | None = None,
    *,
    counts: bool = False,
    coded: bool = True,
) -> Matched:
    """Find the cells that are markers, and read the others. This takes flags off `cells`.

    Unless `coded`, a cell that is a number is no marker.
    """
    marker = _match_texts(cells, given)
    _strip_flags(cells, given, marker)
    decimal = decimal or cells.decimal_mark(counts=counts, settled=marker >= 0)
    said = cells.read(decimal)
    _match_values(cells, said, given, decimal, marker)
    if not coded:
        marker[
            np.isin(
                marker, [k for k, text in enumerate(given) if relation_of(text) == Relation.EQUAL]
            )
        ] = -1
    return Matched(marker, said, decimal)


def _match_texts(cells: Cells, given: Mapping[str, Meaning]) -> np.ndarray:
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


def _strip_flags(cells: Cells, given: Mapping[str, Meaning], matches: np.ndarray) -> None:
    """Read '131 e' and '16.6 (e)' as numbers with the marker e beside them.

    A marker with a fixed range is never a flag: 120* is not the 1 to 9 that * alone stands for.
    """
    meanings = list(given.values())
    flags = {
        marker_key(text): k
        for k, (text, meaning) in enumerate(given.items())
        if marker_key(text)
        and relation_of(text) == Relation.NOTHING
        and (meaning in ("exact", None) or limit_columns(meaning))
    }
    if cells.codes is None or not flags:
        return
    spelled = "|".join(r"\s*".join(map(re.escape, key)) for key in sorted(flags, key=len)[::-1])
    last_flag = re.compile(rf"[\s,]*(?:({spelled})|[(\[]\s*({spelled})\s*[)\]])$", re.I)
    keys = {marker_key(text): k for k, text in enumerate(given)}
    unread = (matches < 0) & (cells.texts != "")
    for _, slots in cells.forms:
        unread[slots] = False
    bare = {}
    for slot in np.flatnonzero(unread).tolist():
        text = cells.texts[slot]
        found: list[int] = []
        while len(found) < _MOST_FLAGS and (
            flag := last_flag.search(text, max(0, len(text) - 200))
        ):
            text = text[: flag.start()]
            found.append(flags.get(_tidy_key(flag[1] or flag[2]), -1))
            if text and _tidy_key(text) in keys:
                found.append(keys[_tidy_key(text)])
                break
        if found and min(found) >= 0 and text and (_tidy_key(text) in keys or relation_of(text)):
            bare[slot] = text
            matches[slot] = next((k for k in found if meanings[k] != "exact"), -1)
    if bare:
        cells.rewrite(bare)


def _match_values(
    cells: Cells, said: Statements, given: Mapping[str, Meaning], decimal: str, matches: np.ndarray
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
