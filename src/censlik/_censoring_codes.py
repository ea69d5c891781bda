"""Catching a (Z, N, censored) matrix whose codes were written for other software."""

from __future__ import annotations

import numpy as np

from ._arrays import Floats
from .errors import DataError

_FIRST_LOOK = 512


def code_ranges(matrix: Floats | None) -> Floats:
    """The least exact value, the least upper limit, and minus the greatest of each other kind.

    The ranges of several partitions combine by their minimum.
    """
    if matrix is None:
        return np.full(4, np.inf)
    z, code = matrix[..., 0], matrix[..., 2]
    exact = z[code == 0]
    groups = (exact, z[code == 1], -exact, -z[code == 2])
    return np.array([group[group.argmin()] if len(group) else np.inf for group in groups])


def _suspect(ranges: Floats) -> bool:
    least, upper_limit, minus_greatest, minus_lower_limit = ranges
    return bool(-minus_lower_limit <= least and -minus_greatest <= upper_limit)


def check_codes(matrix: Floats | None) -> None:
    if matrix is None:
        return
    # More rows can only widen the exact values and narrow the shared range.
    first_rows = matrix[:_FIRST_LOOK] if matrix.ndim == 2 else matrix[:8]
    if _suspect(code_ranges(first_rows)) and matrix[..., 2].any():
        check_ranges(code_ranges(matrix))


def check_ranges(ranges: Floats) -> None:
    """Refuse exact values that all lie in the range that the flagged rows share."""
    least, upper_limit, _, minus_lower_limit = ranges
    left, right = upper_limit < np.inf, minus_lower_limit < np.inf
    if not (_suspect(ranges) and least < np.inf and (left or right)):
        return
    if left and right:
        finding = "Codes 1 and 2 look swapped: every exact value lies inside both their ranges."
    elif left:
        finding = (
            f"Code 1 hides values up to {upper_limit:g}, yet no exact value is above that, "
            "so those rows look right-censored, which is code 2."
        )
    else:
        finding = (
            f"Code 2 hides values from {-minus_lower_limit:g} up, yet no exact value is "
            "below that, so those rows look left-censored, which is code 1."
        )
    raise DataError(
        f"{finding} In a (Z, N, censored) matrix, code 1 is Y <= Z and code 2 is Y >= Z. Change "
        "the codes, or say which you mean with Censored.left(z, flag) or Censored.right(z, flag)."
    )
