"""The course of a batch of fits with random effects, from the pooled fits to the optimum."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Flags, Floats, Indices
from .._blas import one_blas_thread
from ..data import ModelData
from ..fitting.covariance import restricted
from ..fitting.newton import Ascent
from ..fitting.optimum import Blocks, Optimum
from ..fitting.passes import LocalProblems
from ..fitting.solver import solve
from ..fitting.status import Status
from ..fitting.sums import Sums
from .effects import RandomEffects
from .objective import Marginal, OneFactor, Posterior
from .propagation import Propagation
from .quadrature import MOST_SITE_EFFECTS
from .rows import StandardRows, means
from .start import Levels, faults, starting_point

_NEGLIGIBLE = 1e-6  # twice the log-likelihood that a loading must be worth, or it is 0
_ESCAPES, _ESCAPE_STEP = 3, 0.5
_MOST_ERROR = 1e-2
# Truncated rows can be too spread out for a pooled fit, which is then no guide.
_FOR_WANT_OF_EFFECTS = (Status.SCALE_TO_INFINITY, Status.NOT_IDENTIFIED, Status.NOT_CONVERGED)
_RAN_FAR = 2.5  # in log sigma, or in the logarithm of a loading


@dataclass
class MixedOptimum(Optimum):
    """`params` and `theta` stop after the coefficients; `at_fault` goes on to the components."""

    effects: np.ndarray  # of RandomEffects, with None for a failure


def solve_mixed(
    model: ModelData,
    spans: Indices | None = None,
    threads: int | None = 1,
    tick: Callable[[], None] = lambda: None,
) -> MixedOptimum:
    """Maximise each problem's marginal likelihood. `tick` is called after each pass of the rows."""
    rows = standard_rows(model, spans, threads)
    pooled, count, variances = rows.pooled, len(rows.unit), len(rows.layout.names)
    size = pooled.blocks.size + variances
    theta, cov = np.full((count, size), np.nan), np.full((count, size, size), np.nan)
    slopes = np.zeros((count, size - model.shape[0], *model.shape[:1] * 2))
    optimum = MixedOptimum(
        **vars(pooled) | {"blocks": Blocks(*model.shape, variances)}, effects=np.full(count, None)
    )
    optimum.at_fault = np.pad(pooled.at_fault, ((0, 0), (0, variances)))
    optimum.status, optimum.loglik = pooled.status.copy(), np.full(count, np.nan)
    with np.errstate(all="ignore"), one_blas_thread():
        if pooled.ok.any():
            levels = [Levels(rows, codes) for codes in rows.codes]
            status, at_fault = faults(rows, levels)
            failed = pooled.ok & (status != 0)
            optimum.status[failed], optimum.at_fault[failed, -variances:] = (
                status[failed],
                at_fault[failed],
            )
            start = starting_point(rows, levels)
            for objective, which in objectives(rows, np.flatnonzero(optimum.ok), threads, tick):
                ascent = _climb(objective, which, start, optimum)
                if len(which := ascent.which):
                    theta[which], cov[which], slopes[which] = _conclude(objective, ascent, optimum)
        _report(rows, optimum, theta, cov, slopes)
    return optimum


def standard_rows(model: ModelData, spans: Indices | None, threads: int | None) -> StandardRows:
    pooled = solve(LocalProblems(model, spans, threads))
    if (
        model.truncation is not None
        and (lost := np.isin(pooled.status, _FOR_WANT_OF_EFFECTS)).any()
    ):
        plain = solve(LocalProblems(replace(model, truncation=None), spans, threads))
        pooled = Optimum.joined([pooled, plain]).take(
            np.arange(len(lost)) + len(lost) * (lost & plain.ok)
        )
    with np.errstate(all="ignore"):
        return StandardRows.of(
            model, np.array([[0, 0, len(model)]]) if spans is None else spans, pooled
        )


def objectives(
    rows: StandardRows, which: Indices, threads: int | None, tick: Callable[[], None]
) -> Iterator[tuple[Marginal, Indices]]:
    """Objectives that between them have these problems."""
    factors = {(term.name, term.kind) for term in rows.terms}
    if factors != {(rows.terms[0].name, "groups")} or len(rows.z) > MOST_SITE_EFFECTS:
        for problem in which:
            yield Propagation(rows, problem, threads, tick), np.array([problem])
    elif len(which):
        yield OneFactor(rows, threads, tick), which


