"""A model's variables, and how its designs change when one of them does."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._arrays import Design, Floats, Indices, dense
from .._cached import cached_property
from ..data import ModelData
from .record import Record

_MOST_PARTNERS = 40
_STEP = 1e-5  # of a variable's size or spread
_STEEP = 2e-4  # of a column's size: ten times what a straight line rises across a difference


class Change(NamedTuple):
    """Derivatives of the columns at `positions` by one variable: (rows, k), or (k,) for all."""

    positions: Indices
    values: Design

    @classmethod
    def of_columns(cls, positions: Indices | list[int]) -> Change:
        """For a variable that is itself each of those columns."""
        return cls(np.asarray(positions), np.ones(len(positions)))


def variable_names(record: Record, averaged: bool = False) -> list[str]:
    """A formula's variables, or the columns of the designs that are not constant.

    If random effects are `averaged` over, those of their slopes count too.
    """
    if (formula := record.formula) is None:
        return list(array_variables(record))
    codes = (code for _, slopes in formula.random if slopes and averaged for code in slopes.codes)
    in_slopes = (name for code in codes for name in formula.expressions[code].uses)
    return list(dict.fromkeys([*formula.predictors, *in_slopes]))


def array_variables(record: Record) -> dict[str, list[int]]:
    return {record.names[positions[0]]: positions for positions in record.facts.varying}


def _largest(columns: Design) -> Floats:
    return dense(abs(columns).max(axis=0)).ravel()


def _spanning_rows(matrix: Floats) -> Indices | None:
    """Rows of which all others are blends; None if their number is in doubt."""
    from scipy.linalg import qr

    triangle, order = qr(matrix.T, mode="r", pivoting=True)
    sizes = np.abs(triangle.diagonal() / triangle[0, 0])
    rank = np.count_nonzero(sizes >= 1e-5)
    return order[:rank] if (sizes[rank:] < 1e-14).all() else None


class Variable:
    """One variable of a formula, in the fitted `rows` or `new` ones. A number has no `levels`."""

    def __init__(
        self, record: Record, rows: ModelData, name: str, new: object = None, averaged: bool = False
    ) -> None:
        from ..tables.frames import select

        assert record.formula is not None
        self.record, self.rows, self.name, self.formula = record, rows, name, record.formula
        formula, terms = self.formula, self.formula.dependence(name)
        self.positions, self.levels, self._terms = terms.positions, terms.levels or (), terms
        # Then the spread of the effects that are `averaged` over depends on the variable too.
        self.has_random_slope = averaged and terms.in_random
        self.alone = terms.main.all() and not self.has_random_slope
        if new is not None:
            self.table = select(new, variable_names(record, averaged))
        elif formula.data is not None:
            self.table = formula.data
        else:
            raise ValueError("This fit keeps no table of its rows. Give the data to average over.")
        if self.table[name].dtype.kind == "b":
            self.levels = (False, True)

    def rows_at(self, values: object, rows: slice | Indices = slice(None)) -> ModelData:
        """With the designs that these values of the variable give, for all rows or for some."""
        table = self.table.iloc[rows].copy(deep=False)
        table[self.name] = values
        X, scale, *_ = self.formula.encode(table, columns=())
        changed = replace(self.rows, X=X)
        if scale is not None and changed.scale is not None:  # an array for the scale stays as it is
            changed.scale = scale
        if self.has_random_slope:
            changed.random = self.formula.encode_random(table, None)
        return changed

    def _columns_with(self, values: object, rows: slice | Indices = slice(None)) -> Design:
        """The variable's own columns of both designs, and then those of any random slopes.

        They are sparse if the mean's design is.
        """
        changed, p = self.rows_at(values, rows), self.record.p
        columns, in_scale = changed.X[:, self.positions[self.positions < p]], self.positions >= p
        others: list[Design] = []
        if changed.scale is not None and in_scale.any():
            others.append(changed.scale[:, self.positions[in_scale] - p])
        if self.has_random_slope:
            others += [term.design for term in changed.random if term.design is not None]
        if not others:
            return columns
        if isinstance(columns, np.ndarray):
            return np.hstack([columns, *map(dense, others)])
        from scipy import sparse

        return sparse.hstack([columns, *map(sparse.csr_array, others)], format="csr")

    def blend(self) -> tuple[Floats, Design] | None:
        """Shares (rows, m), and the columns of m chosen rows at each level, (levels * m, k).

        At any level, a row's columns are those shares of the chosen rows'. That holds because an
        interaction is the factor's coding times its partners, which two levels are enough to show.
        """
        levels = self.levels
        if self.alone:
            return np.ones((len(self.rows), 1)), self.level_rows
        if not self._terms.coded or self.has_random_slope:
            return None
        shown = [self._columns_with(level) for level in levels[:2]]
        shown = [columns[:, np.flatnonzero(_largest(columns))] for columns in shown]
        if not 0 < sum(columns.shape[1] for columns in shown) <= _MOST_PARTNERS:
            return None
        partners = np.hstack([dense(columns) / _largest(columns) for columns in shown])
        if (chosen := _spanning_rows(partners)) is None:
            return None
        values = [level for level in levels for _ in chosen]
        columns = self._columns_with(values, np.tile(chosen, len(levels)))
        return partners @ np.linalg.pinv(partners[chosen]), columns

    def reference(self) -> int:
        """The level that the coefficients of the mean are measured from, or else the first."""
        main = self._terms.main & (self.positions < self.record.p)
        own = np.flatnonzero(main if main.any() else self._terms.main)
        blank = ~self.level_rows[:, own].any(axis=1)
        return int(blank.argmax())

    @cached_property
    def level_rows(self) -> Floats:
        """The columns at each level, as all rows have them in terms of this variable alone."""
        return dense(self._columns_with(list(self.levels), np.zeros(len(self.levels), int)))

    def _jumps(self) -> ValueError:
        return ValueError(
            f"A term jumps as {self.name} changes, so it has no slope. Make the step a column "
            "of its own, or name the other variables in variables=[...]."
        )

    @cached_property
    def _range(self) -> tuple[float, float, float]:
        """The least and greatest fitted values, and their spread."""
        fitted = self.table if self.formula.data is None else self.formula.data
        seen = fitted[self.name].to_numpy(float)
        if seen.min() == seen.max():  # a fit may keep no rows, and new ones all have one value
            return -np.inf, np.inf, 1.0
        return seen.min(), seen.max(), seen.std()

    def around(self, share: float = _STEP) -> tuple[Floats, Floats]:
        """Just below and above each row's value, within the fitted range: a spline stops there."""
        x, (least, most, spread) = self.table[self.name].to_numpy(float), self._range
        # A step in proportion to x suits log(x), but near 0 it would be lost in rounding.
        near_zero = np.abs(x) < spread * (1e-3 if -np.inf < least < 0 < most else 1e-12)
        step = share * np.where(near_zero, spread, np.minimum(np.abs(x), spread))
        below = np.where(x < least, x - step, np.maximum(x - step, least))
        return below, np.where(x > most, x + step, np.minimum(x + step, most))

    def slopes(self) -> Change:
        if self.alone and self._terms.linear:
            return Change.of_columns(self.positions)
        if self._terms.stepped:
            raise self._jumps()
        below, above = self.around()
        before, after = self._columns_with(below), self._columns_with(above)
        rise, run = after - before, (above - below)[:, None]
        slopes = rise / run if isinstance(rise, np.ndarray) else rise.multiply(1 / run).tocsr()
        reach, rises = np.maximum(_largest(before), _largest(after)), _largest(rise)
        if (steep := rises > _STEEP * reach).any():
            # A smooth term rises further over a wider step, and a jump does not.
            start, end = map(self._columns_with, self.around(10 * _STEP))
            if (steep & (rises > 0.5 * _largest(end - start))).any():
                raise self._jumps()
        # A step may lie between the rows. Its column is then flat at all of those fitted.
        if self.table is self.formula.data:
            flat, in_slopes = np.split((rises == 0) & (reach > 0), [len(self.positions)])
            if flat.any() or (self.has_random_slope and in_slopes.all()):
                raise self._jumps()
        elif self.formula.data is not None and not rises.all():
            Variable(self.record, self.rows, self.name, None, self.has_random_slope).slopes()
        if len(zero := np.flatnonzero(below == 0)[:1]):
            nearer = above[zero] / 100
            closer = _largest(self._columns_with(nearer, zero) - before[zero]) / nearer
            if (closer > 1.5 * _largest(slopes[zero]) + 1e-6 * reach / self._range[2]).any():
                raise ValueError(
                    f"A term has an infinite slope where {self.name} is 0, so there is no average. "
                    "Make the term a column of its own, or name the others in variables=[...]."
                )
        return Change(self.positions, slopes)
