"""The normal distribution of the effects when a normal curve stands in for each site's rows.

A site is the rows with one random part f of eta, and its stand-in is
exp(pull f - precision f^2 / 2). Without its own stand-in, f has the site's *cavity* distribution.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._arrays import Floats, Indices
from .effects import Structure
from .factor import Factor, fills_in
from .latent import Entries, Latent, places_among, to_rows
from .rows import StandardRows, totals


class Normal(NamedTuple):
    mean: Floats
    variance: Floats


class StandIns(NamedTuple):
    precision: Floats
    pull: Floats

    def towards(self, other: StandIns, share: float) -> StandIns:
        if share == 1:
            return other
        return StandIns(
            precision=self.precision + share * (other.precision - self.precision),
            pull=self.pull + share * (other.pull - self.pull),
        )


class Joined(NamedTuple):
    """What the prior and the stand-ins give together. Arrays by slot and site are (K, sites)."""

    stand_ins: StandIns
    loaded: Floats  # by slot and site: f's derivative in the effect
    precision: Floats  # of u, as `Factor.values`
    effects: Floats  # the mean of u
    own_variance: Floats  # by slot and site: of the effect
    with_f: Floats  # by slot and site: the effect's covariance with f
    marginal: Normal  # of each site's f
    cavity: Normal
    value: float  # the log-likelihood, less the sites' log integrals over their cavities
    gradient: Floats  # (K, K), in every entry of Lambda


class Gaussian:
    """One problem's sites and effects. `heads` has a row of each site."""

    def __init__(self, rows: StandardRows, heads: Indices) -> None:
        codes, self.z = [each[heads] for each in rows.codes], rows.z.take(heads, axis=1)
        self.latent = latent = Latent(rows.terms, codes, rows.layout)
        places = [places_among(latent.levels[t], codes[t]) for t in rows.layout.term]
        self.index = latent.first[:, None] + latent.stride[:, None] * places  # in u
        self._pairs = a, b = np.tril_indices(len(self.z))
        self.least_variance = 0.0  # of a cavity; it is set for each point
        if latent.leading != latent.largest:  # only to refuse a crossing that is too large
            every = np.arange(latent.effects)
            fills_in(
                np.append(self.index[a], every), np.append(self.index[b], every), latent.largest
            )
        self.factor = Factor(
            np.concatenate([self.index[a].ravel(), latent.prior.rows]),
            np.concatenate([self.index[b].ravel(), latent.prior.columns]),
            latent.size - latent.effects,
            latent.leading,
        )

    def prior(self, loaded: Floats) -> Normal:
        return Normal(np.zeros(loaded.shape[1]), (loaded**2).sum(axis=0) + self.least_variance)

    def join(self, loaded: Floats, stand_ins: StandIns) -> Joined | None:
        """None if the stand-ins give no distribution."""
        (precision, pull), (a, b), latent = stand_ins, self._pairs, self.latent
        products = precision * loaded[a] * loaded[b]
        if not self.factor.update(np.append(products, latent.prior.values)):
            return None
        pulls = totals(self.index.ravel(), (pull * loaded).ravel(), latent.size)
        effects = self.factor.solve(pulls[:, None])[:, 0]
        covariances = self.factor.inverse()[: products.size].reshape(products.shape)
        own, with_f = effects[self.index], np.zeros(loaded.shape)
        for i, j, cov in zip(a, b, covariances, strict=True):
            with_f[i] += cov * loaded[j]
            if i != j:
                with_f[j] += cov * loaded[i]
        marginal = Normal((loaded * own).sum(axis=0), (loaded * with_f).sum(axis=0))
        if not (precision * marginal.variance).max() < 1:
            return None
        cavity, divisors = self.cavity(marginal, stand_ins)
        force = pull - precision * marginal.mean
        return Joined(
            stand_ins=stand_ins,
            loaded=loaded,
            precision=self.factor.values,
            effects=effects,
            own_variance=covariances[a == b],
            with_f=with_f,
            marginal=marginal,
            cavity=cavity,
            value=(latent.log_determinant - self.factor.log_determinant) / 2 - divisors.sum(),
            gradient=self.z @ (force * own - precision * with_f).T,
        )

    def cavity(self, marginal: Normal, stand_ins: StandIns) -> tuple[Normal, Floats]:
        """With the log integral of each stand-in over it, less pull * mean / 2."""
        (mean, variance), (precision, pull) = marginal, stand_ins
        spread = np.maximum(variance / (1 - precision * variance), self.least_variance)
        force = pull - precision * mean
        centre = mean - spread * force
        return Normal(centre, spread), (force * centre - np.log1p(precision * spread)) / 2

    def residual(self, joined: Joined, matched: StandIns) -> Floats:
        """How far new stand-ins would move each mean, in sds, and each log variance.

        First for each site's f by its own change, then for each effect by those of all its sites.
        """
        (mean, variance), old = joined.marginal, joined.stand_ins
        tighter = matched.precision - old.precision
        force = matched.pull - old.pull - tighter * mean
        along, index = joined.with_f / np.sqrt(joined.own_variance), self.index.ravel()
        by_effect = (totals(index, part.ravel()) for part in (force * along, tighter * along**2))
        return (
            np.concatenate([force * np.sqrt(np.abs(variance)), tighter * variance, *by_effect]) / 2
        )

    def to_sites(self, loaded: Floats) -> csr_array:
        return to_rows(self.index, loaded, self.latent.size)

    def structure(self, joined: Joined) -> Structure:
        latent, factor = self.latent, self.factor
        entries = Entries(factor.rows, factor.columns, joined.precision)
        return Structure(
            latent.levels, latent.first, latent.stride, entries, factor.constraints, latent.leading
        )
