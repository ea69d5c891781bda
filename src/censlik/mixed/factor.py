"""A sparse symmetric matrix's factor: its determinant, solutions, and its inverse's entries."""

from __future__ import annotations

import numpy as np
import qdldl
from scipy.linalg import lapack
from scipy.sparse import coo_array, csc_matrix
from scipy.sparse.csgraph import reverse_cuthill_mckee

from .._arrays import Flags, Floats, Indices
from .._kernels import FactorPattern
from .rows import runs_of, totals

_MOST_ENTRIES = 1 << 28
_SMALL_BLOCK = 200


class TooLargeError(MemoryError, ValueError):
    """A model whose factor is past the limit."""


class Factor:
    """Of matrices with entries at (rows, columns), each given for one side; repeats add up.

    The last `constraints` rows are multipliers, with negative pivots. If `leading` spans diagonal
    blocks whose elimination fills the rest in, as a crossed factor's does, that rest is LAPACK's.
    Otherwise qdldl orders and factors the whole.
    """

    def __init__(
        self, rows: Indices, columns: Indices, constraints: int, leading: tuple[int, int]
    ) -> None:
        self.size, self.constraints = int(max(rows.max(), columns.max())) + 1, constraints
        high, low = np.maximum(rows, columns), np.minimum(rows, columns)
        order, first = runs_of(high, low)
        self._distinct = np.empty(len(rows), np.int64)
        self._distinct[order] = np.repeat(np.arange(len(first) - 1), np.diff(first))
        self.columns, self.rows = high[order[first[:-1]]], low[order[first[:-1]]]
        self._solver: qdldl.Solver | None = None
        self._dense = 0
        if leading[1] and fills_in(self.rows, self.columns, leading):
            self._lead_with(
                _within(leading, self.size) | (np.arange(self.size)[::-1] < constraints)
            )

    def _lead_with(self, leading: Flags) -> None:
        self._dense, sparse = int((~leading).sum()), int(leading.sum())
        self._order = np.argsort(~leading, kind="stable")
        low, high = self._ordered()
        below = (low < sparse) & (low < high)
        pattern = coo_array((below[below], (high[below], low[below])), (self.size, sparse)).tocsc()
        self._use_pattern(pattern.indptr, pattern.indices)

    def _ordered(self) -> tuple[Indices, Indices]:
        place = np.empty(self.size, np.int64)
        place[self._order] = np.arange(self.size)
        rows, columns = place[self.rows], place[self.columns]
        return np.minimum(rows, columns), np.maximum(rows, columns)

    def _use_pattern(self, first: Indices, rows: Indices) -> None:
        self._pattern = FactorPattern(first.astype(np.int32), rows.astype(np.int32), self._dense)
        self._places = self._pattern.locate(*self._ordered()[::-1])
        self._given_places = self._places[self._distinct]
        sparse = len(first) - 1
        self._matrix = np.zeros(len(rows) + sparse + self._dense**2)
        self._pivots = self._matrix[len(rows) : len(rows) + sparse]
        self._block = self._matrix[len(rows) + sparse :].reshape(self._dense, self._dense).T

    def update(self, values: Floats) -> bool:
        """Factor new values. False if they are no precision."""
        self.values = totals(self._distinct, values)
        if not np.isfinite(self.values).all():
            return False
        if self._dense:
            self._matrix[:] = 0
            self._matrix[self._places] = self.values
            self._pattern.eliminate(self._matrix)
            if lapack.dpotrf(self._block, lower=True, clean=False, overwrite_a=True)[1]:
                return False
        else:
            self._factor_sparse()
        return bool(np.count_nonzero(self._pivots > 0) == len(self._pivots) - self.constraints)

    @property
    def log_determinant(self) -> float:
        return float(np.log(np.abs(self._pivots)).sum() + 2 * np.log(self._block.diagonal()).sum())

    def _factor_sparse(self) -> None:
        if first_time := self._solver is None:
            starts = np.searchsorted(self.columns, np.arange(self.size + 1))
            self._upper = csc_matrix((self.values, self.rows, starts), (self.size, self.size))
            self._solver = qdldl.Solver(self._upper, upper=True)
        else:
            self._upper.data = self.values
            self._solver.update(self._upper, upper=True)
        lower, pivots, self._order = self._solver.factors()
        if first_time:
            self._use_pattern(lower.indptr, lower.indices)
        self._matrix[: lower.nnz], self._pivots[:] = lower.data, pivots

    def solve(self, right: Floats) -> Floats:
        """For (size, m) right-hand sides."""
        values, sparse = right.take(self._order, axis=0), len(self._pivots)
        self._pattern.substitute(self._matrix, False, values)
        values[:sparse] /= self._pivots[:, None]
        if self._dense:
            values[sparse:] = lapack.dpotrs(self._block, values[sparse:], lower=True)[0]
        return self._back(values)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """(size, count) normal draws with this precision, which must have no constraints."""
        values, sparse = rng.standard_normal((self.size, count)), len(self._pivots)
        values[:sparse] /= np.sqrt(self._pivots)[:, None]
        if self._dense:
            values[sparse:] = lapack.dtrtrs(self._block, values[sparse:], lower=True, trans=1)[0]
        return self._back(values)

    def _back(self, values: Floats) -> Floats:
        self._pattern.substitute(self._matrix, True, values)
        result = np.empty_like(values)
        result[self._order] = values
        return result

    def inverse(self) -> Floats:
        """The inverse's entries at the rows and columns that were given."""
        matrix = self._matrix.copy()
        if self._dense:
            block = matrix[-(self._dense**2) :].reshape(self._dense, self._dense).T
            lapack.dpotri(block, lower=True, overwrite_c=True)
        self._pattern.invert(matrix)
        return matrix[self._given_places]


def _within(span: tuple[int, int], size: int) -> Flags:
    return (np.arange(size) >= span[0]) & (np.arange(size) < span[1])


def fills_in(rows: Indices, columns: Indices, span: tuple[int, int]) -> bool:
    """Whether what a span of leading rows leaves is best taken as dense. Refuses one too large.

    The envelope of a banded order bounds the factor, and takes no longer than reading the matrix.
    """
    size = int(max(rows.max(), columns.max())) + 1
    leading, rest = _within(span, size), size - (span[1] - span[0])
    if rest <= _SMALL_BLOCK:
        return rest > 0
    every = np.arange(size)
    ends = (np.concatenate([rows, columns, every]), np.concatenate([columns, rows, every]))
    graph = coo_array((np.ones(len(ends[0]), bool), ends), (size, size)).tocsr()
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    place = np.full(size, rest)
    place[order[~leading[order]]] = np.arange(rest)
    earliest = np.minimum.reduceat(place[graph.indices], graph.indptr[:-1])
    through = np.where(leading, earliest, place)[graph.indices]
    envelope = int((place - np.minimum.reduceat(through, graph.indptr[:-1]))[~leading].sum())
    if envelope > _MOST_ENTRIES:
        raise TooLargeError(
            f"The random effects are too large to fit: apart from the largest term's, {rest:,} "
            f"effects are crossed with one another, and would need {16e-9 * envelope:,.0f} GB of "
            "memory. The limit is about 23,000. Merge levels, or remove a crossed term."
        )
    return envelope > rest**2 / 8 and rest**2 < 2 * _MOST_ENTRIES
