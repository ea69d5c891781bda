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
from .sandwich import by_clusters, by_rows, count_ends
from .sums import Sums

# If a column's centre is this many times its range, x'Vx in the users' coefficients loses six
# digits to cancellation, so the matrices stay in the solver's coordinates.
_FAR_CENTRE = 1e3
_MOST_SLOPES = 1 << 24  # the size of one fit's `Inference.slopes`
_MOST_SOLVED = 300  # coefficients, for a correction that costs a factorisation
_STEP = 1e-3  # of a central difference in the scale


def assess(
    objective: Regression, theta: Floats, cov: Floats, robust: bool, free: Floats | None = None
) -> Inference:
    """`theta` and the inverse information `cov` are in the objective's coordinates, or NaN.

    At a supremum, `free` projects on the directions that run off, in which `cov` is 0.
    """
    problems, coordinates = objective.problems, objective.coordinates
    p, q = problems.shape
    one_sigma = not (problems.family.counts or problems.modelled_scale)
    model = inference = Inference.asymptotic(cov, "robust" if robust else "observed")
    of_prior, rank, sigma_by_rows = None, np.full(len(theta), float(p)), np.ones(len(theta))
    if objective.prior is not None:
        # What a prior determines neither uses up the rows nor shares their bias.
        everyone = np.arange(len(theta))
        curvatures = np.maximum(-objective.log_prior(everyone, np.nan_to_num(theta))[2], 0)
        of_prior = model.sampling @ coordinates.pull_back_diagonal(everyone, curvatures)
        sigma_by_rows = np.clip(1 - np.einsum("bjj->bj", of_prior)[:, -1], 0, 1)
        rank = rank - np.einsum("bjj->b", of_prior[:, :p, :p])
    if robust:
        find = by_clusters if problems.clusters else by_rows
        inference = find(problems, coordinates, theta, model)
        if of_prior is not None:  # a sandwich leaves out the prior's own error
            inference = replace(inference, adjusted=inference.t_cov + of_prior @ model.sampling)
        if inference.cov_type != "survey":
            share, df = _counted(problems, rank)
            inference = inference if problems.clusters else replace(inference, df=df)
            if one_sigma:
                variance = np.minimum(inference.t_cov[:, -1, -1], 0.5)  # a row's worth at least
                shift = _shift(model.sampling, variance, share**sigma_by_rows)
                inference = replace(inference, shift=shift)
    elif one_sigma:
        rows = np.fmin(_exact_rows(objective, theta, cov, free), problems.observations())
        if free is not None:  # the rows that run off are not among those
            rank -= np.einsum("bjj->b", free[:, :p, :p]).round()
        inference = _with_one_sigma(model, rows, _residual_share(rows, rank) ** sigma_by_rows)
    elif q and not problems.family.counts and q * (p + q) ** 2 <= _MOST_SLOPES:
        inference = restricted(cov, _information_slopes(objective, theta))
        inference = replace(inference, df=_counted(problems, rank)[1])
    elif q:
        share, df = _counted(problems, rank)
        inference = replace(model, inflation=1 / share, df=df)
    return _for_users(inference, coordinates)


def _exact_rows(objective: Regression, theta: Floats, cov: Floats, free: Floats | None) -> Floats:
    """How many exact rows would say as much as these of a change in every row's mean, or NaN."""
    coordinates, p = objective.coordinates, objective.coordinates.p
    if p > _MOST_SOLVED:
        return np.full(len(theta), np.nan)
    ones = coordinates.constant * (np.arange(coordinates.size) < p)
    change, variance = coordinates.from_user(np.arange(len(theta)), ones), np.exp(2 * theta[:, p])
    if free is not None:
        change -= (free @ change[..., None])[..., 0]
        cov = cov + free * variance[:, None, None]
    curvature = (change * Sums.of(cov, change).solve()[0]).sum(axis=1)
    return np.where(curvature > 0, curvature * variance, np.nan)


def _with_one_sigma(model: Inference, rows: Floats, share: Floats) -> Inference:
    """Least squares' corrections, as if there were so many exact `rows`.

    Of sigma, the data say as much as 1 / (2 var(log sigma)) exact rows would. The mean's
    coefficients leave the same `share` of both numbers.
    """
    cov = model.sampling
    worth = 0.5 / cov[:, -1, -1]
    df = np.maximum(worth * share, 1)
    shift, measured = _shift(cov, 0.5 / df, share), np.minimum(worth / rows, 1)
    return replace(model, inflation=1 / share, df=df, shift=shift, measured=measured)


