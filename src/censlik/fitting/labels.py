"""What pandas objects say of rows: their order, and the groups or clusters that they are in."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .sums import Indices

FILL_OR_DROP = 'Fill it in, or pass missing="drop" to leave out such rows.'


def check_alignment(arguments: dict[str, Any]) -> None:
    """Rows are matched by position, which is wrong if pandas objects are sorted differently."""
    if "pandas" not in sys.modules:
        return
    labelled = [(name, v.index) for name, v in arguments.items() if hasattr(v, "iloc")]
    for name, index in labelled[1:]:
        first_name, first = labelled[0]
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise ValueError(
                f"{first_name} and {name} have the same row labels in different orders. "
                "Sort them alike, or pass arrays to match rows by position."
            )


def label_codes(labels: Any, name: str, n: int, gaps: bool = False) -> tuple[np.ndarray, Indices]:
    """The distinct labels in sorted order, and each row's position among them.

    A Categorical sorts in the order of its categories. With `gaps`, a missing label is no error,
    and has position -1.
    """
    import pandas as pd

    if isinstance(labels, str):
        raise ValueError(f"{name} can name a column only if the model is a formula. Give labels.")
    if not isinstance(labels, (np.ndarray, pd.Series, pd.Index, pd.Categorical)):
        labels = pd.Series(labels) if isinstance(labels, (list, tuple)) else np.asarray(labels)
    if labels.shape != (n,):
        raise ValueError(f"{name} has shape {labels.shape}. Give a label for each of the {n} rows.")
    codes, keys = pd.factorize(labels, sort=True)
    if not gaps and codes.min() < 0:
        raise ValueError(f"{name} is missing in row {codes.argmin()}. {FILL_OR_DROP}")
    return np.asarray(keys), codes.astype(np.int64, copy=False)
