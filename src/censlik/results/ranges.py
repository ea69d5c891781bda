"""The distribution of hidden values within their ranges, mixed over any random effects."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._arrays import Floats, Indices
from ..data import ModelData
from .distribution import Distribution
from .record import Record

if TYPE_CHECKING:
    from ..mixed.effects import RandomEffects

_HALVINGS = 8  # of a mixture's quantile, before it is interpolated
_NEGLIGIBLE_WEIGHT = 1e-7


@dataclass
class Ranges:
    """Hidden rows, whose eta is that of `law` plus one of some `nodes`, (nodes, rows)."""

    law: Distribution
    lower: Floats
    upper: Floats
    nodes: Floats
    weights: Floats  # the nodes' probabilities, given all the data

    def _at_nodes(self) -> list[Distribution]:
        return [replace(self.law, eta=self.law.eta + node) for node in self.nodes]

    def mean(self) -> Floats:
        means = [law.log_mass_and_mean(self.lower, self.upper)[1] for law in self._at_nodes()]
        return (self.weights * means).sum(axis=0)

    def interval(self, level: float) -> Floats:
        ends = [self._quantile(share) for share in ((1 - level) / 2, (1 + level) / 2)]
        return self.law.family.from_kernel_scale(np.array(ends))

    def _quantile(self, share: float) -> Floats:
        """By bisection between the quantiles at the least and the greatest node."""
        law, lower, upper = self.law, self.lower, self.upper
        if len(self.nodes) == 1:
            return law.quantile(share, lower, upper)
        low, high = (
            replace(law, eta=law.eta + node).quantile(share, lower, upper)
            for node in (self.nodes.min(axis=0), self.nodes.max(axis=0))
        )
        laws = self._at_nodes()
        masses = np.array([each.log_mass(lower, upper) for each in laws])

        def excess(y: Floats) -> Floats:
            below = np.exp([each.log_mass(lower, y) for each in laws] - masses)
            return np.nansum(self.weights * below, axis=0) - share

        if law.family.counts:
            while (low < high).any():
                enough = excess(middle := np.floor((low + high) / 2)) >= 0
                low, high = np.where(enough, low, middle + 1), np.where(enough, middle, high)
            return high
        for _ in range(_HALVINGS):
            enough = excess(middle := (low + high) / 2) >= 0
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        short, over = -excess(low), excess(high)
        return low + (high - low) * np.fmin(np.fmax(short / (short + over), 0), 1)

    def draws(self, by_eta: Floats, by_scale: Floats, shares: Floats) -> Floats:
        """Quantiles at these shares, with eta and log_scale moved by that much: (draws, rows)."""
        every = np.tile(np.arange(len(self.lower)), len(shares))
        law = self.law.take(every)
        law = replace(law, eta=law.eta + by_eta.ravel())
        if law.log_scale is not None:
            law.log_scale = law.log_scale + by_scale.ravel()
        values = law.quantile(shares.ravel(), self.lower[every], self.upper[every])
        return law.family.from_kernel_scale(values).reshape(shares.shape)


class Sites(NamedTuple):
    """The distribution of the random part of eta given the data, which rows of a site share."""

    effects: RandomEffects
    site: Indices  # of each row
    nodes: Floats  # (sites, nodes), in order
    weights: Floats

    @classmethod
    def of(cls, record: Record, rows: ModelData, positions: Indices) -> Sites:
        from ..mixed.conditional import Conditional

        effects = record.require_random("A site")
        site, nodes, weights = Conditional(rows, record.optimum, record.threads).marginals()
        return cls(effects, site[positions], nodes, weights)

    def rule(self, part: slice) -> tuple[Floats, Floats]:
        nodes, weights = self.nodes[self.site[part]].T, self.weights[self.site[part]].T
        needed = weights.max(axis=1) > _NEGLIGIBLE_WEIGHT
        return nodes[needed], weights[needed]

    def draws(self, rows: ModelData, count: int, rng: np.random.Generator) -> Floats:
        """Joint normal draws, each carried to its site's own distribution: (count, rows).

        That of a wholly censored group is far from normal.
        """
        from scipy.special import ndtr

        variance = self.effects.fitted(rows.random)[1]
        shares = ndtr(self.effects.draw(rows.random, rng, count) / np.sqrt(variance + 1e-300))
        # With each site's CDF raised by its number, one interpolation serves for all.
        raised = (
            self.weights.cumsum(axis=1) - self.weights / 2 + np.arange(len(self.nodes))[:, None]
        )
        return np.interp(
            self.site + shares.clip(1e-8, 1 - 1e-8), raised.ravel(), self.nodes.ravel()
        )
