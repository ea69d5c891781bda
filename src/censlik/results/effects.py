"""Average marginal effects, with delta-method errors."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Floats
from .._blas import one_blas_thread
from .blocks import by_row, over_blocks
from .cases import Cases
from .estimates import Estimate, check_choice, estimate_frame
from .interpolation import chebyshev_series, weighted_polynomials
from .predict import Quantity
from .variables import Change, Variable, array_variables, variable_names

if TYPE_CHECKING:
    from .fit import Fit

_STEP = 1e-7  # of eta, in sigmas for a continuous family, and of log_scale
_FEW_LEVELS = 5  # up to this, a pass for each level is the quicker


def marginal_effects(
    fit: Fit, new: Any, kind: str, variables: Any, level: float, options: dict[str, Any]
) -> Any:
    quantity = Quantity.asked(fit, new, kind, options)
    if not len(quantity.cases):
        raise ValueError("The new data have no rows to average over.")
    average = _Average(fit, quantity, new is None)
    known = variable_names(fit)
    if not known:
        raise ValueError("The model has no variables, so there are no marginal effects.")
    names = known if variables is None else [variables] if isinstance(variables, str) else variables
    if not (names := list(names)):
        raise ValueError("variables is empty. Name some, or leave it out to have them all.")
    for name in names if variables is not None else ():
        check_choice("Each of variables", name, known)
    order: list[str] = []
    found: dict[str, Floats] = {}
    slopes: list[Change] = []
    columns = {} if fit.encoder else array_variables(fit)
    for name in names:
        variable = fit.encoder and Variable(fit, name, new)
        if variable and variable.levels:
            means, base = average.of_factor(variable), variable.reference()
            labels = [f"{name}[{level}]" for i, level in enumerate(variable.levels) if i != base]
            found.update(zip(labels, np.delete(means, base, axis=0) - means[base], strict=True))
            order += labels
            continue
        at = np.array(columns.get(name, ()))
        slopes.append(variable.slopes() if variable else Change(name, at, np.ones(len(at))))
        order.append(name)
    if slopes:
        found.update(zip((change.label for change in slopes), average.slopes(slopes), strict=True))
    table = np.array([found[label] for label in order])
    se = fit.predictors.se(table[:, 1 : 1 + len(fit.predictors.theta)])
    if quantity.on_boundary:
        se[:] = np.nan
    return estimate_frame(np.array(Estimate.wald(table[:, 0], se, level)), order)


class _Average:
    """Weighted means over rows, each returned as its value followed by its gradient."""

    def __init__(self, fit: Fit, quantity: Quantity, fitted: bool) -> None:
        self.fit, self.quantity, self.n = fit, quantity, len(quantity.cases)
        self.p, self.size = fit._data.shape[0], len(fit.names)
        weights = fit.model.weights if fitted else None
        self.weights = np.full(self.n, 1 / self.n) if weights is None else weights / weights.sum()
        # What each coefficient adds to eta, and to log_scale, for a unit of its column.
        self.gains, params = np.zeros((2, self.size)), fit.predictors.params
        self.gains[0, : self.p], self.gains[1, self.p : len(params)] = np.split(params, [self.p])
        self.both = quantity.uses_scale
        self.gains = self.gains[: 1 + self.both]

    def _gradient(self, cases: Cases, slopes: Floats) -> Floats:
        """From weighted slopes in eta and log_scale, (1 or 2, ..., rows), to coefficients."""
        gradient = np.zeros((*slopes.shape[1:-1], self.size))
        gradient[..., : self.p] = slopes[0] @ cases.X
        if self.both:
            scale = np.ones((len(cases), 1)) if cases.scale is None else cases.scale
            gradient[..., self.p :] = slopes[1] @ scale
        return gradient

    def _through(self, positions: Any, totals: Floats) -> Floats:
        """Of totals against eta's and log_scale's slopes, that which each position belongs to."""
        return np.where(positions < self.p, totals[0], totals[-1] if self.both else 0)

    def of_factor(self, variable: Variable) -> Floats:
        """The mean at each level, by the quickest way that the factor's terms allow."""
        with one_blas_thread():
            if variable.alone:
                return self.at_levels(variable.positions, variable.level_rows)
            if len(variable.levels or ()) > _FEW_LEVELS and (blend := variable.blend()):
                return self.at_blends(variable.positions, *blend)
            return np.array([self.at_level(*designs) for designs in variable.at_levels()])

    def at_level(self, X: Any, scale: Any) -> Floats:
        cases = self.quantity.cases
        cases = replace(cases, X=X, scale=cases.scale if scale is None else scale)
        quantity = replace(self.quantity, cases=cases)

        def block(rows: slice) -> Floats:
            part, weights = quantity.take(rows), self.weights[rows]
            found = part(*self.fit.predictors.at(part.cases), slopes=True)
            gradient = self._gradient(part.cases, found.slope * weights)
            return np.append(found.value @ weights, gradient)

        return np.sum(over_blocks(self.fit, self.n, block), axis=0)

    def _without(self, positions: Any) -> tuple[Floats, Floats]:
        """Each row's eta and log_scale less those columns, and what a unit of each would add."""
        own = np.zeros_like(self.gains)
        own[:, positions] = self.gains[:, positions]

        def block(rows: slice) -> tuple[Floats, Any]:
            cases = self.quantity.cases.take(rows)
            eta, log_scale = self.fit.predictors.at(cases)
            if own[1:].any() and cases.scale is not None:
                log_scale = log_scale - cases.scale @ own[1, self.p :]
            return eta - cases.X @ own[0, : self.p], log_scale if self.both else 0.0

        return by_row(self.fit, self.n, 2, block), own[:, positions]

    def at_blends(self, positions: Any, shares: Floats, columns: Any) -> Floats:
        """For a factor in interactions, from `Variable.blend`."""
        bases, gains = self._without(positions)
        m = shares.shape[1]
        means, totals = self._shifted(bases, shares, (columns @ gains.T).reshape(-1, m, len(gains)))
        for i, mean in enumerate(means):
            mean[1 + positions] = self._through(positions, totals[i] @ columns[i * m : (i + 1) * m])
        return means

    def _shifted(self, bases: Floats, shares: Floats, shifts: Floats) -> tuple[Floats, Floats]:
        """The means with `shares` of each level's `shifts` added, and their slopes in those."""

        def block(rows: slice) -> tuple[Floats, Floats]:
            part, weights, means, totals = self.quantity.take(rows), self.weights[rows], [], []
            for shift in shifts:
                moved = bases[: len(shift.T), rows] + np.dot(shift.T, shares[rows].T)
                found = part(moved[0], moved[-1], slopes=True)
                slopes = found.slope * weights
                means.append(np.append(found.value @ weights, self._gradient(part.cases, slopes)))
                totals.append(slopes @ shares[rows])
            return np.array(means), np.array(totals)

        means, totals = zip(*over_blocks(self.fit, self.n, block), strict=True)
        return np.sum(means, axis=0), np.sum(totals, axis=0)

    def at_levels(self, positions: Any, values: Floats) -> Floats:
        """For a factor in no interaction, whose columns hold one row of `values` at each level."""
        bases, gains = self._without(positions)
        shifts = values @ gains.T
        # If a level only adds to the quantity, or multiplies it, one pass serves for all levels.
        effect = None if gains[1:].any() else self.quantity.effect_of_shift
        evaluated, means = shifts[:1] if effect else shifts, None
        if len(evaluated) > _FEW_LEVELS:
            means = self._interpolated(positions, shifts, *bases)
        if means is None:
            means, totals = self._shifted(bases, np.ones((self.n, 1)), evaluated[:, None])
            means[:, 1 + positions] = self._through(positions, totals.swapaxes(0, 1))
        gaps = shifts[:, 0] - shifts[0, 0]
        if effect == "multiplies":
            means = means * np.exp(gaps)[:, None]
        elif effect == "adds":
            means = means.repeat(len(gaps), axis=0)
            means[:, 0] += gaps
        means[:, 1 + positions] *= values
        return means

    def _interpolated(
        self, positions: Any, shifts: Floats, eta: Floats, log_scale: Floats
    ) -> Floats | None:
        """All levels in one pass, if the rows differ in eta alone.

        Each level's quantity is then a series in eta, whose terms' means all levels share.
        """
        quantity, weights = self.quantity, self.weights
        cases, size = quantity.cases, quantity.cases.size
        if size is not None and quantity.family.link == "log":
            with np.errstate(divide="ignore"):
                eta, size = eta + np.log(size), None
        elif size is not None and quantity.kind in ("latent_mean", "probability"):
            weights, size = weights * size if quantity.kind == "latent_mean" else weights, None
        rule = quantity.limits
        others = [size, rule.floor, rule.ceiling, *(rule.hidden or ()), *(cases.window or ())]
        alike = all((x == x[0]).all() for x in others if np.ndim(x)) and np.ptp(log_scale) < 1e-13
        if not (alike and np.isfinite(eta).all()):
            return None
        middle, reach = (eta.max() + eta.min()) / 2, np.ptp(eta) / 2
        bare = replace(cases.undesigned(), size=size)

        def at_nodes(nodes: Floats) -> Floats:
            moved = np.repeat(shifts, len(nodes), axis=0)
            points = moved[:, 0] + np.tile(middle + reach * nodes, len(shifts))
            part = replace(quantity, cases=bare).take(np.zeros(len(points), int))
            found = part(points, log_scale[0] + moved[:, -1], slopes=True)
            slopes = np.broadcast_to(found.slope, (1 + self.both, len(points)))
            return np.vstack([found.value, slopes]).reshape(-1, len(shifts), len(nodes))

        with np.errstate(all="ignore"):
            series = chebyshev_series(at_nodes, self.n / 4)
        if series is None:
            return None

        def block(rows: slice) -> Floats:
            x = (eta[rows] - middle) / (reach or 1)
            terms = weighted_polynomials(x, weights[rows], series.shape[-1])
            sums = self._gradient(cases.take(rows), np.broadcast_to(terms, (2, *terms.shape)))
            return np.column_stack([terms.sum(axis=1), sums])

        moments = np.sum(over_blocks(self.fit, self.n, block), axis=0)
        moments[:, 1 + positions] = moments[:, :1]
        source = np.r_[0, np.where(np.arange(self.size) < self.p, 1, 1 + self.both)]
        return np.choose(source, series @ moments)

    def slopes(self, changes: list[Change]) -> Floats:
        def block(rows: slice) -> Floats:
            part, weights = self.quantity.take(rows), self.weights[rows]
            eta, log_scale = self.fit.predictors.at(part.cases)
            slope = part(eta, log_scale, slopes=True).slope
            # Only the errors need second derivatives, so differences will do for those.
            unit = 1.0 if self.fit.family.counts else np.exp(log_scale)
            ahead = eta + np.maximum(_STEP * unit, 1e-13 * np.abs(eta))
            bends = [
                (part(ahead, log_scale, slopes=True).slope - slope) * (weights / (ahead - eta))
            ]
            if self.both:
                further = part(eta, log_scale + _STEP, slopes=True).slope
                bends.append((further - slope) * (weights / _STEP))
            first, second = slope * weights, np.array(bends)
            totals, gradients = first.sum(axis=1), self._gradient(part.cases, second)
            out = np.zeros((len(changes), 1 + self.size))
            for result, (_, positions, values) in zip(out, changes, strict=True):
                if values.ndim == 1:
                    rates, direct = self.gains[:, positions] @ values, totals[:, None] * values
                    result[0], result[1:] = rates @ totals, rates @ gradients
                else:
                    rates, direct = self.gains[:, positions] @ values[rows].T, first @ values[rows]
                    result[0] = (rates * first).sum()
                    result[1:] = self._gradient(part.cases, (second * rates).sum(axis=1))
                result[1 + positions] += self._through(positions, direct)
            return out

        return np.sum(over_blocks(self.fit, self.n, block), axis=0)
