"""`fit` and `fit_many`, as users and their editors see them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, ParamSpec, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from ._arrays import Shaped
from ._call import Call
from ._stages import fit_batch, fit_one
from .families import FamilyName, Link
from .response import Censored, Markers
from .results.fit import Fit
from .results.many import ManyFits

if TYPE_CHECKING:
    from .priors import Prior

P = ParamSpec("P")
R = TypeVar("R")


Table: TypeAlias = "Shaped | Mapping[str, object]"
Column: TypeAlias = "ArrayLike | Shaped | str"
Labels: TypeAlias = "Column | Sequence[object]"
Response: TypeAlias = "str | Censored | ArrayLike | Shaped | Sequence[Censored | Shaped]"

_ADVICE = {
    "weights": "weights is ambiguous. Give freq_weights for repeated rows, sampling_weights for a "
    "survey's, or replicates for normal means of several values.",
    "by": "fit makes one fit of all the rows. For one for each group, call fit_many with by.",
}


def _explaining_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Answer a mistyped keyword with the one that was meant."""
    code = function.__code__
    known = dict.fromkeys(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])

    @functools.wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> R:
        for name in keywords:
            if name not in known:
                if name in _ADVICE:
                    raise TypeError(_ADVICE[name])
                from difflib import get_close_matches

                close = get_close_matches(name, known, 1)
                advice = f"Did you mean {close[0]}?" if close else f"It takes: {', '.join(known)}."
                raise TypeError(f"{function.__name__} has no option {name!r}. {advice}")
        return function(*args, **keywords)

    return checked


