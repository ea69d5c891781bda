"""Functions of one or two variables, held as polynomials on boxes by their Chebyshev values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property

NODES = 11


@cache
def nodes(count: int) -> Floats:
    """Chebyshev points of [0, 1], ends included."""
    return 0.5 + 0.5 * np.sin(np.linspace(-np.pi / 2, np.pi / 2, count))


@cache
def _to_coefficients(count: int) -> Floats:
    return np.linalg.inv(chebyshev.chebvander(2 * nodes(count) - 1, count - 1)).astype(float)


def interpolator(count: int, at: Floats) -> Floats:
    """The matrix that takes values at the nodes to values `at` other points of [0, 1]."""
    return chebyshev.chebvander(2 * at - 1, count - 1) @ _to_coefficients(count)


@cache
def integrator(count: int, steps: int) -> Floats:
    """The matrix that takes them to the integrals from 0 to i / steps, for i = 0 ... steps."""
    primitives = chebyshev.chebint(_to_coefficients(count), lbnd=-1, scl=0.5)
    return chebyshev.chebvander(np.linspace(-1, 1, steps + 1), count) @ primitives


@cache
def _weights(count: int, dimensions: int) -> Floats:
    line = integrator(count, 1)[1]
    return line if dimensions == 1 else np.outer(line, line)


@cache
def _cutter(count: int, parts: int, new_count: int) -> Floats:
    return interpolator(count, ((np.arange(parts)[:, None] + nodes(new_count)) / parts).ravel())


def flat(values: Floats) -> Floats:
    """One row a box."""
    return values.reshape(len(values), np.prod(values.shape[1:]))


def roughness(values: Floats) -> Floats:
    """For each box and axis, the size of the two highest coefficients: a bound on the error."""
    top = _to_coefficients(values.shape[1])[-2:].T
    along = (np.abs(values.swapaxes(axis, -1) @ top) for axis in range(1, values.ndim))
    return np.column_stack([flat(part).max(axis=1) for part in along])


@dataclass
class Patches:
    """Boxes, (K, d), with a log density and perhaps a function at their nodes, (K, m[, m])."""

    low: Floats
    width: Floats
    log: Floats
    values: Floats

    @classmethod
    def blank(cls, low: Floats, width: Floats) -> Patches:
        return cls(low, width, *np.zeros((2, len(low), *[NODES] * low.shape[1])))

    @classmethod
    def joined(cls, parts: Sequence[Patches]) -> Patches:
        if len(parts) == 1:
            return parts[0]
        fields = zip(*((p.low, p.width, p.log, p.values) for p in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, boxes: Flags | Indices) -> Patches:
        return Patches(self.low[boxes], self.width[boxes], self.log[boxes], self.values[boxes])

    @cached_property
    def weights(self) -> Floats:
        """The probability that each node stands for, one row a box."""
        rule = _weights(self.log.shape[1], self.low.shape[1])
        return flat(np.exp(self.log) * rule) * self.width.prod(axis=1)[:, None]

    @cached_property
    def mass(self) -> Floats:
        return self.weights @ np.ones(self.weights.shape[1])

    def points(self) -> Floats:
        """The nodes' coordinates, (K, nodes, d)."""
        line = nodes(self.log.shape[1])
        unit = np.stack(np.meshgrid(*[line] * self.low.shape[1], indexing="ij"), axis=-1)
        return self.low[:, None] + self.width[:, None] * unit.reshape(-1, unit.shape[-1])

    def cut(self, axis: int, parts: int, new_count: int) -> Patches:
        """Each box in equal parts along one axis, with `new_count` nodes along it."""
        cutter = _cutter(self.log.shape[axis + 1], parts, new_count)

        def divided(values: Floats) -> Floats:
            if values.ndim == 2:
                return (values @ cutter.T).reshape(-1, new_count)
            if axis == 0:
                return (cutter @ values).reshape(-1, new_count, values.shape[2])
            rows = values.shape[1]
            wide = (values.reshape(-1, values.shape[2]) @ cutter.T).reshape(
                -1, rows, parts, new_count
            )
            return wide.swapaxes(1, 2).reshape(-1, rows, new_count)

        low, width = self.low.repeat(parts, axis=0), self.width.repeat(parts, axis=0)
        width[:, axis] /= parts
        low[:, axis] += width[:, axis] * (np.arange(len(low)) % parts)
        return Patches(low, width, divided(self.log), divided(self.values))

    def subdivided(self, parts: int, new_count: int) -> Patches:
        patches = self
        for axis in range(self.low.shape[1]):
            patches = patches.cut(axis, parts, new_count)
        return patches

    def halved(self, along: Flags) -> Patches:
        """Each box cut in two along the axes that its row of `along` marks."""
        patches = self
        for axis in range(along.shape[1]):
            chosen = along[:, axis]
            if chosen.all():
                patches, along = patches.cut(axis, 2, NODES), along.repeat(2, axis=0)
            elif chosen.any():
                patches = Patches.joined([patches[~chosen], patches[chosen].cut(axis, 2, NODES)])
                along = np.concatenate([along[~chosen], along[chosen].repeat(2, axis=0)])
        return patches

    def log_at(self, boxes: Indices, unit: Floats) -> Floats:
        """The log density at one point of each box, given as shares of its width."""
        values = self.log[boxes]
        for shares in unit.T:
            values = np.einsum("ki,ki...->k...", interpolator(values.shape[1], shares), values)
        return values
