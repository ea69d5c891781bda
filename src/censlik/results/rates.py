"""The posterior of each group's rate: a weighted mean of its rows' rates, in each of many draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .._arrays import Floats, Indices
from .._blas import one_blas_thread
from .._labels import label_codes
from .._threads import run_tasks, thread_count
from ..areas.standards import OwnStandard, Standard, age_weights
from ..data import ModelData
from ..errors import DataError
from ..fitting.inference import check_level
from ..mixed.quantiles import BLOCK_VALUES
from ..wording import listing, option, quoted
from . import rate_attrs
from .distribution import Seed
from .rate_draws import RateDraws
from .record import Record

Grouping: TypeAlias = "str | ArrayLike | Sequence[str | ArrayLike]"

_WIDEST_RELIABLE = 1.6  # of an interval, as a share of the estimate: the limit that NCHS sets


def rates(
    record: Record,
    by: Grouping | None,
    per: float,
    age: str | ArrayLike | None,
    standard: Standard | OwnStandard | None,
    exceeds: float | None,
    level: float,
    seed: Seed,
) -> pd.DataFrame:
    _check(record, by, per, age, standard, exceeds)
    check_level(level)
    rows = record.rows("rates")
    if rows.size is None and rows.offset is not None:
        raise DataError(
            "A rate needs each row's population, and an offset may or may not hold it. Fit with "
            "the population as exposure=, and keep offset= for anything else.",
            option="exposure",
        )
    index, groups = _groups(record, rows, by)
    people = np.ones(len(rows)) if rows.size is None else rows.size
    if rows.weights is not None:
        people = people * rows.weights
    if age is None or standard is None:
        shares = _shares(people, groups, index)
    else:
        ages, cohorts = label_codes(_labels(record, rows, age, "age"), "age", len(rows))
        shares = _standardised_shares(people, groups, index, cohorts, ages, standard)
    used = np.flatnonzero(shares)
    weights = sparse.csr_array((shares[used], (groups[used], used)), (len(index), len(rows)))

    threshold = np.inf if exceeds is None else exceeds / per
    with one_blas_thread(), np.errstate(all="ignore"):
        draws = RateDraws(record, rows, groups, level, np.random.default_rng(seed))
        columns = _summaries(draws, weights, level, threshold, record.threads)
    frame = pd.DataFrame(columns[:, :4] * per, index, ["estimate", "se", "lower", "upper"])
    frame["reliable"] = frame["upper"] - frame["lower"] <= _WIDEST_RELIABLE * frame["estimate"]
    if exceeds is not None:
        frame["p_exceeds"] = columns[:, 4]
    if by is not None:
        name = "Rate" if age is None else "Age-standardised rate"
        rate_attrs.attach(frame, name + f" per {per:,.10g}" * (per != 1), exceeds)
    return frame


def _check(
    record: Record, by: object, per: float, age: object, standard: object, exceeds: float | None
) -> None:
    if not record.family.counts:
        raise ValueError(f"Rates are of counts, and the {record.family.name} family has none.")
    if not 0 < per < np.inf:
        raise ValueError(f"per must be a positive number, such as 100_000, not {per!r}.")
    if exceeds is not None and not 0 <= exceeds < np.inf:
        raise ValueError(f"exceeds must be a rate for each {per:,.10g}, not {exceeds!r}.")
    if (age is None) != (standard is None) or (age is not None and by is None):
        raise ValueError(
            f"Standardising for age needs all of {option('by', 'Area')}, {option('age', 'Age')} "
            f"and {option('standard', 'us2000')} (or europe2013, who, or weights of your own)."
        )


def _labels(record: Record, rows: ModelData, given: object, name: str) -> pd.Series:
    """A label for each fitted row, from a column's name or from labels for the rows as given."""
    if isinstance(given, str):
        if record.formula is None:
            raise DataError(
                f"{name} can name a column only if the model is a formula. Give labels."
            )
        column = record.formula.column(given).rename(given)
        # The formula reads years and other whole numbers as floats.
        integers = column.dtype == np.float64 and ((column % 1 == 0) & (column.abs() < 2**53)).all()
        return column.astype(np.int64) if integers else column
    whole, kept = rows.labels.given, rows.labels.positions
    if isinstance(given, pd.Series) and whole is not None and not given.index.equals(whole):
        fitted = pd.Index(rows.labels.of_rows())
        if given.index.equals(fitted):
            return given
        if given.index.is_unique and whole.is_unique and fitted.isin(given.index).all():
            return given.loc[fitted]
        raise DataError(f"{name} has another index than the data, so their rows may not match.")
    if not pd.api.types.is_list_like(given):
        raise DataError(f"{name} must be a column's name, or a label for each row.", option=name)
    labels = pd.Series(given)
    # Without an index, only the length of the table is unknown.
    if kept is not None and len(labels) != len(rows) and len(labels) > kept.max():
        return labels.iloc[kept] if whole is None or len(labels) == len(whole) else labels
    return labels