def _counted(problems: Problems, rank: Floats) -> tuple[Floats, Floats]:
    """The share (n - p) / n that the mean leaves, and the degrees of freedom of the spread.

    It takes two ends to measure a spread: those of one row, or of two open ranges that face
    each other.
    """
    rows, with_lower, with_upper = np.sum(problems.map(_count_ends), axis=0)
    share = _residual_share(rows, rank)
    return share, np.maximum(np.minimum(with_lower, with_upper) * share, 1)


def _residual_share(rows: Floats, rank: Floats) -> Floats:
    return np.maximum(rows - rank, np.minimum(rows, 1)) / rows  # a prior allows p >= n


def _shift(cov: Floats, variance: Floats, share: Floats) -> Floats:
    """The bias of log sigma, and of each coefficient by its regression on log sigma.

    The log of a chi-square's root is too small by its `variance`, and the fitted mean leaves
    only a `share` of the squares.
    """
    return cov[:, -1] * ((variance - 0.5 * np.log(share)) / cov[:, -1, -1])[:, None]


def restricted(cov: Floats, derivatives: Floats, variances: int = 0) -> Inference:
    """For a batch whose errors depend on K parameters of spread, which follow the mean's p.

    The scale's come first, and then so many `variances` of random effects. `derivatives`
    (fits, K, p, p) are those of the mean's information. Maximum likelihood makes the spread too
    small, so intervals take one step towards the restricted likelihood's.
    """
    p, inference = derivatives.shape[-1], Inference.asymptotic(cov, "observed")
    cov, size = inference.sampling, cov.shape[-1]
    scale = slice(p, size - variances)
    across, of_scale = cov[:, :p, scale], cov[:, scale, scale]
    given_scale = cov[:, :p, :p] - across @ np.linalg.pinv(of_scale) @ across.swapaxes(1, 2)
    spread_root, mean_root = _root(cov[:, p:, p:]), _root(given_scale)
    # How the mean's covariance grows, where it is the identity, with each parameter.
    growth = -mean_root[:, None] @ np.nan_to_num(derivatives) @ mean_root.swapaxes(1, 2)[:, None]
    step = (cov[:, :, p:] @ np.einsum("bkjj->bk", growth)[..., None])[..., 0] / 2
    used, axes = np.linalg.eigh(np.einsum("bk,bkij->bij", step[:, p:], growth))
    # The mean has used up this share of the spread. Past 4/5, one step is no guide to the rest.
    used, axes = np.clip(used, 0, 0.8), axes.swapaxes(1, 2) @ mean_root
    adjusted, slopes = cov.copy(), np.zeros((len(cov), size - p, size, size))
    adjusted[:, :p, :p] += axes.swapaxes(1, 2) @ ((used / (1 - used))[..., None] * axes)
    independent = np.einsum("blk,bkij->blij", spread_root, growth) / np.sqrt(2)
    slopes[..., :p, :p] = mean_root.swapaxes(1, 2)[:, None] @ independent @ mean_root[:, None]
    return replace(inference, adjusted=adjusted, slopes=slopes, shift=step)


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


def _count_ends(rows: Partition) -> Floats:
    """Each problem's observations: all, those with a lower end, and those with an upper."""
    first, _, count = rows.spans.T
    ends = count_ends(rows.model, slice(first[0], first[-1] + count[-1]))
    return np.add.reduceat(ends, first - first[0], axis=1, dtype=float)


def _for_users(inference: Inference, coordinates: Coordinates) -> Inference:
    count, size = inference.shift.shape
    everyone = np.arange(count)
    if size > coordinates.p:
        inference.shift[:] = coordinates.to_user(everyone, inference.shift)
    far = coordinates.centred and np.abs(coordinates.centre * coordinates.gain).max() > _FAR_CENTRE
    if far or coordinates.basis is not None:
        identity = np.broadcast_to(np.eye(size), (count, size, size))
        return replace(inference, basis=coordinates.to_user(everyone, identity))
    if inference.adjusted is None and inference.blind is None and inference.slopes is None:
        coordinates.map_in_place(inference.sampling)  # quicker, and a large one has no copies
        return inference
    return inference.mapped(lambda rows: coordinates.to_user(everyone, rows))
