"""Censored observations for NumPyro on the CPU."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ..likelihood import Likelihood
from ._observed import recorded, replicated, with_values
from ._shared import needs_extra, pack, result_shape

with needs_extra("numpyro"):
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro.distributions import Distribution, constraints
    from numpyro.primitives import _PYRO_STACK

from .jax import _arguments, _Traced, loglik

__all__ = ["observe"]


def observe(
    name: str,
    likelihood: Likelihood,
    eta: ArrayLike,
    log_scale: ArrayLike | None = None,
    *,
    rows: ArrayLike | slice | None = None,
) -> jax.Array | np.ndarray:
    """Add the rows to a model as an observed site, with one log-likelihood a row.

    Parameters
    ----------
    name : str
        The site's name.
    likelihood : Likelihood
        The rows.
    eta, log_scale : array_like
        Scalars, or with last axis n.
    rows : array_like of int, optional
        A minibatch, such as the positions of a plate with a `subsample_size`.

    Returns
    -------
    array
        Each row's value, its one limit, or the middle of its range. Under `Predictive`, new
        values of Y, before any censoring.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> likelihood = cl.Likelihood("poisson", cl.Censored([1, 12], [9, 12]))
    >>> def model():
    ...     observe("deaths", likelihood, numpyro.sample("log_rate", dist.Normal(2, 1)))
    >>> numpyro.infer.Predictive(model, num_samples=50)(jax.random.key(0))["deaths"].shape
    (50, 2)
    """
    likelihood, parameters = _arguments(likelihood, eta, log_scale, rows)
    distribution = CensoredRows(likelihood, *map(jnp.atleast_1d, parameters))
    key = numpyro.prng_key() if _predicting() else None
    values = distribution.record if key is None else distribution.sample(key)
    return numpyro.sample(name, distribution, obs=values)


def _predicting() -> bool:
    """Whether the whole model is masked, as by Predictive, which would repeat observed data.

    `numpyro.get_mask` cannot tell that inside a scan, or under a mask of the model's own.
    """
    return any(isinstance(h, numpyro.handlers.mask) and h.mask is False for h in _PYRO_STACK)


class CensoredRows(Distribution):
    pytree_data_fields = ("likelihood", "parameters", "record")
    record: jax.Array | np.ndarray

    def __init__(self, likelihood: Likelihood, *parameters: jax.Array) -> None:
        self.likelihood, self.parameters = likelihood, parameters
        if isinstance(likelihood._prepared, _Traced):
            self.record = _on_host(recorded, (likelihood.n,), self._dtype, likelihood)
        else:
            self.record = recorded(likelihood)
        super().__init__(result_shape(likelihood.n, *(p.shape for p in parameters)))

    @property
    def _dtype(self) -> np.dtype:
        return jnp.result_type(int if self.likelihood.family.counts else float)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        family = self.likelihood.family
        continuous = constraints.positive if family.logged else constraints.real
        return constraints.nonnegative_integer if family.counts else continuous

    def log_prob(self, value: ArrayLike) -> jax.Array:
        if value is self.record:
            return loglik(self.likelihood, *self.parameters)
        # A scan stacks its steps' rows, so these too may have leading axes.
        (words,), layout = jax.tree.flatten(self.likelihood)

        def prepare(rows: Likelihood, values: np.ndarray) -> np.ndarray:
            return pack(with_values(values, rows))[4].view(np.uint32)

        def of_one(words: jax.Array, values: jax.Array, *parameters: jax.Array) -> jax.Array:
            rows = jax.tree.unflatten(layout, [words])
            words = _on_host(prepare, words.shape, words.dtype, rows, values)
            return loglik(jax.tree.unflatten(layout, [words]), *parameters)

        given = jnp.asarray(value), *self.parameters
        shape = jnp.broadcast_shapes(self.batch_shape, given[0].shape)
        each = jnp.vectorize(of_one, signature=f"(c,w){',(n)' * len(given)}->(n)")
        return each(words, *(jnp.broadcast_to(part, shape) for part in given))

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        shape, dtype = self.shape(sample_shape), self._dtype

        def draw(rows: Likelihood, seed: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
            return replicated(rows, np.random.default_rng(seed), shape, dtype, *parameters)

        given = jax.random.key_data(key), *jax.lax.stop_gradient(self.parameters)
        return _on_host(draw, shape, dtype, self.likelihood, *given)


def _on_host(
    function: Callable[..., np.ndarray],
    shape: tuple[int, ...],
    dtype: np.dtype,
    likelihood: Likelihood,
    *arrays: jax.Array,
) -> jax.Array:
    """``function(likelihood, *arrays)`` in NumPy.

    Arrays cross as bytes, since the callback's thread may not have this one's 64-bit mode.
    """
    dtypes = [array.dtype for array in arrays]

    def call(rows: Likelihood, *sent: jax.Array) -> np.ndarray:
        given = (np.asarray(a).view(kind)[..., 0] for a, kind in zip(sent, dtypes, strict=True))
        return np.ascontiguousarray(function(rows, *given), dtype)[..., None].view(np.uint8)

    like = jax.ShapeDtypeStruct((*shape, dtype.itemsize), np.uint8)
    sent = (jax.lax.bitcast_convert_type(array, np.uint8) for array in arrays)
    found = jax.pure_callback(call, like, likelihood, *sent, vmap_method="sequential")
    return jax.lax.bitcast_convert_type(found, dtype)
