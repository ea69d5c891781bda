"""A call's arrays as partitions, each read on a worker as a whole call is in memory.

Partitions are persisted with their lineage, so the scheduler rebuilds those of a lost worker.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, cast

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from .._arguments import as_response, column_names, hidden_rows
from .._arrays import Flags, is_lazy
from .._censoring_codes import check_ranges, code_ranges
from .._labels import axis_labels, check_alignment, label_codes
from .._reading import ALL_MISSING, dropped_note, read_data, row_labels
from .._rows import SIZE_KEYWORDS, ends_of
from ..data import WEIGHTS, ModelData, RandomTerm
from ..errors import DataError, RowLabels
from ..families import Family
from ..formula.missing import refuse_biased_drop
from ..response import Censored
from .blocks import Arrays, cut_alike, on_each, opaque, rank

_GROUPINGS = ("cluster", "strata", "by", "groups")
_PER_ROW = ("y", "X", "scale", "offset", *SIZE_KEYWORDS, *WEIGHTS, *_GROUPINGS)


class Partitions(NamedTuple):
    parts: list[Delayed]  # a ModelData each, and none empty
    template: ModelData  # like them, with no rows and with the notes of the whole
    rows: int
    complete: bool  # whether no row was dropped


def by_rows(family: Family, arguments: Mapping[str, object]) -> Partitions:
    """Partitions that have some of the rows each."""
    arrays = _arrays(arguments)
    starts, blocks = cut_alike(arrays, [name for name in arrays if rank(arrays[name])])
    known = cast(dict[str, pd.CategoricalDtype], arguments.get("label_types", {}))
    types = {
        name: known.get(name) or _label_type(name, arrays[name], blocks)
        for name in _GROUPINGS
        if name in arrays
    }
    whole = row_labels(arguments)
    places = [whole.take(slice(*ends), starts[-1]) for ends in pairwise(starts)]
    parts = _read_all(family, arguments, blocks, places, types)
    lengths = on_each(parts, len)
    if not (rows := sum(lengths)):
        raise DataError(ALL_MISSING)
    notes = [
        *cast(Sequence[str], arguments.get("notes", ())),
        *getattr(arrays.get("y"), "notes", ()),
    ]
    if rows < starts[-1]:
        notes.append(dropped_note(starts[-1] - rows))
        if "labels" not in arguments and arguments.get("truncation") is None:
            masks = dask.compute(*map(dask.delayed(_hidden_and_dropped), blocks, parts, places))
            refuse_biased_drop(*np.hstack(masks))
    parts = [part for part, length in zip(parts, lengths, strict=True) if length]
    complete = rows == starts[-1] and whole.positions is None
    return Partitions(parts, _template(parts, notes), rows, complete)


def by_responses(family: Family, arguments: Mapping[str, object]) -> Partitions:
    """Partitions that have some of a batch's responses each, and all the rows."""
    arrays = _arrays(arguments)
    matrices = ("X", "scale", "design", *([] if isinstance(arrays.get("y"), Censored) else ["y"]))
    split = [name for name in arrays if rank(arrays[name]) > 1 + name.startswith(matrices)]
    if not split:
        raise DataError(
            "fit_many on Dask arrays needs by=groups, or a batch of responses, such as a pair "
            "(lower, upper) of shape (fits, n)."
        )
    starts, blocks = cut_alike(arrays, split)
    places = [row_labels(arguments)._replace(first_response=start) for start in starts[:-1]]
    parts = _read_all(family, arguments, blocks, places, {})
    rows, notes = zip(*on_each(parts, lambda data: (len(data), data.notes)), strict=True)
    template = _template(parts, [note for own in notes for note in own])
    return Partitions(parts, template, rows[0], True)


def _template(parts: list[Delayed], notes: list[str]) -> ModelData:
    (first,) = on_each(parts[:1], ModelData.take, np.zeros(0, np.int64))
    return replace(first, notes=tuple(dict.fromkeys(notes)))


