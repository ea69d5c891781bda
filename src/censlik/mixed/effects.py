"""What a fit knows of its random effects, as plain arrays that hold no row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._arrays import Flags, Floats, Indices
from ..data import RandomTerm
from ..fitting.inference import critical_value
from .components import Layout, effect_name, slot_design
from .factor import Factor
from .latent import Entries, leading_flags, places_among, to_rows

if TYPE_CHECKING:
    import pandas as pd


class Structure(NamedTuple):
    """Where the standard effects u lie, and their precision given the rows and the parameters."""

    levels: tuple[Indices, ...]  # for each term, the codes that have effects, in order
    first: Indices  # a slot's effect for the i-th of those is u[first + i * stride]
    stride: Indices
    precision: Entries  # as `Factor` takes them, with these two
    constraints: int = 0
    leading: tuple[int, int] = (0, 0)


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

    def components(self, level: float = 0.95) -> pd.DataFrame:
        """Intervals are symmetric in log sd, atanh cor and logit share. A boundary has none."""
        import pandas as pd

        estimate, kinds = self.estimate, self.layout.kinds
        se = np.where(self.boundary, np.nan, np.sqrt(self.cov.diagonal()[-len(kinds) :]))
        reach = np.array([[-1], [1]]) * critical_value(level) * se
        with np.errstate(all="ignore"):
            sd = estimate * np.exp(reach / estimate)
            share = 1 / (1 + (1 / estimate - 1) * np.exp(-reach / (estimate * (1 - estimate))))
            correlation = np.tanh(np.arctanh(estimate) + reach / (1 - estimate**2))
        lower, upper = np.choose(kinds, [sd, sd, share, correlation])
        columns = {"estimate": estimate, "se": se, "lower": lower, "upper": upper}
        return pd.DataFrame(columns, pd.Index(self.names, name="component"))

    def table(self, terms: Sequence[RandomTerm], level: float = 0.95) -> pd.DataFrame:
        """Each level's effect. Its error allows for that of the parameters."""
        import pandas as pd

        names, labels, codes, picks = [], [], [], []
        for t, (term, levels) in enumerate(zip(terms, self.structure.levels, strict=True)):
            slots = np.flatnonzero(self.layout.term == t)
            for j, column in enumerate(term.columns):
                names.append(np.full(len(levels), effect_name(term, column), object))
                labels.append(term.levels.to_flat_index().to_numpy(object)[levels])
                codes.append(np.where(np.arange(len(terms))[:, None] == t, levels, -1))
                pick = np.isin(
                    np.arange(len(self.loadings)), slots[j] if term.kind == "groups" else slots
                )
                picks.append(np.repeat(pick[:, None], len(levels), axis=1))
        rows = [replace(term, codes=own) for term, own in zip(terms, np.hstack(codes), strict=True)]
        estimate, variance, slopes = self._fitted(rows, np.hstack(picks))
        se = np.sqrt(variance + np.square(slopes @ self.root).sum(axis=1))
        reach = critical_value(level) * se
        index = pd.MultiIndex.from_arrays(
            [np.concatenate(names), np.concatenate(labels)], names=["term", "level"]
        )
        columns = {
            "estimate": estimate,
            "se": se,
            "lower": estimate - reach,
            "upper": estimate + reach,
        }
        return pd.DataFrame(columns, index)

    def unseen(self, terms: Sequence[RandomTerm]) -> Flags:
        """(terms, n): the rows whose level has no effect."""
        return self._places(terms) < 0

    def mean(self, terms: Sequence[RandomTerm]) -> Floats:
        """The random part of each row's eta."""
        index, z = self._locate(terms, slot_design(terms))
        return (self.loadings.T @ z * self.standard[index]).sum(axis=0)

    def fitted(self, terms: Sequence[RandomTerm]) -> tuple[Floats, Floats, Floats]:
        """`mean`, its variance given the parameters, and its (n, P + V) derivatives in them."""
        return self._fitted(terms, slot_design(terms))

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
        index, z = self._locate(terms, slot_design(terms))
        draws = draw_effects(self.structure, self._factor(index[:0], index[:0]), rng, count)
        return (to_rows(index, self.loadings.T @ z, len(draws)) @ draws).T

    def _places(self, terms: Sequence[RandomTerm]) -> Indices:
        pairs = zip(self.structure.levels, terms, strict=True)
        return np.array([places_among(levels, term.codes) for levels, term in pairs])

    def _locate(self, terms: Sequence[RandomTerm], z: Floats) -> tuple[Indices, Floats]:
        """For each slot and row: its place in u, and its z, which is 0 at an unseen level."""
        places, structure = self._places(terms)[self.layout.term], self.structure
        index = structure.first[:, None] + structure.stride[:, None] * np.maximum(places, 0)
        return index, np.where(places < 0, 0.0, z)

    def _through_loadings(self, z: Floats, u: Floats) -> Floats:
        return np.column_stack([(slope.T @ z * u).sum(axis=0) for slope in self.loading_slopes])

    def _factor(self, rows: Indices, columns: Indices) -> Factor:
        """Of the precision, with these entries first on its pattern."""
        structure = self.structure
        more = Entries(rows.ravel(), columns.ravel(), np.zeros(rows.size))
        entries = Entries.joined([more, structure.precision])
        leading = leading_flags(structure.leading, len(self.standard) + structure.constraints)
        factor = Factor(entries.rows, entries.columns, structure.constraints, leading)
        factor.update(entries.values)
        return factor

    def _fitted(self, terms: Sequence[RandomTerm], z: Floats) -> tuple[Floats, Floats, Floats]:
        index, z = self._locate(terms, z)
        loaded, u, (a, b) = self.loadings.T @ z, self.standard[index], np.tril_indices(len(z))
        products = np.where(a == b, 1, 2)[:, None] * loaded[a] * loaded[b]
        needed = products != 0
        cov = self._factor(index[a][needed], index[b][needed]).inverse()
        products[needed] *= cov[: np.count_nonzero(needed)]
        slopes = to_rows(index, loaded, len(self.standard)) @ self.standard_slopes
        slopes[:, -len(self.estimate) :] += self._through_loadings(z, u)
        return (loaded * u).sum(axis=0), np.maximum(products.sum(axis=0), 0), slopes


def draw_effects(
    structure: Structure, factor: Factor, rng: np.random.Generator, count: int
) -> Floats:
    """Draws of u less its mean, a column each. `factor` is of the structure's precision."""
    if not structure.constraints:
        return factor.draw(rng, count)
    # Draw without the constraints, then condition on them.
    (rows, columns, values), size = structure.precision, factor.size - structure.constraints
    free = np.maximum(rows, columns) < size
    loose = Factor(rows[free], columns[free], 0, leading_flags(structure.leading, size))
    loose.update(values[free])
    draws = loose.draw(rng, count)
    excess = structure.precision.matrix()[size:, :size] @ draws
    return draws - factor.solve(np.pad(excess, ((size, 0), (0, 0))))[:size]
