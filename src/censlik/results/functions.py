"""Users' functions of one vector of coefficients, evaluated at many such vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Floats

_PROBES = 6


class Coefficients(np.ndarray):
    """An array whose first axis can be indexed by name too, and which passes for a Series."""

    _positions: dict[str, int]

    def __getitem__(self, key: object) -> Floats:  # type: ignore[override]
        if isinstance(key, str):
            key = self._position(key)
        elif isinstance(key, list):
            key = [self._position(part) if isinstance(part, str) else part for part in key]
        return self.view(np.ndarray)[key]  # type: ignore[call-overload]

    def _position(self, name: str) -> int:
        if name not in self._positions:
            known = ", ".join(self._positions)
            raise KeyError(f"There is no coefficient {name!r}. The names are: {known}.")
        return self._positions[name]

    def __array_wrap__(  # type: ignore[override]
        self, array: Floats, context: object = None, return_scalar: bool = False
    ) -> Floats:
        if array.shape != self.shape:
            return array.view(np.ndarray)[()]
        named = array.view(Coefficients)
        named._positions = self._positions
        return named

    def __array_finalize__(self, source: object) -> None:
        same = getattr(source, "shape", None) == self.shape
        self._positions = getattr(source, "_positions", {}) if same else {}

    def __getattr__(self, name: str) -> Floats:
        if name in ("iloc", "loc"):
            return self
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._positions:
            return self[name]
        import pandas as pd

        return getattr(pd.Series(self.view(np.ndarray), list(self._positions)), name)


OfCoefficients: TypeAlias = Callable[[Coefficients], ArrayLike]


class Function:
    """Maps (k, P) coefficients to (k, outputs). `shape` is that of one result.

    Most functions also work on a (P, k) array, which is far quicker than k calls. That is
    trusted only where it agrees with single calls at the extremes of its results.
    """

    def __init__(self, function: OfCoefficients, names: Sequence[str]) -> None:
        if not callable(function):
            raise TypeError(
                f"function must be callable, such as lambda b: np.exp(b[0]), not {function!r}."
            )
        self._function, self._positions = function, {name: j for j, name in enumerate(names)}
        self.shape: tuple[int, ...] = ()
        self._called = False
        self._broadcasts: bool | None = None

    def __call__(self, points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if not self._called:  # this once, an error is the user's to see
                self.shape, self._called = self._call(points[len(points) // 2]).shape, True
            if self._broadcasts is not False and len(points) > 2 * _PROBES:
                values = self._at_once(points)
                self._broadcasts = values is not None
                if values is not None:
                    return values
            return self._one_by_one(points)

    def _call(self, values: Floats) -> Floats:
        named = values.copy().view(Coefficients)
        named._positions = self._positions
        return np.asarray(self._function(named), dtype=float)

    def _one_by_one(self, points: Floats) -> Floats:
        values = np.full((len(points), *self.shape), np.nan)
        for i, point in enumerate(points):
            # Far in a tail, `math` raises where NumPy would give inf or NaN.
            try:
                values[i] = self._call(point)
            except (ArithmeticError, ValueError):
                continue
        return values.reshape(len(points), -1)

    def _at_once(self, points: Floats) -> Floats | None:
        with suppress(Exception):
            values = self._call(points.T)
            if values.shape != (*self.shape, len(points)):
                return None
            values = values.reshape(-1, len(points)).T
            if self._broadcasts:
                return values
            probes = np.linspace(0, len(points) - 1, _PROBES).astype(int)
            probes[1], probes[-2] = values[:, 0].argmin(), values[:, 0].argmax()
            quick, slow = values[probes], self._one_by_one(points[probes])
            same = (np.abs(quick - slow) <= 1e-12 * np.abs(slow)) | (quick == slow)
            if (same | (np.isnan(quick) & np.isnan(slow))).all():
                return values
        return None
