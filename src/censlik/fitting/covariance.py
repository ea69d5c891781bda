"""From an optimum to its `Inference`: the covariance, and what small samples add to it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._arrays import Floats
from .coordinates import Coordinates
from .inference import Inference
from .objective import Regression
from .partition import Partition
from .passes import Problems
from .sandwich import by_clusters, by_rows

# A column this many spreads from zero costs x'Vx six of its digits.
_FAR_CENTRE = 1e3
_MOST_SLOPES = 1 << 24  # numbers, for one fit
_STEP = 1e-3


def assess(objective: Regression, theta: Floats, cov: Floats, robust: bool) -> Inference:
    """`theta` and the inverse information `cov` are in the objective's coordinates, or NaN."""
    problems, coordinates = objective.problems, objective.coordinates
    (p, q), family = problems.shape, problems.family
    model = inference = Inference.asymptotic(cov, "robust" if robust else "observed")
    if robust:
        find = by_clusters if problems.clusters else by_rows
        inference = find(problems, coordinates, theta, model)
    elif problems.modelled_scale and not family.counts and q * (p + q) ** 2 <= _MOST_SLOPES:
        inference = restricted(cov, _information_slopes(objective, theta))
    if (q or robust) and inference.cov_type != "survey":
        inference = corrected(inference, model.sampling, problems, p)
    return _for_users(inference, coordinates)


def corrected(
    inference: Inference,
    cov: Floats,
    problems: Problems,
    rank: Floats | int,
    rows: Floats | None = None,
) -> Inference:
    """With least squares' corrections for `rank` coefficients of the mean, fitted to `rows`.

    A share (n - p) / n is left of the information, and of the degrees of freedom. Those are at
    first the exact rows that would say as much about the scale. `cov` is the model's own.
    """
    p, robust = problems.shape[0], inference.cov_type != "observed"
    one_sigma = not (problems.family.counts or problems.modelled_scale)
    if one_sigma and not robust:
        everyone, worth = problems.observations(), 0.5 / cov[:, p, p]
    else:
        everyone, closed, below, above = sum(problems.map(_count_rows))
        # Open ranges say little of the scale, and nothing unless some face the other way.
        worth = closed + np.minimum(below, above) / 2
    rows = everyone if rows is None else rows
    share = np.maximum(rows - rank, np.minimum(rows, 1)) / rows  # a prior allows p >= n
    df = inference.df if inference.clusters is not None else np.maximum(worth * share, 1)
    inflation = 1 / share if inference.adjusted is None else inference.inflation
    shift = inference.shift
    if one_sigma:
        # log sigma is too small, as the log of a chi-square is. Under censoring the mean goes
        # with it, by its regression on log sigma.
        variance = np.minimum(inference.t_cov[:, p, p], 0.5) if robust else 0.5 / df
        shift = cov[:, p] * ((variance - 0.5 * np.log(share)) / cov[:, p, p])[:, None]
    return replace(inference, inflation=inflation, df=df, shift=shift)


def restricted(cov: Floats, derivatives: Floats) -> Inference:
    """For a batch whose errors depend on K parameters of spread, which follow the mean's p.

    `derivatives` (fits, K, p, p) are those of the mean's information. Maximum likelihood makes
    the spread too small, so intervals take one step towards the restricted likelihood's.
    """
    p, inference = derivatives.shape[-1], Inference.asymptotic(cov, "observed")
    cov, size = inference.sampling, cov.shape[-1]
    given_spread = cov[:, :p, :p] - cov[:, :p, p:] @ np.linalg.pinv(cov[:, p:, p:]) @ cov[:, p:, :p]
    spread_root, mean_root = _root(cov[:, p:, p:]), _root(given_spread)
    # How the mean's covariance grows, where it is the identity, with each parameter.
    growth = -mean_root[:, None] @ np.nan_to_num(derivatives) @ mean_root.swapaxes(1, 2)[:, None]
    step = (cov[:, p:, p:] @ np.einsum("bkjj->bk", growth)[..., None])[..., 0] / 2
    used, axes = np.linalg.eigh(np.einsum("bk,bkij->bij", step, growth))
    used, axes = np.clip(used, 0, 0.8), axes.swapaxes(1, 2) @ mean_root
    adjusted, slopes = cov.copy(), np.zeros((len(cov), size - p, size, size))
    adjusted[:, :p, :p] += axes.swapaxes(1, 2) @ ((used / (1 - used))[..., None] * axes)
    independent = np.einsum("blk,bkij->blij", spread_root, growth) / np.sqrt(2)
    slopes[..., :p, :p] = mean_root.swapaxes(1, 2)[:, None] @ independent @ mean_root[:, None]
    inference.shift[:, p:] = step
    return replace(inference, adjusted=adjusted, slopes=slopes)


def _root(cov: Floats) -> Floats:
    return Inference.asymptotic(cov, "observed").root


def _information_slopes(objective: Regression, theta: Floats) -> Floats:
    (p, q), which = objective.problems.shape, np.flatnonzero(~np.isnan(theta[:, 0]))
    slopes = np.zeros((len(theta), q, p, p))
    if len(which):
        for k, step in enumerate(_STEP * np.eye(p + q)[p:]):
            ahead, behind = (objective(which, theta[which] + x).information for x in (step, -step))
            slopes[which, k] = (ahead - behind)[:, :p, :p] / (2 * _STEP)
    return slopes


def _count_rows(rows: Partition) -> Floats:
    """Each problem's observations: all, those with two ends, and those open below and above."""
    model, (first, _, count) = rows.model, rows.spans.T
    here, likelihood = slice(first[0], first[-1] + count[-1]), model.likelihood
    lower, upper = likelihood.lower[here], likelihood.upper[here]
    least = 0 if likelihood.family.counts else -np.inf
    below, above = (lower <= least) & (lower < upper), upper == np.inf
    kinds = np.array([~(below & above), ~(below | above), below > above, above > below])
    if model.sampling_weights is not None:
        kinds &= model.sampling_weights[here] > 0
    copies = kinds if model.freq_weights is None else kinds * model.freq_weights[here]
    return np.add.reduceat(copies, first - first[0], axis=1, dtype=float)


def _for_users(inference: Inference, coordinates: Coordinates) -> Inference:
    count, size = inference.shift.shape
    everyone = np.arange(count)
    if size > coordinates.p:
        inference.shift[:] = coordinates.to_user(everyone, inference.shift)
    far = coordinates.centred and np.abs(coordinates.centre * coordinates.gain).max() > _FAR_CENTRE
    if far or coordinates.basis is not None:
        identity = np.broadcast_to(np.eye(size), (count, size, size))
        return replace(inference, basis=coordinates.to_user(everyone, identity))
    return inference.mapped(lambda rows: coordinates.to_user(everyone, rows))
