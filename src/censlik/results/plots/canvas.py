"""What every plot shares: its Axes, colours, labels and files."""

from __future__ import annotations

import io
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ..._arrays import Floats
from ..text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
BLUE, RED, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#E69F00", "#009E73", "#666666"
SIZE = (7.0, 4.4)


def _matplotlib(module: str) -> ModuleType:
    try:
        return import_module(f"matplotlib.{module}")
    except ImportError:
        raise ImportError("Plots need Matplotlib: pip install 'censlik[plot]'") from None


def axes(ax: Axes | None = None, height: float = 0) -> Axes:
    """`ax`, or that of a new figure, which is at least `height` inches high."""
    if ax is None:
        size = SIZE[0], max(SIZE[1], height)
        ax = _matplotlib("pyplot").subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(label: object) -> str:
    """A user's label, which Matplotlib must not read as mathematics."""
    return printable(str(label)).replace("$", r"\$")


def whole_ticks(ax: Axes, x: Floats) -> None:
    """Tick whole numbers, such as years, at whole numbers."""
    if (x == np.round(x)).all() and np.abs(x).max() < 1e6:
        ticker = _matplotlib("ticker")
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.ticklabel_format(axis="x", useOffset=False)


def legend_below(ax: Axes) -> None:
    """Under the axis's labels, however long they are. Inside, its markers would pass for data."""
    figure = ax.figure.figure
    depth = (ax.bbox.y0 - (ax.xaxis.get_tightbbox() or ax.bbox).y0) / figure.dpi + 0.05
    under = _matplotlib("transforms").offset_copy(ax.transAxes, figure, y=-depth)
    legend = ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=under,
        ncols=int(np.clip(ax.bbox.width / figure.dpi / 2.2, 1, 3)),
        fontsize="small",
        frameon=False,
        borderaxespad=0,
    )
    if figure.get_layout_engine() is None:  # nothing else will make room
        box, needed = ax.get_position(), legend.get_window_extent().height + depth * figure.dpi
        rise = min(needed / ax.figure.bbox.height - 0.05, box.height / 2)
        ax.set_position((box.x0, box.y0 + rise, box.width, box.height - rise))


def figure_bytes(draw: Callable[..., object], suffix: str) -> bytes:
    """The file, such as a ".png", of ``draw(ax=ax)``. It needs no display."""
    figure = _matplotlib("figure").Figure(figsize=SIZE, layout="constrained")
    ax, file = figure.subplots(), io.BytesIO()
    ax.spines[["top", "right"]].set_visible(False)
    draw(ax=ax)
    figure.savefig(file, format=suffix.lstrip(".").lower(), dpi=130)
    return file.getvalue()


def draw_curve(
    ax: Axes | None,
    x: Floats,
    y: Floats,
    interval: tuple[float, float] | None = None,
    *,
    xlabel: str = "",
    ylabel: str = "",
    label: str | None = None,
    shade: bool = True,
) -> Axes:
    """A curve over a parameter, with an interval shaded beneath it or marked by its ends."""
    ax = axes(ax)
    (line,) = ax.plot(x, y, label=label and plain(label), color=None if ax.lines else BLUE)
    if interval is not None:
        ends = np.clip(interval, x[0], x[-1])
        if shade:
            span = np.concatenate([ends[:1], x[(ends[0] < x) & (x < ends[1])], ends[1:]])
            ax.fill_between(span, np.interp(span, x, y), color=line.get_color(), alpha=0.2, lw=0)
        else:
            ends = ends[np.isfinite(interval)]
            ax.vlines(ends, 0, np.interp(ends, x, y), color=line.get_color(), linestyle=":")
    ax.set(xlabel=plain(xlabel), ylabel=plain(ylabel))
    ax.set_ylim(0, max(1.05 * np.nanmax(y), ax.get_ylim()[1]))
    if label:
        ax.legend(frameon=False)
    return ax
