"""What a fit keeps of its formula, to treat new data as it treated its own."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Floats, dense
from .._cached import cached_property
from ..tables.frames import select
from ..tables.rows import Rows
from ..wording import quoted
from .design import Design
from .request import PREDICTION_OPTIONS, Request, resolve_sources
from .sample import Gap, Sample, describe_gaps
from .syntax import Use, Uses, bare_factor, factor_uses, merge_uses
from .variables import read_variable, with_levels

_COPIED_ROWS = 100_000  # past this many, a fit leaves it to pandas to copy on a write


class Encoded(NamedTuple):
    X: Any  # an array, or a sparse matrix if the fit's design was one
    scale: Floats | None  # None without a scale formula
    columns: dict[str, Floats]  # of offset, trials, exposure and replicates, those that were named
    index: pd.Index


def probe_rows(frame: pd.DataFrame, names: Iterable[str]) -> np.ndarray:
    """The rows that best show whether an expression in these columns looks at other rows.

    Clipping at a quantile shows only in the extremes, and filling with a mean only in a gap.
    """
    rows = [0, len(frame) - 1]
    for name in names:
        values = frame[name].array
        values = values.codes if isinstance(values, pd.Categorical) else np.asarray(values)
        if values.dtype.kind != "O":
            rows += [int(values.argmin()), int(values.argmax())]  # or the first gap, if any
    return np.unique(rows)


class Encoder:
    """Turns data into the designs of one model.

    `variables` gives the kind and levels of each column in `mean.variables`, `scale.variables`
    and the options in `sources`.
    """

    def __init__(
        self, request: Request, sample: Sample, mean: Design, scale: Design | None
    ) -> None:
        self.response = request.response.source.replace("_pair", request.response.kind, 1)
        self.mean, self.scale = mean, scale
        self.sources = {k: v for k, v in request.sources.items() if k in PREDICTION_OPTIONS}
        self._scope = request.scope
        self._uses: Uses = dict(request.source_uses)
        for terms in filter(None, (request.mean, request.scale)):
            merge_uses(self._uses, {name: request.uses[name] for name in terms.uses})
        self.variables = {name: sample.variables[name] for name in self._uses}
        self._rows: tuple[dict[str, Any], pd.Index] | None = None
        self._probes: list[tuple[Design, pd.DataFrame, Floats]] = []

    def keep_rows(self, frame: pd.DataFrame, index: pd.Index, given: pd.DataFrame) -> None:
        """Keep the clean `frame`, safe from later changes to the data as `given`."""
        columns = {name: frame[name].array for name in self.variables}
        if len(index) <= _COPIED_ROWS:
            columns = {name: values.copy() for name, values in columns.items()}
        elif len(given) == len(index):
            for name, variable in self.variables.items():
                dtype = frame[name].dtype
                if variable.kind != "factor" and given[name].dtype.kind == dtype.kind:
                    # pandas protects a Series that shares memory, but not a bare array.
                    columns[name] = given[name].astype(dtype)
        self._rows = columns, index

    @cached_property
    def data(self) -> pd.DataFrame | None:
        """The fitted rows of `variables` under their original index; None for a Dask frame."""
        return pd.DataFrame(*self._rows, copy=False) if self._rows else None

    def keep_probes(self, design: Design, frame: pd.DataFrame, matrix: Any) -> None:
        """Keep a few rows and their part of the design for `check_row_wise`."""
        factors = (factor for term in design.spec.formula for factor in term.factors)
        computed = [
            f for f in factors if f.eval_method.value == "python" and not bare_factor(f.expr)
        ]
        if computed:
            ends = probe_rows(frame, {n for f in computed for n in factor_uses(f, self._scope)})
            self._probes.append((design, frame.take(ends), dense(matrix[ends])))

    def check_row_wise(self) -> None:
        """Refuse terms such as x - x.mean(), which would mean something else on other rows."""
        for design, ends, expected in self._probes:
            try:
                rows = (ends.take([k]).reset_index(drop=True) for k in range(len(ends)))
                alone = np.vstack([dense(design.matrix(row, Rows())) for row in rows])
                differs = ~np.isclose(alone, expected, rtol=1e-9, atol=1e-12).all(axis=0)
                term = f"The term {quoted(design.names[differs.argmax()])}" if differs.any() else ""
            except ValueError:
                term = "A term"
            if term:
                raise ValueError(
                    f"{term} depends on other rows than its own, so it cannot be carried over to "
                    "new rows or partitions. Use center() or scale(), or make it a column."
                )
        self._probes = []

    def encode(self, new: Any = None, *, columns: Iterable[str] | None = None) -> Encoded:
        """The designs of `new` data, or of the fitted rows.

        `columns` picks the options in `sources` to resolve, for data that lack the others.
        """
        if new is None and self.data is None:
            raise ValueError("A fit to a Dask frame keeps no rows. Give the data to use.")
        if new is not None:
            self.check_row_wise()
        sources = {k: v for k, v in self.sources.items() if columns is None or k in columns}
        names = [name for design in (self.mean, self.scale) if design for name in design.variables]
        for source in sources.values():
            names += [source] if source in self._uses else self._scope.uses_in(source)
        given = select(self.data if new is None else new, dict.fromkeys(names))
        rows = Rows(given.index)
        frame = self._cleaned(given, rows)
        return Encoded(
            self.mean.matrix(frame, rows),
            self.scale.matrix(frame, rows) if self.scale else None,
            resolve_sources(sources, self._scope, frame),
            given.index,
        )

    def _cleaned(self, given: pd.DataFrame, rows: Rows) -> pd.DataFrame:
        clean: dict[str, Any] = {}
        gaps = {}
        for name, column in given.items():
            variable, use = self.variables[name], self._uses[name]
            read = read_variable(column, use, rows, known=variable)
            if read.absent.any() and not use & Use.NULLS:
                gaps[name] = Gap(np.flatnonzero(read.absent), read.strays, False)
            clean[name] = read.values
            if variable.kind == "factor":
                clean[name] = with_levels(read.values, variable.levels, name, rows)
        if gaps:
            raise ValueError(f"Values are missing in the new data: {describe_gaps(gaps, rows)}.")
        return pd.DataFrame(clean, index=pd.RangeIndex(len(given)), copy=False)
