"""From a formula's terms to loadings, and from loadings to the components that users see.

Each term has a *slot* for each standard normal effect of a level: one for each of its columns, or
for a spatial term one independent and one smooth. The random part of a row's eta is z' Lambda u,
over all K slots. The free entries of Lambda are the *loadings*. Their signs do not matter, so a
variance of 0, a correlation of 1 and a share of 1 are ordinary points, where a loading is 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from .._arrays import Flags, Floats, Indices
from ..data import RandomTerm


def component_names(terms: Sequence[RandomTerm]) -> list[str]:
    """The rows of `variance_components`."""
    return list(Layout.of(terms).names)


def effect_name(term: RandomTerm, column: str) -> str:
    return term.name if column == "Intercept" else f"{column} | {term.name}"


def slot_design(terms: Sequence[RandomTerm]) -> Floats:
    """z for each row: (K, n)."""
    return np.vstack(
        [
            np.ones((_width(term), len(term.codes))) if term.design is None else term.design.T
            for term in terms
        ]
    )


def _width(term: RandomTerm) -> int:
    return 2 if term.kind == "spatial" else len(term.columns)


@dataclass(frozen=True, eq=False)
class Layout:
    """The K slots and the V loadings. There are as many components, in the same terms."""

    names: tuple[str, ...]  # of the components
    kinds: Indices  # of the components: SD, SPATIAL_SD, SHARE or CORRELATION
    slots: Indices  # (V, 2): the two slots that each component concerns, or one of them twice
    entries: Indices  # (V, 2): each loading's row and column
    term: Indices  # of each slot

    SD, SPATIAL_SD, SHARE, CORRELATION = range(4)

    @classmethod
    def of(cls, terms: Sequence[RandomTerm]) -> Layout:
        rows: list[tuple[str, int, tuple[int, int], tuple[int, int]]] = []
        owner = np.repeat(np.arange(len(terms)), [_width(term) for term in terms])
        for t, term in enumerate(terms):
            own = np.flatnonzero(owner == t).tolist()
            if term.kind == "spatial":
                v, u = own
                rows.append((f"sd({term.name})", cls.SPATIAL_SD, (v, u), (v, v)))
                rows.append((f"share({term.name})", cls.SHARE, (v, u), (u, u)))
                continue
            named = list(zip(own, term.columns, strict=True))
            rows += [(f"sd({effect_name(term, x)})", cls.SD, (a, a), (a, a)) for a, x in named]
            for (a, x), (b, y) in combinations(named if term.correlated else (), 2):
                rows.append((f"cor({x}, {y} | {term.name})", cls.CORRELATION, (a, b), (b, a)))
        names, kinds, slots, entries = zip(*rows, strict=True)
        return cls(names, np.array(kinds), np.array(slots), np.array(entries), owner)

    @property
    def coupled(self) -> Flags:
        """(K, K): the pairs of slots whose effects may be correlated."""
        pattern = self.matrix(np.ones(len(self.names)))
        return (pattern + pattern.T) > 0

    def matrix(self, loadings: np.ndarray) -> np.ndarray:
        """(..., V) loadings as (..., K, K)."""
        matrix = np.zeros((*loadings.shape[:-1], len(self.term), len(self.term)), loadings.dtype)
        matrix[..., self.entries[:, 0], self.entries[:, 1]] = loadings
        return matrix

    def inverse(self, loadings: Floats) -> Floats:
        """Of Lambda. It is only ever applied to what vanishes with the loadings."""
        return np.linalg.inv(self.matrix(np.where(np.abs(loadings) < 1e-30, 1e-30, loadings)))

    def _components(self, root: np.ndarray) -> np.ndarray:
        """Of effects whose covariance is root root'. Complex values give derivatives."""
        cov, (a, b) = root @ root.swapaxes(-1, -2), self.slots.T
        first, second = cov[..., a, a], cov[..., b, b]
        total, product = first + second, first * second
        share = second / np.where(total == 0, 1, total)
        correlation = cov[..., a, b] / np.sqrt(np.where(product == 0, 1, product))
        return np.choose(self.kinds, [np.sqrt(first), np.sqrt(total), share, correlation])

    def covariance(self, components: Floats) -> Floats:
        """Of the slots' effects."""
        (a, b), kinds = self.slots.T, self.kinds
        sd, correlation = np.zeros(len(self.term)), np.eye(len(self.term))
        sd[a[kinds == self.SD]] = components[kinds == self.SD]
        for j in np.flatnonzero(kinds == self.SHARE):
            sd[[a[j], b[j]]] = components[j - 1] * np.sqrt([1 - components[j], components[j]])
        for j in np.flatnonzero(kinds == self.CORRELATION):
            correlation[a[j], b[j]] = correlation[b[j], a[j]] = components[j]
        return sd[:, None] * correlation * sd

    def describe(self, loadings: Floats, basis: Floats) -> tuple[Floats, Flags, Floats]:
        """For a batch: the components, which are at an end, and the others' derivatives.

        All of a term's correlations count as at an end once its covariance is singular.
        """
        components = self._components(basis @ self.matrix(loadings))
        np.clip(components, -1, 1, out=components, where=self.kinds > self.SPATIAL_SD)
        singular = (np.einsum("bjj->bj", self.matrix(loadings)) == 0) @ self.coupled
        either = singular[:, self.slots].any(axis=2)
        boundary = np.where(self.kinds <= self.SPATIAL_SD, components == 0, either)
        moved = self.matrix(loadings + 1e-30j * np.eye(len(self.names))[:, None])
        slopes = np.moveaxis(self._components(basis @ moved).imag / 1e-30, 0, -1)
        return components, boundary, slopes * ~boundary[:, :, None]
