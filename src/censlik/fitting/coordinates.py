"""The well-conditioned coordinates in which a fit runs, and their map to users' coefficients."""

from __future__ import annotations

import numpy as np

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property


class Coordinates:
    """For each problem of a batch, the design is used as ``((X - centre) * gain) @ basis``.

    The mean's p columns come first and the scale's follow; the two never mix. Gains are powers
    of two that bring a column within [-1, 1], so a coordinate bounds its effect on any row.
    A column is centred only if it stays clear of zero, which leaves indicators sparse, and only
    if the design holds a constant that can make up for it.
    The upper triangular `basis` is None until some design needs more than that.

    Methods map the last axis of an array whose first runs over the problems in `which`.
    That axis may stop after the mean's coordinates.
    """

    def __init__(self, summary: Floats, counts: Indices, p: int, levels: Flags | None) -> None:
        """`levels` marks any of the mean's indicators that add up to a column of ones."""
        self.p, self.size, self._summary, self._levels = p, summary.shape[2], summary, levels
        low, high = summary[:, 0], summary[:, 1]
        self.centre = np.zeros(low.shape)
        movable = ((low > 0) | (high < 0)) & (low < high)
        self.centred = bool(np.count_nonzero(movable))
        if self.centred:
            for block in self._blocks(self.size):
                movable[:, block] &= self.constant[:, block].any(axis=1, keepdims=True)
            np.divide(summary[:, 2], counts[:, None], out=self.centre, where=movable)
        fraction, exponent = np.frexp(np.maximum(high - self.centre, self.centre - low))
        self.gain = np.ldexp(1.0, np.minimum((fraction == 0.5) - exponent, 1000))
        self.basis: Floats | None = None

    @cached_property
    def constant(self) -> Floats:
        """In each block, the coefficients that give a column of ones, or zeros if none do."""
        low, high = self._summary[:, 0], self._summary[:, 1]
        constant, level = np.zeros(low.shape), (low == high) & (high != 0)
        for block in self._blocks(self.size):
            first = level[:, block] & (level[:, block].cumsum(axis=1) == 1)
            np.divide(1, high[:, block], out=constant[:, block], where=first)
        if self._levels is not None:
            constant[:, : self.p] += self._levels
        return constant

    def scale_level(self, which: Indices) -> Floats:
        """The step that adds 1 to every row's log_scale, or zeros if none does."""
        return self.from_user(which, self.constant[which] * (np.arange(self.size) >= self.p))

    def _blocks(self, size: int) -> list[slice]:
        return [slice(0, self.p)] + ([slice(self.p, size)] if size > self.p else [])

    @staticmethod
    def _aligned(part: Floats, which: Indices, like: Floats) -> Floats:
        rows = part.take(which, axis=0)[:, : like.shape[-1]]
        return rows if like.ndim == 2 else rows[:, None]

    def _basis(self, which: Indices, size: int) -> Floats:
        assert self.basis is not None
        return self.basis[which, :size, :size]

    def _shift(self, which: Indices, values: Floats, along: Floats, by: Floats, sign: int) -> None:
        """Add or subtract ``along * (values . by)`` within each block."""
        along, by = self._aligned(along, which, values), self._aligned(by, which, values)
        for block in self._blocks(values.shape[-1]):
            amount = np.einsum("...j,...j->...", values[..., block], sign * by[..., block])
            values[..., block] += along[..., block] * amount[..., None]

    def to_user(self, which: Indices, theta: Floats) -> Floats:
        if self.basis is not None:
            theta = _times(theta, self._basis(which, theta.shape[-1]).swapaxes(1, 2))
        params = theta * self._aligned(self.gain, which, theta)
        if self.centred:
            self._shift(which, params, self.constant, self.centre, -1)
        return params

    def from_user(self, which: Indices, params: Floats) -> Floats:
        theta = np.array(params, np.float64)
        if self.centred:
            self._shift(which, theta, self.constant, self.centre, 1)
        theta /= self._aligned(self.gain, which, theta)
        if self.basis is not None:
            theta = _times(theta, np.linalg.inv(self._basis(which, theta.shape[-1])).swapaxes(1, 2))
        return theta

    def pull_back(self, which: Indices, gradient: Floats) -> Floats:
        """A gradient in the users' coefficients, as one in these coordinates."""
        pulled = np.array(gradient, np.float64)
        if self.centred:
            self._shift(which, pulled, self.centre, self.constant, -1)
        pulled *= self._aligned(self.gain, which, pulled)
        if self.basis is not None:
            pulled = _times(pulled, self._basis(which, pulled.shape[-1]))
        return pulled

    def pull_back_diagonal(self, which: Indices, diagonal: Floats) -> Floats:
        """Likewise for a diagonal Hessian."""
        half = self.pull_back(which, diagonal[:, :, None] * np.eye(diagonal.shape[1]))
        return self.pull_back(which, half.swapaxes(1, 2))

    def covariance(self, which: Indices, internal: Floats) -> Floats:
        mapped = self.to_user(which, self.to_user(which, internal).swapaxes(1, 2))
        variances = np.einsum("bjj->bj", mapped)
        np.maximum(variances, 0, out=variances)  # a robust one is 0 for a level with one row
        return 0.5 * (mapped + mapped.swapaxes(1, 2))

    def rebase(self, which: Indices, change: Floats) -> None:
        """Multiply the leading columns by the upper triangular `change`."""
        if self.basis is None:
            self.basis = np.tile(np.eye(self.size), (len(self.gain), 1, 1))
        size = change.shape[-1]
        self.basis[which, :size, :size] = self._basis(which, size) @ change


def _times(vectors: Floats, matrices: np.ndarray) -> Floats:
    return vectors @ matrices if vectors.ndim == 3 else (vectors[:, None] @ matrices)[:, 0]
