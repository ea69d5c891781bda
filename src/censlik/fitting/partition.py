"""Passes over rows held in one place: by the fused C pass, or by BLAS or sparse products."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .. import _kernels
from .._arrays import Design, Floats, Indices
from ..data import ModelData
from .coordinates import Coordinates
from .products import add_dense, product_pattern, summarise
from .sums import SCALARS, Kind, Pattern, Sums

BLAS_COLUMNS = 200
_BLOCK_ROWS = 2048


def needs_blas(size: int) -> bool:
    """Whether so many dense columns are summed faster by BLAS than by the fused pass."""
    return size >= BLAS_COLUMNS


class Partition:
    """A model's rows, divided among the problems of a batch.

    `spans` has a row for each problem: its first row of the response, its first row of the
    designs, and how many it has. With a `period`, only one block of rows in so many is used.
    """

    def __init__(self, model: ModelData, spans: Indices | None = None, period: int = 1) -> None:
        self.model, self.period = model, period
        self.spans = np.array([[0, 0, model.likelihood.n]]) if spans is None else spans
        self._standardised: tuple[object, Design] = (None, None)
        self._pattern: Pattern | None = None  # of that design's cross-product

    def __reduce__(self) -> tuple[object, ...]:
        return Partition, (self.model, self.spans, self.period)

    def summary(self) -> Floats:
        """The least, greatest and total of each column, for each problem: (problems, 3, P)."""
        model, spans = self.model, self.spans
        shared = len(spans) > 1 and spans[-1, 1] == spans[0, 1]
        summaries = [summarise(model.X, spans[:1] if shared else spans)]
        if model.scale is not None:
            summaries.append(summarise(model.scale, spans[:1] if shared else spans))
        elif model.shape[1]:
            summaries.append(np.ones((len(summaries[0]), 3, 1)))
        summary = np.concatenate(summaries, axis=2)
        return summary.repeat(len(spans), axis=0) if shared else summary

    def add_to_one(self, problem: int, columns: slice) -> bool:
        """Whether these columns of the mean's design add up to 1 in each of the problem's rows."""
        _, first, count = self.spans[problem]
        return bool((self.model.X[first : first + count, columns].sum(axis=1) == 1).all())

    def sums(self, kind: Kind, coordinates: Coordinates, which: Indices, theta: Floats) -> Floats:
        """The data of a dense `Sums`, for problem which[i] at theta[i]."""
        size = theta.shape[1]
        sums = np.zeros((len(which), Sums.width(size, kind)))
        if not self.model.sparse and (kind is Kind.GRADIENT or not needs_blas(coordinates.size)):
            self.fused(coordinates).fill(kind, which, np.ascontiguousarray(theta), sums)
            return sums
        for problem, point, total in zip(which, theta, sums, strict=True):
            if self.model.sparse and coordinates.basis is None and kind != Kind.VALUE:
                total[:] = self.sparse_sums(kind, coordinates, problem, point[None]).dense().data
                continue
            for Z, terms in self.blocks(kind, coordinates, problem, point):
                total[:SCALARS] += terms[:SCALARS].sum(axis=1)
                if kind != Kind.VALUE:
                    add_dense(Z, terms, coordinates.p, Sums(total[None], size))
        return sums

    def sparse_sums(
        self, kind: Kind, coordinates: Coordinates, problem: int, theta: Floats
    ) -> Sums:
        """For one problem of a sparse design, at one point or more."""
        size, totals = theta.shape[1], []
        for point in theta:
            ((Z, terms),) = self.blocks(kind, coordinates, problem, point)
            assert not isinstance(Z, np.ndarray)
            if self._pattern is None:
                self._pattern = product_pattern(Z)
            totals.append(total := np.zeros(SCALARS + 2 * size + len(self._pattern.columns)))
            total[:SCALARS] = terms[:SCALARS].sum(axis=1)
            _kernels.add_sparse(Z, terms, coordinates.p, *self._pattern, total)
        return Sums(np.array(totals), size, self._pattern)

    def fused(self, coordinates: Coordinates) -> _kernels.FusedPass:
        return _kernels.FusedPass(self.model, self.spans, self.period, coordinates)

    def blocks(
        self, kind: Kind, coordinates: Coordinates, problem: int, theta: Floats
    ) -> Iterator[tuple[Design, Floats]]:
        """One problem's rows by block: both designs as they are used, and the rows' terms."""
        model, p, size = self.model, coordinates.p, len(theta)
        first, design_row, count = self.spans[problem]
        stays_sparse = model.sparse and coordinates.basis is None
        length = (
            max(count, 1)
            if stays_sparse
            else _BLOCK_ROWS
            if self.period == 1
            else _kernels.FIT_BLOCK
        )
        in_mean = np.arange(size) < p
        for done in range(0, count, length * self.period):
            rows = slice(design_row + done, design_row + min(done + length, count))
            standardise = self._sparse_block if stays_sparse else self._dense_block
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
    ) -> Floats:
        Z = np.empty((rows.stop - rows.start, size))
        columns = (slice(0, coordinates.p), slice(coordinates.p, size))
        for design, block in zip(self._designs(rows, size), columns, strict=False):
            dense = design if isinstance(design, np.ndarray) else design.toarray()
            np.subtract(dense, coordinates.centre[problem, block], out=Z[:, block])
        Z *= coordinates.gain[problem, :size]
        return Z if coordinates.basis is None else Z @ coordinates.basis[problem, :size, :size]

    def _sparse_block(
        self, rows: slice, coordinates: Coordinates, problem: int, size: int
    ) -> Design:
        from scipy import sparse

        centre, gain = coordinates.centre[problem], coordinates.gain[problem]
        key = (rows, size, centre.tobytes(), gain.tobytes())
        known, Z = self._standardised
        if known != key:
            designs = [sparse.csr_array(design) for design in self._designs(rows, size)]
            Z = sparse.hstack(designs, format="csr") if len(designs) > 1 else designs[0]
            # Only columns with no zeros are centred, so no entry appears.
            values = (Z.data - centre[Z.indices]) * gain[Z.indices]
            Z = sparse.csr_array((values, Z.indices, Z.indptr), shape=Z.shape)
            self._standardised, self._pattern = (key, Z), None
        return Z
