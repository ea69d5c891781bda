"""Draws of the fitted rows' eta from its posterior, with the variance components integrated out.

A site's *level* is the mean eta of its rows. Its marginal is found by quadrature, from their true
likelihood. Normal draws give only the ranks, so a rate that rests on one site has no noise, and no
normal shape.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._arrays import Floats, Indices
from .conditional import Conditional, Slice
from .quantiles import (
    BLOCK_VALUES,
    NODES,
    SCORES,
    at_scores,
    even_scores,
    masses,
    quantiles,
    skew_slopes,
    stratified_normals,
)
from .variances import weighted_slices


class Draws(NamedTuple):
    """A row's eta is its fixed part at `params`, plus ``effects[site]``."""

    params: Floats  # (draws, P)
    site: Indices  # of each row
    effects: Floats  # (sites, draws)


def posterior_draws(
    conditional: Conditional, groups: Indices, count: int, rng: np.random.Generator
) -> Draws:
    """The draws are joint within each of the rows' `groups`."""
    slices, weights = weighted_slices(conditional)
    chosen = np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) / count)
    typical, rows, sizes = slices[weights.argmax()], conditional.rows, conditional.sizes
    eta = typical.fixed + typical.marginal.mean.repeat(sizes)

    normals = stratified_normals(rng, len(typical.root), count)
    moves = typical.root @ conditional.design
    moves += typical.site_slopes.repeat(sizes, axis=1)
    variances = np.einsum("jn,jn->n", moves, moves)
    normals += skew_slopes(
        normals, moves.T, variances, rows.likelihood, rows.weights, eta, typical.log_scale
    )
    params = np.array([at.params for at in slices])[chosen] + normals.T @ typical.params_root

    # A row counts in its site's level by its share of the information.
    information = np.abs(rows.likelihood.derivatives(eta, typical.log_scale).d_eta_eta) + 1e-12
    mean = conditional.to_sites.multiply(
        information / (conditional.to_sites @ information).repeat(sizes)
    )
    design = np.array([mean @ column for column in conditional.design])
    fixed = np.array([mean @ at.fixed for at in slices])
    means = fixed + [at.marginal.mean for at in slices]
    table = _level_quantiles(conditional, slices, weights, design, fixed, means)

    effects = _given_coefficients(conditional, typical, groups, rng, count)
    # Each draw's fixed part and mean level are linear in its normals and its slice's indicator.
    terms = np.vstack([normals, np.arange(len(slices))[:, None] == chosen])
    of_fixed = np.vstack([typical.root @ design, fixed]).T
    of_level = of_fixed + np.vstack([typical.site_slopes, means - fixed]).T
    between = at_scores(np.eye(len(SCORES)), even_scores(count)[None])
    step = max(1, BLOCK_VALUES // count)
    for some in (slice(first, first + step) for first in range(0, len(effects), step)):
        ranks = (effects[some] + of_level[some] @ terms).argsort(axis=1)
        np.put_along_axis(effects[some], ranks, table[some] @ between, axis=1)
        effects[some] -= of_fixed[some] @ terms
    return Draws(params, conditional.site, effects)


def _level_quantiles(
    conditional: Conditional,
    slices: list[Slice],
    weights: Floats,
    design: Floats,
    fixed: Floats,
    means: Floats,
) -> Floats:
    """(sites, `SCORES`), of a mixture over the slices.

    In each slice, the true likelihood of a site's rows takes the place of its normal stand-in.
    `design` gives the `fixed` part of the levels; that and their `means` have a row a slice.
    """
    variances = 1e-20 + np.array(
        [at.marginal.variance + ((at.root @ design + at.site_slopes) ** 2).sum(0) for at in slices]
    )
    centre = weights @ means
    sd = np.sqrt(weights @ (variances + (means - centre) ** 2))
    nodes, mass = centre + NODES[:, None] * sd, np.zeros((len(NODES), len(sd)))
    loglik = conditional.site_loglik(slices[weights.argmax()], nodes - fixed[weights.argmax()])
    for i, at in enumerate(slices):
        if at.log_scale is not None:  # alpha varies by slice
            loglik = conditional.site_loglik(at, nodes - fixed[i])
        apart, force = nodes - means[i], (at.marginal.mean - at.cavity.mean) / at.cavity.variance
        left = np.maximum(1 / variances[i] - at.joined.stand_ins.precision, 0)
        mass += weights[i] * masses(loglik - apart * (force + left / 2 * apart))
    return centre[:, None] + sd[:, None] * quantiles(mass)


def _given_coefficients(
    conditional: Conditional, at: Slice, groups: Indices, rng: np.random.Generator, count: int
) -> Floats:
    """Normal draws of each site's random part. Only a group of several sites needs the factor."""
    one_site = np.zeros(groups.max() + 1, np.int64)
    one_site[groups] = conditional.site
    if (one_site[groups] == conditional.site).all():
        return np.outer(np.sqrt(at.marginal.variance), rng.standard_normal(count))
    return conditional.draws(at, rng, count)
