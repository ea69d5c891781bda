"""The data, with what censoring hid, and the lines that the censored and naive fits draw."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._arrays import Floats, dense
from ..distribution import Distribution, from_kernel_scale, support
from ..estimates import check_choice, normal_quantile
from ..naive import METHODS, compare_naive
from ..variables import array_variables, variable_names
from .canvas import BLUE, GREEN, GREY, ORANGE, RED, axes, legend_below, plain

if TYPE_CHECKING:
    from ..fit import Fit

_MOST_POINTS, _MOST_TICKS = 1500, 25
_ARROW = 0.05  # of the Axes' height


class Axis(NamedTuple):
    """Where the rows lie along it, and a design for each point of a grid."""

    name: str
    x: Floats
    grid: Floats
    X: Floats
    levels: Any = None


def plot_data(fit: Fit, term: Any, ax: Any) -> Any:
    ax, axis, family, model = axes(ax), _axis(fit, term), fit.family, fit.model
    used = np.arange(len(axis.x)) if model.weights is None else np.flatnonzero(model.weights)
    rng, total = np.random.default_rng(0), len(used)
    rows = rng.choice(used, _MOST_POINTS, replace=False) if total > _MOST_POINTS else used
    x = axis.x[rows] + (0 if axis.levels is None else rng.uniform(-0.25, 0.25, len(rows)))

    # Counts are shown for each unit of N, so that one line serves every row.
    size, offset = model.likelihood.size if family.counts else None, 0.0
    per = np.ones(len(axis.x)) if size is None else np.maximum(size, 1e-300)
    if model.offset is not None:
        if family.link == "log":
            per = per * np.exp(model.offset)
        else:
            offset = float(model.offset.mean())
    constant = per.min() == per.max()
    unit = per[0] if constant else 1.0
    if family.name == "lognormal":
        ax.set_yscale("log")
    if axis.levels is None and x.min() > 0 and x.mean() > 3 * np.median(x):
        ax.set_xscale("log")
    _draw_lines(ax, fit, axis, offset, unit)
    _draw_rows(ax, fit, x, rows, per[rows] / unit)
    if not constant:
        _focus(ax, fit.bounds[0][rows] / per[rows])
    elif fit.limits is not None:
        for i, (_, limit) in enumerate(fit.limits.tails()):
            style = {"color": GREY, "linestyle": ":", "linewidth": 1}
            ax.axhline(from_kernel_scale(family, limit), label=None if i else "threshold", **style)

    name = plain(fit.encoder.response) if fit.encoder else "response"
    if not constant:
        name += " per trial" if family.name == "binomial" else " per unit of exposure"
    ax.set(xlabel=plain(axis.name), ylabel=name)
    if axis.levels is not None and len(axis.levels) <= _MOST_TICKS:
        slant = {"rotation": 40, "ha": "right"} if len(axis.levels) > 6 else {}
        ax.set_xticks(axis.grid, [plain(level) for level in axis.levels], **slant)
    remarks = [f"{len(rows):,} of {total:,} rows"] if total > len(rows) else []
    if len(variable_names(fit)) > 1:
        remarks.append("fits hold the other variables at typical values")
    ax.set_title("; ".join(remarks), loc="right", fontsize="small", color=GREY)
    legend_below(ax)
    return ax


def _focus(ax: Any, lower: Floats) -> None:
    """Where N is small, a range's top is a huge rate, which would flatten all that is known."""
    lines = max(np.nanmax(line.get_ydata()) for line in ax.lines)
    top = 1.6 * max(np.quantile(lower, 0.99), lines)
    if 0 < top < ax.get_ylim()[1]:
        ax.set_ylim(-0.04 * top, top)


