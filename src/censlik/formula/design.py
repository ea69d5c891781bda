"""From clean columns to the values of factors, and from those to design matrices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from .._arrays import Design as Matrix
from .._arrays import Floats
from ..errors import ROWS, DataError
from ..wording import quoted
from . import _formulaic
from ._formulaic import Block, Levels, Numbers, State
from .columns import as_factor, with_levels
from .expression import Expression, Scope
from .parse import Terms, is_literal

T = TypeVar("T")

# A design is sparse when it has more columns than this and would be large as an array.
_WIDEST_DENSE = 40
_SMALL_CELLS = 200_000
_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


class Factor(NamedTuple):
    """An expression, and what it learnt from the fitted rows."""

    expression: Expression
    state: State  # centres, knots and the like
    levels: tuple[Hashable, ...] | None  # None for numbers
    row_wise: bool  # False for x - x.mean(), which would mean something else on other rows


class Evaluator:
    """The values of factors on some rows, each computed once."""

    def __init__(self, frame: pd.DataFrame, scope: Scope, factors: dict[str, Factor]) -> None:
        self.frame, self.scope, self.factors = frame, scope, factors
        self._values: dict[str, Numbers | Levels] = {}

    def learn(self, expression: Expression, state: State | None = None) -> Factor:
        """Fix the levels, centres and knots of a factor from these rows, unless they are fixed."""
        if (code := expression.code) not in self.factors:
            state = state or {}
            value = self._values[code] = self._evaluate(expression, state, self.frame)
            levels = tuple(value.data.categories.tolist()) if isinstance(value, Levels) else None
            row_wise = bool(expression.column) or self._is_row_wise(expression, state, value)
            self.factors[code] = Factor(expression, state, levels, row_wise)
        return self.factors[code]

    def __getitem__(self, code: str) -> Numbers | Levels:
        if code not in self._values:
            expression, state, levels, _ = self.factors[code]
            self._values[code] = self._evaluate(expression, state, self.frame, levels)
        return self._values[code]

    def codings(self) -> list[pd.Categorical]:
        """The values of the factors that have levels."""
        values = map(self.__getitem__, self.factors)
        return [value.data for value in values if isinstance(value, Levels)]

    def numbers(self, code: str) -> Floats:
        """The value of a factor that must be one column of numbers."""
        if isinstance(value := self[code], Levels) or len(value.columns) != 1:
            raise DataError(
                f"{quoted(self.factors[code].expression.text)} must give one number a row."
            )
        return np.asarray(next(iter(value.columns.values())), np.float64)

    def _evaluate(
        self,
        expression: Expression,
        state: State,
        frame: pd.DataFrame,
        levels: tuple[Hashable, ...] | None = None,
    ) -> Numbers | Levels:
        value, text, n = self.scope.evaluate(expression, frame, state), expression.text, len(frame)
        if not isinstance(value, Numbers | Levels):
            labelled = levels is not None or _holds_labels(value)
            value = Levels(value) if labelled else Numbers({"": np.asarray(value)})
        if isinstance(value, Numbers):
            columns = {key: _real(column, text, n) for key, column in value.columns.items()}
            return value._replace(columns=columns)
        if np.shape(value.data) != (n,):
            raise DataError(f"The factor {quoted(text)} must give one label a row.")
        factor = as_factor(pd.Series(value.data, name=text))
        if (absent := np.flatnonzero(factor.codes < 0)).size:
            raise DataError(
                f"The factor {quoted(text)} has no level in {ROWS}. Give every value a level, or "
                "remove those rows.",
                absent,
            )
        if (wanted := value.levels if levels is None else levels) is not None:
            factor = with_levels(factor, wanted, f"The factor {quoted(text)}")
        return value._replace(data=factor)

    def _is_row_wise(self, expression: Expression, state: State, value: Numbers | Levels) -> bool:
        for row in probe_rows(self.frame[list(expression.uses)]):
            try:
                alone = self._evaluate(expression, state, self.frame.iloc[row : row + 1])
            except DataError:
                return False
            if isinstance(value, Levels):
                same = isinstance(alone, Levels) and alone.data[0] == value.data[row]
            else:
                expected = [column[row : row + 1] for column in value.columns.values()]
                found = list(alone.columns.values()) if isinstance(alone, Numbers) else []
                same = len(found) == len(expected) and np.allclose(
                    found, expected, 1e-9, 1e-12, True
                )
            if not same:
                return False
        return True


def probe_rows(frame: pd.DataFrame) -> list[int]:
    """The rows that best show whether an expression in these columns looks at other rows.

    Clipping at a quantile shows only in the extremes, and filling with a mean only in a gap.
    """
    rows = {0, len(frame) - 1}
    for _, column in frame.items():
        values = column.array.codes if column.dtype == "category" else column.to_numpy()
        if values.dtype.kind != "O":
            rows |= {int(values.argmin()), int(values.argmax())}  # or the first gap, if any
    return sorted(rows)


class Term(NamedTuple):
    name: str
    factors: tuple[str, ...]  # their codes
    blocks: tuple[Block, ...]
    start: int  # its columns in the design
    stop: int


@dataclass(frozen=True)
class Design:
    """Which products of factors make a matrix."""

    terms: tuple[Term, ...]
    names: list[str]
    sparse: bool

    @classmethod
    def learn(cls, terms: Terms, values: Evaluator, may_be_sparse: bool = False) -> Design:
        factors = {f.code: values.learn(f) for term in terms for f in term if not is_literal(f)}
        structure = _formulaic.full_rank_blocks(
            tuple(tuple(f.code for f in term) for term in terms),
            tuple((code, values[code].spans_intercept) for code in factors),
        )
        names: list[str] = []
        found = []
        for term, blocks in zip(terms, structure, strict=True):
            start = len(names)
            for block in blocks:
                parts = [_names(values, *factor) for factor in block.factors]
                names += [":".join(product) or "Intercept" for product in _products(parts)]
            codes = tuple(f.code for f in term if f.code in factors)
            name = ":".join(f.text for f in term) if codes else "Intercept"
            found.append(Term(name, codes, blocks, start, len(names)))
        wide = len(names) > max(_WIDEST_DENSE, 4 * len(terms), _SMALL_CELLS / len(values.frame))
        has_levels = any(factor.levels for factor in factors.values())
        return cls(tuple(found), names, may_be_sparse and wide and has_levels)

    @property
    def factors(self) -> list[str]:
        return [code for term in self.terms for code in term.factors]

    def matrix(self, values: Evaluator) -> Matrix:
        """A Fortran-ordered array, or a CSR matrix."""
        blocks = [block for term in self.terms for block in term.blocks]
        for code in self.factors:
            if isinstance(value := values[code], Numbers):
                _check_finite(value, values.factors[code].expression.text)
        if self.sparse:
            return sparse.hstack([_sparse_block(block, values) for block in blocks], format="csr")
        matrix = np.empty((len(values.frame), len(self.names)), order="F")
        columns = iter(matrix.T)
        for block in blocks:
            for product in _products([_columns(values[code], cut) for code, cut in block.factors]):
                first, *others = product or (1.0,)
                with np.errstate(over="ignore"):  # the fit reports it
                    out = np.multiply(first, block.multiplier, out=next(columns))
                    for part in others:
                        out *= part
        return matrix


def _products(parts: list[list[T]]) -> Iterator[tuple[T, ...]]:
    """One of each part, the first changing fastest."""
    return (product[::-1] for product in itertools.product(*reversed(parts)))


def _coding(value: Levels, reduced: bool) -> tuple[list[str], sparse.csr_array]:
    try:
        return _formulaic.coding(value.contrasts, value.data.categories.tolist(), reduced)
    except (TypeError, ValueError) as error:
        raise DataError(f"Cannot make the contrasts. {error}") from error


def _names(values: Evaluator, code: str, reduced: bool) -> list[str]:
    if isinstance(value := values[code], Numbers):
        suffixes = list(value.columns)[reduced:]
    else:
        suffixes = _coding(value, reduced)[0]
    return [values.factors[code].expression.text + suffix for suffix in suffixes]


def _columns(value: Numbers | Levels, reduced: bool) -> list[np.ndarray]:
    if isinstance(value, Numbers):
        return list(value.columns.values())[reduced:]
    codes = value.data.codes
    if value.contrasts is None:  # indicators, at a byte a row
        return [codes == level for level in range(reduced, len(value.data.categories))]
    return [column[codes] for column in _coding(value, reduced)[1].toarray().T]


def _sparse_block(block: Block, values: Evaluator) -> sparse.csr_array:
    product = sparse.csr_array(np.full((len(values.frame), 1), block.multiplier))
    for code, reduced in block.factors:
        if isinstance(value := values[code], Levels):
            part = _coding(value, reduced)[1][value.data.codes]
        else:
            part = sparse.csr_array(np.column_stack(_columns(value, reduced)), dtype=np.float64)
        widths = part.shape[1], product.shape[1]
        own, earlier = np.divmod(np.arange(math.prod(widths)), max(widths[1], 1))
        if widths[1] == 1:
            product = sparse.csr_array(part.multiply(product.toarray()))
        else:
            product = product[:, earlier].multiply(part[:, own])
    return product


def _holds_labels(value: object) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", None)  # a Categorical's is O
    return kind in ("O", "U", "T") and pd.api.types.infer_dtype(value) not in _NUMERIC


def _real(array: np.ndarray, text: str, n: int) -> np.ndarray:
    if array.dtype == object and pd.api.types.infer_dtype(array.ravel()) in (*_NUMERIC, "empty"):
        array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
    if array.dtype.kind not in "biuf" or array.shape not in ((), (n,)):
        raise DataError(f"{quoted(text)} must give a real number for each row, or go in C().")
    return np.broadcast_to(array, n)


def _check_finite(value: Numbers, text: str) -> None:
    for suffix, column in value.columns.items():
        if column.dtype.kind == "f" and not (finite := np.isfinite(column)).all():
            raise DataError(
                f"The term {quoted(text + suffix)} is {column[finite.argmin()]} in {ROWS}. Correct "
                "or remove those rows, or change the term.",
                np.flatnonzero(~finite),
            )
