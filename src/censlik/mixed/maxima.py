"""From the maxima of the objective to estimates, errors and effects in the users' terms."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._arrays import Flags, Floats, Indices
from ..fitting.covariance import restricted
from ..fitting.inference import Inference
from ..fitting.newton import Ascent
from ..fitting.optimum import Status
from .effects import RandomEffects
from .objective import NEGLIGIBLE, Marginal
from .rows import StandardRows


class Maxima:
    """A row for each problem of a batch, with NaN until it is added."""

    def __init__(self, rows: StandardRows, noise: Floats, informative: Floats) -> None:
        self._noise, self._informative = noise, informative  # as in `RandomEffects`
        self.rows, (p, q), count = rows, rows.shape, len(rows.unit)
        size = p + q + len(rows.layout.names)
        self.theta = np.full((count, p + q), np.nan)
        self.at_boundary = np.zeros((count, p + q), bool)
        self.loglik, self.effects = np.full(count, np.nan), np.full(count, None)
        self._cov = np.full((count, size, size), np.nan)  # of theta and the loadings
        self._information_slopes = np.zeros((count, size - p, p, p))

    def add(self, objective: Marginal, ascent: Ascent) -> Indices:
        """Returns the problems' statuses."""
        which, layout, p, fixed = ascent.which, objective.layout, objective.p, objective.fixed
        vanished, basis = _vanished(objective, ascent), self.rows.basis[which]
        theta = np.where(vanished, 0, ascent.theta)
        free = ~vanished[:, :, None] & ~vanished[:, None]
        information = np.where(free, ascent.sums.information, np.eye(objective.size))
        # To the pooled fit's coordinates, which have log alpha and the response's units.
        stretch = np.where(np.arange(objective.size) < p, self.rows.unit[which, None], 1.0)
        if objective.rooted:
            stretch[:, p] = 2 / ascent.theta[:, p]
        root = np.linalg.inv(np.linalg.cholesky(information)).swapaxes(1, 2)
        root *= (stretch * ~vanished)[:, :, None]
        point = self.rows.to_coordinates(which, theta)
        self.theta[which] = np.where(vanished[:, :fixed], np.nan, point)
        self.at_boundary[which], self.loglik[which] = vanished[:, :fixed], ascent.sums.value
        self._cov[which] = root @ root.swapaxes(1, 2)

        # On to the users' coefficients and components, and back.
        estimate, boundary, turn = layout.describe(
            theta[:, fixed:], objective.gain[:, None] * basis
        )
        coordinates = self.rows.coordinates.extended(len(layout.names))
        identity = np.tile(np.eye(objective.size), (len(which), 1, 1))
        forth = coordinates.to_user(which, identity).swapaxes(1, 2)
        back = coordinates.from_user(which, identity).swapaxes(1, 2) / stretch[:, :, None]
        forth[:, fixed:, fixed:] = turn = turn * ~vanished[:, None, fixed:]
        norms = np.linalg.norm(turn, axis=2)[:, None] + boundary[:, None]
        back[:, fixed:, fixed:] = np.linalg.pinv(turn / norms.swapaxes(1, 2)) / norms
        root, loadings = forth @ root, basis @ layout.matrix(theta[:, fixed:])
        loading_slopes = basis[:, None] @ layout.matrix(back[:, fixed:, fixed:].swapaxes(1, 2))

        last_step = theta - objective.last[which]
        effects, slopes, grams, structures = objective.posteriors(which)
        for i, problem in enumerate(which.tolist()):
            self.effects[problem] = RandomEffects(
                layout=layout,
                estimate=estimate[i],
                boundary=boundary[i],
                noise=self._noise[problem],
                informative=self._informative[problem],
                root=root[i],
                loadings=loadings[i],
                loading_slopes=loading_slopes[i],
                standard=effects[i] + slopes[i].dot(last_step[i]),
                standard_slopes=slopes[i].dot(back[i]),
                structure=structures[i],
            )
        self._information_slopes[which] = _information_slopes(objective, ascent, np.array(grams))
        self._open_variances(objective, which, vanished)
        ends = [boundary.any(axis=1), vanished[:, :fixed].any(axis=1)]
        return np.select(ends, [Status.ZERO_VARIANCE, Status.POISSON_LIMIT], Status.CONVERGED)

    def _open_variances(self, objective: Marginal, problems: Indices, vanished: Flags) -> None:
        """Nothing has a slope in a loading of 0, so intervals take its square in its place.

        The groups' own estimates vary by that variance plus their noise. The total is a
        chi-square on the number of informative groups, which gives the variance its error.
        """
        p, fixed, (row, column) = objective.p, objective.fixed, objective.layout.entries.T
        for j in np.flatnonzero(row == column):
            which, k = problems[vanished[:, fixed + j]], fixed + j
            slopes = self._information_slopes[which, k - p] / objective.last[which, k, None, None]
            slopes = np.nan_to_num(slopes / 2, posinf=0, neginf=0)
            units = np.square(self.rows.basis[which, row[j]]).sum(axis=1)
            # One over the noise. The pooled fit's is too small, unless no coefficient shows it.
            growth = np.linalg.eigvals(-self._cov[which, :p, :p] @ slopes).real.max(axis=1)
            growth = np.fmax(growth, units / self._noise[which, j])
            self._cov[which, k, k] = 2 / self._informative[which, j] / growth**2
            self._information_slopes[which, k - p] = slopes

    def params(self) -> Floats:
        params = self._to_user(np.where(self.at_boundary, 0, self.theta))
        return np.where(self.at_boundary, -np.inf, params)

    def inference(self) -> Inference:
        fixed, variances = self.theta.shape[1], len(self.rows.layout.names)
        whole = restricted(self._cov, self._information_slopes, variances)
        assert whole.adjusted is not None and whole.slopes is not None
        estimated = ~np.isnan(self.theta)
        return replace(
            whole,
            sampling=whole.sampling[:, :fixed, :fixed],
            adjusted=whole.adjusted[:, :fixed, :fixed],
            slopes=whole.slopes[:, :, :fixed, :fixed],
            estimated=estimated,
            shift=self._to_user(whole.shift[:, :fixed] * estimated),
        ).mapped(self._to_user)

    def _to_user(self, values: Floats) -> Floats:
        return self.rows.coordinates.to_user(np.arange(len(values)), values)


