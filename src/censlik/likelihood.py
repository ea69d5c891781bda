"""Log-likelihoods and their derivatives, one value a row."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Floats
from ._kernels import Evaluator, Prepared, evaluate_rows
from ._labels import check_alignment
from ._outputs import Derivatives
from ._rows import SIZE_KEYWORDS, ends_of, rows_of
from ._threads import checked_threads
from .families import FAMILIES, Family, FamilyName, Link, find_family
from .response import Censored, Truncation


class Likelihood(Evaluator):
    """Observations checked once, with all that does not depend on the parameters kept.

    Later changes to the caller's arrays have no effect. Evaluate it with
    ``loglik(eta, log_scale)`` and ``derivatives(eta, log_scale, order)``.

    Parameters
    ----------
    family : str
        "binomial", "poisson", "negative_binomial", "normal" or "lognormal".
    y : Censored or array_like
        Intervals, a 1-D array of exact values, or a (Z, N, censored) matrix.
    link : {"logit", "probit", "cloglog"}, optional
        For the binomial; the other families have one link each.
    trials, exposure, replicates : array_like, optional
        N: for the binomial, for the other counts, and for normal means of several values.
    truncation : (lower, upper), optional
        Conditions each row on lying in this closed window. None is an open end.
    threads : int, optional
        By default, the CPUs that the process may use.

    Examples
    --------
    >>> likelihood = cl.Likelihood("poisson", cl.Censored([1, 12], [9, 12]))
    >>> likelihood.loglik(np.log(10)).round(4)
    array([-0.7811, -2.3562])
    """

    __slots__ = ("__weakref__", "family")

    def __init__(
        self,
        family: FamilyName,
        y: Censored | ArrayLike,
        *,
        link: Link | None = None,
        trials: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        replicates: ArrayLike | None = None,
        truncation: Truncation | None = None,
        threads: int | None = None,
    ) -> None:
        self.family = find_family(family, link)
        self.threads = checked_threads(threads)
        rows = rows_of(self.family, y, trials, exposure, replicates, truncation)
        _check_labels(y, trials, exposure, replicates, truncation)
        self._prepared = rows.prepare(threads)

    def take(self, rows: slice | ArrayLike) -> Likelihood:
        """The likelihood of some of the rows.

        Parameters
        ----------
        rows : slice or array_like
            A slice, a mask or positions.

        Returns
        -------
        Likelihood

        Examples
        --------
        >>> cl.Likelihood("poisson", [4, 0, 7]).take([2, 0]).lower
        array([7., 4.])
        """
        columns = self._prepared.columns
        if not isinstance(rows, slice):
            rows = np.ravel(rows) if np.size(rows) else slice(0)
        if isinstance(rows, slice) or rows.dtype == bool:
            picked = columns[:, rows]
        else:
            picked = columns.take(rows, axis=1)
        return _around(self._prepared.with_columns(picked), self.threads)

    def __reduce__(self) -> tuple[object, ...]:
        """By the rows, since the prepared columns may change from one version to the next."""
        rows = self.family.code, self.lower, self.upper, self.size, self.window
        return _restored, (*rows, self.threads, type(self)), getattr(self, "__dict__", None)

    @property
    def n(self) -> int:
        """The number of rows."""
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
        column: Floats = self._prepared.columns[index]
        column.flags.writeable = False
        return column

    def __len__(self) -> int:
        return self.n

    def __repr__(self) -> str:
        return f"<Likelihood: {self.family.name} ({self.family.link}), {self.n} rows>"


def likelihood_of(
    family: Family,
    y: Censored | Floats,
    size: Floats | None,
    truncation: Truncation | None,
    threads: int | None = None,
    kind: type[Likelihood] = Likelihood,
) -> Likelihood:
    """For callers that hold N under no keyword."""
    trials, exposure, replicates = (
        size if keyword == family.size_keyword else None for keyword in SIZE_KEYWORDS
    )
    rows = rows_of(family, y, trials, exposure, replicates, truncation)
    return _around(rows.prepare(threads), threads, kind)


def _around(
    prepared: Prepared, threads: int | None, kind: type[Likelihood] = Likelihood
) -> Likelihood:
    likelihood = kind.__new__(kind)
    likelihood.family = FAMILIES[prepared.family]
    likelihood.threads, likelihood._prepared = threads, prepared
    return likelihood


def _restored(
    code: int,
    lower: Floats,
    upper: Floats,
    size: Floats | None,
    window: tuple[Floats, Floats] | None,
    threads: int | None = None,
    kind: type[Likelihood] = Likelihood,
) -> Likelihood:
    """Pickles name this function, so it keeps its place and its arguments."""
    family = FAMILIES[code]
    if family.logged:
        lower, upper = np.exp(lower), np.exp(upper)
        window = window and (np.exp(window[0]), np.exp(window[1]))
    return likelihood_of(family, Censored(lower, upper), size, window, threads, kind)


def _check_labels(
    y: object,
    trials: object,
    exposure: object,
    replicates: object,
    truncation: object,
    *eta: object,
) -> None:
    options = {"y": y, "trials": trials, "exposure": exposure, "replicates": replicates}
    if truncation is not None:
        options["truncation's lower end"], options["truncation's upper end"] = ends_of(truncation)
    check_alignment(options | dict(zip(("eta", "log_scale"), eta, strict=False)))


def loglik(
    family: FamilyName,
    y: Censored | ArrayLike,
    eta: ArrayLike,
    log_scale: ArrayLike | None = None,
    *,
    link: Link | None = None,
    trials: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    replicates: ArrayLike | None = None,
    truncation: Truncation | None = None,
    threads: int | None = None,
    out: Floats | Derivatives | None = None,
) -> Floats:
    """Each row's log-likelihood, checked and evaluated in one pass.

    Parameters
    ----------
    family, y, link, trials, exposure, replicates, truncation, threads
        As for `Likelihood`.
    eta : array_like
        The linear predictor: a number, or an array whose last axis runs over the rows.
    log_scale : array_like, optional
        Log sigma or log alpha, for the families that have one.
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> cl.loglik("normal", cl.Censored.left([0, 1], [True, False]), 0.0, 0.0).round(4)
    array([-0.6931, -1.4189])
    """
    return derivatives(
        family,
        y,
        eta,
        log_scale,
        0,
        link=link,
        trials=trials,
        exposure=exposure,
        replicates=replicates,
        truncation=truncation,
        threads=threads,
        out=out,
    ).loglik


def derivatives(
    family: FamilyName,
    y: Censored | ArrayLike,
    eta: ArrayLike,
    log_scale: ArrayLike | None = None,
    order: int = 2,
    *,
    link: Link | None = None,
    trials: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    replicates: ArrayLike | None = None,
    truncation: Truncation | None = None,
    threads: int | None = None,
    out: Floats | Derivatives | None = None,
) -> Derivatives:
    """Each row's log-likelihood and its derivatives, checked and evaluated in one pass.

    Parameters
    ----------
    family, y, eta, log_scale, link, trials, exposure, replicates, truncation, threads
        As for `loglik`.
    order : {0, 1, 2}, default 2
        The highest derivatives wanted.
    out : Derivatives, optional
        An earlier result, to be filled again.

    Returns
    -------
    Derivatives

    Examples
    --------
    >>> cl.derivatives("poisson", [3, 0], 0.0).d_eta
    array([ 2., -1.])
    """
    rows = rows_of(find_family(family, link), y, trials, exposure, replicates, truncation)
    if type(y) is not np.ndarray or type(eta) is not np.ndarray:
        _check_labels(y, trials, exposure, replicates, truncation, eta, log_scale)
    return evaluate_rows(rows, eta, log_scale, order, out, threads)
