"""Whether a column holds numbers or the levels of a factor, and which of its cells are missing."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..tables.cells import Cells, is_numeric
from ..tables.distinct import digit_rows, digits_as_numbers, distinct_values
from ..tables.markers import marker_key
from ..tables.notation import Relation
from ..tables.rows import Rows
from ..wording import listing, marker_option, quoted
from .syntax import Use

_MOST_NUMBERED_LEVELS = 50  # more whole numbers than this, as text, are not assumed to be labels
_FEW_LEVELS = 12
_AMOUNT = re.compile(r"-?[$€£¥] ?-?[\d., ]+|[-+]?[\d., ]+[%‰$€£]|[\d.,]+ \(Unreliable\)")
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Variable(NamedTuple):
    """How a column enters the model."""

    kind: str  # "number", "factor", or "other" for dates and the like, which stay as they are
    levels: tuple[Any, ...] = ()
    decimal: str = "."


class Values(NamedTuple):
    variable: Variable
    values: Any  # an array, or a Categorical
    absent: np.ndarray  # which rows are missing
    declared: np.ndarray  # which of those hold a marker mapped to None
    strays: tuple[str, ...] = ()  # the texts that stand for missing numbers


def read_variable(
    column: pd.Series,
    use: Use,
    rows: Rows,
    missing_markers: Collection[str] = (),
    known: Variable | None = None,
) -> Values:
    """A column's values. `known` is the reading of the column that this one continues."""
    name = quoted(column.name)
    kind = known.kind if known else None
    if kind == "factor" or (kind is None and use == Use.FACTOR):
        return _factor(column)
    if is_numeric(column):
        values = _numbers(column, keep_integers=bool(use & (Use.FACTOR | Use.LABEL)))
        absent = np.isnan(values)
        return Values(Variable("number"), values, absent, absent & ("" in missing_markers))
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        if use & (Use.TERM | Use.NUMBER) or kind == "number":
            raise ValueError(
                f"Column {name} holds dates or durations. Make a number of it, such as the days "
                f"since the first date, or write C({_in_formula(column.name)}) for a factor."
            )
        absent = column.isna().to_numpy()
        return Values(Variable("other"), column.array, absent, np.zeros_like(absent))
    declared_factor = isinstance(column.dtype, pd.CategoricalDtype) and not use & Use.VALUE
    if declared_factor and _has_strays(column.cat.categories):
        declared_factor = False  # as when a reader makes categories of all text
    if kind is None and not use & Use.NUMBER and (use & Use.LABEL or declared_factor):
        return _factor(column)

    digits = digit_rows(column)
    others = None if digits is None else np.flatnonzero(~digits)
    cells = Cells(column, rows) if others is None else Cells(column.iloc[others], rows.at(others))
    if kind is None and not use & Use.NUMBER and _holds_labels(cells, use):
        return _factor(column, cells if others is None else None)
    read = _numbers_in_text(cells, use, missing_markers, known)
    if digits is None:
        return read
    values, declared = np.empty(len(column)), np.zeros(len(column), bool)
    values[digits] = digits_as_numbers(column[digits])
    values[others], declared[others] = read.values, read.declared
    return read._replace(values=values, absent=np.isnan(values), declared=declared)


def with_levels(values: pd.Categorical, levels: tuple[Any, ...], name: str, rows: Rows) -> Any:
    """`values` coded by the levels of the fitted model."""
    known = pd.Index(list(levels), tupleize_cols=False)
    codes = np.append(known.get_indexer(values.categories), -1)[values.codes]
    if (unseen := np.flatnonzero((codes < 0) & (values.codes >= 0))).size:
        raise ValueError(
            f"Column {quoted(name)} has the unseen level {values[unseen[:1]].tolist()[0]!r} in "
            f"{rows.name(unseen[0])}. The model knows only {listing(map(repr, levels))}."
        )
    return pd.Categorical.from_codes(codes, known, ordered=True)


def sorted_levels(levels: Collection[Any]) -> list[Any]:
    try:
        return sorted(levels)
    except TypeError:
        return sorted(levels, key=str)


def _in_formula(name: Any) -> str:
    return name if str(name).isidentifier() else f"`{name}`"


def _numbers(column: pd.Series, keep_integers: bool) -> np.ndarray:
    """Floats, so that x ** 3 cannot overflow; but flags stay flags and labels print as given."""
    kind = column.dtype.kind
    if (kind == "b" or (kind in "iu" and keep_integers)) and not column.hasnans:
        return column.to_numpy(bool if kind == "b" else np.int64)
    return column.to_numpy(np.float64, na_value=np.nan)


