"""The delta method, for any function of the coefficients.

Its interval is the function's range as the coefficients move, in the direction that changes it
most, to the ends of that direction's t interval. So exp(b) gets the exponentials of b's ends.
"""

from __future__ import annotations

import numpy as np

from .._arrays import Floats
from ..fitting.inference import Inference
from .estimates import Estimate
from .functions import Function, OfCoefficients
from .record import Record
from .region import extremes

# Steps, in standard errors. A badly conditioned design's coefficients carry more rounding.
_STEP, _ROUGH_STEP = 1e-4, 3e-3
_PLACES = np.linspace(-1, 1, 9)[:, None]  # along an interval
_MOST_FOLLOWED = 500  # outputs. Each takes calls of its own, so more get symmetric intervals.


def delta(record: Record, function: OfCoefficients, level: float) -> Estimate:
    params, inference = record.params, record.inference
    evaluate = Function(function, record.names)
    estimate = evaluate(params[None])[0]
    known = np.isfinite(estimate)
    if not inference.estimated.all():  # alpha is on its boundary: what depends on it has no error
        known &= evaluate(np.where(inference.estimated, params, np.log(0.5))[None])[0] == estimate
    with np.errstate(all="ignore"):
        gradients, shift = _slopes(evaluate, params, inference)
        spread = inference.spread_by(lambda V: ((gradients @ V) * gradients).sum(axis=1), known)
        changes = _PLACES * spread.reach(level)
        values = estimate + shift + changes
        if (count := len(estimate)) <= _MOST_FOLLOWED:
            ways = inference.to_user(gradients @ inference.t_cov) / spread.t_se[:, None] ** 2
            points = params + inference.shift + np.nan_to_num(changes[..., None] * ways)
            found = evaluate(points.reshape(-1, len(params))).reshape(-1, count, count)
            own = found.diagonal(axis1=1, axis2=2)
            values = np.where(np.isnan(own + changes), values, own)
    columns = estimate, spread.se, *extremes(values, estimate)
    return Estimate(*(x.reshape(evaluate.shape) if evaluate.shape else x.item() for x in columns))


def _slopes(evaluate: Function, params: Floats, inference: Inference) -> tuple[Floats, Floats]:
    """By differences: the gradients in the inference's coordinates, and the change by its shift."""
    variances = inference.sampling.diagonal()
    if inference.blind is not None:  # where a robust variance is 0, the model's is not
        variances = variances + np.abs(inference.blind.diagonal())
    step = _STEP if inference.basis is None else _ROUGH_STEP
    lengths = step * np.sqrt(np.where(variances > 0, variances, 1))
    steps = inference.to_user(np.diag(lengths * inference.estimated))
    steps = np.vstack([steps, step * inference.shift])
    ahead, behind = np.split(evaluate(np.vstack([params + steps, params - steps])), 2)
    slopes = (ahead - behind).T / (2 * np.append(lengths, step))
    return slopes[:, :-1], slopes[:, -1]
