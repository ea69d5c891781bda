"""Whether a column holds numbers or the levels of a factor, and which of its cells are missing."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ..errors import ROWS, DataError
from ..tables.cells import Cells, Table, is_numeric
from ..tables.markers import Markers, marker_key
from ..tables.numbers import CODE, Numbers, read_numbers
from ..wording import listing, marker_option, quoted
from .expression import Use, in_formula

Column: TypeAlias = "np.ndarray | pd.api.extensions.ExtensionArray"

_NULLS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}  # as programs write it
_NO_NUMBER = re.compile(r"\W*(n\W?a|nan|null|none|missing|not a(vailable|pplicable))?\W*", re.I)
_AMOUNT = re.compile(r"-?[$€£¥] ?-?[\d., ]+|[-+]?[\d., ]+[%‰$€£]|[\d.,]+ \(Unreliable\)")
_WHOLE = re.compile(r"\s*[-+]?\d+\s*")
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Variable(NamedTuple):
    """How a column enters the model."""

    use: Use
    kind: Literal["number", "factor", "other"] | None = None  # other: dates, which stay as they are
    levels: tuple[Hashable, ...] = ()
    decimal: str | None = None

    def without_labels(self) -> Variable:
        """Without the levels that no design needs, such as the IDs under id.str[0]."""
        in_order = _index([v for v in self.levels if v not in _NULLS]).is_monotonic_increasing
        needed = self.use & (Use.TERM | Use.FACTOR) or not in_order
        return self if needed else self._replace(levels=())


def read_column(
    table: Table, name: str, variable: Variable, markers: Markers | None = None
) -> tuple[Column, Variable]:
    """A column's values, null where missing, and its variable, whose kind these rows may settle."""
    column, use, kind = table.frame[name], variable.use, variable.kind
    if kind == "factor" or (kind is None and use == Use.FACTOR):
        return _levels(table, name, variable, markers)
    if is_numeric(column):
        return _copied(column, bool(use & (Use.FACTOR | Use.LABEL))), Variable(use, "number")
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        if use & (Use.TERM | Use.NUMBER) or kind == "number":
            raise DataError(
                f"Column {quoted(name)} holds dates or durations. Make a number of it, such as the "
                f"days since the first date, or write C({in_formula(name)}) for a factor.",
                column=name,
            )
        return column.array.copy(), Variable(use, "other")
    undecided = kind is None and not use & Use.NUMBER
    if undecided and (use & Use.LABEL or (column.dtype == "category" and not use & Use.VALUE)):
        return _levels(table, name, variable, markers)
    read = read_numbers(table[name], markers=markers, decimal=variable.decimal)
    if undecided and (_is_factor(table, name, read) if use & Use.TERM else _is_words(read)):
        return _levels(table, name, variable, markers)
    return _numbers(table[name], read), Variable(use, "number", decimal=read.decimal)


def _is_factor(table: Table, name: str, read: Numbers) -> bool:
    """Whether a bare term of text holds labels or quantities. It is refused if it may be either."""
    numbers = table[name].values[~np.isnan(read.values)].tolist()
    words = [text for text in read.strays if not _NO_NUMBER.fullmatch(text)]
    # What `read_table` saw among the column's numbers, in rows that may since have been left out.
    in_file = table.frame.attrs.get("strays", {}).get(name, ())
    kept_as_text = in_file and all(map(_NO_NUMBER.fullmatch, in_file))  # by NA alone
    whole = all(isinstance(cell, str) and _WHOLE.fullmatch(cell) for cell in numbers)
    term = in_formula(name)
    if amount := next(filter(_AMOUNT.fullmatch, words), None):
        held = f"amounts such as {quoted(amount)}, which I({term}) needs as bare numbers"
    elif not numbers or read.is_code or any(map(CODE.fullmatch, in_file)):
        return True
    elif words:
        held = f"numbers such as {quoted(numbers[0])}, but also {quoted(words[0])}"
    elif not whole or kept_as_text:
        return False
    elif _spells_integers(table.frame, name):
        return True
    else:
        held = f"whole numbers as text, such as {quoted(numbers[0])}"
    raise DataError(
        f"Column {quoted(name)} holds {held}. Write I({term}) for a slope, where words are "
        f"missing values, or C({term}) for a factor.",
        column=name,
    )


def _spells_integers(frame: pd.DataFrame, name: str) -> bool:
    """Whether this is a column that `read_table` read as integers, which the user has made text."""
    record = frame.attrs.get("strays", {})
    originals = [c for c, strays in record.items() if not strays and list(frame).count(c) == 1]
    for rows in (frame[:20], frame):  # the first rows rule out most, at little cost
        originals = [c for c in originals if rows[c].astype(str).equals(rows[name].astype(str))]
    return bool(originals)


def _is_words(read: Numbers) -> bool:
    """Whether text inside an expression holds neither numbers nor answers such as Yes and No."""
    words = {text.lower() for text in read.strays if not _NO_NUMBER.fullmatch(text)}
    answers = bool(words) and words <= _TRUTH.keys()
    return bool(read.strays and np.isnan(read.values).all()) and not answers


def _numbers(cells: Cells, read: Numbers) -> np.ndarray:
    """Yes and No are 1 and 0. Other words are missing values, unless they hold a digit."""
    values = read.values.copy()
    for slot in np.flatnonzero(np.isnan(values) & ~read.declared):
        if any(map(str.isdigit, text := cells.text(slot))):
            raise cells.error(
                f"holds numbers, but also {quoted(text)} in {ROWS}. Only a response of one column "
                f"can hold ranges. Correct the cell, or write {marker_option({text: None})} if it "
                "is missing.",
                slot,
            )
        values[slot] = _TRUTH.get(text.lower(), np.nan)
    return cells.spread(values)


