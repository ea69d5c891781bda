"""What an evaluation returns."""

from __future__ import annotations

from typing import NamedTuple

from ._arrays import Floats


class Derivatives(NamedTuple):
    """Log-likelihoods, and their derivatives in eta and log_scale.

    A field is None where the order or the family has none.

    Examples
    --------
    >>> found = cl.derivatives("normal", [1.0], 0.0, 0.0, order=1)
    >>> found.d_eta, found.d_eta_eta
    (array([1.]), None)
    """

    # Typed as arrays, so that a caller who asked for a field need not test it for None.
    loglik: Floats
    d_eta: Floats = None  # type: ignore[assignment]
    d_eta_eta: Floats = None  # type: ignore[assignment]
    d_scale: Floats = None  # type: ignore[assignment]
    d_eta_scale: Floats = None  # type: ignore[assignment]
    d_scale_scale: Floats = None  # type: ignore[assignment]


# The outputs that exist, by (order, whether the family has a scale).
OUTPUTS = {
    (0, False): (0,),
    (0, True): (0,),
    (1, False): (0, 1),
    (1, True): (0, 1, 3),
    (2, False): (0, 1, 2),
    (2, True): (0, 1, 2, 3, 4, 5),
}
