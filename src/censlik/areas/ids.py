"""Matching the IDs of areas, which files write now as 1001 and now as "01001"."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._arrays import Indices
from ..errors import DataError
from ..wording import quoted


def positions(ids: Iterable[object], levels: Iterable[object]) -> Indices:
    """Each ID's position among the distinct `levels`, or -1.

    An ID that is not there as written is looked for again without its leading zeros.
    """
    wanted, known = as_text(ids), as_text(levels)
    if not known.is_unique:
        raise DataError(f"The area {quoted(known[known.duplicated()][0])} is listed twice.")
    found = known.get_indexer(wanted)
    if (absent := np.flatnonzero(found < 0)).size:
        bare, sought = _bare(known), _bare(wanted[absent])
        twins = bare.duplicated(keep=False)
        if (unclear := sought.isin(bare[twins])).any():
            options = " or ".join(map(quoted, known[bare == sought[unclear][0]]))
            raise DataError(
                f"The area {quoted(wanted[absent][unclear][0])} could be {options}. "
                "Write the IDs with their leading zeros."
            )
        found[absent] = np.append(np.flatnonzero(~twins), -1)[bare[~twins].get_indexer(sought)]
    return found.astype(np.int64, copy=False)


def as_text(ids: Iterable[object]) -> pd.Index:
    """A missing ID is blank. A column of whole numbers with a gap arrives as floats."""

    def text(value: object) -> str:
        whole = isinstance(value, (float, np.floating)) and float(value).is_integer()
        written = f"{value:.0f}" if whole else str(value)
        return " ".join(unicodedata.normalize("NFC", written).split())

    codes, distinct = pd.factorize(
        pd.Series(ids if isinstance(ids, pd.Index) else list(ids), dtype=object)
    )
    return pd.Index([*map(text, distinct), ""], dtype=object)[codes]


def written_like(texts: pd.Index, model: pd.Index) -> np.ndarray:
    """IDs as numbers, if those of `model` are and they can be."""
    numbers = model.dtype.kind in "iuf" and all(text.isdecimal() for text in texts)
    return np.array([int(text) for text in texts] if numbers else texts, dtype=object)


def alike(first: pd.Index, second: pd.Index) -> bool:
    return bool(_bare(first).equals(_bare(second)))


def check_distinct(texts: pd.Index) -> None:
    bare = _bare(texts)
    if not bare.is_unique:
        twins = " and ".join(map(quoted, texts[bare == bare[bare.duplicated()][0]][:2]))
        raise DataError(
            f"The graph has both {twins}, which may or may not be one area. Write every ID with "
            "its leading zeros, or rename one of them."
        )


def _bare(texts: pd.Index) -> pd.Index:
    return pd.Index([t.lstrip("0") if t.isdecimal() else t for t in texts], dtype=object)