def _vanished(objective: Marginal, ascent: Ascent) -> Flags:
    """Which loadings, and which root of alpha, are 0."""
    fixed, (row, column) = objective.fixed, objective.layout.entries.T
    vanished = ascent.theta**2 * np.einsum("bjj->bj", ascent.sums.information) < NEGLIGIBLE
    vanished[:, : fixed - objective.rooted] = False
    # Below the diagonal, 0 is an end only along with the diagonal.
    vanished[:, fixed:] &= vanished[:, fixed:][:, row == column][:, column]
    return vanished


def _information_slopes(objective: Marginal, ascent: Ascent, grams: Floats) -> Floats:
    """How the mean's information changes with each later coordinate, were the sites normal."""
    which, layout, p, fixed = ascent.which, objective.layout, objective.p, objective.fixed
    loadings, (a, b), k = objective.last[which, fixed:], layout.entries.T, len(layout.term)
    grams = grams.reshape(len(which), k, p, k, p)
    half = np.einsum("nca,ncibj->nabij", layout.inverse(loadings), grams)[:, a, b]
    slopes = np.zeros((len(which), objective.size - p, p, p))
    slopes[:, fixed - p :] = -half - half.swapaxes(2, 3)
    if not objective.family.counts:  # scaling sigma and every loading alike only scales it
        in_sigma = -2 * ascent.sums.information[:, :p, :p]
        in_sigma -= np.einsum("nv,nvij->nij", loadings, slopes[:, fixed - p :])
        shares = objective.rows.means(objective.rows.design[p:fixed]).T[which]
        slopes[:, : fixed - p] = shares[:, :, None, None] * in_sigma[:, None]
    return slopes / objective.rows.unit[which, None, None, None] ** 2
