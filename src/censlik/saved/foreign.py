"""pandas' and SciPy's objects, and labels such as dates, in terms that any version can read."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pandas as pd
from scipy import sparse

_Fields = dict[str, object]
_WRITTEN_AS_TEXT: dict[str, tuple[type, Callable[[str], object]]] = {
    "timestamp": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, pd.Timedelta),
    "decimal": (Decimal, Decimal),
}


def split(value: object) -> tuple[str, _Fields] | None:
    match value:
        case sparse.csr_array() | sparse.csr_matrix():
            return "sparse", _attributes(value, "data", "indices", "indptr", "shape")
        case np.ndarray():
            return "objects", {"items": value.ravel().tolist(), "shape": value.shape}
        case pd.DataFrame():
            columns = {name: _values(column) for name, column in value.items()}
            return "table", {"data": columns, "index": value.index}
        case pd.Series():
            return "series", {"data": _values(value), "index": value.index, "name": value.name}
        case pd.RangeIndex():
            return "range index", _attributes(value, "start", "stop", "step", "name")
        case pd.MultiIndex():  # a slice keeps the labels of the rows that it left out
            index = value.remove_unused_levels()
            fields = {"levels": list(index.levels), "codes": list(index.codes)}
            return "multi-index", {**fields, "names": list(value.names)}
        case pd.Index():
            return "index", {"data": _values(value), "name": value.name}
        case pd.Categorical():
            used = value.remove_unused_categories()
            return "categorical", _attributes(used, "codes", "categories", "ordered")
        case pd.api.extensions.ExtensionArray():
            items = value.to_numpy(object, na_value=None).tolist()
            return "column", {"items": items, "dtype": _portable_name(value.dtype)}
        case pd.Interval():
            return "interval", _attributes(value, "left", "right", "closed")
        case pd.Period():
            return "period", {"ordinal": value.ordinal, "freq": value.freqstr}
        case bytes():
            return "bytes", {"hex": value.hex()}
        case _ if value is pd.NA or value is pd.NaT:
            return "missing", {}
    for kind, (cls, _) in _WRITTEN_AS_TEXT.items():
        if isinstance(value, cls):
            return kind, {"text": str(value)}
    return None


def join(kind: str, fields: _Fields) -> object:
    if kind in _WRITTEN_AS_TEXT:
        return _WRITTEN_AS_TEXT[kind][1](str(fields["text"]))
    return _MAKERS[kind](**fields)


def _attributes(value: object, *names: str) -> _Fields:
    return {name: getattr(value, name) for name in names}


def _values(column: pd.Series | pd.Index) -> object:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _portable_name(dtype: object) -> str | None:
    """None, to leave the type to pandas, for text and for what needs pyarrow or has no name."""
    if pd.api.types.is_string_dtype(dtype) or "arrow" in (name := str(dtype)):
        return None
    try:
        pd.api.types.pandas_dtype(name)
    except TypeError:
        return None
    return name


def _column(items: list[object], dtype: str | None) -> object:
    return pd.Series(items, dtype=dtype).array


def _index(data: np.ndarray, name: object) -> pd.Index:
    return pd.Index(
        data, dtype=object if data.dtype == object else None, name=name, tupleize_cols=False
    )


def _objects(items: list[object], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _sparse(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]
) -> object:
    matrix = sparse.csr_array((data, indices, indptr), shape)
    matrix.check_format(full_check=True)
    return matrix


_MAKERS: dict[str, Callable[..., object]] = {
    "sparse": _sparse,
    "objects": _objects,
    "table": pd.DataFrame,
    "series": pd.Series,
    "range index": pd.RangeIndex,
    "multi-index": pd.MultiIndex,
    "index": _index,
    "categorical": pd.Categorical.from_codes,
    "column": _column,
    "interval": pd.Interval,
    "period": pd.Period,
    "bytes": lambda hex: bytes.fromhex(hex),
    "missing": lambda: None,
}
