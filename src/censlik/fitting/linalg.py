"""Solving and inverting one large information matrix, by LAPACK.

The indicators of a factor share no row, so their block of the matrix is diagonal. Eliminating
that block first leaves a small matrix to factor, however many levels there are.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import cho_solve, lapack

from .. import _kernels
from .._arrays import Flags, Floats

LEAST_PIVOT = _kernels.LEAST_PIVOT


def _diagonal_block(matrix: Floats) -> Flags:
    """Columns that have no entry in common, found among the sparser ones."""
    filled = matrix != 0
    np.fill_diagonal(filled, False)
    counts = np.count_nonzero(filled, axis=1)
    block, barred = np.zeros((2, len(matrix)), bool)
    for j in np.argsort(counts, kind="stable")[: np.count_nonzero(2 * counts < len(matrix))]:
        if not barred[j]:
            block[j] = True
            barred |= filled[j]
    block[-1] = False  # Newton's method bends the last row, and its column is then out of date
    return block


class _Factor:
    """The Cholesky factor of the matrix plus a ridge, with the diagonal block eliminated."""

    def __init__(self, matrix: Floats, block: Flags, sizes: Floats, ridge: float = 0) -> None:
        self.block, self.rest = block, ~block
        self.diagonal = (matrix.diagonal() + ridge * sizes)[block]
        self.pivot = float((self.diagonal / sizes[block]).min(initial=1))
        if not self.pivot > 0:
            return
        rows = matrix[self.rest]
        self.links = rows[:, block] / self.diagonal
        remainder = rows[:, self.rest] - self.links @ rows[:, block].T
        remainder[np.diag_indices_from(remainder)] += ridge * sizes[self.rest]
        self.cholesky, failed_at = lapack.dpotrf(remainder, lower=True, clean=False)
        roots, sizes = self.cholesky.diagonal(), sizes[self.rest]
        if failed_at:  # LAPACK leaves the offending pivot in place, without its square root
            self.pivot = min(roots[failed_at - 1] / sizes[failed_at - 1], 0)
        else:
            self.pivot = float((roots**2 / sizes).min(initial=self.pivot))

    def solve_rest(self, right: Floats) -> Floats:
        return cho_solve((self.cholesky, True), right, check_finite=False)


def solve(matrix: Floats, right: Floats) -> tuple[Floats, float]:
    """As censlik_solve in csrc/fitting/algebra.h."""
    step = np.full(len(right), np.nan)
    sizes = np.abs(matrix.diagonal()) + 1e-50 * np.abs(right) + 1e-280
    if not np.isfinite(sizes).all():
        return step, -1
    block = _diagonal_block(matrix)
    factor = _Factor(matrix, block, sizes)
    pivot = factor.pivot
    if not pivot > LEAST_PIVOT:
        sizes = np.maximum(sizes, (np.tril(matrix) ** 2 / sizes).max(axis=1))
        ridge = _kernels.next_ridge(0, pivot)
        while ridge < 1e300 and not _Factor(matrix, block, sizes, ridge).pivot > 0:
            ridge = _kernels.next_ridge(ridge, pivot)
        factor = _Factor(matrix, block, sizes, 2 * ridge)
    if factor.pivot > 0:
        step[~block] = factor.solve_rest(right[~block] - factor.links @ right[block])
        step[block] = right[block] / factor.diagonal - step[~block] @ factor.links
    return step, pivot


def invert(matrix: Floats, inverse: Floats) -> None:
    """Fill `inverse`, with NaN if there is none."""
    block = _diagonal_block(matrix)
    factor = _Factor(matrix, block, np.abs(matrix.diagonal()) + 1e-280)
    if not factor.pivot > 0:
        inverse[:] = np.nan
        return
    spread = np.empty((len(factor.links), len(matrix)))
    spread[:, ~block], spread[:, block] = np.eye(len(spread)), -factor.links
    np.matmul(spread.T, factor.solve_rest(spread), out=inverse)
    inverse[block, block] += 1 / factor.diagonal
