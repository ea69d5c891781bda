"""Passes over designs that are sparse, or too wide for the fused C pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from .. import _kernels
from .._arrays import Design, Floats, Indices, dense
from ..data import ModelData
from .coordinates import Coordinates
from .sums import D_ETA, D_SCALE, ETA_ETA, ETA_SCALE, SCALARS, SCALE_SCALE, Kind, Pattern, Sums

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCK_ROWS = 2048
_COMMON = 50  # a column with an entry in one row of so many


class Products:
    """As `FusedPass`, with C for the rows' terms alone. BLAS or SciPy multiplies the designs."""

    def __init__(self, model: ModelData, spans: Indices, period: int) -> None:
        self.model, self.spans, self.period = model, spans, period
        self._last_sparse: tuple[object, csr_array] | None = None  # with what it was made from
        self._pattern: Pattern | None = None  # of that design's cross-product

    def fill(
        self, kind: Kind, coordinates: Coordinates, which: Indices, theta: Floats, sums: Floats
    ) -> None:
        for problem, point, total in zip(which, theta, sums, strict=True):
            if self.model.sparse and coordinates.basis is None and kind != Kind.VALUE:
                total[:] = self.sparse_sums(kind, coordinates, problem, point[None]).dense().data
                continue
            for Z, terms in self.blocks(kind, coordinates, problem, point):
                total[:SCALARS] += terms[:SCALARS].sum(axis=1)
                if kind != Kind.VALUE:
                    _add_dense(Z, terms, coordinates.p, Sums(total[None], len(point)))

    def fill_subsets(
        self,
        coordinates: Coordinates,
        which: Indices,
        theta: Floats,
        shares: Floats,
        sharp: bool,
        sums: Floats,
    ) -> None:
        p = coordinates.p
        for problem, point, own, total in zip(which, theta, shares, sums, strict=True):
            subsets = Sums(total, p)
            for Z, terms in self.blocks(Kind.LIKELIHOOD, coordinates, problem, point):
                mean, weights = Z[:, :p], own[:, :1] + own[:, 1:] @ Z[:, p:].T
                if sharp:
                    weights = weights.clip(0) ** _kernels.SUBSET_POWER + _kernels.SUBSET_FLOOR
                subsets.value[:] -= terms[SCALE_SCALE].sum()
                subsets.extra[:] -= weights @ terms[SCALE_SCALE]
                subsets.gradient[:] += (weights * terms[D_ETA]) @ mean
                for information, weight in zip(subsets.information, weights, strict=True):
                    information -= dense((mean.T * (weight * terms[ETA_ETA])) @ mean)

    def sparse_sums(
        self, kind: Kind, coordinates: Coordinates, problem: int, theta: Floats
    ) -> Sums:
        """For one problem of a sparse design, at one point or more."""
        size, totals = theta.shape[1], []
        for point in theta:
            ((Z, terms),) = self.blocks(kind, coordinates, problem, point)
            assert not isinstance(Z, np.ndarray)
            if self._pattern is None:
                self._pattern = _product_pattern(Z)
            totals.append(total := np.zeros(SCALARS + 2 * size + len(self._pattern.columns)))
            total[:SCALARS] = terms[:SCALARS].sum(axis=1)
            _kernels.add_sparse(Z, terms, coordinates.p, *self._pattern, total)
        return Sums(np.array(totals), size, self._pattern)

    def blocks(
        self, kind: Kind, coordinates: Coordinates, problem: int, theta: Floats
    ) -> Iterator[tuple[Design, Floats]]:
        """One problem's rows by block: both designs as they are used, and the rows' terms."""
        model, p, size = self.model, coordinates.p, len(theta)
        first, design_row, count = self.spans[problem]
        if model.sparse and coordinates.basis is None:
            standardise, length = self._sparse_block, max(count, 1)
        else:
            standardise = self._dense_block
            length = _BLOCK_ROWS if self.period == 1 else _kernels.FIT_BLOCK
        in_mean = np.arange(size) < p
        for done in range(0, count, length * self.period):
            rows = slice(design_row + done, design_row + min(done + length, count))
            Z = standardise(rows, coordinates, problem, size)
            eta = Z @ np.where(in_mean, theta, 0)
            if size > p and model.scale is not None:
                log_scale = Z @ np.where(in_mean, 0, theta)
            else:
                log_scale = np.broadcast_to(theta[p] if size > p else -np.inf, eta.shape)
            terms = np.empty((8, len(eta)))
            _kernels.row_terms(model, kind, first + done, eta, log_scale, size - p, terms)
            yield Z, terms

    def _designs(self, rows: slice, size: int) -> list[Design]:
        X, scale = self.model.X, self.model.scale
        if size == X.shape[1]:
            return [X[rows]]
        return [X[rows], np.ones((rows.stop - rows.start, 1)) if scale is None else scale[rows]]

    def _dense_block(
        self, rows: slice, coordinates: Coordinates, problem: int, size: int
    ) -> Design:
        Z = np.empty((rows.stop - rows.start, size))
        columns = (slice(0, coordinates.p), slice(coordinates.p, size))
        for design, block in zip(self._designs(rows, size), columns, strict=False):
            np.subtract(dense(design), coordinates.centre[problem, block], out=Z[:, block])
        Z *= coordinates.gain[problem, :size]
        return Z if coordinates.basis is None else Z @ coordinates.basis[problem, :size, :size]

    def _sparse_block(
        self, rows: slice, coordinates: Coordinates, problem: int, size: int
    ) -> Design:
        from scipy import sparse

        centre, gain = coordinates.centre[problem], coordinates.gain[problem]
        key = (rows, size, centre.tobytes(), gain.tobytes())
        if self._last_sparse is None or self._last_sparse[0] != key:
            designs = [sparse.csr_array(design) for design in self._designs(rows, size)]
            Z = sparse.hstack(designs, format="csr") if len(designs) > 1 else designs[0]
            # Only columns with no zeros are centred, so no entry appears.
            values = (Z.data - centre[Z.indices]) * gain[Z.indices]
            Z = sparse.csr_array((values, Z.indices, Z.indptr), shape=Z.shape)
            self._last_sparse, self._pattern = (key, Z), None
        return self._last_sparse[1]