@_explaining_keywords
def fit(
    y: Response,
    X: ArrayLike | Table | None = None,
    *,
    family: FamilyName,
    data: Table | None = None,
    link: Link | None = None,
    trials: Column | None = None,
    exposure: Column | None = None,
    replicates: Column | None = None,
    offset: Column | None = None,
    truncation: tuple[Column | None, Column | None] | None = None,
    scale: Column | None = None,
    freq_weights: Column | None = None,
    sampling_weights: Column | None = None,
    cov: Literal["observed", "robust"] | None = None,
    cluster: Labels | None = None,
    strata: Labels | None = None,
    groups: Labels | None = None,
    graph: object = None,
    unmatched: Literal["raise", "island"] = "raise",
    prior: Prior | Mapping[str, Prior | None] | None = None,
    markers: Markers | None = None,
    marker_column: str | None = None,
    rounded_to: float | None = None,
    totals: Literal["raise", "drop", "keep"] = "raise",
    missing: Literal["raise", "drop"] = "raise",
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a censored regression by maximum likelihood.

    With a formula, any option that has a value for each row may name a column.

    Parameters
    ----------
    y : str, Censored or array_like
        A formula such as ``"Deaths ~ Poverty + (1 | State)"``; or intervals, a 1-D array of exact
        values, or a (Z, N, censored) matrix.
    X : table, array_like or str, optional
        A formula's table. Or the design, used as given, so add your own intercept; it may be
        dense, sparse or a Dask array, and None fits an intercept alone. Or a formula with no left
        side, such as ``"~ condition"``, for a `y` that is not in `data`.
    family : str
        "binomial", "poisson", "negative_binomial", "normal" or "lognormal".
    data : table, optional
        A formula's table: a pandas, polars or Dask DataFrame, or a dict of columns.
    link : {"logit", "probit", "cloglog"}, optional
        For the binomial.
    trials, exposure, replicates : array_like, optional
        N: for the binomial, for the other counts, and for normal means of several values.
    offset : array_like, optional
        Added to the linear predictor.
    truncation : (lower, upper), optional
        The window outside which rows are absent from the data. None is an open end.
    scale : array_like or str, optional
        A design, or a formula such as ``"~ group"``, for log sigma or log alpha.
    freq_weights : array_like, optional
        How many times each row was observed.
    sampling_weights : array_like, optional
        Inverse probabilities of selection. They imply a robust covariance.
    cov : {"observed", "robust"}, optional
        The inverse of the observed information, which is the default, or a sandwich.
    cluster, strata : array_like, optional
        A label for each row, for a cluster-robust covariance. Clusters are numbered within strata.
    groups : array_like, optional
        Without a formula, a label for each row, for one random intercept.
    graph : optional
        The neighbours of the areas of a ``spatial()`` term: anything that `read_graph` takes.
    unmatched : {"raise", "island"}, default "raise"
        What to do with an area that is not in the graph.
    prior : Prior or dict, optional
        See `censlik.priors`. The estimate is then the posterior mode.
    markers : dict, optional
        From a marker's text to its ``(lower, upper)`` range, whose ends may name columns; to None
        if the value is missing; or to ``"exact"`` for a flag that leaves the value as it is.
    marker_column : str, optional
        The column that holds the markers, if the response's does not.
    rounded_to : float, optional
        Turns each published value into the range that rounds to it.
    totals : {"raise", "drop", "keep"}, default "raise"
        What to do with rows that sum other rows.
    missing : {"raise", "drop"}, default "raise"
        What to do with rows that lack a covariate or an option.
    threads : int, optional
        By default, the CPUs that the process may use. It changes no bit of the result.
    progress : bool, optional
        Shows or hides progress, which by default appears on a terminal in long runs of
        `fit_many`, or of a fit with random effects.

    Returns
    -------
    Fit

    Raises
    ------
    DataError
        If the data cannot be used as they are.
    FitError
        If the likelihood has no strict maximum.

    Examples
    --------
    >>> table = {"deaths": ["12", "Suppressed", "15", "Suppressed"], "x": [1, 0, 1, 0]}
    >>> fit = cl.fit("deaths ~ x", table, family="poisson", markers={"Suppressed": (1, 9)})
    >>> fit.params.round(2).to_dict()
    {'Intercept': 1.42, 'x': 1.18}
    """
    return fit_one(Call.read(locals()))


@_explaining_keywords
def fit_many(
    y: Response,
    X: ArrayLike | Table | None = None,
    *,
    family: FamilyName,
    data: Table | None = None,
    by: Labels | None = None,
    link: Link | None = None,
    trials: Column | None = None,
    exposure: Column | None = None,
    replicates: Column | None = None,
    offset: Column | None = None,
    truncation: tuple[Column | None, Column | None] | None = None,
    scale: Column | None = None,
    freq_weights: Column | None = None,
    sampling_weights: Column | None = None,
    cov: Literal["observed", "robust"] | None = None,
    cluster: Labels | None = None,
    strata: Labels | None = None,
    groups: Labels | None = None,
    graph: object = None,
    unmatched: Literal["raise", "island"] = "raise",
    prior: Prior | Mapping[str, Prior | None] | None = None,
    markers: Markers | None = None,
    marker_column: str | None = None,
    rounded_to: float | None = None,
    totals: Literal["raise", "drop", "keep"] = "raise",
    missing: Literal["raise", "drop"] = "raise",
    threads: int | None = None,
    progress: bool | None = None,
) -> ManyFits:
    """Fit one model to each group of rows, or to each of many responses.

    A fit that fails has NaNs and a status that says why, and disturbs no other. The options that
    are not listed here are those of `fit`.

    Parameters
    ----------
    y : str, Censored or array_like
        With `by`, as for `fit`. Without it, a `Censored` of shape (fits, n), a list of them, or a
        (fits, n, 3) stack of matrices. A numeric option may then have shape (fits, n) too.
    X : table, array_like or str, optional
        As for `fit`. With a formula such as ``"~ condition"``, the columns of a labelled `y` are
        matched to the index of `data`.
    by : array_like, str or list of str, optional
        A label for each row, or the names of a formula's columns.

    Returns
    -------
    ManyFits

    Examples
    --------
    >>> fits = cl.fit_many([3, 5, 0, 0], family="poisson", by=["b", "b", "a", "a"])
    >>> dict(zip(fits.keys, fits.status))
    {'a': 'separation', 'b': 'converged'}
    """
    return fit_batch(Call.read(locals()))
