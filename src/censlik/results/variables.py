"""A model's variables, and how its designs change when one of them does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._arrays import Floats, dense
from .._cached import cached_property

if TYPE_CHECKING:
    from .fit import Fit

_MOST_PARTNERS = 40
_STEEP = 2e-4  # of a column's size: ten times what a straight line rises across a difference


class Change(NamedTuple):
    """Derivatives of the columns at `positions` by one variable: (rows, k), or (k,) for all."""

    label: str
    positions: Any
    values: Any


def variable_names(fit: Fit) -> list[str]:
    """A formula's variables, or the columns of the designs that are not constant."""
    if fit.encoder is None:
        return list(array_variables(fit))
    designs = filter(None, (fit.encoder.mean, fit.encoder.scale))
    return list(dict.fromkeys(name for design in designs for name in design.variables))


def array_variables(fit: Fit) -> dict[str, list[int]]:
    """Each varying column's coefficients. One that is in both designs has two."""
    summary, p = fit._data.summary[0], fit._data.shape[0]
    varying = np.flatnonzero(summary[0] < summary[1]).tolist()
    found = {fit.names[j]: [j] for j in varying if j < p}
    if fit._data.modelled_scale:
        fit.require_rows()
    for k in (k for k in varying if k >= p):
        alike = np.flatnonzero((summary[:2, :p] == summary[:2, [k]]).all(axis=0))
        column = dense(fit.model.scale[:, [k - p]])  # type: ignore[index]
        twin = next((j for j in alike if (dense(fit.model.X[:, [j]]) == column).all()), k)
        found.setdefault(fit.names[twin], []).append(k)
    return found


def columns_at(X: Any, scale: Any, positions: Any) -> Any:
    """Sparse if X is."""
    p = X.shape[1]
    columns = X[:, positions[positions < p]]
    if (positions < p).all():
        return columns
    others = scale[:, positions[positions >= p] - p]
    if isinstance(X, np.ndarray):
        return np.hstack([columns, dense(others)])
    from scipy import sparse

    return sparse.hstack([columns, sparse.csr_array(others)], format="csr")


def _largest(columns: Any) -> Floats:
    return dense(abs(columns).max(axis=0)).ravel()


def _spanning_rows(matrix: Floats) -> list[int] | None:
    """Rows of which all others are blends, by pivoting; None if their number is in doubt."""
    rest = matrix.T.copy()
    chosen: list[int] = []
    largest = np.sqrt((rest * rest).sum(axis=0).max())
    for _ in range(len(rest)):
        lengths = np.sqrt((rest * rest).sum(axis=0))
        row = int(lengths.argmax())
        if lengths[row] < 1e-5 * largest:
            return chosen if lengths[row] < 1e-14 * largest else None
        chosen.append(row)
        direction = rest[:, row] / lengths[row]
        rest -= np.outer(direction, direction @ rest)
    return chosen


