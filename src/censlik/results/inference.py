"""A fit's intervals, contrasts and tests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np

from .._arrays import Floats
from ..families import Family
from ..fitting.inference import Inference, Spread
from .estimates import check_choice, estimate_frame
from .hypotheses import Contrasts, Hypotheses, read_contrasts, read_test
from .profile import profile_intervals
from .record import Record

if TYPE_CHECKING:
    import pandas as pd

Method = Literal["t", "wald", "profile"]

_RATIOS = {"logit": "odds ratio", "cloglog": "hazard ratio", "log": "rate ratio"}


class JointTest(NamedTuple):
    """A test that several contrasts are all 0.

    Attributes
    ----------
    statistic : float
        F. If `df_denominator` is infinite, ``df * statistic`` is Wald's chi-square.
    df : int
        The number of independent contrasts.
    p_value : float
    df_denominator : float

    Examples
    --------
    >>> table = pd.DataFrame({"y": [1, 2, 4, 5, 7, 9], "g": list("aabbcc")})
    >>> test = cl.fit("y ~ g", table, family="normal").test("g")
    >>> round(test.statistic, 2), test.df, round(test.df_denominator)
    (21.17, 2, 3)
    """

    statistic: float
    df: int
    p_value: float
    df_denominator: float


def coefficient_spread(inference: Inference, method: str) -> Spread:
    se = inference.se
    return Spread(se, se, np.array(np.inf)) if method == "wald" else inference.coefficients


def pvalues(record: Record) -> Floats:
    return record.inference.coefficients.p_value(record.params)


def intervals(record: Record, level: float, method: Method) -> Floats:
    """(P, 2)."""
    return coefficient_table(record, level, method)[2:4].T


def coefficient_table(record: Record, level: float, method: Method) -> Floats:
    """As `Spread.table`."""
    check_choice("method", method, get_args(Method))
    table = coefficient_spread(record.inference, method).table(record.params, level)
    if method == "profile":
        table[2:4] = profile_intervals(record, level).T
    return table


def coefficient_frame(record: Record, level: float, method: Method) -> pd.DataFrame:
    return estimate_frame(coefficient_table(record, level, method), record.names)


def ratio_frame(record: Record, level: float, method: Method) -> pd.DataFrame:
    ratio_name(record.family)
    table = exponentiated(coefficient_table(record, level, method))
    return estimate_frame(table[:, : record.p], record.names[: record.p])


def ratio_name(family: Family) -> str:
    """What the exponential of a coefficient is."""
    name = "median ratio" if family.logged else _RATIOS.get(family.link)
    if name is None:
        raise ValueError(
            f"With the {family.link} link, exp(coefficient) is not a ratio of anything. "
            "Ratios need a log, logit or cloglog link, or the lognormal family."
        )
    return name


def exponentiated(table: Floats) -> Floats:
    """A table's estimates, errors and ends on the natural scale. Any p-values stay."""
    natural = table.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        natural[:4] = np.exp(table[:4])
        natural[1] = natural[0] * table[1]
    return natural


def contrast(record: Record, contrasts: Contrasts, level: float) -> pd.DataFrame:
    found = read_contrasts(contrasts, record.names)
    spread = record.inference.spread(found.matrix)
    return estimate_frame(spread.table(found.estimates(record.params), level), found.labels)


def joint_test(record: Record, tested: Contrasts) -> JointTest:
    found, inference = read_test(tested, record.names, record.formula), record.inference
    check_testable(inference, found)
    table = inference.joint_test(found.matrix, found.estimates(record.params))
    statistic, count, df, p_value = table.tolist()
    if np.isnan(statistic):
        reason = "the data give no error for some of them"
        if inference.clusters is not None:
            reason = "a single cluster determines some of them, so they have no error"
        raise ValueError(f"These contrasts ({count:.0f}) cannot be tested: {reason}.")
    return JointTest(statistic, int(count), p_value, df)


def check_testable(inference: Inference, wanted: Hypotheses) -> None:
    """Refuse more contrasts than the clusters of any fit allow."""
    count, df = len(wanted.matrix), np.floor(inference.df.max())
    if inference.clusters is not None and count > df > 0:
        raise ValueError(
            f"These contrasts ({count}) cannot be tested: the clusters give only {df:.0f} degrees "
            "of freedom."
        )
