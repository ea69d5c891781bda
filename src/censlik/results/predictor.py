"""Eta and log_scale of any rows, with their sampling error and their draws."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np

from .._arrays import Design, Flags, Floats, dense
from .._cached import cached_property
from ..data import ModelData
from ..families import find_family
from ..fitting.inference import Inference, Spread
from ..fitting.sandwich import sparse_row_products
from .distribution import Distribution, PerRow, kernel_window
from .estimates import check_choice
from .random_effects import added_variances, sd_growth
from .record import Record

if TYPE_CHECKING:
    from ..mixed.effects import RandomEffects

Effects = Literal["fitted", "zero", "averaged"]


class Linear(NamedTuple):
    """What a row's distribution depends on."""

    eta: Floats
    log_scale: PerRow = 0.0  # 0 in a family that has none
    sd: PerRow = 0.0  # of the random effects, if they are to be averaged over


class _Jacobian(NamedTuple):
    """Of one field of `Linear`, in a block of the parameters. One row may stand for all."""

    design: Design
    block: slice


class Predictor:
    """A fit's linear predictors. Its parameters are the coefficients, then any variances.

    At the Poisson limit the family is the Poisson, and the scale's coefficients play no part.
    """

    def __init__(self, record: Record, effects: Effects = "fitted") -> None:
        check_choice("effects", effects, get_args(Effects))
        self.record, self.threads, self.p = record, record.threads, record.p
        self.family = family = record.family
        scales = record.optimum.params[:, self.p :]
        if family.counts and family.scale_name and not np.isfinite(scales).any():
            self.family = find_family("poisson")
        self.mean = slice(0, self.p)
        self.scale = slice(self.p, len(record.names) if self.family.scale_name else self.p)
        self.effects = effects if record.terms else "zero"

    @property
    def _random(self) -> RandomEffects:
        return self.record.require_random("effects")

    @cached_property
    def inference(self) -> Inference:
        if self.effects == "zero":
            return self.record.inference
        growth = sd_growth(self._random) * (self.effects == "averaged")
        return _with_variances(self.record.inference, self._random, growth)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.inference.estimated)

    def unseen(self, rows: ModelData) -> Flags:
        """(terms, rows): where a fitted effect is wanted, and the row's level has none."""
        if self.effects == "fitted":
            return self._random.unseen(rows.random)
        return np.zeros((len(rows.random), len(rows)), bool)

    def at(self, rows: ModelData, params: Floats | None = None) -> Linear:
        """At the estimates. For a stack of other `params`, the fields have a leading axis."""
        points = self.record.params if params is None else params.T
        eta = (rows.X @ points[self.mean]).T
        log_scale: PerRow = 0.0
        if rows.offset is not None:
            eta += rows.offset
        if self.family.scale_name is not None and rows.scale is not None:
            log_scale = (rows.scale @ points[self.scale]).T
        elif self.family.scale_name is not None:
            log_scale = points[self.p] if points.ndim == 1 else points[self.p, :, None]
        if self.effects == "fitted":
            eta += self._random.mean(rows.random)
        elif self.effects == "averaged":
            return Linear(eta, log_scale, np.sqrt(self._random.spread(rows.random)[0]))
        return Linear(eta, log_scale)

    def distribution(self, rows: ModelData) -> Distribution:
        eta, log_scale, _ = self.at(rows)
        window = kernel_window(self.family, rows.truncation)
        return Distribution(self.family, eta, log_scale, rows.size, window)

    def steps(self, count: int, rng: np.random.Generator) -> Floats:
        """Draws of the parameters from their normal approximation, less the estimates."""
        return rng.standard_normal((count, self.size)) @ self.inference.root

    def changes(self, rows: ModelData, steps: Floats, width: int = 2) -> list[Floats]:
        """What a stack of steps in the parameters adds to each field, (steps, rows or 1)."""
        return [(J @ steps[:, block].T).T for J, block in self._jacobians(rows, width)[0]]

    def gradient(self, rows: ModelData, slopes: Floats) -> Floats:
        """In the parameters, of a sum over rows with `slopes` (width, ..., rows) in `Linear`."""
        shape, slopes = slopes.shape[1:-1], slopes.reshape(len(slopes), -1, len(rows))
        gradient = np.zeros((slopes.shape[1], self.size))
        jacobians, _ = self._jacobians(rows, len(slopes))
        for slope, (J, block) in zip(slopes, jacobians, strict=True):
            by_row = slope if J.shape[0] == len(rows) else slope.sum(axis=-1, keepdims=True)
            gradient[:, block] += by_row @ J
        return gradient.reshape(*shape, -1)

    def error(self, rows: ModelData, slopes: Floats) -> tuple[Spread, Floats]:
        """The error of a function of each row that has `slopes` (width, rows) in `Linear`.

        With it comes the covariance of those fields, (width, width, rows).
        """
        jacobians, conditional = self._jacobians(rows, len(slopes))
        inference, jacobians = self.inference, self._in_basis(jacobians)
        covariance = _covariance(jacobians, inference.sampling)

        def variance(V: Floats) -> Floats:
            of_fields = covariance if V is inference.sampling else _covariance(jacobians, V)
            return np.einsum("in,ijn,jn->n", slopes, of_fields, slopes)

        spread = inference.spread_by(variance)
        if conditional is not None:
            from ..mixed.components import slot_design

            z = slot_design(rows.random)[self._random.layout.slots[:, 0]]
            allowed = conditional + added_variances(self._random) @ z**2
            covariance[0, 0] += conditional
            se = np.sqrt(spread.se**2 + conditional * slopes[0] ** 2)
            t_se = np.sqrt(spread.t_se**2 + allowed * slopes[0] ** 2)
            spread = Spread(se, t_se, np.fmin(spread.df * (t_se / spread.t_se) ** 4, inference.df))
        return spread, covariance

    def variances(self, rows: ModelData) -> tuple[Floats, Floats]:
        """Each row's variances of eta and of log_scale, from the parameters' errors alone."""
        found = _covariance(self._in_basis(self._jacobians(rows, 2)[0]), self.inference.sampling)
        return found[0, 0], found[1, 1]

    def _in_basis(self, jacobians: list[_Jacobian]) -> list[_Jacobian]:
        """In the coordinates of the inference's matrices."""
        if (basis := self.inference.basis) is None:
            return jacobians
        return [_Jacobian(J @ basis[block, block].T, block) for J, block in jacobians]

    def _jacobians(self, rows: ModelData, width: int) -> tuple[list[_Jacobian], Floats | None]:
        """Those of the first fields, and any fitted effects' variance given the parameters."""
        constant = rows.scale is None or self.family.scale_name is None
        scale = np.ones((1, self.scale.stop - self.p)) if constant else rows.scale
        found, conditional = [_Jacobian(rows.X, self.mean), _Jacobian(scale, self.scale)], None
        if self.effects == "fitted":
            _, conditional, slopes = self._random.fitted(rows.random)
            slopes[:, self.mean] += dense(rows.X)
            found[0] = _Jacobian(slopes, slice(None))
        elif width == 3:
            variance, slopes = self._random.spread(rows.random)
            twice_sd = 2 * np.sqrt(np.maximum(variance, 1e-300))
            found.append(_Jacobian(slopes / twice_sd[:, None], slice(None)))
        return found[:width], conditional


