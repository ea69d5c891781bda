"""A batch's rows in standard units, and in the order of their sites."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._arrays import Flags, Floats, Indices, dense
from ..data import ModelData, take_rows
from ..fitting.optimum import Optimum
from .components import Layout, slot_design

MOST_SITE_EFFECTS = 3  # as in csrc/mixed/sites.h
_VANISHED_COLUMN = 1e-11


class StandardRows:
    """Rows that have weight, problem by problem and site by site.

    A *site* is the rows that are integrated together. With `one_factor` it is a group, and
    otherwise the rows that share the random part of eta.

    The columns of `design` are the mean's and the scale's in the coordinates of `pooled`, which may
    be any fit of these rows, then the slots' z. Those that make up eta are in units of its sigma,
    so no unit matters. A negative binomial's one alpha is `rooted`, so that the Poisson is an
    ordinary point.
    """

    def __init__(
        self, model: ModelData, spans: Indices | None, pooled: Optimum, by_group: bool = True
    ) -> None:
        self.terms, self.layout, self.shape = model.random, Layout.of(model.random), model.shape
        self.coordinates, self.one_scale = pooled.coordinates, model.scale is None
        self.rooted = bool(self.shape[1]) and model.family.counts and self.one_scale
        alike = all((term.name, term.kind) == (self.terms[0].name, "groups") for term in self.terms)
        self.one_factor = by_group and alike and len(self.layout.term) <= MOST_SITE_EFFECTS

        spans = np.array([[0, 0, len(model)]]) if spans is None else spans
        problem, rows, design_rows = _weighted_rows(spans, model.weights)
        keys = [term.codes for term in self.terms[: 1 if self.one_factor else None]]
        for term in () if self.one_factor else self.terms:
            if term.design is not None:
                keys += [np.unique(column, return_inverse=True)[1] for column in term.design.T]
        order, self.first = runs_of(problem, *(key[design_rows] for key in keys))
        rows, design_rows = rows[order], design_rows[order]
        self.source, self.problem = rows, problem  # each row's place in the model, and its problem
        self.counts = np.diff(np.searchsorted(problem, np.arange(len(spans) + 1)))
        self.likelihood = model.likelihood.take(rows)
        self.offset = None if model.offset is None else model.offset[rows]
        self.weights = None if model.weights is None else model.weights[rows]
        self.weight = self.counts * (1.0 if self.weights is None else self.means(self.weights))
        self.codes = [term.codes[design_rows] for term in self.terms]
        self._standardise(model, design_rows, pooled)

    def _standardise(self, model: ModelData, rows: Indices, pooled: Optimum) -> None:
        (p, q), coordinates = self.shape, self.coordinates
        self.design = design = np.ones((p + q + len(self.layout.term), len(rows)))
        fixed, self.z = design[: p + q], design[p + q :]
        design[:p] = dense(take_rows(model.X, rows)).T
        if model.scale is not None:
            fixed[p:] = dense(take_rows(model.scale, rows)).T
        self.z[:] = slot_design(self.terms).take(rows, axis=1)
        fixed -= self.by_row(coordinates.centre)
        fixed *= self.by_row(coordinates.gain)
        if coordinates.basis is not None:
            for j in reversed(range(p + q)):
                fixed[j] = (fixed * self.by_row(coordinates.basis[:, :, j])).sum(axis=0)
        self._orthonormalise()
        self.unit = np.ones(len(self.counts))  # each problem's sigma
        if not model.family.counts:
            log_sigma = (self.means(fixed[p:]).T * pooled.theta[:, p:]).sum(axis=1)
            self.unit = np.exp(np.nan_to_num(log_sigma))
            design[:p] *= self.by_row(self.unit)
            self.z *= self.by_row(self.unit)
            self.basis *= self.unit[:, None, None]

    def _orthonormalise(self) -> None:
        """By Gram-Schmidt among correlated slots, so that no origin matters either.

        Each problem's z is then the user's times its (K, K) `basis`. A `redundant` slot is one that
        earlier ones of its term determine.
        """
        z, self.basis = self.z, np.tile(np.eye(len(self.z)), (len(self.counts), 1, 1))
        self.redundant = np.zeros(self.basis.shape[:2], bool)
        for a, t in enumerate(self.layout.term):
            if self.terms[t].design is None:
                continue
            before = np.sqrt(self.means(z[a] ** 2))
            for b in np.flatnonzero(self.layout.coupled[a, :a]):
                along = self.means(z[a] * z[b])
                z[a] -= self.by_row(along) * z[b]
                self.basis[:, :, a] -= along[:, None] * self.basis[:, :, b]
            size = np.sqrt(self.means(z[a] ** 2))
            self.redundant[:, a] = size <= _VANISHED_COLUMN * before
            size[self.redundant[:, a]] = 1
            z[a] /= self.by_row(size)
            self.basis[:, :, a] /= size[:, None]

    def by_row(self, values: Floats) -> Floats:
        """A value or a row of values for each problem, as columns that broadcast over the rows."""
        return values.T if len(self.counts) == 1 else np.repeat(values.T, self.counts, axis=-1)

    def means(self, values: Floats | Flags) -> Floats:
        """Over each problem's rows, along the last axis; 0 if it has none."""
        counts, filled = self.counts, np.flatnonzero(self.counts)
        result, starts = np.zeros((*values.shape[:-1], len(counts))), counts.cumsum() - counts
        result[..., filled] = np.add.reduceat(values, starts[filled], -1, float) / counts[filled]
        return result

    def from_coordinates(self, theta: Floats) -> Floats:
        """Each problem's coefficients as a climb has them: in sigmas, and with alpha's root."""
        p, theta = self.shape[0], theta.copy()
        theta[:, :p] /= self.unit[:, None]
        if self.rooted:  # log alpha is NaN at the Poisson limit
            theta[:, p] = np.fmax(np.exp(theta[:, p] / 2), 1e-4)
        return theta

    def to_coordinates(self, which: Indices, theta: Floats) -> Floats:
        """The reverse, for these problems, leaving out any loadings."""
        theta = self.unrooted(theta)[:, : sum(self.shape)]
        theta[:, : self.shape[0]] *= self.unit[which, None]
        return theta

    def unrooted(self, theta: Floats) -> Floats:
        """With log alpha in place of its root."""
        p, theta = self.shape[0], theta.copy()
        if self.rooted:
            theta[:, p] = 2 * np.log(np.abs(theta[:, p]) + 1e-100)
        return theta

    def predictors(self, theta: Floats) -> tuple[Floats, Floats | float | None]:
        """eta without its random part, and log_scale, at a climb's point for each problem."""
        (p, q), theta = self.shape, self.unrooted(theta)
        by_row = np.broadcast_to(self.by_row(theta[:, : p + q]), self.design[: p + q].shape)
        eta = np.einsum("jn,jn->n", self.design[:p], by_row[:p])
        eta += 0 if self.offset is None else self.offset
        if self.one_scale and len(theta) == 1:
            return eta, theta[0, p] if q else None
        return eta, np.einsum("jn,jn->n", self.design[p : p + q], by_row[p:]) if q else None