def _draw_lines(ax: Any, fit: Fit, axis: Axis, offset: float, unit: float) -> None:
    def height(eta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if not fit.family.counts:
                return from_kernel_scale(fit.family, eta)
            return Distribution(fit.family, eta).unit_mean * unit

    predictors, dots = fit.predictors, axis.levels is not None
    eta = axis.X @ predictors.params[: predictors.p] + offset
    reach = normal_quantile(0.95) * predictors.se(
        np.pad(axis.X, ((0, 0), (0, len(predictors.theta) - predictors.p)))
    )
    band, label = (height(eta - reach), height(eta + reach)), "censored fit, 95% interval"
    if dots:
        ax.vlines(axis.grid, *band, color=BLUE, linewidth=2, zorder=5)
    else:
        ax.fill_between(axis.grid, *band, color=BLUE, alpha=0.15, linewidth=0)
    ax.plot(axis.grid, height(eta), "o" if dots else "-", color=BLUE, lw=2, zorder=5, label=label)
    if fit.censoring["exact"] == fit.nobs:
        return
    naive = compare_naive(fit, 0.95, only=("drop", "limit", "midpoint"))
    styles = {
        "drop": (GREEN, "-.", "s"),
        "limit": (ORANGE, "--", "D"),
        "midpoint": ("k", "--", "_"),
    }
    for method, params in zip(naive.methods[1:], naive.table[0, 1:, : predictors.p], strict=True):
        if np.isfinite(params).all():
            colour, dashes, marker = styles[method]
            line, label = height(axis.X @ params + offset), f"naive: {METHODS[method]}"
            ax.plot(axis.grid, line, marker if dots else dashes, c=colour, zorder=4, label=label)


def _draw_rows(ax: Any, fit: Fit, x: Floats, rows: Any, per: Floats) -> None:
    likelihood = fit.model.likelihood
    lower, upper = (end[rows] / per for end in fit.bounds)
    least, most = support(fit.family, likelihood.size, None)
    below = (likelihood.lower <= least)[rows]
    above = (likelihood.upper >= most)[rows]
    exact, alpha = lower == upper, 0.75 if len(x) < 300 else 0.3
    if exact.any():
        ax.scatter(x[exact], lower[exact], 14, GREY, alpha=alpha, linewidths=0, label="exact")
    if (ranged := ~(exact | below | above)).any():
        ax.vlines(
            x[ranged], lower[ranged], upper[ranged], RED, alpha=alpha / 2, lw=1, label="in a range"
        )
    left, right = below & ~above & ~exact, above & ~below & ~exact
    for some, y, sign, label in ((left, upper, -1, "at most"), (right, lower, 1, "at least")):
        if some.any():
            # The marker is an arrow whose tail is at the bound.
            tip = [
                (0, 0),
                (0, sign),
                (-0.22, 0.68 * sign),
                (0, sign),
                (0.22, 0.68 * sign),
                (0, sign),
            ]
            style = {"facecolors": "none", "edgecolors": RED, "linewidths": 0.9, "alpha": alpha}
            ax.scatter(x[some], y[some], 450, marker=tip, **style)
            key = r"$\uparrow$" if sign > 0 else r"$\downarrow$"
            ax.scatter([], [], 55, RED, marker=key, linewidths=0, label=f"censored: {label} this")
    ax.margins(y=1.5 * _ARROW)


def _axis(fit: Fit, term: Any) -> Axis:
    names, model = variable_names(fit), fit.model
    n = model.likelihood.n
    if term is not None:
        check_choice("term", term, names)
    typical = np.asarray(model.X.mean(axis=0)).reshape(1, -1)
    table = fit.encoder and fit.encoder.data
    if table is not None and names:
        return _formula_axis(fit, table, term, names)
    columns = {name: at[0] for name, at in array_variables(fit).items() if at[0] < typical.size}
    if not columns:
        return Axis("row", np.arange(n, dtype=float), np.array([0.0, n - 1]), typical.repeat(2, 0))
    name = next(iter(columns)) if term is None else term
    check_choice("term", name, list(columns))
    x = dense(model.X[:, [columns[name]]])[:, 0]
    grid = _grid(x)
    X = typical.repeat(len(grid), axis=0)
    X[:, columns[name]] = grid
    return Axis(name, x, grid, X)


def _formula_axis(fit: Fit, table: Any, term: Any, names: list[str]) -> Axis:
    """Other numbers are held at their means, and factors at their commonest levels."""
    numeric = [name for name in names if table[name].dtype.kind == "f"]
    name = (numeric or names)[0] if term is None else term
    values: Any
    if name in numeric:
        x, levels = table[name].to_numpy(), None
        values = grid = _grid(x)
    else:
        x, levels = table[name].factorize(sort=True)
        values, grid = list(levels), np.arange(len(levels), dtype=float)
    new = {v: table[v].mean() if v in numeric else table[v].mode().iloc[0] for v in names}
    frame = {**{v: [value] * len(grid) for v, value in new.items()}, name: values}
    return Axis(name, x, grid, dense(fit.encoder.encode(frame, columns=()).X), levels)


def _grid(x: Floats) -> Floats:
    """Even steps, and more where the rows crowd."""
    crowded = np.quantile(x[:: max(1, len(x) // 5000)], np.linspace(0, 1, 60))
    return np.unique(np.append(np.linspace(x.min(), x.max(), 100), crowded))
