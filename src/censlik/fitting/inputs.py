"""Users' arrays, checked and put in one form."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._arrays import Design, Flags, Floats, Indices, as_floats, describe_row
from .._threads import over_slices
from ..data import ModelData, take_rows
from ..families import Family
from ..likelihood import Likelihood
from ..response import Censored
from .labels import FILL_OR_DROP, label_codes

SIZES = ("trials", "exposure", "replicates")
ROW_OPTIONS = (*SIZES, "offset", "freq_weights", "sampling_weights")
ALL_MISSING = "Every row has a missing value, so there is nothing to fit."
_WINDOW = ("truncation's lower end", "truncation's upper end")
# For a row that one fit of a batch leaves out: values that any response agrees with.
_HARMLESS = {"trials": 1e15, "offset": 0, _WINDOW[0]: -np.inf, _WINDOW[1]: np.inf}
_WIDEST_DENSIFIED = 16
_MOST_COEFFICIENTS = 12_000
LARGEST_ENTRY = 1e140  # of a design; the variance of its coefficient would soon underflow
_SUMMARY_LIMITS = np.array([[LARGEST_ENTRY], [LARGEST_ENTRY], [sys.float_info.max]])


@dataclass
class Inputs:
    """A response, its designs, and the options that have a value for each row.

    Those, in `columns`, are scalars or have shape (n,), or (fits, n) for a batch of responses.
    """

    family: Family
    y: Censored | Floats
    X: Design
    scale: Design | None
    columns: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, family: Family, y: Any, X: Any, options: dict[str, Any]) -> Inputs:
        if isinstance(y, (list, tuple)) and y and isinstance(y[0], Censored):
            y = _stacked(y)
        if not isinstance(y, Censored):
            y = as_floats(y, "y")
            if y.ndim not in (1, 2, 3) or (y.ndim > 1 and y.shape[-1] != 3):
                raise ValueError(
                    f"y has shape {y.shape}. Give a 1-D array of exact values, an (n, 3) matrix "
                    "of (Z, N, censored), or Censored(lower, upper). For a batch of exact "
                    "responses, write Censored(Y, Y)."
                )
        n = _row_shape(y)[-1]
        if n == 0:
            raise ValueError("y has no rows, so there is nothing to fit.")
        X = np.broadcast_to(1.0, (n, 1)) if X is None else _as_design(X, "X", n)
        scale = options.get("scale")
        if scale is not None:
            if family.scale_name is None:
                raise ValueError(f"The {family.name} family has no scale to model: remove scale=.")
            scale = _as_design(scale, "scale", n)
        size = X.shape[1] + (0 if scale is None else scale.shape[1])
        if size > _MOST_COEFFICIENTS:
            raise ValueError(
                f"The designs have {size:,} columns, past the limit of {_MOST_COEFFICIENTS:,}: the "
                "covariance is a dense matrix. Merge levels, or fit each group with fit_many."
            )
        given = {name: options.get(name) for name in ROW_OPTIONS} | window_ends(options)
        columns: dict[str, Any] = {
            name: as_floats(values, name, "It can name a column only if the model is a formula.")
            for name, values in given.items()
            if values is not None
        }
        if (cluster := options.get("cluster")) is not None:
            columns["cluster"] = label_codes(cluster, "cluster", n, drops(options))[1]
        for name, values in columns.items():
            if values.ndim > 2 or values.shape[-1:] not in ((), (n,)):
                raise ValueError(
                    f"{name} has shape {values.shape}. "
                    f"Give one number, or one for each of the {n} rows."
                )
        return cls(family, y, X, scale, columns)

    @classmethod
    def joined(cls, parts: Sequence[Inputs]) -> Inputs:
        """The rows of several single responses, end to end."""

        def join(arrays: list[Any]) -> Any:
            if isinstance(arrays[0], Censored):
                return Censored(join([y.lower for y in arrays]), join([y.upper for y in arrays]))
            if hasattr(arrays[0], "tocsr"):
                from scipy import sparse

                return sparse.vstack(arrays, format="csr")
            return np.concatenate(arrays) if np.ndim(arrays[0]) else arrays[0]

        y, X, scale = (join([getattr(p, name) for p in parts]) for name in ("y", "X", "scale"))
        columns = {name: join([p.columns[name] for p in parts]) for name in parts[0].columns}
        return cls(parts[0].family, y, X, scale, columns)

    @property
    def shape(self) -> tuple[int, ...]:
        """(n,), or (fits, n) if the response or any option has a value for each of many fits."""
        shapes = {_row_shape(self.y), *(values.shape for values in self.columns.values())}
        batches = {shape for shape in shapes if len(shape) == 2}
        if len(batches) > 1:
            raise ValueError(f"The response and options differ in shape: {sorted(batches)}.")
        shape = batches.pop() if batches else _row_shape(self.y)
        if shape[0] == 0:
            raise ValueError(f"The batch has shape {shape}, so there is nothing to fit.")
        return shape

    @property
    def matrix(self) -> Floats | None:
        """The response, if it is a (Z, N, censored) matrix or a stack of them."""
        return None if isinstance(self.y, Censored) or self.y.ndim == 1 else self.y

    def map_rows(self, pick: Callable[[Any, int], Any]) -> Inputs:
        """With ``pick(array, axis of its rows)`` in place of the response and each column."""
        y = self.y
        if isinstance(y, Censored):
            y = Censored(pick(y.lower, -1), pick(y.upper, -1))
        else:
            y = pick(y, -1 if y.ndim == 1 else -2)
        columns = {name: pick(v, -1) if v.ndim else v for name, v in self.columns.items()}
        return replace(self, y=y, columns=columns)

    def take(self, rows: slice | Indices) -> Inputs:
        picked = self.map_rows(lambda values, axis: take_rows(values, rows, axis))
        scale = None if self.scale is None else take_rows(self.scale, rows)
        return replace(picked, X=take_rows(self.X, rows), scale=scale)

    def columns_of_ones(self, threads: int | None = 1) -> list[bool]:
        """For each coefficient, whether its column is an intercept."""
        scale = [True] if self.family.scale_name else []
        return _ones(self.X, threads) + (
            scale if self.scale is None else _ones(self.scale, threads)
        )

    def complete_rows(self) -> Flags:
        """Those with no NaN in what all fits share. One in the response may be a hidden value."""
        missing = np.zeros(self.X.shape[0], bool)
        for design in (self.X, self.scale):
            if design is not None:
                missing |= np.isnan(abs(design) @ np.ones(design.shape[1]))
        for name, values in self.columns.items():
            if values.ndim == 1:
                missing |= values < 0 if name == "cluster" else np.isnan(values)
        return ~missing

    def drop_own_gaps(self) -> int:
        """In a batch, take the weight off each row where a fit's own options have a NaN."""
        gaps = {name: np.isnan(v) for name, v in self.columns.items() if v.ndim == 2}
        gaps = {name: gap for name, gap in gaps.items() if gap.any()}
        if not gaps:
            return 0
        dropped = np.zeros(self.shape, bool)
        for name, gap in gaps.items():
            self.columns[name] = np.where(gap, _HARMLESS.get(name, 1), self.columns[name])
            dropped |= gap
        self.columns["freq_weights"] = np.where(dropped, 0.0, self.columns.get("freq_weights", 1))
        return int(dropped.sum())

    def check_columns(self) -> None:
        for name in ("offset", "freq_weights", "sampling_weights"):
            if name not in self.columns:
                continue
            values = np.atleast_1d(self.columns[name])
            least = -sys.float_info.max if name == "offset" else 0
            if not (values.min() >= least and values.max() < np.inf):
                at = np.unravel_index(
                    ((values >= least) & (values < np.inf)).argmin(), values.shape
                )
                rule = "finite" if name == "offset" else "finite and not negative"
                raise ValueError(
                    f"{name} is {values[at]:g} in {describe_row(at)}, but must be {rule}. "
                    + _remedy(values[at])
                )

    def check_designs(self, names: list[str]) -> None:
        """Raise for the first entry that is not finite, once a summary has shown that one is."""
        p = self.X.shape[1]
        for design, labels in ((self.X, names), (self.scale, names[p:])):
            if design is None:
                continue
            rows = np.flatnonzero(~(abs(design) @ np.ones(design.shape[1]) <= LARGEST_ENTRY))
            if len(rows):
                row = design[rows[:1]]
                values = (row if isinstance(row, np.ndarray) else row.toarray())[0]
                column = int(np.abs(values).argmax())
                raise ValueError(
                    f"Column {labels[column]} of the design is {values[column]:g} in row "
                    f"{rows[0]}. {_remedy(values[column])}"
                )

    def model(self, threads: int | None) -> ModelData:
        columns = self.columns
        window = columns.get(_WINDOW[0]), columns.get(_WINDOW[1])
        likelihood = Likelihood(
            self.family.name,
            self.y,
            link=self.family.link,
            truncation=None if window[0] is None and window[1] is None else window,
            threads=threads,
            **{name: columns.get(name) for name in SIZES},
        )
        rest: list[Any] = [
            np.broadcast_to(columns[name], likelihood.n) if name in columns else None
            for name in ("offset", "freq_weights", "sampling_weights", "cluster")
        ]
        model = ModelData(likelihood, self.X, self.scale, *rest)
        if model.cluster is not None:  # number only those that have weight
            used = np.bincount(model.cluster, model.weights) > 0
            if not used.all():
                model.cluster = np.maximum(used.cumsum() - 1, 0)[model.cluster]
        return model


