"""A column as its distinct cells, so that each is read once however often it occurs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property
from .._threads import run_tasks, thread_count
from ..errors import DataError, RowLabels
from ..wording import on_command_line, option, quoted
from .notation import Form, Relation, form_of, shapes_of, tidy, to_numbers

T = TypeVar("T")
Name = TypeVar("Name", bound=Hashable)
Factorized = tuple[np.ndarray, np.ndarray]  # each row's code or -1, and the distinct cells

_FACTORIZED: dict[int, Factorized] = {}


class Statements(NamedTuple):
    """What each distinct cell says: a relation, and the one or two numbers in it."""

    relation: np.ndarray
    first: Floats
    second: Floats


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def float_type(dtype: np.dtype) -> type[np.float32 | np.float64]:
    """The precision in which to compare a number with a column's: -99.9 differs in float32."""
    return np.float32 if dtype.kind == "f" and getattr(dtype, "itemsize", 8) == 4 else np.float64


def located(error: DataError, labels: RowLabels) -> DataError:
    """An error about the rows at hand, as one about the rows that the user gave."""
    with suppress(DataError), labels.locating():
        raise error
    return error


def factorized(column: pd.Series, known: Factorized | None = None) -> Factorized:
    """As `pandas.factorize`. An Arrow column never changes, so it keeps its result while it lives.

    A fit thus starts from the work of `read_table`, or of an earlier fit.
    """
    is_arrow = isinstance(column.array, pd.arrays.ArrowExtensionArray)
    if is_arrow and id(held := column.array.__arrow_array__()) in _FACTORIZED:
        return _FACTORIZED[id(held)]
    codes, distinct = known or column.array.factorize()
    found = codes.astype(np.min_scalar_type(-1 - len(distinct))), np.asarray(distinct, object)
    if is_arrow:
        _FACTORIZED[id(held)] = found
        weakref.finalize(held, _FACTORIZED.pop, id(held), None)
    return found


class Table:
    """A frame whose columns become `Cells` on first use, and only once."""

    def __init__(
        self, frame: pd.DataFrame, labels: RowLabels | None = None, threads: int | None = None
    ) -> None:
        self.frame, self.labels, self.threads = frame, labels or RowLabels(frame.index), threads
        self.known: dict[Hashable, Cells] = {}

    def __getitem__(self, name: Hashable) -> Cells:
        if name not in self.known:
            self.known[name] = Cells(self.frame[name], self.labels)
        return self.known[name]

    def each(self, task: Callable[[Name], T], names: Sequence[Name]) -> list[T]:
        """The task's result for each column, on threads if they are long."""
        threads = thread_count(self.threads) if len(self.frame) > 100_000 else 1
        return run_tasks(lambda k: task(names[k]), len(names), threads)

    def take(self, rows: Indices) -> Table:
        return Table(self.frame.take(rows), self.labels.take(rows, len(self.frame)), self.threads)


