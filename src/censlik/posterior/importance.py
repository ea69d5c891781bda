"""Adaptive importance sampling with Pareto smoothing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._arrays import Floats
from .._blas import one_blas_thread
from ..errors import FitError
from ..fitting.surface import Surface
from ..priors import Prior, StudentT
from ..results.functions import Function
from .cubic import FEWEST_ROWS, MOST_PARAMETERS, Cubic
from .pareto import smoothed
from .proposal import Proposal
from .tails import PriorTails
from .transport import Transport
from .weighted import checked_values, moments, weighted_quantiles

LARGEST_K = 0.7
_LEAST_EFFECTIVE = 400
_ROUNDS = 14
_GOOD_EFFICIENCY = 0.5
_TAIL_SHARE = 0.2  # of the draws, if any prior is heavy-tailed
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
        self.ess = _effective(self._weights)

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


def sample(
    surface: Surface,
    p: int,
    priors: Sequence[Prior | None],
    rows: int,
    wanted: int,
    rng: np.random.Generator,
) -> WeightedSample:
    """Adapt a proposal until it passes, and draw until the effective size is `wanted`."""
    with np.errstate(all="ignore"), one_blas_thread():
        if (
            rows >= FEWEST_ROWS
            and len(priors) <= MOST_PARAMETERS
            and (cubic := Cubic(surface)).holds
        ):
            return _Sampler(surface, cubic, None, rng).run(wanted)
        heavy = any(isinstance(prior, StudentT) for prior in priors)
        tails = PriorTails(surface, priors) if heavy else None
        return _Sampler(surface, Transport(surface, p), tails, rng).run(wanted)


class _Sampler:
    def __init__(
        self,
        surface: Surface,
        transport: Transport | Cubic,
        tails: PriorTails | None,
        rng: np.random.Generator,
    ) -> None:
        self.surface, self.transport, self.tails, self.rng = surface, transport, tails, rng
        self.size = len(surface.mode)

    def run(self, wanted: int) -> WeightedSample:
        most = max(min(_MOST_DRAWS, _MOST_NUMBERS // self.size), 3 * wanted)
        count = min(max(2000, wanted // 4, 40 * self.size), most)
        proposal, best = Proposal(np.zeros(self.size), np.eye(self.size)), 0.0
        for left in reversed(range(_ROUNDS)):
            x, params, log_weights = self._draw(proposal, count)
            found = WeightedSample(params, log_weights)
            efficiency = found.ess / count
            stalled = efficiency < 1.15 * best
            enough = stalled and efficiency * most > wanted
            if efficiency > _GOOD_EFFICIENCY or enough or not left:
                for _ in range(3):
                    needed = min(int(1.03 * len(x) * wanted / found.ess), most) - len(x)
                    if found.ess >= wanted or needed <= 0:
                        break
                    more = self._draw(proposal, needed)
                    pairs = zip((x, params, log_weights), more, strict=True)
                    x, params, log_weights = map(np.concatenate, pairs)
                    found = WeightedSample(params, log_weights)
                if found.pareto_k < LARGEST_K and found.ess >= min(wanted, _LEAST_EFFECTIVE):
                    return found
            proposal = self._adapted(proposal, x, log_weights)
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

    def _draw(self, proposal: Proposal, count: int) -> tuple[Floats, Floats, Floats]:
        """Draws before and after the transport, and their log weights."""
        step = max(_BLOCK_NUMBERS // self.size, 1)
        blocks = [self._block(proposal, min(step, count - done)) for done in range(0, count, step)]
        x, params, log_weights = map(np.concatenate, zip(*blocks, strict=True))
        return x, params, np.fmax(log_weights, -np.inf)

    def _block(self, proposal: Proposal, count: int) -> tuple[Floats, Floats, Floats]:
        surface, transport, tails = self.surface, self.transport, self.tails
        far = 0 if tails is None else int(_TAIL_SHARE * count)
        x = proposal.draw(count - far, self.rng)
        if far and tails is not None and isinstance(transport, Transport):
            x = np.vstack([x, transport.inverse(surface.from_user(tails.draw(far, self.rng)))])
        theta, log_jacobian = transport(x)
        params, log_proposal = surface.to_user(theta), proposal.log_density(x) - log_jacobian
        value = transport.value(x) if isinstance(transport, Cubic) else surface.value(theta)
        if far and tails is not None:
            log_tails = np.log(far / count) + tails.log_density(params)
            log_proposal = np.logaddexp(np.log1p(-far / count) + log_proposal, log_tails)
            x[-far:] = np.nan  # keeps the tails' draws out of the proposal's adaptation
        return x, params, value - log_proposal

    def _adapted(self, proposal: Proposal, x: Floats, log_weights: Floats) -> Proposal:
        own = ~np.isnan(x[:, 0])
        x, log_weights = x[own], log_weights[own]
        least = min(max(len(x) / 20, 10 * self.size), len(x) / 4)
        return proposal.moved(x, _tempered(log_weights, least))


def _effective(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def _tempered(log_weights: Floats, least: float) -> Floats:
    """Weights to a power that leaves an effective size of `least`: a step part of the way."""
    for power in 0.8 ** np.arange(60):
        weights = np.exp(power * (log_weights - log_weights.max()))
        if _effective(weights) >= least:
            break
    return weights / weights.sum()
