"""The errors that censlik raises, and how they point into the user's data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .wording import listing

if TYPE_CHECKING:
    import pandas as pd

ROWS = "\0"  # in a DataError's message, stands for "row 3" or "rows 3, 5"
_LISTED_ROWS = 5


class DataError(ValueError):
    """The data cannot be used as they are.

    Attributes
    ----------
    rows : ndarray of int
        The positions of the rows at fault, in the data as given. Empty if no row is.
    column : str or None
        The column at fault, if one is.
    option : str or None
        The option at fault, or the one that would settle the matter.
    response : int or None
        In a batch of responses, the position of the one at fault.

    Examples
    --------
    >>> try:
    ...     cl.fit([3, 1, -2], family="poisson")
    ... except cl.DataError as error:
    ...     print(error.rows)
    [2]
    """

    def __init__(
        self,
        message: str,
        rows: ArrayLike = (),
        *,
        column: str | None = None,
        option: str | None = None,
        response: int | None = None,
    ) -> None:
        super().__init__(message)
        self.rows = np.atleast_1d(np.asarray(rows, np.int64))
        self.column, self.option, self.response = column, option, response
        self._place: str | None = None  # the rows in words, once they are the user's own

    def __str__(self) -> str:
        place = self._place or RowLabels().describe(self.rows)
        if self.response is not None:
            place += f" of response {self.response}"
        return str(self.args[0]).replace(ROWS, place)


def error_at(message: str, at: tuple[np.intp, ...], option: str | None = None) -> DataError:
    """For an index into the rows, or into a batch of shape (fits, n)."""
    return DataError(message, at[-1], option=option, response=int(at[0]) if len(at) > 1 else None)


class FitError(ValueError):
    """The likelihood has no strict maximum, or none could be found.

    Attributes
    ----------
    status : str
        The word that `fit_many` would report, such as "separation".
    coefficients : tuple of str
        The names of those at fault.

    Examples
    --------
    >>> try:
    ...     cl.fit(cl.Censored([0, 0], [9, 9]), family="poisson")
    ... except cl.FitError as error:
    ...     print(error.status, error.coefficients)
    separation ('Intercept',)
    """

    def __init__(self, message: str, status: str = "", coefficients: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.coefficients = tuple(coefficients)


class RowLabels(NamedTuple):
    """Where the rows at hand stand in the data as the user gave it."""

    given: pd.Index | None = None  # the labels of all the rows given
    positions: NDArray[np.int64] | None = None  # of the rows at hand, unless they are all
    first_response: int | None = None  # of those at hand, in a batch

    def take(self, rows: slice | NDArray[np.int64], n: int) -> RowLabels:
        """The labels of some of the n rows at hand."""
        if self.positions is not None:
            rows = self.positions[rows]
        elif isinstance(rows, slice):
            rows = np.arange(*rows.indices(n))
        return self._replace(positions=rows)

    def of_rows(self) -> pd.Index | NDArray[np.int64] | None:
        """A result's index: the user's labels, or else positions if some rows were dropped."""
        if self.given is None or self.positions is None:
            return self.positions if self.given is None else self.given
        return self.given[self.positions]

    def describe(self, rows: ArrayLike) -> str:
        """'rows 3, 5', with their labels in the index where those are other than 3 and 5."""
        total, at = np.size(rows), self._as_given(np.atleast_1d(rows)[:_LISTED_ROWS])
        noun = "row " if total == 1 else "rows "
        index = None if self.given is None else self.given[at]
        if index is not None and index.nlevels == 2 and index.names[0] == "row":
            # A filtered table whose index keeps the rows' first numbers.
            at, index = index.get_level_values(0).to_numpy(), index.droplevel(0)
        text = noun + listing(map(str, at), _LISTED_ROWS, total)
        if index is not None and index.tolist() != at.tolist():
            text += f" ({index.name or 'index'} {', '.join(map(str, index))})"
        return text

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Within this, a DataError about the rows at hand comes to be about the rows as given.

        The innermost of nested uses decides.
        """
        try:
            yield
        except DataError as error:
            if error._place is None and len(error.rows):
                error._place, error.rows = self.describe(error.rows), self._as_given(error.rows)
                if error.response is not None:
                    error.response += self.first_response or 0
            raise

    def _as_given(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return rows if self.positions is None else self.positions[rows]
