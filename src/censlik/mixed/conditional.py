"""The fitted rows' eta given the data, at the estimated variance components or at others."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array

from .._arrays import Floats, Indices
from .._blas import one_blas_thread
from ..data import ModelData
from ..fitting.optimum import Optimum
from ..fitting.sums import Sums
from .effects import RandomEffects
from .gaussian import Joined, Normal
from .propagation import Propagation, Response
from .rows import StandardRows
from .sites import axis_rule
from .solve import MixedOptimum

_NEAR = 0.3  # a Newton decrement, from which the coefficients' last step is taken as linear
_MOST_STEPS = 30
_MARGINAL_NODES = 96


class Slice(NamedTuple):
    """The posterior at some variance components, with a flat prior on the mean's coefficients.

    A row's eta is ``fixed + f[site]``, where f is its site's random part. With p standard normals
    c for the coefficients, `fixed` moves by ``c @ root @ Conditional.design``, and the mean of f
    by ``c @ site_slopes``. The scale is at its maximum.
    """

    log_marginal: float  # with the coefficients integrated out, up to a constant
    params: Floats  # the user's coefficients
    params_root: Floats  # (p, P): they move by c @ params_root
    fixed: Floats  # (n,), with the offset
    log_scale: Floats | float | None
    root: Floats  # (p, p)
    marginal: Normal  # of each site's f, given the coefficients
    cavity: Normal  # likewise, without the site's own rows
    site_slopes: Floats  # (p, sites)
    joined: Joined


class Conditional:
    """One fit's rows. `site` is for the model's, and other arrays by row are in `rows`' order."""

    def __init__(self, model: ModelData, optimum: Optimum, threads: int | None) -> None:
        assert isinstance(optimum, MixedOptimum)
        self.effects: RandomEffects = optimum.effects[0]
        if model.freq_weights is not None:  # or a row of no weight would have no site
            model = model.changed(freq_weights=np.maximum(model.freq_weights, 1e-100))
        self.rows = rows = StandardRows(model, None, optimum, by_group=False)
        self._objective = Propagation(rows, np.arange(1), threads, lambda: None)
        self.design, self.sizes, n = rows.design[: rows.shape[0]], np.diff(rows.first), len(model)
        self.site = np.empty(n, np.int64)
        self.site[rows.source] = np.repeat(np.arange(len(self.sizes)), self.sizes)
        weights = np.ones(n) if rows.weights is None else rows.weights
        self.to_sites = csr_array((weights, np.arange(n), rows.first))  # sums weighted rows
        self._fitted = rows.from_coordinates(optimum.theta)[0]

    def at(self, components: Floats, mismatch: float = 0.05) -> Slice | None:
        """None where there is no likelihood. Calls are quickest if each is near the one before.

        `mismatch` is about the error allowed in twice the log-likelihood.
        """
        objective, fixed = self._objective, self._objective.fixed
        loadings = self._loadings(components)
        if np.isnan(loadings).any():
            return None
        theta = np.append(self._fitted, loadings)
        if objective.response is not None:
            theta[:fixed] = objective.response.at.theta[:fixed]
        with np.errstate(all="ignore"), one_blas_thread():
            for _ in range(_MOST_STEPS):
                if (at := objective.settle(theta, mismatch)) is None:
                    return None
                response, gradient = objective.respond(at), at.gradient[:fixed]
                sums = Sums.of(response.information[None, :fixed, :fixed], gradient[None])
                step = sums.solve()[0][0]
                if step @ gradient < _NEAR:
                    return self._slice(response, step)
                theta = theta + np.pad(step / max(1, np.abs(step).max() / 2), (0, len(loadings)))
        return None

    def approximation(self) -> Callable[[Floats], float]:
        """The log-likelihood of any components, up to a constant, as a quadratic."""
        self.at(self.effects.estimate, 1e-4)  # the first sweeps understate what is left to do
        assert self._objective.response is not None
        information, fixed = self._objective.response.information, self._objective.fixed
        across = information[:fixed, fixed:]
        curvature = (
            information[fixed:, fixed:]
            - across.T @ np.linalg.lstsq(information[:fixed, :fixed], across, rcond=None)[0]
        )
        sizes, axes = np.linalg.eigh(curvature)
        root, peak = axes * np.sqrt(np.abs(sizes)), self._loadings(self.effects.estimate)
        return lambda components: -np.square((self._loadings(components) - peak) @ root).sum() / 2

    def _loadings(self, components: Floats) -> Floats:
        layout = self.rows.layout
        back = np.linalg.inv(self._objective.gain[:, None] * self.rows.basis[0])
        cov = back @ layout.covariance(components) @ back.T
        root, failed = lapack.dpotrf(cov + np.diag(1e-12 * cov.diagonal() + 1e-16), lower=True)
        # Three correlations may be such as no effects could have.
        return np.where(failed, np.nan, root[tuple(layout.entries.T)])

    def _slice(self, response: Response, step: Floats) -> Slice | None:
        objective, at, p, fixed = self._objective, response.at, self._objective.p, len(step)
        lower, failed = lapack.dpotrf(response.information[:p, :p], lower=True)
        if failed:
            return None
        root, marginal, cavity = np.linalg.inv(lower), at.joined.marginal, at.joined.cavity
        theta = at.theta[None, :fixed] + step
        centre, moves = self.rows.to_coordinates(objective.which, theta), root * self.rows.unit[0]
        points = np.vstack([centre, np.pad(moves, ((0, 0), (0, fixed - p)))])
        users = self.rows.coordinates.to_user(objective.which, points[None])[0]
        eta, log_scale = self.rows.predictors(theta)
        moved = response.marginals[:, :fixed] @ step
        return Slice(
            log_marginal=at.value + step @ at.gradient[:fixed] / 2 - np.log(lower.diagonal()).sum(),
            params=users[0],
            params_root=users[1:],
            fixed=eta,
            log_scale=log_scale,
            root=root,
            marginal=Normal(marginal.mean + moved, marginal.variance),
            cavity=Normal(cavity.mean + response.cavities[:, :fixed] @ step, cavity.variance),
            site_slopes=root @ response.marginals[:, :p].T,
            joined=at.joined,
        )

    def draws(self, at: Slice, rng: np.random.Generator, count: int) -> Floats:
        """(sites, count) joint normal draws of f less its mean, given the coefficients."""
        gaussian = self._objective.gaussian
        return gaussian.structure(at.joined).draws(gaussian.to_sites(at.joined.loaded), rng, count)

    def site_loglik(self, at: Slice, f: Floats) -> Floats:
        """The log-likelihood of each site's rows, for (nodes, sites) values of f."""
        by_row = (
            self.rows.likelihood.loglik(at.fixed + each.repeat(self.sizes), at.log_scale)
            for each in f
        )
        return np.array([self.to_sites @ values for values in by_row])

    def marginals(self) -> tuple[Indices, Floats, Floats]:
        """Each row's site, and (sites, K) nodes and weights of f given the data and estimates."""
        at = self.at(self.effects.estimate, mismatch=1e-8)
        assert at is not None
        z, log_weights = axis_rule(_MARGINAL_NODES)
        nodes = at.marginal.mean + z[:, None] * np.sqrt(at.marginal.variance)
        prior = -((nodes - at.cavity.mean) ** 2) / (2 * at.cavity.variance)
        logs = log_weights[:, None] + prior + self.site_loglik(at, nodes)
        weights = np.exp(logs - logs.max(axis=0))
        return self.site, nodes.T, (weights / weights.sum(axis=0)).T