def _copied(column: pd.Series, keep_integers: bool) -> np.ndarray:
    """A copy as floats. Booleans stay so, and so do integers whose values will name levels."""
    kind = column.dtype.kind
    if (kind == "b" or (kind in "iu" and keep_integers)) and not column.hasnans:
        return column.to_numpy(bool if kind == "b" else np.int64, copy=True)
    return column.to_numpy(np.float64, na_value=np.nan, copy=True)


def _levels(
    table: Table, name: str, variable: Variable, markers: Markers | None
) -> tuple[pd.Categorical, Variable]:
    """NA may be a gap or a country. It is missing in a bare term, and a last level in C()."""
    factor = read_labels(table, name)
    levels = factor.categories.tolist()
    nulls = [] if table.frame[name].dtype == "category" else [v for v in levels if v in _NULLS]
    if variable.levels:  # the fitted rows have settled the order, and what is missing
        known = {*variable.levels, *nulls}
        levels = [*variable.levels, *(level for level in levels if level not in known)]
    elif nulls:
        gaps = {
            marker_key(str(text)) for text, meaning in (markers or {}).items() if meaning is None
        }
        last = [] if variable.use & Use.TERM else [v for v in nulls if marker_key(v) not in gaps]
        levels = [level for level in levels if level not in nulls] + last
    return recoded(factor, levels), Variable(variable.use, "factor", tuple(levels))


def read_labels(table: Table, name: str) -> pd.Categorical:
    """As `as_factor`, sharing the work on a column of text with the table's other readers."""
    is_text = pd.api.types.is_string_dtype((column := table.frame[name]).dtype)
    return as_factor(column, table[name] if is_text else None)


def as_factor(column: pd.Series, cells: Cells | None = None) -> pd.Categorical:
    """With the levels that occur, sorted unless they have an order. Blank text is missing."""
    if is_numeric(column):  # pandas can sort these, which is quicker for many groups
        codes, distinct = pd.factorize(column, sort=True)
        return _categorical(codes, distinct.to_numpy())
    if ordered := column.dtype == "category":
        factor = pruned(column.array)
        codes, distinct = factor.codes, factor.categories
    else:
        codes, distinct = (cells.codes, cells.values) if cells else pd.factorize(column)
    levels = [v for v in distinct.tolist() if not isinstance(v, str) or v.strip()]
    try:
        index = _index(levels if ordered else sorted(levels))
    except TypeError:
        index = _index(sorted(levels, key=str))
    if index.inferred_type.startswith("mixed") and (twins := index.map(str).duplicated()).any():
        raise DataError(
            f"Column {quoted(column.name)} holds {quoted(str(index[twins][0]))} both as text and "
            "as another type, which would make two levels. Give the column one type, as with "
            "astype(str).",
            column=str(column.name),
        )
    return _recoded(codes, distinct.tolist(), index)


def pruned(factor: pd.Categorical) -> pd.Categorical:
    """As `remove_unused_categories`, which is slow because it sorts the rows."""
    used = np.zeros(len(factor.categories) + 1, bool)
    for codes in (factor.codes[:1000], factor.codes):  # the first rows often show every level
        used[codes] = True
        if used[:-1].all():
            return factor
    return recoded(factor, factor.categories[used[:-1]])


def recoded(factor: pd.Categorical, levels: Sequence[Hashable] | pd.Index) -> pd.Categorical:
    """With these levels, and any other missing."""
    own = factor.categories.tolist()
    return factor if own == list(levels) else _recoded(factor.codes, own, _index(levels))


class UnseenLevelError(DataError):
    """The `rows` have levels of a factor that the model lacks."""


def with_levels(factor: pd.Categorical, levels: Sequence[Hashable], title: str) -> pd.Categorical:
    """`factor` coded by the levels of the fitted model."""
    coded = recoded(factor, levels)
    if (unseen := np.flatnonzero((coded.codes < 0) & (factor.codes >= 0))).size:
        first, *others = map(repr, factor[unseen].unique().tolist())
        more = f" and {len(others):,} more" if others else ""
        raise UnseenLevelError(
            f"{title} has the unseen level {first}{more} in {ROWS}. The model knows only "
            f"{listing(map(repr, levels))}.",
            unseen,
        )
    return coded


def crossed(parts: Sequence[pd.Categorical]) -> pd.Categorical:
    """One label a row: a tuple, where several columns make the groups."""
    if len(parts) == 1:
        return parts[0]
    groups = pd.DataFrame(dict(enumerate(parts))).groupby(list(range(len(parts))), observed=True)
    codes = groups.ngroup().fillna(-1).to_numpy(np.int64)
    return _categorical(codes, _index(groups.size().index.tolist()))


def _recoded(codes: np.ndarray, own: list[Hashable], levels: pd.Index) -> pd.Categorical:
    places = {level: k for k, level in enumerate(levels.tolist())}
    found = [places.get(level, -1) for level in own]
    if found != list(range(len(own))):
        codes = np.array([*found, -1], np.min_scalar_type(-1 - len(levels))).take(codes)
    return _categorical(codes, levels)


def _categorical(codes: np.ndarray, levels: pd.Index | np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, levels, ordered=True, validate=False)


def _index(levels: Sequence[Hashable] | pd.Index) -> pd.Index:
    return levels if isinstance(levels, pd.Index) else pd.Index(list(levels), tupleize_cols=False)
