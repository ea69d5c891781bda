"""Predictions for fitted or new rows, with their intervals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Flags, Floats, as_floats
from ..data import ModelData
from ..errors import ROWS, DataError, RowLabels
from ..families import Family
from ..fitting.inference import check_level
from .blocks import by_row
from .distribution import LEAST_LOG_ALPHA, Range, kernel_window
from .estimates import check_choice, estimate_frame
from .limits import Limits
from .predictor import Effects, Predictor
from .quantity import GIVEN_LIMITS, Quantity
from .record import Record
from .region import with_interval
from .rows import check_order, labelled, rows_asked

if TYPE_CHECKING:
    import pandas as pd

_OTHER_EFFECTS = (
    'Give a level that was fitted, or effects="averaged" for the average over groups, or '
    'effects="zero" for a typical one.'
)


def predict(
    predictor: Predictor, new: object, kind: str, level: float | None, options: Mapping[str, object]
) -> Floats | pd.Series | pd.DataFrame:
    rows, quantity = asked(predictor, new, kind, options)
    if new is not None or "groups" in options:
        refuse_unseen(rows, predictor.unseen(rows))
    if level is not None:
        check_level(level)

    def block(part: slice) -> tuple[Floats, ...]:
        if level is None:
            return (quantity.take(part)(predictor.at(rows.take(part))),)
        return with_interval(predictor, rows.take(part), quantity.take(part), level)

    columns = by_row(len(rows), 1 if level is None else 4, block, predictor.threads)
    if level is None:
        return labelled(columns[0], rows, kind)
    if quantity.on_boundary:
        columns[1:] = np.nan
    return estimate_frame(columns, rows.labels.of_rows())


def predict_each(
    records: list[Record], new: object, kind: str, effects: Effects, options: Mapping[str, object]
) -> tuple[Floats, RowLabels]:
    """For a batch, (fits, rows). NaN where a fit failed, or lacks one of a row's levels.

    A row whose levels no fit has is refused, since it is probably mistyped.
    """
    of_record = _of_record if len(records) == 1 or new is None else _of_known_levels
    values, lacking, labels = zip(
        *(of_record(Predictor(record, effects), new, kind, options) for record in records),
        strict=True,
    )
    if (unknown := np.all(lacking, axis=0)).any():
        with labels[0].locating():
            advice = f" {_OTHER_EFFECTS}" if records[0].terms and effects == "fitted" else ""
            raise DataError(f"No fit has the levels of {ROWS}.{advice}", np.flatnonzero(unknown))
    return np.vstack(values), labels[0]


def _of_record(
    predictor: Predictor, new: object, kind: str, options: Mapping[str, object]
) -> tuple[Floats, Flags, RowLabels]:
    """Its fits' predictions, and the rows for which none of them has the random effects."""
    record, (rows, quantity) = predictor.record, asked(predictor, new, kind, options)
    optimum, ok = record.optimum, np.flatnonzero(record.optimum.ok)
    values = np.full((len(record), len(rows)), np.nan)
    lacking = np.full(len(rows), bool(record.terms) and len(ok) > 0)
    if not record.terms:
        params = np.nan_to_num(optimum.params[ok], neginf=LEAST_LOG_ALPHA)
        with np.errstate(all="ignore"):
            values[ok] = quantity.at_each(predictor.at(rows, params))
        return values, lacking, rows.labels
    for fit in ok.tolist():
        one = replace(record, optimum=optimum.take(slice(fit, fit + 1)))
        own = Predictor(one, predictor.effects)
        with np.errstate(all="ignore"):
            values[fit] = replace(quantity, family=own.family)(own.at(rows))
        values[fit, unseen := own.unseen(rows).any(axis=0)] = np.nan
        lacking &= unseen
    return values, lacking, rows.labels


