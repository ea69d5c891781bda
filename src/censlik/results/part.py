"""The plain record of fits that have the same coefficients. Most batches are one such part."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from .._arrays import Floats, Indices
from ..data import ModelData, RandomTerm
from ..errors import FitError, RowLabels
from ..families import Family
from ..fitting.batch import Batch
from ..fitting.objective import LogPrior
from ..fitting.optimum import Optimum
from ..fitting.passes import LocalProblems
from ..fitting.status import Status, fit_error
from .facts import RowFacts
from .hypotheses import Hypotheses
from .inference import joint_table, spread_table
from .misfit import Misfit
from .predict import asked
from .predictor import Effects, Predictor
from .record import Record
from .separated import Suprema

if TYPE_CHECKING:
    from ..formula.model import Formula

_LOG_ALPHA_AT_ZERO = -800.0  # as good as -inf, and a design can multiply it by 0


class BatchFacts(NamedTuple):
    shared: dict[str, object]  # of `RowFacts`, those that hold for every fit
    censoring: dict[str, Floats]
    terms: tuple[RandomTerm, ...]


@dataclass(eq=False, repr=False, kw_only=True)
class Part:
    """As `Record`, with a row of `optimum` for each fit."""

    family: Family
    names: list[str]
    labelled: bool
    formula: Formula | None
    prior: LogPrior | None
    optimum: Optimum
    positions: Indices  # of its fits among the keys
    batch: Batch | None = None  # the rows
    known_facts: BatchFacts | None = None  # in place of the rows

    def __len__(self) -> int:
        return len(self.optimum)

    @property
    def p(self) -> int:
        return self.optimum.blocks.n_mean

    def facts(self) -> BatchFacts:
        if self.known_facts is None:
            assert self.batch is not None
            shared, censoring = zip(*self.batch.map_chunks(_chunk_facts), strict=True)
            counts = {kind: np.concatenate([c[kind] for c in censoring]) for kind in censoring[0]}
            self.known_facts = BatchFacts(
                reduce(_agreed, shared), counts, _without_rows(self.batch.template)
            )
        return self.known_facts

    def without_rows(self) -> Part:
        return replace(self, batch=None, known_facts=self.facts())

    def error(self, fit: int) -> FitError:
        """What `fit` would have raised."""
        optimum, modelled = self.optimum, len(self.names) > self.p + 1
        named = zip(self.names, optimum.at_fault[fit], strict=False)
        names = [name for name, at_fault in named if at_fault]
        return fit_error(Status(optimum.status[fit]), names, self.family, modelled)

    def record(self, fit: int, with_rows: bool = True) -> Record:
        optimum, rows = self.optimum.take(slice(fit, fit + 1)), None
        mixed = optimum.effects[0] if hasattr(optimum, "effects") else None
        if with_rows and self.batch is not None:
            rows = LocalProblems(self.batch.rows_of(fit))
            facts = RowFacts(rows, optimum.params[0] if mixed is None else None)
            terms = _without_rows(rows.model)
        else:
            shared, counts, terms = self.facts()
            censoring = {kind: float(count[fit]) for kind, count in counts.items()}
            own = {"nobs": float(optimum.nobs[0]), "censoring": censoring, "misfit": Misfit()}
            facts = RowFacts.from_state(shared | own)
        return Record(
            family=self.family,
            names=self.names,
            p=self.p,
            params=optimum.params[0],
            loglik=float(optimum.loglik[0]),
            iterations=int(optimum.iterations[0]),
            status=Status(optimum.status[0]).label,
            inference=optimum.inference[0],
            prior=self.prior,
            formula=self.formula,
            notes=[],
            labelled=self.labelled,
            facts=facts,
            mixed=mixed,
            terms=terms,
            data=rows,
            solution=optimum,
        )

    def contrasts(self, wanted: Hypotheses, level: float) -> Floats:
        """(5, fits, contrasts), as `spread_table`."""
        spread = self.optimum.inference.spread(wanted.matrix)
        table = spread_table(wanted.estimates(self.optimum.params), spread, level)
        return self._with_separated(table, lambda suprema: suprema.contrasts(wanted, level))

    def test(self, wanted: Hypotheses) -> Floats:
        """(4, fits), as `joint_table`."""
        table = joint_table(self.optimum.inference, wanted, self.optimum.params)
        return self._with_separated(table, lambda suprema: suprema.test(wanted))

    def _with_separated(self, table: Floats, at_suprema: Callable[[Suprema], Floats]) -> Floats:
        """Fills in the fits that have no maximum. The table's last row is of p-values."""
        optimum, which = self.optimum, self.optimum.status == Status.SEPARATION
        table[:, ~optimum.ok] = np.nan
        if not which.any():
            return table

        def of_chunk(problems: LocalProblems, fits: slice) -> Floats:
            if not which[fits].any():
                return table[:, fits]
            with np.errstate(all="ignore"):
                return at_suprema(Suprema(problems, optimum.take(fits), self.prior))

        reason = "their tests need the rows. Save with rows=True."
        if self.batch is not None:
            table[:, which] = np.concatenate(self.batch.map_chunks(of_chunk), axis=1)[:, which]
            if optimum.inference.cov_type == "observed":
                return table
            reason = (
                "a wholly censored group has no residuals for a robust error. Fit without cov, "
                "cluster and sampling_weights to test it by the likelihood ratio."
            )
        if untested := np.isnan(table[-1, which]).reshape(which.sum(), -1).any(axis=1).sum():
            warnings.warn(
                f"{untested:,} of the fits have no maximum and no p-value, so the q-values leave "
                f"them out: {reason}",
                stacklevel=4,
            )
        return table

    def predict(
        self, new: object, kind: str, effects: Effects, options: Mapping[str, object]
    ) -> tuple[Floats, RowLabels]:
        """(fits, rows)."""
        ok = np.flatnonzero(self.optimum.ok)
        if new is None and self.batch is not None and not _share_rows(self.batch.template):
            raise ValueError(
                "These fits have rows or options of their own. Give new rows for all of them to "
                "predict, or use fits[key].predict()."
            )
        # Any fit can say which rows are meant, and what is asked of them.
        first = int(ok[0]) if len(ok) else 0
        data = None if new is not None else self.record(first).data
        record = replace(self.record(first, False), params=np.zeros(len(self.names)), data=data)
        predictor = Predictor(record, effects)
        rows, quantity = asked(predictor, new, kind, options)
        values = np.full((len(self), len(rows)), np.nan)
        params = np.nan_to_num(self.optimum.params[ok], neginf=_LOG_ALPHA_AT_ZERO)
        if record.mixed is None:
            at = [*predictor.at(rows, params)]
        else:  # each fit has effects of its own
            each = (Predictor(self.record(fit, False), effects).at(rows) for fit in ok.tolist())
            at = [*np.stack([np.broadcast_arrays(*linear) for linear in each], axis=1)]
        flat = [np.broadcast_to(x, (len(ok), len(rows))).ravel() for x in at]
        with np.errstate(all="ignore"):
            found = quantity.take(np.tile(np.arange(len(rows)), len(ok)))(flat)
        values[ok] = found.reshape(len(ok), len(rows))
        return values, rows.labels


