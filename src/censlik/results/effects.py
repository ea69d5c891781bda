"""Average marginal effects, with delta-method errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from .._arrays import Design, Floats, Indices
from .._blas import one_blas_thread
from ..data import ModelData
from .blocks import by_row, over_blocks
from .distribution import PerRow, pick
from .estimates import check_choice, estimate_frame
from .interpolation import chebyshev_series, weighted_polynomials
from .predict import asked
from .predictor import Predictor
from .quantity import Quantity
from .region import LARGE_SAMPLE, bend, extremes, outline
from .variables import Change, Designs, Variable, array_variables, variable_names

if TYPE_CHECKING:
    import pandas as pd

_FEW_LEVELS = 5  # up to this, a pass for each level is the quicker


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
    effects: dict[str, _Effect] = {}
    for name in _chosen(variables, variable_names(record)):
        effects |= _effects_of(average, name, new)
    table = average.table(list(effects.values()))
    estimates, gradients = table[:, 0], table[:, 1:]
    spread = predictor.inference.spread(gradients)
    result = np.array([estimates, spread.se, *spread.interval(estimates, level)])
    if quantity.on_boundary:
        result[1:] = np.nan
    elif quantity.effect_of_shift != "adds" and record.nobs < LARGE_SAMPLE:
        reaches, each = spread.reach(level), list(effects.values())
        for i in np.flatnonzero(reaches > 0):
            with np.errstate(all="ignore"):
                values = average.on_ellipse(each[i], gradients[i], reaches[i])
            result[2:, i] = extremes(values, estimates[i])
    return estimate_frame(result, list(effects))


class _Difference(NamedTuple):
    """An effect that is the change between two designs, over a `run` in each row."""

    below: Callable[[], Designs]
    above: Callable[[], Designs]
    run: PerRow
    at_estimates: Floats


_Effect: TypeAlias = Change | _Difference


def _effects_of(average: _Average, name: str, new: object) -> dict[str, _Effect]:
    """One variable's effects, by label."""
    record = average.predictor.record
    if record.formula is None:
        positions = np.array(array_variables(record)[name])
        return {name: Change(positions, np.ones(len(positions)))}
    variable = Variable(record, name, new, average.width == 3)
    if variable.levels:
        means, base = average.of_factor(variable), variable.reference()
        reference = cache(partial(variable.designs_with, variable.levels[base]))
        return {
            f"{name}[{level}]": _Difference(
                reference, partial(variable.designs_with, level), 1.0, means[i] - means[base]
            )
            for i, level in enumerate(variable.levels)
            if i != base
        }
    change = variable.slopes()  # which refuses a term that has none
    if not variable.has_random_slope:
        return {name: change}
    start, stop = variable.around()
    below, above = (partial(variable.designs_with, values) for values in (start, stop))
    at_estimates = average.difference(below(), above(), stop - start)
    return {name: _Difference(below, above, stop - start, at_estimates)}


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


