"""What the rows say before the climb: faults in the grouping, and where to start."""

from __future__ import annotations

from itertools import combinations

import numpy as np
from pandas import factorize, unique

from .._arrays import Flags, Floats, Indices
from ..fitting.optimum import Optimum, Status
from .rows import StandardRows, totals

_CLEAR_LOADING = 0.3


class Levels:
    """A term's levels, numbered across the problems of a batch."""

    def __init__(self, rows: StandardRows, codes: Indices) -> None:
        width, self.problems = int(codes.max(initial=0)) + 1, len(rows.unit)
        self.codes, used = factorize(rows.problem * width + codes)
        self.problem = used // width
        self.counts = np.bincount(self.problem, minlength=self.problems)

    def totals(self, by_row: Floats | None) -> Floats:
        return totals(self.codes, by_row)

    def by_problem(self, by_level: Floats | Flags) -> Floats:
        return totals(self.problem, by_level, self.problems)


def faults(rows: StandardRows, pooled: Optimum, levels: list[Levels]) -> tuple[Indices, Flags]:
    """Each problem's status if it cannot be fitted, or else 0, and the parameters at fault."""
    layout, likelihood, counts = rows.layout, rows.likelihood, rows.counts
    owner = layout.term[layout.slots[:, 0]]
    status = np.where(pooled.ok, Status.CONVERGED, pooled.status)
    at_fault = np.pad(pooled.at_fault, ((0, 0), (0, len(owner))))

    def mark(problems: Flags, fault: Status, components: Flags) -> None:
        problems = problems & (status == 0)
        status[problems], at_fault[problems, -len(owner) :] = fault, components

    # Where a row's own spread is free, or cannot be seen, a group of one tells nothing more.
    alike = np.full(len(counts), rows.one_scale and not likelihood.family.counts)
    if (size := likelihood.size) is not None and likelihood.family.bounded:
        alike = rows.means(size > 1) == 0
    elif size is not None and alike.any():
        alike = rows.means(size != size[np.searchsorted(rows.problem, rows.problem)]) == 0
    for t, (term, own) in enumerate(zip(rows.terms, levels, strict=True)):
        mark(own.counts < 2, Status.ONE_GROUP, owner == t)
        if alike.any() and term.kind != "walk" and "Intercept" in term.columns:
            lone = own.by_problem(own.totals(rows.weights) > 1) == 0
            mark(alike & lone, Status.ONE_ROW_A_GROUP, owner == t)
    for slot, redundant in enumerate(rows.redundant.T):
        mark(redundant, Status.COLLINEAR, (layout.slots == slot).all(axis=1))
    for (s, a), (t, b) in combinations(enumerate(rows.terms), 2):
        same = levels[s].counts == levels[t].counts
        independent = "walk" not in (a.kind, b.kind) and set(a.columns) & set(b.columns)
        if independent and same.any():
            count = len(levels[t].problem)
            pairs = unique(levels[s].codes * count + levels[t].codes)
            cells = totals(levels[t].problem[pairs % count], None, len(counts))
            mark(same & (cells == levels[s].counts), Status.NOT_IDENTIFIED, np.isin(owner, (s, t)))
    return status, at_fault


def starting_point(
    rows: StandardRows, pooled: Optimum, levels: list[Levels]
) -> tuple[Floats, Floats, Floats]:
    """The pooled fit, with each slot's variance by the moments of its levels' scores.

    That is DerSimonian and Laird's (1986) estimate, and its share is taken from the scale.
    Also returns the `noise` and `informative` of `RandomEffects`.
    """
    p, layout, family = rows.shape[0], rows.layout, rows.likelihood.family
    ones = rows.coordinates.from_user(np.arange(len(pooled)), rows.coordinates.constant)
    theta = rows.from_coordinates(np.where(np.isnan(pooled.theta), -6 * ones, pooled.theta))
    at = rows.likelihood.derivatives(*rows.predictors(theta))
    weights = 1 if rows.weights is None else rows.weights
    slope, curvature = weights * at.d_eta, np.maximum(-weights * at.d_eta_eta, 0)
    variances, noise, informative = np.empty((3, len(theta), len(layout.term)))
    for slot, (z, t) in enumerate(zip(rows.z, layout.term, strict=True)):
        own = levels[t]
        score, information = own.totals(slope * z), own.totals(curvature * z * z)
        total = own.by_problem(information)
        noise[:, slot] = own.counts / total
        informative[:, slot] = total**2 / own.by_problem(information**2)
        excess = own.by_problem(score**2 / (information + 1e-3)) - own.counts
        variance = np.maximum(excess, 0.3 * own.counts) / total
        if not family.counts:
            variance /= np.maximum(1 - own.counts / rows.weight, 0.5)
        variances[:, slot] = variance / (2 if rows.terms[t].kind == "spatial" else 1)
    variances = np.clip(np.nan_to_num(variances, nan=1), 1e-12, 1e3)
    if family.link == "log":
        variances = np.log1p(variances)
        theta[:, :p] -= ones[:, :p] * np.minimum(variances.sum(axis=1, keepdims=True), 4) / 2
    variances = np.minimum(variances, 4)
    total = variances.sum(axis=1, keepdims=True)
    if not family.counts:
        variances *= np.minimum(1, 0.9 / total)
        theta[:, p:] += ones[:, p:] * np.log(1 - np.minimum(total, 0.9)) / 2
    elif rows.rooted:
        theta[:, p] = np.sqrt(np.maximum(0.7 * theta[:, p] ** 2, 0.01))
    a, b = layout.entries.T
    theta = np.hstack([theta, np.where(a == b, np.sqrt(variances[:, a]), 0)])
    slots = layout.slots[:, 0]
    return theta, (rows.basis**2 @ noise[:, :, None])[:, slots, 0], informative[:, slots]


def restart(rows: StandardRows, which: Indices, theta: Floats) -> None:
    """Make new starts, in place, from where these problems' climbs stalled.

    A loading that was drawn to 0 has no slope to leave by, and while one on the diagonal is near 0,
    those below it can hardly be told apart. So turn the slots to their principal axes, largest
    first, and set each loading well clear of 0.
    """
    layout, fixed = rows.layout, sum(rows.shape)
    for problem in which:
        root, z = layout.matrix(theta[problem, fixed:]), rows.z
        own = slice(*np.searchsorted(rows.problem, [problem, problem + 1]))
        for slots in np.unique(layout.coupled, axis=0):
            axes, sizes, _ = np.linalg.svd(root[np.ix_(slots, slots)])
            root[np.ix_(slots, slots)] = np.diag(np.maximum(sizes, _CLEAR_LOADING))
            z[slots, own] = axes.T @ z[slots, own]
            rows.basis[problem][:, slots] = rows.basis[problem][:, slots] @ axes
        theta[problem, fixed:] = root[tuple(layout.entries.T)]
