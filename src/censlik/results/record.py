"""The plain record of fits, from which every result is made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats, Indices
from .._cached import cached_property
from ..data import ModelData, RandomTerm
from ..errors import FitError
from ..families import Family
from ..fitting.batch import Batch, LocalBatch
from ..fitting.inference import Inference
from ..fitting.objective import LogPrior
from ..fitting.optimum import Optimum, Status, fit_error
from ..fitting.problems import LocalProblems, Problems
from ..fitting.surface import Surface
from .facts import RowFacts

if TYPE_CHECKING:
    import pandas as pd

    from ..formula.model import Formula
    from ..mixed.effects import RandomEffects


@dataclass(eq=False, repr=False)
class Record:
    """Fits of one model, with a row of `optimum` for each. A `Fit` has a record of one.

    `params`, `inference`, `loglik`, `nobs`, `status` and `surface` are those of the first row.
    """

    template: ModelData  # for the family, options and random terms; it need not hold the rows
    names: list[str]
    formula: Formula | None
    prior: LogPrior | None
    optimum: Optimum
    # The rows of one fit or of a batch, or a way to fetch them. None if they are gone.
    source: Problems | Batch | Callable[[], Problems] | None = None
    saved_facts: RowFacts | None = None  # in place of the rows

    def __len__(self) -> int:
        return len(self.optimum)

    @cached_property
    def data(self) -> Problems | Batch | None:
        return self.source() if callable(self.source) else self.source

    def take(self, fit: int) -> Record:
        """The record of one fit of a batch. Fetching its rows checks all, so that is put off."""
        batch, taken = self.data, replace(self, optimum=self.optimum.take(slice(fit, fit + 1)))
        assert not isinstance(batch, Problems)
        used = () if taken.mixed is None else taken.mixed.structure.levels
        if used:  # a saved fit must not name the levels of other fits
            taken.template = _with_levels(self.template.take(np.arange(0)), used)
            taken.optimum = _renumbered(taken.optimum)
        if batch is None:
            return replace(taken, saved_facts=self.facts.take(fit))
        if self.formula and isinstance(batch, LocalBatch) and batch.data.by is not None:
            rows = np.arange(*batch.starts[fit : fit + 2])
            taken.formula = _own_rows(
                self.formula, rows if batch.order is None else batch.order[rows]
            )
        return replace(taken, source=lambda: LocalProblems(_with_levels(batch.rows_of(fit), used)))

    def error(self, fit: int) -> FitError:
        """Why a fit failed."""
        names = self.names
        if self.terms:
            from ..mixed.components import component_names

            names = [*names, *component_names(self.terms)]
        at_fault = list(compress(names, self.optimum.at_fault[fit]))
        status = Status(self.optimum.status[fit])
        return fit_error(status, at_fault, self.template)

    @property
    def family(self) -> Family:
        return self.template.family

    @property
    def terms(self) -> tuple[RandomTerm, ...]:
        return self.template.random

    @property
    def labelled(self) -> bool:
        """Whether the user named the coefficients, and so gets pandas objects."""
        return self.template.mean_names is not None

    @property
    def modelled_scale(self) -> bool:
        return self.template.scale is not None

    @property
    def notes(self) -> list[str]:
        return list(self.template.notes)

    @property
    def p(self) -> int:
        """How many of the coefficients are the mean's. The scale's follow."""
        return self.optimum.blocks.n_mean

    @property
    def parameters(self) -> int:
        """How many were estimated, the random effects' variances included."""
        return self.optimum.blocks.size

    @property
    def cov_type(self) -> str:
        return self.optimum.inference.cov_type

    @property
    def threads(self) -> int | None:
        return getattr(self.data, "threads", None)

    @cached_property
    def facts(self) -> RowFacts:
        if self.data is not None:
            return RowFacts(self.data, None if self.terms else self.params)
        assert self.saved_facts is not None
        return self.saved_facts

    @property
    def params(self) -> Floats:
        return self.optimum.params[0]

    @cached_property
    def inference(self) -> Inference:
        return self.optimum.inference[0]

    @property
    def loglik(self) -> float:
        return float(self.optimum.loglik[0])

    @property
    def nobs(self) -> float:
        nobs = float(self.optimum.nobs[0])
        return int(nobs) if nobs.is_integer() else nobs

    @property
    def status(self) -> str:
        return Status(self.optimum.status[0]).label

    @property
    def mixed(self) -> RandomEffects | None:
        return getattr(self.optimum, "effects", [None])[0]

    @cached_property
    def surface(self) -> Surface:
        """The objective around the estimates. Call `require_rows` before each use."""
        self.require_fixed("A profile likelihood")
        assert isinstance(self.data, Problems)
        return Surface(self.data, self.optimum.coordinates, self.prior, self.optimum.theta[0])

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
        if isinstance(self.data, Problems):
            self.data.require_unchanged()
            return self.data
        own = self.template
        options = [x for x in (own.offset, own.size, *(own.truncation or ())) if x is not None]
        if own.by is not None or own.matrix is not None or any(x.ndim > 1 for x in options):
            raise ValueError(
                "These fits have rows or options of their own. Give new rows for all of them to "
                "predict, or use fits[key].predict()."
            )
        return LocalProblems(self.data.rows_of(0))

    def require_likelihood(self, what: str) -> None:
        if self.template.sampling_weights is not None:
            raise ValueError(
                f"{what} needs a true likelihood, which a fit with sampling_weights does not have. "
                "Use the robust errors: conf_int(), contrast() and test()."
            )

    def require_fixed(self, what: str) -> None:
        if self.terms:
            raise ValueError(f"{what} is not available for a model with random effects.")

    def require_random(self, what: str) -> RandomEffects:
        if self.mixed is None:
            raise ValueError(f"{what} needs random effects, such as (1 | group) in the formula.")
        return self.mixed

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


def _with_levels(rows: ModelData, used: tuple[Indices, ...]) -> ModelData:
    """With each random term cut to the levels at the sorted positions `used`."""
    rows.random = tuple(
        replace(term, levels=term.levels[own], codes=own.searchsorted(term.codes))
        for term, own in zip(rows.random, used, strict=True)
    )
    return rows


def _renumbered(optimum: Optimum) -> Optimum:
    """That of one fit, with its effects numbered as `_with_levels` leaves them."""
    from ..mixed.solve import MixedOptimum

    assert isinstance(optimum, MixedOptimum)
    (effects,) = optimum.effects
    levels = tuple(map(np.arange, effects.groups))
    effects = replace(effects, structure=effects.structure._replace(levels=levels))
    return replace(optimum, effects=np.array([effects], object))


def _own_rows(formula: Formula, rows: Indices) -> Formula:
    """With one group's part of the table."""
    if formula.data is None:
        return formula
    table = formula.table
    table = table and (table[0], rows if table[1] is None else table[1][rows])
    return replace(formula, data=formula.data.iloc[rows], table=table)
