"""The shapes that eta and log_scale may have."""

from __future__ import annotations

import math

import numpy as np

from ._arrays import Floats, as_floats


def shape_error(name: str, shape: tuple[int, ...], n: int) -> ValueError:
    return ValueError(
        f"{name} has shape {tuple(shape)}, but must be a scalar or have last axis {n}, one "
        f"value a row. Flatten a column; for one value a draw, broadcast it to (draws, {n})."
    )


def _as_parameter(values: object, name: str, n: int) -> Floats:
    if values is None:
        raise ValueError(f"{name} must be a number or an array, not None.")
    array = as_floats(values, name)
    if array.ndim and array.shape[-1] != n:
        raise shape_error(name, array.shape, n)
    return array


def as_draws(
    given_eta: object, given_scale: object, n: int
) -> tuple[tuple[int, ...] | None, int, Floats, Floats | None]:
    """The result's shape (None for n values), its number of draws, and both as (draws, n)."""
    eta = _as_parameter(given_eta, "eta", n)
    log_scale = None if given_scale is None else _as_parameter(given_scale, "log_scale", n)
    if eta.ndim <= 1 and (log_scale is None or log_scale.ndim <= 1):
        return None, 1, eta, log_scale
    scale_shape = () if log_scale is None else log_scale.shape
    try:
        shape = np.broadcast_shapes(eta.shape, scale_shape)
    except ValueError:
        raise ValueError(f"eta {eta.shape} and log_scale {scale_shape} differ in shape.") from None
    draws = math.prod(shape[:-1])
    if log_scale is not None:
        log_scale = np.broadcast_to(log_scale, shape).reshape(draws, n)
    return shape, draws, np.broadcast_to(eta, shape).reshape(draws, n), log_scale
