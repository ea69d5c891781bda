"""Average marginal effects, with delta-method errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._arrays import Floats, Indices
from .._blas import one_blas_thread
from ..data import ModelData
from .blocks import by_row, over_blocks
from .distribution import PerRow
from .estimates import check_choice, estimate_frame
from .interpolation import chebyshev_series, weighted_polynomials
from .predict import asked
from .predictor import Predictor
from .quantity import Quantity
from .region import LARGE_SAMPLE, ellipse_steps, extremes
from .variables import Change, Variable, array_variables, variable_names

if TYPE_CHECKING:
    import pandas as pd

_FEW_LEVELS = 5  # up to this, a pass for each level is the quicker


class _Difference(NamedTuple):
    """An effect that is the change between two sets of rows, which are built only if needed."""

    below: Callable[[], ModelData]
    above: Callable[[], ModelData]
    run: PerRow  # how far apart they are
    at_estimates: Floats


def marginal_effects(
    predictor: Predictor,
    new: object,
    kind: str,
    variables: str | Iterable[str] | None,
    level: float,
    options: Mapping[str, object],
) -> pd.DataFrame:
    record = predictor.record
    if predictor.effects == "fitted":
        raise ValueError(
            'Marginal effects are not available with effects="fitted". Use "averaged" for the '
            'population of groups, or "zero" for a typical one.'
        )
    rows, quantity = asked(predictor, new, kind, options)
    if not len(rows):
        raise ValueError("The new data have no rows to average over.")
    average = _Average(predictor, rows, quantity)
    names = _chosen(variables, variable_names(record, quantity.width == 3))
    effects: dict[str, Change | _Difference] = {}
    if record.formula is None:
        columns = array_variables(record)
        effects |= {name: Change.of_columns(columns[name]) for name in names}
    for name in names if record.formula else ():
        effects |= _effects_of(average, Variable(record, rows, name, new, quantity.width == 3))
    each = list(effects.values())
    slopes = iter(average.slopes([effect for effect in each if isinstance(effect, Change)]))
    table = np.array([next(slopes) if isinstance(e, Change) else e.at_estimates for e in each])
    estimates, gradients = table[:, 0], table[:, 1:]
    spread = predictor.inference.spread(gradients)
    result = np.array([estimates, spread.se, *spread.interval(estimates, level)])
    if quantity.on_boundary:
        result[1:] = np.nan
    elif quantity.effect_of_shift != "adds" and record.nobs < LARGE_SAMPLE:
        reaches = spread.reach(level)
        for i in np.flatnonzero(reaches > 0):
            with np.errstate(all="ignore"):
                values = average.on_ellipse(each[i], gradients[i], reaches[i])
            result[2:, i] = extremes(values, estimates[i])
    return estimate_frame(result, list(effects))


def _chosen(variables: str | Iterable[str] | None, known: list[str]) -> list[str]:
    if not known:
        raise ValueError("The model has no variables, so there are no marginal effects.")
    if variables is None:
        return known
    names = [variables] if isinstance(variables, str) else list(variables)
    if not names:
        raise ValueError("variables is empty. Name some, or leave it out to have them all.")
    for name in names:
        check_choice("Each of variables", name, known)
    return names


def _effects_of(average: _Average, variable: Variable) -> Mapping[str, Change | _Difference]:
    """Those of one variable of a formula, by label."""
    name, rows_at = variable.name, variable.rows_at
    if variable.levels:
        with one_blas_thread():
            means, base = average.at_levels(variable), variable.reference()
        reference = cache(partial(rows_at, variable.levels[base]))
        return {
            f"{name}[{level}]": _Difference(reference, partial(rows_at, level), 1.0, change)
            for i, (level, change) in enumerate(
                zip(variable.levels, means - means[base], strict=True)
            )
            if i != base
        }
    change = variable.slopes()  # which refuses a term that has none
    if not variable.has_random_slope:
        return {name: change}
    start, stop = variable.around()
    below, above, run = partial(rows_at, start), partial(rows_at, stop), stop - start
    slope = average.mean(above(), run) - average.mean(below(), run)
    return {name: _Difference(below, above, run, slope)}


class _Average:
    """Weighted means of a quantity over rows. Each is a vector: its value, then its gradient."""

    def __init__(self, predictor: Predictor, rows: ModelData, quantity: Quantity) -> None:
        self.predictor, self.rows, self.quantity = predictor, rows, quantity
        self.n, self.width, self.params = len(rows), quantity.width, predictor.record.params
        weights = rows.weights
        self.weights = np.full(self.n, 1 / self.n) if weights is None else weights / weights.sum()
        # Which field of the predictor each coefficient is part of, (width, coefficients).
        self.members = np.zeros((self.width, len(self.params)), bool)
        for members, block in zip(self.members, (predictor.mean, predictor.scale), strict=False):
            members[block] = True
        self.gains = np.where(self.members, self.params, 0)  # for a unit of each one's column

    def _total(self, block: Callable[[slice], Floats], copies: int = 1) -> Floats:
        return np.sum(over_blocks(self.n, block, self.predictor.threads, copies), axis=0)

    def _own_field(self, positions: Indices, by_field: Floats) -> Floats:
        """From (width, positions), each coefficient's entry in its own field."""
        return (by_field * self.members[:, positions]).sum(axis=0)

    def mean(self, rows: ModelData, run: PerRow = 1.0) -> Floats:
        """With the designs of other `rows`, and each row's value divided by its `run`."""
        weights = self.weights / run

        def block(part: slice) -> Floats:
            some = rows.take(part)
            value, slopes = self.quantity.take(part).slopes(self.predictor.at(some))
            gradient = self.predictor.gradient(some, slopes * weights[part])
            return np.append(value @ weights[part], gradient)

        return self._total(block)

    def slopes(self, changes: list[Change]) -> Floats:
        """The mean slope in each of several numbers, from one pass."""

        def block(part: slice) -> Floats:
            some, weights = self.rows.take(part), self.weights[part]
            first, second = self.quantity.take(part).curvatures(self.predictor.at(some))
            first, second = first * weights, second * weights
            totals, gradients = first.sum(axis=1), self.predictor.gradient(some, second)
            out = np.zeros((len(changes), 1 + self.predictor.size))
            for result, (positions, values) in zip(out, changes, strict=True):
                if values.ndim == 1:
                    rates, direct = self.gains[:, positions] @ values, totals[:, None] * values
                    result[0], result[1:] = rates @ totals, rates @ gradients
                else:
                    rates, direct = self.gains[:, positions] @ values[part].T, first @ values[part]
                    result[0] = (rates * first).sum()
                    result[1:] = self.predictor.gradient(some, (second * rates).sum(axis=1))
                result[1 + positions] += self._own_field(positions, direct)
            return out

        return self._total(block) if changes else np.zeros(0)

    def on_ellipse(self, effect: Change | _Difference, gradient: Floats, reach: float) -> Floats:
        """An effect's values on the ellipse that takes its linear part `reach` each way."""
        predictor, width = self.predictor, self.width
        rows = self.rows if isinstance(effect, Change) else effect.above()
        of_fields = predictor.gradient(rows, np.eye(width)[..., None] * self.weights)
        steps = ellipse_steps(predictor, self.quantity, gradient, of_fields, reach)

        def moved(rows: ModelData, part: slice) -> list[Floats]:
            some = rows.take(part)
            return [*map(np.add, predictor.at(some), predictor.changes(some, steps, width))]

        def slope(change: Change, part: slice) -> Floats:
            quantity, at = self.quantity.take(part).tiled(moved(rows, part))
            slopes = quantity.slopes(at)[1].reshape(width * len(steps), -1) * self.weights[part]
            positions, values = change
            direct = slopes.sum(1)[:, None] * values if values.ndim == 1 else slopes @ values[part]
            gains = (
                self.gains[:, None, positions]
                + self.members[:, None, positions] * steps[:, positions]
            )
            return (direct.reshape(gains.shape) * gains).sum(axis=(0, 2))

        def difference(below: ModelData, weights: Floats, part: slice) -> Floats:
            at_each = self.quantity.take(part).at_each
            return (at_each(moved(rows, part)) - at_each(moved(below, part))) @ weights[part]

        if isinstance(effect, Change):
            return self._total(partial(slope, effect), len(steps))
        return self._total(
            partial(difference, effect.below(), self.weights / effect.run), len(steps)
        )

    def at_levels(self, variable: Variable) -> Floats:
        """The mean at each level of a factor, with no design for each if its terms allow."""
        blend = variable.blend() if variable.alone or len(variable.levels) > _FEW_LEVELS else None
        if blend is None:
            return np.array([self.mean(variable.rows_at(level)) for level in variable.levels])
        positions, (shares, columns), m = variable.positions, blend, blend[0].shape[1]
        shifts = (columns @ self.gains[:, positions].T).reshape(-1, m, self.width)
        others = self.params.copy()
        others[positions] = 0

        def base(part: slice) -> tuple[Floats, ...]:
            at = self.predictor.at(self.rows.take(part), others)
            return tuple(np.broadcast_arrays(*at[: self.width]))

        bases = by_row(self.n, self.width, base, self.predictor.threads)
        found = self._in_one_pass(bases, shares, shifts) if variable.alone else None
        means, by_shift = found or self._shifted(bases, shares, shifts)
        for i, mean in enumerate(means):
            mean[1 + positions] = self._own_field(
                positions, by_shift[i] @ columns[i * m : (i + 1) * m]
            )
        return means

    def _shifted(self, bases: Floats, shares: Floats, shifts: Floats) -> tuple[Floats, Floats]:
        """The means with `shares` of each level's `shifts` added, and their slopes in those."""

        def block(part: slice) -> Floats:
            some, quantity = self.rows.take(part), self.quantity.take(part)
            weights, sums = self.weights[part], []
            for shift in shifts:
                value, slopes = quantity.slopes(bases[:, part] + np.dot(shift.T, shares[part].T))
                slopes = slopes * weights
                gradient, by_shift = self.predictor.gradient(some, slopes), slopes @ shares[part]
                sums.append(np.concatenate([[value @ weights], gradient, by_shift.ravel()]))
            return np.array(sums)

        means, by_shift = np.hsplit(self._total(block), [1 + self.predictor.size])
        return means, by_shift.reshape(len(shifts), self.width, -1)

    def _in_one_pass(
        self, bases: Floats, shares: Floats, shifts: Floats
    ) -> tuple[Floats, Floats] | None:
        """As `_shifted`, for a factor in no interaction. None if each level needs its own pass."""
        effect = None if shifts[..., 1:].any() else self.quantity.effect_of_shift
        if effect is None:
            return self._interpolated(bases, shifts[:, 0]) if len(shifts) > _FEW_LEVELS else None
        means, by_shift = self._shifted(bases, shares, shifts[:1])
        gaps = shifts[:, :, 0] - shifts[0, 0, 0]
        ratios = np.exp(gaps) if effect == "multiplies" else np.ones_like(gaps)
        means = means * ratios
        means[:, :1] += gaps * (effect == "adds")
        return means, by_shift * ratios[..., None]

    def _interpolated(self, bases: Floats, shifts: Floats) -> tuple[Floats, Floats] | None:
        """If the rows differ in eta alone, each level's quantity is a Chebyshev series in eta.

        One pass then finds the means of the polynomials, which all levels share.
        """
        quantity, weights, eta, size = self.quantity, self.weights, bases[0], self.quantity.size
        if size is not None and quantity.family.link == "log":
            with np.errstate(divide="ignore"):
                eta, size = eta + np.log(size), None
        elif size is not None and quantity.kind in ("latent_mean", "probability"):
            weights, size = weights * size if quantity.kind == "latent_mean" else weights, None
        alike = all(np.all(x == np.ravel(x)[0]) for x in (*quantity.ends, size) if x is not None)
        if not (alike and (np.ptp(bases[1:], axis=1) < 1e-13).all() and np.isfinite(eta).all()):
            return None
        middle, reach = (eta.max() + eta.min()) / 2, np.ptp(eta) / 2

        def at_nodes(nodes: Floats) -> Floats:
            points = np.repeat(shifts + np.r_[middle, bases[1:, 0]], len(nodes), axis=0).T.copy()
            points[0] += np.tile(reach * nodes, len(shifts))
            first_row = replace(quantity, size=size).take(np.zeros(points.shape[1], int))
            return np.vstack(first_row.slopes(points)).reshape(-1, len(shifts), len(nodes))

        with np.errstate(all="ignore"):
            series = chebyshev_series(at_nodes, self.n / 4)
        if series is None:
            return None

        def block(part: slice) -> Floats:
            """By field, each polynomial's weighted sum, and its product with the Jacobian."""
            x = (eta[part] - middle) / (reach or 1)
            terms = weighted_polynomials(x, weights[part], series.shape[-1])
            by_field = np.eye(self.width)[..., None, None] * terms
            gradients = self.predictor.gradient(self.rows.take(part), by_field)
            return np.insert(gradients, 0, terms.sum(axis=1), axis=2)

        sums = self._total(block, self.width**2)
        totals, gradients = series @ sums[0, :, 0], (series[1:] @ sums[..., 1:]).sum(axis=0)
        return np.column_stack([totals[0], gradients]), totals[1:].T[..., None]
