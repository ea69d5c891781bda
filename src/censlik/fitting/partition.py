"""Passes over rows held in one place: by the fused C pass, or by BLAS or sparse products."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _kernels
from .._arrays import Design, Floats, Indices
from ..data import ModelData
from .coordinates import Coordinates
from .products import add_dense, add_scores, add_sparse, summarise
from .sums import D_ETA, D_SCALE, ETA_ETA, ETA_SCALE, SCALARS, SCALE_SCALE, VALUE, Kind, Sums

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
        self._standardised: tuple[Any, Design] = (None, None)

    def __reduce__(self) -> tuple[Any, ...]:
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
        """The data of a `Sums`, for problem which[i] at theta[i]."""
        weights = self.model.score_weights if kind == Kind.SCORES else self.model.weights
        width = Sums.width(theta.shape[1], kind)
        if self._fused(coordinates):
            sums = np.empty((len(which), width))
            self.bound(coordinates, weights).fill(kind, which, np.ascontiguousarray(theta), sums)
            return sums
        sums = np.zeros((len(which), width))
        for problem, point, total in zip(which, theta, sums, strict=True):
            for _, Z, terms in self.blocks(kind, coordinates, problem, point, weights):
                total[:SCALARS] += terms[:SCALARS].sum(axis=1)
                if kind != Kind.VALUE:
                    add = add_dense if isinstance(Z, np.ndarray) else add_sparse
                    add(Z, terms, coordinates.p, Sums(total[None], len(point)))
        return sums

    def cluster_scores(
        self, coordinates: Coordinates, which: Indices, theta: Floats, clusters: int
    ) -> tuple[Indices, Floats]:
        """The keys ``problem * clusters + cluster`` that have weight here, and their scores."""
        model, spans = self.model, self.spans
        assert model.cluster is not None
        here = slice(spans[0, 0], spans[-1, 0] + spans[-1, 2])
        keys = np.repeat(np.arange(len(spans)) * clusters, spans[:, 2]) + model.cluster[here]
        keys, codes = np.unique(keys, return_inverse=True)
        scores = np.zeros((len(keys), theta.shape[1]))
        if self._fused(coordinates):
            unused = np.empty((len(which), Sums.width(theta.shape[1])))
            self.bound(coordinates, model.weights).fill(
                Kind.SCORES, which, np.ascontiguousarray(theta), unused, codes, scores
            )
        else:
            for problem, point in zip(which, theta, strict=True):
                blocks = self.blocks(Kind.SCORES, coordinates, problem, point, model.weights)
                for first, Z, terms in blocks:
                    add_scores(Z, terms, coordinates.p, codes[first - here.start :], scores)
        used = np.isin(keys // clusters, which)
        if model.weights is not None:
            used &= np.bincount(codes, model.weights[here]) > 0
        return keys[used], scores[used]

    def meat_times(
        self, coordinates: Coordinates, problem: int, theta: Floats, right: Floats
    ) -> Floats:
        """The cross-product of one problem's scores times `right`, without forming the former."""
        p, total = coordinates.p, np.zeros(right.shape)
        blocks = self.blocks(Kind.SCORES, coordinates, problem, theta, self.model.score_weights)
        for _, Z, terms in blocks:
            for first in range(0, Z.shape[0], _BLOCK_ROWS):  # a sparse block has all the rows
                rows = slice(first, first + _BLOCK_ROWS)
                X, S, second = Z[rows, :p], Z[rows, p:], terms[:, rows, None]
                eta, log_scale = X @ right[:p], S @ right[p:]
                total[:p] -= X.T @ (second[ETA_ETA] * eta + second[ETA_SCALE] * log_scale)
                total[p:] -= S.T @ (second[ETA_SCALE] * eta + second[SCALE_SCALE] * log_scale)
        return total

    def blocks(
        self,
        kind: Kind,
        coordinates: Coordinates,
        problem: int,
        theta: Floats,
        weights: Floats | None,
    ) -> Iterator[tuple[int, Design, Floats]]:
        """One problem's rows by block: the first's number, both designs as used, and the terms."""
        model, p, size = self.model, coordinates.p, len(theta)
        first, design_row, count = self.spans[problem]
        stays_sparse = model.sparse and coordinates.basis is None
        length = max(count, 1) if stays_sparse else _BLOCK_ROWS if self.period == 1 else 128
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
            yield first + done, Z, self._terms(kind, first + done, eta, log_scale, size, weights)

    def slope(self, params: Floats) -> Floats:
        """One dense problem's value, then its gradient, in the users' coefficients."""
        first, design_row, count = self.spans[0]
        p, size = self.model.shape[0], len(params)
        total = np.zeros(1 + size)
        for done in range(0, count, _BLOCK_ROWS):
            rows = slice(design_row + done, design_row + min(done + _BLOCK_ROWS, count))
            X, scale = (*self._designs(rows, size), np.empty((rows.stop - rows.start, 0)))[:2]
            eta, log_scale = X @ params[:p], scale @ params[p:]
            terms = self._terms(Kind.SCORES, first + done, eta, log_scale, size, self.model.weights)
            total += np.hstack([terms[VALUE].sum(), terms[D_ETA] @ X, terms[D_SCALE] @ scale])
        return total

    def _terms(
        self, kind: Kind, first: int, eta: Floats, log_scale: Floats, size: int, weights: Any
    ) -> Floats:
        model, terms = self.model, np.empty((8, len(eta)))
        prepared, scales = model.likelihood._prepared, size - model.shape[0]
        _kernels.row_terms(
            prepared, model.offset, weights, kind, first, eta, log_scale, scales, terms
        )
        return terms

    def _fused(self, coordinates: Coordinates) -> bool:
        return not (needs_blas(coordinates.size) or self.model.sparse)

    def bound(self, coordinates: Coordinates, weights: Floats | None) -> _kernels.FusedPass:
        model = self.model
        return _kernels.FusedPass(
            *(model.likelihood._prepared, model.offset, weights, model.X, model.scale),
            *(self.spans, self.period, coordinates.centre, coordinates.gain, coordinates.basis),
        )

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

    def _sparse_block(self, rows: slice, coordinates: Coordinates, problem: int, size: int) -> Any:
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
            self._standardised = key, Z
        return Z
