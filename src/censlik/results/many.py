"""The result of a batch of fits."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import Flags, Floats
from .._cached import cached_property
from ..families import Family
from ..fitting.batch import Estimates
from ..fitting.status import Status, fit_error
from .estimates import normal_quantile

_LABELS = np.array([status.label for status in Status], dtype=object)


class ManyFits:
    """Arrays whose first axis runs over `keys`. A failed fit has NaNs, and a status to say why."""

    def __init__(
        self,
        family: Family,
        keys: np.ndarray,
        estimates: Estimates,
        names: list[str],
        p: int,
        notes: list[str],
    ) -> None:
        self.family, self.keys, self.names, self.notes = family, keys, names, notes
        self.params, self.cov, self.loglik = estimates.params, estimates.cov, estimates.loglik
        self.iterations, self.nobs = estimates.iterations, estimates.nobs
        self._codes, self._at_fault, self._p = estimates.status, estimates.at_fault, p

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def se(self) -> Floats:
        return np.sqrt(np.einsum("bjj->bj", self.cov))

    @cached_property
    def status(self) -> np.ndarray:
        """For each fit "converged", "poisson_limit", or the cause of its failure."""
        return _LABELS[self._codes]

    @property
    def ok(self) -> Flags:
        """Which fits have estimates."""
        return self._codes <= Status.POISSON_LIMIT

    def conf_int(self, level: float = 0.95) -> Floats:
        """Wald intervals, (fits, parameters, 2)."""
        return self.params[..., None] + normal_quantile(level) * self.se[..., None] * [-1, 1]

    def failures(self) -> dict[Any, str]:
        """By key, what `fit` would have said of each fit that failed."""
        modelled = len(self.names) > self._p + 1
        messages, failed = {}, self.keys[~self.ok]
        keys = list(failed) if failed.dtype.kind in "mM" else failed.tolist()  # not as nanoseconds
        for i, key in zip(np.flatnonzero(~self.ok), keys, strict=True):
            names = [self.names[j] for j in np.flatnonzero(self._at_fault[i])]
            messages[key] = str(fit_error(Status(self._codes[i]), names, self.family, modelled))
        return messages

    def to_frame(self, level: float = 0.95) -> Any:
        """A DataFrame with a row for each coefficient of each fit."""
        import pandas as pd

        size, interval = len(self.names), self.conf_int(level)
        return pd.DataFrame(
            {
                "key": self.keys.repeat(size),
                "term": np.tile(np.array(self.names, dtype=object), len(self)),
                "estimate": self.params.ravel(),
                "se": self.se.ravel(),
                "lower": interval[..., 0].ravel(),
                "upper": interval[..., 1].ravel(),
                "loglik": self.loglik.repeat(size),
                "nobs": self.nobs.repeat(size),
                "status": self.status.repeat(size),
            }
        )

    def __repr__(self) -> str:
        counts = np.bincount(self._codes, minlength=len(Status))
        ends = ", ".join(f"{n:,} {label}" for label, n in zip(_LABELS, counts, strict=True) if n)
        return f"<ManyFits: {self.family.name}, {len(self.names)} coefficients; {ends}>"
