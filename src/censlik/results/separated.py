"""A batch's contrasts and tests, with fits that have no maximum, as for a wholly censored group.

The rows of that group are fitted perfectly as its mean runs off, and the others have an ordinary
maximum. What those determine is reported as usual. The rest is tested by the likelihood ratio,
at the supremum, on the scale of least squares' F. That trusts the model, so a robust fit has only
the sign of an infinite contrast.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Flags, Floats, Indices
from ..fitting.covariance import assess
from ..fitting.inference import Inference, critical_value, f_table
from ..fitting.objective import Regression
from ..fitting.optimum import Status
from ..fitting.problems import LocalProblems, Problems
from ..fitting.supremum import Supremum
from .hypotheses import Hypotheses
from .record import Record

if TYPE_CHECKING:
    from ..mixed.supremum import MixedSupremum

_AS_IF_INFINITE = 1e9  # degrees of freedom


def contrast_table(record: Record, wanted: Hypotheses, level: float) -> Floats:
    """(5, fits, contrasts), as `Spread.table`."""
    optimum = record.optimum
    table = optimum.inference.spread(wanted.matrix).table(wanted.estimates(optimum.params), level)
    return _with_separated(record, table, lambda suprema: suprema.contrasts(wanted, level))


def test_table(record: Record, wanted: Hypotheses) -> Floats:
    """(4, fits), as `f_table`."""
    optimum = record.optimum
    table = optimum.inference.joint_test(wanted.matrix, wanted.estimates(optimum.params))
    return _with_separated(record, table, lambda suprema: suprema.test(wanted))


def _with_separated(
    record: Record, table: Floats, at_suprema: Callable[[_Suprema], Floats]
) -> Floats:
    """Fills in the fits that have no maximum. The table's last row is of p-values."""
    optimum, batch, robust = record.optimum, record.data, record.cov_type != "observed"
    assert not isinstance(batch, Problems)
    which = optimum.status == Status.SEPARATION
    table[:, ~optimum.ok] = np.nan
    if not which.any():
        return table

    def of_chunk(problems: LocalProblems, fits: slice) -> Floats:
        if not which[fits].any():
            return table[:, fits]
        objective = Regression(problems, optimum.coordinates[fits], record.prior)
        with np.errstate(all="ignore"):
            return at_suprema(_Suprema(problems, objective, which[fits], robust))

    reason = "their tests need the rows. Save with rows=True."
    if batch is not None:
        batch.require_unchanged()
        table[:, which] = np.concatenate(batch.map_chunks(of_chunk), axis=1)[:, which]
        if not robust:
            return table
        reason = (
            "a wholly censored group has no residuals for a robust error. Fit without cov, "
            "cluster and sampling_weights to test it by the likelihood ratio."
        )
    if untested := np.isnan(table[-1, which]).reshape(which.sum(), -1).any(axis=1).sum():
        warnings.warn(
            f"{untested:,} of the fits have no maximum and no p-value, so the q-values leave "
            f"them out: {reason}",
            stacklevel=4,
        )
    return table


class _Suprema:
    """Those of a chunk's `separated` fits. The tables say nothing of its other fits."""

    def __init__(
        self, problems: LocalProblems, objective: Regression, separated: Flags, robust: bool
    ) -> None:
        pooled, self.robust = Supremum.of(objective, separated), robust
        self.limit: Supremum | MixedSupremum = pooled
        # Where the rows that remain cannot show the random effects, the pooled errors stand.
        self.inferences = [assess(objective, pooled.theta, pooled.cov, robust, pooled.free)]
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
        table[:, ~self.limit.found] = np.nan
        return table

    def contrasts(self, wanted: Hypotheses, level: float) -> Floats:
        """An infinite contrast has one finite end; an unknown one has none."""
        limit, estimates = self.limit, wanted.estimates(self.limit.params)
        table = self._each(lambda own: own.spread(wanted.matrix).table(estimates, level))
        loose = limit.found[:, None] & ~limit.determines(wanted.matrix)
        table[:, loose] = np.nan
        for j in np.flatnonzero(loose.any(axis=0)):
            which, one = np.flatnonzero(loose[:, j]), slice(j, j + 1)
            df = self.df[which]
            drop = self.rows[which] * np.log1p(critical_value(level, df) ** 2 / df) / 2
            ends = (
                limit.bounds(wanted.matrix[j], drop, self.rows[which], which)[0] - wanted.values[j]
            )
            one_sided = np.isinf(ends).sum(axis=1) == 1
            table[0, which[one_sided], j] = np.nansum(ends[one_sided], axis=1)
            if not self.robust:
                table[2:4, which, j], which = ends.T, which[one_sided]
                table[4, which, j] = self._ratio_test(
                    wanted.matrix[one], wanted.values[one], which
                )[3]
        return table

    def test(self, wanted: Hypotheses) -> Floats:
        limit, estimates = self.limit, wanted.estimates(self.limit.params)
        table = self._each(lambda own: own.joint_test(wanted.matrix, estimates))
        which = np.flatnonzero(limit.found & ~limit.determines(wanted.matrix).all(axis=1))
        table[:, which] = self._ratio_test(wanted.matrix, wanted.values, which)
        return table

    def _ratio_test(self, matrix: Floats, values: Floats, which: Indices) -> Floats:
        """The table of the F that the likelihood ratio would stand for if every row were exact."""
        df, deviance = self.df[which], np.full(len(which), np.nan)
        if len(which) and not self.robust:
            held = self.limit.restricted(matrix, values, which)
            deviance = np.maximum(2 * (self.limit.value[which] - held.value), 0)
        statistic = df * np.expm1(deviance / self.rows[which]) / len(matrix)
        return f_table(statistic, len(matrix), np.where(df < _AS_IF_INFINITE, df, np.inf))


def _corrections(inference: Inference, p: int) -> Floats:
    """Degrees of freedom and inflation. What runs off takes the most cautious of the mean's."""
    if inference.slopes is None and inference.adjusted is None:
        return np.array([inference.df, inference.inflation])
    spread = inference.coefficients
    inflations = (spread.t_se / spread.se)[:, :p] ** 2
    return np.array(
        [np.fmin.reduce(spread.df[:, :p], axis=1), np.fmax.reduce(inflations, axis=1, initial=1)]
    )
