"""What the model says of each hidden value. Published totals play no part."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Flags, Floats, Indices
from ..data import ModelData
from ..fitting.inference import check_level, critical_value
from ..posterior.skewed import prior_shares, skewed_draws
from ..saved.state import reduced
from .blocks import by_row
from .distribution import Seed, open_uniforms
from .predictor import Predictor
from .ranges import Ranges, Sites
from .rows import labelled
from .text import Printable, Report, number, percent

if TYPE_CHECKING:
    import pandas as pd

_PRINTED_ROWS = 10
_NEGLIGIBLE_WIDENING = 1e-3
_MOST_COPIES = 160  # so that a block has at least a hundred rows
_NO_RANDOM_PART = np.zeros((1, 1)), np.ones((1, 1))


@dataclass(repr=False, eq=False)
class Imputation(Printable):
    """What `Fit.impute` returns: an entry for every fitted row, an exact row's being its value.

    Attributes
    ----------
    mean : ndarray or Series
        The conditional mean at the estimates. It, `lower`, `upper` and `hidden` are Series if the
        rows have labels, or if some were dropped.
    lower, upper : ndarray or Series
        Equal-tailed ends, which for measurements allow for the estimates' uncertainty.
    draws : ndarray, (draws, rows)
        Completed responses, each from coefficients of its own.
    hidden : ndarray or Series of bool
        Which rows were not exact.
    level : float
        The intervals' coverage.
    index : Index, ndarray or None
        The rows' labels, or their positions if they have none and some were dropped.

    Examples
    --------
    >>> filled = cl.fit(cl.Censored([12, 9, 0], [12, 9, 4]), family="poisson").impute()
    >>> filled.mean.round(1)
    array([12. ,  9. ,  3.4])
    """

    mean: Floats | pd.Series
    lower: Floats | pd.Series
    upper: Floats | pd.Series
    draws: Floats
    hidden: Flags | pd.Series
    level: float
    index: pd.Index | Indices | None

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self)

    def to_frame(self) -> pd.DataFrame:
        """The hidden rows, under the data's own labels: mean, lower, upper, draw_0, ..."""
        import pandas as pd

        rows = np.flatnonzero(self.hidden)
        columns = {
            name: np.asarray(getattr(self, name))[rows] for name in ("mean", "lower", "upper")
        }
        columns.update({f"draw_{i}": draw[rows] for i, draw in enumerate(self.draws)})
        return pd.DataFrame(columns, rows if self.index is None else self.index[rows])

    def summary(self) -> Report:
        """A table of the first hidden rows."""
        hidden = np.flatnonzero(self.hidden)
        rows, more = hidden[:_PRINTED_ROWS], len(hidden) - _PRINTED_ROWS
        columns = [np.asarray(column) for column in (self.mean, self.lower, self.upper)]
        return Report(
            [f"{len(hidden):,} hidden values of {len(self.mean):,}; {len(self.draws):,} draws"],
            ["mean", *percent(self.level)],
            [str(label) for label in (rows if self.index is None else self.index[rows])],
            [[number(column[row]) for column in columns] for row in rows],
            [f"to_frame() has these and {more:,} more."] if more > 0 else [],
        )


def impute(predictor: Predictor, draws: int, level: float, seed: Seed) -> Imputation:
    check_level(level)
    if isinstance(draws, bool) or not hasattr(draws, "__index__") or draws < 0:
        raise ValueError(f"draws must be a whole number, such as 20, not {draws!r}.")
    record, rng = predictor.record, np.random.default_rng(seed)
    rows = record.rows("impute()")
    hidden = np.less(*rows.bounds)
    positions, filled = np.flatnonzero(hidden), np.tile(rows.bounds[0], (3 + draws, 1))
    if len(positions):
        filled[:, positions] = _imputed(predictor, rows, positions, draws, level, rng)
    mean, lower, upper = map(labelled, filled[:3], [rows] * 3, ("mean", "lower", "upper"))
    flags = labelled(hidden, rows, "hidden")
    return Imputation(mean, lower, upper, filled[3:], flags, level, rows.labels.of_rows())


def _imputed(
    predictor: Predictor,
    every: ModelData,
    positions: Indices,
    draws: int,
    level: float,
    rng: np.random.Generator,
) -> Floats:
    """The means, lower ends, upper ends and draws of the rows at those positions."""
    record, rows, family = predictor.record, every.take(positions), predictor.family
    spent = record.p - (0 if record.prior is None else prior_shares(record)[: record.p].sum())
    sites = None if record.mixed is None else Sites.of(record, every, positions)
    fixed = Predictor(record, "zero")
    if draws:
        skewed = skewed_draws(record, draws, rng)
        steps = predictor.steps(draws, rng) if skewed is None else skewed - record.params
        random = sites.draws(rows, draws, rng) if sites else np.zeros((1, len(rows)))
        shares = open_uniforms(rng, (draws, len(rows)))

    def block(part: slice) -> Floats:
        some = rows.take(part)
        # The ranges are already cut to any window.
        law = replace(fixed.distribution(some), window=None)
        lower, upper = map(family.to_kernel_scale, some.bounds)
        nodes, weights = sites.rule(part) if sites else _NO_RANDOM_PART
        ranges = Ranges(law, lower, upper, nodes, weights)
        if family.counts:
            found = [ranges.mean(), *ranges.interval(level)]
        else:
            found = [ranges.mean(), *_widened(ranges, predictor, some, level, spent)]
        if draws:
            by_eta, by_scale = np.broadcast_arrays(*predictor.changes(some, steps))
            if family.counts and skewed is None:
                # Near the Poisson, the error of log alpha is huge while that of alpha is not. A
                # normal draw of it would be absurd; this one agrees with it when it is small.
                by_scale = np.arcsinh(by_scale)
            found.extend(ranges.draws(by_eta + random[:, part], by_scale, shares[:, part]))
        return np.clip(found, *some.bounds)

    copies = int(np.clip(draws, 1, _MOST_COPIES))
    return by_row(len(rows), 3 + draws, block, predictor.threads, copies)


def _widened(
    ranges: Ranges, predictor: Predictor, rows: ModelData, level: float, spent: float
) -> Floats:
    """A measurement's prediction interval, given that the mean has `spent` degrees of freedom.

    For a missing value among exact ones it is that of least squares. A wider spread also moves the
    end near a limit away from it, so that end comes from the spread without Student's allowance.
    """
    record, law = predictor.record, ranges.law
    assert law.log_scale is not None
    of_eta, of_scale = predictor.variances(rows)
    n, scales = record.nobs, len(record.names) - record.p
    df = np.maximum(1 / (2 * of_scale) - spent / scales, 1)
    log_scale = law.log_scale + np.log((1 + of_eta / law.sd**2) * n / max(n - spent, 1)) / 2
    allowance = np.log(critical_value(level, df) / critical_value(level))
    wide = replace(ranges, law=replace(law, log_scale=log_scale + allowance)).interval(level)
    if np.max(allowance) < _NEGLIGIBLE_WIDENING:
        return wide
    narrow = replace(ranges, law=replace(law, log_scale=log_scale)).interval(level)
    return np.array([np.minimum(wide[0], narrow[0]), np.maximum(wide[1], narrow[1])])
