"""From an optimum to its `Inference`: the covariance, and what small samples add to it.

Maximum likelihood makes a spread too small, because the fitted mean has used up a share of it, and
takes that spread as known. Each method here makes up for the share, and says how many degrees of
freedom the rest has. For uncensored normal data they give least squares' values.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._arrays import Floats
from .coordinates import Coordinates
from .inference import Inference, matrix_root
from .objective import Regression
from .problems import LocalProblems, Problems
from .sandwich import by_clusters, by_rows, count_ends, given_scale
from .sums import Sums

# If a column's centre is this many times its range, x'Vx in the users' coefficients loses six
# digits to cancellation, so the matrices stay in the solver's coordinates.
_FAR_CENTRE = 1e3
_MOST_SLOPES = 1 << 24  # the size of one fit's `Inference.slopes`
_MOST_SOLVED = 300  # coefficients, for a correction that costs a factorisation


def assess(
    objective: Regression, theta: Floats, cov: Floats, robust: bool, free: Floats | None = None
) -> Inference:
    """`theta` and the inverse information `cov` are in the objective's coordinates, or NaN.

    At a supremum, `free` projects on the directions that run off, in which `cov` is 0.
    """
    problems, (p, q) = objective.problems, objective.problems.shape
    inference = Inference.asymptotic(cov, "observed")
    if robust:
        inference = _robust(objective, theta, inference)
    elif _has_one_sigma(problems):
        inference = _with_one_sigma(objective, theta, inference, free)
    elif q:
        share, df = _counted(problems, _Prior(objective, theta, inference).spent)
        if problems.family.counts or q * (p + q) ** 2 > _MOST_SLOPES:
            inference = replace(inference, inflation=1 / share, df=df)
        else:
            inference = replace(restricted(cov, _information_slopes(objective, theta)), df=df)
    return _for_users(inference, objective.coordinates)


class _Prior:
    """What a prior determines neither uses up the rows nor shares their bias."""

    def __init__(self, objective: Regression, theta: Floats, model: Inference) -> None:
        p, everyone = objective.blocks.n_mean, np.arange(len(theta))
        self.spent = np.full(len(theta), float(p))  # the coefficients that the rows pay for
        self.sigma_by_rows: Floats | float = 1.0  # their share of what is known of sigma
        self.cov: Floats | float = 0.0  # its own error, which a sandwich leaves out
        if objective.prior is not None:
            curvatures = np.maximum(-objective.log_prior(everyone, np.nan_to_num(theta))[2], 0)
            shares = model.sampling @ objective.coordinates.pull_back_diagonal(everyone, curvatures)
            self.spent -= np.einsum("bjj->b", shares[:, :p, :p])
            self.sigma_by_rows = np.clip(1 - shares[:, -1, -1], 0, 1)
            self.cov = shares @ model.sampling


def _has_one_sigma(problems: Problems) -> bool:
    return not (problems.family.counts or problems.modelled_scale)


def _robust(objective: Regression, theta: Floats, model: Inference) -> Inference:
    problems, prior = objective.problems, _Prior(objective, theta, model)
    find = by_clusters if problems.clusters else by_rows
    inference = find(problems, objective.coordinates, theta, model)
    if objective.prior is not None:
        inference = replace(inference, adjusted=inference.t_cov + prior.cov)
    if inference.cov_type == "survey":
        return inference
    share, df = _counted(problems, prior.spent)
    if _has_one_sigma(problems):
        variance = np.minimum(inference.t_cov[:, -1, -1], 0.5)  # the data are worth a row at least
        shift = _shift(model.sampling, variance, share**prior.sigma_by_rows)
        inference = replace(inference, shift=shift)
    return inference if problems.clusters else replace(inference, df=df)


def _with_one_sigma(
    objective: Regression, theta: Floats, model: Inference, free: Floats | None
) -> Inference:
    """Least squares' corrections, for as many exact rows as would say the same.

    Of the mean they say as much as `_exact_rows`, and of sigma as 1 / (2 var(log sigma)) rows.
    The mean's coefficients leave the same share of both numbers.
    """
    cov, prior, p = model.sampling, _Prior(objective, theta, model), objective.blocks.n_mean
    rows = np.fmin(_exact_rows(objective, theta, cov, free), objective.problems.observations())
    running = 0 if free is None else np.einsum("bjj->b", free[:, :p, :p]).round()
    share = _residual_share(rows, prior.spent - running) ** prior.sigma_by_rows
    worth = 0.5 / cov[:, -1, -1]
    df = np.maximum(worth * share, 1)
    shift, measured = _shift(cov, 0.5 / df, share), np.minimum(worth / rows, 1)
    return replace(model, inflation=1 / share, df=df, shift=shift, measured=measured)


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


def _counted(problems: Problems, spent: Floats) -> tuple[Floats, Floats]:
    """The share (n - p) / n that the mean leaves, and the degrees of freedom of the spread.

    It takes two ends to measure a spread: those of one row, or of two open ranges that face
    each other.
    """
    rows, with_lower, with_upper = np.sum(problems.map(_count_ends), axis=0)
    share = _residual_share(rows, spent)
    return share, np.maximum(np.minimum(with_lower, with_upper) * share, 1)


def _residual_share(rows: Floats, spent: Floats) -> Floats:
    return np.maximum(rows - spent, np.minimum(rows, 1)) / rows  # a prior allows p >= n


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
    of_mean = given_scale(cov, p, slice(p, size - variances))
    derivatives, mean_root = np.nan_to_num(derivatives), matrix_root(of_mean)
    growth = -of_mean[:, None] @ derivatives  # of the mean's covariance, relative to itself
    step = np.einsum("bik,bkjj->bi", cov[:, :, p:], growth) / 2
    change = np.einsum("bk,bkij->bij", step[:, p:], derivatives)
    used, axes = np.linalg.eigh(-mean_root @ change @ mean_root.swapaxes(1, 2))
    # The mean has used up this share of the spread. Past 4/5, one step is no guide to the rest.
    used, axes = np.clip(used, 0, 0.8), axes.swapaxes(1, 2) @ mean_root
    adjusted, slopes = cov.copy(), np.zeros((len(cov), size - p, size, size))
    adjusted[:, :p, :p] += axes.swapaxes(1, 2) @ ((used / (1 - used))[..., None] * axes)
    # Under censoring, the part of the mean's error that comes through sigma grows with sigma too.
    # Beside random effects, whose few groups already widen the intervals, that is left out.
    growing = of_mean if variances else cov[:, :p, :p]
    independent = (
        np.einsum("blk,bkij->blij", matrix_root(cov[:, p:, p:]), growth) @ growing[:, None]
    )
    slopes[..., :p, :p] = (independent + independent.swapaxes(2, 3)) / np.sqrt(8)
    return replace(inference, adjusted=adjusted, slopes=slopes, shift=step)


def _information_slopes(objective: Regression, theta: Floats) -> Floats:
    """Of the mean's information in the scale's coordinates, if each row's goes as 1 / sigma^2."""
    (p, q), which = objective.problems.shape, np.flatnonzero(~np.isnan(theta[:, 0]))
    slopes = np.zeros((len(theta), q, p, p))
    shares = np.tile(np.eye(q, q + 1, 1), (len(which), 1, 1))
    if len(which):
        sums = objective.problems.subset_sums(
            objective.coordinates, which, theta[which], shares, False
        )
        slopes[which] = -2 * sums.information.reshape(-1, q, p, p)
    return slopes


def _count_ends(rows: LocalProblems) -> Floats:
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
