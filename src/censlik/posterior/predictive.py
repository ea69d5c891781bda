"""Predictions, new responses and log-likelihoods at draws from the posterior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Floats
from ..results.blocks import over_blocks
from ..results.cases import Cases, cases_of, fitted_cases
from ..results.distribution import Distribution, from_kernel_scale
from ..results.predict import Quantity
from ..results.sampling import sample

if TYPE_CHECKING:
    from ..results.fit import Fit


def _theta(fit: Fit, draws: Floats) -> Floats:
    return fit.surface.from_user(draws) if fit.predictors.internal else draws


def _each_block(fit: Fit, draws: Floats, cases: Cases, task: Callable[..., None]) -> None:
    """``task(rows, repeated, eta, log_scale)``, with every row at every draw, draws innermost."""
    theta = _theta(fit, draws)

    def run(rows: slice) -> None:
        eta, log_scale = fit.predictors.at(cases.take(rows), theta)
        if log_scale is not None:
            log_scale = np.broadcast_to(log_scale, eta.shape).T.ravel()
        task(rows, np.arange(rows.start, rows.stop).repeat(len(draws)), eta.T.ravel(), log_scale)

    over_blocks(fit, len(cases), run, len(draws))


def _responses(fit: Fit, cases: Cases, eta: Floats, log_scale: Any, seed: list[int]) -> Floats:
    law = Distribution(fit.family, eta, log_scale, cases.size, cases.window)
    return from_kernel_scale(fit.family, sample(law, np.random.default_rng(seed)))


def simulate(fit: Fit, draws: Floats, rng: np.random.Generator, cases: Cases) -> Floats:
    seed, bare = int(rng.integers(1 << 63)), cases.undesigned()
    out = np.empty((len(cases), len(draws)))

    def fill(rows: slice, repeated: Any, eta: Floats, log_scale: Any) -> None:
        values = _responses(fit, bare.take(repeated), eta, log_scale, [seed, rows.start])
        out[rows] = values.reshape(-1, len(draws))

    _each_block(fit, draws, cases, fill)
    return out.T


def predict(
    fit: Fit,
    draws: Floats,
    rng: np.random.Generator,
    new: Any,
    kind: str,
    level: float,
    options: dict[str, Any],
) -> Any:
    import pandas as pd

    quantity = None if kind == "response" else Quantity.asked(fit, new, kind, options)
    cases = cases_of(fit, new, options) if quantity is None else quantity.cases
    seed, bare = int(rng.integers(1 << 63)), cases.undesigned()
    ends = (np.ceil(np.array([1 - level, 1 + level]) / 2 * len(draws) - 1e-9) - 1).astype(int)
    out = np.empty((len(cases), 4))

    def fill(rows: slice, repeated: Any, eta: Floats, log_scale: Any) -> None:
        if quantity is None:
            values = _responses(fit, bare.take(repeated), eta, log_scale, [seed, rows.start])
        else:
            values = replace(quantity, cases=bare).take(repeated)(eta, log_scale)
        values = values.reshape(-1, len(draws))
        out[rows, 0], out[rows, 1] = values.mean(axis=1), values.std(axis=1)
        out[rows, 2:] = np.sort(values, axis=1)[:, ends.clip(0)]

    _each_block(fit, draws, cases, fill)
    return pd.DataFrame(out, cases.index, ["mean", "sd", "lower", "upper"])


def pointwise_loglik(fit: Fit, draws: Floats) -> Floats:
    cases, likelihood, theta = fitted_cases(fit), fit.model.likelihood, _theta(fit, draws)
    out = np.empty((len(draws), len(cases)))

    def fill(some: slice) -> None:
        eta, log_scale = fit.predictors.at(cases, theta[some])
        if log_scale is not None:
            log_scale = np.broadcast_to(log_scale, eta.shape)
        likelihood.loglik(eta, log_scale, out=out[some], threads=1)

    over_blocks(fit, len(draws), fill, len(cases))
    return out
