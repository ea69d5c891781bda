"""The distributions that importance sampling draws from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Floats
from ..fitting.surface import Surface
from ..priors import Prior, StudentT

_HEAVY_DF = 3.0
_WIDENING = 4  # an interval's ends lie far out, where the prior itself would put few draws


@dataclass
class MultivariateT:
    df: float
    mean: Floats
    root: Floats  # the lower Cholesky factor of the scale matrix

    @classmethod
    def around(cls, points: Floats) -> MultivariateT:
        """With heavy tails, and the mean and covariance of these points as its centre and scale."""
        mean = points.mean(axis=0)
        return cls(_HEAVY_DF, mean, _root(points - mean) / np.sqrt(len(points)))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        x = rng.standard_normal((count, len(self.mean)))
        x *= np.sqrt(self.df / rng.chisquare(self.df, count))[:, None]
        return self.mean + x @ self.root.T

    def log_density(self, x: Floats) -> Floats:
        df, size, z = self.df, len(self.mean), self._whitened(x)
        power = (df + size) / 2
        peak = math.lgamma(power) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
        peak -= np.log(self.root.diagonal()).sum()
        return peak - power * np.log1p(np.einsum("ij,ij->i", z, z) / df)

    def moved(self, x: Floats, log_weights: Floats) -> MultivariateT:
        """Taken towards the draws' mean and covariance, as far as their noise warrants."""
        weights = np.exp(log_weights - log_weights.max())
        z, weights = self._whitened(x[weights > 1e-9]), weights[weights > 1e-9] / weights.sum()
        size, noise, shift = len(self.mean), weights @ weights, weights @ z
        z = (z - shift) * np.sqrt(weights)[:, None]
        shift *= max(0, 1 - size * noise / (shift @ shift))
        trust = max(0, 1 - size * (size + 1) * noise / np.square(z.T @ z - np.eye(size)).sum())
        stretch = _root(np.vstack([np.sqrt(trust) * z, np.sqrt(1 - trust) * np.eye(size)]))
        return MultivariateT(self.df, self.mean + self.root @ shift, self.root @ stretch)

    def _whitened(self, x: Floats) -> Floats:
        return (x - self.mean) @ np.linalg.inv(self.root).T


def _root(rows: Floats) -> Floats:
    """The Cholesky factor of their cross-product, which a thin ridge would make singular."""
    root = np.transpose(np.linalg.qr(rows, "r"))
    return root * np.sign(root.diagonal())


class PriorTails:
    """Each coefficient by itself: from its heavy-tailed prior, or else from near the mode.

    Where the likelihood levels off, the posterior runs on along the users' own axes, in ridges
    too thin and far for a proposal fitted around the mode to find.
    """

    def __init__(self, surface: Surface, priors: Sequence[Prior | None]) -> None:
        self._surface, mode = surface, surface.to_user(surface.mode[None])[0]
        se = np.linalg.norm(
            surface.to_user(np.linalg.cholesky(surface.cov).T.astype(float)), axis=0
        )
        self._near = [StudentT(_HEAVY_DF, *pair) for pair in zip(mode, se, strict=True)]
        self._far = {
            j: replace(prior, scale=_WIDENING * prior.scale)
            for j, prior in enumerate(priors)
            if isinstance(prior, StudentT)
        }
        self._share = min(0.7, 2 / len(self._far))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        def sample(t: StudentT) -> Floats:
            return t.loc + t.scale * rng.standard_t(t.df, count)

        columns = [*map(sample, self._near)]
        for j, prior in self._far.items():
            columns[j] = np.where(rng.random(count) < self._share, sample(prior), columns[j])
        return self._surface.from_user(np.column_stack(columns).clip(-1e100, 1e100))

    def log_density(self, theta: Floats) -> Floats:
        params = self._surface.to_user(theta)
        logs = [near.terms(x, "identity")[0] for near, x in zip(self._near, params.T, strict=True)]
        for j, prior in self._far.items():
            far = np.log(self._share) + prior.terms(params[:, j], "identity")[0]
            logs[j] = np.logaddexp(np.log1p(-self._share) + logs[j], far)
        return np.sum(logs, axis=0) + self._surface.log_jacobian
