"""Solving and inverting one large information matrix, dense or sparse.

The indicators of a factor share no row, so their block of the matrix is diagonal, and is eliminated
first. What is left is small, or filled in by a crossed factor: either way, it is LAPACK's.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from .. import _kernels
from .._arrays import Design, Floats, Indices

_CHUNK = 256  # rows of an inverse
_DENSE_SHARE = 0.04  # of entries, past which BLAS multiplies faster than a sparse product


def _diagonal_block(matrix: sparse.csr_array) -> Indices:
    """Columns that have no entry in common, found among the sparser ones."""
    counts, order = np.diff(matrix.indptr), np.arange(matrix.shape[0])
    rare, rows = 2 * counts <= len(counts), order.repeat(counts)
    among = rare[rows] & rare[matrix.indices]
    rows, columns = rows[among], matrix.indices[among]

    def met_first(rank: Indices) -> Indices:
        free = rare.copy()
        free[rows[rank[columns] < rank[rows]]] = False
        return np.flatnonzero(free)

    # These find the first factor, the last, and one with more levels than any other.
    return max(map(met_first, (order, -order, counts * len(counts) + order)), key=len)


class _Factor:
    """The Cholesky factor of a matrix plus a ridge. Pivots are relative to `sizes`."""

    def __init__(self, matrix: Design, sizes: Floats, ridge: float = 0) -> None:
        size = len(sizes)
        if isinstance(matrix, np.ndarray) and 4 * np.count_nonzero(matrix) > matrix.size:
            self.block, self.rest = np.arange(0), np.arange(size)
            self.diagonal, self.links = np.empty(0), sparse.csr_array((0, size))
            remainder = matrix.copy()
        else:
            remainder = self._eliminate(sparse.csr_array(matrix), ridge * sizes)
        self.pivot = float((self.diagonal / sizes[self.block]).min(initial=1))
        if not self.pivot > 0:
            return
        sizes = sizes[self.rest]
        remainder[np.diag_indices_from(remainder)] += ridge * sizes
        self.cholesky, failed_at = lapack.dpotrf(remainder.T, clean=False, overwrite_a=True)
        roots = self.cholesky.diagonal()
        if failed_at:  # LAPACK leaves the offending pivot in place, without its square root
            self.pivot = min(roots[failed_at - 1] / sizes[failed_at - 1], 0)
        else:
            self.pivot = float((roots**2 / sizes).min(initial=self.pivot))

    def _eliminate(self, matrix: sparse.csr_array, ridge: Floats) -> Floats:
        """Returns the lower triangle of the Schur complement, which is never empty."""
        self.block = _diagonal_block(matrix)[: len(ridge) - 1]
        self.rest = np.delete(np.arange(len(ridge)), self.block)
        self.diagonal = (matrix.diagonal() + ridge)[self.block]
        rows = matrix[self.rest]
        across, remainder = rows[:, self.block], rows[:, self.rest].toarray()
        self.links = links = sparse.csr_array(across.T)
        links.sort_indices()
        links.data = links.data / self.diagonal.repeat(np.diff(links.indptr))
        _kernels.subtract_product(across, links, remainder)
        return remainder

    def solve(self, right: Floats) -> Floats:
        x, reduced = np.empty(len(right)), right[self.rest] - right[self.block] @ self.links
        x[self.rest] = lapack.dpotrs(self.cholesky, reduced)[0]
        x[self.block] = right[self.block] / self.diagonal - self.links @ x[self.rest]
        return x

    def invert(self, out: Floats) -> None:
        """This uses up the factor, so that nothing else the size of `out` is needed."""
        inner = lapack.dpotri(self.cholesky, overwrite_c=True)[0].T
        for first in range(0, len(inner), _CHUNK):
            rows = slice(first, first + _CHUNK)
            inner[rows, first:] = np.triu(inner[first:, rows].T, 1) + np.tril(inner[rows, first:])
            out[np.ix_(self.rest[rows], self.rest)] = inner[rows]
        links = self.links
        if links.nnz > _DENSE_SHARE * len(self.block) * len(self.rest):
            links = links.toarray()
        for first in range(0, len(self.block), _CHUNK):
            rows, so_far = slice(first, first + _CHUNK), slice(first + _CHUNK)
            cross = -(links[rows] @ inner)
            corner = -(links[so_far] @ np.ascontiguousarray(cross.T))
            for others, part in (self.rest, cross), (self.block[so_far], corner.T):
                out[np.ix_(self.block[rows], others)] = part
                out[np.ix_(others, self.block[rows])] = part.T
        out[self.block, self.block] += 1 / self.diagonal


def solve(matrix: Design, right: Floats) -> tuple[Floats, float]:
    """As censlik_solve in csrc/fitting/algebra.h."""
    failed = np.full(len(right), np.nan)
    sizes = np.abs(matrix.diagonal()) + 1e-50 * np.abs(right) + 1e-280
    if not np.isfinite(sizes).all():
        return failed, -1
    factor = _Factor(matrix, sizes)
    pivot = factor.pivot
    if not pivot > _kernels.LEAST_PIVOT:
        lower = sparse.tril(sparse.coo_array(matrix))
        np.maximum.at(sizes, lower.row, lower.data**2 / sizes[lower.col])
        ridge = _kernels.next_ridge(0, pivot)
        while ridge < 1e300 and not _Factor(matrix, sizes, ridge).pivot > 0:
            ridge = _kernels.next_ridge(ridge, pivot)
        factor = _Factor(matrix, sizes, 2 * ridge)
    return factor.solve(right) if factor.pivot > 0 else failed, pivot


def invert(matrix: Design, out: Floats) -> None:
    """Fill `out` with the inverse, or with NaN if there is none."""
    factor = _Factor(matrix, np.abs(matrix.diagonal()) + 1e-280)
    if factor.pivot > 0:
        factor.invert(out)
    else:
        out[:] = np.nan


def newton_step(
    matrix: Design, right: Floats, p: int, held: Floats, bend: int, damping: float, sigma_held: bool
) -> tuple[Floats, float]:
    """As `solve` in csrc/fitting/newton.h, with sparse changes so that a sparse matrix stays so."""
    size = len(right)
    last = np.eye(1, size, size - 1)
    if damping:
        ridge = damping * np.abs(matrix.diagonal()[:p]).max() * (np.arange(size) < p)
        matrix = matrix + _diagonal_matrix(ridge)
    if bend:
        half = sparse.csr_array(last.T) @ sparse.csr_array(right * (1 - last / 2))
        matrix = matrix - bend * (half + half.T)
    if sigma_held:
        held = np.vstack([held, last])
    if len(held):
        rows, curvatures = sparse.csr_array(held), held**2 @ np.abs(matrix.diagonal())
        free = _diagonal_matrix(np.ones(size)) - rows.T @ rows
        along = rows.T @ _diagonal_matrix(np.where(curvatures > 0, curvatures, 1)) @ rows
        matrix, right = free @ matrix @ free + along, free @ right
    return solve(matrix, right)


def _diagonal_matrix(values: Floats) -> Design:
    return sparse.csr_array(sparse.dia_array((values, 0), shape=2 * values.shape))
