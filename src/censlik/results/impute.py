"""What the model says of each hidden value. Published totals play no part."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Flags, Floats, Indices
from ..data import ModelData
from ..fitting.inference import check_level, critical_value
from ..posterior.skewed import prior_shares, skewed_draws
from .blocks import BLOCK_ROWS, over_blocks
from .distribution import Distribution, PerRow, Seed, open_uniforms, pick
from .predictor import Predictor
from .rows import labelled
from .text import Printable, Report, number, percent

if TYPE_CHECKING:
    import pandas as pd

_PRINTED_ROWS = 10
_HALVINGS = 12  # of a mixture's quantile, before it is interpolated
_NEGLIGIBLE_WIDENING = 1e-3


@dataclass(repr=False, eq=False)
class Imputation(Printable):
    """What `Fit.impute` returns: an entry for every fitted row, an exact row's being its value.

    Attributes
    ----------
    mean : ndarray or Series
        The conditional mean at the estimates. It, `lower`, `upper` and `hidden` are Series if the
        rows have labels, or if some were dropped.
    lower, upper : ndarray or Series
        Equal-tailed ends, which for measurements allow for the estimates' uncertainty.
    draws : ndarray, (draws, rows)
        Completed responses, each from coefficients of its own.
    hidden : ndarray or Series of bool
        Which rows were not exact.
    level : float
        The intervals' coverage.
    index : Index, ndarray or None
        The rows' labels, or their positions if they have none and some were dropped.

    Examples
    --------
    >>> filled = cl.fit(cl.Censored([12, 9, 0], [12, 9, 4]), family="poisson").impute()
    >>> filled.mean.round(1)
    array([12. ,  9. ,  3.4])
    """

    mean: Floats | pd.Series
    lower: Floats | pd.Series
    upper: Floats | pd.Series
    draws: Floats
    hidden: Flags | pd.Series
    level: float
    index: pd.Index | Indices | None

    def to_frame(self) -> pd.DataFrame:
        """The hidden rows, under the data's own labels: mean, lower, upper, draw_0, ..."""
        import pandas as pd

        rows = np.flatnonzero(self.hidden)
        columns = {
            name: np.asarray(getattr(self, name))[rows] for name in ("mean", "lower", "upper")
        }
        columns.update({f"draw_{i}": draw[rows] for i, draw in enumerate(self.draws)})
        return pd.DataFrame(columns, rows if self.index is None else self.index[rows])

    def summary(self) -> Report:
        """A table of the first hidden rows."""
        hidden = np.flatnonzero(self.hidden)
        rows, more = hidden[:_PRINTED_ROWS], len(hidden) - _PRINTED_ROWS
        columns = [np.asarray(column) for column in (self.mean, self.lower, self.upper)]
        return Report(
            [f"{len(hidden):,} hidden values of {len(self.mean):,}; {len(self.draws):,} draws"],
            ["mean", *percent(self.level)],
            [str(label) for label in (rows if self.index is None else self.index[rows])],
            [[number(column[row]) for column in columns] for row in rows],
            [f"to_frame() has these and {more:,} more."] if more > 0 else [],
        )