class Variable:
    """One variable of a formula, on the fitted table or a new one. A number has no `levels`."""

    def __init__(self, fit: Fit, name: str, new: Any = None) -> None:
        from ..formula.syntax import factor_uses
        from ..tables.frames import select

        self.fit, self.name, encoder = fit, name, fit.encoder
        self.table = encoder.data if new is None else select(new, variable_names(fit))
        if self.table is None:
            raise ValueError("A fit to a Dask frame keeps no rows. Give the data to use.")
        positions, main, self.linear, self._coded = [], [], True, True
        self.levels, self._stepped = encoder.variables[name].levels or None, False
        as_factor = re.compile(rf"(C\()?`?{re.escape(name)}`?(\)|,.*)?")
        for design, first in ((encoder.mean, 0), (encoder.scale, fit._data.shape[0])):
            for term, indices in design.spec.term_indices.items() if design else ():
                uses = {factor: factor_uses(factor, design._scope) for factor in term.factors}
                own = [factor for factor, used in uses.items() if name in used]
                if own:
                    positions += [first + j for j in indices]
                    main += [len(set().union(*uses.values())) == 1] * len(indices)
                    self.linear &= all(f.eval_method.value == "lookup" for f in term.factors)
                for factor in own:
                    state = design.spec.encoder_state.get(factor.expr, (None, {}))[1]
                    coded = "categories" in state and bool(as_factor.fullmatch(factor.expr))
                    self._coded &= coded
                    self._stepped |= "categories" in state
                    if coded and not self.levels:  # a number elsewhere, but known only at these
                        self.levels = tuple(state["categories"])
        self.positions, self._main = np.array(positions, int), np.array(main, bool)
        self.alone = encoder.data is not None and all(main)
        if self.table[name].dtype.kind == "b":
            self.levels = (False, True)

    def _designs_with(self, values: Any, rows: Any = slice(None)) -> tuple[Any, Any]:
        table = self.table.iloc[rows].copy(deep=False)
        table[self.name] = values
        encoded = self.fit.encoder.encode(table, columns=())
        return encoded.X, encoded.scale

    def _columns_with(self, values: Any, rows: Any = slice(None)) -> Any:
        return columns_at(*self._designs_with(values, rows), self.positions)

    def at_levels(self) -> Iterator[tuple[Any, Any]]:
        """The designs of the mean and the scale, with every row at each level in turn."""
        return map(self._designs_with, self.levels or ())

    def blend(self) -> tuple[Floats, Any] | None:
        """Shares (rows, m), and the columns of m chosen rows at each level, (levels * m, k).

        At any level, a row's columns are those shares of the chosen rows'. That holds because an
        interaction is the factor's coding times its partners, which two levels are enough to show.
        """
        levels = list(self.levels or ())
        if not self._coded:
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
        main = self._main & (self.positions < self.fit._data.shape[0])
        blank = ~self.level_rows[:, main if main.any() else self._main].any(axis=1)
        return int(blank.argmax())

    @cached_property
    def level_rows(self) -> Floats:
        """The columns at each level, as all rows have them in terms of this variable alone."""
        import pandas as pd

        levels = list(self.levels or ())
        if self.fit.encoder.data is None:
            return dense(self._columns_with(levels, np.zeros(len(levels), int)))
        model, column = self.fit.model, self.fit.encoder.data[self.name]
        codes = pd.Categorical(column, levels).codes
        rows = np.zeros(len(levels), int)
        rows[codes] = np.arange(len(codes))  # any row at a level will do
        scale = None if model.scale is None else model.scale[rows]
        return dense(columns_at(model.X[rows], scale, self.positions))

    def _jumps(self) -> ValueError:
        return ValueError(
            f"A term jumps as {self.name} changes, so it has no slope. Make the step a column "
            "of its own, or name the other variables in variables=[...]."
        )

    def slopes(self) -> Change:
        if self.alone and self.linear:
            return Change(self.name, self.positions, np.ones(len(self.positions)))
        if self._stepped:
            raise self._jumps()
        x = self.table[self.name].to_numpy(float)
        seen = (
            x if self.fit.encoder.data is None else self.fit.encoder.data[self.name].to_numpy(float)
        )
        least, most, spread = seen.min(), seen.max(), seen.std()
        if least == most:  # a Dask fit keeps no rows, and the new ones may all have one value
            least, most, spread = -np.inf, np.inf, 1.0
        step = 1e-5 * np.where(x == 0, spread, np.minimum(np.abs(x), spread))

        def across(step: Floats) -> tuple[Floats, Floats, Any, Any]:
            # At an end of the fitted range the difference is one-sided: a spline stops there.
            below = np.where(x < least, x - step, np.maximum(x - step, least))
            above = np.where(x > most, x + step, np.minimum(x + step, most))
            return below, above, self._columns_with(below), self._columns_with(above)

        below, above, before, after = across(step)
        rise, run = after - before, (above - below)[:, None]
        slopes = rise / run if isinstance(rise, np.ndarray) else rise.multiply(1 / run).tocsr()
        reach, rises = np.maximum(_largest(before), _largest(after)), _largest(rise)
        if (steep := rises > _STEEP * reach).any():
            # A smooth term rises further over a wider step, and a jump does not.
            start, end = across(10 * step)[2:]
            if (steep & (rises > 0.5 * _largest(end - start))).any():
                raise self._jumps()
        # A step may lie between the rows. Its column is then flat at all of those fitted.
        if self.table is self.fit.encoder.data:
            if ((rises == 0) & (reach > 0)).any():
                raise self._jumps()
        elif self.fit.encoder.data is not None and not rises.all():
            Variable(self.fit, self.name).slopes()
        if len(zero := np.flatnonzero((x == 0) & (below == 0))[:1]):
            nearer = above[zero] / 100
            closer = _largest(self._columns_with(nearer, zero) - before[zero]) / nearer
            if (closer > 1.5 * _largest(slopes[zero]) + 1e-6 * reach / spread).any():
                raise ValueError(
                    f"A term has an infinite slope where {self.name} is 0, so there is no average. "
                    "Make the term a column of its own, or name the others in variables=[...]."
                )
        return Change(self.name, self.positions, slopes)
