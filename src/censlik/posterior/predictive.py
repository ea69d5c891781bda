"""Predictions, new responses and log-likelihoods at draws from the posterior."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats, Indices
from ..data import ModelData
from ..results.blocks import by_row, over_blocks
from ..results.distribution import Distribution, kernel_window, pick, pick_range
from ..results.predict import asked
from ..results.predictor import Linear, Predictor
from ..results.rows import rows_asked

if TYPE_CHECKING:
    import pandas as pd

# Takes the positions of some rows, each once for every draw, and their predictors at those draws.
AtDraws = Callable[[Indices, Linear], Floats]


def _at_draws(
    predictor: Predictor, rows: ModelData, draws: Floats, function: AtDraws, part: slice
) -> Floats:
    """The function for a block of rows, (rows, draws)."""
    eta, log_scale, _ = predictor.at(rows.take(part), draws)
    at = Linear(eta.T.ravel(), np.broadcast_to(log_scale, eta.shape).T.ravel())
    return function(np.arange(part.start, part.stop).repeat(len(draws)), at).reshape(-1, len(draws))


def _responses(rows: ModelData, rng: np.random.Generator) -> AtDraws:
    seed, window = int(rng.integers(1 << 63)), kernel_window(rows.family, rows.truncation)

    def draw(positions: Indices, at: Linear) -> Floats:
        size, ends = pick(rows.size, positions), pick_range(window, positions)
        law = Distribution(rows.family, at.eta, at.log_scale, size, ends)
        return law.draw(np.random.default_rng([seed, positions[0]]))  # whichever thread does it

    return draw


def simulate(
    predictor: Predictor, rows: ModelData, draws: Floats, rng: np.random.Generator
) -> Floats:
    out, responses = np.empty((len(rows), len(draws))), _responses(rows, rng)

    def fill(part: slice) -> None:
        out[part] = _at_draws(predictor, rows, draws, responses, part)

    over_blocks(len(rows), fill, predictor.threads, len(draws))
    return out.T


def predict(
    predictor: Predictor,
    draws: Floats,
    rng: np.random.Generator,
    new: object,
    kind: str,
    level: float,
    options: Mapping[str, object],
) -> pd.DataFrame:
    import pandas as pd

    if kind == "response":
        rows = rows_asked(predictor.record, new, options)
        function = _responses(rows, rng)
    else:
        rows, quantity = asked(predictor, new, kind, options)

        def function(positions: Indices, at: Linear) -> Floats:
            return quantity.take(positions)(at)

    ends = (np.ceil(np.array([1 - level, 1 + level]) / 2 * len(draws) - 1e-9) - 1).astype(int)

    def block(part: slice) -> tuple[Floats, ...]:
        values = _at_draws(predictor, rows, draws, function, part)
        return values.mean(axis=1), values.std(axis=1), *np.sort(values, axis=1)[:, ends.clip(0)].T

    columns = by_row(len(rows), 4, block, predictor.threads, len(draws))
    return pd.DataFrame(columns.T, rows.labels.of_rows(), ["mean", "sd", "lower", "upper"])


def pointwise_loglik(predictor: Predictor, rows: ModelData, draws: Floats) -> Floats:
    out = np.empty((len(draws), len(rows)))

    def fill(some: slice) -> None:
        eta, log_scale, _ = predictor.at(rows, draws[some])
        log_scales = np.broadcast_to(log_scale, eta.shape) if rows.family.scale_name else None
        rows.likelihood.loglik(eta, log_scales, out=out[some], threads=1)

    over_blocks(len(draws), fill, predictor.threads, len(rows))
    return out
