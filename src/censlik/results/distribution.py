"""Each family's support, mean, quantiles and draws, all read off the kernels.

A range's log-likelihood is its log probability, and its derivative in eta is the mean of the score
there. The score is linear in Y, so that derivative gives the conditional mean of Y.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property
from .._kernels import evaluate_rows
from .._outputs import Derivatives
from .._rows import SIZE_KEYWORDS, rows_of
from ..families import Family, find_family
from ..likelihood import Likelihood, derivatives, likelihood_of
from ..response import Censored

PerRow: TypeAlias = "float | Floats"  # a number stands for all rows
Range: TypeAlias = "tuple[PerRow, PerRow]"
Seed: TypeAlias = "int | np.random.Generator | None"
V = TypeVar("V", "PerRow", "PerRow | None")

LEAST_LOG_ALPHA = -800.0  # as good as -inf, and a design can multiply it by 0
_MOST_COUNT = 1e15
_LARGEST_MEAN = 1e14  # NumPy's samplers of counts refuse far larger ones


def kernel_window(family: Family, window: Range | None) -> Range | None:
    return window and (family.to_kernel_scale(window[0]), family.to_kernel_scale(window[1]))


def pick(values: V, rows: slice | Indices) -> V:
    """Some rows of an array. A number, or None, stands for all rows."""
    return values[rows] if isinstance(values, np.ndarray) and values.ndim else values


def pick_range(ends: Range | None, rows: slice | Indices) -> Range | None:
    return ends and (pick(ends[0], rows), pick(ends[1], rows))


def open_uniforms(rng: np.random.Generator, shape: int | tuple[int, ...]) -> Floats:
    """Never 0, whose quantile may be infinite."""
    return np.maximum(rng.random(shape), 2.0**-54)


def draw(
    family: Family,
    eta: ArrayLike,
    log_scale: ArrayLike | None,
    size: ArrayLike | None,
    window: tuple[ArrayLike, ArrayLike] | None,
    rng: np.random.Generator,
) -> Floats:
    """Random values of Y, in the shape that the arguments broadcast to.

    They and the truncation `window` are in the response's units.
    """
    given = (eta, log_scale, size, *(window or (None, None)))
    shape = np.broadcast_shapes(*(np.shape(x) for x in given if x is not None))

    def flat(values: ArrayLike) -> Floats:
        return np.broadcast_to(np.asarray(values, float), shape).ravel()

    log_scales, sizes = (None if x is None else flat(x) for x in (log_scale, size))
    ends = kernel_window(family, window and (flat(window[0]), flat(window[1])))
    with np.errstate(all="ignore"):
        return Distribution(family, flat(eta), log_scales, sizes, ends).draw(rng).reshape(shape)


@dataclass
class Distribution:
    """The law of Y in each row. Bounds, windows and quantiles are on the kernels' scale.

    Callers silence NumPy's warnings.
    """

    family: Family
    eta: Floats
    log_scale: PerRow | None = None  # ignored by a family that has none
    size: PerRow | None = None
    window: Range | None = None

    def __post_init__(self) -> None:
        if self.family.scale_name is None:
            self.log_scale = None
        self._kernel = find_family("normal" if self.family.logged else self.family.name)

    def take(self, rows: slice | Indices) -> Distribution:
        log_scale, size = pick(self.log_scale, rows), pick(self.size, rows)
        return Distribution(
            self.family, self.eta[rows], log_scale, size, pick_range(self.window, rows)
        )

    @cached_property
    def support(self) -> Range:
        return self.family.support(self.size, self.window)

    @cached_property
    def location(self) -> Floats:
        """What the kernel takes for eta. Every binomial is put in its logit form."""
        if self.family.link == self._kernel.link:
            return self.eta
        eta, link = self.eta, self.family.link
        yes, no = (
            derivatives("binomial", np.full(len(eta), y), eta, None, 0, trials=1, link=link).loglik
            for y in (1.0, 0.0)
        )
        # Past this the chance of a failure is 0 in floating point, and the odds would overflow.
        return np.minimum(yes - no, 1e6)

    @cached_property
    def unit_mean(self) -> Floats:
        """The latent mean for N = 1: a rate or probability, for counts."""
        if self.family.bounded:
            return expit(self.location)
        if self.family.logged:
            return np.exp(self.eta + 0.5 * self._dispersion)
        return np.exp(self.eta) if self.family.counts else self.eta

    @cached_property
    def latent_mean(self) -> Floats:
        if self.size is None or not self.family.counts:
            return self.unit_mean
        return self.unit_mean * self.size

    @cached_property
    def _dispersion(self) -> PerRow:
        """The score in `location` is (Y - mean) over this."""
        if self.log_scale is None:
            return 1.0
        if self.family.counts:
            return 1 + np.exp(self.log_scale) * self.latent_mean
        return np.exp(2 * self.log_scale) / (1 if self.size is None else self.size)

    @property
    def sd(self) -> PerRow:
        """Of a continuous family, on the kernels' scale."""
        return np.sqrt(self._dispersion)

    def likelihood(self, lower: Floats, upper: Floats) -> Likelihood:
        """That of these rows as a function of `location`, with any truncation."""
        size = None if self.size is None else np.asarray(self.size)
        return likelihood_of(
            self._kernel, Censored._unchecked(lower, upper), size, self.window, threads=1
        )

    def log_mass(self, lower: PerRow, upper: PerRow) -> Floats:
        """log P(lower <= Y <= upper and Y is in the window); -inf for an empty range."""
        y, empty = self._cut(lower, upper)
        log_mass = self._derivatives(y, self.location, 0).loglik
        log_mass[empty] = -np.inf
        return log_mass

    @cached_property
    def log_total(self) -> PerRow:
        return 0.0 if self.window is None else self.log_mass(-np.inf, np.inf)

    def log_mass_and_mean(self, lower: PerRow, upper: PerRow) -> tuple[Floats, Floats]:
        """`log_mass`, and the mean of Y itself in that range, which is 0 if it is empty."""
        y, empty = self._cut(lower, upper)
        found = self._derivatives(y, self.location, 0 if self.family.logged else 1)
        if self.family.logged:
            # Weighting a normal by exp(y) moves its mean up by its variance.
            tilted = self._derivatives(y, self.eta + self._dispersion, 0).loglik
            mean = np.exp(self.eta + 0.5 * self._dispersion + (tilted - found.loglik))
        else:
            mean = self.latent_mean + self._dispersion * found.d_eta
        # Far in a tail the sum cancels, and rounding may leave the range.
        np.maximum(mean, self.family.from_kernel_scale(y.lower), out=mean)
        np.minimum(mean, self.family.from_kernel_scale(y.upper), out=mean)
        found.loglik[empty], mean[empty] = -np.inf, 0
        return found.loglik, mean

    def normal_score(self, u: PerRow, lower: Floats, upper: Floats) -> Floats:
        """The standard normal quantile of ``P(Y < lower) + u P(lower <= Y <= upper)``."""
        from scipy.special import ndtri_exp

        step, inside = float(self.family.counts), self.log_mass(lower, upper)
        below = np.logaddexp(self.log_mass(-np.inf, lower - step), inside + np.log(u))
        above = np.logaddexp(self.log_mass(upper + step, np.inf), inside + np.log1p(-u))
        smaller = np.minimum(below, above) - self.log_total
        # An exact value on the edge of a window has nothing beyond it.
        smaller[smaller == -np.inf] = np.log(np.finfo(float).eps)
        return np.copysign(ndtri_exp(smaller), below - above)

    def quantile(self, u: PerRow, lower: PerRow = -np.inf, upper: PerRow = np.inf) -> Floats:
        """The least y that has a share `u` of the range's probability at or below it."""
        y, _ = self._cut(lower, upper)
        if self.family.counts:
            return self._count_quantile(u, y.lower, y.upper)
        scores = replace(self, window=None).normal_score(u, y.lower, y.upper)
        return np.clip(self.eta + self.sd * scores, y.lower, y.upper)

    def draw(self, rng: np.random.Generator) -> Floats:
        """One value a row, in the response's units."""
        values = self._from_numpy(rng) if self.window is None else None
        if values is None:
            values = self.quantile(open_uniforms(rng, len(self.eta)))
        return self.family.from_kernel_scale(values.astype(float))

    def _from_numpy(self, rng: np.random.Generator) -> np.ndarray | None:
        """Far quicker than inverting the CDF, but None if some row is too extreme for it."""
        if not self.family.counts:
            return self.eta + self.sd * rng.standard_normal(len(self.eta))
        mean = self.latent_mean
        largest = (
            self.support[1] + mean if self.family.bounded else np.maximum(mean, self._dispersion)
        )
        if not (largest < _LARGEST_MEAN).all():
            return None
        if self.family.bounded:
            return rng.binomial(np.asarray(self.size, np.int64), self.unit_mean)
        if self.log_scale is not None:
            alpha = np.maximum(np.exp(self.log_scale), 1e-300)
            mean = mean * rng.gamma(1 / alpha, alpha, len(mean))
        return rng.poisson(mean)

    def _count_quantile(self, u: PerRow, lower: Floats, upper: Floats) -> Floats:
        """By bisection, between the ends that Cantelli's inequality allows."""
        logit = Distribution(self._kernel, self.location, self.log_scale, self.size)
        found = logit._derivatives(Censored._unchecked(lower, upper), self.location, 2)
        dispersion, latent = self._dispersion, self.latent_mean
        mean = latent + dispersion * found.d_eta
        spread = latent * expit(-self.location) if self.family.bounded else latent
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
            reached = some._derivatives(
                Censored._unchecked(lower[rows], middle), some.eta, 0
            ).loglik
            enough = reached >= wanted[rows]
            low[rows] = start = np.where(enough, start, middle + 1)
            high[rows] = stop = np.where(enough, middle, stop)
            rows = rows[start < stop]
        return low

    def _cut(self, lower: PerRow, upper: PerRow) -> tuple[Censored, Flags]:
        """The ranges within the support, with the whole line standing in for the empty ones."""
        start, stop = np.empty((2, len(self.eta)))
        np.maximum(lower, self.support[0], out=start)
        np.minimum(upper, self.support[1], out=stop)
        if self.family.counts:
            empty = (np.ceil(start, out=start) > np.floor(stop, out=stop)) | (start == np.inf)
        else:
            empty = start >= stop
        start[empty], stop[empty] = -np.inf, np.inf
        return Censored._unchecked(start, stop), empty

    def _derivatives(self, y: Censored, location: Floats, order: int) -> Derivatives:
        sizes = (self.size if word == self._kernel.size_keyword else None for word in SIZE_KEYWORDS)
        trials, exposure, replicates = sizes
        rows = rows_of(self._kernel, y, trials, exposure, replicates, None)
        return evaluate_rows(rows, location, self.log_scale, order, None, 1)


def expit(x: Floats) -> Floats:
    return 1 / (1 + np.exp(-x))
