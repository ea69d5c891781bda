"""The proposal: a multivariate t that can be moved towards weighted draws."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._arrays import Floats

# This share of the draws has far heavier tails, which keeps the weights bounded.
_GUARD_SHARE, _GUARD_DF = 0.08, 3.0


@dataclass
class Proposal:
    mean: Floats
    root: Floats  # the lower Cholesky factor of the scale matrix

    @property
    def _df(self) -> float:
        """With fewer, a t in many dimensions wastes most draws on its centre and its tails."""
        return 10.0 + 3 * len(self.mean)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        df = np.where(rng.random(count) < _GUARD_SHARE, _GUARD_DF, self._df)
        x = rng.standard_normal((count, len(self.mean)))
        x *= np.sqrt(df / rng.chisquare(df))[:, None]
        return self.mean + x @ self.root.T

    def log_density(self, x: Floats) -> Floats:
        size, z = len(self.mean), self._whitened(x)
        squares = np.einsum("ij,ij->i", z, z)

        def log_t(df: float) -> Floats:
            power = (df + size) / 2
            peak = math.lgamma(power) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
            return peak - power * np.log1p(squares / df)

        usual = math.log1p(-_GUARD_SHARE) + log_t(self._df)
        guard = math.log(_GUARD_SHARE) + log_t(_GUARD_DF)
        return np.logaddexp(usual, guard) - np.log(self.root.diagonal()).sum()

    def moved(self, x: Floats, weights: Floats) -> Proposal:
        """Taken towards the draws' mean and covariance, as far as their noise warrants."""
        size, noise = len(self.mean), float(weights @ weights)
        z = self._whitened(x)
        shift = weights @ z
        z -= shift
        change = (z.T * weights) @ z - np.eye(size)
        shift *= max(0, 1 - size * noise / float(shift @ shift))
        change *= max(0, 1 - size * (size + 1) * noise / (change * change).sum())
        stretch = np.linalg.cholesky(np.eye(size) + change)
        return Proposal(self.mean + self.root @ shift, self.root @ stretch)

    def _whitened(self, x: Floats) -> Floats:
        return (x - self.mean) @ np.linalg.inv(self.root).T