def _weighted_rows(spans: Indices, weights: Floats | None) -> Sequence[Indices]:
    """For each row that has weight: its problem, and its places in the response and the designs."""
    first, first_design, counts = spans.T
    problem = np.repeat(np.arange(len(spans)), counts)
    rows = np.arange(len(problem)) + np.repeat(first - counts.cumsum() + counts, counts)
    found = problem, rows, rows + np.repeat(first_design - first, counts)
    return found if weights is None else [each[weights[rows] > 0] for each in found]


def totals(index: Indices, values: Floats | Flags | None, count: int = 0) -> Floats:
    """Of the values that have each index."""
    return np.asarray(np.bincount(index, values, count), np.float64)


def runs_of(keys: Indices, *more: Indices) -> tuple[Indices, Indices]:
    """A stable order by these keys, where each run of equals begins in it, and the end."""

    def below(keys: Indices, bits: int) -> Indices:
        return np.unique(keys, return_inverse=True)[1] if keys.max(initial=0) >> bits else keys

    for column in more:
        keys = below(keys, 31) * (column.max(initial=0) + 1) + column
    bits = len(keys).bit_length()
    packed = (below(keys, 62 - bits) << bits) + np.arange(len(keys))
    packed.sort()  # several times as fast as argsort
    return packed & ((1 << bits) - 1), np.flatnonzero(
        np.diff(packed >> bits, prepend=-1, append=-1)
    )
