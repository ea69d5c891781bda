"""The marginal log-likelihood as an objective, and its exact form for one grouping factor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Floats, Indices
from ..fitting.newton import Ascent, maximise
from ..fitting.optimum import Blocks
from ..fitting.sums import Sums
from .effects import Structure
from .latent import Entries
from .rows import StandardRows
from .sites import Sites, rules

NEGLIGIBLE = 1e-6  # twice the log-likelihood that a loading must be worth, or it is 0
# Of a site's integral: the error of its gradient, in the prior's sds.
_TOLERANCE, _ROUGH_TOLERANCE = 1e-5, 1e-3
_SHORT_SHARE, _SMALL_LOADING, _NO_GAIN = 5e-4, 0.05, 1e-7
_SHARP_VARIANCE = 1e-7  # of an effect given its rows, as a share of that before them
_DIFFERENCE = 1e-2  # in standard errors
_MOST_ERROR = 5e-3  # of sites that no rule resolves, over the root of the number of rows


class Posteriors(NamedTuple):
    """For each of some problems, its effects u given its rows, at the last point tried."""

    means: list[Floats]
    slopes: list[Floats]  # (effects, size): of the mean, in theta
    grams: list[Floats]  # (K p, K p): of the slopes in the coefficients, under the prior precision
    structures: list[Structure]


class Marginal(ABC):
    """Of the problems `which`. theta has the coefficients' coordinates, then the loadings."""

    bend = 0
    short_step = 1e-4
    _most_error = _MOST_ERROR

    def __init__(
        self, rows: StandardRows, which: Indices, threads: int | None, tick: Callable[[], None]
    ) -> None:
        self.sites, self.gain = Sites(rows, which, threads), np.ones(len(rows.z))  # as in `Latent`
        self.rows, self.layout, self.which, self.tick = rows, rows.layout, which, tick
        self.family, self.counts, self.rooted = rows.likelihood.family, rows.counts, rows.rooted
        (self.p, q), loadings = rows.shape, len(rows.layout.names)
        self.fixed, self.size = self.p + q, self.p + q + loadings
        self.blocks = Blocks(self.p, q - self.rooted, loadings + self.rooted)
        self.sharpness = np.ones(len(self.counts))
        self.last = np.full((len(self.counts), self.size), np.inf)  # the last point tried
        self.error = np.zeros(len(self.counts))  # there, of the sites that no rule resolves

    @abstractmethod
    def __call__(self, which: Indices, theta: Floats) -> Sums: ...

    @abstractmethod
    def posteriors(self, which: Indices) -> Posteriors: ...

    def climb(self, theta: Floats) -> Ascent:
        """Wide effects flatten a maximum, so a last step is short if it is so beside them.

        One at a loading of 0 may be flat too, but a loading so small is not running off.
        """
        ascent = maximise(self, self.which, theta)
        step, loadings = np.abs(ascent.sums.solve()[0]), np.abs(ascent.theta[:, self.fixed :])
        short = step < _SHORT_SHARE * np.maximum(loadings.max(axis=1, keepdims=True), 1)
        short[:, self.fixed :] |= loadings + step[:, self.fixed :] < _SMALL_LOADING
        ascent.converged |= short.all(axis=1) & (ascent.decrement < _NO_GAIN)
        return ascent

    def use_finest_rules(self) -> None:
        """At edges so sharp, the error is overstated, so more of it is allowed."""
        self.sites.rules, self._most_error = rules(self.sites.k, True), 6 * _MOST_ERROR

    def is_resolved(self, which: Indices) -> Flags:
        return self.error[which] < self._most_error * np.sqrt(self.counts[which])

    def halted(self, which: Indices, sums: Sums) -> Sums:
        """End the climbs in which sigma or an sd has run so far that no rule resolves a site.

        With slopes the rules are coarser, and a climb can pass such points on its way to a maximum.
        """
        sums.gradient[~self.is_resolved(which) & (self.sites.k == 1)] = 0
        return sums

    def integrate(
        self, which: Indices, theta: Floats, derivatives: int, tolerance: Floats | float = 0
    ) -> Sums:
        """The sums over sites, in as many leading coordinates as they take."""
        point, p = self.rows.unrooted(theta)[:, : self.sites.size], self.p
        sums = self.sites.integrate(
            which, point, np.maximum(tolerance, [_TOLERANCE] * len(which)), derivatives
        )
        self.last[which], self.error[which] = theta, sums.extra
        sums.weight[:], sums.extra[:] = self.rows.weight[which], 0
        if self.rooted:
            turn = 2 / theta[:, p, None]
            sums.information[:, p] *= turn
            sums.information[:, :, p] *= turn
            sums.information[:, p, p] += sums.gradient[:, p] * turn[:, 0] ** 2 / 2
            sums.gradient[:, p] *= turn[:, 0]
        self.tick()
        return sums

    def site_slopes(self) -> Floats:
        """(sites, k, size): how each site's mean of u moves with theta."""
        slopes = self.sites.slopes.copy()
        if self.rooted:
            slopes[:, :, self.p] *= 2 / self.last[self.sites.problem, self.p, None]
        return slopes


