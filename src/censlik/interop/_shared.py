"""What the adapters have in common: their hosts' absence, shapes, and which output is which."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .._arrays import Floats, as_floats
from .._kernels import Prepared, evaluate_batch
from .._outputs import OUTPUTS
from .._parameters import shape_error
from ..likelihood import Likelihood

T = TypeVar("T")

# SLOPES[parameter][output] is the output that is its derivative, by position in `Derivatives`.
SLOPES = ({0: 1, 1: 2, 3: 4}, {0: 3, 1: 4, 3: 5})
NO_THIRD_DERIVATIVE = "censlik has first and second derivatives of a log-likelihood, but no third."


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a host's failed import into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This adapter needs the optional extra '{extra}' ({error}). "
            f"Install it with: pip install 'censlik[{extra}]'",
            name=error.name,
        ) from error


# (family, sized, truncated, threads, columns). Numba is slow to take a named tuple as an argument.
Packed = tuple[int, int, int, int, Floats]
Header = tuple[int, int, int, int]  # all but the columns


def pack(likelihood: Likelihood) -> Packed:
    """Turn a likelihood into numbers and an array, which compiled code can take. Copies nothing.

    Examples
    --------
    >>> rows = pack(cl.Likelihood("poisson", [3, 0, 7]))
    """
    prepared, threads = checked(likelihood)._prepared, min(int(likelihood.threads or 0), 1024)
    sized, truncated = int(prepared.sized), int(prepared.truncated)
    return likelihood.family.code, sized, truncated, threads, prepared.columns


def checked(likelihood: object) -> Likelihood:
    if not isinstance(likelihood, Likelihood):
        raise TypeError(
            f"Expected a censlik.Likelihood, not {type(likelihood).__name__}. "
            "Make one with Likelihood(family, y), once, outside the host's compiled function."
        )
    return likelihood


def outputs_of(order: int, parameters: int) -> tuple[int, ...]:
    """The positions in `Derivatives` that exist, with eta alone (1) or log_scale too (2)."""
    return OUTPUTS[order, parameters == 2]


def parameters_of(likelihood: Likelihood, eta: T, log_scale: T | None) -> tuple[T, ...]:
    """``(eta,)`` or ``(eta, log_scale)``, whichever the family takes."""
    family = checked(likelihood).family
    if (family.scale_name is None) != (log_scale is None):
        raise family.log_scale_error()
    if eta is None:
        raise ValueError("eta must be a number or an array, not None.")
    return (eta,) if log_scale is None else (eta, log_scale)


def as_array(values: object) -> np.ndarray:
    """A parameter that is not one of the host's own arrays, as float32 if it is, else float64."""
    if type(values) is np.ndarray and values.dtype == np.float32 and values.flags.aligned:
        return values
    return as_floats(values, "Each of eta and log_scale", "Convert it first.")


def result_shape(n: int, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the log-likelihoods, from those of eta and log_scale."""
    plain = (), (n,)
    if shapes[0] in plain and shapes[-1] in plain:
        return (n,)
    for name, shape in zip(("eta", "log_scale"), shapes, strict=False):
        # A last axis of 1 is one value a draw, unless it might be a column of one value a row.
        if shape and shape[-1] != n and (shape[-1] != 1 or shape[-2:-1] == (n,)):
            raise shape_error(name, shape, n)
    try:
        return np.broadcast_shapes((n,), *shapes)
    except ValueError:
        eta, log_scale = map(tuple, shapes)
        raise ValueError(f"eta {eta} and log_scale {log_scale} differ in shape.") from None


def weighted_mean(values: Floats, weights: np.ndarray | None) -> float:
    """A row of no weight counts for nothing, even if it is impossible."""
    if weights is not None:
        values = np.where(weights == 0, 0, values)
    return float(np.average(values, weights=weights))


def evaluate(
    rows: Packed,
    parameters: Sequence[np.ndarray],
    wanted: tuple[int, ...],
    dtype: DTypeLike,
) -> list[np.ndarray]:
    """The wanted outputs as `dtype`. The parameters are all float32 or all float64."""
    family, sized, truncated, threads, columns = rows
    prepared = Prepared(family, bool(sized), bool(truncated), columns)
    n = prepared.n
    shape: tuple[int, ...] = (n,)
    if parameters[0].ndim > 1 or parameters[-1].ndim > 1:
        shape = np.broadcast_shapes(shape, *(p.shape for p in parameters))
    if len(shape) > 2 and n:
        parameters = [np.broadcast_to(p, shape).reshape(-1, n) for p in parameters]
    out = {j: np.empty(shape, dtype) for j in wanted}
    log_scale = parameters[1] if len(parameters) == 2 else None
    evaluate_batch(prepared, parameters[0], log_scale, tuple(map(out.get, range(6))), threads)
    return [*out.values()]
