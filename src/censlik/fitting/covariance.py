"""Sandwich covariances."""

from __future__ import annotations

import numpy as np

from .._arrays import Floats, Indices
from .objective import Regression
from .partition import Partition
from .sums import Kind

_MOST_CANCELLATION = 1e8


def sandwich(objective: Regression, which: Indices, theta: Floats, bread: Floats) -> Floats:
    """HC0, or with clusters its G / (G - 1) form, which is NaN for a single cluster."""
    data = objective.problems
    if not data.clusters:
        return _unclustered(objective, which, theta, bread)
    parts = data.map(Partition.cluster_scores, objective.coordinates, which, theta, data.clusters)
    keys, scores = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    if len(parts) > 1:
        keys, codes = np.unique(keys, return_inverse=True)
        scores = np.column_stack([np.bincount(codes, column) for column in scores.T])
    problems = keys // data.clusters
    starts = np.searchsorted(problems, which)
    counts = np.searchsorted(problems, which, side="right") - starts
    cov = np.empty_like(bread)
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        influence = scores[starts[alike, None] + np.arange(count)] @ bread[alike]
        factor = count / (count - 1) if count > 1 else np.nan
        cov[alike] = factor * (influence.swapaxes(1, 2) @ influence)
    return cov


def _unclustered(objective: Regression, which: Indices, theta: Floats, bread: Floats) -> Floats:
    """The meat squares the scores, so large counts can drown what small ones add to it.

    The variances that suffer are summed again, with the bread applied to each row first.
    """
    data, coordinates = objective.problems, objective.coordinates
    meat = data.sums(Kind.SCORES, coordinates, which, theta).information
    cov = bread @ meat @ bread
    uncancelled = np.einsum("bjk,bjk,bkk->bj", bread, bread, meat)
    drowned = uncancelled > _MOST_CANCELLATION * np.einsum("bjj->bj", cov)
    for i in np.flatnonzero(drowned.any(axis=1)):
        columns = np.flatnonzero(drowned[i])
        parts = data.map(
            Partition.meat_times, coordinates, which[i], theta[i], bread[i][:, columns]
        )
        cov[i][:, columns] = again = bread[i] @ sum(parts)
        cov[i][columns] = again.T
    return cov
