"""The censored fit beside the usual shortcuts: dropping hidden rows, or filling them in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Floats
from ..data import ModelData
from ..fitting.data import LocalData
from ..fitting.outcomes import Solution
from ..fitting.solver import solve
from ..fitting.status import Status
from ..likelihood import Likelihood
from .blocks import pick
from .distribution import from_kernel_scale, support
from .estimates import Estimate, check_choice, estimate_frame, normal_quantile
from .text import Printable, Report, number

if TYPE_CHECKING:
    from .fit import Fit

METHODS = {
    "censored": "censored fit",
    "drop": "hidden rows dropped",
    "limit": "filled with the limit",
    "lower": "filled with the lower bound",
    "midpoint": "filled with the midpoint",
    "upper": "filled with the upper bound",
}
_BATCHED_ROWS = 20_000  # below this, one batch of fits saves the optimiser's overhead


class Comparison(Printable):
    """The same model fitted in several ways. A way that has no estimate has NaNs and a `status`."""

    def __init__(
        self, names: list[str], methods: list[str], solutions: list[Solution], level: float
    ) -> None:
        self.names, self.methods, self.level = names, methods, level
        params = np.concatenate([solution.params for solution in solutions])
        variances = np.concatenate([np.einsum("bjj->bj", solution.cov) for solution in solutions])
        self.table = np.array(Estimate.wald(params, np.sqrt(variances), level))
        codes = (code for solution in solutions for code in solution.status)
        self.status = {m: Status(code).label for m, code in zip(methods, codes, strict=True)}

    def _wide(self, field: int) -> Any:
        import pandas as pd

        return pd.DataFrame(self.table[field].T, self.names, self.methods, copy=True)

    @property
    def params(self) -> Any:
        """A DataFrame with a row for each coefficient and a column for each method."""
        return self._wide(0)

    @property
    def se(self) -> Any:
        return self._wide(1)

    def __getitem__(self, method: str) -> Any:
        """One method's estimates, errors and intervals."""
        check_choice("The method", method, self.methods)
        return estimate_frame(self.table[:, self.methods.index(method)].copy(), self.names)

    def to_frame(self) -> Any:
        """A row for each method and coefficient."""
        import pandas as pd

        index = pd.MultiIndex.from_product([self.methods, self.names], names=["method", "term"])
        return estimate_frame(self.table.reshape(4, -1).copy(), index).reset_index()

    def plot(self, term: Any = None, ax: Any = None) -> Any:
        """Estimates and intervals of one term, by default the first that is no intercept."""
        from .plots.diagnostics import plot_comparison

        return plot_comparison(self, term, ax)

    def summary(self) -> Report:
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


def compare_naive(fit: Fit, level: float, only: tuple[str, ...] | None = None) -> Comparison:
    normal_quantile(level)
    model, fills = fit.model, _fills(fit)
    fills = {method: fill for method, fill in fills.items() if only is None or method in only}
    small = model.likelihood.n < _BATCHED_ROWS and not model.sparse
    batches = [list(fills.values())] if small else [[fill] for fill in fills.values()]
    solutions = [fit._solution, *(_refit(fit, batch) for batch in batches)]
    return Comparison(fit.names, ["censored", *fills], solutions, level)


def _fills(fit: Fit) -> dict[str, tuple[Floats, Any]]:
    """By method, a value for each row and whether the row is used."""
    likelihood, (lower, upper) = fit.model.likelihood, fit.bounds
    least, most = support(fit.family, likelihood.size, likelihood.window)
    exact = lower == upper
    # A row that could be anything is missing, not hidden: no method has a value for it.
    told = exact | (likelihood.lower > least) | (likelihood.upper < most)
    has_lower, has_upper = np.isfinite(likelihood.lower), np.isfinite(likelihood.upper)
    low = np.where(has_lower, lower, np.where(has_upper, upper, 1.0))
    high = np.where(has_upper, upper, low)
    fills = {"drop": (low, exact)}
    two_ended = ((low < high) & told).any()
    fills["lower" if two_ended else "limit"] = low, told
    middle = 0.5 * (
        np.where(lower > -np.inf, lower, high) + high
    )  # for a non-detect, half its limit
    middle = np.where(has_upper, middle, low)
    if ((middle < high) & told).any():
        fills["midpoint"] = middle, told
    if two_ended:
        fills["upper"] = high, told
    return fills


def _refit(fit: Fit, fills: list[tuple[Floats, Any]]) -> Solution:
    """The fits of exact responses that share the designs."""
    model, family, copies = fit.model, fit.family, len(fills)
    values, used = (np.array(part, float) for part in zip(*fills, strict=True))
    rows: Any = slice(None)
    if family.counts and (halves := values != np.floor(values)).any():
        # A midpoint such as 2.5 is half a 2 and half a 3, which for the binomial and the Poisson
        # gives the very estimates of the fraction itself.
        split = np.flatnonzero(halves.any(axis=0))
        rows = np.concatenate([np.arange(values.shape[1]), split])
        used *= 1 - 0.5 * halves
        values = np.hstack([np.floor(values), np.ceil(values[:, split])])
        used = np.hstack([used, (used * halves)[:, split]])

    def spread(column: Any) -> Any:
        if column is None:
            return None
        return pick(column, rows) if copies == 1 else np.tile(column[rows], copies)

    old, threads = model.likelihood, getattr(fit._data, "threads", None)
    options = {} if old.size is None else {str(family.size_keyword): spread(old.size)}
    if old.window is not None:
        start, stop = (spread(from_kernel_scale(family, end)) for end in old.window)
        # Back from logs, a window may just miss a value on its edge.
        options["truncation"] = np.minimum(start, values.ravel()), np.maximum(stop, values.ravel())
    likelihood = Likelihood(
        family.name, values.ravel(), link=family.link, threads=threads, **options
    )
    weights: Any = used.ravel()
    if model.freq_weights is not None:
        weights *= spread(model.freq_weights)
    elif weights.min() == 1:
        weights = None
    designs = pick(model.X, rows), pick(model.scale, rows)
    rest = spread(model.offset), weights, spread(model.sampling_weights), spread(model.cluster)
    n = values.shape[1]
    spans = np.array([[i * n, 0, n] for i in range(copies)])
    data = LocalData(ModelData(likelihood, *designs, *rest), spans, threads)
    return solve(data, fit.prior, fit.cov_type != "observed")
