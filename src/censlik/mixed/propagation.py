"""Sites that share effects, joined by expectation propagation (Minka 2001).

A site's cavity distribution times its rows' likelihood is its *tilted* one. A sweep gives each site
the stand-in that has the tilted mean and variance, and joins them again. The *mismatch* is the
squared length of `Gaussian.residual`. Once it is 0, the gradient needs no derivative of the
stand-ins.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Floats, Indices
from ..fitting.newton import Ascent
from ..fitting.sums import Sums
from .correction import Quadratic, quadratic_correction, standard_steps
from .gaussian import Gaussian, Joined, Normal, StandIns
from .objective import NEGLIGIBLE, Marginal, Posteriors
from .rows import StandardRows
from .sites import axis_rule

_MISMATCH_SHARE = 0.1  # of the squared distance to the optimum, in standard errors
_FINE_MISMATCH, _FINE_SITES = 2e-10, 1000  # less in proportion for fewer sites
_CENTRE_SHARE = 0.1  # of that, at a point whose error every difference would share
_NOISY_MISMATCH = 1e-6  # from here, one that stops falling is the quadrature's own error
_MOST_SWEEPS = 80
_MEMORY = 4
_APPROXIMATE_STEPS = 20
_PLAIN_STEPS, _SECANT_STEP = 6, 0.5
_DIFFERENCE = 5e-3  # in standard errors
_SAME_INFORMATION = 0.02  # within so many standard errors
_SAME_MEANS = 5e-3  # an error in the mean's information, as a share of it
_MOST_CORRECTED_ROWS = 20_000
_FAINT = 0.2  # of a loading, in standard errors
_LEAST_VARIANCE = 1e-8  # of a cavity, over sigma^2, so that its moments keep their digits
_MOST_COUNT_LOADING = 100  # on the link's scale; past it, a climb only crawls towards infinity


class Settled(NamedTuple):
    theta: Floats
    joined: Joined
    tilted: Sums  # over the sites, in the coefficients, with the cavities held
    gradient: Floats

    @property
    def value(self) -> float:
        return float(self.tilted.value[0] + self.joined.value)


class Response(NamedTuple):
    """How means move with theta while variances hold still, and the information that follows."""

    at: Settled
    information: Floats
    effects: Floats  # (effects, size)
    marginals: Floats  # (sites, size)
    cavities: Floats


class _Mixer:
    """Chooses the next stand-ins from the last few sweeps, by Anderson's (1965) method.

    The sites of a wholly censored level all move together, and plain sweeps then crawl or swing.
    """

    def __init__(self, first: StandIns) -> None:
        self.next, self._best = first, StandIns(np.maximum(first.precision, 0), first.pull)
        self._history: list[tuple[Floats, Floats]] = []
        self._least, self._since_least, self._share = np.inf, 0, 1.0

    @property
    def stalled(self) -> bool:
        return self._since_least > 2

    def add(self, matched: StandIns, residual: Floats) -> None:
        """What the last stand-ins led to."""
        mismatch, self._since_least = float(residual @ residual), self._since_least + 1
        if mismatch < self._least:
            self._least, self._since_least, self._best = mismatch, 0, self.next
        elif mismatch > 4 * self._least:
            self._history, self._share = [], max(self._share / 2, 0.2)
        target = np.array(self.next.towards(matched, self._share))
        self._history = [*self._history[-_MEMORY:], (target, residual)]
        if earlier := self._history[:-1]:
            changes = np.array([residual - old for _, old in earlier])
            weights = np.linalg.lstsq(changes @ changes.T, changes @ residual, rcond=1e-8)[0]
            target = target - sum(
                w * (target - old) for w, (old, _) in zip(weights, earlier, strict=True)
            )
        self.next = StandIns(*target)

    def retreat(self) -> bool:
        """From stand-ins that gave no distribution. False if that has happened too often."""
        self.next = self._best.towards(self.next, 0.3)
        self._history, self._share = [], self._share / 2
        return self._share > 1e-3


class Propagation(Marginal):
    """One problem of a batch. Sweeps and steps alternate, with few sweeps while steps are long."""

    def __init__(
        self, rows: StandardRows, which: Indices, threads: int | None, tick: Callable[[], None]
    ) -> None:
        super().__init__(rows, which, threads, tick)
        self.gaussian = Gaussian(rows, self.sites.first[:-1])
        self.gain = self.gaussian.latent.gain
        scale = rows.design[self.p : self.fixed, self.sites.first[0] : self.sites.first[-1]]
        self._typical_log_sigma = scale.mean(axis=1) * (not self.family.counts)
        self.short_step = min(5e-4, 0.1 / np.sqrt(rows.weight[which[0]]))
        self._fine = _FINE_MISMATCH * min(1, self.sites.count / _FINE_SITES)
        self.response: Response | None = None  # at the last point with a value
        self._observed: Response | None = None  # with the observed information
        self._correction: Quadratic | None = None
        self._path: list[tuple[Floats, Floats]] = []  # the last points, with their gradients
        self._approximate_steps = _APPROXIMATE_STEPS

    def climb(self, theta: Floats) -> Ascent:
        """With an approximate information, then with the observed one and the correction."""
        ascent = super().climb(theta)
        if not self.is_resolved(self.which)[0]:
            return ascent
        steps, self._approximate_steps = ascent.iterations, 0
        if ascent.converged[0] and self.counts[self.which[0]] <= _MOST_CORRECTED_ROWS:
            theta, information = ascent.theta[0], ascent.sums.information[0]
            sizes, columns = theta**2 * information.diagonal(), self.layout.entries[:, 1]
            alone = np.pad(np.bincount(columns)[columns] == 1, (self.fixed, 0))  # its sign is moot
            faint = alone & (sizes > NEGLIGIBLE) & (sizes < _FAINT**2)
            self._correction = quadratic_correction(
                self._level_corrections, theta, information, faint
            )
        ascent = super().climb(ascent.theta)
        ascent.iterations += steps
        return ascent

    def __call__(self, which: Indices, theta: Floats) -> Sums:
        self._approximate_steps -= 1
        if (at := self.settle(theta[0].copy())) is None:
            return Sums(np.full((1, Sums.width(self.size)), np.nan), self.size)
        error = self.error[which]  # differences will overwrite it
        sums = Sums.of(self._with_secants(self.respond(at))[None], at.gradient[None])
        sums.value[:], sums.weight[:] = at.value, self.rows.weight[which]
        value, gradient, information = (
            self._correction.at(at.theta) if self._correction else (0, 0, 0)
        )
        sums.value[:] += value
        sums.gradient[:] += gradient
        if self._is_finishing(sums.gradient[0]) and (observed := self._observe(at)):
            sums.information[:] = observed.information
        sums.information[:] += information
        self.last[which], self.error[which] = theta, error
        return self.halted(which, sums)

    def is_resolved(self, which: Indices) -> Flags:
        far = np.abs(self.last[which, self.fixed :]).max(axis=1) > _MOST_COUNT_LOADING
        return super().is_resolved(which) & ~(far & self.family.counts)

    def _with_secants(self, response: Response) -> Floats:
        """The approximate information, made to agree with the last few steps by BFGS updates."""
        information, at = response.information, response.at
        self._path = [*self._path[-_MEMORY:], (at.theta, at.gradient)]
        slow = self._approximate_steps < _APPROXIMATE_STEPS - _PLAIN_STEPS
        for (start, before), (end, after) in pairwise(self._path if slow else ()):
            step, change = end - start, before - after
            expected = information @ step
            plausible = 0.05 < (change @ step) / (expected @ step) < 20
            if plausible and np.abs(step).max() < _SECANT_STEP:
                information = information + np.outer(change, change) / (change @ step)
                information -= np.outer(expected, expected) / (expected @ step)
        return information

    def _decrement(self, gradient: Floats) -> float:
        assert self.response is not None
        return gradient @ Sums.of(self.response.information[None], gradient[None]).solve()[0][0]

    def _is_finishing(self, gradient: Floats) -> bool:
        return self._approximate_steps < 0 and self._decrement(gradient) < 1

    def _enough(self, gradient: Floats) -> float:
        if self.response is None:
            return 1e-2 * self.sites.count
        if self._correction is not None or self._is_finishing(gradient):
            return self._fine * _CENTRE_SHARE
        return max(_MISMATCH_SHARE * self._decrement(gradient), self._fine)

    def settle(
        self, theta: Floats, mismatch: float | None = None, derivatives: int = 2
    ) -> Settled | None:
        """Sweep down to that mismatch, or to one that the next step can bear."""
        gaussian, entries = self.gaussian, tuple(self.layout.entries.T)
        loaded = self.layout.matrix(theta[self.fixed :]).T @ gaussian.z
        log_sigma = self._typical_log_sigma @ theta[self.p : self.fixed]
        gaussian.least_variance = _LEAST_VARIANCE * np.exp(2 * log_sigma)
        if (last := self.response) is None:
            cavity = gaussian.prior(loaded)
        else:
            mean, variance = last.at.joined.cavity
            cavity = Normal(mean + last.cavities @ (theta - last.at.theta), variance)
        self._tilt(theta, cavity, 0)
        mixer = _Mixer(self._matched(cavity))
        for _ in range(_MOST_SWEEPS):
            if (joined := gaussian.join(loaded, mixer.next)) is None:  # convex rows have overshot
                if not mixer.retreat():
                    return None
                continue
            cavity = joined.cavity
            self.sites.mode[:, 0] = (joined.marginal.mean - cavity.mean) / np.sqrt(cavity.variance)
            tilted = self._tilt(theta, cavity, derivatives)
            at = Settled(
                theta, joined, tilted, np.append(tilted.gradient, joined.gradient[entries])
            )
            matched = self._matched(cavity)
            residual = gaussian.residual(joined, matched)
            if not np.isfinite(left := residual @ residual):
                return None
            if left <= (self._enough(at.gradient) if mismatch is None else mismatch):
                return at
            mixer.add(matched, residual)
            if mixer.stalled and left < _NOISY_MISMATCH:
                return at
        return None

    def _tilt(self, theta: Floats, cavity: Normal, derivatives: int) -> Sums:
        self.sites.shift, self.sites.spread = cavity.mean, np.sqrt(cavity.variance)
        return self.integrate(self.which, theta[None], derivatives)

    def _matched(self, cavity: Normal) -> StandIns:
        shrink = self.sites.cov[:, 0, 0]
        variance = shrink * cavity.variance
        precision, shift = (1 - shrink) / variance, self.sites.mean[:, 0] * np.sqrt(cavity.variance)
        return StandIns(precision, shift / variance + precision * cavity.mean)

    def respond(self, at: Settled) -> Response:
        """For a point just settled, from which later ones then start.

        Each loading acts as one more covariate, which gives the average information of Gilmour,
        Thompson and Cullis (1995).
        """
        layout, fixed, gaussian, joined = self.layout, self.fixed, self.gaussian, at.joined
        precision, variance = joined.stand_ins.precision, joined.cavity.variance
        widening, (a, b) = 1 + precision * variance, layout.entries.T
        cross = self.site_slopes()[:, 0] / np.sqrt(variance)[:, None]
        inverse, own = layout.inverse(at.theta[fixed:]), joined.effects[gaussian.index]
        working = (gaussian.z[a] * own[b] + joined.loaded[b] * (inverse.T @ own)[a]).T
        forces = np.hstack([widening[:, None] * cross, -precision[:, None] * working])
        to_sites, held = gaussian.to_sites(joined.loaded), variance[:, None] * forces[:, :fixed]
        pushed = to_sites.T @ forces
        effects = gaussian.factor.solve(pushed)
        information = -pushed.T @ effects
        information[:fixed, :fixed] += at.tilted.information[0] + cross.T @ held
        information[fixed:] -= working.T @ forces
        information[fixed:, self.p :] /= 2
        information[:fixed, fixed:] = information[fixed:, :fixed].T
        # The curvature that comes from Lambda Lambda' itself, which is all there is at a boundary.
        in_cov = np.where(layout.coupled, joined.gradient, 0) @ inverse
        sizes, axes = np.linalg.eigh((in_cov + in_cov.T) / 2)
        bending = (axes * np.abs(sizes)) @ axes.T
        information[fixed:, fixed:] += bending[a[:, None], a] * (b[:, None] == b)
        marginals = to_sites @ effects
        marginals[:, fixed:] += working
        cavities = widening[:, None] * marginals
        cavities[:, :fixed] -= held
        self.response = Response(at, information, effects, marginals, cavities)
        return self.response

    def _observe(self, at: Settled) -> Response | None:
        """The observed information, by differences of the gradient, if it can be had."""
        assert self.response is not None
        rough = self.response.information
        if self._observed is not None:
            step = at.theta - self._observed.at.theta
            # Near 0, a loading's curvature goes as its square.
            sizes = np.maximum(np.abs(at.theta), _DIFFERENCE * np.abs(rough.diagonal()) ** -0.5)
            steady = (np.abs(step) < _SAME_INFORMATION * sizes)[self.fixed :].all()
            if steady and step @ rough @ step < _SAME_INFORMATION**2:
                return self._observed
        self._observed, p, steps = None, self.p, _DIFFERENCE * standard_steps(rough)
        steps[:p] = 0
        steps[:p, :p] = _DIFFERENCE * standard_steps(rough[:p, :p])
        changes, effects = steps @ rough @ steps.T, self.response.effects @ steps.T
        # With many rows, `rough` is often exact in the mean's coefficients. One step in all tells.
        mixture = np.cos(np.arange(p) ** 2) / np.sqrt(p)
        probe = self._difference(at, mixture @ steps[:p]) if p > 2 else None
        error = np.inf if probe is None else steps[:p] @ probe[0] - changes[:p, :p] @ mixture
        known = p * (np.linalg.norm(error) < _SAME_MEANS * _DIFFERENCE**2 / np.sqrt(p))
        for j in range(known, self.size):
            if (found := self._difference(at, steps[j])) is None:
                return None
            changes[j], effects[:, j] = steps @ found[0], found[1]
        changes[:known] = changes.T[:known]
        back = np.linalg.inv(steps)
        information = back @ (changes + changes.T) @ back.T / 2
        self._observed = self.response._replace(information=information, effects=effects @ back.T)
        return self._observed

    def _difference(self, at: Settled, step: Floats) -> tuple[Floats, Floats] | None:
        """Over this step: the fall of the gradient, and the rise of the effects."""
        # Near 0, a loading's curvature changes too fast for a difference on one side.
        central = (np.abs(step) > _DIFFERENCE * np.abs(at.theta))[self.fixed :].any()
        up = self.settle(at.theta + step, self._fine, 1)
        down = self.settle(at.theta - step, self._fine, 1) if central else at
        if up is None or down is None:
            return None
        rise = up.joined.effects - down.joined.effects
        return (down.gradient - up.gradient) / (1 + central), rise / (1 + central)

    def _level_corrections(self, theta: Floats, count: int) -> Floats:
        """What each level of a factor adds to the log-likelihood: see correction.py."""
        gaussian, corrections = self.gaussian, [np.zeros(1)]
        if not (slots := [a for a in gaussian.latent.intercepts if self._is_shared(a)]):
            return corrections[0]
        if (at := self.settle(theta, self._fine, 1)) is None:
            return np.full(1, np.nan)
        joined, (nodes, log_weights) = at.joined, axis_rule(count)
        log_weights = (log_weights - nodes**2 / 2)[:, None]
        for slot in slots:
            along = joined.with_f[slot] / np.sqrt(joined.own_variance[slot])
            variance, ratios = joined.marginal.variance - along**2, []
            for node in nodes:
                mean = joined.marginal.mean + node * along
                cavity, divisors = gaussian.cavity(Normal(mean, variance), joined.stand_ins)
                self._tilt(theta, cavity, 0)
                ratios.append(self.sites.value - divisors - joined.stand_ins.pull * mean / 2)
            ratios -= np.logaddexp.reduce(ratios + log_weights)
            by_level = [np.bincount(gaussian.index[slot], ratio) for ratio in ratios]
            corrections.append(np.logaddexp.reduce(by_level + log_weights))
        return np.concatenate(corrections)

    def _is_shared(self, slot: int) -> bool:
        return len(self.gaussian.latent.levels[self.layout.term[slot]]) < self.sites.count

    def posteriors(self, which: Indices) -> Posteriors:
        assert self.response is not None
        latent, joined, p = self.gaussian.latent, self.response.at.joined, self.p
        own, slopes = slice(latent.effects), (self._observed or self.response).effects
        weighted = latent.prior.matrix()[own, own] @ slopes[own, :p]
        gram = np.zeros((len(self.gain), p) * 2)
        for a, b in np.argwhere(self.layout.coupled):
            gram[a, :, b] = slopes[latent.of_slot[a], :p].T @ weighted[latent.of_slot[b]]
        structure = self.gaussian.structure(joined)
        return Posteriors([joined.effects[own]], [slopes[own]], [gram], [structure])
