"""`fit` and `fit_many`: from whatever the user holds, through the layers, to a result."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ._arrays import check_alignment
from ._threads import checked_threads
from .families import Family, find_family
from .fitting.batch import Batch, Estimates, Groups, SharedDesign, fit_batch
from .fitting.borrowed import owning_small_arrays
from .fitting.codes import check_codes
from .fitting.data import Data, LocalData
from .fitting.groups import group_rows
from .fitting.inputs import ALL_MISSING, ROW_OPTIONS, Inputs, drops, in_range, window_ends
from .fitting.labels import label_codes
from .fitting.names import coefficient_names, column_labels
from .fitting.objective import LogPrior
from .fitting.positions import renumbered
from .fitting.solver import solve
from .fitting.status import Status, fit_error
from .response import Censored
from .results.fit import Fit
from .results.many import ManyFits
from .results.record import Record

_OPTIONS = (*ROW_OPTIONS, "link", "truncation", "scale", "cov", "cluster", "prior", "threads")


def fit(y: Any, X: Any = None, *, family: str, **options: Any) -> Fit:
    """Fit a censored regression by maximum likelihood, or raise `FitError` saying why not.

    `y` is a `Censored`, a 1-D array of exact values or a (Z, N, censored) matrix. `X` is used as
    given, so add your own intercept; it may be dense, sparse or a Dask array, and None fits an
    intercept alone. Or `y` is a formula and `X` a table, whose columns the options may name.

    Options
    -------
    link, trials, exposure, replicates, truncation, threads
        As for `Likelihood`.
    offset
        Added to eta.
    scale
        A design, or a formula, for log sigma or log alpha.
    freq_weights
        How many times each row was observed.
    sampling_weights
        Inverse probabilities of selection; they imply a robust covariance.
    cov
        "observed", the default, or "robust" (HC0).
    cluster
        A label for each row, for a cluster-robust covariance.
    prior
        See `censlik.priors`. The estimate is then the posterior mode.
    missing
        "raise", the default, or "drop" to leave out rows with missing covariates.
    """
    call = _Call.read("fit", y, X, family, options)
    with call.errors:
        data, names = call.dask_data() if call.distributed else call.local_data()
    prior = call.log_prior(names, data.shape[0], data.ones)
    solution = solve(data, prior, call.cov_type != "observed")
    status = Status(solution.status[0])
    if status > Status.POISSON_LIMIT:
        at_fault = [names[j] for j in np.flatnonzero(solution.at_fault[0])]
        raise fit_error(status, at_fault, call.family, data.modelled_scale)
    response = call.y if isinstance(data, LocalData) else None
    record = Record.of(
        data,
        solution,
        names=names,
        labelled=call.labelled,
        prior=prior,
        cov_type=call.cov_type,
        notes=call.notes,
        formula=call.encoder,
    )
    return Fit(record, response, call.row_labels() if isinstance(data, LocalData) else None)


def fit_many(y: Any, X: Any = None, *, family: str, **options: Any) -> ManyFits:
    """Fit one model to each of many responses, or to each group of rows.

    With ``by=groups``, `y` and `X` are as for `fit`. Without it, the fits share `X`, and `y` is a
    `Censored` of shape (fits, n) or a (fits, n, 3) stack of matrices; any option with a value for
    each row may then have shape (fits, n) too. A fit that fails has NaNs and a status that says
    why. `progress` shows or hides the bar, which by default appears in long runs on a terminal.
    The other options are those of `fit`.
    """
    progress = options.pop("progress", None)
    table, by = options.get("data", X), options.get("by")
    call = _Call.read("fit_many", y, X, family, options)
    with call.errors:
        run: Callable[..., Estimates]
        if not call.distributed:
            keys, batch = call.batch()
            p, ones = batch.inputs.X.shape[1], batch.inputs.columns_of_ones(call.threads)
            run = partial(fit_batch, batch, threads=call.threads, progress=progress)
        elif by is not None:
            data = call.dask_data()[0]
            counts = data.group_counts(table[by] if isinstance(by, str) else by)
            keys, run = counts.index.to_numpy(), partial(data.fit_groups, counts)
            p, ones = data.shape[0], data.ones
        else:
            from .distributed.arrays import DaskResponses

            spread = DaskResponses(call.family, call.y, call.X, call.options)
            keys, p, ones, run = np.arange(spread.count), spread.p, spread.ones, spread.fit
        names = call.names(p, ones)
        estimates = run(names, call.log_prior(names, p, ones), call.cov_type != "observed")
    return ManyFits(call.family, keys, estimates, names, p, call.notes)


@dataclass
class _Call:
    """A call's arguments, with any formula turned into arrays."""

    family: Family
    y: Any
    X: Any
    options: dict[str, Any]
    labels: list[str] | None
    scale_labels: list[str] | None
    cov_type: str
    threads: int | None
    notes: list[str]
    encoder: Any
    errors: ExitStack  # what turns a row's number back into the user's
    kept: Any = None  # the positions of the rows, if some were dropped

    @classmethod
    def read(cls, function: str, y: Any, X: Any, family: str, options: dict[str, Any]) -> _Call:
        if "weights" in options:
            raise TypeError(
                "weights is ambiguous. Give freq_weights for repeated rows, sampling_weights for "
                "a survey's, or replicates for normal means of several values."
            )
        found = find_family(family, options.get("link"))
        labels: list[str] | None
        notes, encoder, errors = [], None, ExitStack()
        if isinstance(y, str):
            from .formula.build import build

            built = build(y, options.pop("data", X), family=family, **options)
            y, X, options, encoder = built.y, built.X, dict(built.options), built.encoder
            labels, scale_labels = list(built.names), built.scale_names or None
            notes = list(built.notes)
            errors.enter_context(built.rows_as_given())
            if hasattr(y, "__dask_graph__") and y.shape[1:] == (2,):
                y = y[:, 0], y[:, 1]
        elif isinstance(options.get("scale"), str):
            raise ValueError("scale can be a formula only if the model is one. Give a design.")
        elif "markers" in options or "rounded_to" in options:
            raise TypeError(
                "markers and rounded_to need a formula. For arrays, use Censored.parse."
            )
        else:
            labels, scale_labels = column_labels(X), column_labels(options.get("scale"))
        if isinstance(y, Censored):
            notes += [note for note in y.notes if note not in notes]
        known = (*_OPTIONS, "missing", *(["by"] if function == "fit_many" else []))
        for name in options:
            if name not in known:
                raise TypeError(f"{function} has no option {name!r}. It takes: {', '.join(known)}.")
        if options.get("missing", "raise") not in ("raise", "drop"):
            raise ValueError(f'missing must be "raise" or "drop", not {options["missing"]!r}.')
        how = _cov_type(options), checked_threads(options.get("threads"))
        return cls(found, y, X, options, labels, scale_labels, *how, notes, encoder, errors)

    @property
    def labelled(self) -> bool:
        return self.labels is not None

    @property
    def distributed(self) -> bool:
        if "dask" not in sys.modules:
            return False
        arrays = (*(self.y if isinstance(self.y, tuple) else [self.y]), self.X)
        return any(hasattr(array, "__dask_graph__") for array in (*arrays, *self.options.values()))

    def inputs(self) -> Inputs:
        check_alignment({"y": self.y, "X": self.X, **self.options, **window_ends(self.options)})
        inputs = Inputs.read(self.family, self.y, self.X, self.options)
        scale = inputs.scale
        if scale is not None and scale.shape[1] == 1 and scale.min() == scale.max() == 1:
            inputs.scale = None
        if drops(self.options):
            inputs = self._without_gaps(inputs)
        inputs.check_columns()
        if inputs.matrix is not None:
            check_codes(inputs.matrix)
        return inputs

    def _without_gaps(self, inputs: Inputs) -> Inputs:
        kept, by = inputs.complete_rows(), self.options.get("by")
        if by is not None:
            keys, codes = label_codes(by, "by", len(kept), gaps=True)
            kept &= codes >= 0
        if not kept.any():
            raise ValueError(ALL_MISSING)
        if not kept.all():
            if by is not None:
                import pandas as pd

                levels = pd.Index(keys, tupleize_cols=False)  # in the order they had
                self.options["by"] = pd.Categorical.from_codes(codes[kept], levels)
            self._note_dropped(int((~kept).sum()))
            positions = self.kept = np.flatnonzero(kept)
            inputs = inputs.take(positions)
            self.errors.enter_context(renumbered(lambda row, response: (positions[row], response)))
        if count := inputs.drop_own_gaps():
            self.notes.append(f"Rows dropped from single fits for missing values: {count:,}.")
        return inputs

    def local_data(self) -> tuple[Data, list[str]]:
        inputs = self.inputs()
        if len(inputs.shape) > 1:
            raise ValueError(f"The data have shape {inputs.shape}. Only fit_many takes a batch.")
        self.y = inputs.y
        data = LocalData(owning_small_arrays(inputs).model(self.threads), threads=self.threads)
        return data, self._checked_names(data, inputs.check_designs)

    def row_labels(self) -> Any:
        if not hasattr(self.X, "iloc"):
            return self.kept
        return self.X.index if self.kept is None else self.X.index[self.kept]

    def dask_data(self) -> tuple[Any, list[str]]:
        from .distributed.arrays import DaskData

        data = DaskData(self.family, self.y, self.X, self.options)
        self._note_dropped(data.dropped)
        return data, self._checked_names(data, data.check_designs)

    def batch(self) -> tuple[np.ndarray, Batch]:
        inputs = self.inputs()
        by, shape = self.options.get("by"), inputs.shape
        if (by is None) == (len(shape) == 1):
            raise ValueError(
                "fit_many needs either by=groups, or a batch of responses such as a Censored of "
                "shape (fits, n), and not both. For a single response, use fit."
            )
        if by is None:
            return np.arange(shape[0]), SharedDesign(inputs)
        keys, counts, order = group_rows(by, shape[0], self.threads)
        return keys, Groups(inputs, counts, order)

    def _note_dropped(self, count: int) -> None:
        if count:
            self.notes.append(f"Rows dropped for missing values: {count:,}.")

    def _checked_names(self, data: Data, check_designs: Callable[[list[str]], None]) -> list[str]:
        names = self.names(data.shape[0], data.ones)
        if not in_range(data.summary):
            check_designs(names)
        return names

    def names(self, p: int, ones: list[bool]) -> list[str]:
        return coefficient_names(self.family, p, ones, self.labels, self.scale_labels)

    def log_prior(self, names: list[str], p: int, ones: list[bool]) -> LogPrior | None:
        if self.options.get("prior") is None:
            return None
        from .priors import resolve

        return resolve(self.options["prior"], names, p, self.family, ones)


def _cov_type(options: dict[str, Any]) -> str:
    cov = options.get("cov")
    if cov not in (None, "observed", "robust"):
        raise ValueError(f'cov must be "observed" or "robust", not {cov!r}.')
    for name, implied in (("cluster", "cluster"), ("sampling_weights", "robust")):
        if options.get(name) is not None:
            if cov == "observed":
                raise ValueError(f'{name} needs a robust covariance: remove cov="observed".')
            return implied
    return cov or "observed"
