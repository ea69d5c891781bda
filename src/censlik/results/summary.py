"""The table that a fit prints."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from .._arrays import Floats
from ..wording import listing, option, plural, truncation_option
from .inference import Method, coefficient_spread, coefficient_table, exponentiated, ratio_name
from .likelihood_ratio import aic, bic
from .random_effects import variance_components
from .record import Record
from .text import Report, in_reading_order, number, percent

_CENSORING = {"left": "left-censored", "right": "right-censored", "interval": "in a range"}


def summary(record: Record, level: float, ratios: bool, method: Method) -> Report:
    first = ratio_name(record.family) if ratios else "estimate"
    table, inference = coefficient_table(record, level, method), record.inference
    spread, scale_name = coefficient_spread(inference, method), record.family.scale_name
    table[1, np.isnan(spread.t_se)] = np.nan
    # Where the jackknife's errors differ from the sandwich's, so would the reader's own t.
    jackknife = inference.cov_type in ("robust", "cluster") and method == "t"
    table = np.vstack([table, spread.statistic(record.params), spread.t_se])
    natural = exponentiated(table)
    natural[6] *= natural[0]
    labels, cells = [], []

    def add(label: str, values: Floats, tested: bool = True) -> None:
        estimate, se, lower, upper, _, _, t_se = map(number, values.tolist())
        p_value, statistic = values[4:6].tolist()
        shown = tested and not math.isnan(p_value)
        test = [f"{statistic:.2f}", _p_value(p_value)] if shown else ["", ""]
        labels.append(label)
        cells.append([estimate, se, *[t_se] * jackknife, *test, lower, upper])

    for j in _shown_order(record.names):
        name = record.names[j]
        if j < record.p:
            add(name, (natural if ratios else table)[:, j])
        elif not ratios:  # that sigma or alpha is 1 is no hypothesis of interest
            add(name, table[:, j], name != scale_name)
    for j, name in enumerate(record.names[record.p :], record.p):
        if name == scale_name:
            add(name.removeprefix("log_"), natural[:, j], False)
        elif ratios:
            add(name.removeprefix("log_").replace(":", " ratio:", 1), natural[:, j])
    if record.mixed is not None:
        for name, row in variance_components(record, level).iterrows():
            add(str(name), np.append(row, [np.nan] * 3), False)
    letter = "z" if np.isinf(spread.df).all() else "t"
    header = [first, "std. error", *["jackknife"] * jackknife, letter, "p", *percent(level)]
    notes = [*_error_notes(record, method), *_model_notes(record, ratios), *record.notes]
    return Report(_title(record), header, labels, cells, notes)


def _shown_order(names: list[str]) -> Iterator[int]:
    """The coefficients' positions, with each factor's levels in reading order."""
    for _, group in groupby(range(len(names)), lambda j: names[j].partition("[")[0]):
        places = list(group)
        levels = [names[j].partition("[")[2].removeprefix("T.").removesuffix("]") for j in places]
        if not all(re.fullmatch(r"-?[\d.]*", level) for level in levels):  # numbers are in order
            places = [
                *map(dict(zip(levels, places, strict=True)).__getitem__, in_reading_order(levels))
            ]
        yield from places


def _p_value(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"


def _title(record: Record) -> list[str]:
    family = record.family
    link = "" if family.link == "identity" else f", {family.link} link"
    counted = record.facts.censoring.items()
    kinds = (f"{_count(n)} {_CENSORING.get(kind, kind)}" for kind, n in counted if n)
    fitness = f"Weighted pseudo-log-likelihood {record.loglik:.4f}"
    if record.template.sampling_weights is None:
        fitness = (
            f"Log-likelihood {record.loglik:.4f}, AIC {aic(record):.2f}, BIC {bic(record):.2f}"
        )
    response = record.formula and record.formula.response
    return [
        f"Censored {family.name.replace('_', ' ')} regression{link}"
        + (f": {response}" if response else ""),
        f"{_count(record.nobs)} observations: {', '.join(kinds)}",
        *([_random_terms(record)] if record.mixed is not None else []),
        *([_truncation(record)] if record.template.truncation is not None else []),
        fitness,
    ]


def _random_terms(record: Record) -> str:
    levels = zip(record.terms, record.require_random("This").groups, strict=True)
    counted = dict.fromkeys(f"{term.name} ({plural(count, 'level')})" for term, count in levels)
    return f"Random effects: {', '.join(counted)}"


def _truncation(record: Record) -> str:
    window = record.facts.common["truncation"]
    if not isinstance(window, list):
        return "Rows are truncated, each to a window of its own"
    (start, stop), family = window, record.family
    least = 0 if family.counts or family.logged else -math.inf
    ends = [f"at least {start:.10g}"] * (start > least) + [f"at most {stop:.10g}"] * (
        stop < math.inf
    )
    return f"Rows are truncated: only values of {' and '.join(ends) or 'any size'} are recorded"


def _count(n: float) -> str:
    return f"{n:,.2f}".removesuffix(".00")


def _error_notes(record: Record, method: Method) -> Iterator[str]:
    inference, kind = record.inference, record.inference.cov_type
    if kind == "robust":
        yield "Standard errors are robust (HC0)."
    elif kind != "observed":
        units = "" if inference.clusters is None else f", from {inference.clusters:,} clusters"
        yield (
            f"Standard errors are cluster-robust{units}."
            if kind == "cluster"
            else f"Standard errors are linearised for the survey's strata{units}."
        )
    spread = coefficient_spread(inference, method)
    reference = "the normal (Wald)"
    known = np.broadcast_to(spread.df, spread.se.shape)[: record.p]
    if np.isfinite(known).any():
        # Satterthwaite's can pass the number of rows, where an error hardly depends on a variance.
        low, high = (
            f"over {_count(record.nobs)}"
            if df > record.nobs
            else f"{df:,.{int(df < 100)}f}".removesuffix(".0")
            for df in (known.min(), known.max())
        )
        reference = f"t on {low if low == high else f'{low} to {high}'} degrees of freedom"
        if kind in ("robust", "cluster"):
            reference = f"the jackknife and {reference}"
        elif inference.adjusted is not None:
            reference += " (Satterthwaite), with errors widened for the sample's size"
        elif inference.inflation > 1.002:
            reference += f", with errors times {math.sqrt(inference.inflation):.4g}"
    if inference.clusters is not None and inference.df < 2:
        yield "No error can be estimated from so few clusters."
        return
    if method == "profile":
        remarks = {"observed": "", "robust": ", and are not robust"}
        yield (
            "Intervals are from the profile likelihood"
            f"{remarks.get(kind, ', adjusted for the clusters')}. Tests use {reference}."
        )
    else:
        yield f"Intervals and tests use {reference}."
    blank = np.flatnonzero(np.isnan(inference.coefficients.t_se) & inference.estimated)
    if len(blank):
        yield (
            f"No error can be estimated for {listing(record.names[j] for j in blank)}: "
            f"each depends on a single {'row' if kind == 'robust' else 'cluster'}."
        )


def _model_notes(record: Record, ratios: bool) -> Iterator[str]:
    if record.mixed is not None:
        effects = record.mixed
        for j in np.flatnonzero(effects.boundary):
            yield (
                f"{effects.names[j]} is {effects.estimate[j]:.0f}, at the end of its range, so it "
                "has no standard error."
            )
    if not record.inference.estimated.all():
        yield "The data show no overdispersion: alpha is 0, and this is the Poisson fit."
    misfit, family = record.facts.misfit, record.family
    if misfit.dispersion and record.inference.cov_type == "observed":
        remedy = option("cov", "robust")
        if not family.bounded:
            remedy = f"{option('family', 'negative_binomial')}, or {remedy}"
        yield (
            f"The data are overdispersed: they vary {number(float(f'{misfit.dispersion:.2g}'))} "
            f"times as much as the {family.name} family allows, so these errors are too small. "
            f"Use {remedy}."
        )
    if misfit.least:
        yield (
            f"No count is under {misfit.least:.0f}, where the fit expects {misfit.absent:,.0f} "
            "rows. If the table leaves such rows out, fit with "
            f"{truncation_option(int(misfit.least))}."
        )
    if record.prior is not None:
        yield "Estimates are the posterior mode. The log-likelihood leaves the prior out."
    if ratios and "Intercept" in record.names:
        yield f"Intercept is the baseline {ratio_name(family).split()[0]}, not a ratio."
