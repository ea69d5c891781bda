"""Censored observations for NumPyro on the CPU."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ..likelihood import Likelihood
from ._observed import likelihood_of, recorded, replicated
from ._shared import needs_extra, parameters_of, result_shape

with needs_extra("numpyro"):
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro.distributions import Distribution, constraints

from .jax import _as_jax, _Traced, loglik

__all__ = ["observe"]


def observe(
    name: str, likelihood: Likelihood, eta: ArrayLike, log_scale: ArrayLike | None = None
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
    distribution = _Observed(likelihood, *map(_as_jax, parameters_of(likelihood, eta, log_scale)))
    # Predictive masks a model, and would otherwise repeat the data of a site that is observed.
    key = numpyro.prng_key() if numpyro.get_mask() is False else None
    values = distribution.record if key is None else distribution.sample(key)
    return numpyro.sample(name, distribution, obs=values)


class _Observed(Distribution):
    pytree_data_fields = ("likelihood", "parameters", "record")

    def __init__(self, likelihood: Likelihood, *parameters: jax.Array) -> None:
        self.likelihood, self.parameters = likelihood, parameters
        if isinstance(likelihood._prepared, _Traced):
            like = jax.ShapeDtypeStruct((likelihood.n,), self._dtype)
            self.record = jax.pure_callback(
                lambda rows: recorded(rows).astype(like.dtype),
                like,
                likelihood,
                vmap_method="sequential",
            )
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
        return loglik(likelihood_of(value, self.likelihood), *self.parameters)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        like = jax.ShapeDtypeStruct(self.shape(sample_shape), self._dtype)

        def draw(seed: jax.Array, likelihood: Likelihood, *parameters: jax.Array) -> np.ndarray:
            rng = np.random.default_rng(np.asarray(seed))
            return replicated(likelihood, rng, like.shape, like.dtype, *parameters)

        given = jax.random.key_data(key), self.likelihood, *jax.lax.stop_gradient(self.parameters)
        return jax.pure_callback(draw, like, *given, vmap_method="sequential")
