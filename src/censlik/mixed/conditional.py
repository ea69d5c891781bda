"""The fitted rows' eta given the data, at the estimated variance components or at others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._arrays import Floats, Indices
from .._blas import one_blas_thread
from ..data import ModelData
from ..fitting.sums import Sums
from .effects import RandomEffects, draw_effects
from .gaussian import Normal
from .propagation import Propagation, Response
from .quadrature import axis_rule
from .solve import standard_rows

_NEAR = 0.3  # a Newton decrement, from which the coefficients' last step is taken as linear
_MOST_STEPS = 30
_MARGINAL_NODES = 96


@dataclass(frozen=True)
class Slice:
    """The posterior at some variance components, with a flat prior on the mean's coefficients.

    A row's eta is ``fixed + f[site]``, where f is its site's random part. With p standard normals
    c for the coefficients, `fixed` moves by ``c @ root @ Conditional.design``, and the mean of f
    by ``c @ site_slopes``. The scale is at its maximum.
    """

    components: Floats
    loglik: float  # with the coefficients maximised
    log_marginal: float  # with them integrated out, up to a constant
    params: Floats  # the user's coefficients
    params_root: Floats  # (p, P): they move by c @ params_root
    fixed: Floats  # (n,), with the offset
    log_scale: Floats | float | None
    root: Floats  # (p, p)
    marginal: Normal  # of each site's f, given the coefficients
    cavity: Normal  # likewise, without the site's own rows
    site_slopes: Floats  # (p, sites)
    precision: Floats  # of the normal that stands in for each site's rows


class Conditional:
    """Rows that share the random part of eta are one site. `rows` lists those that have weight.

    `site`, `design` and a slice's arrays by row are for those rows.
    """

    def __init__(
        self, model: ModelData, params: Floats, effects: RandomEffects, threads: int | None = 1
    ) -> None:
        self._rows = rows = standard_rows(model, None, threads)
        self._objective = objective = Propagation(rows, np.arange(1), threads, lambda: None)
        self._estimate, self.sites, p = effects.estimate, objective.sites, objective.p
        self.rows, self.design = rows.source, rows.design[:p]
        self.site = np.empty(len(self.rows), np.int64)
        sizes = np.diff(self.sites.first)
        self.site[self.sites.order] = np.repeat(np.arange(len(sizes)), sizes)
        self._fitted = rows.pooled.coordinates.from_user(
            objective.which, np.where(np.isfinite(params), params, -50)[None]
        )[0]
        self._fitted[:p] /= rows.unit[0]
        if objective.rooted:
            self._fitted[p] = max(np.exp(self._fitted[p] / 2), 1e-4)

    def at(self, components: Floats | None = None, mismatch: float = 0.05) -> Slice | None:
        """None where there is no likelihood. Calls are quickest if each is near the one before.

        `mismatch` is about the error allowed in twice the log-likelihood.
        """
        objective, fixed = self._objective, self._objective.fixed
        components = self._estimate if components is None else components
        loadings = self._loadings(components)
        if np.isnan(loadings).any():
            return None
        theta = np.append(self._fitted, loadings)
        with np.errstate(all="ignore"), one_blas_thread():
            if objective.response is None:  # the first sweeps understate what is left to do
                mismatch = min(mismatch, 1e-4)
            else:
                theta[:fixed] = objective.response.at.theta[:fixed]
            for _ in range(_MOST_STEPS):
                if (at := objective.settle(theta, mismatch)) is None:
                    return None
                response, gradient = objective.respond(at), at.gradient[:fixed]
                sums = Sums.of(response.information[None, :fixed, :fixed], gradient[None])
                step = sums.solve()[0][0]
                if step @ gradient < _NEAR:
                    return self._slice(components, response, step)
                theta = theta + np.pad(step / max(1, np.abs(step).max() / 2), (0, len(loadings)))
        return None

    def approximation(self) -> Callable[[Floats], float]:
        """`loglik` of any components, up to a constant, as a quadratic about the estimate."""
        self.at()
        assert self._objective.response is not None
        information, fixed = self._objective.response.information, self._objective.fixed
        across = information[:fixed, fixed:]
        curvature = (
            information[fixed:, fixed:]
            - across.T @ np.linalg.lstsq(information[:fixed, :fixed], across, rcond=None)[0]
        )
        sizes, axes = np.linalg.eigh(curvature)
        root, peak = axes * np.sqrt(np.abs(sizes)), self._loadings(self._estimate)
        return lambda components: -np.square((self._loadings(components) - peak) @ root).sum() / 2

    def _loadings(self, components: Floats) -> Floats:
        objective, layout = self._objective, self._objective.layout
        back = np.linalg.inv(objective.gaussian.latent.gain[:, None] * self._rows.basis[0])
        cov = back @ layout.covariance(np.asarray(components)) @ back.T
        try:
            root = np.linalg.cholesky(cov + np.diag(1e-12 * cov.diagonal() + 1e-16))
        except np.linalg.LinAlgError:  # three correlations that no effects could have
            root = np.full(cov.shape, np.nan)
        return root[tuple(layout.entries.T)]

    def _slice(self, components: Floats, response: Response, step: Floats) -> Slice:
        at, p, fixed = response.at, self._objective.p, len(step)
        theta, loglik = at.theta.copy(), at.value + step @ at.gradient[:fixed] / 2
        theta[:fixed] += step
        lower = np.linalg.cholesky(response.information[:p, :p])
        root, marginal, cavity = np.linalg.inv(lower), at.joined.marginal, at.joined.cavity
        unrooted = self._objective.unrooted(theta[None])
        points = np.vstack([unrooted[:, :fixed], np.pad(root, ((0, 0), (0, fixed - p)))])
        points[:, :p] *= self._rows.unit[0]
        users = self._rows.pooled.coordinates.to_user(self._objective.which, points[None])[0]
        eta, log_scale = self._rows.predictors(unrooted)
        return Slice(
            components=components,
            loglik=float(loglik),
            log_marginal=loglik - np.log(lower.diagonal()).sum(),
            params=users[0],
            params_root=users[1:],
            fixed=eta,
            log_scale=log_scale,
            root=root,
            marginal=Normal(
                marginal.mean + response.marginals[:, :fixed] @ step, marginal.variance
            ),
            cavity=Normal(cavity.mean + response.cavities[:, :fixed] @ step, cavity.variance),
            site_slopes=root @ response.marginals[:, :p].T,
            precision=at.joined.stand_ins.precision,
        )

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """(sites, count) joint normal draws of f less its mean, at the last slice's parameters."""
        gaussian, response = self._objective.gaussian, self._objective.response
        assert response is not None
        joined = response.at.joined
        with one_blas_thread():
            draws = draw_effects(gaussian.structure(joined), gaussian.factor, rng, count)
        return gaussian.to_sites(joined.loaded)[:, : len(draws)] @ draws

    def site_loglik(self, at: Slice, f: Floats) -> Floats:
        """The log-likelihood of each site's rows, for (nodes, sites) values of f."""
        sites, log_scale = self.sites, at.log_scale
        fixed, site = at.fixed[sites.order], self.site[sites.order]
        if isinstance(log_scale, np.ndarray):
            log_scale = log_scale[sites.order]
        weights = 1 if sites.weights is None else sites.weights
        by_row = (weights * sites.likelihood.loglik(fixed + node[site], log_scale) for node in f)
        return np.array([np.add.reduceat(values, sites.first[:-1]) for values in by_row])

    def marginals(self) -> tuple[Indices, Floats, Floats]:
        """Each row's site, and (sites, K) nodes and weights of f given the data and estimates."""
        at = self.at(mismatch=1e-8)
        assert at is not None
        z, log_weights = axis_rule(_MARGINAL_NODES)
        nodes = at.marginal.mean + z[:, None] * np.sqrt(at.marginal.variance)
        prior = -((nodes - at.cavity.mean) ** 2) / (2 * at.cavity.variance)
        logs = log_weights[:, None] + prior + self.site_loglik(at, nodes)
        weights = np.exp(logs - logs.max(axis=0))
        return self.site, nodes.T, (weights / weights.sum(axis=0)).T
