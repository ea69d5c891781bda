"""Random values of Y within ranges."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import Floats
from .blocks import pick
from .distribution import Distribution

_LARGEST_MEAN = 1e14  # NumPy's samplers of counts refuse far larger ones
_FEW_ROWS = 500  # below this, another round of rejection costs more than it saves


def open_uniforms(rng: np.random.Generator, shape: Any) -> Floats:
    """Never 0, whose quantile may be infinite."""
    return np.maximum(rng.random(shape), 2.0**-54)


def sample(
    law: Distribution, rng: np.random.Generator, lower: Any = -np.inf, upper: Any = np.inf
) -> Floats:
    """One value a row, on the kernels' scale.

    Free draws are kept if they fall in range. Once few do, the other rows invert their CDFs,
    which costs ten times as much but the same however unlikely the range.
    """
    lower, upper = np.maximum(lower, law.support[0]), np.minimum(upper, law.support[1])
    values, rows = np.empty(len(law.eta)), np.arange(len(law.eta))
    while len(rows) > _FEW_ROWS and (free := _unrestricted(law, rng)) is not None:
        values[rows] = free
        missed = np.flatnonzero(~((lower <= free) & (free <= upper)))
        rows, law = rows[missed], law.take(missed)
        lower, upper = pick(lower, missed), pick(upper, missed)
        if len(missed) > 0.75 * len(free):
            break
    if len(rows):
        values[rows] = law.quantile(open_uniforms(rng, len(rows)), lower, upper)
    return values


def _unrestricted(law: Distribution, rng: np.random.Generator) -> Any:
    """Draws that ignore any window, or None if some row is too extreme for NumPy."""
    if not law.family.counts:
        return law.eta + law.sd * rng.standard_normal(len(law.eta))
    mean = law.latent_mean
    if law.family.name == "binomial":
        usable = np.max(law.size) < _LARGEST_MEAN and not np.isnan(mean).any()
        return rng.binomial(np.int64(law.size), law.unit_mean) if usable else None
    if not mean.max() < _LARGEST_MEAN:
        return None
    if law.log_scale is None:
        return rng.poisson(mean)
    alpha = np.exp(law.log_scale)
    if not (np.min(alpha) > 1e-300 and (alpha * mean).max() < _LARGEST_MEAN):
        return None
    return rng.poisson(mean * rng.gamma(1 / alpha, alpha, len(mean)))