class _Average:
    """Weighted means over rows, each returned as its value followed by its gradient."""

    def __init__(self, predictor: Predictor, rows: ModelData, quantity: Quantity) -> None:
        self.predictor, self.rows, self.quantity = predictor, rows, quantity
        self.n, self.width, self.threads = len(rows), quantity.width, predictor.threads
        weights = rows.weights
        self.weights = np.full(self.n, 1 / self.n) if weights is None else weights / weights.sum()
        # Which field of the predictor each coefficient is part of, (width, coefficients).
        params = predictor.record.params
        self.members = np.zeros((self.width, len(params)), bool)
        for members, block in zip(self.members, (predictor.mean, predictor.scale), strict=False):
            members[block] = True
        self.gains = np.where(self.members, params, 0)  # for a unit of each one's column

    def table(self, effects: list[_Effect]) -> Floats:
        """Each effect at the estimates."""
        changes = [effect for effect in effects if isinstance(effect, Change)]
        slopes = iter(self.slopes(changes) if changes else ())
        return np.array(
            [next(slopes) if isinstance(e, Change) else e.at_estimates for e in effects]
        )

    def on_ellipse(self, effect: _Effect, gradient: Floats, reach: float) -> Floats:
        """An effect's values on the ellipse that takes its linear part `reach` each way."""
        if isinstance(effect, Change):
            return self._at_steps(self.rows, self._steps(self.rows, gradient, reach), effect)
        below, above = self._rows_with(effect.below()), self._rows_with(effect.above())
        steps = self._steps(above, gradient, reach)
        return self._at_steps(above, steps, effect) - self._at_steps(below, steps, effect)

    def _steps(self, rows: ModelData, gradient: Floats, reach: float) -> Floats:
        """From the estimates to the ellipse, along the gradient and the mean of each field."""
        predictor, root = self.predictor, self.predictor.inference.root
        of_fields = predictor.gradient(rows, np.eye(self.width)[..., None] * self.weights)
        directions = np.vstack([gradient, of_fields[of_fields.any(axis=1)][::-1]])
        axes, lengths = np.linalg.qr(root @ directions.T)
        steps = outline(axes.shape[1]) @ axes.T @ root * (reach / abs(lengths[0, 0]))
        of_mean, of_scale = bend(self.quantity, steps @ of_fields[1:2].T)
        steps[:, predictor.mean] *= of_mean
        steps[:, predictor.scale] *= of_scale
        return steps + predictor.inference.shift

    def _at_steps(self, rows: ModelData, steps: Floats, effect: _Effect) -> Floats:
        """After each step: the mean slope, or one side of a difference."""
        predictor, params = self.predictor, self.predictor.record.params

        def block(part: slice) -> Floats:
            some, weights = rows.take(part), self.weights[part]
            stacks = [*map(np.add, predictor.at(some), predictor.changes(some, steps, self.width))]
            if isinstance(effect, _Difference):
                return self.quantity.take(part).at_each(stacks) @ (weights / pick(effect.run, part))
            quantity, at = self.quantity.take(part).tiled(stacks)
            slopes = quantity.slopes(at)[1].reshape(self.width, len(steps), -1) * weights
            positions, values = effect
            if values.ndim == 1:
                totals = slopes.sum(axis=2, keepdims=True) * values
            else:
                totals = np.array([field @ values[part] for field in slopes])
            moved = params[positions] + steps[:, positions]
            return (self._by_coefficient(positions, totals) * moved).sum(axis=1)

        return np.sum(over_blocks(self.n, block, self.threads, len(steps)), axis=0)

    def _by_coefficient(self, positions: Indices, by_field: Floats) -> Floats:
        """From (width, ..., positions), each coefficient's entry in its own field."""
        return (np.moveaxis(by_field, 0, -2) * self.members[:, positions]).sum(axis=-2)

    def of_factor(self, variable: Variable) -> Floats:
        """The mean at each level, by the quickest way that the factor's terms allow."""
        with one_blas_thread():
            if variable.alone:
                return self._at_levels(variable.positions, variable.level_rows)
            if len(variable.levels or ()) > _FEW_LEVELS and (blend := variable.blend()):
                return self._at_blends(variable.positions, *blend)
            return np.array([self._with(designs) for designs in variable.at_levels()])

    def difference(self, below: Designs, above: Designs, run: PerRow) -> Floats:
        """The mean slope between two designs that lie `run` apart in each row."""
        return self._with(above, 1 / run) - self._with(below, 1 / run)

    def _rows_with(self, designs: Designs) -> ModelData:
        scale = None if self.rows.scale is None else designs.scale
        return replace(
            self.rows, X=designs.X, scale=scale, random=designs.random or self.rows.random
        )

    def _with(self, designs: Designs, multiples: PerRow = 1.0) -> Floats:
        """The mean with other designs."""
        rows, weights = self._rows_with(designs), self.weights * multiples

        def block(part: slice) -> Floats:
            some = rows.take(part)
            value, slopes = self.quantity.take(part).slopes(self.predictor.at(some))
            gradient = self.predictor.gradient(some, slopes * weights[part])
            return np.append(value @ weights[part], gradient)

        return np.sum(over_blocks(self.n, block, self.threads), axis=0)

    def _without(self, positions: Indices) -> Floats:
        """Each row's predictor less those columns, (width, rows)."""
        params = self.predictor.record.params.copy()
        params[positions] = 0

        def block(part: slice) -> Sequence[Floats]:
            return np.broadcast_arrays(
                *self.predictor.at(self.rows.take(part), params)[: self.width]
            )

        return by_row(self.n, self.width, block, self.threads)

    def _at_blends(self, positions: Indices, shares: Floats, columns: Design) -> Floats:
        """For a factor in interactions, from `Variable.blend`."""
        m = shares.shape[1]
        shifts = (columns @ self.gains[:, positions].T).reshape(-1, m, self.width)
        means, totals = self._shifted(self._without(positions), shares, shifts)
        for i, mean in enumerate(means):
            by_field = totals[i] @ columns[i * m : (i + 1) * m]
            mean[1 + positions] = self._by_coefficient(positions, by_field)
        return means

    def _shifted(self, bases: Floats, shares: Floats, shifts: Floats) -> tuple[Floats, Floats]:
        """The means with `shares` of each level's `shifts` added, and their slopes in those."""

        def block(part: slice) -> tuple[Floats, Floats]:
            some, quantity = self.rows.take(part), self.quantity.take(part)
            weights, means, totals = self.weights[part], [], []
            for shift in shifts:
                value, slopes = quantity.slopes(bases[:, part] + np.dot(shift.T, shares[part].T))
                slopes = slopes * weights
                means.append(np.append(value @ weights, self.predictor.gradient(some, slopes)))
                totals.append(slopes @ shares[part])
            return np.array(means), np.array(totals)

        means, totals = zip(*over_blocks(self.n, block, self.threads), strict=True)
        return np.sum(means, axis=0), np.sum(totals, axis=0)

    def _at_levels(self, positions: Indices, values: Floats) -> Floats:
        """For a factor in no interaction, whose columns hold one row of `values` at each level."""
        bases, shifts = self._without(positions), values @ self.gains[:, positions].T
        # If a level only adds to the quantity, or multiplies it, one pass serves for all levels.
        effect = None if shifts[:, 1:].any() else self.quantity.effect_of_shift
        evaluated, means = shifts[:1] if effect else shifts, None
        if len(evaluated) > _FEW_LEVELS:
            means = self._interpolated(positions, shifts, bases)
        if means is None:
            means, totals = self._shifted(bases, np.ones((self.n, 1)), evaluated[:, None])
            means[:, 1 + positions] = self._by_coefficient(positions, totals.swapaxes(0, 1))
        gaps = shifts[:, 0] - shifts[0, 0]
        if effect == "multiplies":
            means = means * np.exp(gaps)[:, None]
        elif effect == "adds":
            means = means.repeat(len(gaps), axis=0)
            means[:, 0] += gaps
        means[:, 1 + positions] *= values
        return means

    def _interpolated(self, positions: Indices, shifts: Floats, bases: Floats) -> Floats | None:
        """All levels in one pass, if the rows differ in eta alone.

        Each level's quantity is then a series in eta, whose terms' means all levels share.
        """
        quantity, weights, eta, size = self.quantity, self.weights, bases[0], self.quantity.size
        if size is not None and quantity.family.link == "log":
            with np.errstate(divide="ignore"):
                eta, size = eta + np.log(size), None
        elif size is not None and quantity.kind in ("latent_mean", "probability"):
            weights, size = weights * size if quantity.kind == "latent_mean" else weights, None
        alike = all(
            np.all(x == np.ravel(x)[0]) for x in (*quantity.ends, 0.0 if size is None else size)
        )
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
            """Each polynomial's weighted sum, and its products with each field's Jacobian."""
            terms = weighted_polynomials(
                (eta[part] - middle) / (reach or 1), weights[part], series.shape[-1]
            )
            some, slopes = self.rows.take(part), np.zeros((self.width, *terms.shape))
            sums = [terms.sum(axis=1, keepdims=True)]
            for field in range(self.width):
                slopes[field - 1], slopes[field] = 0, terms
                sums.append(self.predictor.gradient(some, slopes))
            return np.hstack(sums)

        sums = np.sum(over_blocks(self.n, block, self.threads), axis=0)
        totals, gradients = (
            sums[:, 0],
            sums[:, 1:].reshape(len(sums), self.width, -1).swapaxes(0, 1),
        )
        means = np.column_stack([series[0] @ totals, (series[1:] @ gradients).sum(axis=0)])
        means[:, 1 + positions] = self._by_coefficient(positions, (series[1:] @ totals)[..., None])
        return means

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
                result[1 + positions] += self._by_coefficient(positions, direct)
            return out

        return np.sum(over_blocks(self.n, block, self.threads), axis=0)
