"""Everything that defines a fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _kernels
from ._arrays import Design, Floats, Indices
from ._cached import cached_property
from .likelihood import Likelihood


@dataclass
class ModelData:
    """Checked rows and their designs. `scale` is None if log_scale is one constant, or absent."""

    likelihood: Likelihood
    X: Design
    scale: Design | None = None
    offset: Floats | None = None
    freq_weights: Floats | None = None
    sampling_weights: Floats | None = None
    cluster: Indices | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Align what an out-of-band pickle did not, or every pass would have to."""
        for name, value in state.items():
            vars(self)[name] = np.require(value, None, "A") if type(value) is np.ndarray else value

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of coefficients for the mean and for log_scale."""
        constant = int(self.likelihood.family.scale_name is not None)
        return self.X.shape[1], constant if self.scale is None else self.scale.shape[1]

    @property
    def nobs(self) -> float:
        return self.likelihood.n if self.freq_weights is None else float(self.freq_weights.sum())

    @cached_property
    def sparse(self) -> bool:
        return any(hasattr(design, "tocsr") for design in (self.X, self.scale))

    @cached_property
    def weights(self) -> Floats | None:
        """What each row's log-likelihood is multiplied by."""
        return _product(self.freq_weights, self.sampling_weights)

    @property
    def score_weights(self) -> Floats | None:
        """What the square of a row's score is multiplied by: copies add, but weights square."""
        return _product(self.weights, self.sampling_weights)

    def take(self, rows: Indices) -> ModelData:
        rows = np.asarray(rows)
        parts = (self.X, self.scale, self.offset, self.freq_weights, self.sampling_weights)
        taken = [None if part is None else take_rows(part, rows) for part in (*parts, self.cluster)]
        return ModelData(self.likelihood.take(rows), *taken)

    def censoring(self) -> dict[str, float]:
        """How many observations are exact, and how many are censored in each way."""
        likelihood = self.likelihood
        least: Any = 0 if likelihood.family.counts else -np.inf
        most: Any = likelihood.size if likelihood.family.name == "binomial" else np.inf
        if likelihood.window is not None:
            least, most = likelihood.window
        exact = likelihood.lower == likelihood.upper
        below, above = likelihood.lower <= least, likelihood.upper >= most
        hidden = ~exact
        kinds = (
            exact,
            hidden & (below > above),
            hidden & (above > below),
            hidden & (below == above),
        )
        weights = self.freq_weights
        totals = (
            np.count_nonzero(kind) if weights is None else (weights * kind).sum() for kind in kinds
        )
        return dict(zip(("exact", "left", "right", "interval"), map(float, totals), strict=True))


def take_rows(values: Any, rows: slice | Indices, axis: int = 0) -> Any:
    """These rows of an array or a sparse design."""
    if not isinstance(values, np.ndarray):
        return values[rows]
    axis %= values.ndim
    if isinstance(rows, slice) or axis or values.dtype != np.float64 or rows.dtype != np.int64:
        return values[(slice(None),) * axis + (rows,)]
    taken = np.empty((len(rows), values[0].size))
    _kernels.gather_rows(values.reshape(len(values), -1), np.ascontiguousarray(rows), taken)
    return taken.reshape(len(rows), *values.shape[1:])


def _product(a: Floats | None, b: Floats | None) -> Floats | None:
    return b if a is None else a if b is None else a * b
