"""The first stage of a fit: checked rows, with their designs and labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, TypeVar, cast

import numpy as np

from . import _kernels
from ._arguments import (
    check_design,
    response_shape,
)
from ._arrays import Design, Flags, Floats, Indices
from ._cached import cached_property
from ._threads import over_slices
from .errors import DataError, RowLabels
from .families import Family
from .likelihood import Likelihood, likelihood_of
from .response import Censored

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_array

T = TypeVar("T")

WEIGHTS = ("freq_weights", "sampling_weights")
NUMBERS = ("size", "offset", *WEIGHTS)
_CODES = ("cluster", "strata", "by")
_COPIED_BYTES = 1 << 20


@dataclass(frozen=True)
class RandomTerm:
    """One term of random effects, such as ``(1 + x | g)``, on some rows."""

    name: str  # "g", "a:b", "walk(t)" or "spatial(area)"
    kind: Literal["groups", "walk", "spatial"]
    codes: Indices  # each row's level, or -1 for one that the fit did not have
    levels: pd.Index  # for a walk the sorted times, and for a spatial term every area of the graph
    design: Floats | None = None  # (n, k), or None for an intercept alone
    columns: tuple[str, ...] = ("Intercept",)
    correlated: bool = True
    neighbours: csr_array | None = None  # symmetric, over the levels


@dataclass
class ModelData:
    """Rows to fit, rows to predict, or a partition of either.

    For a batch of responses, `y` and the numeric options may have a first axis for the fits.
    """

    family: Family
    y: Censored | Floats  # new rows have (-inf, inf)
    X: Design
    scale: Design | None = None  # None if log_scale is one constant, or absent
    size: Floats | None = None  # trials, exposure or replicates
    truncation: tuple[Floats, Floats] | None = None
    offset: Floats | None = None
    freq_weights: Floats | None = None
    sampling_weights: Floats | None = None
    cluster: Indices | None = None  # not always consecutive; distinct across strata
    strata: Indices | None = None
    by: Indices | None = None  # each row's position in `keys`
    keys: pd.Index | None = None  # the labels of a batch's fits
    random: tuple[RandomTerm, ...] = ()
    labels: RowLabels = field(default_factory=RowLabels)
    mean_names: list[str] | None = None  # None unless the user named the columns
    scale_names: list[str] | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.X.shape[0]

    def __getstate__(self) -> dict[str, object]:
        return vars(self.changed())

    def __setstate__(self, state: dict[str, object]) -> None:
        """Align what an out-of-band pickle did not, or every pass would have to."""
        for name, value in state.items():
            vars(self)[name] = np.require(value, None, "A") if type(value) is np.ndarray else value

    def changed(self, **changes: object) -> ModelData:
        """As `dataclasses.replace`, in a fifth of the time, which a small fit notices."""
        new = ModelData.__new__(ModelData)
        own = vars(self)
        new.__dict__ = {name: own[name] for name in self.__dataclass_fields__} | changes
        return new

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of coefficients for the mean and for log_scale."""
        constant = int(self.family.scale_name is not None)
        return self.X.shape[1], constant if self.scale is None else self.scale.shape[1]

    @property
    def responses(self) -> int | None:
        """How many fits share the designs, if the response or any option is a batch."""
        shapes = [response_shape(self.y), *[values.shape for values in self.numeric_options()]]
        batches = sorted({shape for shape in shapes if len(shape) == 2})
        if len(batches) > 1:
            raise DataError(f"The response and options differ in shape: {batches}.")
        return batches[0][0] if batches else None

    def numeric_options(self) -> list[Floats]:
        options = self.size, self.offset, self.freq_weights, self.sampling_weights
        return [values for values in (*options, *(self.truncation or ())) if values is not None]

    @property
    def matrix(self) -> Floats | None:
        """The response, if it is a (Z, N, censored) matrix or a stack of them."""
        return None if isinstance(self.y, Censored) or self.y.ndim == 1 else self.y

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """Each row's range in the response's units, once the rows are `prepared`."""
        assert isinstance(self.y, Censored)
        return self.y.lower, self.y.upper

    @property
    def nobs(self) -> float:
        return response_shape(self.y)[-1] if self.copies is None else float(self.copies.sum())

    @cached_property
    def copies(self) -> Floats | None:
        """How many observations each row is, unless each is one. A weight of 0 makes it none."""
        if self.sampling_weights is None or self.sampling_weights.all():
            return self.freq_weights
        copies = 1.0 if self.freq_weights is None else self.freq_weights
        return np.where(self.sampling_weights > 0, copies, 0.0)

    @cached_property
    def sparse(self) -> bool:
        return any(hasattr(design, "tocsr") for design in (self.X, self.scale))

    @cached_property
    def weights(self) -> Floats | None:
        """What each row's log-likelihood is multiplied by."""
        a, b = self.freq_weights, self.sampling_weights
        return b if a is None else a if b is None else a * b

    @cached_property
    def likelihood(self) -> Likelihood:
        return self._likelihood(None)

    def _likelihood(self, threads: int | None) -> Likelihood:
        with self.labels.locating():
            try:
                return likelihood_of(self.family, self.y, self.size, self.truncation, threads)
            except DataError as error:
                if len(error.rows) and self.labels.first_response is not None:  # laid end to end
                    error.response, error.rows[0] = divmod(int(error.rows[0]), len(self))
                raise

    def prepared(self, threads: int | None = None) -> ModelData:
        """The rows as they are fitted: `y` is a Censored, cut to the support and the window."""
        likelihood = self._likelihood(threads)
        bounds, window = (likelihood.lower, likelihood.upper), likelihood.window
        if self.family.logged:  # the exponential of a log would not be the value given
            bounds, window = self._positive_bounds()
        y = Censored._unchecked(*bounds)
        data = self.changed(y=y, size=likelihood.size, truncation=window)
        vars(data)["likelihood"] = likelihood
        return data

    def _positive_bounds(self) -> tuple[tuple[Floats, Floats], tuple[Floats, Floats] | None]:
        if isinstance(y := self.y, Censored):
            lower, upper = y.lower, y.upper
        elif y.ndim == 1:
            lower = upper = y
        else:
            lower, upper = (
                np.where(y[:, 2] == 1, 0, y[:, 0]),
                np.where(y[:, 2] == 2, np.inf, y[:, 0]),
            )
        if self.truncation is None:
            return (np.maximum(lower, 0), upper.copy()), None
        start, stop = np.maximum(self.truncation[0], 0), self.truncation[1].copy()
        return (np.maximum(lower, start), np.minimum(upper, stop)), (start, stop)

    def map_columns(self, change: Callable[[np.ndarray, int], np.ndarray]) -> ModelData:
        """With ``change(array, axis of its rows)`` in place of the response and each option."""
        if isinstance(y := self.y, Censored):
            y = Censored._unchecked(change(y.lower, -1), change(y.upper, -1))
        else:
            y = change(y, -1 if y.ndim == 1 else -2)
        window = self.truncation and (
            change(self.truncation[0], -1),
            change(self.truncation[1], -1),
        )
        changed = self.changed(y=y, truncation=window)
        for name in (*NUMBERS, *_CODES):
            if (values := getattr(self, name)) is not None:
                setattr(changed, name, change(values, -1))
        return changed

    def take(self, rows: slice | Indices) -> ModelData:
        if not isinstance(rows, slice):
            rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else np.asarray(rows)
        taken = self.map_columns(lambda values, axis: take_rows(values, rows, axis))
        taken.X, taken.labels = take_rows(self.X, rows), self.labels.take(rows, len(self))
        taken.scale = None if self.scale is None else take_rows(self.scale, rows)
        taken.random = tuple(
            replace(
                term,
                codes=term.codes[rows],
                design=None if term.design is None else term.design[rows],
            )
            for term in self.random
        )
        return taken

    @staticmethod
    def joined(parts: Sequence[ModelData]) -> ModelData:
        """The rows of several partitions, end to end."""

        def joined(each: Sequence[object], name: str) -> np.ndarray:
            return _combined(_end_to_end, *(getattr(part, name) for part in each))

        whole = parts[0].changed()
        for name in ("y", "X", "scale", "truncation", *NUMBERS, *_CODES):
            setattr(whole, name, joined(parts, name))
        places = [part.labels for part in parts]
        whole.labels = whole.labels._replace(positions=joined(places, "positions"))
        whole.random = tuple(
            replace(terms[0], codes=joined(terms, "codes"), design=joined(terms, "design"))
            for terms in zip(*(part.random for part in parts), strict=True)
        )
        return whole

    def check_designs(self, names: Sequence[str]) -> None:
        """Raise for the first entry that is too large or no number. It takes a pass of its own."""
        with self.labels.locating():
            check_design(self.X, names)
            if self.scale is not None:
                check_design(self.scale, names[self.X.shape[1] :])

    def columns_of_ones(self) -> list[bool]:
        """For each coefficient, whether its column is an intercept."""
        return _ones(self.X) + ([True] * self.shape[1] if self.scale is None else _ones(self.scale))

    def coefficient_names(self, ones: Sequence[bool]) -> list[str]:
        """`ones` marks the intercepts of both designs. Other unnamed columns are x0, x1, ..."""
        p, scale = self.shape[0], self.family.scale_name
        names = list(self.mean_names or _default_names(ones[:p]))
        for label in self.scale_names or _default_names(ones[p:]):
            plain = label == "Intercept" or (len(ones) == p + 1 and ones[p])
            names.append(f"{scale}" if plain else f"{scale}:{label}")
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise DataError(f"Two coefficients are named {twice!r}. Rename one.", column=twice)
        return names

    def kinds_of_rows(self) -> dict[str, Flags]:
        """Which rows are exact, and which are censored in each way."""
        likelihood = self.likelihood
        start, stop = likelihood.window or self.family.support(likelihood.size, None)
        hidden = likelihood.lower != likelihood.upper
        below, above = likelihood.lower <= start, likelihood.upper >= stop
        return {
            "exact": ~hidden,
            "left": hidden & (below > above),
            "right": hidden & (above > below),
            "interval": hidden & (below == above),
        }

    def censoring(self) -> dict[str, float]:
        """How many observations there are of each kind."""
        weights = self.copies
        return {
            kind: float(np.count_nonzero(rows) if weights is None else (weights * rows).sum())
            for kind, rows in self.kinds_of_rows().items()
        }

    def retained(self, threads: int | None = None) -> ModelData:
        """For a result to keep: with copies of the caller's small arrays, and watching the rest."""
        own = "likelihood" in vars(self)  # then the response, N and the window are copies already
        data = self.changed()
        checksums = vars(data)["_checksums"] = {}
        for name in (
            "X",
            "scale",
            "offset",
            *WEIGHTS,
            *(() if own else ("y", "size", "truncation")),
        ):
            if (value := getattr(self, name)) is None:
                continue
            if sum(array.nbytes for array in _arrays_in(value)) > _COPIED_BYTES:
                checksums[name] = _checksums(value, threads)
            else:
                setattr(data, name, _combined(lambda array: array.copy(), value))
        if own:
            vars(data)["likelihood"] = self.likelihood
        return data

    def require_unchanged(self, designs: bool = True, threads: int | None = None) -> None:
        """Raise if the caller has since written to the large arrays that were retained."""
        for name, checksums in vars(self).get("_checksums", {}).items():
            watched = designs or name not in ("X", "scale")
            if watched and _checksums(getattr(self, name), threads) != checksums:
                raise DataError(
                    f"{name} has been changed since the fit, which refers to large arrays without "
                    "copying them. The estimates and errors stand, but this needs the fitted rows. "
                    "Restore the values, or fit a copy that you leave alone.",
                    option=name,
                )


