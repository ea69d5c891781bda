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
from .sums import Sums

# A column this many spreads from zero costs x'Vx six of its digits.
_FAR_CENTRE = 1e3
_MOST_SLOPES = 1 << 24  # numbers, for one fit
_MOST_SOLVED = 300  # coefficients, for a correction that costs a factorisation
_STEP = 1e-3


def assess(objective: Regression, theta: Floats, cov: Floats, robust: bool) -> Inference:
    """`theta` and the inverse information `cov` are in the objective's coordinates, or NaN."""
    problems, coordinates = objective.problems, objective.coordinates
    (p, q), family = problems.shape, problems.family
    model = inference = Inference.asymptotic(cov, "robust" if robust else "observed")
    if robust:
        find = by_clusters if problems.clusters else by_rows
        inference = _robust_corrections(find(problems, coordinates, theta, model), model, problems)
    elif has_one_sigma(problems):
        curvature = np.inf
        if p <= _MOST_SOLVED:
            level = mean_level(coordinates)
            curvature = (level * Sums.of(cov, level).solve()[0]).sum(axis=1)
        inference = with_one_sigma(model, problems.observations(), p, curvature, theta[:, p])
    elif q and not family.counts and q * (p + q) ** 2 <= _MOST_SLOPES:
        inference = restricted(cov, _information_slopes(objective, theta))
        inference = replace(inference, df=counted(problems)[1])
    elif q:
        share, df = counted(problems)
        inference = replace(model, inflation=1 / share, df=df)
    return _for_users(inference, coordinates)


def has_one_sigma(problems: Problems) -> bool:
    return not (problems.family.counts or problems.modelled_scale)


def mean_level(coordinates: Coordinates) -> Floats:
    """The step that adds 1 to every row's eta, or zeros if none does."""
    constant = coordinates.constant.copy()
    constant[:, coordinates.p :] = 0
    return coordinates.from_user(np.arange(len(constant)), constant)


def with_one_sigma(
    model: Inference, nobs: Floats, rank: Floats | int, curvature: Floats | float, log_sigma: Floats
) -> Inference:
    """Least squares' corrections, with the exact rows that would say as much as the censored.

    For the mean those are its `curvature` along `mean_level`, in sigmas, and for sigma they follow
    from its variance. The `rank` coefficients of the mean use up the same share of both.
    """
    cov = model.sampling
    rows = np.minimum(np.where(curvature > 0, curvature * np.exp(2 * log_sigma), nobs), nobs)
    share = np.minimum(_residual_share(rows, rank), _residual_share(nobs, rank))
    worth = 0.5 / cov[:, -1, -1]
    df = np.maximum(worth * share, 1)
    shift, measured = _shift(cov, 0.5 / df, share), np.minimum(worth / rows, 1)
    return replace(model, inflation=1 / share, df=df, shift=shift, measured=measured)


def counted(problems: Problems) -> tuple[Floats, Floats]:
    """The share (n - p) / n and the degrees of freedom, from the kinds of rows alone.

    An open range says about a fifth as much of the mean as a row with two ends. It says little of
    the scale, and nothing unless some face the other way.
    """
    closed, below, above = np.sum(problems.map(_count_rows), axis=0)
    share = _residual_share(closed + (below + above) / 5, problems.shape[0])
    return share, np.maximum((closed + np.minimum(below, above) / 2) * share, 1)


def _robust_corrections(inference: Inference, model: Inference, problems: Problems) -> Inference:
    if inference.cov_type == "survey":
        return inference
    share, df = counted(problems)
    if has_one_sigma(problems):
        variance = np.minimum(inference.t_cov[:, -1, -1], 0.5)
        inference = replace(inference, shift=_shift(model.sampling, variance, share))
    return inference if problems.clusters else replace(inference, df=df)


def _residual_share(rows: Floats, rank: Floats | int) -> Floats:
    return np.maximum(rows - rank, np.minimum(rows, 1)) / rows  # a prior allows p >= n


def _shift(cov: Floats, variance: Floats, share: Floats) -> Floats:
    """Log sigma is too small, as the log of a chi-square is, and the mean regresses on it."""
    return cov[:, -1] * ((variance - 0.5 * np.log(share)) / cov[:, -1, -1])[:, None]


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
    """Each problem's observations: those with two ends, and those open below and above."""
    model, (first, _, count) = rows.model, rows.spans.T
    here, likelihood = slice(first[0], first[-1] + count[-1]), model.likelihood
    lower, upper = likelihood.lower[here], likelihood.upper[here]
    least = 0 if likelihood.family.counts else -np.inf
    below, above = (lower <= least) & (lower < upper), upper == np.inf
    kinds = np.array([~(below | above), below > above, above > below])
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
    if inference.adjusted is None and inference.blind is None and inference.slopes is None:
        coordinates.map_in_place(inference.sampling)  # quicker, and a large one has no copies
        return inference
    return inference.mapped(lambda rows: coordinates.to_user(everyone, rows))
