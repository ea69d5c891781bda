"""The rows that a result is asked about: those fitted, a new design, or a new table."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Design, Floats, as_floats
from ..data import ModelData
from ..fitting.data import Data, LocalData
from ..fitting.rows import Rows
from ..likelihood import Likelihood
from ..response import Censored
from .blocks import pick
from .distribution import support, to_kernel_scale

if TYPE_CHECKING:
    from .fit import Fit


@dataclass
class Cases:
    """Designs, and numbers or arrays for the rest. The window is on the kernels' scale."""

    X: Design
    scale: Design | None
    offset: Any
    size: Any
    window: tuple[Any, Any] | None
    index: Any = None  # a table's labels of the rows, or their positions if some were dropped

    def __len__(self) -> int:
        return self.X.shape[0]

    def take(self, rows: Any) -> Cases:
        if isinstance(rows, slice) and rows == slice(0, len(self)):
            return self
        window = self.window and (pick(self.window[0], rows), pick(self.window[1], rows))
        parts = (pick(part, rows) for part in (self.X, self.scale, self.offset, self.size))
        return Cases(*parts, window)  # type: ignore[call-arg]

    def undesigned(self) -> Cases:
        """For rows whose eta is known, without the designs, which would be costly to repeat."""
        return Cases(np.empty((len(self), 0)), None, None, self.size, self.window)

    def labelled(self, values: Floats, name: str) -> Any:
        if self.index is None or isinstance(self.index, np.ndarray):
            return values
        import pandas as pd

        return pd.Series(values, self.index, name=name, copy=False)


def fitted_cases(fit: Fit) -> Cases:
    fit.require_rows()
    model, table = fit.model, fit.encoder and fit.encoder.data
    likelihood, index = model.likelihood, fit._index if table is None else table.index
    return Cases(model.X, model.scale, model.offset, likelihood.size, likelihood.window, index)


def cases_of(
    fit: Fit, new: Any, options: dict[str, Any], *, sized: bool = True, windowed: bool = True
) -> Cases:
    """The fitted rows or `new` ones, with `options` in place of what the fit or table has.

    Without `sized` or `windowed`, new rows may lack N or a truncation window.
    """
    if isinstance(new, str):
        raise TypeError(f"The first argument is new data. Write kind={new!r}.")
    size_name = str(fit.family.size_keyword)
    known = ["offset", "truncation"] + [size_name] * (fit.family.size_keyword is not None)
    known += ["scale"] * fit._data.modelled_scale
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - known:
        raise TypeError(f"This model takes no {name}= for its rows, only: {', '.join(known)}.")
    if new is None:
        cases = fitted_cases(fit)
    else:
        needed = ["offset"] + [size_name] * sized + ["truncation"] * windowed
        cases = _new_cases(fit, new, given, [name for name in needed if name not in given])
    n, p = len(cases), fit._data.shape[0]
    if "scale" in given:
        labels = [name.partition(":")[2] or "Intercept" for name in fit.names[p:]]
        cases.scale = _design(given["scale"], "scale", labels, by_name=False)
        if cases.scale.shape[0] != n:
            raise ValueError(f"scale has {cases.scale.shape[0]} rows, but there are {n}.")
    elif cases.scale is None and fit._data.modelled_scale:
        raise ValueError("The fit has a design for its scale. Give that of the new rows as scale=.")
    if "offset" in given:
        cases.offset = per_row(given["offset"], "offset", n, finite=True)
    if size_name in given:
        cases.size = per_row(given[size_name], size_name, n)
    if size_name in given or "truncation" in given:
        cases = _checked(fit, cases, given.get("truncation"))
    return cases


def per_row(values: Any, name: str, n: int, finite: bool = False) -> Floats:
    array = as_floats(values, name)
    if array.shape not in ((), (n,)):
        raise ValueError(
            f"{name} has shape {array.shape}. Give one number, or one for each of the {n} rows."
        )
    bad = ~np.isfinite(array) if finite else np.isnan(array)
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(f"{name} is {array.flat[row]:g} in row {row}. Give it a value.")
    return array


def _checked(fit: Fit, cases: Cases, truncation: Any) -> Cases:
    """The kernels judge N and the window, in the words that they use for a fit."""
    options = {} if cases.size is None else {str(fit.family.size_keyword): cases.size}
    if fit.family.name == "binomial" and not options:
        return cases
    anything = Censored(np.full(len(cases), -np.inf), np.inf)
    window = Likelihood(fit.family.name, anything, truncation=truncation, **options).window
    return replace(cases, window=window or cases.window)


