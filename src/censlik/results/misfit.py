"""Signs that a model for counts is wrong, which its summary mentions."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._arrays import Floats
from ..data import ModelData
from ..fitting.problems import LocalProblems, Problems
from ..response import Censored
from .distribution import LEAST_LOG_ALPHA, pick

_SAMPLED_ROWS = 4000
# Overdispersion is plain if the variance is this multiple of the model's, and so many errors over.
_LEAST_DISPERSION, _LEAST_SCORE = 1.5, 5.0
_LEAST_ABSENT = 10  # rows expected under the smallest count; seeing none has a chance of e^-10


class Misfit(NamedTuple):
    """Each is None unless the sign is plain."""

    dispersion: float | None = None  # the variance, as a multiple of the model's
    least: float | None = None  # no count is under this
    absent: float | None = None  # how many rows the fit expects there


def find_misfit(problems: Problems, params: Floats) -> Misfit:
    """From an even sample of the rows."""
    stride = int(problems.counts[0]) // _SAMPLED_ROWS | 1
    samples, leasts = zip(*problems.map(_sample_and_least, stride), strict=True)
    rows, least, p = ModelData.joined(samples), min(leasts), problems.shape[0]
    copies = np.ones(len(rows)) if rows.freq_weights is None else rows.freq_weights
    eta, log_scale = rows.X @ params[:p] + (0 if rows.offset is None else rows.offset), None
    found = Misfit()
    if len(params) == p:
        found = Misfit(_dispersion(rows, eta, copies, max(1 - p / problems.nobs, 0)))
    else:
        scale = np.ones((len(rows), 1)) if rows.scale is None else rows.scale
        log_scale = scale @ np.maximum(params[p:], LEAST_LOG_ALPHA)
    start = 0 if rows.truncation is None else np.maximum(rows.truncation[0], 0)
    if not len(could := np.flatnonzero(np.broadcast_to(start < least, len(rows)))):
        return found
    under = replace(rows.take(could), y=Censored(np.zeros(len(could)), least - 1)).likelihood
    absent = stride * copies[could] @ np.exp(under.loglik(eta[could], pick(log_scale, could)))
    return found._replace(least=least, absent=float(absent)) if absent > _LEAST_ABSENT else found


def _sample_and_least(part: LocalProblems, stride: int) -> tuple[ModelData, float]:
    """Of the partition's rows that have any weight: a sample, and the least count of all."""
    model, (first, _, count) = part.model, part.spans[0]
    own, sampled = slice(first, first + count), np.arange(first, first + count, stride)
    used = np.broadcast_to(model.weights is None or model.weights[own] > 0, count)
    least = float(model.likelihood.lower[own].min(where=used, initial=np.inf))
    return model.take(sampled[used[::stride]]), least


def _dispersion(rows: ModelData, eta: Floats, copies: Floats, residual: float) -> float | None:
    """Pearson's statistic for censored rows: a squared score should average its information.

    The coefficients leave a `residual` share of the degrees of freedom.
    """
    size, bounded = 1.0 if rows.size is None else rows.size, rows.family.bounded
    if not len(used := np.flatnonzero(copies * (not bounded or size > 1))):  # one trial cannot vary
        return None
    with np.errstate(all="ignore"):
        terms = rows.likelihood.derivatives(eta)
        variance = size / (2 + 2 * np.cosh(eta)) if bounded else size * np.exp(eta)
        shares = np.array([terms.d_eta**2, -terms.d_eta_eta]) / (1 + variance)
        squares, df = shares[:, used] @ copies[used] * [1, residual]
        plain = df > 0 and squares / df > max(_LEAST_DISPERSION, 1 + _LEAST_SCORE * np.sqrt(2 / df))
    return float(squares / df) if plain else None