def _without_rows(data: ModelData) -> tuple[RandomTerm, ...]:
    return tuple(replace(term, neighbours=None) for term in data.take(np.arange(0)).random)


def _share_rows(data: ModelData) -> bool:
    options = (data.offset, data.size, *(data.truncation or ()))
    return data.by is None and data.matrix is None and all(x is None or x.ndim < 2 for x in options)


def _chunk_facts(problems: LocalProblems, _: slice) -> tuple[dict[str, object], dict[str, Floats]]:
    facts, model = RowFacts(problems, np.zeros(0)), problems.model
    names = ("sampled", "truncated", "modelled_scale", "common", "limits", "varying")
    copies = 1.0 if model.freq_weights is None else model.freq_weights
    counts = {
        kind: np.add.reduceat(copies * rows, problems.spans[:, 0])
        for kind, rows in model.kinds_of_rows().items()
    }
    return {name: getattr(facts, name) for name in names}, counts


def _agreed(a: dict[str, object], b: dict[str, object]) -> dict[str, object]:
    """The facts of two chunks, with None for a value in which they differ."""
    own, other = cast(dict[str, object], a["common"]), cast(dict[str, object], b["common"])
    common = {name: value if value == other[name] else None for name, value in own.items()}
    return a | {"common": common, "limits": a["limits"] if a["limits"] == b["limits"] else None}
