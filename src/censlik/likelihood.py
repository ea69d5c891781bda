"""Log-likelihoods and their derivatives, one value a row."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Floats
from ._kernels import Evaluator, Prepared, evaluate_rows
from ._outputs import Derivatives
from ._rows import rows_of
from ._threads import checked_threads
from .families import FAMILIES, find_family


class Likelihood(Evaluator):
    """Observations checked once, with all that does not depend on the parameters kept.

    `y` is a `Censored`, a 1-D array of exact values or a (Z, N, censored) matrix. N is `trials`
    for the binomial, `exposure` for other counts and `replicates` for the normal.
    ``truncation=(lower, upper)`` conditions each row on lying in that closed window.
    Later changes to the caller's arrays have no effect.
    """

    __slots__ = ("__weakref__", "family")

    def __init__(
        self,
        family: str,
        y: Any,
        *,
        link: str | None = None,
        trials: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        replicates: ArrayLike | None = None,
        truncation: tuple[Any, Any] | None = None,
        threads: int | None = None,
    ) -> None:
        self.family = find_family(family, link)
        self.threads = checked_threads(threads)
        rows = rows_of(self.family, y, trials, exposure, replicates, truncation)
        self._prepared = rows.prepare(threads)

    def take(self, rows: Any) -> Likelihood:
        """The likelihood of the rows that a slice, mask or array of positions picks."""
        columns = self._prepared.columns
        if not isinstance(rows, slice):
            rows = np.ravel(rows) if np.size(rows) else slice(0)
        plain = isinstance(rows, slice) or rows.dtype == bool
        picked = columns[:, rows] if plain else columns.take(rows, axis=1)
        return _around(self._prepared.with_columns(picked), self.threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return _around, (self._prepared, self.threads, type(self)), getattr(self, "__dict__", None)

    @property
    def n(self) -> int:
        return self._prepared.n

    @property
    def lower(self) -> Floats:
        """Lower bounds, cut to the support and the window, and logged for the lognormal."""
        return self._column(0)

    @property
    def upper(self) -> Floats:
        """Upper bounds, as `lower`."""
        return self._column(1)

    @property
    def size(self) -> Floats | None:
        """Trials, exposure or replicates, if given."""
        return self._column(2) if self._prepared.sized else None

    @property
    def window(self) -> tuple[Floats, Floats] | None:
        """The truncation window, cut to the support, and logged for the lognormal."""
        half = len(self._prepared.columns) // 2
        return (self._column(half), self._column(half + 1)) if self._prepared.truncated else None

    def _column(self, index: int) -> Floats:
        column = self._prepared.columns[index]
        column.flags.writeable = False
        return column

    def __len__(self) -> int:
        return self.n

    def __repr__(self) -> str:
        return f"<Likelihood: {self.family.name} ({self.family.link}), {self.n} rows>"


def _around(prepared: Prepared, threads: int | None, kind: type[Likelihood] = Likelihood) -> Any:
    likelihood = kind.__new__(kind)
    likelihood.family = FAMILIES[prepared.family]
    likelihood.threads, likelihood._prepared = threads, prepared
    return likelihood


def loglik(
    family: str, y: Any, eta: ArrayLike, log_scale: ArrayLike | None = None, **options: Any
) -> Floats:
    """Each row's log-likelihood, in one pass. Takes `out` and the options of `Likelihood`."""
    return derivatives(family, y, eta, log_scale, 0, **options).loglik


def derivatives(
    family: str,
    y: Any,
    eta: ArrayLike,
    log_scale: ArrayLike | None = None,
    order: int = 2,
    *,
    link: str | None = None,
    trials: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    replicates: ArrayLike | None = None,
    truncation: tuple[Any, Any] | None = None,
    threads: int | None = None,
    out: Floats | Derivatives | None = None,
) -> Derivatives:
    """Each row's log-likelihood and derivatives up to `order`, in one pass. See `Likelihood`."""
    rows = rows_of(find_family(family, link), y, trials, exposure, replicates, truncation)
    return evaluate_rows(rows, eta, log_scale, order, out, threads)