def take_rows(values: Design, rows: slice | Indices, axis: int = 0) -> Design:
    """These rows of an array or a sparse design."""
    if not isinstance(values, np.ndarray):
        return values[rows]
    if isinstance(rows, slice) or not values.flags.c_contiguous:  # take would copy it whole
        return values[(slice(None),) * (axis % values.ndim) + (rows,)]
    if axis % values.ndim == 0 and values.dtype == np.float64:
        return _kernels.take_rows(values, np.ascontiguousarray(rows, np.int64))
    return values.take(rows, axis)


def _ones(design: Design) -> list[bool]:
    if not isinstance(design, np.ndarray):
        counts = np.bincount(design.indices[design.data == 1], minlength=design.shape[1])
        return list(counts == design.shape[0])
    likely: Flags = (design[:64] == 1).all(axis=0)
    return [bool(one and (design[:, j] == 1).all()) for j, one in enumerate(likely)]


def _default_names(ones: Sequence[bool]) -> list[str]:
    first = next((j for j, one in enumerate(ones) if one), None)
    return ["Intercept" if j == first else f"x{j}" for j in range(len(ones))]


def _checksums(value: object, threads: int | None) -> list[int]:
    def checksum(values: np.ndarray) -> int:
        matrix = values.astype(np.float64, copy=False).reshape(len(values), -1)
        parts = over_slices(
            lambda rows: _kernels.checksum(matrix, rows.start, rows.stop), len(matrix), threads
        )
        return sum(parts) % 2**64

    return [checksum(values) for values in _arrays_in(value)]


def _arrays_in(value: object) -> tuple[np.ndarray, ...]:
    """Those that hold a design, a response, a window or an option."""
    if isinstance(value, np.ndarray):
        return (value,)
    if isinstance(value, Censored):
        return value.lower, value.upper
    if isinstance(value, tuple):
        return value
    design = cast("csr_array", value)
    return design.data, design.indices, design.indptr


def _combined(combine: Callable[..., object], *values: T) -> T:
    """Like `values`, but with ``combine(*their arrays)`` in place of each array or design."""
    first = values[0]
    if isinstance(first, (Censored, tuple)):
        ends = tuple(map(combine, *map(_arrays_in, values)))
        return cast(T, ends if isinstance(first, tuple) else Censored._unchecked(*ends))  # type: ignore[arg-type]
    return first if first is None else cast(T, combine(*values))


def _end_to_end(*parts: Design) -> Design:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    from scipy import sparse

    return sparse.vstack(parts, format="csr")
