"""From a call's arrays to checked rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from ._arguments import (
    as_column,
    as_design,
    as_response,
    check_finite,
    column_names,
    response_shape,
)
from ._arrays import Floats, Indices
from ._labels import check_alignment, label_codes, row_index
from ._rows import check_support, ends_of, size_of
from .data import NUMBERS, WEIGHTS, ModelData, RandomTerm
from .errors import DataError, RowLabels
from .families import Family
from .response import Censored

if TYPE_CHECKING:
    import pandas as pd

ALL_MISSING = "Every row has a missing value, so there is nothing to fit."
_MOST_COEFFICIENTS = 12_000
_ENDS = {"truncation's lower end": -np.inf, "truncation's upper end": np.inf}


def read_data(family: Family, arguments: Mapping[str, object]) -> ModelData:
    """Check a call's arguments. Without a response, the rows are new ones."""
    given = {name: value for name, value in arguments.items() if value is not None}
    if "truncation" in given:
        ends = zip(_ENDS, ends_of(given["truncation"]), strict=True)
        given |= {name: end for name, end in ends if end is not None}
    data = _response_and_designs(family, given)
    _add_numeric_options(data, given)
    with data.labels.locating():
        _add_groupings(data, given)
    if given.get("missing") == "drop":
        data = _without_gaps(data)
    with data.labels.locating():
        for name in ("offset", *WEIGHTS):
            if (values := getattr(data, name)) is not None:
                check_finite(values, name, signed=name == "offset")
    return data


def row_labels(arguments: Mapping[str, object]) -> RowLabels:
    """The design's, unless a formula brings its own, which know the rows that it dropped."""
    return cast(RowLabels, arguments.get("labels") or RowLabels(row_index(arguments.get("X"))))


def dropped_note(count: int) -> str:
    return f"Rows dropped for missing values: {count:,}."


def _response_and_designs(family: Family, given: dict[str, object]) -> ModelData:
    y = as_response(given["y"]) if "y" in given else None
    keys = check_alignment(given | {"y": y} if isinstance(y, Censored) else given)
    n = None if y is None else response_shape(y)[-1]
    if n == 0:
        raise DataError("y has no rows, so there is nothing to fit.")
    X = as_design(given["X"], "X", n) if "X" in given else np.broadcast_to(1.0, (n or 0, 1))
    n = X.shape[0]
    if y is None:
        y = Censored._unchecked(np.broadcast_to(-np.inf, n), np.broadcast_to(np.inf, n))
    notes = tuple(cast(Sequence[str], given.get("notes", ())))
    if isinstance(y, Censored):
        check_support(family, y)
        notes += tuple(note for note in y.notes if note not in notes)
    data = ModelData(family, y, X, keys=keys, notes=notes)

    if "scale" in given:
        if family.scale_name is None:
            message = f"The {family.name} family has no scale to model: remove scale=."
            raise DataError(message, option="scale")
        data.scale = as_design(given["scale"], "scale", n)
    if (count := sum(data.shape)) > _MOST_COEFFICIENTS:
        raise DataError(
            f"The designs have {count:,} columns, past the limit of {_MOST_COEFFICIENTS:,}: the "
            "covariance is a dense matrix. Merge levels, use random effects, or fit each group "
            "with fit_many."
        )

    # A formula brings its own names and random terms.
    data.labels = row_labels(given)
    for names, design in ("mean_names", "X"), ("scale_names", "scale"):
        setattr(data, names, given.get(names) or column_names(given.get(design)))
    data.random = cast(tuple[RandomTerm, ...], given.get("random", ()))
    return data


def _add_numeric_options(data: ModelData, given: dict[str, object]) -> None:
    n = len(data)
    if (size := size_of(data.family, given)) is not None:
        data.size = as_column(size, str(data.family.size_keyword), n)
    for name in ("offset", *WEIGHTS):
        if name in given:
            setattr(data, name, as_column(given[name], name, n))
    if given.keys() & _ENDS:
        start, stop = (as_column(given.get(name, end), name, n) for name, end in _ENDS.items())
        data.truncation = start, stop


def _add_groupings(data: ModelData, given: dict[str, object]) -> None:
    def coded(name: str) -> tuple[pd.Index, Indices]:
        return label_codes(given[name], name, len(data), gaps=given.get("missing") == "drop")

    if "by" in given:
        data.keys, data.by = coded("by")
    if "strata" in given:
        data.strata = coded("strata")[1]
    if "cluster" in given:
        units, data.cluster = coded("cluster")
        if data.strata is not None:  # surveys number their units within each stratum
            data.cluster = np.where(data.cluster < 0, -1, data.strata * len(units) + data.cluster)
    elif data.strata is not None:  # each row was sampled by itself
        if data.freq_weights is not None:
            raise DataError(
                "With strata and freq_weights, say which rows were sampled together: cluster=.",
                option="cluster",
            )
        positions = data.labels.positions
        data.cluster = np.arange(len(data)) if positions is None else positions
    if "groups" in given:
        levels, codes = coded("groups")
        name = (column_names(given["groups"]) or ["groups"])[0]
        data.random += (RandomTerm(name, "groups", codes, levels),)


def _without_gaps(data: ModelData) -> ModelData:
    """Leave out rows with a NaN or no label. One in the response may be a hidden value."""
    gaps = np.zeros(len(data), bool)
    for design in (data.X, data.scale):
        if design is not None:
            gaps |= np.isnan(abs(design) @ np.ones(design.shape[1]))
    for values in data.numeric_options():
        if values.ndim == 1:
            gaps |= np.isnan(values)
    for codes in (data.cluster, data.strata, data.by, *(term.codes for term in data.random)):
        if codes is not None:
            gaps |= codes < 0
    if gaps.any():
        data = data.take(np.flatnonzero(~gaps))
        data.notes += (dropped_note(int(gaps.sum())),)
    if (responses := data.responses) is not None:
        _unweight_own_gaps(data, responses)
    return data


def _unweight_own_gaps(data: ModelData, responses: int) -> None:
    """In a batch, take the weight off each row where a fit's own options have a NaN."""
    gaps = np.zeros((responses, len(data)), bool)

    def filled(values: Floats, harmless: float) -> Floats:
        gaps[...] |= (gap := np.isnan(values))
        return np.where(gap, harmless, values) if gap.any() else values

    for name in NUMBERS:  # values that any response agrees with
        if (values := getattr(data, name)) is not None:
            most = name == "size" and data.family.bounded
            setattr(data, name, filled(values, 1e15 if most else 1))
    if data.truncation is not None:
        start, stop = data.truncation
        data.truncation = filled(start, -np.inf), filled(stop, np.inf)
    if gaps.any():
        weights = 1.0 if data.freq_weights is None else data.freq_weights
        data.freq_weights = np.where(gaps, 0, weights)
        data.notes += (f"Rows dropped from single fits for missing values: {gaps.sum():,}.",)
