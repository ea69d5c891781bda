"""What results need to know of the fitted rows, even once the rows are gone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from .._arrays import Floats, dense
from .._cached import cached_property
from ..data import ModelData
from ..errors import DataError
from ..fitting.batch import Batch
from ..fitting.problems import LocalProblems, Problems
from .limits import Limits, common_limits, contradicts, limits_shown
from .misfit import Misfit, find_misfit

T = TypeVar("T")

_FACTS = ("counts", "common", "limits", "varying", "misfit")


class RowFacts:
    """Plain numbers, none of them a response, a covariate or a label.

    Each takes a pass over the rows of one fit or of a batch, and is found when first asked for.
    """

    def __init__(self, data: Problems | Batch, params: Floats | None) -> None:
        """Without `params`, as with random effects, no misfit is looked for."""
        self._data, self._params = data, params

    def state(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in _FACTS}

    @classmethod
    def from_state(cls, **state: object) -> RowFacts:
        facts = cls.__new__(cls)
        vars(facts).update({name: state[name] for name in _FACTS})
        return facts

    def take(self, fit: int) -> RowFacts:
        counts = {kind: count[fit : fit + 1] for kind, count in self.counts.items()}
        return self.from_state(**self.state() | {"counts": counts})

    @cached_property
    def counts(self) -> dict[str, Floats]:
        """How many of each fit's observations are exact, and how many are censored in each way."""
        data = self._data
        if not isinstance(data, Problems) or data.weighted:
            data.require_unchanged(designs=False)
        if isinstance(data, Problems):
            return {kind: np.array([count]) for kind, count in data.censoring().items()}
        chunks = data.map_chunks(lambda problems, _: _counts(problems))
        return {kind: np.concatenate([chunk[kind] for chunk in chunks]) for kind in chunks[0]}

    @property
    def censoring(self) -> dict[str, float]:
        """The `counts` of one fit."""
        return {kind: float(count[0]) for kind, count in self.counts.items()}

    @cached_property
    def common(self) -> dict[str, float | list[float] | None]:
        """Of the offset, N and truncation that the fit has: its one value, or None if it varied."""
        self._data.require_unchanged(designs=False)
        parts = self._each_partition(_extremes)
        found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return {name: v[0].tolist() if (v == v[0]).all() else None for name, v in found.items()}

    @cached_property
    def limits(self) -> Limits | None:
        """The one rule that explains which rows are censored, if there is one."""
        self._data.require_unchanged(designs=False)
        rule = common_limits(self._each_partition(limits_shown))
        refuted = rule is None or any(self._each_partition(partial(contradicts, rule)))
        return None if refuted else rule

    @cached_property
    def varying(self) -> list[list[int]]:
        """The coefficients of each column that is not constant. One in both designs has two."""
        data = self._data
        if isinstance(data, Problems):
            summary, p = data.summary, data.shape[0]
        else:
            data.require_unchanged()
            summary = np.concatenate(data.map_chunks(lambda problems, _: problems.summary))
            p = data.template.shape[0]
        extremes = np.array([summary[:, 0].min(axis=0), summary[:, 1].max(axis=0)])
        positions = np.flatnonzero(extremes[0] < extremes[1]).tolist()
        found = {j: [j] for j in positions if j < p}
        for k in (k for k in positions if k >= p):
            data.require_unchanged()
            alike = np.flatnonzero((extremes[:, :p] == extremes[:, [k]]).all(axis=0)).tolist()
            twins = (j for j in alike if all(self._each_partition(partial(_same_column, j, k - p))))
            found.setdefault(next(twins, k), []).append(k)
        return list(found.values())

    @cached_property
    def misfit(self) -> Misfit:
        data = self._data
        if self._params is None or not isinstance(data, Problems) or not data.family.counts:
            return Misfit()
        try:
            data.require_unchanged()
        except DataError:  # the summary stands without it
            return Misfit()
        return find_misfit(data, self._params)

    def _each_partition(self, function: Callable[[ModelData], T]) -> list[T]:
        if isinstance(self._data, LocalProblems):
            return [function(self._data.model)]
        if isinstance(self._data, Problems):
            return self._data.map(lambda part: function(part.model))
        return self._data.map_chunks(lambda problems, _: function(problems.model))


def _counts(problems: LocalProblems) -> dict[str, Floats]:
    rows, starts = problems.model, problems.spans[:, 0]
    copies = 1.0 if rows.copies is None else rows.copies
    return {kind: np.add.reduceat(copies * x, starts) for kind, x in rows.kinds_of_rows().items()}


def _same_column(in_mean: int, in_scale: int, rows: ModelData) -> bool:
    assert rows.scale is not None
    return bool((dense(rows.X[:, [in_mean]]) == dense(rows.scale[:, [in_scale]])).all())


def _extremes(rows: ModelData) -> dict[str, Floats]:
    """The least and greatest offset, N and pair of ends of the truncation."""
    columns = {"offset": rows.offset, str(rows.family.size_keyword): rows.size}
    found = {name: np.array([v.min(), v.max()]) for name, v in columns.items() if v is not None}
    if rows.truncation is not None:
        start, stop = rows.truncation
        if (stop >= rows.family.support(rows.size, None)[1]).all():  # merely cut to the trials
            stop = np.array([np.inf])
        found["truncation"] = np.array([[start.min(), stop.min()], [start.max(), stop.max()]])
    return found
