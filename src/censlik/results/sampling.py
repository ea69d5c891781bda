"""Random values of Y within ranges."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import Floats
from .blocks import pick
from .distribution import Distribution

_LARGEST_MEAN = 1e14  # NumPy's samplers of counts refuse far larger ones
_FEW_ROWS = 500  # below this, another round of rejection costs more than it saves
_PILOT_ROWS, _LEAST_KEPT = 100, 0.4


def open_uniforms(rng: np.random.Generator, shape: Any) -> Floats:
    """Never 0, whose quantile may be infinite."""
    return np.maximum(rng.random(shape), 2.0**-54)


def sample(
    law: Distribution, rng: np.random.Generator, lower: Any = -np.inf, upper: Any = np.inf
) -> Floats:
    """One value a row, on the kernels' scale.

    Free draws are kept if they fall in range. Once few would, the other rows invert their CDFs,
    which costs several times as much but the same however unlikely the range.
    """
    lower, upper = np.maximum(lower, law.support[0]), np.minimum(upper, law.support[1])
    values, rows = np.empty(len(law.eta)), np.arange(len(law.eta))
    while len(rows) > _FEW_ROWS:
        pilot = slice(None, None, len(rows) // _PILOT_ROWS)
        inside = _free_draws(law.take(pilot), rng, pick(lower, pilot), pick(upper, pilot))[1]
        if inside.mean() < _LEAST_KEPT:
            break
        values[rows], inside = _free_draws(law, rng, lower, upper)
        if not inside.any():
            break
        missed = np.flatnonzero(~inside)
        rows, law = rows[missed], law.take(missed)
        lower, upper = pick(lower, missed), pick(upper, missed)
    if len(rows):
        values[rows] = law.quantile(open_uniforms(rng, len(rows)), lower, upper)
    return values


def _free_draws(law: Distribution, rng: np.random.Generator, lower: Any, upper: Any) -> Any:
    """Values, and whether each is in range."""
    values = _unrestricted(law, rng)
    values = np.full(len(law.eta), np.nan) if values is None else values
    return values, (lower <= values) & (values <= upper)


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
