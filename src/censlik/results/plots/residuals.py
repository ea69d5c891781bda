"""Plots of quantile residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ...data import ModelData
from .canvas import BLUE, GREY, RED, axes, legend_below

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 2000


def plot_residuals(model: ModelData, quantile_residuals: ArrayLike, ax: Axes | None) -> Axes:
    """A normal Q-Q plot. With weights, a row stands at the middle of its share of them."""
    from scipy.special import betaincinv, ndtr, ndtri

    ax, residuals = axes(ax), np.asarray(quantile_residuals)
    weights = np.ones(len(residuals)) if model.weights is None else model.weights
    order = np.argsort(residuals)
    order = order[weights[order] > 0]
    expected = ndtri((weights[order].cumsum() - weights[order] / 2) / weights.sum())
    if len(order) > _MOST_POINTS:  # evenly along the axis, which keeps the tails
        grid = np.linspace(expected[0], expected[-1], _MOST_POINTS)
        kept = np.unique(np.searchsorted(expected, grid))
        order, expected = order[kept], expected[kept]
    if model.weights is None:
        n = len(residuals)
        rank = n * ndtr(expected) + 0.5
        band = (ndtri(betaincinv(rank, n + 1 - rank, share)) for share in (0.025, 0.975))
        ax.fill_between(expected, *band, color=GREY, alpha=0.15, lw=0, label="95% pointwise band")
    ax.axline((0, 0), slope=1, color=GREY, linewidth=1)
    hidden = (model.likelihood.lower < model.likelihood.upper)[order]
    for rows, colour, label in ((~hidden, BLUE, "exact"), (hidden, RED, "censored (randomised)")):
        if rows.any():
            ax.scatter(expected[rows], residuals[order][rows], 12, colour, lw=0, label=label)
    ax.set(xlabel="standard normal quantile", ylabel="quantile residual")
    legend_below(ax)
    return ax
