"""Eta and log_scale of any rows, with their sampling covariance."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Design, Floats
from .._cached import cached_property
from ..families import find_family
from ..fitting.covariance import sandwich
from ..fitting.objective import Regression as Objective
from .cases import Cases
from .distribution import Distribution

if TYPE_CHECKING:
    from .fit import Fit

_ONLY = np.zeros(1, np.int64)
# A column this many spreads from zero costs x'Vx six of its digits.
_FAR_CENTRE = 1e3


class Predictors:
    """A fit's coefficients `theta` and their `cov`, in coordinates where x'Vx keeps its digits.

    Those are the user's own unless the design is badly conditioned. At the Poisson limit the
    family is the Poisson, and there are no coefficients for a scale.
    """

    def __init__(self, fit: Fit) -> None:
        solution, data = fit._solution, fit._data
        self._coordinates = coordinates = solution.coordinates
        at_limit = fit.status == "poisson_limit"
        self.family = find_family("poisson") if at_limit else fit.family
        self.p = coordinates.p
        size = self.p if at_limit else coordinates.size
        self.scaled = size > self.p
        far = np.abs(coordinates.centre * coordinates.gain).max() > _FAR_CENTRE
        self.internal = bool(far or coordinates.basis is not None)
        self.params = solution.params[0, :size]
        self.theta, self.cov = self.params, solution.cov[0, :size, :size]
        if self.internal:
            fit.require_rows()
            self.theta, self.cov = fit.surface.mode, fit.surface.cov
            if fit.cov_type != "observed":
                objective = Objective(data, coordinates, fit.prior)
                self.cov = sandwich(objective, _ONLY, self.theta[None], self.cov[None])[0]

    def to_user(self, theta: Floats) -> Floats:
        return self._coordinates.to_user(_ONLY, theta[None])[0] if self.internal else theta

    @cached_property
    def root(self) -> Floats:
        """R with R'R = cov. With few clusters, cov is singular."""
        try:
            return np.asarray(np.linalg.cholesky(self.cov).T, np.float64)
        except np.linalg.LinAlgError:
            se = np.sqrt(np.maximum(self.cov.diagonal(), 1e-300))
            values, vectors = np.linalg.eigh(self.cov / se / se[:, None])
            return (vectors * np.sqrt(np.maximum(values, 0))).T * se

    def se(self, gradients: Floats) -> Floats:
        """Of quantities that have these gradients in the user's coefficients."""
        if self.internal:
            gradients = self._coordinates.pull_back(_ONLY, gradients[None])[0]
        return np.sqrt(np.maximum(_row_products(gradients, self.cov, gradients), 0))

    def _designs(self, cases: Cases) -> tuple[Design, Design | None]:
        """A constant scale has a design of one row."""
        X, scale = cases.X, None
        if self.scaled:
            scale = np.ones((1, 1)) if cases.scale is None else cases.scale
        if self.internal:
            X = self._standardised(X, slice(0, self.p))
            if scale is not None:
                scale = self._standardised(scale, slice(self.p, None))
        return X, scale

    def _standardised(self, design: Design, block: slice) -> Design:
        """A design in these coordinates, still sparse unless they have a basis."""
        coordinates = self._coordinates
        ones, centre = design @ coordinates.constant[:1, block].T, coordinates.centre[:1, block]
        gain = coordinates.gain[0, block]
        if isinstance(design, np.ndarray):
            Z = (design - ones * centre) * gain
        else:
            from scipy.sparse import csr_array

            Z = csr_array((design - csr_array(ones) @ csr_array(centre)).multiply(gain))
        return Z if coordinates.basis is None else Z @ coordinates.basis[0, block, block]

    def at(self, cases: Cases, theta: Floats | None = None) -> tuple[Floats, Any]:
        """Eta and log_scale. For a stack of `theta`, both have a leading axis."""
        X, scale = self._designs(cases)
        points = self.theta if theta is None else theta.T
        eta = (X @ points[: self.p]).T
        if cases.offset is not None:
            eta += cases.offset
        if scale is None:
            return eta, None
        log_scale = (scale @ points[self.p :]).T
        return eta, log_scale[0] if cases.scale is None and theta is None else log_scale

    def distribution(self, cases: Cases) -> Distribution:
        return Distribution(self.family, *self.at(cases), cases.size, cases.window)

    def covariance(self, cases: Cases, with_scale: bool) -> tuple[Floats, Any, Any]:
        """Each row's var(eta), cov(eta, log_scale) and var(log_scale)."""
        (X, scale), p = self._designs(cases), self.p
        of_eta = _row_products(X, self.cov[:p, :p], X)
        if scale is None or not with_scale:
            return of_eta, 0.0, 0.0
        between = _row_products(X, self.cov[:p, p:], scale)
        return of_eta, between, _row_products(scale, self.cov[p:, p:], scale)


def _row_products(A: Design, V: Floats, B: Design) -> Floats:
    """``a V b`` for each row of A and that of B, or B's only row."""
    if isinstance(B, np.ndarray):
        return A @ (V @ B[0]) if len(B) == 1 else np.einsum("ij,ij->i", A @ V, B)
    if isinstance(A, np.ndarray):
        return _row_products(B, V.T, A)
    # A @ V would be dense and wide, so V is read only where both rows have entries.
    total, right = np.zeros(A.shape[0]), _entries(B)
    for i, a in _entries(A):
        for j, b in right:
            total += a * b * V[i, j]
    return total


def _entries(design: Design) -> list[tuple[Any, Floats]]:
    """The column and value of each row's first entry, then its second; 0 once a row runs out."""
    starts, counts = design.indptr[:-1], np.diff(design.indptr)
    places = [(np.minimum(starts + k, design.nnz - 1), k < counts) for k in range(counts.max())]
    return [(design.indices[at], design.data[at] * present) for at, present in places]
