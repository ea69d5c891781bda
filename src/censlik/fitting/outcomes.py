"""How each problem of a batch has ended so far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Flags, Floats, Indices
from .coordinates import Coordinates
from .covariance import sandwich
from .newton import Ascent, maximise
from .objective import Objective
from .status import Status


@dataclass
class Solution:
    """One row a problem, with NaN for a failure."""

    params: Floats
    cov: Floats
    loglik: Floats
    status: Indices  # of Status
    iterations: Indices
    at_fault: Flags  # the coefficients that a failure involves
    coordinates: Coordinates
    theta: Floats  # params in those coordinates


class Outcomes:
    """Runs the climbs of a batch and keeps its `solution`, in which a later outcome wins."""

    def __init__(self, objective: Objective, robust: bool) -> None:
        self.objective, self.robust, self.p = objective, robust, objective.p
        count, size = objective.coordinates.gain.shape
        self.solution = Solution(
            params=_unknown(count, size),
            cov=_unknown(count, size, size),
            loglik=_unknown(count),
            status=np.full(count, Status.NO_DATA.value),
            iterations=np.zeros(count, np.int64),
            at_fault=np.zeros((count, size), bool),
            coordinates=objective.coordinates,
            theta=_unknown(count, size),
        )
        self.value = _unknown(count)  # of the objective, at a maximum or at a limit

    def climb(self, which: Indices, theta: Floats, **how: Any) -> Ascent:
        """As `maximise`, but counted, and not misled by a truncated normal's rounding."""
        objective, p = self.objective, self.p
        ascent = maximise(objective, which, theta, **how)
        np.add.at(self.solution.iterations, which, ascent.iterations)
        if objective.windowed:
            # On the way to an exponential, the gain of 1 / z^2 meets a rounding of 1e-16 z^2.
            lost = (mean_curvatures(ascent, p).max(axis=1) < 1e-6) & (ascent.pivot < 1e-3)
            lost &= ascent.converged
            ascent.converged[lost] = False
            ascent.heading[lost, p:] = objective.coordinates.constant[which[lost], p:]
        return ascent

    def row_weight(self, ascent: Ascent) -> Floats:
        return ascent.sums.weight / self.objective.counts[ascent.which]

    def mark(self, which: Indices, status: Any, at_fault: Flags | bool = False) -> None:
        """Give these problems a status, and take away any estimates that they had."""
        solution = self.solution
        for estimates in (solution.params, solution.cov, solution.loglik, solution.theta):
            estimates[which] = np.nan
        solution.status[which], solution.at_fault[which] = status, at_fault

    def succeed(self, ascent: Ascent) -> None:
        """Points that stop after the mean's coordinates are at the Poisson limit."""
        if not len(ascent):
            return
        objective, solution, coordinates = self.objective, self.solution, self.objective.coordinates
        internal = ascent.sums.inverse()
        if self.robust:
            internal = sandwich(objective, ascent.which, ascent.theta, internal)
            lone = np.isnan(internal[:, 0, 0])
            self.mark(ascent.which[lone], Status.ONE_CLUSTER)
            ascent, internal = ascent[~lone], internal[~lone]
        which, theta, size = ascent.which, ascent.theta, ascent.theta.shape[1]
        if size < coordinates.size:
            self.mark(which, Status.POISSON_LIMIT)
            constant = coordinates.constant[which, size:]
            solution.params[which, size:] = np.where(constant != 0, -np.inf * constant, 0)
        else:
            solution.status[which], solution.at_fault[which] = Status.CONVERGED.value, False
        solution.theta[which, :size] = theta
        solution.params[which, :size] = coordinates.to_user(which, theta)
        solution.cov[which, :size, :size] = coordinates.covariance(which, internal)
        solution.loglik[which] = self.value[which] = ascent.sums.value
        if objective.prior is not None and len(which):
            solution.loglik[which] -= objective.log_prior(which, theta)[0]


def mean_curvatures(ascent: Ascent, p: int) -> Floats:
    """In sigmas, for each unit of weight: 1 / z^2 if z sigmas outside a window."""
    sums = ascent.sums
    unit = np.exp(2 * sums.extra / sums.weight) / sums.weight
    return np.einsum("bjj->bj", sums.information)[:, :p] * unit[:, None]


def _unknown(*shape: int) -> Floats:
    values = np.empty(shape)
    values.fill(np.nan)
    return values
