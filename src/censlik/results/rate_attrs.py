"""What a column of a table of rates carries to its map, in pandas' `attrs`.

They outlive slicing, renaming and arithmetic alike. So a rate is known by its estimate, and once
that has been changed, by its ID. They are plain text, which pandas copies quickly and can save.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from .._arrays import Flags, Floats
from ..areas import ids
from ..errors import DataError


def attach(rates: pd.DataFrame, title: str, threshold: float | None) -> None:
    one_level = rates.index.nlevels == 1
    rates.attrs["rates"] = {
        "title": title,
        "threshold": None if threshold is None else float(threshold),
        "estimates": _hashes(rates["estimate"].to_numpy()).tobytes().hex(),
        "reliable": rates["reliable"].to_numpy().tobytes().hex(),
        "unreliable": "\n".join(ids.as_text(rates.index[~rates["reliable"]]))
        if one_level
        else None,
    }


def label(column: pd.Series, values: Floats) -> str:
    attached = column.attrs.get("rates", {})
    if attached and (_rows(attached["estimates"], values) >= 0).all():
        return str(attached["title"])
    if column.name == "p_exceeds" and attached.get("threshold") is not None:
        return f"Chance of a rate over {attached['threshold']:,.10g}"
    return str(column.name or "")


def unreliable(column: pd.Series, values: Floats) -> Flags:
    if not (attached := column.attrs.get("rates")):
        return np.zeros(len(values), bool)
    reliable = np.frombuffer(bytes.fromhex(attached["reliable"]), bool)
    if ((rows := _rows(attached["estimates"], values)) >= 0).all() or reliable.all():
        return ~reliable[rows]
    if attached["unreliable"] is None:
        raise DataError(
            "These values no longer show which of their rates are unreliable. Give a DataFrame "
            "with the columns estimate and reliable."
        )
    return np.asarray(ids.as_text(column.index).isin(attached["unreliable"].split("\n")))


def _hashes(values: Floats) -> np.ndarray:
    return np.asarray(pd.util.hash_array(values), "<u8")


def _rows(estimates: str, values: Floats) -> np.ndarray:
    """Where the table had each value, or -1. A value that was blanked counts as the first."""
    hashes, first = np.unique(np.frombuffer(bytes.fromhex(estimates), "<u8"), return_index=True)
    found = np.append(first, -1)[pd.Index(hashes).get_indexer(_hashes(values))]
    return np.where(np.isnan(values), 0, found)
