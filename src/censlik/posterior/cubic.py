"""A stand-in for the log posterior of many rows, which is a cubic near its mode."""

from __future__ import annotations

import numpy as np

from .._arrays import Floats
from ..fitting.surface import Surface

FEWEST_ROWS, MOST_PARAMETERS = 5000, 40
# Of the log density at the edge of the ball, beyond which lies a hundredth of the draws and next
# to none of the mass. The error falls as the fourth power of the distance from the mode.
_TOLERANCE = 0.05
_PROBES = 16


class Cubic:
    """The Taylor series within a ball of standard errors, and the posterior itself outside it.

    Its third derivatives are differences of the information across the ball. Unless `holds`, the
    posterior is too far from any cubic. As a transport, it is the linear one.
    """

    def __init__(self, surface: Surface) -> None:
        self._surface, size = surface, len(surface.mode)
        self._axes = axes = np.linalg.cholesky(surface.cov).T
        self._log_jacobian = np.log(axes.diagonal()).sum()
        self._radius = radius = np.sqrt(size) * 1.3 + 2.8
        ends = radius * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        sums = surface.sums(surface.mode + ends @ axes)
        self._peak, self._slope = sums.value[0], axes @ sums.gradient[0]
        ahead, behind = (axes @ sums.information[1:] @ axes.T).reshape(2, size, size, size)
        self._third = ((behind - ahead) / (2 * radius)).reshape(size, -1)
        # This bounds the quartic term in every direction, and not just along the axes.
        bends = (ahead + behind - 2 * np.eye(size)).sum(axis=0)
        self.holds = bool(np.isfinite(bends).all())
        self.holds = self.holds and np.linalg.norm(bends, 2) * radius**2 / 24 < _TOLERANCE
        if self.holds:
            probes = np.random.default_rng(0).standard_normal((_PROBES, size))
            probes *= radius / np.linalg.norm(probes, axis=1, keepdims=True)
            exact = np.append(sums.value, surface.value(surface.mode + probes @ axes))
            self.holds = np.abs(self._series(np.vstack([ends, probes])) - exact).max() < _TOLERANCE

    def _series(self, x: Floats) -> Floats:
        size = x.shape[1]
        cubed = sum(
            x[:, j] * ((x @ row.reshape(size, size)) * x).sum(axis=1)
            for j, row in enumerate(self._third)
        )
        return self._peak + x @ self._slope - (x * x).sum(axis=1) / 2 + cubed / 6

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        """Points in the fit's coordinates, and the log Jacobian at each."""
        return self._surface.mode + x @ self._axes, np.full(len(x), self._log_jacobian)

    def inverse(self, theta: Floats) -> Floats:
        return (theta - self._surface.mode) @ np.linalg.inv(self._axes)

    def value(self, x: Floats) -> Floats:
        values = self._series(x)
        if (outside := np.linalg.norm(x, axis=1) > self._radius).any():
            values[outside] = self._surface.value(self(x[outside])[0])
        return values
