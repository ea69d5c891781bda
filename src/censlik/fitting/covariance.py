"""From an optimum to its `Inference`: the covariance, and what small samples add to it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._arrays import Floats, Indices
from .coordinates import Coordinates
from .inference import CovType, Inference
from .objective import Objective
from .rows import Rows
from .sandwich import by_clusters, by_rows
from .sums import Kind

# A column this many spreads from zero costs x'Vx six of its digits.
_FAR_CENTRE = 1e3
_ONE_SIDED = 0.25  # what a row with an open end says of the scale, beside a row with none
_MOST_SLOPES = 1 << 24  # numbers, for one fit
_STEP = 1e-5
_MOST_CANCELLATION = 1e8


def assess(objective: Objective, theta: Floats, cov: Floats, cov_type: CovType) -> Inference:
    """`theta` and the inverse information `cov` are in the objective's coordinates, or NaN."""
    data, coordinates = objective.data, objective.coordinates
    inference = Inference.asymptotic(cov, cov_type)
    with np.errstate(all="ignore"):
        if cov_type == "robust":
            rows, informative = sum(data.map(_count_rows))
            found = by_rows(data, coordinates, theta, inference.sampling)
            df = np.maximum(informative * _residual_share(rows, data.shape[0]), 1)
            inference = replace(inference, df=df, **found._asdict())
        elif cov_type != "observed":
            found, clusters, df = by_clusters(data, coordinates, theta, inference.sampling)
            inference = replace(inference, df=1.0 * df, clusters=clusters, **found._asdict())
        elif data.shape[1]:
            inference = _with_estimated_scale(objective, theta, inference)
        return _for_users(inference, coordinates)


def _with_estimated_scale(objective: Objective, theta: Floats, inference: Inference) -> Inference:
    """Least squares' corrections, with the exact rows that would say as much of the scale."""
    data, cov = objective.data, inference.sampling
    (p, q), counts = data.shape, data.family.counts
    rows = informative = data.counts
    if counts or data.weighted or data.modelled_scale:
        rows, informative = sum(data.map(_count_rows))
    share = _residual_share(rows, p)
    if not (counts or data.modelled_scale):
        informative = 0.5 / cov[:, p, p]
    df = np.maximum(informative * share, 1)
    if data.modelled_scale and not counts and q * (p + q) ** 2 <= _MOST_SLOPES:
        return replace(restricted(cov, _information_slopes(objective, theta)), df=df)
    if not (counts or data.modelled_scale):  # the mean of the log of a chi-square
        inference.shift[:, p] = (1 / df - np.log(share)) / 2
    return replace(inference, inflation=1 / share, df=df)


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


def _information_slopes(objective: Objective, theta: Floats) -> Floats:
    (p, q), which = objective.data.shape, np.flatnonzero(~np.isnan(theta[:, 0]))
    slopes = np.zeros((len(theta), q, p, p))
    if len(which):
        here = objective(which, theta[which]).information[:, :p, :p]
        for k, step in enumerate(_STEP * np.eye(p + q)[p:]):
            there = objective(which, theta[which] + step).information[:, :p, :p]
            slopes[which, k] = (there - here) / _STEP
    return slopes


def _residual_share(rows: Floats | Indices, p: int) -> Floats:
    """(n - p) / n. A prior allows more coefficients than rows."""
    return np.maximum(rows - p, np.minimum(rows, 1)) / rows


def _count_rows(rows: Rows) -> Floats:
    """For each problem: its observations, and as many as they are worth in exact ones."""
    model, (first, _, count) = rows.model, rows.spans.T
    here, likelihood = slice(first[0], first[-1] + count[-1]), model.likelihood
    lower, upper = likelihood.lower[here], likelihood.upper[here]
    least = 0 if likelihood.family.counts else -np.inf
    closed = (lower == upper) | ((lower > least) & (upper < np.inf))
    copies = np.ones(len(lower)) if model.freq_weights is None else model.freq_weights[here]
    if model.sampling_weights is not None:
        copies = copies * (model.sampling_weights[here] > 0)
    worth = np.where(closed, copies, _ONE_SIDED * copies)
    return np.add.reduceat([copies, worth], first - first[0], axis=1)


def _for_users(inference: Inference, coordinates: Coordinates) -> Inference:
    count, size = inference.shift.shape
    everyone = np.arange(count)
    if inference.slopes is not None:
        inference = replace(inference, shift=coordinates.to_user(everyone, inference.shift))
    far = np.abs(coordinates.centre * coordinates.gain).max() > _FAR_CENTRE
    if far or coordinates.basis is not None:
        identity = np.broadcast_to(np.eye(size), (count, size, size))
        return replace(inference, basis=coordinates.to_user(everyone, identity))
    return inference.mapped(lambda rows: coordinates.to_user(everyone, rows))


def sandwich(objective: Objective, which: Indices, theta: Floats, bread: Floats) -> Floats:
    """HC0, or with clusters its G / (G - 1) form, which is NaN for a single cluster."""
    data = objective.data
    if not data.clusters:
        return _unclustered(objective, which, theta, bread)
    parts = data.map(Rows.cluster_scores, objective.coordinates, which, theta, data.clusters)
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


def _unclustered(objective: Objective, which: Indices, theta: Floats, bread: Floats) -> Floats:
    """The meat squares the scores, so large counts can drown what small ones add to it.

    The variances that suffer are summed again, with the bread applied to each row first.
    """
    data, coordinates = objective.data, objective.coordinates
    meat = data.sums(Kind.SCORES, coordinates, which, theta).information
    cov = bread @ meat @ bread
    uncancelled = np.einsum("bjk,bjk,bkk->bj", bread, bread, meat)
    drowned = uncancelled > _MOST_CANCELLATION * np.einsum("bjj->bj", cov)
    for i in np.flatnonzero(drowned.any(axis=1)):
        columns = np.flatnonzero(drowned[i])
        parts = data.map(Rows.meat_times, coordinates, which[i], theta[i], bread[i][:, columns])
        cov[i][:, columns] = again = bread[i] @ sum(parts)
        cov[i][columns] = again.T
    return cov
