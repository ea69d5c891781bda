"""Estimates with their intervals, one under another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..._arrays import Floats
from ..estimates import position_of
from .canvas import BLUE, GREY, axes, plain, whole_ticks

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_LABELS = 60
_MOST_LEVELS = 2000
_INCHES_A_LABEL = 0.14


def plot_intervals(
    table: Floats, labels: Sequence[str], status: Sequence[str], title: str, ax: Axes | None
) -> Axes:
    """The first of some fits beside the others. `table` has estimate, se, lower and upper."""
    ax, (estimates, _, lowers, uppers) = axes(ax), table
    for i, estimate in enumerate(estimates):
        colour = GREY if i else BLUE
        ax.hlines(i, lowers[i], uppers[i], color=colour, linewidth=2)
        ax.plot(estimate, i, "o", color=colour)
        if not np.isfinite(estimate):
            remark = f"no estimate: {status[i].replace('_', ' ')}"
            ax.text(0.02, i, remark, transform=ax.get_yaxis_transform())
    ax.axvline(estimates[0], color=BLUE, linestyle=":", linewidth=1)
    ax.set_yticks(range(len(estimates)), labels)
    ax.set(ylim=(len(estimates) - 0.5, -0.5), xlabel=plain(title))
    return ax


def plot_caterpillar(
    table: pd.DataFrame, term: str | int | None, walks: Sequence[str], ax: Axes | None
) -> Axes:
    """One term's effects in order of size, or for a walk in order of time."""
    names = list(table.index.unique("term"))
    name = names[position_of(term or 0, names)]
    effects, label = table.xs(name), plain(f"{name}: effect and 95% interval")
    if name in walks:
        ax, times = axes(ax), effects.index.to_numpy(float)
        ax.fill_between(times, effects.lower, effects.upper, color=BLUE, alpha=0.15, lw=0)
        ax.plot(times, effects.estimate, color=BLUE)
        ax.axhline(0, color=GREY, linestyle=":", linewidth=1)
        ax.set_ylabel(label)
        whole_ticks(ax, times)
        return ax
    count, named = len(effects), len(effects) <= _MOST_LABELS
    ax = axes(ax, height=1 + _INCHES_A_LABEL * count if named else 0)
    ranks = np.unique(np.linspace(0, count - 1, _MOST_LEVELS).round().astype(int))
    shown = effects.sort_values("estimate").iloc[ranks]
    ax.hlines(ranks + 1, shown.lower, shown.upper, color=BLUE, alpha=0.6 if named else 0.25, lw=1)
    ax.plot(shown.estimate, ranks + 1, "o", color=BLUE, markersize=4 if named else 1)
    ax.axvline(0, color=GREY, linestyle=":", linewidth=1)
    ax.set(xlabel=label, ylim=(0, count + 1), ylabel="" if named else f"rank of {count:,} levels")
    if named:
        levels = (":".join(map(str, x)) if isinstance(x, tuple) else x for x in shown.index)
        ax.set_yticks(
            ranks + 1, [*map(plain, levels)], fontsize="small" if count < 25 else "x-small"
        )
    return ax
