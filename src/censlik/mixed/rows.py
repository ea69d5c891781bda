"""A batch's rows in standard units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._arrays import Design, Flags, Floats, Indices
from .._cached import cached_property
from ..data import ModelData, RandomTerm
from ..fitting.coordinates import Coordinates
from ..fitting.optimum import Optimum
from ..likelihood import Likelihood
from .components import Layout, slot_design
from .quadrature import MOST_SITE_EFFECTS

_VANISHED_COLUMN = 1e-11


@dataclass
class StandardRows:
    """Rows that have weight, problem by problem.

    The columns of `design` are the mean's and the scale's in the pooled fit's coordinates, then the
    slots' z. Those that make up eta are in units of the pooled sigma, so no unit matters.
    """

    likelihood: Likelihood
    design: Floats  # (P + K, n)
    offset: Floats | None
    weights: Floats | None
    codes: list[Indices]  # for each term
    problem: Indices  # of each row
    terms: Sequence[RandomTerm]  # for what does not depend on the rows
    layout: Layout
    shape: tuple[int, int]  # as `ModelData.shape`
    coordinates: Coordinates
    one_scale: bool
    unit: Floats  # by problem
    basis: Floats  # by problem, (K, K): z here is the user's z times this
    redundant: Flags  # by problem, (K,): slots that earlier ones of their term determine

    @classmethod
    def of(cls, model: ModelData, spans: Indices | None, pooled: Optimum) -> StandardRows:
        """`pooled` gives the coordinates and sigma. It may be any fit of these rows."""
        spans = np.array([[0, 0, len(model)]]) if spans is None else spans
        first, first_design, counts = spans.T
        problem, starts = np.repeat(np.arange(len(spans)), counts), counts.cumsum() - counts
        rows = np.arange(len(problem)) + by_row(first - starts, counts)
        design_rows = rows + by_row(first_design - first, counts)
        if model.weights is not None:
            kept = model.weights[rows] > 0
            problem, rows, design_rows = problem[kept], rows[kept], design_rows[kept]
            counts = np.bincount(problem, minlength=len(spans))
        layout, (p, q) = Layout.of(model.random), model.shape
        design = np.ones((p + q + len(layout.term), len(rows)))
        design[:p] = _columns(model.X, design_rows)
        if model.scale is not None:
            design[p : p + q] = _columns(model.scale, design_rows)
        design[p + q :] = picked(slot_design(model.random), design_rows)
        coordinates = pooled.coordinates
        if coordinates.centred:
            design[: p + q] -= by_row(coordinates.centre, counts)
        design[: p + q] *= by_row(coordinates.gain, counts)
        if coordinates.basis is not None:
            for j in reversed(range(p + q)):
                design[j] = (design[: p + q] * by_row(coordinates.basis[:, :, j], counts)).sum(0)
        basis, redundant = _orthonormalise(design[p + q :], counts, layout, model.random)
        unit = np.ones(len(spans))
        if not model.family.counts:
            log_scale = (design[p : p + q] * by_row(pooled.theta[:, p:], counts)).sum(axis=0)
            unit = np.exp(np.nan_to_num(means(log_scale, counts)))
            design[:p] *= by_row(unit, counts)
            design[p + q :] *= by_row(unit, counts)
        return cls(
            likelihood=picked_likelihood(model.likelihood, rows),
            design=design,
            offset=None if model.offset is None else model.offset[rows],
            weights=None if model.weights is None else model.weights[rows],
            codes=[picked(term.codes, design_rows) for term in model.random],
            problem=problem,
            terms=model.random,
            layout=layout,
            shape=(p, q),
            coordinates=coordinates,
            one_scale=model.scale is None,
            unit=unit,
            basis=basis * unit[:, None, None],
            redundant=redundant,
        )

    @property
    def z(self) -> Floats:
        return self.design[sum(self.shape) :]

    @property
    def one_factor(self) -> bool:
        """Whether each group can be one site."""
        alike = all((term.name, term.kind) == (self.terms[0].name, "groups") for term in self.terms)
        return alike and len(self.z) <= MOST_SITE_EFFECTS

    @property
    def rooted(self) -> bool:
        """Whether there is one alpha, which the objective holds as its root."""
        return bool(self.shape[1]) and self.likelihood.family.counts and self.one_scale

    @cached_property
    def weight(self) -> Floats:
        """Of each problem's rows together."""
        each = np.ones(len(self.unit)) if self.weights is None else means(self.weights, self.counts)
        return each * self.counts

    @cached_property
    def counts(self) -> Indices:
        return np.diff(np.searchsorted(self.problem, np.arange(len(self.unit) + 1)))

    def of_problem(self, problem: int) -> slice:
        return slice(*np.searchsorted(self.problem, [problem, problem + 1]))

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

    def predictors(self, theta: Floats) -> tuple[Floats, Floats | None]:
        """eta without its random part, and log_scale, at a row of coordinates for each problem."""
        (p, q), counts = self.shape, self.counts
        by_rows = np.broadcast_to(by_row(theta[:, : p + q], counts), self.design[: p + q].shape)
        eta = np.einsum("jn,jn->n", self.design[:p], by_rows[:p])
        eta += 0 if self.offset is None else self.offset
        if self.one_scale and len(theta) == 1:
            return eta, theta[0, p] if q else None
        return eta, np.einsum("jn,jn->n", self.design[p : p + q], by_rows[p:]) if q else None