def impute(predictor: Predictor, draws: int, level: float, seed: Seed) -> Imputation:
    check_level(level)
    if not hasattr(draws, "__index__") or draws < 0:
        raise ValueError(f"draws must be a whole number, such as 20, not {draws!r}.")
    record, rng = predictor.record, np.random.default_rng(seed)
    rows = record.rows("impute()")
    hidden = rows.y.lower < rows.y.upper
    positions, filled = np.flatnonzero(hidden), np.tile(rows.y.lower, (3 + draws, 1))
    spent = record.p - (0 if record.prior is None else prior_shares(record)[: record.p].sum())
    nodes_of = _random_nodes(predictor, rows)
    drawn_at = _linear_draws(predictor, rows, draws, rng) if draws and len(positions) else None
    streams = int(rng.integers(1 << 63))  # one for each block, whichever thread takes it

    def fill(part: slice) -> None:
        at = positions[part]
        some = rows.take(at)
        # The ranges are already cut to any window.
        law = replace(predictor.distribution(some), window=None)
        ranges = _Ranges(law, rows.likelihood.lower[at], rows.likelihood.upper[at], *nodes_of(at))
        if law.family.counts:
            found = [ranges.mean(), *ranges.interval(level)]
        else:
            found = [ranges.mean(), *_widened(ranges, predictor, some, level, spent)]
        if drawn_at is not None:
            found.extend(
                ranges.draws(*drawn_at(some, at), np.random.default_rng([streams, part.start]))
            )
        for column, values in zip(filled, found, strict=True):
            column[at] = np.minimum(np.maximum(values, some.y.lower), some.y.upper)

    over_blocks(
        len(positions), fill, predictor.threads, copies=max(1, min(draws, BLOCK_ROWS // 100))
    )
    mean, lower, upper = map(labelled, filled[:3], [rows] * 3, ("mean", "lower", "upper"))
    flags = labelled(hidden, rows, "hidden")
    return Imputation(mean, lower, upper, filled[3:], flags, level, rows.labels.of_rows())


@dataclass
class _Ranges:
    """Hidden rows, whose eta is that of `law` plus one of some `nodes`, (nodes, rows)."""

    law: Distribution
    lower: Floats
    upper: Floats
    nodes: Floats
    weights: Floats  # the nodes' probabilities, given all the data

    def _at_nodes(self) -> list[Distribution]:
        return [replace(self.law, eta=self.law.eta + node) for node in self.nodes]

    def mean(self) -> Floats:
        means = [law.log_mass_and_mean(self.lower, self.upper)[1] for law in self._at_nodes()]
        return (self.weights * means).sum(axis=0)

    def interval(self, level: float) -> Floats:
        ends = [self._quantile(share) for share in ((1 - level) / 2, (1 + level) / 2)]
        return self.law.family.from_kernel_scale(np.array(ends))

    def _quantile(self, share: float) -> Floats:
        """By bisection between the quantiles at the least and the greatest node."""
        law, lower, upper = self.law, self.lower, self.upper
        if len(self.nodes) == 1:
            return law.quantile(share, lower, upper)
        low, high = (
            replace(law, eta=law.eta + node).quantile(share, lower, upper)
            for node in (self.nodes.min(axis=0), self.nodes.max(axis=0))
        )
        laws = self._at_nodes()
        masses = np.array([each.log_mass(lower, upper) for each in laws])

        def excess(y: Floats) -> Floats:
            below = np.exp([each.log_mass(lower, y) for each in laws] - masses)
            return np.nansum(self.weights * below, axis=0) - share

        if law.family.counts:
            while (low < high).any():
                enough = excess(middle := np.floor((low + high) / 2)) >= 0
                low, high = np.where(enough, low, middle + 1), np.where(enough, middle, high)
            return high
        for _ in range(_HALVINGS):
            enough = excess(middle := (low + high) / 2) >= 0
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        short, over = -excess(low), excess(high)
        return low + (high - low) * np.fmin(np.fmax(short / (short + over), 0), 1)

    def draws(self, eta: Floats, log_scale: PerRow, rng: np.random.Generator) -> Floats:
        """A value for each row at each of its etas, (draws, rows)."""
        every = np.tile(np.arange(eta.shape[1]), len(eta))
        log_scales = np.broadcast_to(log_scale, eta.shape).ravel()
        law = Distribution(self.law.family, eta.ravel(), log_scales, pick(self.law.size, every))
        values = law.quantile(open_uniforms(rng, len(every)), self.lower[every], self.upper[every])
        return law.family.from_kernel_scale(values).reshape(eta.shape)


def _widened(
    ranges: _Ranges, predictor: Predictor, rows: ModelData, level: float, spent: float
) -> Floats:
    """A measurement's prediction interval, given that the mean has `spent` degrees of freedom.

    For a missing value among exact ones it is that of least squares. A wider spread also moves the
    end near a limit away from it, so that end comes from the spread without Student's allowance.
    """
    record, law = predictor.record, ranges.law
    of_eta, of_scale = predictor.variances(rows)
    n, scales = record.facts.nobs, len(record.names) - record.p
    df = np.maximum(1 / (2 * of_scale) - spent / scales, 1)
    log_scale = law.log_scale + np.log((1 + of_eta / law.sd**2) * n / max(n - spent, 1)) / 2
    allowance = np.log(critical_value(level, df) / critical_value(level))
    wide = replace(ranges, law=replace(law, log_scale=log_scale + allowance)).interval(level)
    if np.max(allowance) < _NEGLIGIBLE_WIDENING:
        return wide
    narrow = replace(ranges, law=replace(law, log_scale=log_scale)).interval(level)
    return np.array([np.minimum(wide[0], narrow[0]), np.maximum(wide[1], narrow[1])])


def _random_nodes(
    predictor: Predictor, rows: ModelData
) -> Callable[[Indices], tuple[Floats, Floats]]:
    """For some of the rows, the distribution of eta around its fitted value: nodes and weights."""
    return lambda at: (np.zeros((1, 1)), np.ones((1, 1)))


def _linear_draws(
    predictor: Predictor, rows: ModelData, count: int, rng: np.random.Generator
) -> Callable[[ModelData, Indices], tuple[Floats, PerRow]]:
    """For some of the rows and their positions, joint draws of eta and log_scale, (count, rows)."""
    if (params := skewed_draws(predictor.record, count, rng)) is not None:
        return lambda some, _: predictor.at(some, params)[:2]
    params = predictor.draws(count, rng)

    def from_normal(some: ModelData, _: Indices) -> tuple[Floats, PerRow]:
        eta, log_scale, _sd = predictor.at(some, params)
        if not predictor.family.counts:
            return eta, log_scale
        # Near the Poisson, the error of log alpha is huge while that of alpha is not. A normal
        # draw of it would be absurd; this one agrees with it when it is small.
        centre = predictor.at(some).log_scale
        return eta, centre + np.arcsinh(log_scale - centre)

    return from_normal
