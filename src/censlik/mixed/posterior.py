"""Draws of the fitted rows' eta from its posterior, with the variance components integrated out.

Each site's marginal is found by quadrature, from the true likelihood of its rows. Normal draws give
only the ranks, so a rate that rests on one site has no noise, and no normal shape.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtri

from .._arrays import Floats, Indices
from .._blas import one_blas_thread
from ..data import ModelData
from .conditional import Conditional, Slice
from .effects import RandomEffects
from .variances import weighted_slices

_NODES = 4 * np.sinh(np.linspace(-1.5, 1.5, 31))  # in sds of a site's normal approximation
_SCORES = np.linspace(-3.6, 3.6, 13)  # at which a site's quantiles are kept
_BLOCK_VALUES = 1 << 17
_MOST_DRAWN_AT_ONCE = 1 << 23


class Draws(NamedTuple):
    """A row's eta is its fixed part at `params`, plus ``effects[site]``."""

    params: Floats  # (draws, P)
    site: Indices  # of each row; the last, whose effects are NaN, for a row of no weight
    effects: Floats  # (sites + 1, draws)


class _Level(NamedTuple):
    """The normal approximation, in one slice, to the mean eta of each site's rows."""

    mean: Floats
    variance: Floats
    slopes: Floats  # (p, sites), in the coefficients' standard normals


def posterior_draws(
    model: ModelData,
    params: Floats,
    effects: RandomEffects,
    groups: Indices,
    count: int,
    rng: np.random.Generator,
    threads: int | None,
) -> Draws:
    """The draws are joint within each of the rows' `groups`."""
    conditional = Conditional(model, params, effects, threads)
    with one_blas_thread(), np.errstate(all="ignore"):
        slices, weights = weighted_slices(conditional, effects)
        typical = slices[weights.argmax()]
        shares = _shares(conditional, typical)
        design = _by_site(conditional, shares * conditional.design)
        levels = [_level(conditional, at, shares, design) for at in slices]
        quantiles = _quantiles(conditional, slices, levels, weights, shares)

        scores = ndtri((np.arange(count) + 0.5) / count)
        chosen = np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) / count * weights.sum())
        normals = rng.permuted(np.tile(scores, (len(design), 1)), axis=1).T
        level = levels[weights.argmax()]
        drawn = np.full((len(level.mean) + 1, count), np.nan)
        _draw_given_coefficients(conditional, typical, groups, rng, drawn[:-1])

        means = np.array([each.mean for each in levels]).T
        fixed = np.array([_by_site(conditional, shares * at.fixed) for at in slices]).T
        spline, moves = CubicSpline(_SCORES, np.eye(len(_SCORES)))(scores).T, typical.root @ design
        step = max(1, _BLOCK_VALUES // count)
        for first in range(0, len(means), step):
            some = slice(first, min(first + step, len(means)))
            block = drawn[some]
            block += (normals @ level.slopes[:, some]).T + means[some][:, chosen]
            np.put_along_axis(block, block.argsort(axis=1), quantiles[some] @ spline, axis=1)
            block -= (normals @ moves[:, some]).T + fixed[some][:, chosen]
    site = np.full(len(model), -1)
    site[conditional.rows] = conditional.site
    points = np.array([at.params for at in slices])[chosen] + normals @ typical.params_root
    return Draws(points, site, drawn)


def _by_site(conditional: Conditional, values: Floats) -> Floats:
    sites = conditional.sites
    return np.add.reduceat(values.take(sites.order, axis=-1), sites.first[:-1], axis=-1)


def _shares(conditional: Conditional, at: Slice) -> Floats:
    """Each row's share of its site's information."""
    sites, eta = conditional.sites, at.fixed + at.marginal.mean[conditional.site]
    log_scale = at.log_scale[sites.order] if isinstance(at.log_scale, np.ndarray) else at.log_scale
    information = np.empty(len(eta))
    curvature = sites.likelihood.derivatives(eta[sites.order], log_scale).d_eta_eta
    information[sites.order] = (np.abs(curvature) + 1e-12) * (
        1 if sites.weights is None else sites.weights
    )
    return information / _by_site(conditional, information)[conditional.site]


def _level(conditional: Conditional, at: Slice, shares: Floats, design: Floats) -> _Level:
    slopes = at.root @ design + at.site_slopes
    mean = _by_site(conditional, shares * at.fixed) + at.marginal.mean
    return _Level(mean, at.marginal.variance + (slopes**2).sum(axis=0) + 1e-20, slopes)


def _quantiles(
    conditional: Conditional,
    slices: list[Slice],
    levels: list[_Level],
    weights: Floats,
    shares: Floats,
) -> Floats:
    """(sites, scores): of a mixture over the slices, in each of which the site's true likelihood
    takes the place of its normal stand-in."""
    means, variances = (
        np.array(values) for values in zip(*(level[:2] for level in levels), strict=True)
    )
    centre = weights @ means
    sd = np.sqrt(weights @ (variances + (means - centre) ** 2))
    nodes, widths = centre + _NODES[:, None] * sd, np.gradient(_NODES)[:, None]

    def loglik(at: Slice) -> Floats:
        return conditional.site_loglik(at, nodes - _by_site(conditional, shares * at.fixed))

    typical = slices[weights.argmax()]
    shared = loglik(typical) if typical.log_scale is None else None  # alpha varies by slice
    mass = np.zeros(nodes.shape)
    for at, level, weight in zip(slices, levels, weights, strict=True):
        apart, force = nodes - level.mean, (at.marginal.mean - at.cavity.mean) / at.cavity.variance
        left = np.maximum(1 / level.variance - at.precision, 0)
        logs = (loglik(at) if shared is None else shared) - apart * (force + left / 2 * apart)
        own = np.exp(logs - logs.max(axis=0)) * widths
        mass += weight / own.sum(axis=0) * own
    # A node's mass, to second order, is that of the cell around it.
    mass[1:-1] = np.maximum(mass[1:-1] + np.diff(mass, 2, axis=0) / 24, mass[1:-1] / 2)
    scores = ndtri(np.clip(mass.cumsum(axis=0)[:-1] / mass.sum(axis=0), 1e-15, 1 - 1e-15))
    edges, apart = (_NODES[1:] + _NODES[:-1]) / 2, 20.0 * np.arange(len(sd))[:, None]
    found = np.interp(_SCORES + apart, (scores.T + apart).ravel(), np.tile(edges, len(sd)))
    found = np.where(
        scores[0, :, None] > _SCORES,
        edges[0],
        np.where(scores[-1, :, None] < _SCORES, edges[-1], found),
    )
    return centre[:, None] + sd[:, None] * found


def _draw_given_coefficients(
    conditional: Conditional, at: Slice, groups: Indices, rng: np.random.Generator, out: Floats
) -> None:
    """Normal draws of each site's random part. Only a group of several sites needs the factor."""
    groups, one_site = groups[conditional.rows], np.zeros(groups.max() + 1, np.int64)
    one_site[groups] = conditional.site
    count = out.shape[1]
    if (one_site[groups] == conditional.site).all():
        np.outer(np.sqrt(at.marginal.variance), rng.standard_normal(count), out)
        return
    conditional.at(at.components)
    step = max(1, _MOST_DRAWN_AT_ONCE // len(out))
    for first in range(0, count, step):
        out[:, first : first + step] = conditional.draw(rng, min(step, count - first))
