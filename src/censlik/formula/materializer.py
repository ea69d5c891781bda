"""formulaic's dense designs without their copies: each column is computed once, in its place."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.materializers import PandasMaterializer

from .._arrays import Floats
from .syntax import bare_factor, with_plain_labels

_override = PandasMaterializer.override(force=True)


class _Indicator(NamedTuple):
    codes: np.ndarray
    level: int


class Materializer(PandasMaterializer):
    """Evaluates terms as `Scope.evaluate` does."""

    @_override
    def _evaluate(self, expr: str, metadata: Any, spec: Any) -> Any:
        return super()._evaluate(with_plain_labels(expr), metadata, spec)


class DenseMaterializer(Materializer):
    """A column stays a list of its factors until the matrix exists.

    formulaic still decides which columns there are and names them, and codes every other contrast.
    """

    @_override
    def _evaluate(self, expr: str, metadata: Any, spec: Any) -> Any:
        if (name := bare_factor(expr)) and name in self.data:
            column, variables = self._lookup(name)
            if column.dtype == "category":
                return column, variables
        return super()._evaluate(expr, metadata, spec)

    @_override
    def _encode_constant(self, value: Any, *_: Any) -> Any:
        return value

    @_override
    def _encode_categorical(
        self, values: Any, metadata: Any, state: Any, *args: Any, **kw: Any
    ) -> Any:
        column: Any = getattr(values.__wrapped__, "array", None)
        levels = column.categories.tolist() if isinstance(column, pd.Categorical) else None
        if not levels or state.setdefault("categories", levels) != levels:
            return super()._encode_categorical(values, metadata, state, *args, **kw)
        return FactorValues(
            {level: _Indicator(column.codes, k) for k, level in enumerate(levels)},
            kind="categorical",
            spans_intercept=True,
            drop_field=levels[0],
            format="{name}[{field}]",
            format_reduced="{name}[T.{field}]",
            encoded=True,
        )

    @_override
    def _get_columns_for_term(self, factors: Any, spec: Any, scale: float = 1) -> dict[str, Any]:
        columns = {}
        for product in itertools.product(*(factor.items() for factor in reversed(factors))):
            names, parts = zip(*reversed(product), strict=True)
            columns[":".join(names)] = [*parts] if scale == 1 else [*parts, scale]
        return columns

    @_override
    def _combine_columns(self, cols: Any, spec: Any, drop_rows: Any) -> Floats:
        matrix = np.empty((self.nrows, len(cols)), order="F")
        for out, (_, parts) in zip(matrix.T, cols, strict=True):
            first, *others = map(_values, parts if isinstance(parts, list) else [parts])
            out[:] = first
            for other in others:
                out *= other
        return matrix


def _values(part: Any) -> np.ndarray:
    if isinstance(part, _Indicator):
        return part.codes == part.level
    values = np.asarray(getattr(part, "__wrapped__", part))
    if values.dtype.kind not in "biufO":
        raise TypeError(f"A term has values of type {values.dtype}, which are not real numbers.")
    return values.astype(np.float64) if values.dtype == object else values
