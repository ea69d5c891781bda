"""Observations as closed intervals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Flags, Floats, as_floats
from ._labels import axis_labels, common_labels
from .errors import ROWS, DataError, error_at
from .saved.state import reduced, refuse_old_pickle
from .wording import listing

if TYPE_CHECKING:
    import pandas as pd

Axes: TypeAlias = "tuple[pd.Index | None, ...]"
Truncation: TypeAlias = "tuple[ArrayLike | None, ArrayLike | None]"
Markers: TypeAlias = (
    "Mapping[str, tuple[float | str, float | str] | float | Literal['exact'] | None]"
)


class Censored:
    """Closed intervals ``[lower, upper]``, each known to hold one value of Y.

    Equal ends are an exact value, and an infinite end is left or right censoring.

    Parameters
    ----------
    lower, upper : array_like
        Of shape ``(n,)``, or ``(fits, n)`` for `fit_many`; one may be a number. Float64 arrays
        are not copied.
    notes : tuple of str, optional
        How the intervals were read, for the summary of a fit.

    Attributes
    ----------
    lower, upper : ndarray
    axes : tuple
        For each axis, its pandas labels or None. A fit refuses rows that are labelled in one
        order here and in another elsewhere.
    notes : tuple of str

    Examples
    --------
    At most 9, exactly 12, and at least 20:

    >>> cl.Censored([0, 12, 20], [9, 12, np.inf])
    Censored(lower=[ 0. 12. 20.], upper=[ 9. 12. inf])
    """

    __slots__ = ("_needs_counts", "axes", "lower", "notes", "upper")

    def __init__(self, lower: ArrayLike, upper: ArrayLike, *, notes: tuple[str, ...] = ()) -> None:
        self.lower, self.upper, self.axes = _paired(lower, "lower", upper, "upper")
        self.notes = notes
        self._needs_counts = False  # whether a marker's range would differ for measurements
        ordered = self.lower <= self.upper
        if not ordered.all():
            at = np.unravel_index(ordered.argmin(), ordered.shape)
            raise error_at(unordered_message(self.lower[at], self.upper[at]), at)

    @classmethod
    def left(cls, z: ArrayLike, censored: ArrayLike) -> Censored:
        """Flagged rows have ``Y <= z``; the others have ``Y = z``.

        Parameters
        ----------
        z : array_like
            Values, and limits in the flagged rows.
        censored : array_like of bool

        Returns
        -------
        Censored

        Examples
        --------
        >>> cl.Censored.left([5, 7], [True, False])
        Censored(lower=[-inf   7.], upper=[5. 7.])
        """
        values, flagged, axes = _flagged(z, censored)
        return cls(np.where(flagged, -np.inf, values), values.copy())._labelled(axes)

    @classmethod
    def right(cls, z: ArrayLike, censored: ArrayLike) -> Censored:
        """Flagged rows have ``Y >= z``; the others have ``Y = z``.

        Parameters
        ----------
        z : array_like
            Values, and limits in the flagged rows.
        censored : array_like of bool

        Returns
        -------
        Censored

        Examples
        --------
        >>> cl.Censored.right([5, 7], [True, False])
        Censored(lower=[5. 7.], upper=[inf  7.])
        """
        values, flagged, axes = _flagged(z, censored)
        return cls(values.copy(), np.where(flagged, np.inf, values))._labelled(axes)

    @classmethod
    def below(cls, values: ArrayLike, limit: ArrayLike) -> Censored:
        """NaN, or a value at or under the limit, is "at most the limit".

        Parameters
        ----------
        values : array_like
            One response, or a wide table of features by samples.
        limit : float or array_like
            A number, an array of the same shape, or a Series whose labels are the features or
            the samples. pandas objects are matched by label.

        Returns
        -------
        Censored

        Examples
        --------
        >>> cl.Censored.below([0.2, np.nan, 3], 0.5)
        Censored(lower=[-inf -inf   3.], upper=[0.5 0.5 3. ])
        """
        remedy = "Make any column of names the index; Censored.parse reads markers such as '<5'."
        array, axes = np.atleast_1d(as_floats(values, "values", remedy)), axis_labels(values)
        limits = _limits(limit, array.shape, axes)
        if not np.isfinite(limits).all():
            at = np.unravel_index(np.isfinite(limits).argmin(), array.shape)
            message = f"The limit is {limits[at]:g} in {ROWS}. Give every value a finite limit."
            raise error_at(message, at)
        shown = array > limits
        return cls(np.where(shown, array, -np.inf), np.where(shown, array, limits))._labelled(axes)

    @classmethod
    def parse(
        cls,
        cells: Iterable[object],
        markers: Markers | None = None,
        *,
        counts: bool = True,
        rounded_to: float | None = None,
        decimal: Literal[".", ","] | None = None,
    ) -> Censored:
        """Read a column of numbers and markers such as ``<5`` or ``Suppressed``.

        Parameters
        ----------
        cells : sequence or Series
        markers : dict, optional
            From a cell's text to its ``(lower, upper)`` range, or to None if the value is missing.
            Such a row keeps its place as ``(-inf, inf)``, which adds nothing to a likelihood.
        counts : bool, default True
            Whether values are whole and not negative, so that ``<5`` is at most 4.
        rounded_to : float, optional
            Turns each published value into the range that rounds to it.
        decimal : {".", ","}, optional
            Settles cells such as ``1.000``.

        Returns
        -------
        Censored

        Examples
        --------
        >>> cl.Censored.parse(["12", "0", "<5", "Suppressed"], {"Suppressed": (1, 9)})
        Censored(lower=[12.  0.  1.  1.], upper=[12.  0.  4.  9.])
        """
        from .tables.intervals import parse_cells  # loads pandas

        read = parse_cells(cells, markers, counts=counts, rounded_to=rounded_to, decimal=decimal)
        parsed = cls(read.lower, read.upper, notes=read.notes)._labelled(axis_labels(cells))
        parsed._needs_counts = getattr(read, "needs_counts", False)
        return parsed

    @classmethod
    def _unchecked(cls, lower: Floats, upper: Floats) -> Censored:
        """For bounds that come from a checked response."""
        made = cls.__new__(cls)
        made.lower, made.upper, made.axes = lower, upper, (None,) * lower.ndim
        made.notes, made._needs_counts = (), False
        return made

    def _labelled(self, axes: Axes) -> Censored:
        self.axes = axes or self.axes
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """``(n,)`` or ``(fits, n)``."""
        return self.lower.shape

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, index: ArrayLike | slice | tuple[object, ...]) -> Censored:
        """By position, as for an array. The labels follow."""
        picked = Censored(self.lower[index], self.upper[index], notes=self.notes)  # type: ignore[index]
        picked._needs_counts = self._needs_counts
        if any(labels is not None for labels in self.axes):
            picked.axes = _picked_axes(self.axes, index, picked.lower.ndim)
        return picked

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self)

    __setstate__ = refuse_old_pickle

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            "A Censored holds a range for each row, so it is no array of values. Use its .lower "
            "and .upper, or a fit's impute()."
        )

    def __repr__(self) -> str:
        lower, upper = (np.array2string(b, threshold=10) for b in (self.lower, self.upper))
        return f"Censored(lower={lower}, upper={upper})"


def unordered_message(lower: float, upper: float) -> str:
    """Why a row fails ``lower <= upper``, and what to write instead."""
    if lower > upper:
        return (
            f"lower exceeds upper in {ROWS} ({lower:.15g} > {upper:.15g}). "
            "For a value known only to be at least lower, set upper to inf."
        )
    return (
        f"The response is NaN in {ROWS}. Give the range that a hidden value lies in, with -inf "
        "or inf for an open end, or remove the row if it is truly missing."
    )


def _paired(a: ArrayLike, a_name: str, b: ArrayLike, b_name: str) -> tuple[Floats, Floats, Axes]:
    """Two arrays of one shape. Only a scalar is spread, so (n, 1) and (n,) cannot make (n, n)."""
    first, second = np.atleast_1d(as_floats(a, a_name), as_floats(b, b_name))
    if np.ndim(a) == 0:
        first = np.full(second.shape, first[0])
    elif np.ndim(b) == 0:
        second = np.full(first.shape, second[0])
    if first.shape != second.shape or first.ndim > 2:
        raise DataError(
            f"{a_name} and {b_name} must have one shape, (n,) or (fits, n), "
            f"not {first.shape} and {second.shape}."
        )
    none = (None,) * first.ndim
    pairs = zip(axis_labels(a) or none, axis_labels(b) or none, strict=True)
    axes = (
        common_labels([(a_name, of_a), (b_name, of_b)], what)
        for (of_a, of_b), what in zip(pairs, ("response", "row")[-first.ndim :], strict=True)
    )
    return first, second, tuple(axes)


def _flagged(z: ArrayLike, censored: ArrayLike) -> tuple[Floats, Flags, Axes]:
    values, flags, axes = _paired(z, "z", censored, "censored")
    flagged = flags == 1
    valid = flagged | (flags == 0)
    if not valid.all():
        at = np.unravel_index(valid.argmin(), valid.shape)
        raise error_at(
            f"censored is {flags[at]:g} in {ROWS}. "
            "Write 1 or True for a censored row, and 0 or False for an exact one.",
            at,
        )
    return values, flagged, axes


def _limits(limit: ArrayLike, shape: tuple[int, ...], axes: Axes) -> Floats:
    """A limit for each value."""
    limits, own = as_floats(limit, "limit"), axis_labels(limit)
    if axes and len(own) == len(axes):
        limits = limits[np.ix_(*map(_limit_positions, own, axes))]
    elif axes and len(own) == 1:
        along = [i for i, labels in enumerate(axes) if labels.isin(own[0]).all()]  # type: ignore[union-attr]
        if len(along) != 1:
            raise DataError(
                f"The labels of limit cover {'both' if along else 'neither'} the features "
                f"{'and' if along else 'nor'} the samples. Give it one label for each feature or "
                "each sample, or give an array of shape (features, 1) or (1, samples)."
            )
        limits = np.expand_dims(limits[_limit_positions(own[0], axes[along[0]])], 1 - along[0])
    if limits.ndim and (
        limits.ndim != len(shape)
        or any(size not in (1, n) for size, n in zip(limits.shape, shape, strict=True))
    ):
        raise DataError(
            f"limit has shape {limits.shape}, but the values have {shape}. Give one number, one "
            "for each value, or for a wide table an array of shape (features, 1) or (1, samples)."
        )
    return np.broadcast_to(limits, shape)


def _limit_positions(own: pd.Index, wanted: pd.Index) -> np.ndarray:
    if own.equals(wanted):
        return np.arange(len(own))
    if not own.is_unique:
        raise DataError("The labels of limit repeat, so they cannot be matched to the values.")
    positions = own.get_indexer(wanted)
    if (positions < 0).any():
        raise DataError(f"There is no limit for {listing(map(repr, wanted[positions < 0]))}.")
    return positions


def _picked_axes(axes: Axes, index: object, ndim: int) -> Axes:
    """The labels that remain after indexing, where each axis is indexed by itself."""
    keys = list(index) if isinstance(index, tuple) else [index]
    at = next((i for i, key in enumerate(keys) if key is Ellipsis), len(keys))
    keys[at : at + 1] = [slice(None)] * (len(axes) - len(keys) + (at < len(keys)))
    picked = []
    for labels, key in zip(axes, keys, strict=False):
        if isinstance(key, slice):
            picked.append(None if labels is None else labels[key])
        elif (chosen := np.asarray(key)).ndim == 1:
            if chosen.dtype == bool:
                common_labels(
                    [("the response", labels), *(("the mask", a) for a in axis_labels(key))]
                )
            picked.append(None if labels is None else labels[chosen if chosen.size else slice(0)])
    return tuple(picked) if len(picked) == ndim and len(keys) == len(axes) else (None,) * ndim