def _climb(objective: Marginal, which: Indices, start: Floats, optimum: MixedOptimum) -> Ascent:
    """The problems that reach a maximum. The others get the reason that they do not."""
    ascent = objective.climb(which, start[which])
    optimum.iterations[which] = ascent.iterations
    for _ in range(_ESCAPES):
        # A loading drawn to 0 has no slope to leave by, if that later turns into a saddle.
        stuck = np.flatnonzero(
            ~ascent.converged & (ascent.pivot < 0) & np.isfinite(ascent.sums.data).all(axis=1)
        )
        sizes, axes = np.linalg.eigh(ascent.sums.information[stuck])
        at_saddle = np.abs((axes[:, :, 0] * ascent.theta[stuck]).sum(axis=1)) < _ESCAPE_STEP
        if not len(stuck := stuck[at_saddle]):
            break
        step = _ESCAPE_STEP * axes[at_saddle, :, 0] / np.sqrt(np.maximum(-sizes[at_saddle, :1], 1))
        again = objective.climb(which[stuck], ascent.theta[stuck] + step)
        optimum.iterations[again.which] += again.iterations
        ascent.theta[stuck], ascent.sums.data[stuck] = again.theta, again.sums.data
        ascent.converged[stuck], ascent.pivot[stuck] = again.converged, again.pivot
    found = ascent.clear & (objective.error[which] < _MOST_ERROR)
    lost = ascent[~found]
    optimum.status[lost.which], optimum.at_fault[lost.which] = _diagnose(
        objective, lost, start[lost.which]
    )
    return ascent[found]


def _diagnose(objective: Marginal, ascent: Ascent, start: Floats) -> tuple[Indices, Flags]:
    p, fixed, position = objective.p, objective.fixed, np.arange(objective.size)
    scale, loading = (position >= p) & (position < fixed), position >= fixed
    drift = objective.unrooted(ascent.theta) - objective.unrooted(start)
    fallen, risen = scale & (drift < -_RAN_FAR) & (not objective.rooted), scale & (drift > _RAN_FAR)
    grown = loading & (np.abs(ascent.theta) > np.exp(_RAN_FAR))
    information = np.nan_to_num(ascent.sums.information, posinf=0, neginf=0)
    units = np.maximum(np.abs(np.einsum("bjj->bj", information)), 1e-300) ** -0.5
    sizes, axes = np.linalg.eigh(units[:, :, None] * information * units[:, None])
    weakest = np.abs(axes[:, :, 0]) > 0.2
    flat = weakest & (np.abs(sizes[:, :1]) < 1e-3) & np.isfinite(ascent.sums.value[:, None])
    causes = {
        Status.NOT_CONVERGED: weakest,
        Status.NOT_IDENTIFIED: flat,
        Status.SCALE_TO_INFINITY: risen,
        Status.VARIANCE_TO_INFINITY: grown,
        Status.SCALE_TO_ZERO: fallen,
    }
    status, at_fault = np.full(len(start), Status.NOT_CONVERGED.value), weakest.copy()
    for cause, involved in causes.items():  # the last that applies
        applies = involved.any(axis=1)
        status[applies], at_fault[applies] = cause, involved[applies]
    return status, at_fault


