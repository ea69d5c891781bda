"""Normal draws, carried to the quantiles of distributions that are not quite normal."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from .._arrays import Design, Floats
from ..data import take_rows
from ..likelihood import Likelihood

NODES = 4 * np.sinh(np.linspace(-1.6, 1.6, 41))  # in sds of a normal approximation
SCORES = np.linspace(-3.6, 3.6, 37)  # the normal scores at which quantiles are kept
BLOCK_VALUES = 1 << 17  # of draws that are worked on together, so that they stay in cache
_NEGLIGIBLE_SKEW = 0.02  # it moves no mean by more than half of this, in sds


def even_scores(count: int) -> Floats:
    """Standard normal values in order, at the middles of equal shares of the probability."""
    return ndtri((np.arange(count) + 0.5) / count)


def stratified_normals(rng: np.random.Generator, size: int, count: int) -> Floats:
    """(size, count) standard normal draws, with little noise in their means and covariances."""
    z = rng.permuted(np.tile(even_scores(count), (size, 1)), axis=1)
    return np.linalg.solve(np.linalg.cholesky(z @ z.T / count), z) if 4 * size <= count else z


def masses(log_density: Floats) -> Floats:
    """The weights of `NODES` in integrals. A row is a node, and a column a distribution."""
    mass = np.exp(log_density - log_density.max(axis=0)) * np.gradient(NODES)[:, None]
    return mass / mass.sum(axis=0)


def quantiles(mass: Floats) -> Floats:
    """(distributions, `SCORES`), from their `masses`."""
    # To second order, the mass of the cell around each node.
    mass = np.maximum(mass + np.diff(mass, 2, axis=0, prepend=0, append=0) / 24, mass / 2)
    scores = ndtri(np.clip((mass.cumsum(axis=0)[:-1] / mass.sum(axis=0)).T, 1e-15, 1 - 1e-15))
    edges, wanted = (NODES[1:] + NODES[:-1]) / 2, SCORES.clip(scores[:, :1], scores[:, -1:])
    apart = 20.0 * np.arange(len(scores))[:, None]  # so that one interpolation serves for all
    return np.interp(wanted + apart, (scores + apart).ravel(), np.tile(edges, len(scores)))


def at_scores(table: Floats, z: Floats) -> Floats:
    """Each row of a table over `SCORES`, at its own row of normal scores."""
    place = (z - SCORES[0]) / (SCORES[1] - SCORES[0])
    below = place.astype(np.intp).clip(0, len(SCORES) - 2)
    flat = below + len(SCORES) * np.arange(len(table))[:, None]
    return table.take(flat) + (place - below) * np.diff(table, append=0).take(flat)


def skew_slopes(
    steps: Floats,
    X: Design,
    variances: Floats,
    likelihood: Likelihood,
    weights: Floats | None,
    eta: Floats,
    log_scale: Floats | float | None,
) -> Floats:
    """Their covariance times this carries (p, draws) normal `steps` to the true posterior.

    The steps are the coefficients' from their mode, where rows have this `eta` and `variances`.
    Each row takes its own move to the same quantile of its own likelihood, raised to the power
    that gives that variance, and least squares joins the changes. That is exact if a coefficient's
    rows are alike, and otherwise gives the mean and the skewness to first order.
    """
    slopes, normal = np.zeros(steps.shape), quantiles(masses(-(NODES[:, None] ** 2) / 2))
    rows = np.flatnonzero(variances * len(steps) > _NEGLIGIBLE_SKEW**2)
    length = max(1, BLOCK_VALUES // steps.shape[1])
    for some in (rows[first : first + length] for first in range(0, len(rows), length)):
        own, design, sd = likelihood.take(some), take_rows(X, some), np.sqrt(variances[some])
        scale = log_scale[some] if isinstance(log_scale, np.ndarray) else log_scale
        at, moves = own.derivatives(eta[some], scale), NODES[:, None] * sd
        curvature = np.maximum(-at.d_eta_eta, 1e-12)
        logs = own.loglik(eta[some] + moves, scale) - at.loglik - at.d_eta * moves
        changes = quantiles(masses(logs / (curvature * sd**2))) - normal
        changes *= (sd * curvature * (1 if weights is None else weights[some]))[:, None]
        slopes += design.T @ at_scores(changes, design @ steps / sd[:, None])
    return slopes
