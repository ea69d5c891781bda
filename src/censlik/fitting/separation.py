"""Separation: a direction of the mean's coefficients in which no row's likelihood falls.

Every family's likelihood is monotone in eta for a row that is open on one side, and falls in
the end, both ways, for any other. So, whatever the scale, there is no maximum if some direction
leaves all other rows still and moves some open rows towards their open side, and none away.
"""

from __future__ import annotations

import numpy as np

from .._arrays import Design, Flags, Floats, Indices
from .coordinates import Coordinates
from .objective import Regression
from .problems import LocalProblems
from .sums import D_ETA, VALUE, WEIGHT, Kind, Sums

_ROUNDING = 1e-14  # in each row's move, for a direction of unit length
_ROUNDS = 60
_WIDEST_PROJECTED = 300


def separated_coefficients(
    objective: Regression, which: Indices, heading: Floats, theta: Floats
) -> Flags:
    """For each problem, the mean's coefficients that run off; none if it is not separated.

    Where the climb was heading, and where it had got to, suggest directions that settle most
    cases in a pass each. Linear programming does the rest.
    """
    p = objective.blocks.n_mean
    found = np.zeros((len(which), p), bool)
    if objective.pinned[:p].all():
        return found

    def attempt(some: Indices, direction: Floats) -> tuple[Flags, Sums]:
        separated, sums = _test(objective, which[some], direction)
        found[some[separated]] = _support(objective, which[some[separated]], direction[separated])
        return ~separated, sums

    unsettled, shape = attempt(np.arange(len(which)), _tidied(objective, which, heading[:, :p]))
    if objective.prior is not None:
        shape.information[:] += objective.pinned_gram(which, p)
    left = np.flatnonzero(unsettled & shape.gradient.any(axis=1))
    left = left[shape[left].singular()]  # otherwise the closed rows allow no direction
    if len(left) and p <= _WIDEST_PROJECTED:
        free = np.zeros((len(which), p, p))
        free[left] = shape[left].onto_null_space()
        for guess in (heading[:, :p], theta[:, :p], shape.gradient):
            left = left[attempt(left, np.einsum("bjk,bk->bj", free[left], guess[left]))[0]]
    for i in left:
        attempt(
            np.array([i]), _by_linear_programming(objective, which[i : i + 1], shape.gradient[i])
        )
    return found


def _test(objective: Regression, which: Indices, direction: Floats) -> tuple[Flags, Sums]:
    sums = objective.sums(Kind.DIRECTION, which, direction)
    sizes, basis = np.abs(direction), objective.coordinates.basis
    least = rounding = _ROUNDING * sums.weight * sizes.max(axis=1)
    if basis is not None:  # it stretches a rare group's column, and the rounding with it
        sizes = np.einsum(
            "bjk,bk->bj",
            np.abs(basis[which, : objective.blocks.n_mean, : objective.blocks.n_mean]),
            sizes,
        )
        rounding = np.maximum(least, _ROUNDING * sums.weight * sizes.max(axis=1))
    return (sums.value <= rounding) & (sums.extra > 1e3 * np.maximum(least, sums.value)), sums


def _tidied(objective: Regression, which: Indices, guess: Floats) -> Floats:
    """A guess with its rounding taken off, so that a contrast of indicators becomes exact."""
    coordinates, p = objective.coordinates, objective.blocks.n_mean
    gain = coordinates.gain[which, :p]
    moves = np.nan_to_num(coordinates.to_user(which, guess) / gain) * ~objective.pinned[:p]
    moves /= np.abs(moves).max(axis=1, keepdims=True) + 1e-300
    return coordinates.from_user(which, np.round(moves * 1024) / 1024 * gain)


def _support(objective: Regression, which: Indices, direction: Floats) -> Flags:
    coordinates = objective.coordinates
    moves = (
        coordinates.to_user(which, direction) / coordinates.gain[which, : objective.blocks.n_mean]
    )
    return np.abs(moves) > 1e-7 * np.abs(direction).max(axis=1, keepdims=True)


def _by_linear_programming(objective: Regression, which: Indices, gain: Floats) -> Floats:
    """The direction of most gain, adding the rows that object to it until none does."""
    from scipy import optimize, sparse

    coordinates, p = objective.coordinates, objective.blocks.n_mean
    pinned = np.eye(p)[objective.pinned[:p]] / coordinates.gain[which, :p]
    rows = sparse.csr_array(coordinates.pull_back(which, pinned[None])[0])
    sides, direction = np.zeros(len(pinned)), np.sign(gain)[None]
    for attempt in range(_ROUNDS):
        parts = objective.problems.map(
            _worst_rows, coordinates, which[0], direction[0], attempt == 0
        )
        if not any(len(part_sides) for _, part_sides in parts):
            break
        rows = sparse.vstack([rows, *(part for part, _ in parts)], format="csr")
        sides = np.concatenate([sides, *(part_sides for _, part_sides in parts)])
        limits = optimize.LinearConstraint(
            rows, np.where(sides < 0, -np.inf, 0), np.where(sides > 0, np.inf, 0)
        )
        best = optimize.milp(-gain, constraints=limits, bounds=(-1, 1)).x
        if best is None or gain @ best < 1e-9:
            return np.zeros((1, p))
        if np.array_equal(best, direction[0]) and attempt:
            break
        direction = best[None]
    return direction


def _worst_rows(
    part: LocalProblems, coordinates: Coordinates, problem: int, direction: Floats, first: bool
) -> tuple[Design, Floats]:
    """Rows of the design that most object to the direction, or any at first; and their sides."""
    from scipy import sparse

    most = max(300, 10 * len(direction))
    kept, terms = sparse.csr_array((0, len(direction))), np.empty((8, 0))
    for Z, new in part.products.blocks(Kind.DIRECTION, coordinates, problem, direction):
        wanted = np.flatnonzero(new[WEIGHT] > 0 if first else new[VALUE] > 100 * _ROUNDING)
        if len(wanted):
            kept = sparse.vstack([kept, sparse.csr_array(Z[wanted])], format="csr")
            terms = np.hstack([terms, new[:, wanted]])
            worst = np.argsort(-terms[VALUE], kind="stable")[:most]
            kept, terms = kept[worst], terms[:, worst]
    return kept, terms[D_ETA]
