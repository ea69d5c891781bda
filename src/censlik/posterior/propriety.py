"""Refusing posteriors that have no finite mass.

The fit has found a strict maximum, so no flat coefficient of the mean is separated or collinear,
and for the binomial and the Poisson that is enough. With a scale, the likelihood may still level
off far from that maximum, where no numerical method would look; so those cases are reasoned out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .._arrays import Design, Flags, Floats, Indices, dense
from ..data import ModelData
from ..errors import FitError
from ..priors import Normal, Prior
from ..wording import listing

_SAMPLE_ROWS = 256
_MOST_PATTERNS = 64


def check_proper(model: ModelData, priors: Sequence[Prior | None], names: Sequence[str]) -> None:
    """For a model that has a scale."""
    p = model.shape[0]
    if model.freq_weights is not None and not model.freq_weights.all():
        model = model.take(np.flatnonzero(model.freq_weights))
    flat = np.array([prior is None for prior in priors])
    free = np.flatnonzero(flat[:p])
    if model.likelihood.family.counts:
        _check_negative_binomial(model, flat, names)
    # A normal prior outweighs any power of the scale, and Student's t only what stays bounded.
    heavy = np.array([not isinstance(prior, Normal) for prior in priors[p:]])
    for loose, unbounded in ((flat[p:], False), (heavy, True)):
        if not loose.any() or (unbounded and (loose == flat[p:]).all()):
            continue
        for rows, moved in _groups(model.scale, np.flatnonzero(loose), model.likelihood.n):
            if cause := _cause(model, rows, free, unbounded):
                where = "" if rows.all() else f" in the {rows.sum():,} rows that it sets apart"
                raise _refusal([names[p + j] for j in moved], unbounded, cause + where)
    if model.scale is not None and flat[p:].any():
        for change, moved in _unheld(model.scale, np.flatnonzero(flat[p:]), _bounded(model)):
            up, down = change > 0, change < 0
            if (not up.any() or _grows_freely(model, up, free, False)) and (
                not down.any() or _fits_exactly(model, down, False)
            ):
                cause = (
                    "too few rows with an exact value or a bounded range depend on it, so the "
                    "likelihood levels off as it runs to infinity"
                )
                raise _refusal([names[p + j] for j in moved], False, cause)


def _refusal(at_fault: list[str], heavy: bool, cause: str, other_fix: str = "") -> FitError:
    return FitError(
        f"The posterior is improper under a {'heavy-tailed' if heavy else 'flat'} prior on "
        f"{listing(at_fault)}: {cause}. Give it a {'normal' if heavy else 'proper'} prior, such as "
        f"prior={{{at_fault[0]!r}: cl.priors.Normal(0, 2)}}{other_fix}.",
        "improper_posterior",
        at_fault,
    )


def _check_negative_binomial(model: ModelData, flat: Flags, names: Sequence[str]) -> None:
    p, window = model.shape[0], model.likelihood.window
    if flat[p:].any():
        raise _refusal(
            [names[p + j] for j in np.flatnonzero(flat[p:]).tolist()],
            False,
            "as alpha runs to 0 the likelihood tends to the Poisson's, and not to 0",
            ', or use family="poisson"',
        )
    if window is None or not (capped := np.isfinite(window[1])).any():
        return
    free = np.flatnonzero(flat[:p])
    for _, moved in _groups(model.X, free, len(capped), within=capped):
        cause = "with counts truncated above, the likelihood levels off as the mean grows"
        raise _refusal([names[j] for j in moved], False, cause)


def _groups(
    design: Design | None, columns: Indices, n: int, within: Flags | None = None
) -> Iterator[tuple[Flags, Indices]]:
    """Sets of rows that these columns can shift together and alone, with the columns needed.

    Those tried are all rows, each side of a two-valued column, and each distinct row of a design
    that has few.
    """
    if design is None:
        yield np.ones(n, bool), columns
        return
    if not len(columns):
        return
    Z = _scaled(dense(design[:, columns]))
    candidates, inverse = [np.ones(n, bool)], np.linalg.pinv(Z.T @ Z, hermitian=True)
    for column in Z.T:
        low, high = column == column.min(), column == column.max()
        if (low ^ high).all():
            candidates += [low, high]
    key = Z @ np.sqrt(np.arange(2, Z.shape[1] + 2) + np.pi)
    if len(np.unique(key[: 4 * _MOST_PATTERNS])) <= _MOST_PATTERNS:
        candidates += [key == value for value in np.unique(key)[:_MOST_PATTERNS]]
    for rows in {rows.tobytes(): rows for rows in candidates}.values():
        if within is None or within[rows].all():
            direction = inverse @ (rows @ Z)
            if np.abs(Z @ direction - rows).max() < 1e-6:
                yield rows, columns[np.abs(direction) > 1e-6]


def _unheld(design: Design, columns: Indices, bounded: Flags) -> Iterator[tuple[Floats, Indices]]:
    """Directions of these columns that move at most one bounded row: each row's move, and which."""
    Z = _scaled(dense(design[:, columns]))
    held = Z[bounded]
    values, vectors = np.linalg.eigh(held.T @ held)
    idle = values <= 1e-13 * values[-1]
    root = vectors[:, ~idle] / np.sqrt(values[~idle])
    whitened = held @ root
    lone = whitened[np.einsum("ij,ij->i", whitened, whitened) > 1 - 1e-9]  # of leverage 1
    for direction in (*vectors.T[idle], *(lone @ root.T)):
        direction = direction / np.abs(direction).max()
        change = Z @ direction
        change[np.abs(change) < 1e-6 * np.abs(change).max()] = 0
        for sign in (1, -1):
            yield sign * change, columns[np.abs(direction) > 1e-6]


