"""Columns of text as numbers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Floats
from ..errors import RowLabels
from .cells import Cells
from .markers import Markers, checked_markers, match_markers
from .notation import Relation, relation_of


class Numbers(NamedTuple):
    """The numbers in a column, and what stands in their place."""

    values: Floats  # NaN where a cell is no number
    blank: np.ndarray
    declared: np.ndarray  # rows whose text is a marker mapped to None
    strays: tuple[str, ...]  # the other texts, commonest first
    is_code: bool  # some cell has a leading zero
    decimal: str


def read_numbers(
    column: pd.Series,
    *,
    markers: Markers | None = None,
    decimal: str | None = None,
    labels: RowLabels | None = None,
) -> Numbers:
    """A column other than the response, in which markers can only be flags or missing values."""
    given = {
        text: meaning
        for text, meaning in checked_markers(markers).items()
        if meaning in (None, "exact") and relation_of(text) != Relation.EQUAL
    }
    cells = Cells(column, labels)
    marker, said, decimal = match_markers(cells, given, decimal)
    declared = np.array([*(meaning is None for meaning in given.values()), False])[marker]
    is_number = (said.relation == Relation.EQUAL) & ~cells.where("percent") & ~declared
    strays = np.flatnonzero(~(is_number | declared | cells.blank))
    if strays.size:
        strays = strays[np.argsort(-cells.counts[strays], kind="stable")]
    return Numbers(
        cells.spread(np.where(is_number, said.first, np.nan)),
        cells.spread(cells.blank),
        cells.spread(declared),
        tuple(map(cells.text, strays)),
        bool((cells.where("padded") & cells.where("plain")).any()),
        decimal,
    )
