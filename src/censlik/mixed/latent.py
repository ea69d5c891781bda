"""The vector u of all standard effects: where each lies in it, and its prior precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, tril
from scipy.sparse.csgraph import connected_components

from .._arrays import Floats, Indices
from ..data import RandomTerm
from .components import Layout
from .factor import Factor

# A walk or a graph says nothing of its level. Its mean is held at 0 by a multiplier that leaves
# it this variance, and one effect has this precision, so that pivots in any order are not 0.
_SLACK = 1e-7


class Entries(NamedTuple):
    """One side of a symmetric matrix."""

    rows: Indices
    columns: Indices
    values: Floats

    @staticmethod
    def joined(parts: Sequence[Entries]) -> Entries:
        return Entries(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return int(max(self.rows.max(), self.columns.max())) + 1

    def factor(self, constraints: int, leading: tuple[int, int] = (0, 0)) -> Factor:
        factor = Factor(self.rows, self.columns, constraints, leading)
        factor.update(self.values)
        return factor

    def matrix(self) -> csr_array:
        halved = np.where(self.rows == self.columns, self.values / 2, self.values)
        side = csr_array((halved, (self.rows, self.columns)), (self.size, self.size))
        return side + side.T


class Latent:
    """One problem's effects. Terms on one factor lie together, level by level; multipliers follow.

    Every slot's effects have a typical variance of 1.
    """

    def __init__(self, terms: Sequence[RandomTerm], codes: list[Indices], layout: Layout) -> None:
        self.levels = tuple(
            np.arange(len(term.levels))
            if term.kind == "spatial"
            else np.flatnonzero(np.bincount(c))
            for term, c in zip(terms, codes, strict=True)
        )
        self.first, self.stride = np.zeros((2, len(layout.term)), np.int64)
        self.effects = 0
        self.largest = (0, 0)  # where the largest factor's effects start and end
        self.leading = (0, 0)  # the same, if its levels are independent
        self.intercepts: list[int] = []  # the first slot of each grouping factor
        factors = np.array([terms[t].name for t in layout.term])
        for name in dict.fromkeys(factors):
            slots = np.flatnonzero(factors == name)
            self.first[slots], self.stride[slots] = self.effects + np.arange(len(slots)), len(slots)
            count = len(slots) * len(self.levels[layout.term[slots[0]]])
            if grouped := terms[layout.term[slots[0]]].kind == "groups":
                self.intercepts.append(slots[0])
            if count > self.largest[1] - self.largest[0]:
                self.largest = (self.effects, self.effects + count)
                self.leading = self.largest if grouped else (0, 0)
            self.effects += count
        self.size = self.effects
        self.gain = np.ones(len(layout.term))  # a term's sd for each unit of a slot's loading
        self.of_slot: list[Indices] = []
        parts, self.log_determinant = [], 0.0
        for slot, t in enumerate(layout.term):
            term, levels = terms[t], self.levels[t]
            own = self.first[slot] + self.stride[slot] * np.arange(len(levels))
            self.of_slot.append(own)
            if term.kind == "walk":
                prior, self.gain[slot] = _walk(np.asarray(term.levels, np.float64)[levels])
                log_determinant = prior.factor(1).log_determinant
            elif term.kind == "spatial" and slot and layout.term[slot - 1] == t:
                assert term.neighbours is not None
                prior, log_determinant = _scaled_graph(term.neighbours)
            else:
                prior = Entries(np.arange(len(own)), np.arange(len(own)), np.ones(len(own)))
                log_determinant = 0.0
            multipliers = prior.size - len(own)
            self.log_determinant += log_determinant
            own = np.concatenate([own, self.size + np.arange(multipliers)])
            parts.append(Entries(own[prior.rows], own[prior.columns], prior.values))
            self.size += multipliers
        self.prior = Entries.joined(parts)


def places_among(levels: Indices, codes: Indices) -> Indices:
    """Each code's position in `levels`, or -1."""
    place = np.full(max(levels[-1], codes.max(initial=0)) + 2, -1)
    place[levels] = np.arange(len(levels))
    return place[codes]


def to_rows(index: Indices, loaded: Floats, size: int) -> csr_array:
    """The matrix that takes u to the random part of eta, from its (K, n) places and weights."""
    starts = np.arange(0, index.size + 1, len(index))
    return csr_array((loaded.T.ravel(), index.T.ravel(), starts), (index.shape[1], size))


def _intrinsic(edges: Entries, component: Indices) -> Entries:
    """Differences along edges have these precisions, and each component sums to 0.

    A component of one is standard normal. The others' multipliers follow the nodes.
    """
    n, sizes = len(component), np.bincount(component)
    nodes, linked = np.arange(n), sizes[component] > 1
    degree = np.bincount(edges.rows, edges.values, n) + np.bincount(edges.columns, edges.values, n)
    diagonal = np.where(linked, degree, 1.0)
    pinned = np.unique(component, return_index=True)[1]
    diagonal[pinned] += np.maximum(_SLACK, 1e-14 * np.bincount(component, degree))
    multiplier = n + np.cumsum(sizes > 1) - 1
    own = multiplier[sizes > 1]
    return Entries.joined(
        [
            Entries(edges.rows, edges.columns, -edges.values),
            Entries(nodes, nodes, diagonal),
            Entries(multiplier[component[linked]], nodes[linked], 1 / sizes[component[linked]]),
            Entries(own, own, np.full(len(own), -_SLACK)),
        ]
    )


def _walk(times: Floats) -> tuple[Entries, float]:
    """A walk whose mean variance is 1, and the sd of its step in one unit of time."""
    n, gaps = len(times), np.diff(times)
    later = np.arange(1, n)
    variance = float(gaps @ (later / n * (1 - later / n)))
    edges = Entries(later, later - 1, variance / gaps)
    return _intrinsic(edges, np.zeros(n, np.int64)), variance**-0.5


def _scaled_graph(neighbours: csr_array) -> tuple[Entries, float]:
    """The intrinsic CAR and its log determinant.

    Each component's variances have a geometric mean of 1 (Riebler et al. 2016).
    """
    component = connected_components(neighbours, directed=False)[1].astype(np.int64)
    lower = tril(neighbours, -1, "coo")
    rows, columns = lower.row.astype(np.int64), lower.col.astype(np.int64)
    plain = _intrinsic(Entries(rows, columns, np.ones(len(rows))), component)
    factor = plain.factor(plain.size - len(component))
    variances, sizes = factor.inverse()[len(rows) :][: len(component)], np.bincount(component)
    log_typical = np.bincount(component, np.log(variances)) / sizes
    scaled = _intrinsic(Entries(rows, columns, np.exp(log_typical)[component[rows]]), component)
    return scaled, factor.log_determinant + float(log_typical @ (sizes - 1))