def _bounded(model: ModelData) -> Flags:
    """The rows whose likelihood falls in proportion as their scale grows."""
    likelihood = model.likelihood
    counts, window = likelihood.family.counts, likelihood.window
    bounded = (likelihood.lower > (0 if counts else -np.inf)) & (likelihood.upper < np.inf)
    if window is not None and not counts:
        bounded &= ~(np.isfinite(window[0]) & np.isfinite(window[1]))
    return bounded


def _cause(model: ModelData, rows: Flags, free: Indices, unbounded: bool) -> str:
    """Why the likelihood, integrated over the mean, does not fade as these rows' scale runs off.

    With `unbounded`, tending to a constant is harmless, and only growth counts.
    """
    if cause := _grows_freely(model, rows, free, unbounded):
        return cause
    if not model.likelihood.family.counts and _fits_exactly(model, rows, unbounded):
        return (
            "the mean can pass through every value and range, so the likelihood does not fade as "
            "sigma runs to 0"
        )
    return ""


def _grows_freely(model: ModelData, rows: Flags, free: Indices, unbounded: bool) -> str:
    """As `_cause`, for a scale that grows."""
    counts, window = model.likelihood.family.counts, model.likelihood.window
    # At a large scale each of these rows costs one power of it, and each flat coefficient of the
    # mean that only this group constrains gains one.
    bounded = rows & _bounded(model)
    if window is not None and not counts:
        for cut in np.isfinite(window):
            if cut[rows].all() and any(
                shifted[rows].all() for shifted, _ in _groups(model.X, free, len(rows), cut)
            ):
                return (
                    "a truncated normal tends to an exponential or a uniform as sigma grows, so "
                    "the likelihood levels off"
                )
    weights = model.freq_weights
    held = np.count_nonzero(bounded) if weights is None else weights[bounded].sum()
    if held <= len(free):
        loose = len(free) - _rank(model.X[np.flatnonzero(~rows)][:, free])
        if held < loose or (held == loose and not unbounded):
            return (
                f"as {'alpha' if counts else 'sigma'} grows, the likelihood fades only if the "
                f"rows with an exact value or a bounded range ({held:g}) outnumber the flat "
                f"coefficients of the mean ({loose})"
            )
    return ""


def _fits_exactly(model: ModelData, rows: Flags, unbounded: bool) -> bool:
    """Whether some mean lies within every row's range; with `unbounded`, and with rows to spare."""
    lower, upper, p = model.likelihood.lower, model.likelihood.upper, model.shape[0]
    offset = np.broadcast_to(0.0 if model.offset is None else model.offset, rows.shape)
    exact = np.flatnonzero(rows & (lower == upper))
    # Nearly always a few exact rows already leave a residual.
    some = exact[:: max(1, len(exact) // (_SAMPLE_ROWS + 2 * p))]
    if len(some):
        X, y = _standardised(model.X[some]), lower[some] - offset[some]
        residual = y - X @ np.linalg.lstsq(X, y, rcond=None)[0]
        if np.abs(residual).max() > 1e-11 * np.abs(y).max():
            return False
    spare = len(exact) if model.freq_weights is None else model.freq_weights[exact].sum()
    if unbounded and spare <= _rank(model.X[exact]):
        return False
    every = np.flatnonzero(rows)
    for picked in (every[:: max(1, len(every) // (_SAMPLE_ROWS + 2 * p))], every):
        shift = offset[picked]
        if not _feasible(model.X[picked], lower[picked] - shift, upper[picked] - shift):
            return False
    return True


def _feasible(X: Design, lower: Floats, upper: Floats) -> bool:
    from scipy.optimize import LinearConstraint, milp

    # The solver's tolerance is absolute, so give the bounds a spread of a thousand.
    ends = np.concatenate([lower, upper])
    ends = ends[np.isfinite(ends)]
    unit = (np.ptp(ends) if len(ends) else 0) / 1000 or 1
    limits = LinearConstraint(_standardised(X), lower / unit, upper / unit)
    return milp(np.zeros(X.shape[1]), constraints=limits, bounds=(-np.inf, np.inf)).status == 0


def _standardised(X: Design) -> Floats:
    """Columns with the same span, and of like size."""
    X = dense(X)
    level = (np.ptp(X, axis=0) == 0) & (X[0] != 0)
    if level.any():
        X = X - np.where(level, 0, X[0])
    return _scaled(X)


def _scaled(X: Floats) -> Floats:
    return X / np.maximum(np.abs(X).max(axis=0), 1e-300)


def _rank(X: Design) -> int:
    return int(np.linalg.matrix_rank(_standardised(X))) if min(X.shape) else 0