def drops(options: dict[str, Any]) -> bool:
    return options.get("missing") == "drop"


def window_ends(options: dict[str, Any]) -> dict[str, Any]:
    """The truncation's lower and upper ends by name, each None if not given."""
    ends = options.get("truncation")
    if ends is not None and not (isinstance(ends, (tuple, list)) and len(ends) == 2):
        raise ValueError("truncation must be a pair (lower, upper), such as (1, np.inf).")
    return dict(zip(_WINDOW, ends or (None, None), strict=True))


def in_range(summary: Floats) -> bool:
    """Whether designs with this summary (see `Rows.summary`) pass `Inputs.check_designs`."""
    within = np.abs(summary) <= _SUMMARY_LIMITS
    return np.count_nonzero(within) == within.size


def _ones(design: Design, threads: int | None) -> list[bool]:
    if not isinstance(design, np.ndarray):
        counts = np.bincount(design.indices[design.data == 1], minlength=design.shape[1])
        return list(counts == design.shape[0])
    likely = (design[:64] == 1).all(axis=0)

    def all_ones(column: Floats) -> bool:
        return all(
            over_slices(lambda rows: not np.count_nonzero(column[rows] != 1), len(column), threads)
        )

    return [bool(one and all_ones(design[:, j])) for j, one in enumerate(likely)]


