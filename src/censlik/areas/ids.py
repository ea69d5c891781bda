"""Matching the IDs of areas, which files write now as 1001 and now as "01001"."""

from __future__ import annotations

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
    wanted, known = _texts(ids), _texts(levels)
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


def _texts(ids: Iterable[object]) -> pd.Index:
    def text(value: object) -> str:
        whole = isinstance(value, (float, np.floating)) and float(value).is_integer()
        return str(int(value) if whole else value).strip()  # type: ignore[call-overload]

    return pd.Index([text(value) for value in ids], dtype=object)


def _bare(texts: pd.Index) -> pd.Index:
    return pd.Index([t.lstrip("0") if t.isdecimal() else t for t in texts], dtype=object)
