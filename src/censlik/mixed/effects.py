"""What a fit knows of its random effects, as plain arrays that hold no row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._arrays import Flags, Floats, Indices
from ..data import RandomTerm
from .components import Layout, slot_design
from .factor import Factor
from .latent import Entries, places_among, to_rows

_MOST_DRAWN_AT_ONCE = 1 << 21


class Structure(NamedTuple):
    """Where the standard effects u lie, and their precision given the rows and the parameters."""

    levels: tuple[Indices, ...]  # for each term, the codes that have effects, in order
    first: Indices  # a slot's effect for the i-th of those is u[first + i * stride]
    stride: Indices
    precision: Entries  # as `Factor` takes them, with these two
    constraints: int = 0
    leading: tuple[int, int] = (0, 0)

    def factor(self, rows: Indices, columns: Indices) -> Factor:
        """Of the precision, with these entries first on its pattern."""
        more = Entries(rows, columns, np.zeros(len(rows)))
        return Entries.joined([more, self.precision]).factor(self.constraints, self.leading)

    def draws(self, matrix: csr_array, rng: np.random.Generator, count: int) -> Floats:
        """Draws of `matrix` times u less its mean, a column each."""
        rows, columns, values = precision = self.precision
        size = precision.size - self.constraints
        free = np.maximum(rows, columns) < size
        loose = Entries(rows[free], columns[free], values[free]).factor(0, self.leading)
        if self.constraints:
            whole = precision.factor(self.constraints, self.leading)
            sums = precision.matrix()[size:, :size]
        matrix, step = matrix[:, :size], max(1, _MOST_DRAWN_AT_ONCE // max(matrix.shape))
        found = np.empty((matrix.shape[0], count))
        for first in range(0, count, step):
            u = loose.draw(rng, min(step, count - first))
            if self.constraints:  # condition the free draws on their sums
                u -= whole.solve(np.pad(sums @ u, ((size, 0), (0, 0))))[:size]
            found[:, first : first + step] = matrix @ u
        return found


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """The parameters here are the P coefficients, then the V variance components.

    Methods take the terms of any rows, coded by the fitted terms' levels.
    """

    layout: Layout
    estimate: Floats  # (V,)
    boundary: Flags  # (V,)
    noise: Floats  # (V,): for an sd, the variance of a typical level's effect from its rows alone
    informative: Floats  # (V,): how many equal levels would say as much of a small variance
    root: Floats  # `cov` is root root'; through it, a covariate far from 0 costs fewer digits
    loadings: Floats  # (K, K): the random part of eta is z' loadings u
    loading_slopes: Floats  # (V, K, K)
    standard: Floats  # the mean of u given the rows
    standard_slopes: Floats  # (effects, P + V)
    structure: Structure

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def cov(self) -> Floats:
        """(P + V, P + V), with zeros for a parameter at its boundary."""
        return self.root @ self.root.T

    @property
    def groups(self) -> tuple[int, ...]:
        """How many levels each term has."""
        return tuple(map(len, self.structure.levels))

    def unseen(self, terms: Sequence[RandomTerm]) -> Flags:
        """(terms, n): the rows whose level has no effect."""
        return self._places(terms) < 0

    def mean(self, terms: Sequence[RandomTerm]) -> Floats:
        """The random part of each row's eta."""
        index, z = self._locate(terms)
        return (self.loadings.T @ z * self.standard[index]).sum(axis=0)

    def fitted(
        self, terms: Sequence[RandomTerm], z: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """`mean`, its variance given the parameters, and its (n, P + V) derivatives in them.

        `z` takes the place of the terms' own `slot_design`.
        """
        index, z = self._locate(terms, z)
        loaded, u, (a, b) = self.loadings.T @ z, self.standard[index], np.tril_indices(len(z))
        products = np.where(a == b, 1, 2)[:, None] * loaded[a] * loaded[b]
        needed = products != 0
        cov = self.structure.factor(index[a][needed], index[b][needed]).inverse()
        products[needed] *= cov[: np.count_nonzero(needed)]
        slopes = to_rows(index, loaded, len(self.standard)) @ self.standard_slopes
        slopes[:, -len(self.estimate) :] += self._through_loadings(z, u)
        return (loaded * u).sum(axis=0), np.maximum(products.sum(axis=0), 0), slopes

    def spread(self, terms: Sequence[RandomTerm]) -> tuple[Floats, Floats]:
        """The variance of the random part at a new level, and its (n, P + V) derivatives.

        A walk and a spatial term count with their typical variances.
        """
        z = slot_design(terms)
        loaded, slopes = self.loadings.T @ z, np.zeros((z.shape[1], len(self.root)))
        slopes[:, -len(self.estimate) :] = 2 * self._through_loadings(z, loaded)
        return (loaded**2).sum(axis=0), slopes

    def draw(self, terms: Sequence[RandomTerm], rng: np.random.Generator, count: int) -> Floats:
        """(count, n) joint normal draws of the random part less its mean, given the parameters."""
        index, z = self._locate(terms)
        return self.structure.draws(
            to_rows(index, self.loadings.T @ z, len(self.standard)), rng, count
        ).T

    def _places(self, terms: Sequence[RandomTerm]) -> Indices:
        pairs = zip(self.structure.levels, terms, strict=True)
        return np.array([places_among(levels, term.codes) for levels, term in pairs])

    def _locate(
        self, terms: Sequence[RandomTerm], z: Floats | None = None
    ) -> tuple[Indices, Floats]:
        """For each slot and row: its place in u, and its z, which is 0 at an unseen level."""
        places, structure = self._places(terms)[self.layout.term], self.structure
        index = structure.first[:, None] + structure.stride[:, None] * np.maximum(places, 0)
        return index, np.where(places < 0, 0.0, slot_design(terms) if z is None else z)

    def _through_loadings(self, z: Floats, u: Floats) -> Floats:
        return np.column_stack([(slope.T @ z * u).sum(axis=0) for slope in self.loading_slopes])
