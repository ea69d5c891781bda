"""Adaptive importance sampling with Pareto smoothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Floats
from ..errors import FitError
from ..fitting.surface import Surface
from ..priors import Prior, StudentT
from ..results.functions import Function
from .cubic import FEWEST_ROWS, MOST_PARAMETERS, Cubic
from .pareto import smoothed
from .proposal import MultivariateT, PriorTails
from .transport import Transport
from .weighted import checked_values, moments, weighted_quantiles

LARGEST_K = 0.7
_LEAST_EFFECTIVE = 400
_ROUNDS = 14
_GOOD_EFFICIENCY = 0.5
_WIDE_SHARE, _MOST_WIDE_SHARE, _TAIL_SHARE = 0.1, 0.5, 0.2  # of the draws
_MOST_DRAWS, _MOST_NUMBERS = 400_000, 30_000_000
_BLOCK_NUMBERS = 1 << 20


class WeightedSample:
    """Draws of the coefficients whose weights have passed the diagnostic."""

    def __init__(self, params: Floats, log_weights: Floats) -> None:
        weights, self.pareto_k = smoothed(log_weights)
        self.log_mass = float(log_weights.max() + np.log(weights.mean()))
        # The widest draws of the proposal may overflow a function, and count for nothing.
        kept = weights > 1e-12 * weights.mean()
        self._params, self._weights = params[kept], weights[kept] / weights.sum()
        self.ess = float(self._weights.sum() ** 2 / (self._weights @ self._weights))

    def summarize(self, function: Function, tails: Floats) -> Floats:
        """The mean, standard deviation and quantiles of each output, (4, outputs)."""
        weights, summary = self._weights, []
        for values in function(self._params).T:
            values = checked_values(values, weights)
            spread = moments(values, weights, weights < 1e-9 / len(weights))
            summary.append([*spread, *weighted_quantiles(values, weights, tails)])
        return np.array(summary).T

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """By systematic resampling, which repeats a draw only if its weight calls for that."""
        places = np.searchsorted(self._weights.cumsum(), (np.arange(count) + rng.random()) / count)
        return self._params[rng.permutation(places.clip(0, len(self._weights) - 1))]

    def cloud(self) -> tuple[Floats, Floats]:
        return self._params, self._weights


class _Draws(NamedTuple):
    theta: Floats  # in the fit's coordinates
    x: Floats  # before the transport, or NaN for a draw of a wider law
    log_weights: Floats

    @classmethod
    def joined(cls, parts: Sequence[_Draws]) -> _Draws:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class _Mixture:
    """The proposal. Most draws are of a t that is adapted, and then transported.

    The transport follows the posterior along each axis alone, and so can miss the space between
    two long tails, as of two wholly censored groups. Wider laws in the fit's coordinates cover it.
    """

    def __init__(self, surface: Surface, p: int, priors: Sequence[Prior | None], rows: int) -> None:
        self.surface, size = surface, len(priors)
        many = rows >= FEWEST_ROWS and size <= MOST_PARAMETERS
        self.cubic = cubic if many and (cubic := Cubic(surface)).holds else None
        self.transport = self.cubic or Transport(surface, p)
        # With fewer degrees of freedom, a t in many dimensions wastes most of its draws.
        self.main = MultivariateT(10.0 + 3 * size, np.zeros(size), np.eye(size))
        bulk = np.random.default_rng(0).standard_normal((200 + 10 * size, size)).clip(-2.5, 2.5)
        self.wide, self.wide_share = MultivariateT.around(self.transport(bulk)[0]), _WIDE_SHARE
        heavy = not self.cubic and any(isinstance(prior, StudentT) for prior in priors)
        self.tails = PriorTails(surface, priors) if heavy else None

    def draw(self, count: int, rng: np.random.Generator) -> _Draws:
        step = max(_BLOCK_NUMBERS // len(self.main.mean), 1)
        lengths = (min(step, count - done) for done in range(0, count, step))
        return _Draws.joined([self._block(length, rng) for length in lengths])

    def _block(self, count: int, rng: np.random.Generator) -> _Draws:
        shares = (self.wide, self.wide_share), (self.tails, _TAIL_SHARE)
        others = [(law, int(share * count)) for law, share in shares if law]
        theta = np.vstack([law.draw(some, rng) for law, some in others])
        own = count - len(theta)
        x = np.vstack([self.main.draw(own, rng), self.transport.inverse(theta)])
        theta, log_jacobian = self.transport(x)
        log_density = np.log(own / count) + self.main.log_density(x) - log_jacobian
        for law, some in others:
            log_density = np.logaddexp(log_density, np.log(some / count) + law.log_density(theta))
        value = self.cubic.value(x) if self.cubic else self.surface.value(theta)
        x[own:] = np.nan
        return _Draws(theta, x, np.fmax(value + self.surface.log_jacobian - log_density, -np.inf))

    def adapt(self, draws: _Draws) -> None:
        own = ~np.isnan(draws.x[:, 0])
        self.main = self.main.moved(draws.x[own], draws.log_weights[own])
        self.wide = self.wide.moved(draws.theta, draws.log_weights)
        self.wide_share = min(2 * self.wide_share, _MOST_WIDE_SHARE)


def sample(
    surface: Surface,
    p: int,
    priors: Sequence[Prior | None],
    rows: int,
    wanted: int,
    rng: np.random.Generator,
) -> WeightedSample:
    """Adapt a proposal until it passes, and draw until the effective size is `wanted`."""
    size = len(priors)
    most = max(min(_MOST_DRAWS, _MOST_NUMBERS // size), 3 * wanted)
    count, best = min(max(2000, wanted // 4, 40 * size), most), 0.0
    proposal = _Mixture(surface, p, priors, rows)
    for left in reversed(range(_ROUNDS)):
        draws = proposal.draw(count, rng)
        found = WeightedSample(surface.to_user(draws.theta), draws.log_weights)
        efficiency = found.ess / count
        stalled = efficiency < 1.15 * best
        if efficiency > _GOOD_EFFICIENCY or (stalled and efficiency * most > wanted) or not left:
            for _ in range(3):
                drawn = len(draws.x)
                needed = min(int(1.03 * drawn * wanted / found.ess), most) - drawn
                if found.ess >= wanted or needed <= 0:
                    break
                draws = _Draws.joined([draws, proposal.draw(needed, rng)])
                found = WeightedSample(surface.to_user(draws.theta), draws.log_weights)
            if found.pareto_k < LARGEST_K and found.ess >= min(wanted, _LEAST_EFFECTIVE):
                return found
        proposal.adapt(draws)
        best = max(best, efficiency)
        if stalled:
            count = min(count * 3 // 2, max(most // 6, count))
    raise FitError(
        f"The posterior could not be sampled reliably: after {_ROUNDS} rounds of adaptation, "
        f"Pareto k is {found.pareto_k:.2f} (it must be below {LARGEST_K}) and the effective "
        f"sample size {found.ess:.0f} (at least {_LEAST_EFFECTIVE}). It is too far from "
        "normal for its number of parameters. Use tighter priors or fewer parameters, or run "
        "MCMC through censlik.interop.pymc.",
        "not_converged",
    )