def _remedy(value: float) -> str:
    return FILL_OR_DROP if np.isnan(value) else "Correct it, rescale it or remove the row."


def _stacked(responses: Sequence[Any]) -> Censored:
    if not all(isinstance(y, Censored) and y.shape == responses[0].shape for y in responses):
        raise ValueError(
            "The responses in a list must all be Censored, and of one length. "
            "For different lengths, join them end to end and give by=."
        )
    return Censored([y.lower for y in responses], [y.upper for y in responses])


def _row_shape(y: Censored | Floats) -> tuple[int, ...]:
    return y.shape if isinstance(y, Censored) or y.ndim == 1 else y.shape[:-1]


def _as_design(X: Any, name: str, n: int) -> Design:
    if hasattr(X, "tocsr"):
        from scipy import sparse

        design = sparse.csr_array(X, dtype=np.float64)
        if design.shape[-1] <= _WIDEST_DENSIFIED:
            design = design.toarray()
        elif not design.has_canonical_format:
            design = design.copy()
            design.sum_duplicates()
    else:
        design = as_floats(X, name, "To code text columns as factors, use a formula.")
    if design.ndim == 1:
        design = design[:, None]
    if design.ndim != 2 or design.shape[0] != n or design.shape[1] == 0:
        raise ValueError(
            f"{name} has shape {design.shape}, but needs a row for each of the response's {n}, "
            "and at least one column."
        )
    return design
