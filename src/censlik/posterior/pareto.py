"""Pareto smoothing of importance weights (Vehtari, Simpson, Gelman, Yao and Gabry, 2024)."""

from __future__ import annotations

import numpy as np

from .._arrays import Floats


def smoothed(log_weights: Floats) -> tuple[Floats, float]:
    """Weights over the largest raw one, with their tail replaced by a fitted one; and its shape.

    Estimates can be trusted if the shape, k, is below 0.7.
    """
    weights = np.exp(log_weights - log_weights.max())
    length = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    largest = np.argpartition(weights, -length - 1)[-length - 1 :]
    largest = largest[np.argsort(weights[largest])]
    threshold, tail = weights[largest[0]], largest[1:]
    excess = weights[tail] - threshold
    if not excess[length // 4] > 1e-100:
        return weights, np.inf
    shape, scale = _fit_tail(excess)
    log_survival = np.log1p(-(np.arange(length) + 0.5) / length)
    with np.errstate(over="ignore"):
        weights[tail] = np.minimum(threshold + scale * np.expm1(-shape * log_survival) / shape, 1)
    return weights, shape


def _fit_tail(excess: Floats) -> tuple[float, float]:
    """The generalised Pareto fit of Zhang and Stephens (2009), drawn slightly towards k = 0.5."""
    n = len(excess)
    size = 30 + int(np.sqrt(n))
    spacing = 1 - np.sqrt(size / (np.arange(size) + 0.5))
    rates = 1 / excess[-1] + spacing / (3 * excess[int(n / 4 + 0.5) - 1])
    shapes = np.log1p(-np.outer(rates, excess)).mean(axis=1)
    profile = n * (np.log(-rates / shapes) - shapes - 1)
    rate = np.average(rates, weights=np.exp(profile - profile.max()))
    shape = np.log1p(-rate * excess).mean()
    return float((n * shape + 5) / (n + 10)), float(-shape / rate)
