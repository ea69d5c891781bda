"""The rule by which values are censored, as stated or as the fitted rows show it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Floats
from ..data import ModelData
from .distribution import PerRow, Range


class Limits(NamedTuple):
    """Y is censored at or below `floor`, at or above `ceiling`, and within `hidden`.

    Each is None if it does not apply, and on the kernels' scale.
    """

    floor: PerRow | None = None
    ceiling: PerRow | None = None
    hidden: Range | None = None

    def between(self, counts: bool) -> Range:
        """The closed range that neither limit censors."""
        lower = -np.inf if self.floor is None else self.floor
        upper = np.inf if self.ceiling is None else self.ceiling
        return (np.floor(lower) + 1, np.ceil(upper) - 1) if counts else (lower, upper)

    def tails(self) -> list[tuple[Range, PerRow]]:
        """Each range that a limit censors, with that limit."""
        tails: list[tuple[Range, PerRow]] = []
        if self.floor is not None:
            tails.append(((-np.inf, self.floor), self.floor))
        if self.ceiling is not None:
            tails.append(((self.ceiling, np.inf), self.ceiling))
        return tails

    def censored(self, counts: bool) -> list[Range]:
        """Ranges that do not overlap."""
        ranges = [tail for tail, _ in self.tails()]
        if self.hidden is not None:
            lower, upper = self.between(counts)
            ranges.append((np.maximum(self.hidden[0], lower), np.minimum(self.hidden[1], upper)))
        return ranges

    def shown(self, counts: bool) -> list[Range]:
        lower, upper = self.between(counts)
        if self.hidden is None:
            return [(lower, upper)]
        after, before = Limits(self.hidden[1], self.hidden[0]).between(counts)
        return [(lower, np.minimum(before, upper)), (np.maximum(after, lower), upper)]


def limits_shown(rows: ModelData) -> Limits:
    """The limits at which these rows are censored: NaN where they differ from row to row."""
    likelihood = rows.likelihood
    lower, upper = likelihood.lower, likelihood.upper
    exact, bottom, top = _positions(rows)
    left, right, inner = bottom & ~top & ~exact, top & ~bottom & ~exact, ~(bottom | top | exact)
    start, stop = _shared(lower[inner]), _shared(upper[inner])
    if start is not None and stop is not None:
        right &= (lower != start) | (upper > stop)  # the hidden range, cut short by few trials
    hidden = None if start is None or stop is None else (start, stop)
    return Limits(_shared(upper[left]), _shared(lower[right]), hidden)


def common_limits(parts: list[Limits]) -> Limits | None:
    """The limits that all partitions agree on, if they do."""
    table = [(part.floor, part.ceiling, *(part.hidden or (None, None))) for part in parts]
    columns = ([end for end in column if end is not None] for column in zip(*table, strict=True))
    floor, ceiling, start, stop = ends = [_shared(np.array(column)) for column in columns]
    if any(end is not None and np.isnan(end) for end in ends):
        return None
    return Limits(floor, ceiling, None if start is None or stop is None else (start, stop))


def contradicts(limits: Limits, rows: ModelData) -> bool:
    """Whether some row shows a value that these limits would have censored."""
    counts, values = rows.likelihood.family.counts, rows.likelihood.lower
    exact, _, top = _positions(rows)
    telling = exact & ~top if counts else exact  # a range cut down to one count looks exact
    for a, b in limits.censored(counts):
        inside = (a <= values) & (values <= b) if counts else (a < values) & (values < b)
        if (inside & telling).any():
            return True
    return False


def _positions(rows: ModelData) -> tuple[Flags, Flags, Flags]:
    """Which rows are exact, which reach the bottom of their support, and which its top."""
    likelihood = rows.likelihood
    least, most = likelihood.family.support(likelihood.size, likelihood.window)
    lower, upper = likelihood.lower, likelihood.upper
    return lower == upper, lower <= least, upper >= most


def _shared(values: Floats) -> float | None:
    """The one value that they all have: None if there are none, and NaN if they differ."""
    if not len(values):
        return None
    return float(values[0]) if (values == values[0]).all() else np.nan