def _groups(record: Record, rows: ModelData, by: Grouping | None) -> tuple[pd.Index, Indices]:
    if by is None:
        labels = rows.labels.of_rows()
        return pd.Index(range(len(rows)) if labels is None else labels), np.arange(len(rows))
    parts: Sequence[object] = [by]
    if isinstance(by, pd.DataFrame):
        parts = [column for _, column in by.items()]
    elif isinstance(by, (list, tuple)):  # of several groupings, unless it has a label for each row
        arrays = all(isinstance(part, (pd.Series, np.ndarray)) for part in by)
        parts = by if len(by) < len(rows) or arrays else [by]
    if not parts:
        raise DataError("by names no column. Leave it out for a rate for each row.", option="by")
    columns = [_labels(record, rows, part, "by") for part in parts]
    with rows.labels.locating():
        levels, codes = zip(*(label_codes(c, "by", len(rows)) for c in columns), strict=True)
    groups = codes[0]
    for level, own in zip(levels[1:], codes[1:], strict=True):
        groups = np.unique(groups, return_inverse=True)[1] * len(level) + own
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    keys = [
        level[own[first]].rename(column.name)
        for level, own, column in zip(levels, codes, columns, strict=True)
    ]
    return keys[0] if len(keys) == 1 else pd.MultiIndex.from_arrays(keys), groups


def _shares(people: Floats, groups: Indices, index: pd.Index) -> Floats:
    """Each row's weight in its group's rate. A row by itself needs no population."""
    if len(index) == len(people):
        return np.ones(len(people))
    totals = np.bincount(groups, people)
    if not totals.all():
        empty = listing(map(quoted, index[totals == 0]))
        raise DataError(f"There is no population, and so no rate, in {empty}. Remove those rows.")
    return people / totals[groups]


def _standardised_shares(
    people: Floats,
    groups: Indices,
    index: pd.Index,
    cohorts: Indices,
    ages: pd.Index,
    standard: Standard | OwnStandard,
) -> Floats:
    present, cohorts = np.unique(cohorts, return_inverse=True)
    ages = ages[present]
    weights, cells = age_weights(ages, standard), groups * len(ages) + cohorts
    totals = np.bincount(cells, people, len(index) * len(ages))
    if (absent := np.argwhere((totals.reshape(len(index), -1) == 0) & (weights > 0))).size:
        pairs = (f"{quoted(ages[j])} in {quoted(index[i])}" for i, j in absent[:8])
        raise DataError(
            f"A standardised rate needs every age group in every group, and there is no population "
            f"for {listing(pairs, 8, len(absent))}. Add those rows, merge age groups, or leave "
            "those groups out of the fit.",
            option="age",
        )
    return weights[cohorts] * people / np.where(totals > 0, totals, 1)[cells]


def _summaries(
    draws: RateDraws, weights: sparse.csr_array, level: float, threshold: float, threads: int | None
) -> Floats:
    """A row a group: the mean, sd, both ends, and the chance of exceeding the threshold."""
    step, starts = max(1, BLOCK_VALUES // draws.count), weights.indptr
    cuts = np.unique(
        np.append(np.searchsorted(starts, np.arange(0, starts[-1], step)), len(starts) - 1)
    )
    # The sorted draws stand at the middles of equal shares of the probability.
    places = np.clip(
        np.array([1 - level, 1 + level]) / 2 * draws.count - 0.5, 0, draws.count - 1.001
    )
    below, beyond = places.astype(int), places % 1

    def block(i: int) -> Floats:
        own = starts[cuts[i] : cuts[i + 1] + 1]
        values = np.zeros((len(own) - 1, draws.count))
        for first in range(own[0], own[-1], 2 * step):  # more than once only for a large group
            stop = min(first + 2 * step, own[-1])
            entries = (
                weights.data[first:stop],
                np.arange(stop - first),
                own.clip(first, stop) - first,
            )
            values += sparse.csr_array(entries) @ draws.of(weights.indices[first:stop])
        values.sort(axis=1)
        ends = values[:, below] * (1 - beyond) + values[:, below + 1] * beyond
        above = np.count_nonzero(values > threshold, axis=1) / draws.count
        return np.column_stack([values.mean(axis=1), values.std(axis=1), ends, above])

    return np.concatenate(run_tasks(block, len(cuts) - 1, thread_count(threads)))