def _conclude(
    objective: Marginal, ascent: Ascent, optimum: MixedOptimum
) -> tuple[Floats, Floats, Floats]:
    """Record the maxima. Returns theta and its covariance, and `_information_slopes`."""
    which, layout, p, fixed = ascent.which, objective.layout, objective.p, objective.fixed
    rows, posterior, size = objective.rows, objective.posterior(), objective.size
    information = ascent.sums.information.copy()
    vanished = ascent.theta**2 * np.einsum("bjj->bj", information) < _NEGLIGIBLE
    diagonal = layout.entries[:, 0] == layout.entries[:, 1]
    vanished[:, : fixed - objective.rooted] = False
    # An entry below the diagonal is at a boundary only with the whole of its column.
    vanished[:, fixed:] &= vanished[:, fixed:][:, diagonal][:, layout.entries[:, 1]]
    theta, free = np.where(vanished, 0, ascent.theta), ~vanished[:, :, None] & ~vanished[:, None]
    cov = Sums.of(np.where(free, information, np.eye(size)), theta).inverse() * free

    def components(loadings: np.ndarray) -> np.ndarray:
        return layout.components(
            posterior.gain[:, None] * rows.basis[which] @ layout.matrix(loadings)
        )

    estimate = components(theta[:, fixed:])
    boundary = layout.at_boundary(theta[:, fixed:], estimate)
    steps = 1e-30j * np.eye(size - fixed)[:, None]
    turn = np.moveaxis(components(theta[:, fixed:] + steps).imag / 1e-30, 0, -1)
    turn *= ~boundary[:, :, None] & ~vanished[:, None, fixed:]
    norms = np.linalg.norm(turn, axis=2, keepdims=True) + 1e-300

    # The coordinates of the pooled fit, for the coefficients.
    stretch = np.where(np.arange(size) < p, rows.unit[which, None], 1.0)
    if objective.rooted:
        stretch[:, p] = np.where(vanished[:, p], 0, 2 / theta[:, p])
    cov *= stretch[:, :, None] * stretch[:, None]
    coordinates = optimum.coordinates.extended(size - fixed)
    identity = np.tile(np.eye(size), (len(which), 1, 1))
    forth = coordinates.to_user(which, identity).swapaxes(1, 2)
    back = coordinates.from_user(which, identity).swapaxes(1, 2)
    back *= np.where(stretch == 0, 0, 1 / stretch)[:, :, None]
    forth[:, fixed:, fixed:] = turn
    back[:, fixed:, fixed:] = (
        np.linalg.pinv(turn / norms) / norms.swapaxes(1, 2) * ~boundary[:, None]
    )
    users_cov = forth @ cov @ forth.swapaxes(1, 2)
    loadings = rows.basis[which] @ layout.matrix(theta[:, fixed:])
    loading_slopes = rows.basis[which, None] @ layout.matrix(back[:, fixed:, fixed:].swapaxes(1, 2))
    ends, last_step = posterior.counts.cumsum(), theta - objective.last[which]
    for i, problem in enumerate(which):
        own = slice(ends[problem] - posterior.counts[problem], ends[problem])
        slopes = posterior.slopes[own]
        optimum.effects[problem] = RandomEffects(
            *(layout, estimate[i], boundary[i], users_cov[i], loadings[i], loading_slopes[i]),
            *(posterior.mean[own] + slopes @ last_step[i], slopes @ back[i]),
            posterior.structure(problem),
        )
    optimum.loglik[which] = ascent.sums.value
    optimum.status[which] = np.select(
        [boundary.any(axis=1), vanished[:, p:fixed].any(axis=1)],
        [Status.ZERO_VARIANCE, Status.POISSON_LIMIT],
        Status.CONVERGED,
    )
    theta = objective.unrooted(theta)
    theta[:, :p] *= stretch[:, :p]
    theta[:, :fixed][vanished[:, :fixed]] = np.nan
    slopes = _information_slopes(objective, ascent, posterior)
    return theta, cov, slopes / rows.unit[which, None, None, None] ** 2


def _information_slopes(objective: Marginal, ascent: Ascent, posterior: Posterior) -> Floats:
    """How the mean's information changes with each later coordinate, if the sites were normal."""
    which, layout, p, fixed = ascent.which, objective.layout, objective.p, objective.fixed
    loadings, (a, b) = objective.last[which, fixed:], layout.entries.T
    inverse = layout.inverse(loadings)
    half = np.einsum("nca,ncibj->nabij", inverse, posterior.gram[which])[:, a, b]
    slopes = np.zeros((len(which), objective.size - p, p, p))
    slopes[:, fixed - p :] = -half - half.swapaxes(2, 3)
    if not objective.family.counts:  # scaling sigma and every loading alike only scales it
        in_sigma = -2 * ascent.sums.information[:, :p, :p]
        in_sigma -= np.einsum("nv,nvij->nij", loadings, slopes[:, fixed - p :])
        shares = means(objective.rows.design[p:fixed], objective.counts).T[which]
        slopes[:, : fixed - p] = shares[:, :, None, None] * in_sigma[:, None]
    return slopes


def _report(
    rows: StandardRows, optimum: MixedOptimum, theta: Floats, cov: Floats, slopes: Floats
) -> None:
    """Put the coefficients and their inference in the users' terms."""
    coordinates, fixed, everyone = optimum.coordinates, sum(rows.shape), np.arange(len(theta))
    optimum.theta = theta = theta[:, :fixed]
    optimum.at_boundary = at_boundary = optimum.ok[:, None] & np.isnan(theta)
    optimum.params = coordinates.to_user(everyone, np.where(at_boundary, 0, theta))
    optimum.params[at_boundary] = -np.inf
    whole = restricted(cov, slopes)
    own = (..., slice(fixed), slice(fixed))
    inference = replace(
        whole,
        **{name: getattr(whole, name)[own] for name in ("sampling", "adjusted", "slopes")},
        estimated=~np.isnan(theta),
        shift=coordinates.to_user(everyone, whole.shift[:, :fixed] * ~np.isnan(theta)),
    )
    optimum.inference = inference.mapped(lambda values: coordinates.to_user(everyone, values))
