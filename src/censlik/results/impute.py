"""What the model says of each hidden value. Published totals play no part."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Flags, Floats
from ..errors import FitError
from .blocks import BLOCK_ROWS, over_blocks
from .cases import Cases, fitted_cases
from .distribution import Distribution, from_kernel_scale
from .estimates import normal_quantile
from .predictors import Predictors
from .sampling import sample
from .text import Printable, Report, number, percent

if TYPE_CHECKING:
    from .fit import Fit

_PRINTED_ROWS = 10
_NEGLIGIBLE_VARIANCE, _FARTHEST_SCORE = 1e-4, 7.0
_MOST_SAMPLED = 60  # coefficients
_FAR_FROM_NORMAL = 2.0  # in log density, at the edge of the bulk
_OWN_REACH = 3.0  # standard errors
_NEGLIGIBLE_SHARE = 1e-3  # of a coefficient's precision


@dataclass(repr=False, eq=False)
class Imputation(Printable):
    """Arrays with an entry for every fitted row. An exact row has its own value in each.

    `mean` is the conditional mean at the estimates. `lower` and `upper` are equal-tailed ends,
    which for measurements allow for the estimates' uncertainty. `draws` is (draws, rows); each is
    a completed response from coefficients of its own.
    """

    mean: Floats
    lower: Floats
    upper: Floats
    draws: Floats
    hidden: Flags
    level: float
    index: Any

    def to_frame(self) -> Any:
        """The hidden rows, under the data's own labels."""
        import pandas as pd

        rows = np.flatnonzero(self.hidden)
        columns = {name: getattr(self, name)[rows] for name in ("mean", "lower", "upper")}
        columns.update({f"draw_{i}": draw[rows] for i, draw in enumerate(self.draws)})
        return pd.DataFrame(columns, rows if self.index is None else self.index[rows])

    def summary(self) -> Report:
        hidden = np.flatnonzero(self.hidden)
        rows, more = hidden[:_PRINTED_ROWS], len(hidden) - _PRINTED_ROWS
        return Report(
            [f"{len(hidden):,} hidden values of {len(self.mean):,}; {len(self.draws):,} draws"],
            ["mean", *percent(self.level)],
            [str(label) for label in (rows if self.index is None else self.index[rows])],
            [[number(end[row]) for end in (self.mean, self.lower, self.upper)] for row in rows],
            [f"to_frame() has these and {more:,} more."] if more > 0 else [],
        )


