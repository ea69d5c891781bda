"""Censored objectives and metrics for XGBoost and LightGBM, whose output is then eta."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._arrays import as_floats
from ..likelihood import Likelihood
from ._shared import Packed, as_array, evaluate, needs_extra, pack, parameters_of, weighted_mean

if TYPE_CHECKING:
    from lightgbm import Dataset
    from xgboost import DMatrix

__all__ = ["LightGBMLoss", "XGBoostLoss"]

Data: TypeAlias = "DMatrix | Dataset"
Positions: TypeAlias = np.ndarray | Sequence[int] | slice

METRIC_NAME = "censored-nll"

# A label is one float32, which cannot hold an interval, so its bits hold the row's position. The
# patterns start below -2^40, where no real label lies, at a place that depends on the data.
_FIRST_LABEL = int(np.float32(-(2.0**40)).view(np.uint32))
_MOST_ROWS = 1 << 28

_LONGEST_STEP = 2.0  # in a count's eta, for a row that is alone in its leaf
_TINY = 1e-16

# For each of the hosts' data sets in use: whose rows it holds, their positions and likelihood.
_subsets: WeakKeyDictionary[Data, tuple[object, np.ndarray, Packed]] = WeakKeyDictionary()


class _Loss:
    def __init__(self, likelihood: Likelihood, log_scale: ArrayLike | None = None) -> None:
        parameters_of(likelihood, 0.0, log_scale)
        if likelihood.n > _MOST_ROWS:
            raise ValueError(f"Boosting takes at most {_MOST_ROWS:,} rows.")
        self.likelihood = likelihood
        self._scales = [] if log_scale is None else [as_floats(log_scale, "log_scale").copy()]
        self._unit = 1.0
        for scale in self._scales:
            if scale.shape not in ((), (likelihood.n,)):
                raise ValueError(f"log_scale must be one number, or {likelihood.n}: one a row.")
            usable = np.isfinite(scale) | (likelihood.family.counts & (scale < 0))
            if not usable.all():
                row = usable.argmin()
                raise ValueError(f"log_scale is {scale.flat[row]} in row {row}. Give it a value.")
            if not likelihood.family.counts:
                # The hosts' default penalties expect squared error, whose curvature is 1.
                self._unit = float(np.exp(2 * scale.mean()))
        self._first_label = _FIRST_LABEL + crc32(pack(likelihood)[4].data) % _MOST_ROWS

    def objective(self, eta: np.ndarray, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and a positive curvature of the weighted negative log-likelihood."""
        gradient, curvature = self._evaluate(eta, data, (1, 2))
        # Where the loss is concave or flat, a Newton step would stop the trees or fly off.
        np.abs(curvature, out=curvature)
        if self.likelihood.family.counts:
            np.maximum(curvature, _least_curvature(gradient), out=curvature)
        else:
            curvature *= self._unit
            curvature += _TINY
        gradient *= -self._unit
        if (weights := _weights(data)) is not None:  # neither host applies them for us
            gradient *= weights
            curvature *= weights
        return gradient, curvature

    def _mean_loss(self, eta: np.ndarray, data: Data) -> float:
        (values,) = self._evaluate(eta, data, (0,), np.float64)
        return -weighted_mean(values, _weights(data))

    def _evaluate(
        self, eta: np.ndarray, data: Data, wanted: tuple[int, ...], dtype: DTypeLike = np.float32
    ) -> list[np.ndarray]:
        rows, packed = self._subset(data)
        eta = as_array(eta)
        if eta.shape not in (rows.shape, (len(rows), 1)):
            raise ValueError(f"eta has shape {eta.shape}, but the data have {len(rows)} rows.")
        scales = [scale[rows] if scale.ndim else scale for scale in self._scales]
        parameters = [eta.reshape(-1), *(scale.astype(eta.dtype, copy=False) for scale in scales)]
        return evaluate(packed, parameters, wanted, dtype)

    def _labels(self, X: object, rows: Positions) -> np.ndarray:
        positions = np.ravel(np.arange(self.likelihood.n, dtype=np.uint32)[rows])
        # XGBoost would take a multiple of its rows for several targets.
        if hasattr(X, "shape") and X.shape[0] != len(positions):
            raise ValueError(
                f"X has {X.shape[0]} rows, but stands for {len(positions)} of the likelihood's. "
                "For some of them, write loss.data(X[rows], rows)."
            )
        return (positions + np.uint32(self._first_label)).view(np.float32)

    def _subset(self, data: Data) -> tuple[np.ndarray, Packed]:
        """The rows that the labels name. The hosts slice their data, as in cross-validation."""
        if not hasattr(data, "get_label"):
            raise TypeError(
                "This loss is for the hosts' train and cv, on data from loss.data(X). Their "
                "scikit-learn wrappers, such as XGBRegressor and LGBMRegressor, cannot use it."
            )
        owner = self._first_label, pack(self.likelihood)[:4]  # LightGBM calls a copy of self
        if data not in _subsets or _subsets[data][0] != owner:
            bits = np.asarray(data.get_label(), np.float32).view(np.uint32)
            rows = np.atleast_1d(bits).astype(np.int64) - self._first_label
            if not (rows.size and rows.min() >= 0 and rows.max() < self.likelihood.n):
                raise ValueError(
                    "These data have no rows of this loss. Make training and validation sets "
                    "alike with loss.data(X[rows], rows), from one loss over all the rows."
                )
            _subsets[data] = owner, rows, pack(self.likelihood.take(rows))
        return _subsets[data][1:]


