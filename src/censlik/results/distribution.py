"""Probabilities, means and quantiles of Y over ranges, all read off the kernels.

A range's log-likelihood is its log probability, and its derivative in eta is the mean of the score
there. The score is linear in Y, so that derivative gives the conditional mean of Y.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import Floats
from .._cached import cached_property
from ..families import Family, find_family
from ..likelihood import Likelihood, derivatives
from ..response import Censored
from .blocks import pick
from .dual import Dual, exp, expit, replaced, value_of

_MOST_COUNT = 1e15
_UNIT_SLOPES = {False: np.ones((1, 1, 1)), True: np.eye(2)[:, :, None]}


def to_kernel_scale(family: Family, y: Any) -> Any:
    """Values of Y as `Likelihood` keeps them: logged for the lognormal."""
    if family.name != "lognormal":
        return y
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(y, 0))


def from_kernel_scale(family: Family, y: Any) -> Any:
    return np.exp(y) if family.name == "lognormal" else y


def support(family: Family, size: Any, window: tuple[Any, Any] | None) -> tuple[Any, Any]:
    """The least and greatest values that could be recorded, on the kernels' scale."""
    least: Any = 0.0 if family.counts else -np.inf
    most = size if family.name == "binomial" else np.inf
    if window is None:
        return least, most
    return np.maximum(least, window[0]), np.minimum(most, window[1])