def by_row(values: np.ndarray, counts: Indices) -> np.ndarray:
    """A value or a row of values for each problem, as columns that broadcast over their rows."""
    return values.T if len(counts) == 1 else np.repeat(values.T, counts, axis=-1)


def means(values: Floats | Flags, counts: Indices) -> Floats:
    """Over consecutive runs of these lengths, along the last axis; 0 for an empty one."""
    filled, result = np.flatnonzero(counts), np.zeros((*values.shape[:-1], len(counts)))
    starts = (counts.cumsum() - counts)[filled]
    result[..., filled] = np.add.reduceat(values, starts, -1, np.float64) / counts[filled]
    return result


def _all_in_order(rows: Indices, n: int) -> bool:
    return len(rows) == n and bool((rows[1:] > rows[:-1]).all())


def picked(values: np.ndarray, rows: Indices) -> np.ndarray:
    return values if _all_in_order(rows, values.shape[-1]) else values.take(rows, axis=-1)


def picked_likelihood(likelihood: Likelihood, rows: Indices) -> Likelihood:
    return likelihood if _all_in_order(rows, likelihood.n) else likelihood.take(rows)


def _columns(design: Design, rows: Indices) -> Floats:
    return picked((design if isinstance(design, np.ndarray) else design.toarray()).T, rows)


def _orthonormalise(
    z: Floats, counts: Indices, layout: Layout, terms: Sequence[RandomTerm]
) -> tuple[Floats, Flags]:
    """By Gram-Schmidt among correlated slots, in place, so that no origin matters either."""
    basis = np.tile(np.eye(len(z)), (len(counts), 1, 1))
    redundant = np.zeros(basis.shape[:2], bool)
    for a, t in enumerate(layout.term):
        if terms[t].design is None:
            continue
        before = np.sqrt(means(z[a] ** 2, counts))
        for b in np.flatnonzero(layout.coupled[a, :a]):
            along = means(z[a] * z[b], counts)
            z[a] -= by_row(along, counts) * z[b]
            basis[:, :, a] -= along[:, None] * basis[:, :, b]
        size = np.sqrt(means(z[a] ** 2, counts))
        redundant[:, a] = size <= _VANISHED_COLUMN * before
        size[redundant[:, a]] = 1
        z[a] /= by_row(size, counts)
        basis[:, :, a] /= size[:, None]
    return basis, redundant


def totals(index: Indices, values: Floats | Flags | None, count: int = 0) -> Floats:
    """Of the values that have each index."""
    return np.asarray(np.bincount(index, values, count), np.float64)


def runs_of(keys: Indices) -> tuple[Indices, Indices]:
    """A stable order that sorts the keys, and where each distinct key begins in it, and the end."""
    bits = len(keys).bit_length()
    if int(keys.max()) >> (62 - bits):
        keys = np.unique(keys, return_inverse=True)[1]
    packed = np.sort((keys << bits) + np.arange(len(keys)))  # several times as fast as argsort
    ordered = packed >> bits
    changes = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    return packed & ((1 << bits) - 1), np.concatenate([[0], changes, [len(keys)]])
