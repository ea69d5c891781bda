"""A likelihood as the distribution of an observed variable, for PyMC and NumPyro alike."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._arrays import Floats
from ..likelihood import Likelihood, likelihood_of
from ..response import Censored
from ..results.distribution import draw


def recorded(likelihood: Likelihood) -> np.ndarray:
    """What stands for each row as observed data: its value, its one limit, or else its middle."""
    family, lower, upper = likelihood.family, likelihood.lower, likelihood.upper
    least, most = family.support(likelihood.size, likelihood.window)
    below, above = lower <= least, upper >= most
    with np.errstate(invalid="ignore"):
        values = np.select(
            [below & above, below, above],
            [np.clip(0, lower, upper), upper, lower],
            lower / 2 + upper / 2,
        )
    return values.astype(np.int64) if family.counts else family.from_kernel_scale(values)


def with_values(values: ArrayLike, likelihood: Likelihood) -> Likelihood:
    """A row keeps its range where the value is its record. Any other value is exact."""
    # A host may have rounded the record to float32.
    same = np.isclose(values, recorded(likelihood), rtol=1e-7, atol=0)
    if same.all():
        return likelihood
    family = likelihood.family
    bounds = map(family.from_kernel_scale, (likelihood.lower, likelihood.upper))
    y = Censored(*(np.where(same, bound, values) for bound in bounds))
    return likelihood_of(family, y, likelihood.size, _window(likelihood), likelihood.threads)


def replicated(
    likelihood: Likelihood,
    rng: np.random.Generator,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    eta: ArrayLike,
    log_scale: ArrayLike | None = None,
) -> np.ndarray:
    """New values of Y, within the truncation window and before any censoring."""
    lengths = {np.atleast_1d(p).shape[-1] for p in (eta, log_scale) if p is not None}
    if wrong := lengths - {1, likelihood.n}:
        raise ValueError(
            f"eta or log_scale has {wrong.pop()} values, but the likelihood has {likelihood.n} "
            "rows. To predict others, observe a Likelihood of those, with ranges from -inf to inf."
        )
    means = np.broadcast_to(np.asarray(eta, np.float64), shape)
    scales = None if log_scale is None else np.asarray(log_scale, np.float64)
    values = draw(likelihood.family, means, scales, likelihood.size, _window(likelihood), rng)
    # A vague prior can give more than the type holds.
    most = np.nextafter(np.iinfo(dtype).max + 1.0, 0) if likelihood.family.counts else np.inf
    with np.errstate(over="ignore"):
        return np.minimum(values, most).astype(dtype)


def _window(likelihood: Likelihood) -> tuple[Floats, Floats] | None:
    window, unlog = likelihood.window, likelihood.family.from_kernel_scale
    return window and (unlog(window[0]), unlog(window[1]))