def _of_known_levels(
    predictor: Predictor, new: object, kind: str, options: Mapping[str, object]
) -> tuple[Floats, Flags, RowLabels]:
    """As `_of_record`, for one of several whose formulas have learnt different levels."""
    record = predictor.record
    if (formula := record.formula) is None or isinstance(new, str):
        return _of_record(predictor, new, kind, options)
    from ..formula.columns import UnseenLevelError
    from ..tables.frames import column_names, select

    used = {*formula.variables, *(name for own, _ in formula.random for name in own.columns)}
    table = select(new, [str(name) for name in column_names(new) if name in used])
    unseen = np.zeros(len(table), bool)
    while not (len(table) and unseen.all()):
        # A known row stands in for the others, so that options for each row keep their length.
        rows = np.arange(len(table))
        rows[unseen] = rows[~unseen][:1]
        try:
            values, lacking, labels = _of_record(
                predictor, table.iloc[rows].set_axis(table.index), kind, options
            )
        except UnseenLevelError as error:
            unseen[error.rows] = True
        else:
            return np.where(unseen, np.nan, values), lacking | unseen, labels
    return np.full((len(record), len(table)), np.nan), unseen, RowLabels(table.index)


def refuse_unseen(rows: ModelData, unseen: Flags) -> None:
    """Refuse rows whose level of some random term has no fitted effect."""
    for term, of_term in zip(rows.random, unseen, strict=True):
        with rows.labels.locating():
            if of_term.any():
                raise DataError(
                    f"The fit has no effect for the level of {term.name} in {ROWS}. "
                    + _OTHER_EFFECTS,
                    np.flatnonzero(of_term),
                    option="effects",
                )


def asked(
    predictor: Predictor, new: object, kind: str, options: Mapping[str, object]
) -> tuple[ModelData, Quantity]:
    """The rows and the quantity that the arguments of `predict` stand for."""
    record, options = predictor.record, dict(options)
    family, censored = record.family, kind in GIVEN_LIMITS
    kinds = ("linear", "latent_mean", *family.kinds, *GIVEN_LIMITS)
    check_choice(f"For the {family.name} family, kind", kind, kinds)
    limits, hidden = options.pop("limits", None), options.pop("hidden", None)
    sized = censored or (kind == "latent_mean" and family.counts)
    rows = rows_asked(
        record, new, options, effects=predictor.effects, sized=sized, windowed=censored
    )
    if limits is not None or hidden is not None:
        check_order(rows, {"limits": limits, "hidden": hidden})
    rule = _rule(record, kind, limits, hidden, len(rows)) if censored else Limits()
    window = kernel_window(family, rows.truncation) if censored else None
    averaged = predictor.effects == "averaged"
    return rows, Quantity(kind, predictor.family, rows.size, window, rule, averaged)


def _rule(record: Record, kind: str, limits: object, hidden: object, n: int) -> Limits:
    if limits is None and hidden is None:
        rule = record.facts.limits
        if rule is None:
            raise ValueError(
                f"{kind!r} depends on where values are censored, and the fitted rows follow no "
                "one rule. Give limits=(lower, upper), with None for no limit, or "
                "hidden=(lower, upper) for a suppressed range."
            )
    else:
        floor, ceiling = _pair(
            record.family, (None, None) if limits is None else limits, "limits", n
        )
        if np.any(floor == ceiling):
            raise ValueError("The two limits must differ. For one alone, make the other None.")
        rule = Limits(
            floor if np.any(floor > -np.inf) else None,
            ceiling if np.any(ceiling < np.inf) else None,
            None if hidden is None else _pair(record.family, hidden, "hidden", n),
        )
    if kind == "recorded_mean" and rule.hidden is not None:
        raise ValueError(
            "A suppressed range is not recorded as any one value, so there is no recorded mean. "
            'Use kind="mean_if_uncensored", or give limits=(lower, upper).'
        )
    return rule


def _pair(family: Family, pair: object, name: str, n: int) -> Range:
    """A user's (lower, upper), where None is an open end, on the kernels' scale."""
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        raise ValueError(f"{name} must be a pair (lower, upper), with None for an open end.")
    lower, upper = (
        as_floats(absent if end is None else end, name)
        for end, absent in zip(pair, (-np.inf, np.inf), strict=True)
    )
    if wrong := {lower.shape, upper.shape} - {(), (n,)}:
        message = (
            f"{name} has shape {wrong.pop()}. Give one number, or one for each of the {n} rows."
        )
        raise DataError(message, option=name)
    if not np.all(ordered := lower <= upper):
        message = f"{name} has lower above upper, or a NaN, in {ROWS}."
        raise DataError(message, np.argmin(ordered), option=name)
    return family.to_kernel_scale(lower), family.to_kernel_scale(upper)
