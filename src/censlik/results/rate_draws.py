"""Joint posterior draws of the fitted rows' rates, made a block of rows at a time."""

from __future__ import annotations

import numpy as np

from .._arrays import Floats, Indices
from ..data import ModelData, take_rows
from ..fitting.inference import critical_value
from ..mixed.quantiles import skew_slopes, stratified_normals
from ..response import Censored
from .distribution import Distribution, open_uniforms
from .predictor import Predictor
from .record import Record

_MOST_DRAWS = 8000
_AFFORDABLE_VALUES = 1 << 20
_TAIL_DRAWS = 10  # beyond each end of an interval
_MOST_LEVEL = 0.999


class RateDraws:
    """A row's rate holds every random effect and, for the negative binomial, its own."""

    def __init__(
        self,
        record: Record,
        rows: ModelData,
        groups: Indices,
        level: float,
        rng: np.random.Generator,
    ) -> None:
        """Only draws for rows of one group need be joint."""
        if level > _MOST_LEVEL:
            raise ValueError(
                f"The level of a rate's interval is at most {_MOST_LEVEL}, not {level}."
            )
        self.rows, self.predictor = rows, Predictor(record, "zero")
        # A rate that rests on one site has no noise, unless its row has an effect of its own.
        noisy = groups.max() + 1 < len(rows) or self.predictor.family.scale_name is not None
        affordable = min(_AFFORDABLE_VALUES * (8 if noisy else 1) // len(rows), _MOST_DRAWS)
        self.count = max(affordable, round(2 * _TAIL_DRAWS / min(1 - level, 0.05)))
        self.effects = None
        if record.mixed is None:
            self.params = _coefficient_draws(self.predictor, rows, level, self.count, rng)
        else:
            from ..mixed.conditional import Conditional
            from ..mixed.posterior import posterior_draws

            conditional = Conditional(rows, record.optimum, record.threads)
            self.params, self.site, self.effects = posterior_draws(
                conditional, groups, self.count, rng
            )
        self.entropy = int(rng.integers(2**63))

    def of(self, some: Indices) -> Floats:
        """(rows, draws)."""
        rows, predictor = self.rows, self.predictor
        eta = take_rows(rows.X, some) @ self.params[:, predictor.mean].T
        if rows.offset is not None:
            eta += rows.offset[some, None]
        if self.effects is not None:
            eta += self.effects[self.site[some]]
        if rows.family.bounded:
            return Distribution(rows.family, eta.ravel()).unit_mean.reshape(eta.shape)
        if predictor.family.scale_name is None:
            return np.exp(eta, out=eta)
        return self._with_own_effects(some, eta)

    def _with_own_effects(self, some: Indices, eta: Floats) -> Floats:
        """Given its count y and mean mu, a row's effect is Gamma(1 / alpha + y, 1 / alpha + mu)."""
        rows, of_scale = self.rows, self.params[:, self.predictor.scale].T
        rng = np.random.default_rng([self.entropy, int(some[0])])  # the same on any thread
        log_alpha = of_scale if rows.scale is None else take_rows(rows.scale, some) @ of_scale
        log_alpha = np.broadcast_to(np.clip(log_alpha, -60, 30), eta.shape)
        size = np.ones((len(some), 1)) if rows.size is None else rows.size[some, None]
        assert isinstance(rows.y, Censored)
        lower, upper = rows.y.lower[some], rows.y.upper[some]
        counts = np.repeat(lower[:, None], self.count, axis=1)
        if (hidden := lower < upper).any():
            sizes, *ends = (np.repeat(v[hidden], self.count) for v in (size, lower, upper))
            law = Distribution(rows.family, eta[hidden].ravel(), log_alpha[hidden].ravel(), sizes)
            drawn = law.quantile(open_uniforms(rng, len(sizes)), *ends)
            counts[hidden] = drawn.reshape(-1, self.count)
        shape = np.exp(-log_alpha)
        return rng.standard_gamma(shape + counts) / (shape * np.exp(-eta) + size)


def _coefficient_draws(
    predictor: Predictor, rows: ModelData, level: float, count: int, rng: np.random.Generator
) -> Floats:
    """(draws, coefficients), as wide as the t intervals. Only a true likelihood gives a skew."""
    record, mean = predictor.record, predictor.mean
    root = record.inference.root
    if record.cov_type != "observed" and np.isnan(record.inference.se[mean]).any():
        raise ValueError("The clusters cannot estimate every error of this fit, so nor a rate's.")
    steps = root.T @ stratified_normals(rng, len(root), count)
    widening = critical_value(level, record.inference.df) / critical_value(level, np.inf)
    params = record.params + widening * steps.T
    if record.cov_type == "observed":
        (eta, log_scale, _), variances = predictor.at(rows), predictor.variances(rows)[0]
        if predictor.family.scale_name is None:  # the rows may still have one, at its limit
            log_scale = -np.inf
        slopes = skew_slopes(
            steps[mean],
            rows.X,
            variances,
            rows.likelihood,
            rows.weights,
            eta,
            log_scale if rows.family.scale_name else None,
        )
        params[:, mean] += slopes.T @ root[:, mean].T @ root[:, mean]
    return params
