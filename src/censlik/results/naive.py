"""The censored fit beside the usual shortcuts: dropping hidden rows, or filling them in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Flags, Floats
from ..data import ModelData
from ..fitting.inference import check_level
from ..fitting.optimum import Optimum, Status
from ..fitting.problems import LocalProblems
from ..fitting.solver import solve
from .estimates import check_choice, estimate_frame, position_of
from .plots.intervals import plot_intervals
from .record import Record
from .text import Printable, Report, number

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

METHODS = {
    "censored": "censored fit",
    "drop": "hidden rows dropped",
    "limit": "filled with the limit",
    "lower": "filled with the lower bound",
    "midpoint": "filled with the midpoint",
    "upper": "filled with the upper bound",
}


@dataclass(repr=False, eq=False)
class Comparison(Printable):
    """What `Fit.compare_naive` returns: the same model, fitted in several ways.

    Attributes
    ----------
    names, methods : list of str
        The coefficients, and the ways, of which "censored" is the first.
    level : float
        The intervals' coverage.
    status : dict
        By method, "converged", or why it has NaNs for estimates.
    table : ndarray, (5, methods, coefficients)
        The estimates, their errors, the lower and upper ends, and p-values.

    Examples
    --------
    >>> naive = cl.fit(cl.Censored([12, 9, 0], [12, 9, 4]), family="poisson").compare_naive()
    >>> naive.params.round(2)
               censored  drop  lower  midpoint  upper
    Intercept       2.1  2.35   1.95      2.04   2.12
    """

    names: list[str]
    methods: list[str]
    level: float
    status: dict[str, str]
    table: Floats

    def _wide(self, field: int) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.table[field].T, self.names, self.methods, copy=True)

    @property
    def params(self) -> pd.DataFrame:
        """A DataFrame with a row for each coefficient and a column for each method."""
        return self._wide(0)

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors, as `params`."""
        return self._wide(1)

    def __getitem__(self, method: str) -> pd.DataFrame:
        """One method's estimates, errors, intervals and p-values."""
        check_choice("The method", method, self.methods)
        return estimate_frame(self.table[:, self.methods.index(method)].copy(), self.names)

    def to_frame(self) -> pd.DataFrame:
        """A row for each method and coefficient."""
        import pandas as pd

        index = pd.MultiIndex.from_product([self.methods, self.names], names=["method", "term"])
        return estimate_frame(self.table.reshape(len(self.table), -1).copy(), index).reset_index()

    def plot(self, term: str | int | None = None, ax: Axes | None = None) -> Axes:
        """Estimates and intervals of one term, by default the first that is no intercept."""
        j = position_of(term, self.names)
        labels = [METHODS[method] for method in self.methods]
        title = f"{self.names[j]}: estimate and {100 * self.level:g}% interval"
        return plot_intervals(self.table[:4, :, j], labels, list(self.status.values()), title, ax)

    def summary(self) -> Report:
        """A table of the estimates and their errors."""
        labels, cells = [], []
        for name, estimates, errors in zip(self.names, *self.table[:2].swapaxes(1, 2), strict=True):
            labels += [name, ""]
            cells += [[*map(number, estimates)], [e and f"({e})" for e in map(number, errors)]]
        notes = [
            f"{method}: {METHODS[method]}" + ("" if status == "converged" else f" ({status})")
            for method, status in list(self.status.items())[1:]
        ]
        title = ["The censored fit and the naive ones: estimates (standard errors)"]
        return Report(title, self.methods, labels, cells, notes)


def compare_naive(
    record: Record, level: float, only: tuple[str, ...] = tuple(METHODS)
) -> Comparison:
    check_level(level)
    rows = record.rows("compare_naive()")
    status = {"censored": record.status}
    tables = [record.inference.coefficients.table(record.params, level)]
    for method, (values, used) in _fills(rows).items():
        if method in only:
            optimum = _refit(record, _filled(rows, values, used))
            status[method] = Status(optimum.status[0]).label
            tables.append(optimum.inference[0].coefficients.table(optimum.params[0], level))
    return Comparison(record.names, list(status), level, status, np.stack(tables, axis=1))


def _fills(rows: ModelData) -> dict[str, tuple[Floats, Flags]]:
    """By method, a value for each row and whether the row is used."""
    likelihood, (lower, upper) = rows.likelihood, rows.bounds
    least, most = rows.family.support(likelihood.size, likelihood.window)
    exact = lower == upper
    # A row that could be anything is missing, not hidden: no method has a value for it.
    told = exact | (likelihood.lower > least) | (likelihood.upper < most)
    has_lower, has_upper = np.isfinite(likelihood.lower), np.isfinite(likelihood.upper)
    low = np.where(has_lower, lower, np.where(has_upper, upper, 1.0))
    high = np.where(has_upper, upper, low)
    fills = {"drop": (low, exact)}
    two_ended = ((low < high) & told).any()
    fills["lower" if two_ended else "limit"] = low, told
    start = np.where(lower > -np.inf, lower, high)  # 0 for a lognormal non-detect
    middle = np.where(has_upper, (start + high) / 2, low)
    if ((middle < high) & told).any():
        fills["midpoint"] = middle, told
    if two_ended:
        fills["upper"] = high, told
    return fills


def _filled(rows: ModelData, values: Floats, used: Flags) -> ModelData:
    """With exact `values`, and no weight on the rows that are not used."""
    weights = used.astype(float)
    if rows.family.counts and (halves := values != np.floor(values)).any():
        # A midpoint such as 2.5 is half a 2 and half a 3, which for the binomial and the Poisson
        # gives the very estimates of the fraction itself.
        weights[halves] /= 2
        rows = rows.take(np.append(np.arange(len(rows)), np.flatnonzero(halves)))
        values = np.append(np.floor(values), np.ceil(values[halves]))
        weights = np.append(weights, weights[halves])
    if rows.freq_weights is not None:
        weights *= rows.freq_weights
    return replace(rows, y=values, freq_weights=None if (weights == 1).all() else weights)


def _refit(record: Record, rows: ModelData) -> Optimum:
    rows = rows.prepared(record.threads)
    if record.mixed is not None:
        from ..mixed.solve import solve_mixed

        return solve_mixed(rows, threads=record.threads)
    problems = LocalProblems(rows, threads=record.threads)
    return solve(problems, record.prior, record.cov_type != "observed")
