"""Responses of each family, censored so that a chosen share is hidden."""

from typing import Any, NamedTuple

import numpy as np

import censlik as cl

FAMILIES = ("normal", "lognormal", "poisson", "negative_binomial", "binomial")
KINDS = ("left", "right", "range", "rounded", "truncated")
TRIALS = 60


class Sample(NamedTuple):
    y: cl.Censored
    X: np.ndarray
    options: dict[str, Any]
    values: np.ndarray
    truth: np.ndarray


def simulate(
    family: str,
    shape: tuple[int, ...],
    columns: int,
    share: float,
    seed: int = 0,
    kind: str = "left",
) -> Sample:
    """`shape` is (rows,), or (fits, rows) for responses that share a design.

    Of the `KINDS`, "rounded" hides every value, and "truncated" is "left" with a window.
    """
    rng, n = np.random.default_rng(seed), shape[-1]
    X = np.column_stack([np.ones(n), rng.normal(size=(n, columns - 1))])
    first = {"binomial": -1.0, "poisson": 2.5, "negative_binomial": 2.5}.get(family, 1.0)
    truth = np.r_[first, np.full(columns - 1, 0.4 / np.sqrt(columns - 1))]
    eta, options = np.broadcast_to(X @ truth, shape), {"family": family}
    if family == "binomial":
        values, options["trials"] = rng.binomial(TRIALS, 1 / (1 + np.exp(-eta))), TRIALS
    elif family == "poisson":
        values = rng.poisson(np.exp(eta))
    elif family == "negative_binomial":
        values = rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, shape))
        truth = np.append(truth, np.log(0.5))
    else:
        values, truth = rng.normal(eta, 0.8), np.append(truth, np.log(0.8))
        values = np.exp(values) if family == "lognormal" else values
    least, limit = np.quantile(values, [share / 8, share], method="lower")
    if kind == "right":
        limit = np.quantile(values, 1 - share, method="higher")
        y = cl.Censored.right(np.minimum(values, limit), values >= limit)
    elif kind == "range":
        hidden = (least <= values) & (values <= limit)
        y = cl.Censored(np.where(hidden, least, values), np.where(hidden, limit, values))
    elif kind == "rounded":
        width, counts = (0.5, False) if family.endswith("normal") else (5, True)
        lower = values // width * width
        y = cl.Censored(lower, lower + width - counts)
    else:
        y = cl.Censored.left(np.maximum(values, limit), values <= limit)
    if kind == "truncated":
        options["truncation"] = (-np.inf, min(2 * values.max(), options.get("trials", np.inf) - 1))
    return Sample(y, X, options, values, truth)
