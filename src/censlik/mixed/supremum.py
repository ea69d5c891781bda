"""Suprema under separation, with random effects.

Which directions run off does not depend on the effects, so the pooled fit's supremum tells. The
rows that they move drop out, and the remaining directions are fitted as an ordinary mixed model.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Flags, Floats, Indices, dense
from ..fitting.inference import Inference
from ..fitting.optimum import Status
from ..fitting.problems import LocalProblems
from ..fitting.profiles import crossings
from ..fitting.supremum import Supremum
from ..response import Censored
from .solve import solve_mixed

_TOLERANCE = 1e-2  # of `crossings`


class MixedSupremum:
    """As `Supremum`, with the `inference` of what it determines."""

    def __init__(
        self, problems: LocalProblems, pooled: Supremum, held: Floats | None = None
    ) -> None:
        """The contrasts `held`, (r, P), stay as they are in `pooled`."""
        self.problems, self.pooled = problems, pooled
        (count, size), p = pooled.theta.shape, problems.shape[0]
        self.value, self.params = np.full(count, np.nan), pooled.params.copy()
        held = np.zeros((0, size)) if held is None else held
        some = np.flatnonzero(pooled.found & ~held[:, p:].any())
        coordinates, which = pooled.objective.coordinates, pooled.which[some]
        normals = coordinates.pull_back(which, np.tile(held[:, :p], (len(some), 1, 1)))
        normals /= np.linalg.norm(normals, axis=2, keepdims=True)
        across = normals.swapaxes(1, 2) @ normals
        sizes, axes = np.linalg.eigh(np.eye(p) - pooled.free[some, :p, :p] + across)
        running = axes.swapaxes(1, 2) * (sizes < 1e-9)[..., None]
        sizes, axes = np.linalg.eigh(running.swapaxes(1, 2) @ running + across)
        running, axes = (coordinates.to_user(which, x) for x in (running, axes.swapaxes(1, 2)))
        ranks = np.count_nonzero(sizes < 1e-9, axis=1)
        self._fitted: list[tuple[Indices, Inference]] = []
        for rank in np.unique(ranks[ranks > 0]):
            self._fit(some[ranks == rank], running[ranks == rank], axes[ranks == rank, :rank])
        self.found = ~np.isnan(self.value)

    def _fit(self, some: Indices, running: Floats, axes: Floats) -> None:
        """Move these problems' means along their `axes`, without the rows that `running` moves."""
        model, p = self.problems.model, self.problems.shape[0]
        first, design_row, counts = self.problems.spans[self.pooled.which[some]].T
        starts, own = counts.cumsum() - counts, np.arange(len(some)).repeat(counts)
        rows, at = (np.arange(len(own)) + (x - starts)[own] for x in (first, design_row))
        data, designs = model.map_columns(lambda values, _: values[rows]), model.take(at)
        X, y = dense(designs.X), data.y
        assert isinstance(y, Censored)
        gone = (np.abs(np.einsum("nj,nkj->nk", X, running[own])) > 1e-6).any(axis=1)
        # The part of the pooled fit that is not fitted again: what is held, and what runs off.
        refitted = (self.params[some, None, :p] @ np.linalg.pinv(axes) @ axes)[:, 0]
        origin = self.params[some, :p] - refitted
        data = replace(
            data,
            y=Censored(np.where(gone, -np.inf, y.lower), np.where(gone, np.inf, y.upper)),
            X=np.einsum("nj,nkj->nk", X, axes[own]),
            offset=(X * origin[own]).sum(axis=1) + (0 if data.offset is None else data.offset),
            freq_weights=~gone * (1.0 if data.freq_weights is None else data.freq_weights),
            scale=designs.scale,
            random=designs.random,
        )
        optimum = solve_mixed(data.prepared(1), np.column_stack([starts, starts, counts]))
        rank, inference = axes.shape[1], optimum.inference

        def in_full(values: Floats) -> Floats:
            return np.concatenate([values[..., :rank] @ axes, values[..., rank:]], axis=-1)

        self.value[some], self.params[some] = optimum.loglik, in_full(optimum.params[:, None])[:, 0]
        self.params[some, :p] += origin
        # With one row left in each group, any variance does as well as none.
        alone = some[optimum.status == Status.ONE_ROW_A_GROUP]
        self.value[alone], self.params[alone] = self.pooled.value[alone], self.pooled.params[alone]
        estimated = np.hstack([optimum.ok[:, None].repeat(p, 1), inference.estimated[:, rank:]])
        shift = in_full(inference.shift[:, None])[:, 0]
        self._fitted.append(
            (some, replace(inference.mapped(in_full), estimated=estimated, shift=shift))
        )

    def inference(self) -> Inference:
        """Good for what `determines` passes."""
        size = self.params.shape[1]
        if not self._fitted:
            return Inference.asymptotic(np.full((len(self.value), size, size), np.nan), "observed")
        some, parts = zip(*self._fitted, strict=True)
        places = np.zeros(len(self.value), np.int64)
        places[np.concatenate(some)] = np.arange(sum(map(len, some)))
        joined = Inference.joined(parts)[places]
        return replace(joined, estimated=joined.estimated & self.found[:, None])

    def determines(self, contrasts: Floats) -> Flags:
        return self.pooled.determines(contrasts) & self.found[:, None]

    def restricted(self, contrasts: Floats, values: ArrayLike, which: Indices) -> MixedSupremum:
        return MixedSupremum(
            self.problems, self.pooled.restricted(contrasts, values, which), contrasts
        )

    def bounds(
        self, contrast: Floats, drop: Floats, rows: Floats, which: Indices
    ) -> tuple[Floats, Floats]:
        """The pooled fit's infinite ends stand. Its finite ones start the secant method."""
        ends, slopes = self.pooled.bounds(contrast, drop, rows, which)
        finite = fits, _ = np.nonzero(np.isfinite(ends))
        origin, drop, which = self.pooled.params[which[fits]] @ contrast, drop[fits], which[fits]
        sides, first = np.sign(ends[finite] - origin), np.abs(ends[finite] - origin)
        unit = 2 * drop / slopes[finite]  # the way back to the pooled peak, were the root straight
        last_t, last_root = first - unit, np.zeros(len(first))

        def loss(some: Indices, t: Floats) -> tuple[Floats, Floats]:
            held = self.restricted(
                contrast[None], (origin[some] + sides[some] * t)[:, None], which[some]
            )
            lost = np.maximum(self.value[which[some]] - held.value, 0)
            root = np.sqrt(lost)
            rise = (root - last_root[some]) / (t - last_t[some])
            last_t[some], last_root[some] = t, root
            return lost, 2 * root * rise

        t, slopes[finite] = crossings(
            loss, drop, first, unit, first + 30 * unit, _TOLERANCE, rows[fits]
        )
        ends[finite] = origin + sides * t
        return ends, slopes
