"""A map, built at the mode, under which a standard normal comes close to the posterior."""

from __future__ import annotations

import numpy as np

from .._arrays import Floats
from ..fitting.surface import Surface

_KNOTS = np.linspace(-5, 5, 41)
_FIRST_STOPS = np.array([-6, -3.5, -1.5, 0, 1.5, 3.5, 6])
_FARTHEST = 1e9
_SUBSTEPS = 32


class Transport:
    """Each axis is given the skew and tails that the posterior has along it.

    The axes run from the best determined coefficient to the worst, and each leaves the earlier
    ones still, so a wholly censored group's long tail has an axis to itself. log_scale comes
    first, and the mean's centre and spread are measured along it.
    """

    def __init__(self, surface: Surface, p: int) -> None:
        self._surface, self.size = surface, len(surface.mode)
        information = surface.sums(surface.mode[None]).information[0]
        in_mean = np.arange(self.size) < p
        order = np.lexsort((-information.diagonal(), in_mean))
        root = np.linalg.cholesky(surface.cov[np.ix_(order, order)])
        self._axes = root.T[:, np.argsort(order)]
        self._log_jacobian = np.log(root.diagonal()).sum()
        self._peak = surface.value(surface.mode[None])[0]
        self._p, self._bends = p, self._curvatures(information)
        # By place on the first axis: how far the centre has moved, and each axis's log spread.
        self._sections: dict[float, tuple[Floats, Floats]] = {}
        self._stops = np.array([self._quantiles_along(j) for j in range(self.size)])

    def __call__(self, normal: Floats) -> tuple[Floats, Floats]:
        """Points in the fit's coordinates, and the log Jacobian at each."""
        step = _KNOTS[1] - _KNOTS[0]
        piece = np.clip((normal - _KNOTS[0]) / step, 0, len(_KNOTS) - 2).astype(np.intp)
        axes, slopes = np.arange(self.size), np.diff(self._stops) / step
        z = self._stops[axes, piece] + slopes[axes, piece] * (normal - _KNOTS[piece])
        log_jacobian = self._log_jacobian + np.log(slopes)[axes, piece].sum(axis=1)
        if not self._sections:
            return self._surface.mode + z @ self._axes, log_jacobian
        shift, log_spread = self._section_at(z[:, 0])
        theta = self._surface.mode + shift + (z * np.exp(log_spread)) @ self._axes
        return theta, log_jacobian + log_spread.sum(axis=1)

    def inverse(self, theta: Floats) -> Floats:
        """The normal points that are taken to these."""
        undo, offset = np.linalg.inv(self._axes), theta - self._surface.mode
        shift, log_spread = self._section_at(offset @ undo[:, 0])
        z = (offset - shift) @ undo * np.exp(-log_spread)
        piece = np.column_stack([*map(np.searchsorted, self._stops[:, 1:-1], z.T)])
        axes, slopes = np.arange(self.size), np.diff(self._stops) / (_KNOTS[1] - _KNOTS[0])
        return _KNOTS[piece] + (z - self._stops[axes, piece]) / slopes[axes, piece]

    def _curvatures(self, information: Floats) -> Floats:
        return (self._axes @ information * self._axes).sum(axis=-1)

    def _section_at(self, first: Floats) -> Floats:
        """The shifts and log spreads, (2, k, P), interpolated between those measured."""
        places = sorted(self._sections) or [0.0]
        none = np.zeros((2, self.size))
        table = np.array([self._sections.get(place, none) for place in places])
        if len(places) == 1:
            return table.repeat(len(first), axis=0).swapaxes(0, 1)
        position = np.interp(first, places, np.arange(len(places)))
        before = np.minimum(position.astype(np.intp), len(places) - 2)
        share = (position - before)[:, None, None]
        return (table[before] + share * np.diff(table, axis=0)[before]).swapaxes(0, 1)

    def _measure_sections(self, first: Floats) -> Floats:
        """Store the conditional mode and spread at these log_scales; give the log density there."""
        surface = self._surface
        line = surface.mode + np.outer(first, self._axes[0])
        shift, log_spread = self._section_at(first)
        crest = line + shift
        if self._p == self.size - 1:
            climbed, _, found = surface.maximise_holding(self._p, crest)
            crest[found] = climbed[found]
        there = surface.sums(crest)
        measured = 0.5 * np.log(self._bends / self._curvatures(there.information))
        measured[:, : self.size - self._p] = 0
        log_spread = np.where(np.abs(measured) < 100, measured, log_spread)
        self._sections.update(zip(first, zip(crest - line, log_spread, strict=True), strict=True))
        return there.value

    def _log_density(self, axis: int, z: Floats, root: Floats) -> Floats:
        """From the signed root of the deviance. The first axis adds Laplace's term for the rest."""
        widths = self._section_at(z)[1].sum(axis=1) if axis == 0 else 0
        return widths - 0.5 * root**2

    def _quantiles_along(self, axis: int) -> Floats:
        """Where the posterior along one axis reaches the probabilities of the normal's knots."""
        from scipy.special import ndtri

        z, root = self._traced(axis)
        places = np.arange((len(z) - 1) * _SUBSTEPS + 1) / _SUBSTEPS
        z, root = (np.interp(places, np.arange(len(z)), part) for part in (z, root))
        log = self._log_density(axis, z, root)
        density = np.exp(log - log.max()) + 1e-30
        masses = (density[1:] + density[:-1]) * np.diff(z)
        below = masses.cumsum()[:-1] / masses.sum()
        stops = np.interp(_KNOTS, ndtri(below.clip(1e-14, 1 - 1e-14)), z[1:-1])
        return stops + 1e-6 * _KNOTS  # strictly increasing

    def _traced(self, axis: int) -> tuple[Floats, Floats]:
        """Points along an axis with the signed root of the deviance, which is nearly linear."""
        z, root, new = np.empty(0), np.empty(0), _FIRST_STOPS
        for _ in range(40):
            if axis == 0 and self._p < self.size:
                heights = self._measure_sections(new)
            else:
                heights = self._surface.value(self._surface.mode + np.outer(new, self._axes[axis]))
            fall = np.fmin(self._peak - heights, 5000).clip(0)
            z, root = np.append(z, new), np.append(root, np.sign(new) * np.sqrt(2 * fall))
            z, root = np.sort(z), root[np.argsort(z)]
            log = self._log_density(axis, z, root)
            alive = log - log.max() + np.log1p(np.abs(z)) > -15
            ends = z[[0, -1]][alive[[0, -1]]]
            steep = (np.abs(np.diff(root)) > 3) & (alive[1:] | alive[:-1])
            new = np.append(2 * ends[np.abs(ends) < _FARTHEST], ((z[1:] + z[:-1]) / 2)[steep])
            if not len(new):
                break
        return z, root
