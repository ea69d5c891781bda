"""The proposal: a mixture of multivariate t densities that can be refitted to weighted draws."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from .._arrays import Floats
from ..results.distribution import log_sum

# This share of each component has far heavier tails, which keeps the weights bounded.
_GUARD_SHARE, _GUARD_DF = 0.08, 3.0
_EM_STEPS = 12


@dataclass
class Mixture:
    shares: Floats
    means: Floats
    roots: Floats  # lower Cholesky factors of the scale matrices

    @classmethod
    def standard(cls, size: int) -> Mixture:
        return cls(np.ones(1), np.zeros((1, size)), np.eye(size)[None])

    @property
    def _df(self) -> float:
        """With fewer, a t in many dimensions wastes most draws on its centre and its tails."""
        return 10.0 + 3 * self.means.shape[1]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        df = np.where(rng.random(count) < _GUARD_SHARE, _GUARD_DF, self._df)
        x = rng.standard_normal((count, self.means.shape[1]))
        x *= np.sqrt(df / rng.chisquare(df))[:, None]
        component = rng.choice(len(self.shares), count, p=self.shares)
        for k, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            x[component == k] = mean + x[component == k] @ root.T
        return x

    def log_density(self, x: Floats) -> Floats:
        return reduce(log_sum, self._by_component(x))

    def _by_component(self, x: Floats) -> Floats:
        size = x.shape[1]
        whitened = (self._whitened(x, k) for k in range(len(self.means)))
        squares = np.array([np.einsum("ij,ij->i", z, z) for z in whitened])

        def log_t(df: float) -> Floats:
            peak = math.lgamma((df + size) / 2) - math.lgamma(df / 2)
            return (
                peak - size / 2 * math.log(df * math.pi) - (df + size) / 2 * np.log1p(squares / df)
            )

        both = log_sum(
            math.log1p(-_GUARD_SHARE) + log_t(self._df), math.log(_GUARD_SHARE) + log_t(_GUARD_DF)
        )
        log_volumes = np.log(np.einsum("kjj->kj", self.roots)).sum(axis=1)
        return both + (np.log(self.shares) - log_volumes)[:, None]

    def _whitened(self, x: Floats, k: int) -> Floats:
        return (x - self.means[k]) @ np.linalg.inv(self.roots[k]).T

    def moved(self, x: Floats, weights: Floats) -> Mixture:
        """One component, taken towards the draws' moments as far as their noise warrants."""
        size, noise = x.shape[1], weights @ weights
        z = self._whitened(x, 0)
        shift = weights @ z
        z -= shift
        change = (z.T * weights) @ z - np.eye(size)
        shift *= max(0, 1 - size * noise / (shift @ shift))
        change *= max(0, 1 - size * (size + 1) * noise / (change * change).sum())
        root = self.roots[0] @ np.linalg.cholesky(np.eye(size) + change)
        return Mixture(np.ones(1), (self.means[0] + self.roots[0] @ shift)[None], root[None])

    def refitted(self, x: Floats, weights: Floats, count: int, rng: np.random.Generator) -> Mixture:
        """`count` components fitted by EM, each drawn towards the pooled covariance."""
        size, effective = x.shape[1], 1 / (weights @ weights)
        pooled = np.cov(x.T, aweights=weights).reshape(size, size)
        copies = rng.multinomial(int(3 * effective), weights)
        x, weights = x[copies > 0], copies[copies > 0] / copies.sum()
        extra = count - len(self.shares)
        fitted = Mixture(
            np.append(self.shares * len(self.shares), np.ones(extra)) / count,
            np.vstack([self.means, x[rng.choice(len(x), extra, p=weights)]]),
            np.concatenate([self.roots, np.tile(np.linalg.cholesky(pooled), (extra, 1, 1))]),
        )
        for _ in range(_EM_STEPS):
            logs = fitted._by_component(x)
            owned = np.exp(logs - logs.max(axis=0))
            owned = owned * (weights / owned.sum(axis=0)) + 1e-300
            shares = owned.sum(axis=1)
            means = owned @ x / shares[:, None]
            covs = np.array([((x - m).T * w) @ (x - m) for m, w in zip(means, owned, strict=True)])
            pull = (size + 2) / effective
            covs = (covs + pull * pooled) / (shares + pull)[:, None, None]
            fitted = Mixture(
                (shares + 0.01) / (shares + 0.01).sum(), means, np.linalg.cholesky(covs)
            )
        return fitted
