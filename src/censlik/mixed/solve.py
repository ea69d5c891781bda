"""The course of a batch of fits with random effects, from the pooled fits to the optimum."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Flags, Floats, Indices
from .._blas import one_blas_thread
from ..data import ModelData
from ..fitting.newton import Ascent
from ..fitting.optimum import Blocks, Optimum, Status
from ..fitting.problems import LocalProblems
from ..fitting.solver import solve
from ..response import Censored
from .maxima import Maxima
from .objective import Marginal, OneFactor
from .propagation import Propagation
from .rows import StandardRows
from .start import Levels, faults, restart, starting_point

_CLIMBS = 3
_RAN_FAR = 2.5  # in log_scale, or in the logarithm of a loading
# Rows can be too spread out for a pooled fit, and yet have a maximum within their groups.
_TOO_SPREAD = (Status.SCALE_TO_INFINITY, Status.NOT_IDENTIFIED, Status.NOT_CONVERGED)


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
    pooled = _pooled_fit(model, spans, threads)
    with np.errstate(all="ignore"), one_blas_thread():
        rows = StandardRows(model, spans, pooled)
        levels = [Levels(rows, codes) for codes in rows.codes]
        status, at_fault = faults(rows, pooled, levels)
        first, noise, informative = starting_point(rows, pooled, levels)
        maxima, start = Maxima(rows, noise, informative), first.copy()
        which, iterations = np.flatnonzero(status == Status.CONVERGED), np.zeros_like(status)
        finest = np.zeros(len(status), bool)  # after a maximum at which the usual rules fell short
        for _ in range(_CLIMBS):
            batches = [which[~finest[which]], which[finest[which]]]
            for some in filter(len, batches if rows.one_factor else which[:, None]):
                objective = (OneFactor if rows.one_factor else Propagation)(
                    rows, some, threads, tick
                )
                if finest[some[0]]:
                    objective.use_finest_rules()
                ascent = objective.climb(start[some])
                start[some], iterations[some] = ascent.theta, iterations[some] + ascent.iterations
                finest[some] = ascent.converged & ~objective.is_resolved(some)
                status[some], at_fault[some] = _verdicts(objective, ascent, first[some])
                if len(ascent := ascent[status[some] == Status.CONVERGED]):
                    status[ascent.which] = maxima.add(objective, ascent)
            which = which[np.isin(status[which], (Status.NOT_CONVERGED, Status.NOT_IDENTIFIED))]
            restart(rows, which[~finest[which]], start)
        return MixedOptimum(
            blocks=Blocks(*model.shape, len(rows.layout.names)),
            coordinates=pooled.coordinates,
            params=maxima.params(),
            theta=maxima.theta,
            inference=maxima.inference(),
            loglik=maxima.loglik,
            status=status,
            iterations=iterations,
            nobs=pooled.nobs,
            at_boundary=maxima.at_boundary,
            at_fault=at_fault,
            effects=maxima.effects,
        )


def _pooled_fit(model: ModelData, spans: Indices | None, threads: int | None) -> Optimum:
    pooled = solve(LocalProblems(model, spans, threads))
    lost = np.isin(pooled.status, _TOO_SPREAD)
    if model.truncation is None:
        lost = pooled.status == Status.SCALE_TO_INFINITY
    if lost.any():
        plain = solve(LocalProblems(_as_if_seen(model), spans, threads))
        both = Optimum.joined([pooled, plain])
        pooled = both.take(np.arange(len(lost)) + len(lost) * (lost & plain.ok))
    return pooled


def _as_if_seen(model: ModelData) -> ModelData:
    """Untruncated, with each open-ended row at its limit. Its fit is only a start."""
    y = model.y
    assert isinstance(y, Censored)
    least = 0 if model.family.logged else -np.inf
    above, below = (y.upper == np.inf) & (y.lower > least), (y.lower == least) & (y.upper < np.inf)
    limits = Censored(np.where(below, y.upper, y.lower), np.where(above, y.lower, y.upper))
    return replace(model, y=limits, truncation=None)


def _verdicts(objective: Marginal, ascent: Ascent, start: Floats) -> tuple[Indices, Flags]:
    """Each climb's status, and the parameters that a failure involves."""
    status, at_fault = np.full(len(start), Status.CONVERGED.value), np.zeros(start.shape, bool)
    lost = np.flatnonzero(~(ascent.clear & objective.is_resolved(ascent.which)))
    theta, information = ascent.theta[lost], ascent.sums.information[lost]
    position = np.arange(objective.size)
    loading = position >= objective.fixed
    scale = (position >= objective.p) & ~loading
    drift = objective.rows.unrooted(theta) - objective.rows.unrooted(start[lost])
    units = np.abs(np.einsum("bjj->bj", information)) ** -0.5
    scaled = np.nan_to_num(units[:, :, None] * information * units[:, None], posinf=0, neginf=0)
    sizes, axes = np.linalg.eigh(scaled)
    weakest, flat = np.abs(axes[:, :, 0]) > 0.2, (np.abs(sizes[:, 0]) < 1e-3) & (sizes[:, -1] > 0)
    causes = {
        Status.NOT_IDENTIFIED: weakest & flat[:, None],
        Status.VARIANCE_TO_INFINITY: loading & (np.log(abs(theta)) > _RAN_FAR),
        Status.SCALE_TO_INFINITY: scale & (drift > _RAN_FAR),
        Status.SCALE_TO_ZERO: scale & (drift < -_RAN_FAR) & (not objective.rooted),
    }
    status[lost], at_fault[lost] = Status.NOT_CONVERGED, weakest
    for cause, involved in causes.items():  # the last that applies
        applies = involved.any(axis=1)
        status[lost[applies]], at_fault[lost[applies]] = cause, involved[applies]
    return status, at_fault
