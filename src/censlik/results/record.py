"""The plain record of one fit, from which every result is made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats
from .._cached import cached_property
from ..data import ModelData, RandomTerm
from ..families import Family
from ..fitting.inference import Inference
from ..fitting.objective import LogPrior
from ..fitting.optimum import Optimum
from ..fitting.passes import LocalProblems, Problems
from ..fitting.solver import solve
from ..fitting.status import Status
from ..fitting.surface import Surface
from .facts import RowFacts, require_unchanged

if TYPE_CHECKING:
    import pandas as pd

    from ..formula.model import Formula
    from ..mixed.effects import RandomEffects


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
    inference: Inference
    prior: LogPrior | None
    formula: Formula | None
    notes: list[str]
    labelled: bool  # whether the user named the coefficients, and so gets pandas objects
    facts: RowFacts
    mixed: RandomEffects | None = None
    terms: tuple[RandomTerm, ...] = ()  # with their levels, and no rows
    data: Problems | None = None
    solution: Optimum | None = None  # if absent, `surface` fits again

    @classmethod
    def of(
        cls,
        data: Problems,
        solution: Optimum,
        *,
        names: list[str],
        labelled: bool,
        prior: LogPrior | None,
        notes: list[str],
        formula: Formula | None,
        mixed: RandomEffects | None = None,
    ) -> Record:
        """The record of a problem that the solver has solved."""
        terms = () if mixed is None else data.model.take(np.arange(0)).random
        return cls(
            family=data.family,
            names=names,
            p=data.shape[0],
            params=solution.params[0],
            loglik=float(solution.loglik[0]),
            iterations=int(solution.iterations[0]),
            status=Status(solution.status[0]).label,
            inference=solution.inference[0],
            prior=prior,
            formula=formula,
            notes=notes,
            labelled=labelled,
            facts=RowFacts(data, solution.params[0] if mixed is None else None),
            mixed=mixed,
            terms=tuple(replace(term, neighbours=None) for term in terms),
            data=data,
            solution=solution,
        )

    @property
    def cov_type(self) -> str:
        return self.inference.cov_type

    @property
    def threads(self) -> int | None:
        return self.data.threads if isinstance(self.data, LocalProblems) else None

    @property
    def parameters(self) -> int:
        """How many were estimated, the random effects' variances included."""
        return len(self.names) + (0 if self.mixed is None else len(self.mixed.names))

    def rows(self, what: str) -> ModelData:
        """The fitted rows, in this process's memory. `what` says what they are needed for."""
        return self.require_rows(what).model

    def require_rows(self, what: str) -> Problems:
        """The fitted rows wherever they lie, unless they are gone or have been written to."""
        if self.data is None:
            raise ValueError(
                f"{what} needs the fitted rows, and this fit was saved without them. Fit again, or "
                "save with rows=True. Estimates, tests and predictions for new data need no rows."
            )
        require_unchanged(self.data)
        return self.data

    def require_likelihood(self, what: str) -> None:
        if self.facts.sampled:
            raise ValueError(
                f"{what} needs a true likelihood, which a fit with sampling_weights does not have. "
                "Use the robust errors: conf_int(), contrast() and test()."
            )

    def require_fixed(self, what: str) -> None:
        if self.mixed is not None:
            raise ValueError(f"{what} is not available for a model with random effects.")

    def require_random(self, what: str) -> RandomEffects:
        if self.mixed is None:
            raise ValueError(f"{what} needs random effects, such as (1 | group) in the formula.")
        return self.mixed

    @cached_property
    def surface(self) -> Surface:
        """The objective around the estimates. Call `require_rows` before each use."""
        self.require_fixed("A profile likelihood")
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
