"""The delta method, for any function of the coefficients."""

from __future__ import annotations

import numpy as np

from .estimates import Estimate
from .functions import Function, OfCoefficients
from .record import Record

# Steps, in standard errors. A badly conditioned design's coefficients carry more rounding.
_STEP, _ROUGH_STEP = 1e-4, 3e-3


def delta(record: Record, function: OfCoefficients, level: float) -> Estimate:
    params, inference = record.params, record.inference
    evaluate = Function(function, record.names)
    estimate = evaluate(params[None])[0]
    variances = inference.sampling.diagonal()
    if inference.blind is not None:  # where a robust variance is 0, the model's is not
        variances = variances + np.abs(inference.blind.diagonal())
    step = _STEP if inference.basis is None else _ROUGH_STEP
    lengths = step * np.sqrt(np.where(variances > 0, variances, 1))
    steps = np.diag(lengths * inference.estimated)
    steps = steps if inference.basis is None else steps @ inference.basis
    steps = np.vstack([steps, step * inference.shift])
    ahead, behind = np.split(evaluate(np.vstack([params + steps, params - steps])), 2)
    known = np.isfinite(estimate)
    if not inference.estimated.all():  # alpha is on its boundary: what depends on it has no error
        elsewhere = np.where(inference.estimated, params, np.log(0.5))
        known &= evaluate(elsewhere[None])[0] == estimate
    with np.errstate(invalid="ignore"):
        slopes = (ahead - behind).T / (2 * np.append(lengths, step))
        gradients, shift = slopes[:, :-1], slopes[:, -1]
        spread = inference.spread_by(lambda V: ((gradients @ V) * gradients).sum(axis=1), known)
        found = estimate, spread.se, *spread._replace(shift=shift).interval(estimate, level)
    return Estimate(*(x.reshape(evaluate.shape) if evaluate.shape else x.item() for x in found))
