"""The optimiser: a safeguarded Newton method, vectorised over a batch of problems.

csrc/fitting/steps.h measures each step, and decides when a problem's climb is over.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, fields
from operator import attrgetter

import numpy as np

from .. import _kernels
from .._arrays import Flags, Floats, Indices
from .objective import Objective
from .sums import LEAST_PIVOT, Sums

# The columns of a climb's state, and the verdicts in the last, as in csrc/fitting/steps.h.
_ROWS, _SHARPNESS, _TO_BEAT, _RADIUS, _DECREMENT, _MOVE, _VERDICT = range(7)
_CLIMBING, _CONVERGED = range(2)

_FIRST_RADIUS = 10.0
_QUADRATIC_STEP = 1e-2  # needs no line search, whose values may be all rounding by then
_MOST_SHRINK = 0.9  # of 1 / sigma^bend, in one step
_BACKTRACKS = 25
_DAMPING = 1e-6  # of the mean's greatest curvature
_CLEAR_PIVOT = 1e-5


@dataclass
class Ascent:
    """Where each problem of `which` ended. `sums` is from just before a converged last step."""

    which: Indices
    theta: Floats
    sums: Sums
    converged: Flags
    pivot: Floats
    decrement: Floats  # twice the gain that the last Newton step promised
    iterations: Indices
    heading: Floats  # the last step taken from a positive definite information

    @property
    def clear(self) -> Flags:
        """Converged, where the covariance has kept its digits and there is no sign of a ridge."""
        return self.converged & (self.pivot > _CLEAR_PIVOT)

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, chosen: Indices | Flags) -> Ascent:
        return Ascent(*(getattr(self, field.name)[chosen] for field in fields(self)))


def maximise(
    objective: Objective,
    which: Indices,
    theta: Floats,
    *,
    patient: bool = False,
    to_beat: Floats | float = -np.inf,
    held: Floats | None = None,
) -> Ascent:
    """Climb from `theta`. A problem may be listed in `which` more than once.

    By default a problem is given up at the first sign that it may have no maximum, or none above
    `to_beat`. A patient climb goes on until rounding stops it, and lengthens steps that gain more
    than they promise. With `held`, of shape (r, P) or (len(which), r, P), ``held @ theta`` stays
    as it is at the start.
    """
    if held is not None:
        held = np.broadcast_to(_orthonormal(held), (len(which), *held.shape[-2:]))
    climb = _Climb(objective, which, np.array(theta, order="C"), patient, to_beat, held)
    limit, ends = 200 if patient else 50, []
    for iteration in range(limit + 1):
        finished = climb.plan(last=iteration == limit)
        if finished == len(climb.which):
            ends.append((climb.place, climb.ascent(iteration)))
            break
        if finished:
            going = climb.state[:, _VERDICT] == _CLIMBING
            done, climb = climb.of((~going).nonzero()[0]), climb.of(going.nonzero()[0])
            ends.append((done.place, done.ascent(iteration)))
        climb.advance()
    return ends[0][1] if len(ends) == 1 else _in_order(ends)


def maximise_fully(
    objective: Objective, which: Indices, theta: Floats, held: Floats | None = None
) -> Ascent:
    """A quick climb, then a patient one for the problems that it leaves."""
    ascent = maximise(objective, which, theta, held=held)
    if ascent.converged.all():
        return ascent
    done, left = np.flatnonzero(ascent.converged), np.flatnonzero(~ascent.converged)
    held = held if held is None or held.ndim == 2 else held[left]
    again = maximise(objective, which[left], ascent.theta[left], patient=True, held=held)
    again.iterations += ascent.iterations[left]
    return _in_order([(done, ascent[done]), (left, again)])


def _orthonormal(rows: Floats) -> Floats:
    """By Gram-Schmidt, which keeps zeros exact."""
    rows = np.array(rows, np.float64)
    for j in range(rows.shape[-2]):
        row, later = rows[..., j : j + 1, :], rows[..., j + 1 :, :]
        row /= np.abs(row).max(axis=-1, keepdims=True)
        row /= np.linalg.norm(row, axis=-1, keepdims=True)
        later -= (later * row).sum(axis=-1, keepdims=True) * row
    return rows


def _in_order(ends: list[tuple[Indices, Ascent]]) -> Ascent:
    places = np.concatenate([place for place, _ in ends])
    order = np.empty_like(places)
    order[places] = np.arange(len(places))

    def joined(name: str) -> np.ndarray:
        return np.concatenate([attrgetter(name)(end) for _, end in ends]).take(order, axis=0)

    theta = joined("theta")
    sums = Sums(joined("sums.data"), theta.shape[1])
    rest = map(joined, ("converged", "pivot", "decrement", "iterations", "heading"))
    return Ascent(joined("which"), theta, sums, *rest)


class _Climb:
    """The problems that are still climbing. Every array has a row for each."""

    def __init__(
        self,
        objective: Objective,
        which: Indices,
        theta: Floats,
        patient: bool,
        to_beat: Floats | float,
        held: Floats | None,
    ) -> None:
        self.objective, self.patient = objective, patient
        self.p, self.bend, self.held = objective.blocks.n_mean, objective.bend, held
        self.q = objective.blocks.n_scale
        if held is not None and held[..., self.p :].any():
            self.q = self.bend = 0  # the rules for a free scale do not apply
        self.place, self.which = np.arange(len(which)), which
        self.theta = self.start = theta
        self.sums = objective(which, theta)
        self.heading = np.zeros(theta.shape)
        self.state = state = np.zeros((len(which), _VERDICT + 1))
        state[:, _ROWS], state[:, _SHARPNESS] = objective.counts[which], objective.sharpness[which]
        state[:, _TO_BEAT], state[:, _RADIUS], state[:, _DECREMENT] = to_beat, _FIRST_RADIUS, np.inf

    def of(self, rows: Indices) -> _Climb:
        some = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(some, name, value.take(rows, axis=0))
        some.sums = Sums(self.sums.data.take(rows, axis=0), self.sums.size)
        return some

    def plan(self, last: bool) -> int:
        """Choose each problem's step and next point; return how many have finished."""
        self.step, self.pivot = _newton_step(self.sums, self.bend, self.held)
        self.next = np.empty(self.theta.shape)
        return _kernels.plan_steps(
            *(self.p, self.q, self.bend, self.objective.short_step),
            *(self.objective.family.counts, self.patient, last),
            *(self.state, self.sums.data, self.pivot, self.theta, self.start),
            *(self.step, self.heading, self.next),
        )

    def ascent(self, iteration: int) -> Ascent:
        converged = self.state[:, _VERDICT] == _CONVERGED
        steps = converged.astype(np.int64) + iteration
        return Ascent(
            self.which,
            self.next,
            self.sums,
            converged,
            self.pivot,
            self.state[:, _DECREMENT],
            steps,
            self.heading,
        )

    def advance(self) -> None:
        """The line search. It leaves a radius of 0 where no step gains."""
        theta, sums = self.next, self.objective(self.which, self.next)
        gained = _reaches(sums, self.sums.value)
        if self.patient:
            self._lengthen(theta, sums, gained)
        if np.count_nonzero(gained) < len(gained):
            self._shorten(theta, sums, (~gained).nonzero()[0])
            if self.patient:
                self._damp(theta, sums)
        self.theta, self.sums = theta, sums

    def _try(self, some: Indices, length: float) -> tuple[Floats, Sums]:
        theta = self.theta[some]
        _kernels.take_steps(self.bend, self.theta[some], length * self.step[some], theta)
        return theta, self.objective(self.which[some], theta)

    def _shorten(self, theta: Floats, sums: Sums, some: Indices) -> None:
        before = self.sums.value
        trusted = (self.pivot > LEAST_PIVOT) & (self.state[:, _MOVE] < _QUADRATIC_STEP)
        least = np.where(trusted, -np.inf, before - 1e-13 * np.abs(before))
        for length in (*0.3 ** np.arange(1, _BACKTRACKS), 0):
            some = some[~_reaches(sums[some], least[some])]
            if not len(some):
                return
            self.state[some, _RADIUS] = _FIRST_RADIUS if length else 0
            least[some] = np.nextafter(before[some], np.inf)  # a shortened step must truly gain
            theta[some], there = self._try(some, length)
            sums.data[some] = there.data

    def _damp(self, theta: Floats, sums: Sums) -> None:
        """Where no step gained though much was promised, try again with a ridge on the mean.

        If most rows have a probability of 1, some directions have only rounding for a slope
        and a curvature, and their ratio swamps the step.
        """
        promising = self.state[:, _DECREMENT] > self.sums.weight / self.state[:, _ROWS]
        some = ((self.state[:, _RADIUS] == 0) & promising).nonzero()[0]
        if not len(some):
            return
        damped = self.sums[some]
        diagonal = damped.diagonal[:, : self.p]
        diagonal += _DAMPING * np.abs(diagonal).max(axis=1, keepdims=True, initial=0)
        step = damped.solve(None if self.held is None else self.held[some])[0]
        self.step[some] = step / np.maximum(np.abs(step[:, self.p :]).sum(axis=1), 1)[:, None]
        sums.value[some] = np.nan  # not reached yet
        self._shorten(theta, sums, some)

    def _lengthen(self, theta: Floats, sums: Sums, gained: Flags) -> None:
        promised = 0.5 * np.einsum("bj,bj->b", self.sums.gradient, self.step)
        eager = sums.value - self.sums.value > 1.1 * promised
        some = (gained & eager & (self.state[:, _MOVE] > _QUADRATIC_STEP)).nonzero()[0]
        for length in (2, 4, 8, 16):
            step = length * self.step[some]
            modest = np.abs(step[:, self.p :]).max(axis=1, initial=0) < 4
            some = some[modest & (self.bend * step[:, -1] < _MOST_SHRINK)]
            if not len(some):
                return
            point, there = self._try(some, length)
            better = _reaches(there, np.nextafter(sums.value[some], np.inf))
            some = some[better]
            theta[some], sums.data[some] = point[better], there.data[better]


