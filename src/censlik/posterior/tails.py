"""A second proposal, for the far tails that Student's t priors leave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._arrays import Floats
from ..fitting.surface import Surface
from ..priors import Prior, StudentT

_NEAR_DF = 3.0
_WIDENING = 4  # an interval's ends lie far out, where the prior itself would put few draws


class PriorTails:
    """Each coefficient by itself: from its heavy-tailed prior, or else from near the mode.

    Where the likelihood levels off, the posterior runs on along the users' own axes, in ridges
    too thin and far for a proposal fitted around the mode to find.
    """

    def __init__(self, surface: Surface, priors: Sequence[Prior | None]) -> None:
        mode = surface.to_user(surface.mode[None])[0]
        se = np.linalg.norm(
            surface.to_user(np.linalg.cholesky(surface.cov).T.astype(float)), axis=0
        )
        self._near = [StudentT(_NEAR_DF, *pair) for pair in zip(mode, se, strict=True)]
        self._far = {
            j: replace(prior, scale=_WIDENING * prior.scale)
            for j, prior in enumerate(priors)
            if isinstance(prior, StudentT)
        }
        self._share = min(0.7, 2 / len(self._far))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        def sample(t: StudentT) -> Floats:
            return t.loc + t.scale * rng.standard_t(t.df, count)

        columns = [*map(sample, self._near)]
        for j, prior in self._far.items():
            columns[j] = np.where(rng.random(count) < self._share, sample(prior), columns[j])
        return np.column_stack(columns).clip(-1e100, 1e100)

    def log_density(self, params: Floats) -> Floats:
        logs = [near.terms(x, "identity")[0] for near, x in zip(self._near, params.T, strict=True)]
        for j, prior in self._far.items():
            far = np.log(self._share) + prior.terms(params[:, j], "identity")[0]
            logs[j] = np.logaddexp(np.log1p(-self._share) + logs[j], far)
        return np.sum(logs, axis=0)
