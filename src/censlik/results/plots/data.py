"""The data, with what censoring hid, and the lines that the censored and naive fits draw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from ..._arrays import Floats, dense
from ...data import ModelData, RandomTerm
from ..distribution import Distribution
from ..estimates import check_choice
from ..naive import METHODS, compare_naive
from ..predict import with_interval
from ..predictor import Predictor
from ..quantity import Quantity
from ..record import Record
from ..text import in_reading_order
from ..variables import array_variables, variable_names
from .canvas import BLUE, GREEN, GREY, ORANGE, RED, axes, legend_below, plain, whole_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.markers import MarkerStyle

_MOST_POINTS = 1500
_LABELS_AN_INCH = 11
_WIDEST_LINEAR = 8  # the greatest rate over the median one
_ARROW = 0.05  # of the Axes' height
_NAIVE_STYLES = {
    "drop": (GREEN, "-.", "s"),
    "limit": (ORANGE, "--", "D"),
    "midpoint": ("k", "--", "_"),
}


class Axis(NamedTuple):
    """Where the rows lie along it, and a design for each point of a grid."""

    name: str
    x: Floats
    grid: Floats
    X: Floats
    levels: Sequence[object] | None = None
    random: tuple[RandomTerm, ...] = ()  # at each point, if the axis is a random term's


def plot_data(record: Record, term: str | int | None, per: float | None, ax: Axes | None) -> Axes:
    rows, family = record.rows("The plot"), record.family
    axis, (sizes, unit, label) = _axis(record, rows, term), _units(rows, per)
    used = np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)
    ax, rng = axes(ax), np.random.default_rng(0)
    shown = rng.choice(used, _MOST_POINTS, replace=False) if len(used) > _MOST_POINTS else used
    x = axis.x[shown] + (0 if axis.levels is None else rng.uniform(-0.25, 0.25, len(shown)))
    if family.logged:
        ax.set_yscale("log")
    offset = 0.0 if rows.offset is None or family.link == "log" else float(rows.offset.mean())
    _draw_lines(ax, record, rows, axis, offset, unit)
    points, divisors = rows.take(shown), sizes[shown] / unit
    _draw_rows(ax, points, x, divisors)
    if np.ptp(sizes) > 0:
        _scale_rates(ax, np.ravel(points.bounds / divisors))
    elif record.facts.limits is not None:
        for i, (_, limit) in enumerate(record.facts.limits.tails()):
            height = float(family.from_kernel_scale(limit)) * unit / sizes[0]
            ax.axhline(height, label=None if i else "threshold", color=GREY, ls=":", lw=1)

    response = plain(record.formula.response or "response") if record.formula else "response"
    ax.set(xlabel=plain(axis.name), ylabel=response + label)
    _label_axis(ax, axis)
    remarks = [f"{len(shown):,} of {len(used):,} rows"] if len(used) > len(shown) else []
    if len(variable_names(record)) > 1:
        remarks.append("fits hold the other variables at typical values")
    if len(record.terms) > bool(axis.random):
        remarks.append("other random effects at 0" if axis.random else "random effects at 0")
    ax.set_title("; ".join(remarks), loc="right", fontsize="small", color=GREY)
    legend_below(ax)
    return ax


def _units(rows: ModelData, per: float | None) -> tuple[Floats, float, str]:
    """Each row's N, the N that counts are shown for, so that one line serves all, and its name."""
    family, sizes = rows.family, np.ones(len(rows))
    if family.counts and rows.size is not None:
        sizes = np.maximum(rows.size, 1e-300)
    if family.link == "log" and rows.offset is not None:
        sizes = sizes * np.exp(rows.offset)
    if per is not None:
        if not family.counts or (rows.size is None and rows.offset is None):
            raise ValueError("per needs a model of counts with an exposure or trials.")
        if not (isinstance(per, Real) and 0 < per < np.inf):
            raise ValueError(f"per must be a positive number, such as 100_000, not {per!r}.")
        return sizes, per, f" per {per:,.15g}"
    if np.ptp(sizes) == 0:
        return sizes, sizes[0], ""
    return sizes, 1.0, " per trial" if family.bounded else " per unit of exposure"


