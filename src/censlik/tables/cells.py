"""A column as its distinct cells, so that each is read once however often it occurs."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._arrays import Floats
from .._cached import cached_property
from ..errors import DataError, RowLabels
from ..wording import on_command_line, option, quoted
from .notation import Form, Relation, form_of, shapes_of, tidy, to_numbers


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


class Cells:
    """The distinct cells of a column. A null is the blank cell.

    In a column of numbers every row counts as distinct, which saves the search for repeats.
    `repeats` says how many rows each element of `column` stands for. With `codes`, `column` holds
    the distinct cells alone.
    """

    def __init__(
        self,
        column: pd.Series,
        labels: RowLabels | None = None,
        repeats: np.ndarray | None = None,
        codes: np.ndarray | None = None,
    ) -> None:
        self.title = "The column" if column.name is None else f"Column {quoted(column.name)}"
        self.name = column.name
        self.labels = labels or RowLabels()
        self.float_type = float_type(column.dtype)
        self._repeats = repeats
        self.codes: np.ndarray | None = None
        if is_numeric(column):
            self.values = self._numbers = column.to_numpy(np.float64, na_value=np.nan)
            return
        self.codes, distinct = pd.factorize(column) if codes is None else (codes, column)
        self.values = np.asarray(distinct, object)
        if (null := self.codes < 0).any():
            self.codes = np.where(null, len(self.values), self.codes)
            self.values = np.append(self.values, "")
        self._numbers = np.full(len(self.values), np.nan)
        texts = self.values.tolist()
        if pd.api.types.infer_dtype(self.values) != "string":
            for slot, value in enumerate(texts):
                texts[slot] = str(value)
                if isinstance(value, Real | Decimal | np.bool_):
                    with suppress(OverflowError):
                        self._numbers[slot], texts[slot] = float(value), ""
        self.texts = np.array(tidy(texts), dtype=object)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows hold each distinct cell."""
        if self.codes is None:
            return np.ones(len(self.values), np.intp) if self._repeats is None else self._repeats
        return np.bincount(self.codes, self._repeats, len(self.values))

    @cached_property
    def blank(self) -> np.ndarray:
        no_number = np.isnan(self._numbers)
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

    def rewrite(self, texts: Mapping[int, str]) -> None:
        """Read some distinct cells as other texts. Messages still show them as they were."""
        self.texts[list(texts)] = list(texts.values())
        vars(self).pop("forms", None)

    def where(self, quality: Literal["ambiguous", "plain", "padded", "percent"]) -> np.ndarray:
        """Which distinct cells have a quality that `Form` defines."""
        found = np.zeros(len(self.values), bool)
        for form, slots in self.forms:
            found[slots] = getattr(form, quality)
        return found

    def proven_marks(self) -> set[str]:
        """The decimal marks that some cell cannot be read without."""
        return {form.marks for form, _ in self.forms if len(form.marks) == 1}

    def read(self, decimal: str) -> Statements:
        first, second = self._numbers.copy(), np.full(len(self.values), np.nan)
        relation = np.where(np.isnan(first), np.int8(Relation.NOTHING), np.int8(Relation.EQUAL))
        for form, slots in self.forms:
            if decimal in form.marks:
                relation[slots] = form.relation
                texts = self.texts[slots].tolist()
                for numbers, span in zip((first, second), form.spans, strict=False):
                    numbers[slots] = to_numbers(texts, span, decimal)
        relation[(relation == Relation.BETWEEN) & (first > second)] = Relation.NOTHING
        return Statements(relation, first, second)

    def decimal_mark(self, *, counts: bool = False, settled: np.ndarray | None = None) -> str:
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
        if settled is not None:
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
        return per_cell if self.codes is None else per_cell[self.codes]

    def text(self, slot: int | np.integer) -> str:
        value = self.values[slot]
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:.15g}"
        return str(value).strip()

    def first_row(self, slot: int | np.integer) -> str:
        return self.labels.describe(self._rows(slot)[0])

    def show(self, slot: int | np.integer) -> str:
        """A cell and the first row that holds it."""
        return f"{quoted(self.text(slot))} in {self.first_row(slot)}"

    def error(self, predicate: str, slots: ArrayLike, option: str | None = None) -> DataError:
        """What is wrong with the column, about every row that holds one of some cells."""
        column = None if self.name is None else str(self.name)
        message = f"{self.title} {predicate}"
        return located(
            DataError(message, self._rows(slots), column=column, option=option), self.labels
        )

    def _rows(self, slots: ArrayLike) -> np.ndarray:
        if self.codes is None:
            return np.atleast_1d(slots)
        return np.flatnonzero(np.isin(self.codes, slots))
