"""The well-conditioned coordinates in which a fit runs, and their map to users' coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import _kernels
from .._arrays import Flags, Floats, Indices


@dataclass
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

    p: int
    centre: Floats
    gain: Floats
    constant: Floats  # in each block, the coefficients that give a column of ones, or else zeros
    basis: Floats | None = None

    def __post_init__(self) -> None:
        self.size, self.centred = self.gain.shape[1], bool(np.count_nonzero(self.centre))

    @classmethod
    def of(
        cls, summary: Floats, counts: Indices, p: int, levels: Flags | None = None
    ) -> Coordinates:
        """`levels` marks any indicators that, within their block, add up to a column of ones."""
        centre, gain, constant = np.zeros((3, len(summary), summary.shape[2]))
        if levels is not None:
            constant[:, : levels.shape[1]] = levels
        _kernels.choose_coordinates(summary, counts, p, centre, gain, constant)
        return cls(p, centre, gain, constant)

    def __getitem__(self, problems: Indices | slice) -> Coordinates:
        parts = (self.centre, self.gain, self.constant, self.basis)
        return Coordinates(self.p, *(part[problems] for part in parts if part is not None))

    @staticmethod
    def joined(parts: Sequence[Coordinates]) -> Coordinates:
        arrays = [[part.centre, part.gain, part.constant] for part in parts]
        if any(part.basis is not None for part in parts):
            arrays = [[*own, part._bases()] for own, part in zip(arrays, parts, strict=True)]
        return Coordinates(parts[0].p, *map(np.concatenate, zip(*arrays, strict=True)))

    def extended(self, count: int) -> Coordinates:
        """With so many more parameters, which are their own coordinates."""
        more = ((0, 0), (0, count))
        gain = np.pad(self.gain, more, constant_values=1)
        longer = Coordinates(self.p, np.pad(self.centre, more), gain, np.pad(self.constant, more))
        if self.basis is not None:
            longer.rebase(np.arange(len(gain)), self.basis)
        return longer

    def _bases(self) -> Floats:
        if self.basis is None:
            return np.tile(np.eye(self.size), (len(self.gain), 1, 1))
        return self.basis

    def scale_level(self, which: Indices) -> Floats:
        """The step that adds 1 to every row's log_scale, or zeros if none does."""
        return self.from_user(which, self.constant[which] * (np.arange(self.size) >= self.p))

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
        for block in slice(self.p), slice(self.p, None):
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

    def map_in_place(self, covariances: Floats) -> None:
        """All the problems' covariances, to the users' coefficients, if there is no basis."""
        _kernels.covariances_to_user(covariances, self.p, self.centre, self.gain, self.constant)

    def rebase(self, which: Indices, change: Floats) -> None:
        """Multiply the leading columns by the upper triangular `change`."""
        self.basis, size = self._bases(), change.shape[-1]
        self.basis[which, :size, :size] = self._basis(which, size) @ change


def _times(vectors: Floats, matrices: np.ndarray) -> Floats:
    return vectors @ matrices if vectors.ndim == 3 else (vectors[:, None] @ matrices)[:, 0]
