"""Signs that a model for counts is wrong, which its summary mentions."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._arrays import Floats
from ..data import ModelData
from ..fitting.partition import Partition
from ..fitting.passes import Problems
from ..response import Censored

_SAMPLED_ROWS = 2000  # of each partition
# Overdispersion is plain if the variance is this multiple of the model's, and so many errors over.
_LEAST_DISPERSION, _LEAST_SCORE = 1.5, 5.0
_LEAST_ABSENT = 10  # rows expected under the smallest count; seeing none has a chance of e^-10


class Misfit(NamedTuple):
    """Each is None unless the sign is plain."""

    dispersion: float | None = None  # the variance, as a multiple of the model's
    least: float | None = None  # no count is under this
    absent: float | None = None  # how many rows the fit expects there


def find_misfit(problems: Problems, params: Floats) -> Misfit:
    family, found = problems.family, Misfit()
    if not family.counts:
        return found
    if family.scale_name is None:
        squares, expected, worth = np.sum(problems.map(_score_sums, params), axis=0)
        residual = max(1 - len(params) / problems.nobs, 0)
        if expected > 0 and worth * residual > 0:
            ratio = squares / expected / residual
            if ratio > max(_LEAST_DISPERSION, 1 + _LEAST_SCORE * np.sqrt(2 / worth / residual)):
                found = Misfit(float(ratio))
    least = min(problems.map(_least_count))
    if least >= 1 and (absent := sum(problems.map(_expected_under, params, least))) > _LEAST_ABSENT:
        found = found._replace(least=least, absent=absent)
    return found


def _own_rows(part: Partition) -> slice:
    first, _, count = part.spans[0]
    return slice(first, first + count)


def _sample(part: Partition, params: Floats) -> tuple[ModelData, Floats, Floats | None, Floats]:
    """Some rows, their eta and log_scale, and how many observations each stands for."""
    own = _own_rows(part)
    stride = (own.stop - own.start) // _SAMPLED_ROWS | 1
    rows = part.model.take(np.arange(own.start, own.stop, stride))
    p, log_scale = rows.shape[0], None
    eta = rows.X @ params[:p] + (0 if rows.offset is None else rows.offset)
    if len(params) > p:
        scale = np.ones((len(rows), 1)) if rows.scale is None else rows.scale
        log_scale = scale @ np.maximum(params[p:], -800)  # an alpha of 0, without 0 * inf
    copies = np.ones(len(rows)) if rows.freq_weights is None else rows.freq_weights
    return rows, eta, log_scale, stride * copies * (rows.weights is None or rows.weights > 0)


def _score_sums(part: Partition, params: Floats) -> Floats:
    """Pearson's statistic for censored rows: a squared score should average its information.

    Returns the totals of both, and the latter's total over the sampled rows alone.
    """
    rows, eta, _, copies = _sample(part, params)
    size = 1.0 if rows.size is None else rows.size
    with np.errstate(all="ignore"):
        terms = rows.likelihood.derivatives(eta)
        variance = size / (2 + 2 * np.cosh(eta)) if rows.family.bounded else size * np.exp(eta)
        used = (copies > 0) & (not rows.family.bounded or size > 1)  # one trial cannot vary more
        shares = np.array([terms.d_eta**2, -terms.d_eta_eta]) / (1 + variance)
    squares, expected = shares[:, used] @ copies[used]
    stride = (part.spans[0, 2] // _SAMPLED_ROWS) | 1
    return np.array([squares, expected, expected / stride])


def _least_count(part: Partition) -> float:
    model, own = part.model, _own_rows(part)
    used = model.weights is None or model.weights[own] > 0
    return float(model.likelihood.lower[own].min(where=used, initial=np.inf))


def _expected_under(part: Partition, params: Floats, least: float) -> float:
    rows, eta, log_scale, copies = _sample(part, params)
    could = copies > 0
    if rows.truncation is not None:
        could &= rows.truncation[0] < least
    if not could.any():
        return 0.0
    under = Censored(np.zeros(could.sum()), least - 1)
    rows, log_scale = (
        replace(rows.take(np.flatnonzero(could)), y=under),
        log_scale if log_scale is None else log_scale[could],
    )
    return float(copies[could] @ np.exp(rows.likelihood.loglik(eta[could], log_scale)))