def _add_dense(Z: Floats, terms: Floats, p: int, sums: Sums) -> None:
    gradient, information = sums.gradient[0], sums.information[0]
    mean, scale = Z[:, :p], Z[:, p:]
    gradient[:p] += terms[D_ETA] @ mean
    gradient[p:] += terms[D_SCALE] @ scale
    # A matrix times its own transpose takes half the work, so split the rows by sign.
    rooted = mean * np.sqrt(np.abs(terms[ETA_ETA]))[:, None]
    convex = terms[ETA_ETA] > 0
    if convex.any():
        against = rooted[convex]
        rooted[convex] = 0
        information[:p, :p] -= against.T @ against
    information[:p, :p] += rooted.T @ rooted
    information[p:, :p] -= (scale.T * terms[ETA_SCALE]) @ mean
    information[:p, p:] = information[p:, :p].T
    information[p:, p:] -= (scale.T * terms[SCALE_SCALE]) @ scale


def _product_pattern(Z: csr_array) -> Pattern:
    """Where Z'Z may have entries. A column with many is taken to meet all the others."""
    from scipy import sparse

    rows, size = Z.shape
    common = np.bincount(Z.indices, minlength=size) > rows // _COMMON
    rare = sparse.csr_array((~common[Z.indices], Z.indices.copy(), Z.indptr.copy()), Z.shape)
    rare.eliminate_zeros()
    pairs = (rare.T @ rare).tocoo()
    hub, spoke = np.flatnonzero(common).repeat(size), np.tile(np.arange(size), common.sum())
    ends = np.concatenate([[pairs.row, pairs.col], [hub, spoke], [spoke, hub]], axis=1)
    ends = ends[:, ends[0] > ends[1]]
    lower = sparse.csr_array((np.ones(ends.shape[1], bool), tuple(ends)), (size, size))
    lower.sum_duplicates()
    return Pattern(lower.indptr.astype(np.int64), lower.indices.astype(np.int32))