class Distribution:
    """The law of Y in each row. Bounds, windows and quantiles are on the kernels' scale.

    With `slopes`, probabilities and means are `Dual`. Callers silence NumPy's warnings.
    """

    def __init__(
        self,
        family: Family,
        eta: Floats,
        log_scale: Any = None,
        size: Any = None,
        window: tuple[Any, Any] | None = None,
        slopes: bool = False,
    ) -> None:
        self.family, self.size, self.window, self.slopes = family, size, window, slopes
        self.eta: Any = eta
        self.log_scale = log_scale
        if slopes:
            units = _UNIT_SLOPES[log_scale is not None]
            self.eta = Dual(eta, units[0])
            self.log_scale = None if log_scale is None else Dual(log_scale, units[1])
        self._kernel = find_family("normal" if family.name == "lognormal" else family.name)

    def take(self, rows: Any) -> Distribution:
        eta, log_scale, size = (
            pick(value_of(x), rows) for x in (self.eta, self.log_scale, self.size)
        )
        window = self.window and (pick(self.window[0], rows), pick(self.window[1], rows))
        return Distribution(self.family, eta, log_scale, size, window, self.slopes)

    @cached_property
    def support(self) -> tuple[Any, Any]:
        return support(self.family, self.size, self.window)

    @cached_property
    def location(self) -> Any:
        """What the kernel takes for eta. Every binomial is put in its logit form."""
        if self.family.link not in ("probit", "cloglog"):
            return self.eta
        eta, link = value_of(self.eta), self.family.link
        yes, no = (
            derivatives("binomial", np.full(len(eta), y), eta, None, 1, trials=1, link=link)
            for y in (1.0, 0.0)
        )
        # Past this the chance of a failure is 0 in floating point, and the odds would overflow.
        log_odds = np.minimum(yes.loglik - no.loglik, 1e6)
        return self._chained(log_odds, yes.d_eta - no.d_eta, None, self.eta)

    @cached_property
    def unit_mean(self) -> Any:
        """The latent mean for N = 1: a rate or probability, for counts."""
        if self.family.name == "binomial":
            return expit(self.location)
        if self.family.name == "lognormal":
            return exp(self.eta + 0.5 * self._dispersion)
        return exp(self.eta) if self.family.counts else self.eta

    @cached_property
    def latent_mean(self) -> Any:
        sized = self.family.counts and self.size is not None
        return self.unit_mean * self.size if sized else self.unit_mean

    @cached_property
    def _dispersion(self) -> Any:
        """The score in `location` is (Y - mean) over this."""
        if not self.family.counts:
            variance = exp(2.0 * self.log_scale)
            return variance if self.size is None else variance * (1 / self.size)
        return 1.0 if self.log_scale is None else 1.0 + exp(self.log_scale) * self.latent_mean

    @property
    def sd(self) -> Floats:
        """Of a continuous family, on the kernels' scale."""
        return np.sqrt(value_of(self._dispersion))

    def likelihood(self, lower: Floats, upper: Floats) -> Likelihood:
        """That of these rows as a function of `location`, with any truncation."""
        y = Censored(lower, upper)
        return Likelihood(self._kernel.name, y, truncation=self.window, **self._options)

    @property
    def _options(self) -> dict[str, Any]:
        return {str(self._kernel.size_keyword): self.size, "threads": 1}

    def log_mass(self, lower: Any, upper: Any) -> Any:
        """log P(lower <= Y <= upper and Y is in the window); -inf for an empty range."""
        y, empty = self._cut(lower, upper)
        return replaced(self._evaluate(y, self.location, 0)[0], empty, -np.inf)

    @cached_property
    def log_total(self) -> Any:
        return 0.0 if self.window is None else self.log_mass(-np.inf, np.inf)

    def log_mass_and_mean(self, lower: Any, upper: Any) -> tuple[Any, Any]:
        """`log_mass`, and the mean of Y itself in that range, which is 0 if it is empty."""
        y, empty = self._cut(lower, upper)
        if self.family.name == "lognormal":
            # Weighting a normal by exp(y) moves its mean up by its variance.
            log_mass = self._evaluate(y, self.eta, 0)[0]
            tilted = self._evaluate(y, self.eta + self._dispersion, 0)[0]
            mean = exp(self.eta + 0.5 * self._dispersion + (tilted - log_mass))
        else:
            log_mass, score = self._evaluate(y, self.location, 1)
            mean = self.latent_mean + self._dispersion * score
        # Far in a tail the sum cancels, and rounding may leave the range.
        ends = (from_kernel_scale(self.family, end) for end in (y.lower, y.upper))
        np.minimum(np.maximum(value_of(mean), next(ends)), next(ends), out=value_of(mean))
        return replaced(log_mass, empty, -np.inf), replaced(mean, empty, 0.0)

    def normal_score(self, u: Floats, lower: Floats, upper: Floats) -> Floats:
        """The standard normal quantile of ``P(Y < lower) + u P(lower <= Y <= upper)``."""
        from scipy.special import ndtri_exp

        step, inside = float(self.family.counts), self.log_mass(lower, upper)
        below = log_sum(self.log_mass(-np.inf, lower - step), inside + np.log(u))
        above = log_sum(self.log_mass(upper + step, np.inf), inside + np.log1p(-u))
        smaller = np.minimum(below, above) - self.log_total
        # An exact value on the edge of a window has nothing beyond it.
        smaller[smaller == -np.inf] = np.log(np.finfo(float).eps)
        return np.copysign(ndtri_exp(smaller), below - above)

    def quantile(self, u: Floats, lower: Any = -np.inf, upper: Any = np.inf) -> Floats:
        """The least y that has a share `u` of the range's probability at or below it."""
        y, _ = self._cut(lower, upper)
        if self.family.counts:
            return self._count_quantile(u, y.lower, y.upper)
        whole = Distribution(self.family, self.eta, self.log_scale, self.size)
        return np.clip(
            self.eta + self.sd * whole.normal_score(u, y.lower, y.upper), y.lower, y.upper
        )

    def _count_quantile(self, u: Floats, lower: Floats, upper: Floats) -> Floats:
        """By bisection, between the ends that Cantelli's inequality allows."""
        logit = Distribution(self._kernel, self.location, self.log_scale, self.size)
        found = logit._derivatives(Censored(lower, upper), self.location, 2)
        dispersion, latent = self._dispersion, self.latent_mean
        mean = latent + dispersion * found.d_eta
        spread = latent * expit(-self.location) if self.family.name == "binomial" else latent
        growth = spread + dispersion * found.d_eta_eta + (dispersion - 1) * found.d_eta
        sd = np.sqrt(dispersion * (np.abs(growth) + 1e-9 * (latent + mean)))
        odds, slack = np.sqrt(u / (1 - u)), 1e-9 * latent
        top = np.minimum(upper, _MOST_COUNT - 1)
        high = np.fmax(np.fmin(np.floor(mean + sd * odds + slack), top), lower)
        low = np.fmin(np.fmax(np.ceil(mean - sd / odds - slack), lower), high)
        wanted, rows = found.loglik + np.log(u), np.flatnonzero(low < high)
        while len(rows):
            some, start, stop = logit.take(rows), low[rows], high[rows]
            middle = np.floor(0.5 * (start + stop))
            reached = some._derivatives(Censored(lower[rows], middle), some.eta, 0).loglik
            enough = reached >= wanted[rows]
            low[rows] = start = np.where(enough, start, middle + 1)
            high[rows] = stop = np.where(enough, middle, stop)
            rows = rows[start < stop]
        return low

    def _cut(self, lower: Any, upper: Any) -> tuple[Censored, Any]:
        """The ranges within the support, with the whole line standing in for the empty ones."""
        start, stop = np.empty((2, len(value_of(self.eta))))
        np.maximum(lower, self.support[0], out=start)
        np.minimum(upper, self.support[1], out=stop)
        if self.family.counts:
            empty = (np.ceil(start, out=start) > np.floor(stop, out=stop)) | (start == np.inf)
        else:
            empty = start >= stop
        if empty.any():
            start, stop = np.where(empty, -np.inf, start), np.where(empty, np.inf, stop)
        return Censored(start, stop), empty

    def _derivatives(self, y: Censored, location: Floats, order: int) -> Any:
        log_scale = value_of(self.log_scale)
        return derivatives(self._kernel.name, y, location, log_scale, order, **self._options)

    def _evaluate(self, y: Censored, location: Any, order: int) -> tuple[Any, Any]:
        """The log probability and, for order 1, its derivative in `location`."""
        found = self._derivatives(y, value_of(location), order + self.slopes)
        log_mass = self._chained(found.loglik, found.d_eta, found.d_scale, location)
        if not order:
            return log_mass, None
        return log_mass, self._chained(found.d_eta, found.d_eta_eta, found.d_eta_scale, location)

    def _chained(self, value: Floats, by_location: Any, by_scale: Any, location: Any) -> Any:
        if not self.slopes:
            return value
        slope = location.slope * by_location
        if by_scale is not None:
            slope[1] += by_scale
        return Dual(value, slope)


def log_sum(a: Floats, b: Floats) -> Floats:
    """np.logaddexp, from functions that NumPy vectorises."""
    larger = np.maximum(a, b)
    return larger + np.log(1 + np.exp(np.fmax(np.minimum(a, b) - larger, -50)))