def _arrays(arguments: Mapping[str, object]) -> Arrays:
    """Each array of a call under a name of its own."""
    arrays: Arrays = {name: arguments.get(name) for name in _PER_ROW}
    if isinstance(y := arguments["y"], tuple) and len(y) == 2 and any(map(rank, y)):
        arrays["y"], (arrays["lower"], arrays["upper"]) = None, y
    elif not (is_lazy(y) or axis_labels(y)):
        arrays["y"] = as_response(y)
    if arguments.get("truncation") is not None:
        arrays["least"], arrays["most"] = ends_of(arguments["truncation"])
    for i, term in enumerate(_random(arguments)):
        arrays[f"codes {i}"], arrays[f"design {i}"] = term.codes, term.design
    check_alignment(arrays)
    return {name: values for name, values in arrays.items() if values is not None}


def _random(arguments: Mapping[str, object]) -> tuple[RandomTerm, ...]:
    return cast(tuple[RandomTerm, ...], arguments.get("random") or ())


def _response(arrays: Arrays) -> object:
    return arrays["y"] if "y" in arrays else Censored(arrays["lower"], arrays["upper"])


def _read_all(
    family: Family,
    arguments: Mapping[str, object],
    blocks: list[Arrays],
    places: list[RowLabels],
    types: dict[str, pd.CategoricalDtype],
) -> list[Delayed]:
    """Each block's ModelData, with the checks that need all of them."""
    settings = {name: arguments.get(name) for name in ("missing", "notes")}
    for names, design in ("mean_names", "X"), ("scale_names", "scale"):
        settings[names] = arguments.get(names) or column_names(arguments.get(design))
    none = np.zeros(0, np.int64)
    settings["random"] = [replace(term, codes=none, design=None) for term in _random(arguments)]
    read, shared = dask.delayed(_read), (opaque(settings), opaque(types))
    tasks = (read(family, b, opaque(at), *shared) for b, at in zip(blocks, places, strict=True))
    parts = dask.persist(*tasks)
    facts = on_each(parts, lambda data: (code_ranges(data.matrix), _has_scale_of_ones(data)))
    check_ranges(np.min([ranges for ranges, _ in facts], axis=0))
    if all(constant for _, constant in facts):
        parts = dask.persist(*(part.changed(scale=None) for part in parts))
    return list(parts)


def _has_scale_of_ones(data: ModelData) -> bool:
    return data.scale is not None and data.columns_of_ones()[data.shape[0] :] == [True]


def _read(
    family: Family,
    arrays: Arrays,
    labels: RowLabels,
    settings: dict[str, object],
    types: dict[str, pd.CategoricalDtype],
) -> ModelData:
    arguments = {**arrays, **settings, "labels": labels}
    with labels.locating():
        arguments["y"] = _response(arrays)
    arguments["truncation"] = arrays.get("least"), arrays.get("most")
    arguments["random"] = tuple(
        replace(term, codes=arrays[f"codes {i}"], design=arrays.get(f"design {i}"))
        for i, term in enumerate(_random(settings))
    )
    for name, dtype in types.items():  # so that a code means the same in every partition
        own, codes = label_codes(arrays[name], name, len(arrays[name]), gaps=True)
        codes = np.append(dtype.categories.get_indexer(own), -1)[codes]
        arguments[name] = pd.Categorical.from_codes(codes, dtype=dtype)
    return read_data(family, arguments)


def _label_type(name: str, given: object, blocks: list[Arrays]) -> pd.CategoricalDtype:
    """All the labels, in the order that they would have in memory."""

    def distinct(labels: np.ndarray) -> pd.Index:
        return label_codes(labels, name, len(labels), gaps=True)[0]

    first, *others = on_each([block[name] for block in blocks], distinct)
    keys = first.append(others).unique().sort_values()
    if isinstance(dtype := getattr(given, "dtype", None), pd.CategoricalDtype):
        # Categories that Dask does not know yet match nothing, and leave the order as it is.
        keys = keys[dtype.categories.get_indexer(keys).argsort(kind="stable")]
    return pd.CategoricalDtype(keys)


def _hidden_and_dropped(arrays: Arrays, kept: ModelData, given: RowLabels) -> Flags:
    dropped = ~np.isin(np.asarray(given.positions), np.asarray(kept.labels.positions))
    return np.stack([hidden_rows(as_response(_response(arrays))), dropped])
