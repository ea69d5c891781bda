"""Predictions, new responses and log-likelihoods at draws from the posterior."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats
from ..data import ModelData
from ..results.blocks import by_row, over_blocks
from ..results.distribution import draw
from ..results.predict import asked
from ..results.predictor import Predictor
from ..results.quantity import Quantity
from ..results.rows import rows_asked

if TYPE_CHECKING:
    import pandas as pd


def _responses(
    predictor: Predictor, rows: ModelData, draws: Floats, seed: int, part: slice
) -> Floats:
    """A new response for each draw and each row of a block, the same whichever thread does it."""
    some, rng = rows.take(part), np.random.default_rng([seed, part.start])
    eta, log_scale, _ = predictor.at(some, draws)
    return draw(rows.family, eta, log_scale, some.size, some.truncation, rng)


def _predictions(
    predictor: Predictor, rows: ModelData, draws: Floats, quantity: Quantity, part: slice
) -> Floats:
    return quantity.take(part).at_each(predictor.at(rows.take(part), draws))


def simulate(
    predictor: Predictor, rows: ModelData, draws: Floats, rng: np.random.Generator
) -> Floats:
    block = partial(_responses, predictor, rows, draws, int(rng.integers(1 << 63)))
    return by_row(len(rows), len(draws), block, predictor.threads, len(draws))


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
        at_draws = partial(_responses, predictor, rows, draws, int(rng.integers(1 << 63)))
    else:
        rows, quantity = asked(predictor, new, kind, options)
        at_draws = partial(_predictions, predictor, rows, draws, quantity)

    ends = (np.ceil(np.array([1 - level, 1 + level]) / 2 * len(draws) - 1e-9) - 1).astype(int)

    def block(part: slice) -> tuple[Floats, ...]:
        values = at_draws(part).T.copy()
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
