"""The marginal log-likelihood as an objective, and its exact form for one grouping factor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._arrays import Floats, Indices
from ..fitting.newton import Ascent, maximise
from ..fitting.optimum import Blocks
from ..fitting.sums import Sums
from .effects import Structure
from .latent import Entries
from .rows import Sites, StandardRows, runs_of

SITE_TOLERANCE = 1e-5


class Posterior(NamedTuple):
    """The effects u given the rows, at the last point tried, for each problem in turn."""

    mean: Floats
    slopes: Floats  # (effects, size): of the mean, in theta
    counts: Indices  # of each problem's effects
    gram: Floats  # (problems, K, p, K, p): of the slots' slopes in beta, under the prior precision
    gain: Floats  # (K,), as `Latent.gain`
    structure: Callable[[int], Structure]


class Marginal(ABC):
    """theta holds the mean's and the scale's coordinates, then the loadings.

    A negative binomial's one alpha is held as its root, so that the Poisson is an ordinary point.
    """

    bend = 0
    short_step = 1e-4
    sites: Sites

    def __init__(self, rows: StandardRows, tick: Callable[[], None]) -> None:
        self.rows, self.layout, self.tick = rows, rows.layout, tick
        self.family, self.counts = rows.likelihood.family, rows.counts
        (self.p, q), loadings = rows.shape, len(rows.layout.names)
        self.fixed, self.size = self.p + q, self.p + q + loadings
        self.rooted = rows.rooted
        self.blocks = Blocks(self.p, q - self.rooted, loadings + self.rooted)
        self.sharpness = np.ones(len(self.counts))
        self.weight = rows.weight
        self.last = np.zeros((len(self.counts), self.size))  # the last point tried
        self.error = np.zeros(len(self.counts))  # of the integrals there, past their tolerance

    @abstractmethod
    def __call__(self, which: Indices, theta: Floats) -> Sums: ...

    @abstractmethod
    def posterior(self) -> Posterior: ...

    def climb(self, which: Indices, theta: Floats) -> Ascent:
        return maximise(self, which, theta)

    def unrooted(self, theta: Floats) -> Floats:
        """With log alpha in place of its root."""
        theta = theta.copy()
        if self.rooted:
            theta[:, self.p] = 2 * np.log(np.abs(theta[:, self.p]) + 1e-100)
        return theta

    def integrate(self, which: Indices, theta: Floats, second: bool = True) -> Sums:
        """The sums over sites, in as many leading coordinates as they take."""
        sites, p = self.sites, self.p
        tolerance = np.full(len(which), SITE_TOLERANCE)
        raw = sites.integrate(which, self.unrooted(theta)[:, : sites.size], tolerance, second)
        sums = Sums(np.zeros((len(which), Sums.width(sites.size))), sites.size)
        sums.value[:], self.error[which], sums.weight[:] = raw[:, 0], raw[:, 1], self.weight[which]
        sums.data[:, 3 : 1 + raw.shape[1]] = raw[:, 2:]
        self.last[which] = theta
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

    def __init__(self, rows: StandardRows, threads: int | None, tick: Callable[[], None]) -> None:
        super().__init__(rows, tick)
        order, first = runs_of(rows.problem * len(rows.terms[0].levels) + rows.codes[0])
        self.sites = Sites(rows, order, first, threads, joined=False)

    def __call__(self, which: Indices, theta: Floats) -> Sums:
        return self.integrate(which, theta)

    def posterior(self) -> Posterior:
        sites, slopes, k, p = self.sites, self.site_slopes(), self.sites.shape[2], self.p
        counts = np.bincount(sites.problem, minlength=len(self.counts))
        starts, levels = counts.cumsum() - counts, self.rows.codes[0][sites.order[sites.first[:-1]]]
        a, b = np.tril_indices(k)
        cov = (
            np.where(np.linalg.det(sites.cov)[:, None, None] > 0, sites.cov, np.eye(k))
            if k > 1
            else sites.cov
        )
        values = (1 / cov if k == 1 else np.linalg.inv(cov))[:, a, b]
        rows, columns = (k * np.arange(counts.max())[:, None] + side for side in (a, b))
        first, stride, terms = np.arange(k), np.full(k, k), len(self.rows.terms)
        in_beta, gram = (
            slopes[:, :, :p].reshape(len(slopes), -1),
            np.zeros((len(counts), k * p, k * p)),
        )
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            own = in_beta[starts[alike, None] + np.arange(count)]
            gram[alike] = own.swapaxes(1, 2) @ own

        def structure(i: int) -> Structure:
            count, own = counts[i], slice(starts[i], starts[i] + counts[i])
            precision = Entries(rows[:count].ravel(), columns[:count].ravel(), values[own].ravel())
            return Structure((levels[own],) * terms, first, stride, precision, 0, (0, 0))

        return Posterior(
            *(sites.mean.ravel(), slopes.reshape(-1, self.size), counts * k),
            *(gram.reshape(len(counts), k, p, k, p), np.ones(k), structure),
        )
