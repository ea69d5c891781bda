"""The labels that pandas objects carry, and those that put rows in groups."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ._arrays import Indices, is_lazy, is_masked
from .errors import ROWS, DataError

if TYPE_CHECKING:
    import pandas as pd

FILL_OR_DROP = 'Fill it in, or pass missing="drop" to leave out such rows.'


def axis_labels(values: object) -> tuple[pd.Index | None, ...]:
    """The labels along each axis of a Series, DataFrame or Censored, and () for an array."""
    if values is None or type(values) is np.ndarray or is_lazy(values):
        return ()
    return tuple(getattr(values, "axes", ()))


def row_index(values: object) -> pd.Index | None:
    """The labels along the first axis, if there are any."""
    return axes[0] if (axes := axis_labels(values)) else None


def common_labels(
    named: Iterable[tuple[str, pd.Index | None]], what: str = "row"
) -> pd.Index | None:
    """The first labels given. Matching by position is wrong if others are in another order."""
    labelled = [(name, index) for name, index in named if index is not None]
    for i, (name, index) in enumerate(labelled):
        for earlier, other in labelled[:i]:
            if len(index) == len(other) and not index.equals(other) and index.isin(other).all():
                raise DataError(
                    f"{earlier} and {name} have the same {what} labels in different orders. "
                    f"Sort them alike, or pass arrays to match {what}s by position."
                )
    return labelled[0][1] if labelled else None


def check_alignment(arguments: Mapping[str, object]) -> pd.Index | None:
    """Check the order of rows, and of any batch's fits, whose labels are returned.

    Designs and (Z, N, censored) matrices have their rows first, and all else has them last.
    """
    rows, fits = [], []
    for name, values in arguments.items():
        if axes := axis_labels(values):
            rows_first = name in ("X", "scale") or (name == "y" and hasattr(values, "columns"))
            rows.append((name, axes[0 if rows_first else -1]))
            if len(axes) == 2 and not rows_first:
                fits.append((name, axes[0]))
    common_labels(rows)
    return common_labels(fits, "response")


def label_codes(labels: object, name: str, n: int, gaps: bool = False) -> tuple[pd.Index, Indices]:
    """The distinct labels in sorted order, and each row's position among them.

    A Categorical keeps its categories and their order. With `gaps`, a missing label is no error,
    and has position -1.
    """
    import pandas as pd

    if isinstance(labels, str):
        raise DataError(
            f"{name} can name a column only if the model is a formula. Give labels.", option=name
        )
    column = _as_column(labels)
    if column.shape != (n,):
        raise DataError(
            f"{name} has shape {column.shape}. Give a label for each of the {n} rows.", option=name
        )
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, keys = pd.Categorical(column).codes, column.dtype.categories
    elif _rising_integers(column):  # common, and hashing them takes five times as long
        starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
        codes, keys = np.arange(len(starts)).repeat(np.diff(starts, append=n)), column[starts]
    else:
        codes, keys = pd.factorize(column, sort=True)
    if not gaps and codes.min() < 0:
        raise DataError(f"{name} is missing in {ROWS}. {FILL_OR_DROP}", codes.argmin(), option=name)
    return pd.Index(keys, tupleize_cols=False), codes.astype(np.int64, copy=False)


def _rising_integers(column: np.ndarray | pd.Series) -> bool:
    whole = isinstance(column, np.ndarray) and column.dtype.kind in "iu"
    return whole and bool((column[1:] >= column[:-1]).all())


def _as_column(labels: object) -> np.ndarray | pd.Series:
    import pandas as pd

    if isinstance(labels, (pd.Series, pd.Index, pd.Categorical)):
        return labels
    if isinstance(labels, (list, tuple)):
        return pd.Series(labels)
    array = np.asarray(labels)
    if is_masked(labels) and array.ndim == 1:
        return pd.Series(labels)
    # As an array, polars' and Arrow's whole numbers turn into floats if one is null.
    listed = getattr(labels, "to_list", None) or getattr(labels, "to_pylist", None)
    if listed and array.dtype.kind == "f":
        return pd.Series(listed(), dtype=object)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
