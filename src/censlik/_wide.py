"""A wide table of features by samples, matched to its sheet of samples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np

from ._arguments import as_response, response_shape
from ._arrays import Floats, Indices, is_lazy
from ._labels import axis_labels, row_index
from ._rows import SIZE_KEYWORDS
from .errors import DataError
from .response import Censored
from .wording import listing, quoted

if TYPE_CHECKING:
    import pandas as pd

_BATCHED = (*SIZE_KEYWORDS, "offset", "freq_weights", "sampling_weights")


def matched_sheet(y: object, sheet: object) -> object:
    """The sheet's rows in the order of the response's samples."""
    samples, index = (None, *axis_labels(y))[-1], row_index(sheet)
    if not isinstance(y, Censored) and hasattr(y, "columns"):
        raise DataError(
            "A wide table needs its limits. Give Censored.below(table, limit), or "
            "Censored(table, table) if every value is exact."
        )
    if samples is None or samples.equals(index):
        return sheet
    if index is None:
        _check_unindexed(samples, sheet)
        return sheet
    for labels, where in (samples, "response"), (index, "data"):
        if not labels.is_unique:
            twice = quoted(labels[labels.duplicated()][0])
            raise DataError(f"The sample {twice} is in the {where} twice, so it cannot be matched.")
    positions = index.get_indexer(samples)
    if (positions < 0).any():
        raise DataError(
            f"The index of data lacks the samples {listing(map(quoted, samples[positions < 0]))}. "
            f"It holds {listing(map(quoted, index), 3)}. Make the samples' names its index."
        )
    return sheet.take(positions)  # type: ignore[attr-defined]


def _check_unindexed(samples: pd.Index, sheet: object) -> None:
    """A sheet with no index is matched by position, unless a column of names disagrees."""
    if samples.inferred_type != "string" or is_lazy(sheet):
        return
    from .tables.frames import column_names, select

    for name, column in select(sheet, column_names(sheet)).items():
        if samples.isin(column).all() and column.tolist() != samples.tolist():
            raise DataError(
                f"The column {name} of data lists the samples in another order than the response. "
                "Sort them alike, or give a pandas DataFrame with that column as its index.",
                column=str(name),
            )


def split_batched(
    y: object, options: Mapping[str, object], reordered: bool
) -> tuple[dict[str, object], dict[str, object]]:
    """The options that a formula reads, and the response with any that are batched like it."""
    own: dict[str, object] = {"y": y if is_lazy(y) else as_response(y)}
    rest = dict(options)
    for name, value in options.items():
        ends = value if name == "truncation" and isinstance(value, (tuple, list)) else (value,)
        if name in (*_BATCHED, "truncation") and any(np.ndim(end) == 2 for end in ends):
            own[name] = rest.pop(name)
        elif reordered and any(_by_position(end) for end in ends):
            raise DataError(
                f"The samples are in one order in the response and in another in data, so it is "
                f"ambiguous which {name} follows. Make it a column of data.",
                option=name,
            )
    return rest, own


def _by_position(value: object) -> bool:
    """Whether this has a value for each sample, and no labels to say which is whose."""
    return np.ndim(cast(Floats, value)) > 0 and not axis_labels(value)


def of_samples(own: Mapping[str, object], n: int, kept: Indices | None) -> dict[str, object]:
    """What `split_batched` held back, for those of the sheet's n rows that the formula kept."""
    y = cast("Censored | Floats", own["y"])
    if not is_lazy(y) and (samples := response_shape(y)[-1]) != n:
        raise DataError(f"The response has {samples:,} samples, but data has {n:,} rows.")

    def cut(value: object) -> object:
        """Along the last axis."""
        if hasattr(value, "iloc"):
            return value.iloc[..., kept]
        if isinstance(value, Censored) or is_lazy(value):
            return cast(Floats, value)[..., kept]
        return array[..., kept] if (array := np.asarray(value)).ndim else value

    if kept is None:
        return dict(own)
    picked: dict[str, object] = {}
    for name, value in own.items():
        if name in ("y", "truncation") and isinstance(value, (tuple, list)):
            picked[name] = tuple(map(cut, value))
        elif name == "y" and not isinstance(y, Censored) and y.ndim > 1:
            picked[name] = y[..., kept, :]
        else:
            picked[name] = cut(value)
    return picked
