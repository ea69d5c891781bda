"""What a pass over the rows returns, and the linear algebra on it."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._arrays import Design, Flags, Floats, Indices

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


class Pattern(NamedTuple):
    """Where a symmetric matrix has entries below its diagonal, as in the CSR format."""

    starts: Indices
    columns: np.ndarray  # int32, sorted within each row


class Sums:
    """A value, gradient and information (minus the Hessian) for each of a batch of problems.

    They are views of one array, so that adding partitions or selecting problems is one operation.
    With a `pattern`, that holds only those entries of the information and then its diagonal.
    """

    __slots__ = ("data", "pattern", "size")

    def __init__(self, data: Floats, size: int, pattern: Pattern | None = None) -> None:
        self.data, self.size, self.pattern = data, size, pattern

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
        """With a `pattern`, this is a copy."""
        if self.pattern is not None:
            return self.dense().information
        return self.data[:, SCALARS + self.size :].reshape(len(self.data), self.size, self.size)

    @property
    def diagonal_stride(self) -> int:
        return self.size + 1 if self.pattern is None else 1

    @property
    def diagonal(self) -> Floats:
        return self.data[:, -1 - (self.size - 1) * self.diagonal_stride :: self.diagonal_stride]

    def matrix(self, i: int) -> Design:
        """One problem's information, sparse if it is held so."""
        if self.pattern is None:
            return self.information[i]
        from scipy import sparse

        size, (starts, columns) = self.size, self.pattern
        lower = sparse.csr_array(
            (self.data[i, SCALARS + size : -size], columns, starts), (size, size)
        )
        return lower + lower.T + sparse.dia_array((self.diagonal[i], 0), (size, size))

    def dense(self) -> Sums:
        if self.pattern is None:
            return self
        size, (starts, columns) = self.size, self.pattern
        sums = Sums(np.zeros((len(self.data), self.width(size))), size)
        sums.data[:, : SCALARS + size] = self.data[:, : SCALARS + size]
        rows, entries = (
            np.arange(size).repeat(np.diff(starts)),
            self.data[:, SCALARS + size : -size],
        )
        sums.information[:, rows, columns] = sums.information[:, columns, rows] = entries
        sums.diagonal[:] = self.diagonal
        return sums

    def __getitem__(self, problems: Indices | Flags | slice) -> Sums:
        return Sums(self.data[problems], self.size, self.pattern)

    def solve(self, right: Floats | None = None) -> tuple[Floats, Floats]:
        """Newton steps, made uphill by a ridge where need be, and each matrix's least pivot.

        `right` stands in for the gradient. Pivots are relative to the diagonal: 1 if it is all
        there is, about 0 if the matrix is singular, and negative if it is indefinite.
        """
        count, right = (
            len(self.data),
            self.gradient if right is None else np.ascontiguousarray(right),
        )
        step, pivot = np.empty((count, self.size)), np.empty(count)
        if self.size < LAPACK_SIZE:
            _kernels.solve(self.data, right, step, pivot)
        else:
            from .linalg import solve

            for i in range(count):
                step[i], pivot[i] = solve(self.matrix(i), right[i])
        return step, pivot

    def singular(self) -> Flags:
        """Of cross-products of a design: whether some direction moves none of its rows."""
        return ~((self.diagonal > 1e-18).all(axis=1) & (self.solve()[1] > 1e-9))

    def onto_null_space(self) -> Floats:
        """The projections on those directions."""
        values, vectors = np.linalg.eigh(self.information)
        vectors = vectors * (values <= 1e-12 * values[:, -1:])[:, None, :]
        return vectors @ vectors.swapaxes(1, 2)

    def inverse(self, out: Floats | None = None) -> Floats:
        inverse = np.empty((len(self.data), self.size, self.size)) if out is None else out
        if self.size < LAPACK_SIZE:
            _kernels.invert(self.data, inverse)
        else:
            from .linalg import invert

            for i in range(len(self.data)):
                invert(self.matrix(i), inverse[i])
        return inverse