def _scale_rates(ax: Axes, rates: Floats) -> None:
    """Where N is small, a range's top is a huge rate, which on a linear scale flattens the rest."""
    positive = rates[(rates > 0) & (rates < np.inf)]
    if not len(positive) or positive.max() < _WIDEST_LINEAR * np.median(positive):
        return
    least = 10 ** np.floor(np.log10(positive.min()))
    ax.set_yscale("symlog", linthresh=least, linscale=0.3)  # a log scale that has a place for 0
    ax.set_ylim(ax.dataLim.y0 / 2 or -0.3 * least, 1.5 * ax.dataLim.y1)
    ax.yaxis.set_major_formatter("{x:,.10g}")


def _label_axis(ax: Axes, axis: Axis) -> None:
    if axis.levels is None:
        if axis.x.min() > 0 and axis.x.mean() > 3 * np.median(axis.x):
            ax.set_xscale("log")
        else:
            whole_ticks(ax, axis.x)
        return
    inches, labels = ax.bbox.width / ax.figure.dpi, [plain(level) for level in axis.levels]
    every = int(np.ceil(len(labels) / (_LABELS_AN_INCH * inches)))
    ax.set_xticks(axis.grid[::every], labels[::every])
    ax.set_xlim(-0.6, len(labels) - 0.4)
    if len(labels) * (1 + max(map(len, labels))) > 11 * inches:  # characters that fit side by side
        ax.tick_params(
            axis="x", labelrotation=90, labelsize=min(9, 65 * inches * every / len(labels))
        )


