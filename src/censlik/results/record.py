"""The plain record of one fit, from which every result is made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats
from .._cached import cached_property
from ..data import ModelData
from ..families import Family
from ..fitting.borrowed import Borrowed
from ..fitting.data import Data, LocalData
from ..fitting.objective import LogPrior
from ..fitting.outcomes import Solution
from ..fitting.solver import solve
from ..fitting.status import Status
from ..fitting.surface import Surface
from .facts import RowFacts

if TYPE_CHECKING:
    import pandas as pd

    from ..formula.encoder import Encoder


@dataclass(eq=False, repr=False, kw_only=True)
class Record:
    """What was fitted, and what was found. The rows themselves are optional."""

    family: Family
    names: list[str]
    p: int  # how many of the coefficients are the mean's; the scale's follow
    params: Floats
    loglik: float
    iterations: int
    status: str
    cov: Floats
    cov_type: str
    prior: LogPrior | None
    formula: Encoder | None
    notes: list[str]
    labelled: bool  # whether the user named the coefficients, and so gets pandas objects
    facts: RowFacts
    data: Data | None = None
    solution: Solution | None = None  # only spares `surface` from solving again
    borrowed: Borrowed | None = None

    @classmethod
    def of(
        cls,
        data: Data,
        solution: Solution,
        *,
        names: list[str],
        labelled: bool,
        prior: LogPrior | None,
        cov_type: str,
        notes: list[str],
        formula: Encoder | None,
    ) -> Record:
        """The record of a problem that the solver has solved."""
        borrowed = Borrowed(data) if isinstance(data, LocalData) else None
        return cls(
            family=data.family,
            names=names,
            p=data.shape[0],
            params=solution.params[0],
            loglik=float(solution.loglik[0]),
            iterations=int(solution.iterations[0]),
            status=Status(solution.status[0]).label,
            cov=solution.cov[0],
            cov_type=cov_type,
            prior=prior,
            formula=formula,
            notes=notes,
            labelled=labelled,
            facts=RowFacts(data, borrowed.check if borrowed else bool),
            data=data,
            solution=solution,
            borrowed=borrowed,
        )

    def rows(self, what: str) -> ModelData:
        """The fitted rows, in this process's memory. `what` says what they are needed for."""
        return self.require_rows(what).model

    def require_rows(self, what: str) -> Data:
        """The fitted rows wherever they lie, unless they are gone or have been written to."""
        if self.data is None:
            raise ValueError(
                f"{what} needs the fitted rows, and this fit was saved without them. Fit again, or "
                "save with rows=True. Estimates, tests and predictions for new data need no rows."
            )
        if self.borrowed is not None:
            self.borrowed.check()
        return self.data

    def require_likelihood(self, what: str) -> None:
        if self.facts.sampled:
            raise ValueError(
                f"{what} needs a true likelihood, which a fit with sampling_weights does not have. "
                "Use the robust errors: conf_int(), contrast() and test()."
            )

    @cached_property
    def surface(self) -> Surface:
        """The objective around the estimates. Call `require_rows` before each use."""
        assert self.data is not None
        solution = self.solution or solve(self.data, self.prior, False)
        return Surface(self.data, solution.coordinates, self.prior, solution.theta[0])

    def named(
        self, values: Floats, columns: Sequence[str] | None = None
    ) -> Floats | pd.Series | pd.DataFrame:
        """A copy of values by coefficient, under their names if the user gave any."""
        if not self.labelled:
            return np.array(values)
        import pandas as pd

        if columns is None:
            return pd.Series(values, self.names, copy=True)
        return pd.DataFrame(values, self.names, list(columns), copy=True)
