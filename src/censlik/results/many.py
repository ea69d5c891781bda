"""The result of a batch of fits."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import compress
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property
from ..fitting.inference import check_level
from ..fitting.optimum import Status, succeeded
from ..response import Truncation as Ends
from ..saved.state import reduced, refuse_old_pickle
from ..wording import listing
from .estimates import check_choice, estimate_frame
from .fit import Fit
from .hypotheses import Contrasts, Hypotheses, read_contrasts, read_test, texts_of
from .inference import check_testable, coefficient_spread, exponentiated, ratio_name
from .predict import predict_each
from .predictor import Effects
from .quantity import Kind
from .record import Record
from .rows import NewRows, row_options
from .separated import contrast_table, test_table

if TYPE_CHECKING:
    import pandas as pd

Method = Literal["t", "wald"]

_LABELS = np.array([status.label for status in Status], dtype=object)


class ManyFits:
    """What `fit_many` returns. Arrays have a first axis that runs over `keys`.

    ``fits[key]`` is that fit, as a `Fit`, and iterating gives the keys. A failed fit has NaNs,
    and a status to say why. So has a coefficient for a level that a group of rows lacks.

    Attributes
    ----------
    keys : ndarray
        The groups' sorted labels, or the responses' labels or positions.
    names : list of str
        The coefficients.
    params, se, pvalues : ndarray, (fits, coefficients)
    cov : ndarray, (fits, coefficients, coefficients)
    loglik, nobs, iterations, status, ok : ndarray, (fits,)
    notes : list of str

    Examples
    --------
    >>> fits = cl.fit_many([3, 5, 10, 14], family="poisson", by=["a", "a", "b", "b"])
    >>> np.exp(fits.params[:, 0]).round(6)
    array([ 4., 12.])
    >>> fits["b"].nobs
    2
    """

    def __init__(
        self, records: list[Record], positions: list[Indices], keys: pd.Index | Indices
    ) -> None:
        """Fits that have the same coefficients share a record, and have `positions` among keys."""
        self._records, self._positions, self._keys = records, positions, keys
        self.family, self.keys = records[0].family, np.asarray(keys)
        means = (name for record in records for name in record.names[: record.p])
        scales = (name for record in records for name in record.names[record.p :])
        self.names = list(dict.fromkeys([*means, *scales]))

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self)

    __setstate__ = refuse_old_pickle

    def save(self, path: str | os.PathLike[str], rows: bool = False) -> None:
        """Write the fits to one file, which `censlik.load` opens without running any code.

        Parameters
        ----------
        path : str or path
        rows : bool, default False
            Store the fitted rows too, for residuals and for tests of wholly censored groups.
            Without them the file holds no response, covariate or row label.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> fits = cl.fit_many([3, 5], family="poisson", by=["a", "b"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fits.save(path := pathlib.Path(folder, "rate.censlik"))
        ...     cl.load(path).names
        ['Intercept']
        """
        from ..saved.archive import save

        save(self, path, rows)

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._index)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._index

    def __getitem__(self, key: Hashable) -> Fit:
        """The fit with this key. If it failed, this raises its `FitError`."""
        if not isinstance(key, Hashable) or key not in self._index:
            shown = listing(map(repr, self._index[:8]), total=len(self))
            raise KeyError(f"There is no fit {key!r}. The keys are: {shown}.")
        place = self._index.get_loc(key)
        if not isinstance(place, int | np.integer):
            raise KeyError(f"Several fits have the key {key!r}. Give each a label of its own.")
        record, fit = self._locate(int(place))
        if not self.ok[place]:
            error = record.error(fit)
            if self._codes[place] == Status.SEPARATION:
                error.args = (f"{error} The batch's contrast() and test() answer without that.",)
            raise error
        return Fit(record.take(fit))

    def __repr__(self) -> str:
        counts = np.bincount(self._codes, minlength=len(Status))
        ends = ", ".join(f"{n:,} {label}" for label, n in zip(_LABELS, counts, strict=True) if n)
        return f"<ManyFits: {self.family.name}, {len(self.names)} coefficients; {ends}>"

    @cached_property
    def notes(self) -> list[str]:
        notes = (note for record in self._records for note in record.notes)
        return [*dict.fromkeys(notes), *self._reference_notes(self.names)]

    @cached_property
    def params(self) -> Floats:
        return self._gathered(lambda record: record.optimum.params, 1)

    @cached_property
    def se(self) -> Floats:
        return self._gathered(lambda record: record.optimum.inference.se, 1)

    @cached_property
    def cov(self) -> Floats:
        return self._gathered(lambda record: record.optimum.inference.cov, 2)

    @cached_property
    def pvalues(self) -> Floats:
        """Two-sided, against 0, and not adjusted for the number of fits."""
        return self._gathered(
            lambda record: record.optimum.inference.coefficients.p_value(record.optimum.params), 1
        )

    @cached_property
    def loglik(self) -> Floats:
        return self._gathered(lambda record: record.optimum.loglik)

    @cached_property
    def nobs(self) -> Floats:
        return self._gathered(lambda record: record.optimum.nobs)

    @cached_property
    def iterations(self) -> Indices:
        return self._gathered(lambda record: record.optimum.iterations)

    @cached_property
    def status(self) -> np.ndarray:
        """For each fit the `status` that `fit` gives it, or the cause of its failure."""
        return _LABELS[self._codes]

    @cached_property
    def ok(self) -> Flags:
        """Which fits have estimates."""
        return succeeded(self._codes)

    def failures(self) -> dict[Hashable, str]:
        """By key, what `fit` would have said of each fit that failed."""
        failed = np.flatnonzero(~self.ok)
        keys = self.keys[failed]
        plain = list(keys) if keys.dtype.kind in "mM" else keys.tolist()  # not as nanoseconds
        errors = (record.error(fit) for record, fit in map(self._locate, failed.tolist()))
        return dict(zip(plain, map(str, errors), strict=True))

    def conf_int(self, level: float = 0.95, method: Method = "t") -> Floats:
        """(fits, coefficients, 2), as `Fit.conf_int`.

        Examples
        --------
        >>> cl.fit_many([3, 5, 10, 14], family="poisson", by=[1, 1, 2, 2]).conf_int().shape
        (2, 1, 2)
        """
        check_choice("method", method, ("t", "wald"))

        def ends(record: Record) -> Floats:
            spread = coefficient_spread(record.optimum.inference, method)
            return np.stack(spread.interval(record.optimum.params, level), axis=-1)

        return self._gathered(ends, 1)

    def to_frame(self, level: float = 0.95, method: Method = "t") -> pd.DataFrame:
        """A row for each coefficient of each fit.

        Returns
        -------
        DataFrame
            Of key, term, estimate, se, lower, upper, loglik, nobs, status and p_value.
        """
        return self._long_frame(level, method, ratios=False)

    def ratios(self, level: float = 0.95, method: Method = "t") -> pd.DataFrame:
        """As `to_frame` for the exponentials of the mean's coefficients, such as fold changes."""
        ratio_name(self.family)
        return self._long_frame(level, method, ratios=True)

    def contrast(self, contrasts: Contrasts, level: float = 0.95) -> pd.DataFrame:
        """A linear combination of each fit's coefficients, with its false-discovery rate.

        A fit with a wholly censored group has no maximum, but has any contrast that its other
        groups determine. A contrast with that group is infinite, and has one finite end.

        Parameters
        ----------
        contrasts : str, list of str, dict or array_like
            As for `Fit.contrast`.
        level : float

        Returns
        -------
        DataFrame
            Of estimate, se, lower, upper, p_value and q_value, indexed by key; for several
            contrasts, by key and contrast. Each contrast's q-values are Benjamini and Hochberg's,
            over the fits that have a p-value.

        Examples
        --------
        >>> y = cl.Censored.left([[4, 5, 7, 9], [2, 2, 7, 9]], [[0, 0, 0, 0], [1, 1, 0, 0]])
        >>> fits = cl.fit_many(y, [[1, 0], [1, 0], [1, 1], [1, 1]], family="normal")
        >>> fits.contrast("x1")["estimate"].round(6).tolist()
        [3.5, inf]
        """
        import pandas as pd

        check_level(level)
        wanted = read_contrasts(contrasts, self.names)
        used = compress(self.names, np.any(wanted.matrix, axis=0).tolist())
        for note in self._reference_notes(used):
            warnings.warn(note, stacklevel=2)
        table = np.full((6, len(self), len(wanted.labels)), np.nan)
        for record, positions in self._parts():
            own, rows = self._restricted(wanted, record)
            if len(rows):
                table[:5, positions[:, None], rows] = contrast_table(record, own, level)
        table[5] = np.column_stack([*map(q_values, table[4].T)])
        if len(wanted.labels) == 1:
            return estimate_frame(table[..., 0], self._index)
        codes = np.divmod(np.arange(table[0].size), len(wanted.labels))
        pairs = self._index.to_flat_index()[codes[0]], pd.Index(wanted.labels)[codes[1]]
        index = pd.MultiIndex.from_arrays(pairs, names=[self._index.name, "contrast"])
        return estimate_frame(table.reshape(6, -1), index)

    def test(self, contrasts: Contrasts) -> pd.DataFrame:
        """Each fit's test of a term, or of several contrasts together, as `Fit.test`.

        A fit with a wholly censored group is tested by its likelihood ratio.

        Returns
        -------
        DataFrame
            Of statistic, df, df_denominator, p_value and q_value, indexed by key.

        Examples
        --------
        >>> y = cl.Censored.left([[4, 5, 7, 9], [2, 2, 7, 9]], [[0, 0, 0, 0], [1, 1, 0, 0]])
        >>> fits = cl.fit_many(y, [[1, 0], [1, 0], [1, 1], [1, 1]], family="normal")
        >>> fits.test("x1")["p_value"].notna().all()
        np.True_
        """
        import pandas as pd

        if not texts_of(contrasts):  # label the weights, since each record has its own coefficients
            weights = pd.DataFrame(read_contrasts(contrasts, self.names).matrix, None, self.names)
            contrasts = weights.loc[:, weights.any()]
        table, unknown = np.full((5, len(self)), np.nan), []
        for record, positions in self._parts():
            try:
                wanted = read_test(contrasts, record.names, record.formula)
                check_testable(record.optimum.inference, wanted)
            except ValueError as error:  # some groups may lack a level, or enough clusters
                unknown.append(error)
            else:
                table[:4, positions] = test_table(record, wanted)
        if len(unknown) == len(self._records):
            raise unknown[0]
        table[4] = q_values(table[3])
        columns = ["statistic", "df", "df_denominator", "p_value", "q_value"]
        return pd.DataFrame(table.T, self._index, columns)

    def predict(
        self,
        new: NewRows = None,
        kind: Kind = "latent_mean",
        *,
        effects: Effects = "fitted",
        limits: Ends | None = None,
        hidden: Ends | None = None,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        replicates: ArrayLike | None = None,
        truncation: Ends | None = None,
        scale: NewRows = None,
        groups: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Every fit's predictions for the same rows. ``fits[key].predict`` adds intervals.

        Parameters
        ----------
        new : table or design, optional
            By default, the rows that a batch of responses shares.
        kind, effects, limits, hidden
            As for `Fit.predict`.
        offset, trials, exposure, replicates, truncation, scale, groups
            Likewise.

        Returns
        -------
        DataFrame
            With a row for each key, and a column for each row of `new`. It has NaN where a fit
            failed, or lacks the row's level of a factor or a random term.

        Examples
        --------
        >>> fits = cl.fit_many([3, 5, 10, 14], family="poisson", by=["a", "a", "b", "b"])
        >>> fits.predict([[1]])[0].round(6).tolist()
        [4.0, 12.0]
        """
        options = row_options(locals())
        import pandas as pd

        values, labels = predict_each(self._records, new, kind, effects, options)
        values = values[np.concatenate(self._positions).argsort()]
        return pd.DataFrame(values, self._index, labels.of_rows(), copy=False)

    def _parts(self) -> Iterator[tuple[Record, Indices]]:
        return zip(self._records, self._positions, strict=True)

    @cached_property
    def _index(self) -> pd.Index:
        import pandas as pd

        index = self._keys if isinstance(self._keys, pd.Index) else pd.Index(self._keys)
        return index.rename("key") if index.names == [None] else index

    @cached_property
    def _codes(self) -> Indices:
        return self._gathered(lambda record: record.optimum.status)

    @cached_property
    def _places(self) -> Indices:
        """For each key, its record and its place in that."""
        places = np.empty((len(self), 2), np.int64)
        for i, positions in enumerate(self._positions):
            places[positions, 0], places[positions, 1] = i, np.arange(len(positions))
        return places

    @cached_property
    def _column_of(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.names)}

    def _locate(self, place: int) -> tuple[Record, int]:
        record, fit = self._places[place].tolist()
        return self._records[record], fit

    def _columns(self, record: Record) -> Indices:
        return np.array([self._column_of[name] for name in record.names])

    def _gathered(self, values_of: Callable[[Record], np.ndarray], named: int = 0) -> np.ndarray:
        """In the order of the keys. The `named` axes have NaN for a coefficient that one lacks."""
        parts = [*map(values_of, self._records)]
        if len(parts) == 1:
            return parts[0].copy()  # the user may write to it
        shape = (len(self), *[len(self.names)] * named, *parts[0].shape[1 + named :])
        whole = np.full(shape, np.nan) if named else np.empty(shape, parts[0].dtype)
        for (record, positions), part in zip(self._parts(), parts, strict=True):
            whole[np.ix_(positions, *[self._columns(record)] * named)] = part
        return whole

    def _restricted(self, wanted: Hypotheses, record: Record) -> tuple[Hypotheses, Indices]:
        """Those that need no coefficient which this record lacks, and their positions."""
        own = wanted.matrix[:, self._columns(record)]
        rows = np.flatnonzero((own != 0).sum(axis=1) == (wanted.matrix != 0).sum(axis=1))
        return Hypotheses(own[rows], wanted.values[rows], rows.tolist()), rows

    def _reference_notes(self, names: Iterable[str]) -> list[str]:
        """A group that lacks a factor's reference level measures from another, under one name."""
        found: dict[str, set[str]] = {name: set() for name in names}
        for record in self._records:
            references = _references(record)
            for name in found.keys() & record.names:
                found[name].add(":".join(level for start, level in references if start in name))
        if not (mixed := [name for name in found if len(found[name]) > 1]):
            return []
        levels = sorted(set[str]().union(*(found[name] for name in mixed)))
        return [
            f"{listing(mixed)} {'is' if len(mixed) == 1 else 'are'} measured from different levels "
            f"in different fits ({listing(levels)}), since some groups lack the reference. Name "
            "one that they all have, as in C(g, Treatment('b')), or leave those groups out."
        ]

    def _long_frame(self, level: float, method: Method, ratios: bool) -> pd.DataFrame:
        import pandas as pd

        check_choice("method", method, ("t", "wald"))
        tables, places, terms = [], [], []
        for record, positions in self._parts():
            spread = coefficient_spread(record.optimum.inference, method)
            size = record.p if ratios else len(record.names)
            tables.append(spread.table(record.optimum.params, level)[..., :size].reshape(5, -1))
            places.append(positions.repeat(size))
            terms.append(np.tile(np.array(record.names[:size], dtype=object), len(record)))
        order = np.concatenate(places).argsort(kind="stable")
        table, place = np.hstack(tables)[:, order], np.concatenate(places)[order]
        *estimates, p_value = exponentiated(table) if ratios else table
        return pd.DataFrame(
            {
                "key": self.keys[place],
                "term": np.concatenate(terms)[order],
                **dict(zip(("estimate", "se", "lower", "upper"), estimates, strict=True)),
                **{name: getattr(self, name)[place] for name in ("loglik", "nobs", "status")},
                "p_value": p_value,
            }
        )


def _references(record: Record) -> list[tuple[str, str]]:
    """For each factor, how its coefficients' names begin and the level that they measure from."""
    factors = record.formula.expressions.values() if record.formula else ()
    names = "\n".join(record.names)
    return [
        (start, str(level))
        for factor in factors
        if (start := f"{factor.text}[T.") in names
        for level in factor.levels or ()
        if f"{start}{level}]" not in names
    ]


def q_values(p_values: Floats) -> Floats:
    """Benjamini and Hochberg's, over the tests that have a p-value.

    SciPy has them too, but importing scipy.stats takes longer than thousands of fits.
    """
    tested = np.flatnonzero(~np.isnan(p_values))
    descending, q = tested[np.argsort(-p_values[tested])], np.full(len(p_values), np.nan)
    rates = p_values[descending] * len(tested) / np.arange(len(tested), 0, -1)
    q[descending] = np.minimum.accumulate(rates)
    return q