def _factor(column: pd.Series, cells: Cells | None = None) -> Values:
    if cells and cells.codes is not None:
        codes, values = cells.codes, cells.values
    else:
        codes, values = distinct_values(column)
    levels = [v for v in values.tolist() if not isinstance(v, str) or v.strip()]
    if not isinstance(column.dtype, pd.CategoricalDtype):
        levels = sorted_levels(levels)
    places = {level: k for k, level in enumerate(levels)}
    found = [*(places.get(value, -1) for value in values.tolist()), -1]
    codes = np.array(found, np.min_scalar_type(-len(found) - 1))[codes]
    absent = codes < 0
    known = pd.Index(levels, tupleize_cols=False)
    if known.inferred_type.startswith("mixed") and (twins := known.map(str).duplicated()).any():
        raise ValueError(
            f"Column {quoted(column.name)} holds {quoted(str(known[twins][0]))} both as text and "
            "as another type, which would make two levels. Give the column one type, as with "
            "astype(str)."
        )
    factor = pd.Categorical.from_codes(codes, known, ordered=True, validate=False)
    return Values(Variable("factor", tuple(levels)), factor, absent, np.zeros_like(absent))


def _has_strays(levels: pd.Index) -> bool:
    """Whether a factor's levels are many numbers and a few words."""
    if len(levels) <= _MOST_NUMBERED_LEVELS or levels.dtype.kind != "O":
        return False
    cells = Cells(pd.Series(levels))
    words = cells.texts[cells.read(".").relation == Relation.NOTHING]
    return 0 < len(words) <= _FEW_LEVELS and not any(map(str.isdigit, "".join(words)))


def _holds_labels(cells: Cells, use: Use) -> bool:
    """Whether a column of text is a factor rather than numbers with strays among them."""
    filled = ~cells.blank
    typed = filled & (cells.texts == "")  # numbers that were never text
    numbers = typed.copy()
    for form, slots in cells.forms:
        numbers[slots] = form.relation == Relation.EQUAL
    strays = cells.texts[filled & ~numbers]
    if not use & Use.TERM and len(strays) <= 4 and all(s.lower() in _TRUTH for s in strays):
        return False
    if not use & Use.TERM:
        return not numbers.any()
    if len(amounts := list(filter(_AMOUNT.fullmatch, strays[:1000]))) > _FEW_LEVELS:
        raise ValueError(
            f"{cells.title} holds amounts such as {quoted(amounts[0])}. Leave the bare numbers, "
            f"or write C({_in_formula(cells.name)}) if they are the levels of a factor."
        )
    is_code = (cells.where("padded") & cells.where("plain")).any()
    if is_code or numbers.sum() <= min(len(strays), _MOST_NUMBERED_LEVELS):
        return True
    if typed.any() or not cells.where("plain")[numbers].all():
        return False
    if len(strays):  # 1, 2, 3, 4+ are labels; 1, 2, 3, n/a are numbers
        return numbers.sum() <= _FEW_LEVELS and all(
            any(map(str.isdigit, stray)) for stray in strays
        )
    lengths = set(map(len, cells.texts[numbers][:_MOST_NUMBERED_LEVELS]))
    like_sizes = len(lengths) > 1 and max(lengths) > 3  # unlike years, codes or ranks
    if numbers.sum() > (_FEW_LEVELS if like_sizes else _MOST_NUMBERED_LEVELS):
        name = _in_formula(cells.name)
        raise ValueError(
            f"{cells.title} is text that holds {numbers.sum():,} or more different whole numbers. "
            f"Write I({name}) if they are quantities, or C({name}) if they are a factor's levels."
        )
    return True


def _numbers_in_text(
    cells: Cells, use: Use, missing_markers: Collection[str], known: Variable | None
) -> Values:
    decimal = known.decimal if known else cells.decimal_mark()
    relation, values, _ = cells.read(decimal)
    declared = cells.blank & ("" in missing_markers)
    strays = []
    for slot in np.flatnonzero((relation != Relation.EQUAL) & ~cells.blank):
        key = marker_key(cells.texts[slot])
        declared[slot] = key in missing_markers
        values[slot] = np.nan if declared[slot] or use & Use.TERM else _TRUTH.get(key, np.nan)
        if np.isnan(values[slot]):
            strays.append(cells.text(slot))
            if not declared[slot] and any(map(str.isdigit, key)):
                factor = f", or C({_in_formula(cells.name)}) if the column is a factor"
                raise ValueError(
                    f"{cells.title} holds numbers, but also {cells.show(slot)}. Only a response "
                    f"of one column can hold ranges. Correct the cell, or write "
                    f"{marker_option({cells.text(slot): None})} if it is missing"
                    f"{factor if use & Use.TERM else ''}."
                )
    values = cells.spread(values)
    variable = Variable("number", decimal=decimal)
    return Values(variable, values, np.isnan(values), cells.spread(declared), tuple(strays))
