"""The rule by which values are censored, as stated or as the fitted rows show it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..likelihood import Likelihood
from .blocks import pick
from .distribution import support

Range = tuple[Any, Any]


class Limits(NamedTuple):
    """Y is censored at or below `floor`, at or above `ceiling`, and within `hidden`.

    Each is None if it does not apply, and on the kernels' scale.
    """

    floor: Any = None
    ceiling: Any = None
    hidden: Range | None = None

    def take(self, rows: slice) -> Limits:
        hidden = self.hidden and (pick(self.hidden[0], rows), pick(self.hidden[1], rows))
        return Limits(pick(self.floor, rows), pick(self.ceiling, rows), hidden)

    def between(self, counts: bool) -> Range:
        """The closed range that neither limit censors."""
        lower = -np.inf if self.floor is None else self.floor
        upper = np.inf if self.ceiling is None else self.ceiling
        return (np.floor(lower) + 1, np.ceil(upper) - 1) if counts else (lower, upper)

    def tails(self) -> list[tuple[Range, Any]]:
        """Each range that a limit censors, with that limit."""
        both = [((-np.inf, self.floor), self.floor), ((self.ceiling, np.inf), self.ceiling)]
        return [tail for tail in both if tail[1] is not None]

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


def limits_shown(likelihood: Likelihood) -> Limits | None:
    """The one rule that explains which rows are censored, if there is one."""
    counts, lower, upper = likelihood.family.counts, likelihood.lower, likelihood.upper
    least, most = support(likelihood.family, likelihood.size, likelihood.window)
    exact, bottom, top = lower == upper, lower <= least, upper >= most
    left, right, inner = bottom & ~top & ~exact, top & ~bottom & ~exact, ~(bottom | top | exact)

    def common(values: Any, rows: Any) -> Any:
        """The value that those rows share: None if there are none, and NaN if they differ."""
        first = rows.argmax()
        if not rows[first]:
            return None
        return np.nan if (rows & (values != values[first])).any() else values[first]

    start, stop = common(lower, inner), common(upper, inner)
    if start is not None:
        right &= (lower != start) | (upper > stop)  # the hidden range, cut short by few trials
    limits = Limits(
        common(upper, left), common(lower, right), None if stop is None else (start, stop)
    )
    if any(end is not None and np.isnan(end) for end in (*limits[:2], start, stop)):
        return None
    # A range that is cut down to one count looks exact.
    telling = exact & ~(bottom & top) & ~top if counts else exact
    for a, b in limits.censored(counts):
        inside = (a <= lower) & (lower <= b) if counts else (a < lower) & (lower < b)
        if (inside & telling).any():
            return None
    return limits
