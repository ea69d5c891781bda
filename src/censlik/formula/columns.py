"""Whether a column holds numbers or the levels of a factor, and which of its cells are missing."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from .._arrays import Flags
from ..errors import ROWS, DataError, RowLabels
from ..tables.cells import Cells, is_numeric
from ..tables.markers import Markers, marker_key
from ..tables.numbers import Numbers, read_numbers
from ..wording import listing, marker_option, quoted
from .expression import Use

Level = TypeVar("Level", bound=Hashable)

_NULLS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}  # as programs write it
_NO_NUMBER = re.compile(r"\W*(n\W?a|nan|null|none|missing|not a(vailable|pplicable))?\W*", re.I)
_AMOUNT = re.compile(r"-?[$€£¥] ?-?[\d., ]+|[-+]?[\d., ]+[%‰$€£]|[\d.,]+ \(Unreliable\)")
_WHOLE = re.compile(r"\s*[-+]?\d+\s*")
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Variable(NamedTuple):
    """How a column enters the model."""

    use: Use
    kind: Literal["number", "factor", "other"]  # other: dates and the like, which stay as they are
    levels: tuple[Hashable, ...] = ()
    decimal: str | None = None


class Column(NamedTuple):
    variable: Variable
    values: np.ndarray | pd.api.extensions.ExtensionArray
    absent: Flags
    declared: Flags | bool = False  # the absent rows whose text is a marker mapped to None
    texts: tuple[str, ...] = ()  # what stands in absent rows


def read_column(
    column: pd.Series,
    use: Use,
    labels: RowLabels,
    markers: Markers | None = None,
    known: Variable | None = None,
    header: Collection[Hashable] = (),
) -> Column:
    """A column's values. `known` is how it was read before; `header` names its table's columns."""
    kind, markers = known and known.kind, markers or {}
    if kind == "factor" or (kind is None and use == Use.FACTOR):
        return _factor(column, use, markers, known)
    if is_numeric(column):
        values = _as_numbers(column, keep_integers=bool(use & (Use.FACTOR | Use.LABEL)))
        return Column(Variable(use, "number"), values, np.isnan(values))
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        if use & (Use.TERM | Use.NUMBER) or kind == "number":
            raise DataError(
                f"Column {quoted(column.name)} holds dates or durations. Make a number of it, such "
                f"as the days since the first date, or write C({in_formula(column.name)}) for a "
                "factor.",
                column=str(column.name),
            )
        return Column(Variable(use, "other"), column.array.copy(), column.isna().to_numpy())
    undecided = kind is None and not use & Use.NUMBER
    if undecided and (use & Use.LABEL or (column.dtype == "category" and not use & Use.VALUE)):
        return _factor(column, use, markers)
    if undecided and use & Use.TERM and _is_factor(column, markers, labels, header):
        return _factor(column, use, markers)
    cells = Cells(column, labels)
    read = read_numbers(cells, markers=markers, decimal=known and known.decimal)
    read = read._replace(values=cells.spread(read.values), declared=cells.spread(read.declared))
    answers = not use & Use.TERM and any(text.lower() in _TRUTH for text in read.strays)
    if undecided and read.strays and np.isnan(read.values).all():
        words = {text.lower() for text in read.strays if not _NO_NUMBER.fullmatch(text)}
        if not (answers and words <= _TRUTH.keys()):
            return _factor(column, use, markers)
    return _numbers_in_text(column, read, use, answers, labels)


def _is_factor(
    column: pd.Series, markers: Markers, labels: RowLabels, header: Collection[Hashable]
) -> bool:
    """Whether a bare term of text is a factor, which no count of rows or levels decides.

    Whole numbers may be ages or codes, so the cells cannot tell. `read_table` can: it records the
    words among each column's numbers. With none, they are codes or the user made them text. So
    it is with a column that the file lacks, unless that may be one with words under a new name.
    """
    cells = Cells(column, labels)
    read = read_numbers(cells, markers=markers)
    numbers = cells.values[~np.isnan(read.values)].tolist()
    words = [text for text in read.strays if not _NO_NUMBER.fullmatch(text)]
    name, record = in_formula(column.name), column.attrs.get("strays", {})
    in_file = record.get(column.name)
    if amount := next(filter(_AMOUNT.fullmatch, words), None):
        held = f"amounts such as {quoted(amount)}, which I({name}) needs as bare numbers"
    elif read.is_code or not numbers:
        return True
    elif words:
        held = f"numbers such as {quoted(numbers[0])}, but also {quoted(words[0])}"
    elif in_file and in_file[0].startswith("0"):
        return True
    elif in_file is not None and all(map(_NO_NUMBER.fullmatch, in_file)):
        return not in_file
    elif all(isinstance(cell, str) and _WHOLE.fullmatch(cell) for cell in numbers):
        renamed = any(strays and title not in header for title, strays in record.items())
        if record and in_file is None and not renamed and not read.strays:
            return True
        held = f"whole numbers as text, such as {quoted(numbers[0])}"
    else:
        return False
    raise DataError(
        f"Column {quoted(column.name)} holds {held}. Write I({name}) for a slope, where words are "
        f"missing values, or C({name}) for a factor.",
        column=str(column.name),
    )


def _numbers_in_text(
    column: pd.Series, read: Numbers, use: Use, answers: bool, labels: RowLabels
) -> Column:
    values, strays = read.values, read.strays
    if answers:
        said = column.astype(str).str.strip().str.lower().map(_TRUTH).to_numpy(float)
        values = np.where(np.isnan(values) & ~read.declared, said, values)
        strays = tuple(text for text in strays if text.lower() not in _TRUTH)
    if text := next((text for text in strays if any(map(str.isdigit, text))), None):
        with labels.locating():
            raise DataError(
                f"Column {quoted(column.name)} holds numbers, but also {quoted(text)} in {ROWS}. "
                "Only a response of one column can hold ranges. Correct the cell, or write "
                f"{marker_option({text: None})} if it is missing.",
                np.argmax(column.astype(str).str.strip() == text),
                column=str(column.name),
            )
    variable = Variable(use, "number", decimal=read.decimal)
    return Column(variable, values, np.isnan(values), read.declared, strays)


def _as_numbers(column: pd.Series, keep_integers: bool) -> np.ndarray:
    """A copy as floats. Booleans stay so, and so do integers whose values will name levels."""
    kind = column.dtype.kind
    if (kind == "b" or (kind in "iu" and keep_integers)) and not column.hasnans:
        return column.to_numpy(bool if kind == "b" else np.int64, copy=True)
    return column.to_numpy(np.float64, na_value=np.nan, copy=True)


def _factor(column: pd.Series, use: Use, markers: Markers, known: Variable | None = None) -> Column:
    """NA may be a gap or a country. It is missing in a bare term, and a last level in C()."""
    factor = as_factor(column)
    levels = factor.categories.tolist()
    nulls = [] if column.dtype == "category" else [v for v in levels if v in _NULLS]
    declared = {marker_key(str(text)) for text, meaning in markers.items() if meaning is None}
    gaps = [v for v in nulls if use & Use.TERM or marker_key(v) in declared]
    if known:  # the whole column has settled the order
        order = {level: k for k, level in enumerate(known.levels)}
        gaps = [v for v in nulls if v not in order]
        levels = sorted(levels, key=lambda level: order.get(level, len(order)))
    elif nulls:
        levels = sorted(levels, key=nulls.__contains__)
    if known or nulls:
        factor = recoded(factor, [level for level in levels if level not in gaps])
    variable = Variable(use, "factor", tuple(factor.categories.tolist()))
    return Column(variable, factor, factor.codes < 0, texts=tuple(gaps))


def as_factor(column: pd.Series) -> pd.Categorical:
    """With the levels that occur, sorted unless they have an order. Blank text is missing."""
    if is_numeric(column):  # pandas can sort these, which is quicker for many groups
        codes, cells = pd.factorize(column, sort=True)
        return pd.Categorical.from_codes(codes, cells.to_numpy(), ordered=True, validate=False)
    if column.dtype == "category":
        factor = column.array.remove_unused_categories()
    else:
        factor = pd.Categorical.from_codes(*pd.factorize(column))
    levels = [v for v in factor.categories.tolist() if not isinstance(v, str) or v.strip()]
    known = _index(levels if column.dtype == "category" else _sorted(levels))
    if known.inferred_type.startswith("mixed") and (twins := known.map(str).duplicated()).any():
        raise DataError(
            f"Column {quoted(column.name)} holds {quoted(str(known[twins][0]))} both as text and "
            "as another type, which would make two levels. Give the column one type, as with "
            "astype(str).",
            column=str(column.name),
        )
    return recoded(factor, known)


def recoded(factor: pd.Categorical, levels: Sequence[Hashable] | pd.Index) -> pd.Categorical:
    """With these levels, and any other missing."""
    index = _index(levels)
    places = {level: k for k, level in enumerate(index.tolist())}
    found = np.array([*(places.get(level, -1) for level in factor.categories.tolist()), -1])
    return pd.Categorical.from_codes(found[factor.codes], index, ordered=True, validate=False)


def with_levels(factor: pd.Categorical, levels: Sequence[Hashable], title: str) -> pd.Categorical:
    """`factor` coded by the levels of the fitted model."""
    if factor.categories.tolist() == list(levels):
        return factor
    coded = recoded(factor, levels)
    if (unseen := np.flatnonzero((coded.codes < 0) & (factor.codes >= 0))).size:
        raise DataError(
            f"{title} has the unseen level {factor[unseen[:1]].tolist()[0]!r} in {ROWS}. The model "
            f"knows only {listing(map(repr, levels))}.",
            unseen[0],
        )
    return coded


def crossed(parts: Sequence[pd.Categorical]) -> pd.Categorical:
    """One label a row: a tuple, where several columns make the groups."""
    if len(parts) == 1:
        return parts[0]
    groups = pd.DataFrame(dict(enumerate(parts))).groupby(list(range(len(parts))), observed=True)
    codes = groups.ngroup().fillna(-1).to_numpy(np.int64)
    return pd.Categorical.from_codes(codes, _index(groups.size().index.tolist()), ordered=True)


def in_formula(name: object) -> str:
    return str(name) if str(name).isidentifier() else f"`{name}`"


def _index(levels: Sequence[Hashable] | pd.Index) -> pd.Index:
    return levels if isinstance(levels, pd.Index) else pd.Index(list(levels), tupleize_cols=False)


def _sorted(levels: Collection[Level]) -> list[Level]:
    try:
        return sorted(levels)  # type: ignore[type-var]
    except TypeError:
        return sorted(levels, key=str)
