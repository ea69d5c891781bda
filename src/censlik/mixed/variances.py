"""The posterior of the variance components, as a few weighted points.

The priors are half-t(3, 0, 2.5) on each sd, and uniform on shares and correlations. The rule is
Gauss-Hermite in log sd and in normal scores of the others, moved until it fits the posterior's
mean and covariance (Naylor and Smith 1982).
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from .._arrays import Floats
from ..errors import FitError
from .components import Layout
from .conditional import Conditional, Slice

_PRIOR_DF, _PRIOR_SCALE = 3, 2.5
# A rule's most points, and the most rows of all its points together. An sd that the rows leave
# vague has a skewed posterior, on whose tail the ends of intervals rest, so it is worth more.
_BUDGET, _VAGUE_BUDGET = (50, 20_000), (130, 1_000_000)
_VAGUE = 0.4  # the posterior sd of a log sd
_MOST_ROUNDS = 60


class _Rule(NamedTuple):
    nodes: Floats  # (points, V), for the standard normal
    weights: Floats


def weighted_slices(conditional: Conditional) -> tuple[list[Slice], Floats]:
    """Slices of the posterior at several values of the components, and their weights."""
    layout, estimate = conditional.effects.layout, conditional.effects.estimate
    size = len(estimate)
    # The quadratic costs nothing, and leaves a round or two for the true likelihood.
    mean, root = _from_components(layout, estimate), np.eye(size)
    mean, root, _ = _fitted(conditional.approximation(), layout, _rule(size, 0), mean, root, 0.1)
    vague = (np.linalg.norm(root, axis=1)[layout.kinds <= Layout.SPATIAL_SD] > _VAGUE).any()
    points, rows = _VAGUE_BUDGET if vague else _BUDGET
    rule = _rule(size, min(points, rows // len(conditional.site)))
    slices: deque[Slice | None] = deque(maxlen=len(rule.weights))

    def log_marginal(components: Floats) -> float:
        slices.append(found := conditional.at(components))
        return -np.inf if found is None else found.log_marginal

    weights = _fitted(log_marginal, layout, rule, mean, root, 1.0)[2]
    kept = [(at, weight) for at, weight in zip(slices, weights, strict=True) if at]
    return [at for at, _ in kept], np.array([weight for _, weight in kept])


def _fitted(
    loglik: Callable[[Floats], float],
    layout: Layout,
    rule: _Rule,
    mean: Floats,
    root: Floats,
    near: float,
) -> tuple[Floats, Floats, Floats]:
    """The posterior's mean and the root of its covariance, and the weights of the last points."""
    for _ in range(_MOST_ROUNDS):
        points = mean + rule.nodes @ root.T
        logs = [loglik(each) for each in _to_components(layout, points)]
        logs = (
            np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)
            + _log_prior(layout, points)
            + (rule.nodes**2).sum(axis=1) / 2
        )
        if not np.isfinite(logs.max()):
            break
        weights = rule.weights * np.exp(logs - logs.max())
        weights /= weights.sum()
        shift = weights @ rule.nodes
        sizes, axes = np.linalg.eigh((rule.nodes - shift).T * weights @ (rule.nodes - shift))
        moved = np.sqrt(shift @ shift)
        if moved < near and np.abs(np.log(np.maximum(sizes, 1e-9))).max() < 0.7 * near:
            return mean, root, weights
        # Far from the peak one point takes all the weight, which says nothing of the spread.
        least = 0.7 if moved > 1.2 else 0.1
        mean, root = mean + root @ shift, root @ (axes * np.sqrt(np.maximum(sizes, least))) @ axes.T
    else:
        return mean, root, weights
    raise FitError(
        "The posterior of the variance components could not be integrated.", "not_converged"
    )


def _rule(size: int, affordable: int) -> _Rule:
    """A product rule if it is affordable, and otherwise the centre and two points on each axis."""
    each = min(int(affordable ** (1 / size)), 9)
    if each >= 3 or size == 1:
        nodes, weights = np.polynomial.hermite_e.hermegauss(max(each, 3))
        grid = np.indices((len(nodes),) * size).reshape(size, -1).T
        return _Rule(nodes[grid], weights[grid].prod(axis=1))
    squared = max(3, size + 1)
    nodes = np.sqrt(squared) * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    return _Rule(nodes, np.append(squared - size, np.full(2 * size, 0.5)))


def _to_components(layout: Layout, points: Floats) -> Floats:
    sd, share = np.exp(np.clip(points, -12, 5)), ndtr(np.clip(points, -6, 6))
    return np.choose(layout.kinds, [sd, sd, share, 2 * share - 1])


def _from_components(layout: Layout, components: Floats) -> Floats:
    """Brought in from any boundary."""
    log_sd = np.log(np.maximum(components, 0.01))
    share, correlation = (ndtri(np.clip(v, 0.05, 0.95)) for v in (components, (components + 1) / 2))
    return np.choose(layout.kinds, [log_sd, log_sd, share, correlation])


def _log_prior(layout: Layout, points: Floats) -> Floats:
    squares = np.exp(2 * np.minimum(points, 50)) / _PRIOR_SCALE**2
    half_t = points - (_PRIOR_DF + 1) / 2 * np.log1p(squares / _PRIOR_DF)
    return np.where(layout.kinds <= Layout.SPATIAL_SD, half_t, -(points**2) / 2).sum(axis=1)
