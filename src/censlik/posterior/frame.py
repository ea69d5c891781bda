"""The coordinates of the quadrature, which follow the posterior's ridge into its tails."""

from __future__ import annotations

import numpy as np

from .._arrays import Floats
from ..fitting.surface import Surface

CORE = 7.5  # standard errors each way: all that a nearly normal posterior needs
GROWTH = 4


def ring_of(position: Floats) -> Floats:
    """0 within the core, then +-1, +-2, ... for ranges that grow geometrically."""
    beyond = np.log(np.maximum(np.abs(position) / CORE, 1)) / np.log(GROWTH)
    return np.sign(position) * np.ceil(beyond)


def ring_edges(ring: Floats) -> tuple[Floats, Floats]:
    far = CORE * float(GROWTH) ** np.abs(ring)
    return np.where(ring > 0, far / GROWTH, -far), np.where(ring < 0, -far / GROWTH, far)


def _inward(edge: float) -> float:
    return edge / GROWTH if abs(edge) > CORE else 0.0


class Frame:
    """Axes in standard errors at the mode; the last one alone moves the last coefficient.

    With two, the first is recentred and rescaled outside the core by the conditional mode and
    spread. A funnel (a mean, given a large sigma) or a long ridge then keeps a constant width.
    """

    def __init__(self, surface: Surface) -> None:
        self._surface, self.size = surface, len(surface.mode)
        cov = surface.cov
        self._axes = np.sqrt(cov) if self.size == 1 else self._two_axes(cov)
        self.log_jacobian = surface.log_jacobian + float(np.linalg.slogdet(self._axes)[1])
        self._knots = {0.0: (0.0, 0.0)}

    def _two_axes(self, cov: Floats) -> Floats:
        normal = self._surface.to_user(np.eye(2))[:, 1]
        across = np.array([normal[1], -normal[0]])
        spread = np.sqrt(normal @ cov @ normal)
        root = np.linalg.cholesky(cov)
        return np.stack([across * root.diagonal().prod() / spread, cov @ normal / spread])

    def theta(self, straight: Floats) -> Floats:
        return self._surface.mode + straight.reshape(-1, self.size) @ self._axes

    def straightened(self, points: Floats, centres: Floats) -> tuple[Floats, Floats]:
        """Undo the recentring of (K, nodes, d) points; also give the log Jacobian at each.

        `centres` holds a point inside each box, since nodes lie on the edges of rings too.
        """
        log_stretch = np.zeros(points.shape[:2])
        if self.size == 1:
            return points, log_stretch
        points, rings = points.copy(), ring_of(centres[:, 1])
        for ring in np.unique(rings[rings != 0]):
            here, (start, stop) = rings == ring, map(float, ring_edges(ring))
            if ring < 0:
                start, stop = stop, start
            (shift, log_width), (next_shift, next_log_width) = self._knot(start), self._knot(stop)
            share = (points[here, :, 1] - start) / (stop - start)
            growth = next_log_width - log_width
            log_stretch[here] = log_width + share * growth
            # In a funnel the centre moves in proportion to the width.
            moved = np.expm1(share * growth) / np.expm1(growth) if growth else share
            centre = shift + moved * (next_shift - shift)
            points[here, :, 0] = centre + np.exp(log_stretch[here]) * points[here, :, 0]
        return points, log_stretch

    def _knot(self, position: float) -> tuple[float, float]:
        """The conditional mode and log spread of the first axis at an edge of the second."""
        if position not in self._knots:
            nearer = _inward(position)
            shift, log_width = self._knot(nearer)
            before, log_width_before = self._knot(_inward(nearer))
            # Start from the last conditional mode, or from its linear extrapolation.
            onward = shift + (shift - before) * (GROWTH if abs(nearer) > CORE else GROWTH - 1)
            starts = self.theta(np.array([[shift, position], [onward, position]]))
            better = int(np.fmax(self._surface.value(starts), -np.inf).argmax())
            shift, start = (shift, onward)[better], starts[[better]]
            theta, value, found = self._surface.maximise_holding(1, start)
            across = self._axes[0]
            curvature = across @ self._surface.sums(theta).information[0] @ across
            if found[0] and np.isfinite(value[0]) and 0 < curvature < np.inf:
                shift += (theta - start)[0] @ across / (across @ across)
                log_width = -0.5 * np.log(curvature)
            else:
                log_width += GROWTH * (log_width - log_width_before)
            self._knots[position] = shift, min(max(log_width, -300), 300)
        return self._knots[position]
