"""Columns out of pandas, polars, Arrow and dictionaries, without needing any but pandas."""

from __future__ import annotations

import difflib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._arrays import is_lazy
from ..errors import DataError
from ..wording import listing, quoted

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa


def as_column(values: object, name: Hashable = None) -> pd.Series:
    """One column as a Series, with no text turned into numbers nor numbers into text."""
    if is_lazy(values) and hasattr(values, "compute"):
        values = values.compute()
    if isinstance(values, pd.Series):
        return values if name is None else values.rename(name)
    if type(values).__module__.startswith("polars"):
        import polars as pl

        if isinstance(values, pl.Series):
            return _from_polars(values).rename(name or values.name or None)
    if hasattr(values, "to_pandas"):
        values = from_arrow(values) if hasattr(values, "type") else values.to_pandas()
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        dimensions = 0
    elif hasattr(values, "shape"):
        dimensions = len(values.shape)
    else:
        values = list(values)
        dimensions = 2 if values and isinstance(values[0], list | np.ndarray) else 1
    if dimensions != 1:
        raise ValueError(
            f"{'The cells' if name is None else quoted(name)} must be one column of values, "
            f"such as a list or a Series, not this {type(values).__name__}."
        )
    if isinstance(values, np.ndarray) and values.dtype.kind == "S":
        values = np.char.decode(values)
    if isinstance(values, list):
        is_text = not values or isinstance(values[0], str)
    else:
        is_text = isinstance(values, np.ndarray) and values.dtype.kind in "OSUT"
    return pd.Series(values, name=name, dtype=object if is_text else None)


def from_arrow(values: pa.ChunkedArray | pa.Table) -> pd.Series | pd.DataFrame:
    """An Arrow column or table, in which integers beside a null keep every digit."""
    nullable = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}
    has_nulls = any(column.null_count for column in getattr(values, "columns", [values]))
    return values.to_pandas(
        types_mapper=lambda kind: nullable.get(str(kind)) if has_nulls else None
    )


def _from_polars(column: pl.Series) -> pd.Series:
    import polars as pl

    if column.dtype.is_integer() and column.has_nulls():  # floats would merge long IDs
        values, nulls = column.fill_null(0).to_numpy(), column.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, nulls))
    if column.dtype not in (pl.Categorical, pl.Enum):
        return pd.Series(column.to_numpy(), dtype=object if column.dtype == pl.String else None)
    texts = column.cast(pl.String)
    levels = (
        column.dtype.categories
        if isinstance(column.dtype, pl.Enum)
        else texts.drop_nulls().unique().sort()
    )
    codes = texts.cast(pl.Enum(levels)).to_physical().cast(pl.Int64).fill_null(-1)
    return pd.Series(pd.Categorical.from_codes(codes.to_numpy(), levels.to_list()))


def column_names(data: object) -> list[str]:
    if isinstance(data, Mapping):
        return list(data)
    if hasattr(data, "collect_schema"):
        return list(data.collect_schema().names())
    if isinstance(data, np.ndarray) and data.dtype.names:
        return list(data.dtype.names)
    for attribute in ("column_names", "columns"):
        if hasattr(data, attribute):
            names = getattr(data, attribute)
            return names.tolist() if isinstance(names, pd.Index) else list(names)
    raise ValueError(
        "A formula needs its data as a pandas, polars or Dask DataFrame or a dict of columns, "
        f"not {'None' if data is None else type(data).__name__}. read_table reads a file."
    )


def require_columns(names: Iterable[str], available: Sequence[Hashable]) -> None:
    for name in names:
        if available.count(name) > 1:
            raise ValueError(f"The data have more than one column named {quoted(name)}.")
        if name not in available:
            folded = {str(column).casefold(): column for column in available}
            close = difflib.get_close_matches(name.casefold(), folded, 1)
            close = close or [column for column in folded if name.casefold() in column.split()]
            message = f"The data have no column {quoted(name)}. "
            if close:
                message += f"Did you mean {quoted(folded[close[0]])}? "
            message += f"The columns are {listing(map(quoted, available), 20)}."
            if not all(str(column).isidentifier() for column in available):
                message += " In a formula, a name with spaces or signs goes in `backticks`."
            raise DataError(message, column=name)


def select(data: object, names: Iterable[str]) -> pd.DataFrame:
    """The named columns as a pandas frame, which has the data's length even if there are none."""
    names, available = list(names), column_names(data)
    require_columns(names, available)
    if hasattr(data, "collect_schema") and hasattr(data, "lazy"):  # polars
        data = data.lazy().select(names or available[:1]).collect()
    if not hasattr(data, "__getitem__"):
        raise ValueError(f"Columns cannot be taken from a {type(data).__name__}.")
    if is_lazy(data):
        return data[names or available[:1]].compute()[names]
    if isinstance(data, pd.DataFrame):
        return data[names]
    values = {name: data[name] for name in names or available[:1]}
    columns = {name: as_column(v, name) for name, v in values.items() if not np.isscalar(v)}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        sizes = listing(f"{quoted(name)} has {length}" for name, length in lengths.items())
        raise ValueError(f"The columns differ in length: {sizes}.")
    indexes = [v.index for v in values.values() if isinstance(v, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError("The Series in the data have different indexes. Join them in a DataFrame.")
    index = indexes[0] if indexes else pd.RangeIndex(max(lengths.values(), default=1))
    values.update({name: column.set_axis(index) for name, column in columns.items()})
    return pd.DataFrame(values, index=index, copy=False)[names]


def with_labels(frame: pd.DataFrame, data: object) -> pd.DataFrame:
    """Columns that `select` took from `data`, and the first others, which may name its totals."""
    if frame is data or len(frame) > 200_000:
        return frame
    columns = {}
    for name in column_names(data)[:30]:
        with suppress(ValueError, TypeError):  # a dict may hold anything
            column = frame[name] if name in frame else select(data, [name])[name]
            columns[name] = column.set_axis(frame.index)
    return pd.DataFrame(columns | dict(frame.items()), frame.index)
