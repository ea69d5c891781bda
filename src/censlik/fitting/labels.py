"""The labels that put rows in groups or clusters."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import Indices, is_masked

FILL_OR_DROP = 'Fill it in, or pass missing="drop" to leave out such rows.'


def label_codes(labels: Any, name: str, n: int, gaps: bool = False) -> tuple[np.ndarray, Indices]:
    """The distinct labels in sorted order, and each row's position among them.

    A Categorical sorts in the order of its categories. With `gaps`, a missing label is no error,
    and has position -1.
    """
    import pandas as pd

    if isinstance(labels, str):
        raise ValueError(f"{name} can name a column only if the model is a formula. Give labels.")
    if isinstance(labels, (list, tuple)) or (is_masked(labels) and labels.ndim == 1):
        labels = pd.Series(labels)
    elif not isinstance(labels, (np.ndarray, pd.Series, pd.Index, pd.Categorical)):
        labels = np.asarray(labels)
    if labels.shape != (n,):
        raise ValueError(f"{name} has shape {labels.shape}. Give a label for each of the {n} rows.")
    codes, keys = pd.factorize(labels, sort=True)
    if not gaps and codes.min() < 0:
        raise ValueError(f"{name} is missing in row {codes.argmin()}. {FILL_OR_DROP}")
    return np.asarray(keys), codes.astype(np.int64, copy=False)