class XGBoostLoss(_Loss):
    """A likelihood at a fixed `log_scale`, for ``xgboost.train`` and ``xgboost.cv``.

    Examples
    --------
    >>> import xgboost
    >>> loss = XGBoostLoss(cl.Likelihood("poisson", cl.Censored([1, 12], [9, 12])))
    >>> data = loss.data(np.eye(2))
    >>> booster = xgboost.train({}, data, obj=loss.objective, custom_metric=loss.metric)
    """

    def data(self, X: object, rows: Positions = slice(None), **options: Any) -> DMatrix:
        """A DMatrix, with its `options`, whose features belong to `rows` of the likelihood."""
        with needs_extra("xgboost"):
            import xgboost
        return xgboost.DMatrix(X, label=self._labels(X, rows), **options)

    def metric(self, eta: np.ndarray, data: Data) -> tuple[str, float]:
        """The mean negative log-likelihood."""
        return METRIC_NAME, self._mean_loss(eta, data)


class LightGBMLoss(_Loss):
    """A likelihood at a fixed `log_scale`, for ``lightgbm.train`` and ``lightgbm.cv``.

    Examples
    --------
    >>> import lightgbm
    >>> loss = LightGBMLoss(cl.Likelihood("poisson", np.arange(99) // 10))
    >>> data = loss.data(np.arange(99.0)[:, None])
    >>> settings = {"objective": loss.objective, "verbose": -1}
    >>> booster = lightgbm.train(settings, data, feval=loss.metric)
    """

    def data(self, X: object, rows: Positions = slice(None), **options: Any) -> Dataset:
        """A Dataset, with its `options`, whose features belong to `rows` of the likelihood."""
        with needs_extra("lightgbm"):
            import lightgbm
        return lightgbm.Dataset(X, label=self._labels(X, rows), **options)

    def metric(self, eta: np.ndarray, data: Data) -> tuple[str, float, bool]:
        """The mean negative log-likelihood, and that lower is better."""
        return METRIC_NAME, self._mean_loss(eta, data), False


def _least_curvature(gradient: np.ndarray) -> np.ndarray:
    """What keeps each row's Newton step within `_LONGEST_STEP`."""
    # A rough mean, which vanishes near the optimum. Until then it keeps the rows' steps unequal,
    # without which LightGBM finds no split and stops.
    drift = abs(gradient[:: 1 + len(gradient) // 4096].mean())
    least = np.abs(gradient)
    least += drift + _TINY
    least *= 1 / _LONGEST_STEP
    return least


def _weights(data: Data) -> np.ndarray | None:
    weights = data.get_weight()
    return np.asarray(weights) if weights is not None and len(weights) else None
