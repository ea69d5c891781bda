"""Sorting rows into groups, in linear time and little memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _kernels
from .._arrays import Indices, is_masked
from .._threads import over_slices, thread_count
from .labels import label_codes


def group_rows(by: Any, n: int, threads: int | None = 1) -> tuple[np.ndarray, Indices, Any]:
    """The sorted keys, each one's number of rows, and the rows by group (None if they are so)."""
    dtype = getattr(by, "dtype", None)
    whole = isinstance(dtype, np.dtype) and np.can_cast(dtype, np.int64) and not is_masked(by)
    if whole and by.shape == (n,):
        labels = np.asarray(by)
        if (edges := _edges_if_sorted(labels, threads)) is not None:
            return labels[edges[:-1]], edges[1:] - edges[:-1], None
        ends = over_slices(lambda rows: (labels[rows].min(), labels[rows].max()), n, threads)
        least, most = int(np.min(ends)), int(np.max(ends))
        if most - least < n:  # whole numbers this close together are their own codes
            counts, order = _sort(labels, least, most - least + 1, threads)
            present = counts.nonzero()[0]
            return (present + least).astype(dtype), counts[present], order
    keys, codes = label_codes(by, "by", n)
    if (edges := _edges_if_sorted(codes, threads)) is not None:
        return keys, edges[1:] - edges[:-1], None
    return (keys, *_sort(codes, 0, len(keys), threads))


def _edges_if_sorted(labels: np.ndarray, threads: int | None) -> Indices | None:
    """Where each group starts, and then where the last ends."""

    def changes(rows: slice) -> Indices:
        return (labels[1:][rows] != labels[:-1][rows]).nonzero()[0] + (rows.start + 1)

    def rising(values: np.ndarray) -> bool:
        return not np.count_nonzero(values[1:] < values[:-1])

    if not rising(labels[:: 1 + len(labels) // 1000]):
        return None
    edges = np.concatenate([[0], *over_slices(changes, len(labels) - 1, threads), [len(labels)]])
    return edges if rising(labels[edges[:-1]]) else None


def _sort(
    labels: np.ndarray, least: int, groups: int, threads: int | None
) -> tuple[Indices, Indices]:
    """A stable counting sort, in which each thread counts and then places its own rows."""
    codes, n = np.ascontiguousarray(labels, np.int64), len(labels)
    threads = min(thread_count(threads), 1 + n // (8 * groups))

    def count(rows: slice) -> tuple[int, Indices]:
        counts = np.zeros(groups, np.int64)
        _kernels.count_rows(codes[rows], least, counts)
        return rows.start, counts

    counts = dict(over_slices(count, n, threads))
    totals = np.sum(list(counts.values()), axis=0)
    places, free = {}, totals.cumsum() - totals
    for first, own in counts.items():
        places[first], free = free, free + own
    order = np.empty(n, np.int64)

    def place(rows: slice) -> None:
        _kernels.place_rows(codes[rows], least, rows.start, places[rows.start], order)

    over_slices(place, n, threads)
    return totals, order