def impute(fit: Fit, draws: int, level: float, seed: Any) -> Imputation:
    normal_quantile(level)
    if not hasattr(draws, "__index__") or draws < 0:
        raise ValueError(f"draws must be a whole number, such as 20, not {draws!r}.")
    cases, likelihood, predictors = fitted_cases(fit), fit.model.likelihood, fit.predictors
    lower, upper = fit.bounds
    hidden = lower < upper
    rows = np.flatnonzero(hidden)
    filled = np.empty((3 + draws, len(cases)))
    filled[:] = lower
    shares = np.array([1 - level, 1 + level]) / 2
    spent: float = predictors.p  # degrees of freedom
    if fit.prior is not None and not fit.family.counts:
        spent -= _prior_shares(fit)[: predictors.p].sum()
    if draws:
        rng = np.random.default_rng(seed)
        thetas = _posterior_draws(fit, draws, rng)
        if approximate := thetas is None:
            noise = rng.standard_normal((draws, len(predictors.theta)))
            thetas = predictors.theta + noise @ predictors.root
        streams = int(rng.integers(1 << 63))  # one for each block, whichever thread takes it

    def fill(part: slice) -> None:
        at = rows[part]
        some = cases.take(at)
        law, ends = predictors.distribution(some), (likelihood.lower[at], likelihood.upper[at])
        least, most = lower[at], upper[at]

        def store(first: int, values: Floats) -> None:
            for column, found in zip(filled[first:], values, strict=False):
                column[at] = np.minimum(np.maximum(found, least), most)

        store(0, law.log_mass_and_mean(*ends)[1][None])
        if law.family.counts:
            store(1, _quantiles(law, shares, ends))
        else:
            store(1, _predictive_ends(predictors, spent, law, some, shares, ends))
        together = max(1, BLOCK_ROWS // len(at))
        for first in range(0, draws, together):
            eta, log_scale = predictors.at(some, thetas[first : first + together])
            if approximate and law.family.name == "negative_binomial":
                # Near the Poisson, the error of log alpha is huge while that of alpha is not. A
                # normal draw of it would be absurd; this one agrees with it when it is small.
                log_scale = law.log_scale + np.arcsinh(log_scale - law.log_scale)
            repeated, spread = _repeated(law, len(eta), (eta, log_scale), ends)
            values = sample(repeated, np.random.default_rng([streams, part.start, first]), *spread)
            store(3 + first, from_kernel_scale(law.family, values).reshape(eta.shape))

    over_blocks(fit, len(rows), fill)
    return Imputation(filled[0], filled[1], filled[2], filled[3:], hidden, level, cases.index)


def _prior_shares(fit: Fit) -> Floats:
    """How much of each coefficient's precision comes from its prior."""
    assert fit.prior is not None
    surface, bends = fit.surface, fit.prior.evaluate(fit._solution.params)[2][0]
    return -bends * surface.to_user(surface.to_user(surface.cov).T).diagonal()


def _predictive_ends(
    predictors: Predictors,
    spent: float,
    law: Distribution,
    cases: Cases,
    shares: Floats,
    ends: tuple[Any, Any],
) -> Floats:
    """Quantiles of a measurement, averaged over the uncertainty of eta and sigma.

    If an end's normal score varies with variance v over the coefficients, the average has
    sqrt(1 + v) times that score. For an exact normal sample this is Student's t to first order.
    """
    from scipy.special import ndtr, ndtri

    eta, log_scale = law.eta, law.log_scale
    of_eta, between, of_scale = predictors.covariance(cases, True)
    if max((of_eta / law.sd**2).max(), np.max(of_scale)) < _NEGLIGIBLE_VARIANCE:
        return _quantiles(law, shares, ends)
    if cases.scale is None:  # the estimate of sigma ignores what the mean's coefficients use up
        eta, log_scale = eta + spent * between, log_scale + spent * of_scale[0]
    at = Distribution(law.family, eta, log_scale, cases.size)
    moving = Distribution(law.family, eta, log_scale, cases.size, slopes=True)
    whole, widened = moving.log_mass(*ends), []
    tail = shares[0]
    score = -ndtri(tail)
    for side, share in zip((-1, 1), shares, strict=True):
        end = at.quantile(share, *ends)
        beyond = moving.log_mass(*((ends[0], end) if side < 0 else (end, ends[1])))
        a, b = (beyond - whole).slope * (tail * np.sqrt(2 * np.pi) * np.exp(score**2 / 2))
        variance = np.fmax(a * a * of_eta + 2 * a * b * between + b * b * of_scale, 0)
        reach = np.minimum(score * np.sqrt(1 + variance), max(score, _FARTHEST_SCORE))
        widened.append(at.quantile(ndtr(side * reach), *ends))
    return from_kernel_scale(law.family, np.array(widened))


def _posterior_draws(fit: Fit, count: int, rng: np.random.Generator) -> Any:
    """Coefficients from a posterior that is far from normal, or None to use the normal.

    Normal draws for a wholly censored group would often lie where its own rows rule them out.
    """
    size = len(fit.names)
    if fit.prior is None or fit.cov_type != "observed" or fit.status != "converged":
        return None
    if size > _MOST_SAMPLED:
        return None
    surface, noise = fit.surface, np.random.default_rng(0).standard_normal((4, size))
    noise *= (np.sqrt(size + 3) / np.linalg.norm(noise, axis=1))[:, None]
    # Random directions can miss one skewed coefficient among many, so try each that a prior holds.
    held = np.abs(_prior_shares(fit)) > _NEGLIGIBLE_SHARE
    own = surface.to_user(surface.cov).T[held] * (_OWN_REACH / np.asarray(fit.se)[held, None])
    steps = np.vstack([noise @ np.linalg.cholesky(surface.cov).T, own])
    falls = np.r_[np.full(len(noise), (size + 3) / 2), np.full(len(own), _OWN_REACH**2 / 2)]
    values = surface.value(surface.mode + np.vstack([np.zeros(size), steps, -steps]))
    if (np.abs(values[0] - values[1:] - np.tile(falls, 2)) < _FAR_FROM_NORMAL).all():
        return None
    try:
        params = np.asarray(fit.posterior(rng, ess=max(1000, count)).draws(count))
    except FitError:
        return None
    return surface.from_user(params) if fit.predictors.internal else params


def _quantiles(law: Distribution, shares: Floats, ends: tuple[Any, Any]) -> Floats:
    """(shares, rows)."""
    repeated, spread = _repeated(law, len(shares), (law.eta, law.log_scale), ends)
    found = repeated.quantile(shares.repeat(len(law.eta)), *spread)
    return from_kernel_scale(law.family, found).reshape(len(shares), -1)


def _repeated(
    law: Distribution, copies: int, at: tuple[Any, Any], ends: tuple[Any, Any]
) -> tuple[Distribution, list[Floats]]:
    """Copies of the rows and their ranges, end to end, for one long run of the kernels."""

    def flat(values: Any) -> Any:
        if not np.ndim(values):
            return values
        spread = np.empty((copies, len(law.eta)))
        spread[:] = values
        return spread.ravel()

    # The ranges are already cut to any window.
    return Distribution(law.family, flat(at[0]), flat(at[1]), flat(law.size)), [*map(flat, ends)]