def _draw_lines(
    ax: Axes, record: Record, rows: ModelData, axis: Axis, offset: float, unit: float
) -> None:
    family, p, dots = record.family, record.p, axis.levels is not None

    def height(eta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if not family.counts:
                return family.from_kernel_scale(eta)
            return Distribution(family, eta).unit_mean * unit

    points = replace(
        rows.take(np.zeros(len(axis.X), int)), X=axis.X, offset=None, random=axis.random
    )
    predictor = Predictor(record, "fitted" if axis.random else "zero")
    with np.errstate(all="ignore"):
        eta, _, *ends = with_interval(predictor, points, Quantity("linear", family), 0.95)
    line, lower, upper = (height(values + offset) for values in (eta, *ends))
    size = 6 if len(axis.grid) < 25 else 3.5
    if dots:
        ax.vlines(axis.grid, lower, upper, color=BLUE, linewidth=size / 3, zorder=5)
    else:
        ax.fill_between(axis.grid, lower, upper, color=BLUE, alpha=0.15, linewidth=0)
    label = "censored fit, 95% interval"
    ax.plot(axis.grid, line, "o" if dots else "-", c=BLUE, lw=2, ms=size, zorder=5, label=label)
    if axis.random or record.facts.censoring["exact"] == record.nobs:
        return
    naive = compare_naive(record, 0.95, only=tuple(_NAIVE_STYLES))
    for method, params in zip(naive.methods[1:], naive.table[0, 1:, :p], strict=True):
        if np.isfinite(params).all():
            colour, dashes, marker = _NAIVE_STYLES[method]
            line, label = height(axis.X @ params + offset), f"naive: {METHODS[method]}"
            ax.plot(
                axis.grid,
                line,
                marker if dots else dashes,
                c=colour,
                ms=size,
                zorder=4,
                label=label,
            )


def _draw_rows(ax: Axes, rows: ModelData, x: Floats, divisors: Floats) -> None:
    (lower, upper), kinds = rows.bounds / divisors, rows.kinds_of_rows()
    exact, alpha = kinds["exact"], 0.75 if len(x) < 300 else 0.3
    if exact.any():
        ax.scatter(x[exact], lower[exact], 14, GREY, alpha=alpha, linewidths=0, label="exact")
    least, most = rows.family.support(rows.size, None)
    missing = (rows.likelihood.lower <= least) & (rows.likelihood.upper >= most)
    if (ranged := kinds["interval"] & ~missing).any():
        ends = lower[ranged], upper[ranged]
        ax.vlines(x[ranged], *ends, RED, alpha=0.4, lw=1, zorder=3, label="in a range")
    left, right = kinds["left"], kinds["right"]
    for some, y, sign, label in ((left, upper, -1, "at most"), (right, lower, 1, "at least")):
        if some.any():
            tip, barb = (0, sign), 0.68 * sign
            arrow = [(0, 0), tip, (-0.22, barb), tip, (0.22, barb), tip]  # its tail is at the bound
            ax.scatter(
                x[some],
                y[some],
                450,
                marker=cast("MarkerStyle", arrow),
                fc="none",
                ec=RED,
                lw=0.9,
                alpha=alpha,
            )
            key = r"$\uparrow$" if sign > 0 else r"$\downarrow$"
            ax.scatter([], [], 55, RED, marker=key, linewidths=0, label=f"censored: {label} this")
    ax.margins(y=1.5 * _ARROW)


def _axis(record: Record, rows: ModelData, term: str | int | None) -> Axis:
    variables, random = variable_names(record), [each.name for each in rows.random]
    if term is not None:
        check_choice("term", term, variables + random)
    typical, n = np.asarray(rows.X.mean(axis=0)).reshape(1, -1), len(rows)
    if random and (term not in variables if term else not variables):
        return _random_axis(rows, random.index(str(term)) if term else 0, typical)
    if record.formula and record.formula.data is not None and variables:
        return _formula_axis(record, term, typical)
    columns = {name: at[0] for name, at in array_variables(record).items() if at[0] < record.p}
    if not columns:
        return Axis("row", np.arange(n, dtype=float), np.array([0.0, n - 1]), typical.repeat(2, 0))
    name = str(term or next(iter(columns)))
    check_choice("term", name, list(columns))
    x = dense(rows.X[:, [columns[name]]])[:, 0]
    grid = _grid(x)
    X = typical.repeat(len(grid), axis=0)
    X[:, columns[name]] = grid
    return Axis(name, x, grid, X)


def _random_axis(rows: ModelData, position: int, typical: Floats) -> Axis:
    """Along one random term's levels, with its fitted effects and those of no other term."""
    term = rows.random[position]
    codes, first, places = np.unique(term.codes, return_index=True, return_inverse=True)
    random = tuple(
        each if i == position else replace(each, codes=np.full(len(codes), -1))
        for i, each in enumerate(rows.take(first).random)
    )
    levels, X = term.levels[codes], typical.repeat(len(codes), axis=0)
    if term.kind == "walk":
        times = levels.to_numpy(float)
        return Axis(term.name, times[places], times, X, random=random)
    return Axis(
        term.name, places.astype(float), np.arange(float(len(codes))), X, list(levels), random
    )


def _formula_axis(record: Record, term: str | int | None, typical: Floats) -> Axis:
    """The other terms are at their means, `typical`.

    If the variable interacts with others, numbers are at their means and factors at their modes.
    """
    formula, names = record.formula, variable_names(record)
    assert formula is not None and formula.data is not None
    table = formula.data
    numeric = [name for name in names if table[name].dtype.kind == "f"]
    name = str(term or (numeric or names)[0])
    if name in numeric:
        x, levels = table[name].to_numpy(), None
        grid = _grid(x)
    else:
        levels = in_reading_order(list(table[name].factorize(sort=True)[1]))
        x = table[name].map({level: i for i, level in enumerate(levels)}).to_numpy(float)
        grid = np.arange(len(levels), dtype=float)
    held = {v: table[v].mean() if v in numeric else table[v].mode().iloc[0] for v in names}
    new = {v: [value] * len(grid) for v, value in held.items()} | {name: levels or grid}
    X = np.array(dense(formula.encode(new, columns=()).X))
    if (terms := formula.dependence(name)).main.all():
        others = np.setdiff1d(np.arange(record.p), terms.positions)
        X[:, others] = typical[:, others]
    return Axis(name, x, grid, X, levels)


def _grid(x: Floats) -> Floats:
    """Even steps, and more where the rows crowd."""
    crowded = np.quantile(x[:: max(1, len(x) // 5000)], np.linspace(0, 1, 60))
    return np.unique(np.append(np.linspace(x.min(), x.max(), 100), crowded))
