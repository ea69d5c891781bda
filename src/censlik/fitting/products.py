"""Sums over the rows of a design that is too wide for the fused C pass, or sparse."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import _kernels
from .._arrays import Design, Floats, Indices
from .sums import D_ETA, D_SCALE, ETA_ETA, ETA_SCALE, SCALE_SCALE, Pattern, Sums

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COMMON = 50  # one row in so many


def summarise(design: Design, spans: Indices) -> Floats:
    """As `Partition.summary`, for one design."""
    summary = np.empty((len(spans), 3, design.shape[1]))
    if isinstance(design, np.ndarray):
        _kernels.summarise(design, spans, summary)
        return summary
    for (_, first, count), (low, high, total) in zip(spans, summary, strict=True):
        entries = slice(design.indptr[first], design.indptr[first + count])
        columns, values = design.indices[entries], design.data[entries]
        full = np.bincount(columns, minlength=len(low)) == count
        low[:], high[:] = np.where(full, np.inf, 0), np.where(full, -np.inf, 0)
        np.fmin.at(low, columns, values)
        np.fmax.at(high, columns, values)
        total[:] = np.bincount(columns, values, minlength=len(low))
    return summary


def add_dense(Z: Floats, terms: Floats, p: int, sums: Sums) -> None:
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


def product_pattern(Z: csr_array) -> Pattern:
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
