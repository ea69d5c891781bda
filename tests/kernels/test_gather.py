"""Sorting rows into groups and gathering them, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from censlik import _kernels


@pytest.mark.parametrize("shape", [(0,), (1,), (500,), (500, 3), (500, 0), (40, 2, 3)])
def test_rows_are_taken_as_numpy_takes_them(shape):
    rng = np.random.default_rng(0)
    values, n = rng.normal(size=shape), shape[0]
    for rows in rng.permutation(n), np.arange(0), np.arange(-n, n):
        assert_array_equal(_kernels.take_rows(values, rows.astype(np.int64)), values[rows])
    with pytest.raises(IndexError):
        _kernels.take_rows(np.ones(3), np.array([0, 3], np.int64))


def test_the_sort_by_group_is_stable():
    codes = 2 * np.random.default_rng(0).integers(0, 50, 1000, np.int64)
    counts = np.bincount(codes).astype(np.int64)
    order = _kernels.rows_by_group(codes, counts.cumsum() - counts)
    assert_array_equal(order, codes.argsort(kind="stable"))