class Cells:
    """The distinct `values` of a column, and the `codes` that give each row's. A null is "".

    In a column of numbers every row counts as distinct, and there are no codes.
    """

    def __init__(
        self,
        column: pd.Series,
        labels: RowLabels | None = None,
        known: Factorized | None = None,
    ) -> None:
        self.column, self.name, self.labels = column, column.name, labels or RowLabels()
        self.codes: np.ndarray | None = None
        if is_numeric(column):
            self.values = column.to_numpy(np.float64, na_value=np.nan)
            return
        codes, self.values = factorized(column, known)
        self.codes = codes
        if codes.min(initial=0) < 0:
            self.codes = np.where(codes < 0, len(self.values), codes)
            self.values = np.append(self.values, "")

    def replaced(self, texts: Sequence[str]) -> Cells:
        """A column with one of these texts in place of each distinct cell."""
        merged, distinct = pd.factorize(np.array([text or None for text in texts], object))
        codes = self.spread(merged)
        column = pd.Series(distinct).array.take(codes, allow_fill=True)
        series = pd.Series(column, self.column.index, name=self.name, copy=False)
        return Cells(series, self.labels, (codes, distinct))

    @cached_property
    def stored(self) -> Floats:
        """The cells that are numbers and not text, with NaN for the others."""
        if self.codes is None:
            return self.values
        numbers = np.full(len(self.values), np.nan)
        if pd.api.types.infer_dtype(self.values) != "string":
            for slot, value in enumerate(self.values):
                with suppress(OverflowError):
                    numbers[slot] = value if isinstance(value, Real | Decimal | np.bool_) else None
        return numbers

    @cached_property
    def texts(self) -> np.ndarray:
        """The cells that are text, made tidy, with "" for the others."""
        texts = np.where(np.isnan(self.stored), self.values, "").tolist()
        return np.array(tidy(list(map(str, texts))), dtype=object)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows hold each distinct cell."""
        if self.codes is None:
            return np.ones(len(self.values), np.intp)
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def blank(self) -> Flags:
        no_number = np.isnan(self.stored)
        return no_number if self.codes is None else no_number & (self.texts == "")

    @cached_property
    def forms(self) -> list[tuple[Form, np.ndarray]]:
        """Each way in which numbers are written here, with the distinct cells written so."""
        if self.codes is None:
            return []
        codes, shapes = pd.factorize(np.array(shapes_of(self.texts.tolist()), dtype=object))
        order = np.argsort(codes.astype(np.min_scalar_type(len(shapes))), kind="stable")
        ends = np.append(0, np.cumsum(np.bincount(codes)))
        return [
            (form, order[ends[k] : ends[k + 1]])
            for k, shape in enumerate(shapes)
            if (form := form_of(shape))
        ]

    def where(self, quality: Literal["ambiguous", "plain", "padded", "percent"]) -> Flags:
        """Which distinct cells have a quality that `Form` defines."""
        found = np.zeros(len(self.values), bool)
        for form, slots in self.forms:
            found[slots] = getattr(form, quality)
        return found

    def proven_marks(self) -> set[str]:
        """The decimal marks that some cell cannot be read without."""
        return {form.marks for form, _ in self.forms if len(form.marks) == 1}

    def read(self, decimal: str | None = None) -> Statements:
        """What the cells say. The decimal mark is a point, unless they prove it a comma."""
        decimal = decimal or ("," if self.proven_marks() == {","} else ".")
        first, second = self.stored.copy(), np.full(len(self.values), np.nan)
        relation = np.where(np.isnan(first), np.int8(Relation.NOTHING), np.int8(Relation.EQUAL))
        for form, slots in self.forms:
            if decimal in form.marks:
                relation[slots] = form.relation
                texts = self.texts[slots].tolist()
                for numbers, span in zip((first, second), form.spans, strict=False):
                    numbers[slots] = to_numbers(texts, span, decimal)
        relation[first > second] = Relation.NOTHING
        return Statements(relation, first, second)

    def decimal_mark(self, counts: bool, settled: Flags) -> str:
        """The column's decimal mark: a point unless its cells show otherwise.

        Raises where cells such as 1.000, other than the `settled` ones, may hold thousands.
        """
        proven = self.proven_marks()
        if len(proven) == 2:
            point, comma = (
                next(slots[0] for form, slots in self.forms if form.marks == mark) for mark in ".,"
            )
            raise self.error(
                f"writes numbers in two ways: {self.show(point)} and {self.show(comma)}. "
                "Correct the one that is wrong.",
                [point, comma],
            )
        if proven == {","}:
            return ","
        pointed = self.ambiguous_with(".")
        pointed = pointed[~settled[pointed]]
        if pointed.size and (counts or (not proven and self.seems_grouped(pointed))):
            raise self.ambiguity(pointed[0])
        return "."

    def ambiguous_with(self, sign: str) -> np.ndarray:
        """The distinct cells in which `sign` may mark either decimals or thousands."""
        groups = [s for form, s in self.forms if form.ambiguous and sign in self.texts[s[0]]]
        return np.concatenate(groups) if groups else np.empty(0, np.intp)

    def seems_grouped(self, slots: np.ndarray) -> bool:
        """Whether cells like 1.230 stand beside ones like 657, as no format of decimals has it."""
        return bool(self.where("plain").any()) and (
            len(slots) >= 20 or any(text.endswith("0") for text in self.texts[slots])
        )

    def ambiguity(self, slot: int) -> DataError:
        where = "" if on_command_line.get() else " in read_table or Censored.parse"
        return self.error(
            f"has {self.show(slot)}, which is ambiguous: the sign may mark decimals "
            f"or thousands. Name the decimal mark{where} with {option('decimal', '.')} or "
            f"{option('decimal', ',')}.",
            slot,
            "decimal",
        )

    def spread(self, per_cell: np.ndarray) -> np.ndarray:
        """One value a distinct cell, as one value a row."""
        return per_cell if self.codes is None else per_cell.take(self.codes)

    def commonest(self, wanted: Flags) -> np.ndarray:
        """Some distinct cells, in order of how many rows hold them."""
        slots = np.flatnonzero(wanted)
        return slots[np.argsort(-self.counts[slots], kind="stable")] if len(slots) > 1 else slots

    def rows(self, slots: ArrayLike) -> np.ndarray:
        """The rows that hold any of some distinct cells."""
        if self.codes is None:
            return np.atleast_1d(slots)
        return np.flatnonzero(np.isin(self.codes, slots))

    def text(self, slot: int | np.integer) -> str:
        value = self.values[slot]
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:.15g}"
        return str(value).strip()

    def first_row(self, slot: int | np.integer) -> str:
        return self.labels.describe(self.rows(slot)[0])

    def show(self, slot: int | np.integer) -> str:
        """A cell and the first row that holds it."""
        return f"{quoted(self.text(slot))} in {self.first_row(slot)}"

    def error(self, predicate: str, slots: ArrayLike, option: str | None = None) -> DataError:
        """What is wrong with the column, about every row that holds one of some cells."""
        name = None if self.name is None else str(self.name)
        message = f"{'The column' if name is None else f'Column {quoted(name)}'} {predicate}"
        error = DataError(message, self.rows(slots), column=name, option=option)
        return located(error, self.labels)