def _reaches(sums: Sums, least: Floats) -> Flags:
    # The last sum is not finite if a second derivative has overflowed.
    return (sums.value >= least) & np.isfinite(sums.value + sums.data[:, -1])


def _newton_step(sums: Sums, bend: int, held: Floats | None) -> tuple[Floats, Floats]:
    """With a bend, the step is that in (beta, 1) / sigma^bend, scaled to match theta's.

    If it would take 1 / sigma past 0, that part stops short and the mean does its best given
    that. Shortening the whole step instead would jam the climb against the boundary.
    """
    if not bend:
        return sums.solve(held)
    last_row = sums.information[:, -1].copy()
    sums.information[:, -1] -= bend * sums.gradient
    step, pivot = sums.solve(held)
    sums.information[:, -1] = last_row
    past = (step[:, -1] > _MOST_SHRINK / bend).nonzero()[0]
    if len(past):
        fixed = sums[past]
        fixed.information[:, -1] = fixed.information[:, :, -1] = fixed.gradient[:, -1] = 0
        fixed.diagonal[:, -1] = 1
        mean_only = fixed.solve(None if held is None else held[past])[0]
        share = _MOST_SHRINK / bend / step[past, -1:]
        step[past] = mean_only + share * (step[past] - mean_only)
    return step, pivot
