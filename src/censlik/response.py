"""Observations as closed intervals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Floats, as_floats, check_alignment, describe_row


class Censored:
    """Closed intervals ``[lower, upper]``, each known to hold one value of Y.

    Equal ends are an exact value, and an infinite end is left or right censoring.
    The bounds are float64 arrays of shape ``(n,)``, or ``(fits, n)`` for `fit_many`.
    Float64 input is not copied.
    """

    __slots__ = ("lower", "notes", "upper")

    def __init__(self, lower: ArrayLike, upper: ArrayLike, *, notes: tuple[str, ...] = ()) -> None:
        self.lower, self.upper = _paired(lower, "lower", upper, "upper")
        self.notes = notes
        """How the intervals were read from text, for the summary of a fit."""
        ordered = self.lower <= self.upper
        if not ordered.all():
            at = np.unravel_index(ordered.argmin(), ordered.shape)
            raise ValueError(unordered_message(describe_row(at), self.lower[at], self.upper[at]))

    @classmethod
    def left(cls, z: ArrayLike, censored: ArrayLike) -> Censored:
        """Flagged rows have ``Y <= z``; the others have ``Y = z``."""
        values, flagged = _flagged(z, censored)
        return cls(np.where(flagged, -np.inf, values), values.copy())

    @classmethod
    def right(cls, z: ArrayLike, censored: ArrayLike) -> Censored:
        """Flagged rows have ``Y >= z``; the others have ``Y = z``."""
        values, flagged = _flagged(z, censored)
        return cls(values.copy(), np.where(flagged, np.inf, values))

    @classmethod
    def parse(
        cls,
        cells: Any,
        markers: Mapping[Any, Any] | None = None,
        *,
        counts: bool = True,
        rounded_to: float | None = None,
        decimal: str | None = None,
    ) -> Censored:
        """Read a column of numbers and markers such as ``<5`` or ``Suppressed``.

        `markers` maps a cell's text to its ``(lower, upper)`` range, or to None if the value is
        missing: that row keeps its place as ``(-inf, inf)``, which adds nothing to a likelihood.
        `counts` says that values are whole and not negative. `rounded_to` turns each published
        value into the range that rounds to it. `decimal`, "." or ",", settles cells like 1.000.
        """
        from .tables.intervals import parse_cells  # loads pandas

        read = parse_cells(cells, markers, counts=counts, rounded_to=rounded_to, decimal=decimal)
        return cls(read.lower, read.upper, notes=read.notes)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lower.shape

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, index: Any) -> Censored:
        return Censored(self.lower[index], self.upper[index], notes=self.notes)

    def __repr__(self) -> str:
        lower, upper = (np.array2string(b, threshold=10) for b in (self.lower, self.upper))
        return f"Censored(lower={lower}, upper={upper})"


def unordered_message(row: str, lower: float, upper: float) -> str:
    """Why a row fails ``lower <= upper``, and what to write instead."""
    if lower > upper:
        return (
            f"lower exceeds upper in {row} ({lower:.15g} > {upper:.15g}). "
            "For a value known only to be at least lower, set upper to inf."
        )
    return (
        f"The response is NaN in {row}. Give the range that a hidden value lies in, with -inf "
        "or inf for an open end, or remove the row if it is truly missing."
    )


def _paired(a: ArrayLike, a_name: str, b: ArrayLike, b_name: str) -> tuple[Floats, Floats]:
    """Two arrays of one shape. Only a scalar is spread, so (n, 1) and (n,) cannot make (n, n)."""
    check_alignment({a_name: a, b_name: b})
    first, second = np.atleast_1d(as_floats(a, a_name), as_floats(b, b_name))
    if np.ndim(a) == 0:
        first = np.full(second.shape, first[0])
    elif np.ndim(b) == 0:
        second = np.full(first.shape, second[0])
    if first.shape != second.shape or first.ndim > 2:
        raise ValueError(
            f"{a_name} and {b_name} must have one shape, (n,) or (fits, n), "
            f"not {first.shape} and {second.shape}."
        )
    return first, second


def _flagged(z: ArrayLike, censored: ArrayLike) -> tuple[Floats, np.ndarray]:
    values, flags = _paired(z, "z", censored, "censored")
    flagged = flags == 1
    valid = flagged | (flags == 0)
    if not valid.all():
        at = np.unravel_index(valid.argmin(), valid.shape)
        raise ValueError(
            f"censored is {flags[at]:g} in {describe_row(at)}. "
            "Write 1 or True for a censored row, and 0 or False for an exact one."
        )
    return values, flagged