def _with_variances(inference: Inference, effects: RandomEffects, growth: Floats) -> Inference:
    """Extended from the coefficients to the random effects' components, raised by `growth`."""
    size, extra, cov = len(inference.estimated), len(growth), effects.cov
    basis, slopes, border = inference.basis, inference.slopes, np.nan_to_num(cov)
    if basis is not None:
        basis = np.pad(basis, (0, extra)) + np.diag(np.arange(len(cov)) >= size)
        border[:, size:] = np.linalg.solve(basis.T, border[:, size:])
        border[size:] = border[:, size:].T
    border[:size, :size] = 0
    raised = np.append(np.ones(size), 1 + growth)
    adjusted = inference.sampling if inference.adjusted is None else inference.adjusted
    return replace(
        inference,
        sampling=border + np.pad(inference.sampling, (0, extra)),
        adjusted=border * np.outer(raised, raised) + np.pad(adjusted, (0, extra)),
        basis=basis,
        slopes=None if slopes is None else np.pad(slopes, [(0, 0), (0, extra), (0, extra)]),
        estimated=np.append(inference.estimated, np.ones(extra, bool)),
        shift=np.append(inference.shift, growth * effects.estimate),
    )


def _covariance(jacobians: list[_Jacobian], V: Floats) -> Floats:
    """That of the fields, (width, width, rows), if the parameters' is V."""
    found = np.empty((len(jacobians), len(jacobians), jacobians[0].design.shape[0]))
    for i, (A, own) in enumerate(jacobians):
        for j, (B, other) in enumerate(jacobians[: i + 1]):
            found[i, j] = found[j, i] = _row_products(A, V[own, other], B)
    return found


def _row_products(A: Design, V: Floats, B: Design) -> Floats:
    """``a V b`` for each row of A and that of B. Either may have one row for all."""
    if isinstance(A, np.ndarray) and (len(A) < B.shape[0] or not isinstance(B, np.ndarray)):
        A, V, B = B, V.T, A
    if not isinstance(B, np.ndarray):
        return sparse_row_products(A, V, B)
    return A @ (V @ B[0]) if len(B) == 1 else np.einsum("ij,ij->i", A @ V, B)
