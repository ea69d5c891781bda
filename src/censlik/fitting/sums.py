"""What a pass over the rows returns, and the linear algebra on it."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from .. import _kernels
from .._arrays import Flags, Floats, Indices

LEAST_PIVOT: float = _kernels.LEAST_PIVOT
# Rows of a matrix of terms, as in csrc/fitting/accumulate.h. The first three are summed alone.
VALUE, WEIGHT, EXTRA, D_ETA, D_SCALE, ETA_ETA, ETA_SCALE, SCALE_SCALE = range(8)
SCALARS = 3
LAPACK_SIZE = 48


class Kind(IntEnum):
    """sum_kind in csrc/fitting/accumulate.h, which says what each one holds."""

    LIKELIHOOD = 0
    VALUE = 1
    GRADIENT = 2
    START = 3
    GRAM = 4
    DIRECTION = 5
    UNSATURATED = 6


class Sums:
    """A value, gradient and information (minus the Hessian) for each of a batch of problems.

    They are views of one array, so that adding partitions or selecting problems is one operation.
    """

    __slots__ = ("data", "size")

    def __init__(self, data: Floats, size: int) -> None:
        self.data, self.size = data, size

    @staticmethod
    def width(size: int, kind: Kind = Kind.LIKELIHOOD) -> int:
        if kind is Kind.VALUE:
            return SCALARS
        return SCALARS + size + (0 if kind is Kind.GRADIENT else size * size)

    @classmethod
    def of(cls, information: Floats, gradient: Floats) -> Sums:
        count, size = gradient.shape
        sums = cls(np.zeros((count, cls.width(size))), size)
        sums.gradient[:], sums.information[:] = gradient, information
        return sums

    @property
    def value(self) -> Floats:
        return self.data[:, 0]

    @property
    def weight(self) -> Floats:
        return self.data[:, 1]

    @property
    def extra(self) -> Floats:
        return self.data[:, 2]

    @property
    def gradient(self) -> Floats:
        return self.data[:, SCALARS : SCALARS + self.size]

    @property
    def information(self) -> Floats:
        return self.data[:, SCALARS + self.size :].reshape(len(self.data), self.size, self.size)

    @property
    def diagonal(self) -> Floats:
        return self.data[:, SCALARS + self.size :: self.size + 1]

    def __getitem__(self, problems: Indices | Flags | slice) -> Sums:
        return Sums(self.data[problems], self.size)

    def solve(self) -> tuple[Floats, Floats]:
        """Newton steps, made uphill by a ridge where need be, and each matrix's least pivot.

        Pivots are relative to the diagonal: 1 if it is all there is, about 0 if the matrix is
        singular, and negative if it is indefinite.
        """
        count = len(self.data)
        step, pivot = np.empty((count, self.size)), np.empty(count)
        if self.size < LAPACK_SIZE:
            _kernels.solve(self.data, step, pivot)
        else:
            from .linalg import solve

            for i in range(count):
                step[i], pivot[i] = solve(self.information[i], self.gradient[i])
        return step, pivot

    def singular(self) -> Flags:
        """Of cross-products of a design: whether some direction moves none of its rows."""
        return ~((self.diagonal > 1e-18).all(axis=1) & (self.solve()[1] > 1e-9))

    def onto_null_space(self) -> Floats:
        """The projections on those directions."""
        values, vectors = np.linalg.eigh(self.information)
        vectors = vectors * (values <= 1e-12 * values[:, -1:])[:, None, :]
        return vectors @ vectors.swapaxes(1, 2)

    def inverse(self) -> Floats:
        inverse = np.empty((len(self.data), self.size, self.size))
        if self.size < LAPACK_SIZE:
            _kernels.invert(self.data, inverse)
        else:
            from .linalg import invert

            for information, out in zip(self.information, inverse, strict=True):
                invert(information, out)
        return inverse


def triangular_factor(gram: Floats, least_pivot: float) -> tuple[Floats, Floats]:
    """Unit lower triangular L and diagonal D with gram = L D L', and no failure if singular.

    A column whose pivot is below `least_pivot` takes no part in later ones, and keeps that pivot.
    """
    count, size, _ = gram.shape
    lower, rest = np.zeros_like(gram), np.empty((count, size))
    for j in range(size):
        known = lower[:, j, :j] * rest[:, :j]
        column = gram[:, j:, j] - (lower[:, j:, :j] @ known[..., None])[..., 0]
        floor = least_pivot * np.abs(gram[:, j, j]) + 1e-290
        kept = column[:, 0] > floor
        rest[:, j] = np.where(kept, column[:, 0], floor)
        lower[kept, j:, j] = column[kept] / column[kept, :1]
        lower[:, j, j] = 1
    return lower, rest
