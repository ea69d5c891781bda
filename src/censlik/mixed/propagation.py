"""Sites that share effects, joined by expectation propagation (Minka 2001).

A site is the rows with one random part f of eta. Its likelihood is stood in for by
exp(pull f - precision f^2 / 2), which makes the effects normal. Without its own stand-in, f has the
site's *cavity* distribution; that times the true likelihood is its *tilted* one. A sweep matches
every site's mean and variance of f to the tilted ones. Once they agree, the gradient needs no
derivative of the stand-ins.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._arrays import Floats, Indices
from ..fitting.newton import Ascent, maximise
from ..fitting.sums import Sums
from .effects import Structure
from .factor import Factor
from .latent import Entries, Latent, leading_flags
from .objective import Marginal, Posterior
from .rows import Sites, StandardRows, runs_of

# A sweep's mismatch is the sum over sites of twice their divergence from the tilted distributions.
_MISMATCH_SHARE = 0.1  # of the squared distance to the optimum, in standard errors
_LEAST_MISMATCH = 1e-9
_MOST_SWEEPS = 80
_LEAST_VARIANCE = 1e-8  # of a cavity, in standard units, so that its moments keep their digits
_APPROXIMATE_STEPS = 15
_DIFFERENCE = 5e-3  # in standard errors
_DIFFERENCE_MISMATCH = 1e-4 * _DIFFERENCE**2
_SAME_INFORMATION = 0.02  # within so many standard errors


class Normal(NamedTuple):
    mean: Floats
    variance: Floats


class StandIns(NamedTuple):
    precision: Floats
    pull: Floats


class Joined(NamedTuple):
    """The normal distribution that some stand-ins give."""

    stand_ins: StandIns
    effects: Floats  # the mean of u
    marginal: Normal  # of each site's f
    cavity: Normal
    value: float  # the log-likelihood, less the sites' log integrals
    gradient: Floats  # (K, K), in every entry of Lambda


class State(NamedTuple):
    """The last point that had a value, from which the next starts."""

    theta: Floats
    cavity: Normal
    cavity_slopes: Floats  # (sites, size): of the mean, in theta
    information: Floats


class Propagation(Marginal):
    """One problem of a batch. Sweeps and steps alternate, with few sweeps while steps are long."""

    def __init__(
        self, rows: StandardRows, problem: int, threads: int | None, tick: Callable[[], None]
    ) -> None:
        super().__init__(rows, tick)
        self.which, own = (
            np.array([problem]),
            slice(*np.searchsorted(rows.problem, [problem, problem + 1])),
        )
        codes = [each[own] for each in rows.codes]
        self.latent = latent = Latent(rows.terms, codes, self.layout)
        varying = [
            z[own]
            for z, t in zip(rows.z, self.layout.term, strict=True)
            if rows.terms[t].design is not None
        ]
        order, first = _distinct_rows(
            [*codes, *(np.unique(z, return_inverse=True)[1] for z in varying)]
        )
        self.sites = Sites(rows, own.start + order, first, threads, joined=True)
        heads = order[first[:-1]]
        self.z = rows.z[:, own].take(heads, axis=1)
        self.index = latent.first[:, None] + latent.stride[:, None] * np.array(
            [_positions(latent.levels[t], codes[t][heads]) for t in self.layout.term]
        )
        self.pairs = a, b = np.tril_indices(len(self.z))
        self.factor = Factor(
            np.concatenate([self.index[a].ravel(), latent.prior.rows]),
            np.concatenate([self.index[b].ravel(), latent.prior.columns]),
            latent.size - latent.effects,
            leading_flags(latent.leading, latent.size),
        )
        self.short_step = min(3e-3, 0.1 / np.sqrt(self.weight[problem]))
        self.state: State | None = None
        self.exact, self.steps, self.sweeps = False, 0, 0
        self._differenced: tuple[Floats, Floats] | None = None  # a point, and its information

    def climb(self, which: Indices, theta: Floats, held: Floats | None = None) -> Ascent:
        """With an approximate information at first, and to finish with the observed one."""
        rough = maximise(self, which, theta, held=held)
        if self.exact:
            return rough
        self.exact = True
        ascent = maximise(self, which, rough.theta, held=held)
        ascent.iterations += rough.iterations
        return ascent

    def __call__(self, which: Indices, theta: Floats) -> Sums:
        self.steps += 1
        self.exact |= self.steps > _APPROXIMATE_STEPS
        point, sums = theta[0].copy(), Sums(np.full((1, Sums.width(self.size)), np.nan), self.size)
        if (settled := self.settle(point)) is None:
            return sums
        self.joined, tilted, gradient = settled
        sums.value[:], sums.weight[:] = tilted.value + self.joined.value, self.weight[which]
        sums.gradient[:], sums.extra[:] = gradient, 0
        sums.information[:] = self.linearise(point, self.joined, tilted)
        if self.exact and (settled := self._observed_information(point, sums)) is not None:
            sums.information[:] = settled
        return sums

    def settle(
        self, theta: Floats, enough: float | None = None, second: bool = True
    ) -> tuple[Joined, Sums, Floats] | None:
        """Sweep until the mismatch is small: the normal part, the sites' sums and the gradient."""
        state, self.loaded = self.state, self.layout.matrix(theta[self.fixed :]).T @ self.z
        if state is None:
            cavity = Normal(np.zeros(self.z.shape[1]), self._floored((self.loaded**2).sum(axis=0)))
        else:
            moved = state.cavity.mean + state.cavity_slopes @ (theta - state.theta)
            cavity = Normal(moved, state.cavity.variance)
        wanted, damping, before = self.tilt(theta, cavity, False)[1], 1.0, np.inf
        known = StandIns(np.maximum(wanted.precision, 0), wanted.pull)
        for _ in range(_MOST_SWEEPS):
            joined = self.join(wanted)
            if joined is None:  # convex rows have overshot
                wanted, damping = _between(known, wanted, 0.3), damping / 2
                if damping < 1e-3:
                    return None
                continue
            known = joined.stand_ins
            self.sites.mode[:, 0] = (joined.marginal.mean - joined.cavity.mean) / np.sqrt(
                joined.cavity.variance
            )
            tilted, matched, mismatch = self.tilt(theta, joined.cavity, second, joined)
            gradient = np.append(tilted.gradient, joined.gradient[tuple(self.layout.entries.T)])
            if not np.isfinite(mismatch):
                return None
            if mismatch <= (self._enough(gradient) if enough is None else enough):
                return joined, tilted, gradient
            if mismatch > 0.7 * before:
                if mismatch < 1e-6:  # the quadrature's own noise
                    return joined, tilted, gradient
                damping = max(0.7 * damping, 0.2)
            wanted, before = _between(known, matched, damping), mismatch
        return None

    def _enough(self, gradient: Floats) -> float:
        if self.state is None:
            return 1e-2 * self.z.shape[1]
        decrement = gradient @ Sums.of(self.state.information[None], gradient[None]).solve()[0][0]
        if self.exact and decrement < 1:
            return _DIFFERENCE_MISMATCH
        return max(_MISMATCH_SHARE * decrement, _LEAST_MISMATCH)

    def _floored(self, variance: Floats) -> Floats:
        return np.maximum(variance, _LEAST_VARIANCE * self.rows.unit[self.which[0]] ** 2)

    def tilt(
        self, theta: Floats, cavity: Normal, second: bool, joined: Joined | None = None
    ) -> tuple[Sums, StandIns, float]:
        """Integrate the sites: their sums, the stand-ins that match them, and the mismatch."""
        sites = self.sites
        sites.shift, sites.spread = cavity.mean, np.sqrt(cavity.variance)
        sums = self.integrate(self.which, theta[None], second)
        shift, shrink = sites.mean[:, 0] * sites.spread, sites.cov[:, 0, 0]
        variance = shrink * cavity.variance
        precision = (1 - shrink) / variance
        matched = StandIns(precision, shift / variance + precision * cavity.mean)
        if joined is None:
            return sums, matched, np.inf
        old_shrink = 1 / (1 + joined.stand_ins.precision * cavity.variance)
        apart, wider = cavity.mean + shift - joined.marginal.mean, shrink / old_shrink - 1
        return sums, matched, float(apart @ (apart / variance) + wider @ wider / 2)

    def join(self, stand_ins: StandIns) -> Joined | None:
        """None if the stand-ins give no distribution."""
        (precision, pull), loaded, (a, b) = stand_ins, self.loaded, self.pairs
        self.sweeps += 1
        products = precision * loaded[a] * loaded[b]
        log_determinant = self.factor.update(np.append(products, self.latent.prior.values))
        if np.isnan(log_determinant):
            return None
        effects = self.factor.solve(self._to_effects(pull * loaded)[:, None])[:, 0]
        own, with_f = effects[self.index], np.zeros(loaded.shape)
        for i, j, cov in zip(
            a, b, self.factor.inverse()[: products.size].reshape(products.shape), strict=True
        ):
            with_f[i] += cov * loaded[j]
            if i != j:
                with_f[j] += cov * loaded[i]
        mean, variance = (loaded * own).sum(axis=0), (loaded * with_f).sum(axis=0)
        left = 1 - precision * variance
        if not left.min() > 0:
            return None
        force, spread = pull - precision * mean, self._floored(variance / left)
        cavity = Normal(mean - spread * force, spread)
        value = np.log1p(precision * spread).sum() - log_determinant + self.latent.log_determinant
        value += force @ (spread * force - mean)
        gradient = self.z @ (force * own - precision * with_f).T
        return Joined(stand_ins, effects, Normal(mean, variance), cavity, value / 2, gradient)

    def _to_effects(self, by_slot: Floats) -> Floats:
        return np.bincount(self.index.ravel(), by_slot.ravel(), self.latent.size)

    def to_sites(self) -> csr_array:
        """The matrix that takes u to f."""
        starts = np.arange(0, self.index.size + 1, len(self.index))
        parts = (self.loaded.T.ravel(), self.index.T.ravel(), starts)
        return csr_array(parts, (self.index.shape[1], self.latent.size))

    def linearise(self, theta: Floats, joined: Joined, tilted: Sums) -> Floats:
        """Keep how the means respond to theta, and return the information that follows from that.

        It holds the variances still. For the loadings it is the average information of Gilmour,
        Thompson and Cullis (1995), in which each acts as one more covariate.
        """
        layout, fixed, precision = self.layout, self.fixed, joined.stand_ins.precision
        variance, (a, b) = joined.cavity.variance, layout.entries.T
        widening = 1 + precision * variance
        cross = self.site_slopes()[:, 0] / np.sqrt(variance)[:, None]
        inverse = np.linalg.inv(layout.matrix(theta[fixed:] + 1e-30))
        own = joined.effects[self.index]
        working = (self.z[a] * own[b] + self.loaded[b] * (inverse.T @ own)[a]).T
        forces = np.hstack([widening[:, None] * cross, -precision[:, None] * working])
        to_sites = self.to_sites()
        pushed = to_sites.T @ forces
        self.effect_slopes = self.factor.solve(pushed)
        information = -pushed.T @ self.effect_slopes
        information[:fixed, :fixed] += (
            tilted.information[0] + (variance * cross.T) @ forces[:, :fixed]
        )
        information[fixed:] -= working.T @ forces
        information[fixed:, self.p :] /= 2
        information[:fixed, fixed:] = information[fixed:, :fixed].T
        # The curvature that comes from Lambda Lambda' itself, which is all there is at a boundary.
        in_cov = np.where(layout.coupled, joined.gradient, 0) @ inverse
        sizes, axes = np.linalg.eigh((in_cov + in_cov.T) / 2)
        bending = (axes * np.abs(sizes)) @ axes.T
        information[fixed:, fixed:] += bending[a[:, None], a] * (b[:, None] == b)
        self.site_mean_slopes = to_sites @ self.effect_slopes
        self.site_mean_slopes[:, fixed:] += working
        slopes = widening[:, None] * self.site_mean_slopes
        slopes[:, :fixed] -= variance[:, None] * forces[:, :fixed]
        self.state = State(theta, joined.cavity, slopes, information)
        return information

    def _observed_information(self, theta: Floats, sums: Sums) -> Floats | None:
        """By differences of the gradient, along axes that the approximate one makes alike."""
        rough, gradient = sums.information[0], sums.gradient[0]
        self.precision = self.factor.values
        if self._differenced is not None:
            step = theta - self._differenced[0]
            if step @ rough @ step < _SAME_INFORMATION**2:
                self.effect_slopes = self._differenced[2]
                return self._differenced[1]
        units = np.abs(rough.diagonal()) ** -0.5
        if not np.isfinite(units).all() or gradient @ sums.solve()[0][0] >= 1:
            return None
        sizes, axes = np.linalg.eigh(units[:, None] * rough * units)
        steps = units * ((axes * np.maximum(sizes, 1e-8) ** -0.5) @ axes.T) * _DIFFERENCE
        steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _DIFFERENCE, 1)
        error, moves = (
            self.error.copy(),
            [self.settle(theta + step, _DIFFERENCE_MISMATCH, False) for step in steps],
        )
        self.last[self.which], self.error = theta, error
        if any(move is None for move in moves):
            return None
        back = np.linalg.inv(steps)
        change = np.array([gradient - move[2] for move in moves]) @ steps.T
        information = back @ (change + change.T) @ back.T / 2
        self.effect_slopes = (back @ [move[0].effects - self.joined.effects for move in moves]).T
        self._differenced = (theta, information, self.effect_slopes)
        return information

    def structure(self, precision: Floats) -> Structure:
        latent, factor = self.latent, self.factor
        entries = Entries(factor.rows, factor.columns, precision)
        return Structure(
            latent.levels, latent.first, latent.stride, entries, factor.constraints, latent.leading
        )

    def posterior(self) -> Posterior:
        latent, k, p = self.latent, len(self.z), self.p
        counts, gram = (
            np.zeros(len(self.counts), np.int64),
            np.zeros((len(self.counts), k, p, k, p)),
        )
        counts[self.which] = latent.effects
        prior, slopes = latent.prior, self.effect_slopes[:, :p]
        lower = csr_array((prior.values, (prior.rows, prior.columns)), (latent.size,) * 2)
        weighted = lower @ slopes + lower.T @ slopes - lower.diagonal()[:, None] * slopes
        for a, b in np.argwhere(self.layout.coupled):
            levels = np.arange(len(latent.levels[self.layout.term[a]])) * latent.stride[a]
            gram[self.which, a, :, b] = (
                slopes[latent.first[a] + levels].T @ weighted[latent.first[b] + levels]
            )
        structure = self.structure(self.precision)
        own = slice(latent.effects)
        return Posterior(
            self.joined.effects[own],
            self.effect_slopes[own],
            counts,
            gram,
            latent.gain,
            lambda _: structure,
        )


def _between(start: StandIns, end: StandIns, share: float) -> StandIns:
    if share == 1:
        return end
    return StandIns(*(old + share * (new - old) for old, new in zip(start, end, strict=True)))


def _positions(levels: Indices, codes: Indices) -> Indices:
    place = np.zeros(levels[-1] + 1, np.int64)
    place[levels] = np.arange(len(levels))
    return place[codes]


def _distinct_rows(columns: list[Indices]) -> tuple[Indices, Indices]:
    """As `runs_of`, for rows of codes."""
    keys = columns[0]
    for column in columns[1:]:
        if int(keys.max()) >> 31:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * (column.max() + 1) + column
    return runs_of(keys)
