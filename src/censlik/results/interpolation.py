"""Sums of many smooth functions over the same points, for the price of one pass over the points."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._arrays import Floats

_TERMS = (32, 64, 128, 256, 512)
_TOLERANCE = 1e-12  # of a function's largest coefficient


def chebyshev_series(functions: Callable[[Floats], Floats], most_terms: float) -> Floats | None:
    """Coefficients, on the last axis, of functions on [-1, 1]; None if they need too many.

    The first along the leading axis set the length. The others, their derivatives, are noisier.
    """
    from scipy.fft import dct

    for terms in (terms for terms in _TERMS if terms <= most_terms):
        series = dct(functions(np.cos(np.pi * (np.arange(terms) + 0.5) / terms))) / terms
        series[..., 0] /= 2
        sizes = np.abs(series[0])
        small = sizes <= _TOLERANCE * sizes.max(axis=-1, keepdims=True)
        needed = np.flatnonzero(~small.reshape(-1, terms).all(axis=0)).max(initial=0) + 1
        if needed <= terms - 4:
            return series[..., : needed + 4]
    return None


def weighted_polynomials(x: Floats, weights: Floats, terms: int) -> Floats:
    """The first Chebyshev polynomials at x, times the weights: (terms, points)."""
    out, twice = np.empty((max(terms, 2), len(x))), 2 * x
    out[0], out[1] = weights, weights * x
    for k in range(2, terms):
        np.multiply(out[k - 1], twice, out=out[k])
        out[k] -= out[k - 2]
    return out[:terms]
