"""Finding collinear columns, and straightening designs that are nearly so."""

from __future__ import annotations

import numpy as np

from .._arrays import Flags, Floats, Indices
from .objective import Regression
from .sums import LEAST_PIVOT, Kind, Sums

# With earlier columns taken out, a column has vanished if it is within these shares of its
# range, or of its largest value.
_LEAST_SPREAD, _ROUNDING = 1e-11, 2e-15
_RESOLVED_PIVOT = 1e-14
_GRAM_ROUNDING = 1e-13


def collinear_columns(objective: Regression, which: Indices) -> Flags:
    """Mark each column that earlier ones determine, and make the others orthogonal.

    A cross-product holds only half a design's digits, so what is left of each column is formed
    from the rows again, up to three times, until it is plainly something or plainly rounding.
    """
    coordinates, size = objective.coordinates, objective.coordinates.size
    collinear = np.zeros((len(which), size), bool)
    if objective.problems.stays_sparse:
        gram = _gram(objective, which)
        squares = np.einsum("bjj->bj", gram)
        lower, rest = _triangular_factor(gram, LEAST_PIVOT)
        # What is left of a column carries the rounding of all those that were taken out of it.
        noise = _GRAM_ROUNDING * np.einsum("bk,bkj->bj", squares, _eliminator(lower) ** 2)
        return rest <= np.maximum(LEAST_PIVOT * squares, noise) + 1e-290
    left = np.arange(len(which))
    for attempt in range(4):
        gram = _gram(objective, which[left])
        squares = np.einsum("bjj->bj", gram)
        basis = np.eye(size) if coordinates.basis is None else coordinates.basis[which[left]]
        ends = objective.problems.summary[which[left], :2] * coordinates.gain[which[left], None]
        magnitude = np.abs(ends).max(axis=1)[:, :, None]
        noise = _ROUNDING * (magnitude * np.abs(basis)).sum(axis=1)
        spread = np.einsum("...jj->...j", basis) * (ends[:, 1] - ends[:, 0])
        collinear[left] |= np.sqrt(squares) <= np.maximum(noise, _LEAST_SPREAD * spread)
        # Columns that have gone are replaced by ones orthogonal to everything.
        gone = collinear[left]
        gram[gone[:, :, None] | gone[:, None, :]] = 0
        squares[gone] = 1
        lower, rest = _triangular_factor(gram, _RESOLVED_PIVOT)
        unresolved = (rest < 1e-3 * squares).any(axis=1)
        if attempt == 3:
            collinear[left] |= rest < LEAST_PIVOT * squares
        left, lower, rest = left[unresolved], lower[unresolved], rest[unresolved]
        if not len(left):
            break
        powers_of_two = np.exp2(-np.ceil(0.5 * np.log2(rest)))
        coordinates.rebase(which[left], _eliminator(lower) * powers_of_two[:, None, :])
    return collinear


def _gram(objective: Regression, which: Indices) -> Floats:
    size = objective.coordinates.size
    origin = np.zeros((len(which), size))
    sums = objective.sums(Kind.GRAM, which, origin)
    gram = sums.information / np.maximum(sums.weight, 1)[:, None, None]
    return gram if objective.prior is None else gram + objective.pinned_gram(which, size)


def _triangular_factor(gram: Floats, least_pivot: float) -> tuple[Floats, Floats]:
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


def _eliminator(lower: Floats) -> Floats:
    """The unit upper triangular matrix that takes earlier columns out of later ones."""
    return np.triu(np.linalg.inv(lower.swapaxes(1, 2)))


def straighten(objective: Regression, which: Indices, theta: Floats, sums: Sums) -> Floats:
    """Make the mean's columns orthogonal as the information weighs the rows; return theta anew.

    Otherwise rows with counts of 1e9 would drown the rest of the Hessian in their rounding.
    """
    p = objective.blocks.n_mean
    if objective.problems.stays_sparse:
        return theta
    block = sums.information[:, :p, :p]
    usable = np.isfinite(block).all(axis=(1, 2))
    if not usable.any():
        return theta
    lower = _triangular_factor(block[usable], _RESOLVED_PIVOT)[0]
    objective.coordinates.rebase(which[usable], _eliminator(lower))
    theta = theta.copy()
    theta[usable, :p] = (theta[usable, None, :p] @ lower)[:, 0]
    return theta
