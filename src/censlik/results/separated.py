"""Contrasts and tests for fits of a batch that have no maximum, as with a wholly censored group.

The rows of that group are fitted perfectly as its mean runs off, and the others have an ordinary
maximum. What those determine is reported as usual. The rest is tested by the likelihood ratio,
at the supremum, on the scale of least squares' F. That trusts the model, so a robust fit has only
the sign of an infinite contrast.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats, Indices
from ..fitting.covariance import assess
from ..fitting.inference import Inference, critical_value
from ..fitting.objective import LogPrior
from ..fitting.optimum import Optimum
from ..fitting.passes import LocalProblems
from ..fitting.supremum import Supremum, supremum
from .hypotheses import Hypotheses
from .inference import f_tail, joint_table, spread_table

if TYPE_CHECKING:
    from ..mixed.supremum import MixedSupremum

_AS_IF_INFINITE = 1e9  # degrees of freedom


class Suprema:
    """The suprema of a chunk's separated fits. Every other fit has NaNs."""

    def __init__(self, problems: LocalProblems, optimum: Optimum, prior: LogPrior | None) -> None:
        others = replace(
            optimum,
            theta=np.full(optimum.theta.shape, np.nan),
            at_boundary=np.zeros_like(optimum.at_boundary),
        )
        pooled = supremum(problems, others, prior)
        self.limit: Supremum | MixedSupremum = pooled
        self.robust = optimum.inference.cov_type != "observed"
        # Where the rows that remain cannot show the random effects, the pooled errors stand.
        self.inferences = [_inference(pooled, self.robust)]
        if problems.model.random:
            from ..mixed import supremum as mixed

            self.limit = mixed.MixedSupremum(problems, pooled)
            self.inferences.append(self.limit.inference())
        df, inflation = self._each(lambda inference: _corrections(inference, problems.shape[0]))
        self.df = np.minimum(df, _AS_IF_INFINITE)
        self.rows = self.df * inflation  # the exact rows that would say as much of the scale

    def _each(self, table_of: Callable[[Inference], Floats]) -> Floats:
        """A table with the fits on its second axis, each by the last inference that has it."""
        table, *others = map(table_of, self.inferences)
        for other, inference in zip(others, self.inferences[1:], strict=True):
            table[:, inference.estimated[:, 0]] = other[:, inference.estimated[:, 0]]
        return table

    def contrasts(self, wanted: Hypotheses, level: float) -> Floats:
        """As `spread_table`. An infinite contrast has one finite end; an unknown one has none."""
        limit, df = self.limit, self.df
        estimates = wanted.estimates(limit.params)
        table = self._each(lambda own: spread_table(estimates, own.spread(wanted.matrix), level))
        loose = limit.found[:, None] & ~limit.determines(wanted.matrix)
        table[:, loose | ~limit.found[:, None]] = np.nan
        for j in np.flatnonzero(loose.any(axis=0)):
            which, one = np.flatnonzero(loose[:, j]), slice(j, j + 1)
            deviance = self.rows[which] * np.log1p(
                critical_value(level, df[which]) ** 2 / df[which]
            )
            ends = limit.bounds(wanted.matrix[j], deviance / 2, which) - wanted.values[j]
            one_sided = np.isinf(ends).sum(axis=1) == 1
            table[0, which[one_sided], j] = np.nansum(ends[one_sided], axis=1)
            if self.robust:
                continue
            table[2:4, which, j], which = ends.T, which[one_sided]
            statistic = self._ratio_test(wanted.matrix[one], wanted.values[one], which)
            table[4, which, j] = f_tail(statistic, 1, df[which])
        return table

    def test(self, wanted: Hypotheses) -> Floats:
        """As `joint_table`."""
        limit = self.limit
        table = self._each(lambda own: joint_table(own, wanted, limit.params))
        table[:, ~limit.found] = np.nan
        which = np.flatnonzero(limit.found & ~limit.determines(wanted.matrix).all(axis=1))
        count, df = len(wanted.matrix), self.df[which]
        statistic = self._ratio_test(wanted.matrix, wanted.values, which)
        shown = np.where(df < _AS_IF_INFINITE, df, np.inf)
        table[:, which] = np.broadcast_arrays(statistic, count, shown, f_tail(statistic, count, df))
        return table

    def _ratio_test(self, matrix: Floats, values: Floats, which: Indices) -> Floats:
        """The F that the likelihood ratio would stand for if every row were exact."""
        if self.robust or not len(which):
            return np.full(len(which), np.nan)
        held = self.limit.restricted(matrix, values, which)
        deviance = np.maximum(2 * (self.limit.value[which] - held.value), 0)
        with np.errstate(over="ignore"):
            return self.df[which] * np.expm1(deviance / self.rows[which]) / len(matrix)


def _inference(limit: Supremum, robust: bool) -> Inference:
    coordinates, cov = limit.objective.coordinates, limit.cov
    for _ in range(2):
        cov = coordinates.from_user(limit.which, cov.swapaxes(1, 2))
    cov = np.ascontiguousarray(np.where(limit.found[:, None, None], cov, np.nan))
    return assess(limit.objective, limit.theta, cov, robust, limit.free)


def _corrections(inference: Inference, p: int) -> Floats:
    """Degrees of freedom and inflation. What runs off takes the most cautious of the mean's."""
    spread, df = inference.coefficients, inference.df
    if inference.slopes is not None:
        df = np.fmin.reduce(spread.df[:, :p], axis=1)
    inflations = (spread.t_se / spread.se)[:, :p] ** 2
    return np.array([df, np.fmax.reduce(inflations, axis=1, initial=1)])
