"""What results need to know of the fitted rows, even once the rows are gone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from .._arrays import Floats, dense
from .._cached import cached_property
from ..data import ModelData
from ..errors import DataError
from ..fitting.partition import Partition
from ..fitting.passes import LocalProblems, Problems
from .limits import Limits, common_limits, contradicts, limits_shown
from .misfit import Misfit, find_misfit

T = TypeVar("T")

_STORED = ("nobs", "sampled", "truncated", "modelled_scale")
_STORED_LAZILY = ("censoring", "common", "limits", "varying", "misfit")


class RowFacts:
    """Plain numbers, none of them a response, a covariate or a label.

    Those that take a pass over the rows are found when first asked for.
    """

    def __init__(self, data: Problems, params: Floats | None) -> None:
        """Without `params`, as with random effects, no misfit is looked for."""
        self._data, self._params = data, params
        self.nobs, self.sampled = data.nobs, data.sampled
        self.truncated, self.modelled_scale = data.truncated, data.modelled_scale

    def state(self) -> dict[str, object]:
        """Every fact, as None, flags, numbers (some infinite), lists, tuples and dicts."""
        return {name: getattr(self, name) for name in (*_STORED, *_STORED_LAZILY)}

    @classmethod
    def from_state(cls, state: Mapping[str, object]) -> RowFacts:
        facts = cls.__new__(cls)
        vars(facts).update({name: state[name] for name in (*_STORED, *_STORED_LAZILY)})
        if facts.limits is not None:
            facts.limits = Limits(*facts.limits)
        facts.misfit = Misfit(*facts.misfit)
        return facts

    @cached_property
    def censoring(self) -> dict[str, float]:
        """How many observations are exact, and how many are censored in each way."""
        if self._data.weighted:
            require_unchanged(self._data, designs=False)
        return self._data.censoring()

    @cached_property
    def common(self) -> dict[str, float | list[float] | None]:
        """Of the offset, N and truncation that the fit has: its one value, or None if it varied."""
        require_unchanged(self._data, designs=False)
        parts = self._each_partition(_extremes)
        found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return {name: v[0].tolist() if (v == v[0]).all() else None for name, v in found.items()}

    @cached_property
    def limits(self) -> Limits | None:
        """The one rule that explains which rows are censored, if there is one."""
        rule = common_limits(self._each_partition(limits_shown))
        refuted = rule is None or any(self._each_partition(partial(contradicts, rule)))
        return None if refuted else rule

    @cached_property
    def varying(self) -> list[list[int]]:
        """The coefficients of each column that is not constant. One in both designs has two."""
        data = self._data
        extremes, p = data.summary[0, :2], data.shape[0]
        positions = np.flatnonzero(extremes[0] < extremes[1]).tolist()
        found = {j: [j] for j in positions if j < p}
        for k in (k for k in positions if k >= p):
            require_unchanged(data)
            alike = np.flatnonzero((extremes[:, :p] == extremes[:, [k]]).all(axis=0)).tolist()
            twins = (j for j in alike if all(self._each_partition(partial(_same_column, j, k - p))))
            found.setdefault(next(twins, k), []).append(k)
        return list(found.values())

    @cached_property
    def misfit(self) -> Misfit:
        if self._params is None or not self._data.family.counts:
            return Misfit()
        try:
            require_unchanged(self._data)
        except DataError:  # the summary stands without it
            return Misfit()
        return find_misfit(self._data, self._params)

    def _each_partition(self, function: Callable[[ModelData], T]) -> list[T]:
        if isinstance(self._data, LocalProblems):
            return [function(self._data.model)]
        return self._data.map(_of_partition, function)


def require_unchanged(data: Problems, designs: bool = True) -> None:
    """Raise if the caller has since written to the arrays that were fitted."""
    if isinstance(data, LocalProblems):
        data.model.require_unchanged(designs, data.threads)


def _of_partition(rows: Partition, function: Callable[[ModelData], T]) -> T:
    return function(rows.model)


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
