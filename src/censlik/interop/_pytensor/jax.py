"""The operation in JAX, for the NumPyro and BlackJAX samplers."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.link.jax.dispatch import jax_funcify

from .._shared import result_shape
from ..jax import _as_words, _derivatives
from .op import CensoredDerivatives


@jax_funcify.register(CensoredDerivatives)
def _funcify(op: CensoredDerivatives, **kwargs: object) -> Callable[..., object]:
    def evaluate(columns: np.ndarray | jax.Array, *parameters: jax.Array) -> object:
        result_shape(columns.shape[1], *map(jnp.shape, parameters))
        if isinstance(columns, np.ndarray):
            words = _as_words(columns)
        elif columns.dtype == np.float64:
            words = jax.lax.bitcast_convert_type(columns, np.uint32).reshape(len(columns), -1)
        else:
            raise TypeError("Set jax_enable_x64, or JAX rounds the likelihood's data to float32.")
        values = _derivatives(op.header, op.order, words, *map(jnp.asarray, parameters))
        return values if op.order else values[0]

    return evaluate
