"""The rows that a result is asked about: those fitted, a new design, or a new table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._arguments import column_names
from .._arrays import Shaped, as_floats
from .._labels import axis_labels, common_labels
from .._reading import read_data
from ..data import WEIGHTS, ModelData, RandomTerm
from ..errors import DataError, RowLabels
from .record import Record

if TYPE_CHECKING:
    import pandas as pd


NewRows: TypeAlias = "ArrayLike | Shaped | Mapping[str, object] | None"  # a design or a table

_OPTIONS = (
    "limits",
    "hidden",
    "offset",
    "trials",
    "exposure",
    "replicates",
    "truncation",
    "scale",
    "groups",
)
_KEPT = ("X", "scale", "offset", "truncation", "labels", "random", *WEIGHTS)


def row_options(arguments: Mapping[str, object]) -> dict[str, object]:
    """Those of a call's arguments that describe its rows, and were given."""
    return {name: arguments[name] for name in _OPTIONS if arguments.get(name) is not None}


def rows_asked(
    record: Record,
    new: object,
    options: Mapping[str, object],
    *,
    effects: str = "fitted",
    sized: bool = True,
    windowed: bool = True,
) -> ModelData:
    """The fitted rows or `new` ones, with `options` in place of what the fit or table has.

    Without `sized` or `windowed`, new rows may lack N or a truncation window.
    """
    if isinstance(new, str):
        raise TypeError(f"The first argument is new data. Write kind={new!r}.")
    family, size = record.family, record.family.size_keyword
    given = _checked_options(record, options)
    if new is None:
        rows = record.rows("With no new data, this")
        if not given:
            return rows
        known = {name: getattr(rows, name) for name in _KEPT} | {str(size): rows.size}
    else:
        wanted = ("offset", size if sized else None, "truncation" if windowed else None)
        needed = [name for name in wanted if name and name not in given]
        known = _new_rows(record, new, needed, effects)
        known |= {name: _common(record, name) for name in needed if name not in known}
    if "scale" in given:
        labels = [name.partition(":")[2] or "Intercept" for name in record.names[record.p :]]
        given["scale"] = _design(given["scale"], "scale", labels, by_name=False)
    elif record.modelled_scale and known.get("scale") is None:
        raise ValueError("The fit has a design for its scale. Give that of the new rows as scale=.")
    rows = read_data(family, known | given)
    check_order(rows, given)
    if "groups" in given:
        rows.random = (_matched(rows.random[-1], record.terms[0]),)
    elif new is not None and record.formula is None and record.terms:
        if effects == "fitted":
            raise ValueError(
                'Give the new rows\' levels as groups=, or else effects="averaged" or "zero".'
            )
        rows.random = (replace(record.terms[0], codes=np.full(len(rows), -1)),)
    with np.errstate(invalid="ignore"):  # one quick product finds that all is well
        designs = (design for design in (rows.X, rows.scale) if design is not None)
        if not all(np.isfinite(d @ np.full(d.shape[1], 1e-30)).all() for d in designs):
            rows.check_designs(record.names)
    # The kernels judge N and the window, in the words that they use for a fit.
    if len(rows) and (
        rows.size is not None or (rows.truncation is not None and not family.bounded)
    ):
        return rows.prepared()
    return rows


def check_order(rows: ModelData, options: Mapping[str, object]) -> None:
    """Refuse a Series or table, or one in a pair, that has the rows' labels in another order."""
    own = None if rows.labels.given is None else rows.labels.of_rows()
    for name, value in options.items():
        for part in value if isinstance(value, (tuple, list)) and len(value) == 2 else (value,):
            common_labels([("The rows", own), *((name, index) for index in axis_labels(part)[:1])])


def _checked_options(record: Record, options: Mapping[str, object]) -> dict[str, object]:
    allowed = ["offset", "truncation", *filter(None, [record.family.size_keyword])]
    allowed += ["scale"] * record.modelled_scale
    allowed += ["groups"] * (record.formula is None and bool(record.terms))
    for name in options.keys() - allowed:
        raise TypeError(f"This model takes no {name}= for its rows, only: {', '.join(allowed)}.")
    for name in (name for name, value in options.items() if isinstance(value, str)):
        raise TypeError(f"Here {name}= takes values, such as new[{options[name]!r}], not a name.")
    return dict(options)


def _new_rows(record: Record, new: object, needed: list[str], effects: str) -> dict[str, object]:
    if record.formula is None:
        return {"X": _design(new, "new", record.names[: record.p], by_name=record.labelled)}
    X, scale, columns, index = record.formula.encode(new, columns=needed)
    known = {"X": X, "labels": RowLabels(index), **columns}
    if record.modelled_scale:
        known["scale"] = scale
    if record.terms and effects != "zero":
        levels = [term.levels for term in record.terms] if effects == "fitted" else None
        try:
            known["random"] = record.formula.encode_random(new, levels)
        except DataError as error:
            if levels is not None and not len(error.rows):  # a column is absent
                error.args = (
                    f'{error.args[0]} Rows of no group need effects="averaged" or "zero".',
                )
            raise
    return known


def _common(record: Record, name: str) -> object:
    """The one value that an option had in the fit, or None if the fit did without."""
    common = record.facts.common
    if name in common and common[name] is None:
        raise ValueError(
            f"{name} differs among the fitted rows. Give that of the new rows as {name}=."
        )
    value = common.get(name)
    return tuple(value) if isinstance(value, list) else value


def _matched(term: RandomTerm, fitted: RandomTerm) -> RandomTerm:
    return replace(fitted, codes=fitted.levels.get_indexer(term.levels)[term.codes])


def _design(values: object, name: str, labels: list[str], by_name: bool) -> object:
    """A user's design, with its columns in the fitted order. One row may be given flat."""
    if hasattr(values, "columns") and hasattr(values, "__getitem__"):
        columns = dict(zip(column_names(values) or (), values.columns, strict=True))
        absent = [label for label in labels if label not in columns]
        if not absent:
            return values[[columns[label] for label in labels]]
        if by_name:
            raise DataError(f"{name} lacks columns of the fitted design: {', '.join(absent)}.")
    shape = values.shape if hasattr(values, "shape") else as_floats(values, name).shape
    if shape == (len(labels),) and len(labels) > 1:
        return as_floats(values, name)[None]
    if shape[1:] != (len(labels),) and (len(shape), len(labels)) != (1, 1):
        raise DataError(
            f"{name} has shape {shape}, but needs the {len(labels)} columns of the fitted design, "
            "any intercept included."
        )
    return values


def labelled(values: np.ndarray, rows: ModelData, name: str) -> np.ndarray | pd.Series:
    """Under the rows' labels, or under their positions if some were dropped."""
    index = rows.labels.of_rows()
    if index is None:
        return values
    import pandas as pd

    return pd.Series(values, index, name=name, copy=False)
