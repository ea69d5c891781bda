"""Adaptive quadrature over one or two parameters.

The log density is interpolated on boxes, which are halved until it is resolved and added at the
edges until the tails are spent. Everything after that uses the interpolant, and no more data.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._arrays import Flags, Floats
from .._cached import cached_property
from ..errors import FitError
from ..fitting.surface import Surface
from ..results.functions import Function
from .frame import CORE, Frame, ring_edges, ring_of
from .level_sets import quantile
from .patches import NODES, Patches, flat, integrator, roughness
from .weighted import checked_values, moments

_TOLERANCE = 3e-8  # of a box's error, as a share of the whole mass
_DEEPEST_FALL = 70.0  # of the log density within a box, so that no peak hides between nodes
_FARTHEST_RING = 100
_MOST_BOXES = 20_000
_MOST_FUNCTION_BOXES = 3000
_REMOTE = 1e-10  # a tail this light adds much only to a moment that does not exist
_STEPS = 4096
_CLOUD, _GOLDEN = 100_000, (5**0.5 - 1) / 2


class Unresolved(FitError):
    """The density is too intricate, or its tails too long, for the boxes allowed."""


_UNRESOLVED = "Quadrature could not resolve this posterior. Use tighter priors.", "not_converged"


class Quadrature:
    """A normalised density on boxes. `log_mass` is the log of what it was divided by."""

    def __init__(self, surface: Surface) -> None:
        self._surface, self._frame = surface, Frame(surface)
        self._peak = float(surface.value(surface.mode[None])[0])
        with np.errstate(all="ignore"):
            patches = _integrable(self._explore())
        log_total = float(np.log(patches.mass.sum()))
        self.log_mass = self._peak + log_total + self._frame.log_jacobian
        self._patches = Patches(patches.low, patches.width, patches.log - log_total, patches.values)

    def _explore(self) -> Patches:
        size, done, done_mass, used = self._frame.size, [], 0.0, 0
        seen = {(0.0,) * size}
        boxes = Patches.blank(np.full((1, size), -CORE), np.full((1, size), 2 * CORE))
        while len(boxes):
            used += len(boxes)
            if used > _MOST_BOXES:
                raise Unresolved(*_UNRESOLVED)
            boxes = self._measured(boxes)
            total = done_mass + boxes.mass.sum()
            bearing = np.exp(boxes.log) * boxes.values / total
            bound = flat(bearing).max(axis=1) * boxes.width.prod(axis=1)
            error = self._error(boxes.log)
            along = bound[:, None] * error > _TOLERANCE
            final = ~along.any(axis=1)
            kept = final & (bound > 1e-6 * _TOLERANCE)
            done.append(_levelled(boxes[kept], error[kept].max(axis=1) > 0.1))
            done_mass += boxes.mass[kept].sum()
            following = [boxes[~final].halved(along[~final])]
            if rings := _adjoining(boxes, bearing) - seen:
                seen |= rings
                if np.abs(list(rings)).max() > _FARTHEST_RING:
                    raise Unresolved(*_UNRESOLVED)
                low, high = ring_edges(np.array(sorted(rings)))
                following.append(Patches.blank(low, high - low))
            boxes = Patches.joined(following)
        return Patches.joined(done)

    def _measured(self, boxes: Patches) -> Patches:
        """With the log density, and as values each node's weight in a variance: 1 + distance^2."""
        points, log_stretch = self._frame.straightened(boxes.points(), boxes.low + boxes.width / 2)
        log = self._surface.value(self._frame.theta(points)) - self._peak + log_stretch.ravel()
        log = np.fmax(log, -1000).reshape(boxes.log.shape)
        leverage = np.fmin(1 + (points * points).sum(axis=2), 1e6).reshape(log.shape)
        return Patches(boxes.low, boxes.width, log, leverage)

    def _error(self, log: Floats) -> Floats:
        """The interpolant's relative error along each axis, as far as it exceeds rounding."""
        error = np.minimum(roughness(log), 1)
        error[error < 1e-14 * abs(self._peak)] = 0
        for axis in range(1, log.ndim):
            error[
                flat(np.ptp(log, axis=axis, keepdims=True)).max(axis=1) > _DEEPEST_FALL, axis - 1
            ] = 1
        return error

    def _params(self, points: Floats, centres: Floats) -> Floats:
        with np.errstate(all="ignore"):
            straight = self._frame.straightened(points, centres)[0]
            return self._surface.to_user(self._frame.theta(straight))

    def _node_params(self, patches: Patches) -> Floats:
        # A hair inside each box, so that no node sits on a 0 / 0 or a jump at a round number.
        inner = replace(
            patches, low=patches.low + 1e-11 * patches.width, width=patches.width * (1 - 3e-11)
        )
        return self._params(inner.points(), patches.low + patches.width / 2)

    @cached_property
    def _nodes(self) -> Floats:
        return self._node_params(self._patches)

    def summarize(self, function: Function, tails: Floats) -> Floats:
        """The mean, standard deviation and quantiles of each output, (4, outputs)."""
        outputs = function(self._nodes)
        summary = np.empty((4, outputs.shape[1]))
        for j, values in enumerate(outputs.T):
            patches = self._resolving(function, j, values)
            remote = np.repeat(patches.mass < _REMOTE, patches.weights.shape[1])
            summary[:2, j] = moments(patches.values.ravel(), patches.weights.ravel(), remote)
            if direction := _monotone(patches):
                ends = self._line_quantiles(tails)[::direction, None, None]
                summary[2:, j] = function(self._params(ends, ends[:, 0]))[:, j]
            else:
                summary[2:, j] = [quantile(patches, tail) for tail in tails]
        return summary

    def _resolving(self, function: Function, output: int, values: Floats) -> Patches:
        """The boxes with one output at their nodes, halved where it bends, breaks or jumps."""
        done: list[Patches] = []
        boxes, room = self._patches, _MOST_FUNCTION_BOXES
        while True:
            values = checked_values(values, boxes.weights.ravel()).reshape(boxes.log.shape)
            mass, boxes = boxes.mass, Patches(boxes.low, boxes.width, boxes.log, values)
            rough = roughness(values) - 1e-13 * flat(np.abs(values)).max(axis=1)[:, None]
            error = rough * (mass / (np.ptp(flat(values), axis=1) + 1e-300))[:, None]
            along = error > _TOLERANCE
            along[np.argsort(-error.max(axis=1))[max(room, 0) // 4 :]] = False
            final = ~along.any(axis=1)
            if final.all():
                return Patches.joined([*done, boxes])
            done.append(boxes[final])
            boxes = boxes[~final].halved(along[~final])
            room -= len(boxes)
            values = function(self._node_params(boxes))[:, output]

    def _line_quantiles(self, tails: Floats) -> Floats:
        """Quantiles of a lone coordinate."""
        patches = self._patches
        order = np.argsort(patches.low[:, 0])
        below = np.concatenate([[0], patches.mass[order].cumsum()])
        found = np.empty(len(tails))
        for i, tail in enumerate(tails):
            place = min(int(np.searchsorted(below, tail)), len(order)) - 1
            box = order[place]
            low, width = patches.low[box, 0], patches.width[box, 0]
            within = integrator(NODES, _STEPS) @ np.exp(patches.log[box])
            step = np.interp((tail - below[place]) / width, within, np.arange(_STEPS + 1))
            found[i] = low + width * step / _STEPS
        return found

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws, by rejection from a step function just above the density."""
        patches, found, missing = self._patches, [], count
        ceiling = flat(patches.subdivided(1, 3 * NODES).log).max(axis=1) + 0.05
        envelope = np.exp(ceiling) * patches.width.prod(axis=1)
        while missing > 0:
            tries = min(int(1.1 * missing * envelope.sum()) + 10, 1 << 16)
            boxes = rng.choice(len(patches), tries, p=envelope / envelope.sum())
            unit = rng.random((tries, self._frame.size))
            kept = ceiling[boxes] - patches.log_at(boxes, unit) < rng.exponential(size=tries)
            found.append((patches.low[boxes] + patches.width[boxes] * unit)[kept])
            missing -= len(found[-1])
        points = np.concatenate(found)[:count]
        return self._params(points[:, None], points)

    def cloud(self) -> tuple[Floats, Floats]:
        """Closely spaced coefficients and their weights, from which to draw a curve."""
        patches, points, weights = self._patches, [], []
        for box in np.flatnonzero(patches.mass > 1e-7):
            # A golden-ratio lattice, unlike a grid, shows no rows from any direction.
            steps = np.arange(int(_CLOUD * patches.mass[box]) + 200) + 0.5
            unit = np.column_stack([steps / len(steps), steps * _GOLDEN % 1])[:, : self._frame.size]
            density = np.exp(patches.log_at(np.full(len(unit), box), unit))
            points.append(patches.low[box] + patches.width[box] * unit)
            weights.append(density * (patches.mass[box] / density.sum()))
        every = np.concatenate(points)
        return self._params(every[:, None], every), np.concatenate(weights)


def _levelled(boxes: Patches, unresolved: Flags) -> Patches:
    """Give each unresolved box, whose mass is negligible, a flat density of that same mass."""
    if unresolved.any():
        level = np.log(boxes.mass / boxes.width.prod(axis=1))[unresolved]
        boxes.log[unresolved] = level.reshape(-1, *[1] * boxes.low.shape[1])
    return boxes


def _adjoining(boxes: Patches, bearing: Floats) -> set[tuple[float, ...]]:
    """The rings, one for each axis, into which the density runs on from these boxes."""
    rings = ring_of(boxes.low + boxes.width / 2)
    low, high = ring_edges(rings)
    found = set()
    for axis in range(rings.shape[1]):
        room = 3 * (high - low)[:, axis] * boxes.width.prod(axis=1) / boxes.width[:, axis]
        for step, node, edge in (
            (-1, 0, boxes.low == low),
            (1, -1, boxes.low + boxes.width == high),
        ):
            face = flat(bearing.take([node], axis=axis + 1)).max(axis=1)
            for ring in rings[edge[:, axis] & (face * room > _TOLERANCE)]:
                ring[axis] += step
                found |= {tuple(ring), (0.0, ring[-1]) if len(ring) == 2 else tuple(ring)}
    return found


def _integrable(patches: Patches) -> Patches:
    """Halve the boxes until the density, and not just its log, is a polynomial on each."""
    done: list[Patches] = []
    done_mass = 0.0
    while True:
        error = roughness(np.exp(patches.log)) * patches.width.prod(axis=1)[:, None]
        error *= np.clip(flat(patches.values).mean(axis=1) / 10, 1, 1e6)[:, None]
        along = error > 30 * _TOLERANCE * (done_mass + patches.mass.sum())
        final = ~along.any(axis=1)
        if final.all():
            return Patches.joined([*done, patches])
        if final.any():
            done.append(patches[final])
            done_mass += patches.mass[final].sum()
            patches, along = patches[~final], along[~final]
        patches = patches.halved(along)


def _monotone(patches: Patches) -> int:
    """1 if the function rises along a lone coordinate, -1 if it falls, and otherwise 0."""
    if patches.low.shape[1] > 1:
        return 0
    steps = np.diff(patches.values[np.argsort(patches.low[:, 0])][:, :-1].ravel())
    return 1 if (steps >= 0).all() else -int((steps <= 0).all())
