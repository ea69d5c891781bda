"""Residuals that are defined for ranges as well as for exact values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from .._arrays import Floats, Indices
from ..likelihood import Likelihood
from .blocks import by_row
from .distribution import Distribution, PerRow, Seed, open_uniforms, pick
from .estimates import check_choice
from .predictor import Predictor
from .rows import labelled

if TYPE_CHECKING:
    import pandas as pd

ResidualKind = Literal["deviance", "quantile", "response"]

_NEGLIGIBLE_GAIN = 1e-14
_MOST_STEPS = 200


def residuals(predictor: Predictor, kind: ResidualKind, seed: Seed) -> Floats | pd.Series:
    check_choice("kind", kind, get_args(ResidualKind))
    rows = predictor.record.rows("residuals()")
    shares = open_uniforms(np.random.default_rng(seed), len(rows)) if kind == "quantile" else None

    def block(part: slice) -> Floats:
        law = predictor.distribution(rows.take(part))
        lower, upper = rows.likelihood.lower[part], rows.likelihood.upper[part]
        if kind == "response":
            return _response(law, lower, upper)

        def score(some: slice | Indices) -> Floats:
            if shares is None:
                return _deviance(law.take(some), lower[some], upper[some])
            return law.take(some).normal_score(shares[part][some], lower[some], upper[some])

        if law.family.counts or law.window is not None:
            return score(slice(None))
        # For an exact measurement, both kinds are its standard score.
        scores, hidden = (lower - law.eta) / law.sd, np.flatnonzero(lower < upper)
        scores[hidden] = score(hidden)
        return scores

    return labelled(by_row(len(rows), 1, block, predictor.threads)[0], rows, kind)


def _response(law: Distribution, lower: Floats, upper: Floats) -> Floats:
    exact = law.family.from_kernel_scale(lower)
    value = np.where(lower == upper, exact, law.log_mass_and_mean(lower, upper)[1])
    expected = law.latent_mean if law.window is None else law.log_mass_and_mean(*law.window)[1]
    return value - expected


def _deviance(law: Distribution, lower: Floats, upper: Floats) -> Floats:
    """The signed root of twice what a row would gain from an eta of its own, at the same scale."""
    likelihood = law.likelihood(lower, upper)
    fitted = likelihood.derivatives(law.location, law.log_scale, 1)
    best = _saturated(law, likelihood)
    return np.sign(fitted.d_eta) * np.sqrt(2 * np.maximum(best - fitted.loglik, 0))


def _saturated(law: Distribution, likelihood: Likelihood) -> Floats:
    lower, upper, counts = likelihood.lower, likelihood.upper, law.family.counts
    bottom, top = lower <= law.support[0], upper >= law.support[1]
    start = 0.5 * (lower + upper)
    if counts:
        start /= 1 if law.size is None else law.size
        start = np.log(start / (1 - start) if law.family.bounded else start)
    # A range that reaches an end of the support does best as eta runs that way: it becomes
    # certain, unless the truncation says otherwise.
    open_ended = bottom | top
    if law.window is None and open_ended.all():
        return np.zeros(len(start))
    if law.window is None and (not counts or (open_ended | (lower == upper)).all()):
        best = likelihood.loglik(np.where(open_ended, law.location, start), law.log_scale)
        return np.where(open_ended, 0, best)
    best = np.zeros(len(start))
    if law.window is not None:
        best = likelihood.loglik(np.where(bottom, -np.inf, np.inf), law.log_scale)
    rows = np.flatnonzero(~open_ended)
    best[rows] = _climb(likelihood.take(rows), start[rows], pick(law.log_scale, rows), counts)
    return best


def _climb(likelihood: Likelihood, eta: Floats, log_scale: PerRow | None, counts: bool) -> Floats:
    """Each row's own maximum, by Newton's steps within a shrinking bracket."""
    best, rows = np.empty(len(eta)), np.arange(len(eta))
    low, high = np.full(len(eta), -np.inf), np.full(len(eta), np.inf)
    for _ in range(_MOST_STEPS):
        found = likelihood.derivatives(eta, log_scale)
        best[rows] = found.loglik
        step = found.d_eta / np.abs(found.d_eta_eta)
        if counts:
            step = np.clip(step, -2, 2)
        going = np.flatnonzero(found.d_eta * step > _NEGLIGIBLE_GAIN)
        if not len(going):
            break
        rows, eta, step = rows[going], eta[going], step[going]
        low, high = low[going], high[going]
        likelihood, log_scale = likelihood.take(going), pick(log_scale, going)
        low, high = np.where(step > 0, eta, low), np.where(step > 0, high, eta)
        eta = eta + step
        eta = np.where((low <= eta) & (eta <= high), eta, 0.5 * (low + high))
    return best
