"""Draws for multiple imputation, where a prior leaves the posterior far from normal."""

from __future__ import annotations

import numpy as np

from .._arrays import Floats
from ..errors import FitError
from ..results.record import Record
from .result import Posterior

_MOST_COEFFICIENTS = 60
_FAR_FROM_NORMAL = 2.0  # in log density, at the edge of the bulk
_OWN_REACH = 3.0  # standard errors
_NEGLIGIBLE_SHARE = 1e-3  # of a coefficient's precision


def prior_shares(record: Record) -> Floats:
    """How much of each coefficient's precision comes from its prior."""
    assert record.prior is not None
    surface, bends = record.surface, record.prior.evaluate(record.params[None])[2][0]
    variances = surface.to_user(surface.to_user(surface.cov).T).diagonal()
    return -bends[: len(variances)] * variances


def skewed_draws(record: Record, count: int, rng: np.random.Generator) -> Floats | None:
    """Coefficients from a posterior that is far from normal, or None to use the normal.

    Normal draws for a wholly censored group would often lie where its own rows rule them out.
    """
    size, inference = len(record.names), record.inference
    if record.prior is None or inference.cov_type != "observed" or record.status != "converged":
        return None
    if size > _MOST_COEFFICIENTS:
        return None
    surface, noise = record.surface, np.random.default_rng(0).standard_normal((4, size))
    noise *= (np.sqrt(size + 3) / np.linalg.norm(noise, axis=1))[:, None]
    # Random directions can miss one skewed coefficient among many, so try each that a prior holds.
    held = np.abs(prior_shares(record)) > _NEGLIGIBLE_SHARE
    own = surface.to_user(surface.cov).T[held] * (_OWN_REACH / inference.se[held, None])
    steps = np.vstack([noise @ np.linalg.cholesky(surface.cov).T, own])
    falls = np.r_[np.full(len(noise), (size + 3) / 2), np.full(len(own), _OWN_REACH**2 / 2)]
    values = surface.value(surface.mode + np.vstack([np.zeros(size), steps, -steps]))
    if (np.abs(values[0] - values[1:] - np.tile(falls, 2)) < _FAR_FROM_NORMAL).all():
        return None
    try:
        return np.asarray(Posterior(record, rng, "auto", max(1000, count)).draws(count))
    except FitError:
        return None