def _new_cases(fit: Fit, new: Any, given: dict[str, Any], needed: list[str]) -> Cases:
    """Adds to `given` the options that are columns of the table."""
    if fit.encoder is not None:
        X, scale, columns, index = fit.encoder.encode(new, columns=needed)
        given.update(columns)
    else:
        X = _design(new, "new", fit.names[: fit._data.shape[0]], by_name=fit._labelled)
        scale, index = None, new.index if hasattr(new, "iloc") and new.ndim == 2 else None
    if not fit._data.modelled_scale:
        scale = None
    common: dict[str, Any] = {}
    for name in needed:
        if name not in given and (extremes := fit.row_options.get(name)) is not None:
            if (extremes[0] != extremes[1]).any():
                raise ValueError(
                    f"{name} differs among the fitted rows. Give that of the new rows as {name}=."
                )
            common[name] = extremes[0]
    window = tuple(common["truncation"]) if "truncation" in common else None
    size = common.get(str(fit.family.size_keyword))
    return Cases(X, scale, common.get("offset"), size, window, index)


def _design(values: Any, name: str, labels: list[str], by_name: bool) -> Design:
    if hasattr(values, "columns"):
        columns = {str(column): column for column in values.columns}
        absent = [label for label in labels if label not in columns]
        if not absent:
            values = values[[columns[label] for label in labels]]
        elif by_name:
            raise ValueError(f"{name} lacks columns of the fitted design: {', '.join(absent)}.")
    if hasattr(values, "tocsr"):
        from scipy import sparse

        design = sparse.csr_array(values, dtype=np.float64)
    else:
        design = as_floats(values, name)
        if design.ndim == 1:
            design = design[:, None] if len(labels) == 1 else design[None]
    if design.ndim != 2 or design.shape[1] != len(labels):
        raise ValueError(
            f"{name} has shape {np.shape(values)}, but needs the {len(labels)} columns of the "
            "fitted design, any intercept included."
        )
    with np.errstate(all="ignore"):
        finite = np.isfinite(design @ np.full(len(labels), 1e-30))
    if not finite.all():
        raise ValueError(f"{name} is not finite in row {finite.argmin()}. Correct or remove it.")
    return design


def row_options(data: Data) -> dict[str, Floats]:
    """The least and greatest offset, N and window ends of the fitted rows, wherever they are."""
    local = isinstance(data, LocalData)
    parts = [_extremes(data.model)] if local else data.map(_partition_extremes)
    parts = [part for part in parts if part]
    stacked = {
        name: np.array([part[name] for part in parts]) for part in parts[:1] for name in part
    }
    return {name: np.array([e.min(axis=(0, 1)), e.max(axis=(0, 1))]) for name, e in stacked.items()}


def _partition_extremes(rows: Rows) -> dict[str, Any]:
    return _extremes(rows.model) if rows.model.likelihood.n else {}


def _extremes(model: ModelData) -> dict[str, Any]:
    likelihood, family = model.likelihood, model.likelihood.family
    columns = {"offset": model.offset, str(family.size_keyword): likelihood.size}
    found = {name: [v.min(), v.max()] for name, v in columns.items() if v is not None}
    if likelihood.window is not None:
        start, stop = likelihood.window
        if (stop >= support(family, likelihood.size, None)[1]).all():  # merely cut to the trials
            stop = np.array([np.inf])
        found["truncation"] = [[start.min(), stop.min()], [start.max(), stop.max()]]
    return found


def kernel_pair(fit: Fit, pair: Any, name: str, n: int) -> tuple[Any, Any]:
    """A user's (lower, upper), where None is an open end, on the kernels' scale."""
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        raise ValueError(f"{name} must be a pair (lower, upper), with None for an open end.")
    lower, upper = (
        per_row(absent if end is None else end, name, n)
        for end, absent in zip(pair, (-np.inf, np.inf), strict=True)
    )
    if (reversed_rows := lower > upper).any():
        raise ValueError(f"{name} has lower above upper in row {reversed_rows.argmax()}.")
    return to_kernel_scale(fit.family, lower), to_kernel_scale(fit.family, upper)