class OneFactor(Marginal):
    """Each group is a site, independent of the others, so this is adaptive quadrature."""

    def __call__(self, which: Indices, theta: Floats) -> Sums:
        step = np.abs(theta - self.last[which]).max(axis=1)
        sums = self.integrate(which, theta, 2, np.fmin(0.01 * step**2, _ROUGH_TOLERANCE))
        sharp = np.einsum("sjj->sj", self.sites.cov).min(axis=1) < _SHARP_VARIANCE
        at = np.flatnonzero(np.isin(which, self.sites.problem[sharp]) & self.is_resolved(which))
        if len(at):
            sums.information[at] = self._by_differences(which[at], theta[at], sums.information[at])
        return self.halted(which, sums)

    def _by_differences(self, which: Indices, theta: Floats, rough: Floats) -> Floats:
        """Where rows all but fix an effect, the information is a difference of huge sums that has
        lost its digits. The gradient keeps more, so its differences are taken instead.
        """
        information, curvature = np.empty(rough.shape), np.abs(np.einsum("bjj->bj", rough))
        lengths = _DIFFERENCE / np.sqrt(np.maximum(curvature, 1))
        for j, axis in enumerate(np.eye(self.size)):
            length = lengths[:, j, None]
            up, down = (self.integrate(which, theta + s * length * axis, 1) for s in (1, -1))
            information[:, j] = (down.gradient - up.gradient) / (2 * length)
        self.integrate(which, theta, 1)
        # Of an entry's two differences, that over the longer step has the less rounding.
        information *= lengths[:, :, None] / (lengths[:, :, None] + lengths[:, None])
        return information + information.swapaxes(1, 2)

    def posteriors(self, which: Indices) -> Posteriors:
        sites, k = self.sites, len(self.gain)
        a, b = np.tril_indices(k)
        if k == 1:  # LAPACK's calls would take longer than the quadrature
            inverse = 1 / sites.cov
        else:
            inverse = np.linalg.inv(
                np.where(np.linalg.det(sites.cov)[:, None, None] > 0, sites.cov, np.eye(k))
            )
        bounds = np.searchsorted(sites.problem, np.arange(len(self.counts) + 1))
        first = k * np.arange(np.diff(bounds).max())[:, None]
        rows, columns = (first + a).ravel(), (first + b).ravel()
        values = np.ascontiguousarray(inverse[:, a, b]).ravel()
        levels = self.rows.codes[0][sites.first[:-1]]
        slots, stride, terms = np.arange(k), np.full(k, k), len(self.rows.terms)
        mean, slopes = sites.mean.ravel(), self.site_slopes()
        in_mean = slopes[:, :, : self.p].reshape(len(slopes), -1)
        slopes, found = slopes.reshape(-1, self.size), Posteriors([], [], [], [])
        # Threads take turns at this loop, so it only slices.
        for start, end in zip(bounds[which].tolist(), bounds[which + 1].tolist(), strict=True):
            own = values[start * len(a) : end * len(a)]
            precision = Entries(rows[: len(own)], columns[: len(own)], own)
            found.means.append(mean[start * k : end * k])
            found.slopes.append(slopes[start * k : end * k])
            found.grams.append(in_mean[start:end].T.dot(in_mean[start:end]))
            found.structures.append(
                Structure((levels[start:end],) * terms, slots, stride, precision)
            )
        return found
