"""From a fit's covariance and degrees of freedom to any interval or p-value.

There is one way. A function of the coefficients gives its gradient to the fit's `Inference`, and
gets a `Spread`: an error, degrees of freedom and a shift. That makes a t interval and a p-value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property
from .sums import Sums

CovType = Literal["observed", "robust", "cluster", "survey"]

_MATRICES = ("sampling", "adjusted", "blind", "slopes")
_ARRAYS = (*_MATRICES, "estimated", "inflation", "df", "shift", "measured", "basis", "clusters")
_MANY = 2000  # degrees of freedom, past which their critical values are interpolated


def check_level(level: float) -> None:
    if 0 < level < 0.5:
        raise ValueError(
            f"level is the interval's coverage, so {level!r} would ask for a {100 * level:g}% "
            f"interval. For a {100 - 100 * level:g}% interval, give level={1 - level:g}."
        )
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0.5 and 1, such as 0.95, not {level!r}.")


def critical_value(level: float, df: Floats | float = np.inf) -> Floats | float:
    """Half the width of a t interval, in standard errors."""
    check_level(level)
    from scipy.special import stdtrit

    tail = (1 - level) / 2
    if np.size(df) < _MANY or not 1 <= (least := np.fmin.reduce(df, None)) < np.inf:
        return -stdtrit(df, tail)
    # For a million predictions SciPy takes seconds. The logarithm is smooth in 1 / df.
    curve = np.polynomial.Chebyshev.interpolate(
        lambda inverse: np.log(-stdtrit(1 / inverse, tail)), 18, [0, 1 / least]
    )
    return np.exp(curve(1 / df))


def f_table(statistic: Floats, count: int, df: Floats) -> Floats:
    """F, its two degrees of freedom and its p-value, as four rows."""
    from scipy.special import chdtrc, fdtrc

    infinite = np.isinf(df)
    p_value = np.asarray(fdtrc(count, np.where(infinite, 1, df), statistic))
    p_value[infinite] = chdtrc(count, count * statistic[infinite])
    return np.stack(np.broadcast_arrays(statistic, count, df, p_value))


class Spread(NamedTuple):
    """The sampling error of some functions of the coefficients. NaN where there is none."""

    se: Floats  # from the fit's `cov`
    t_se: Floats  # what intervals and tests use in its place
    df: Floats
    shift: Floats | float = 0.0  # of an interval's centre, for the bias of a scale

    def reach(self, level: float) -> Floats:
        return critical_value(level, self.df) * self.t_se

    def interval(self, estimate: Floats, level: float) -> tuple[Floats, Floats]:
        centre, reach = estimate + self.shift, self.reach(level)
        return centre - reach, centre + reach

    def statistic(self, estimate: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return (estimate + self.shift) / self.t_se

    def p_value(self, estimate: Floats) -> Floats:
        """Two-sided, against 0."""
        from scipy.special import stdtr

        return np.asarray(2 * stdtr(self.df, -np.abs(self.statistic(estimate))))

    def table(self, estimate: Floats, level: float) -> Floats:
        """Estimates, errors, lower ends, upper ends and p-values, as five rows."""
        return np.stack(
            [estimate, self.se, *self.interval(estimate, level), self.p_value(estimate)]
        )


@dataclass(frozen=True, eq=False)
class Inference:
    """The covariances and degrees of freedom of one fit, or with a leading axis of a batch.

    Matrices are (P, P), with zeros for a coefficient that is not `estimated`. They are in the
    users' coefficients, unless a badly conditioned design would cost x'Vx its digits there.
    Then a step t in their coordinates is ``t @ basis`` in the users'.
    """

    cov_type: CovType
    sampling: Floats  # the inverse information, or the sandwich
    estimated: Flags  # False throughout a failed fit, and for the scale at the Poisson limit
    inflation: Floats  # intervals use this multiple of `adjusted`, or else of `sampling`
    df: Floats  # of every function, unless `slopes` or `measured` refine it
    shift: Floats  # as in `Spread`, for each of the users' coefficients
    adjusted: Floats | None = None  # the jackknife's covariance, or the restricted likelihood's
    blind: Floats | None = None  # g'Bg > 0 if a gradient g is known from one cluster alone
    slopes: Floats | None = None  # (K, P, P): g'Vg has the variance 2 sum((g'Sg)^2)
    measured: Floats | None = None  # with one sigma, the exact rows' share of the information
    basis: Floats | None = None
    clusters: Indices | None = None  # 1 if any stratum has only one

    @classmethod
    def asymptotic(cls, cov: Floats, cov_type: CovType) -> Inference:
        """From a covariance alone, which has NaN for what was not estimated."""
        estimated, ones = ~np.isnan(_diagonal(cov)), np.ones(cov.shape[:-2])
        sampling = cov if estimated.all() else np.where(np.isnan(cov), 0, cov)
        return cls(cov_type, sampling, estimated, ones, np.inf * ones, np.zeros(estimated.shape))

    @classmethod
    def joined(cls, parts: Sequence[Inference]) -> Inference:
        """Batches of one model, end to end."""
        if any(part.basis is not None for part in parts):
            parts = [replace(part, basis=part._basis_or_identity()) for part in parts]
        return parts[0]._with(lambda name: np.concatenate([getattr(p, name) for p in parts]))

    def __getitem__(self, fits: int | slice | Indices | Flags) -> Inference:
        return self._with(lambda name: getattr(self, name)[fits, ...])

    def _with(self, new: Callable[[str], np.ndarray], names: Sequence[str] = _ARRAYS) -> Inference:
        """With new values for the named arrays, where they are present."""
        values = {name: getattr(self, name) for name in _ARRAYS}
        values |= {name: new(name) for name in names if values[name] is not None}
        return Inference(self.cov_type, **values)

    def mapped(self, function: Callable[[Floats], Floats]) -> Inference:
        """In other coordinates, to which `function` takes the last axis of a batch's array."""

        def both_sides(matrices: Floats) -> Floats:
            for _ in range(2):
                rows = function(matrices.reshape(len(matrices), -1, matrices.shape[-1]))
                matrices = rows.reshape(*matrices.shape[:-1], -1).swapaxes(-1, -2)
            return 0.5 * (matrices + matrices.swapaxes(-1, -2))

        return self._with(lambda name: both_sides(getattr(self, name)), _MATRICES)

    @cached_property
    def cov(self) -> Floats:
        """In the users' coefficients, with NaN for any that has no error."""
        cov, known = self._for_users(self.sampling), self.estimated
        if self.blind is not None and self.cov_type != "robust":  # HC0 is reported as defined
            known = known & (_diagonal(self._for_users(self.blind)) <= 0)
        return cov if known.all() else np.where(known[..., None] & known[..., None, :], cov, np.nan)

    @property
    def se(self) -> Floats:
        return np.sqrt(np.maximum(_diagonal(self.cov), 0))

    @cached_property
    def t_cov(self) -> Floats:
        """The covariance for intervals and tests, in the coordinates of the other matrices."""
        base = self.sampling if self.adjusted is None else self.adjusted
        return self.inflation[..., None, None] * base

    @cached_property
    def root(self) -> Floats:
        """R with R'R = `t_cov` in the users' coefficients. It is singular with few clusters."""
        return self.to_user(matrix_root(self.t_cov) * self.estimated[..., None, :])

    @cached_property
    def coefficients(self) -> Spread:
        """Of each of the users' coefficients."""
        spread = self.spread_by(lambda matrix: _diagonal(self._for_users(matrix)), self.estimated)
        return spread._replace(se=self.se, shift=self.shift)

    def spread(self, gradients: Floats) -> Spread:
        """Of k functions, whose gradients in the users' coefficients are (..., k, P)."""
        known = ~((gradients != 0) & ~self.estimated[..., None, :]).any(axis=-1)
        own = self._own(gradients)
        spread = self.spread_by(lambda matrix: ((own @ matrix) * own).sum(axis=-1), known)
        return spread._replace(shift=(gradients @ self.shift[..., None])[..., 0])

    def spread_by(self, form: Callable[[Floats], Floats], known: Flags | bool = True) -> Spread:
        """Of functions whose variances under a matrix V are ``form(V)``, with no shift."""
        if self.blind is not None:
            known = known & (form(self.blind) <= 0)
        variance = np.where(known, np.maximum(form(self.sampling), 0), np.nan)
        adjusted = variance
        if self.adjusted is not None:
            adjusted = np.where(known, np.maximum(form(self.adjusted), 0), np.nan)
        adjusted = adjusted * self.inflation[..., None]
        df = self.df[..., None]
        if self.slopes is not None:  # Satterthwaite's, times the share that the mean leaves
            wobble = sum(form(slope) ** 2 for slope in np.moveaxis(self.slopes, -3, 0))
            with np.errstate(divide="ignore", invalid="ignore"):
                df = np.fmin(df, np.maximum(variance**3 / (wobble * adjusted), 1))
        elif self.measured is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                squares = form(self.sampling[..., -1:] * self.sampling[..., -1:, :])
                through_sigma = squares / (variance * self.sampling[..., -1, -1:])
            df = _censored_df(df, self.measured[..., None], through_sigma)
        return Spread(np.sqrt(variance), np.sqrt(adjusted), df)

    def joint_test(self, gradients: Floats, estimates: Floats) -> Floats:
        """The `f_table` of the hypothesis that k independent functions are all 0.

        NaN if they cannot be tested together, as when there are no more than k clusters.
        """
        k, spread, own = gradients.shape[-2], self.spread(gradients), self._own(gradients)
        cov = (own @ self.t_cov @ own.swapaxes(-1, -2)).reshape(-1, k, k)
        centres = (estimates + spread.shift).reshape(-1, k)
        with np.errstate(all="ignore"):
            solution, pivot = Sums.of(cov, centres).solve()
            statistic = np.where(pivot > 1e-13, (solution * centres).mean(axis=1), np.nan)
            statistic, df = statistic.reshape(self.df.shape), 1 / (1 / spread.df).mean(axis=-1)
            if self.cov_type != "observed":  # Hotelling's, since the whole matrix is estimated
                df = self.df - k + 1
                statistic = statistic * np.where(df < np.inf, df / self.df, 1)
        usable = (spread.t_se > 0).all(axis=-1) & (df >= 1) & ~np.isnan(statistic)
        return f_table(np.where(usable, statistic, np.nan), k, np.where(usable, df, np.nan))

    def to_user(self, steps: Floats) -> Floats:
        """Steps in the matrices' coordinates, as steps of the users' coefficients."""
        return steps if self.basis is None else steps @ self.basis

    def _own(self, gradients: Floats) -> Floats:
        return gradients if self.basis is None else gradients @ self.basis.swapaxes(-1, -2)

    def _for_users(self, matrix: Floats) -> Floats:
        if self.basis is None:
            return matrix
        mapped = self.basis.swapaxes(-1, -2) @ matrix @ self.basis
        return 0.5 * (mapped + mapped.swapaxes(-1, -2))

    def _basis_or_identity(self) -> Floats:
        identity = np.broadcast_to(np.eye(self.sampling.shape[-1]), self.sampling.shape)
        return identity if self.basis is None else self.basis


def _censored_df(df: Floats, measured: Floats, through_sigma: Floats) -> Floats:
    """For functions that have these squared correlations with log sigma.

    Which rows are censored gives a probit, whose z statistics do not depend on sigma. So sigma's
    error enters a function's standard error only by the exact rows' share. It also enters the
    estimate, by their correlation, and at worst the two add up.
    """
    entering = np.fmin(measured + np.sqrt(np.abs(through_sigma)), 1)
    # For log sigma itself, Cornish and Fisher's expansions of the chi-square's 95% interval and
    # of the t's have the same width if the t has 2.5 times the degrees of freedom.
    return np.where(through_sigma > 1 - 1e-9, 2.5 * df, 1 + (df - 1) / entering**2)


def matrix_root(cov: Floats) -> Floats:
    """R with R'R = cov, which may be singular."""
    se = np.sqrt(np.maximum(_diagonal(cov), 1e-300))
    values, vectors = np.linalg.eigh(cov / se[..., None] / se[..., None, :])
    return np.sqrt(np.maximum(values, 0))[..., None] * vectors.swapaxes(-1, -2) * se[..., None, :]


def _diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=-2, axis2=-1)
