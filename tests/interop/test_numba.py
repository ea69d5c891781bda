import os

import numpy as np
import pytest
from hosts import host, run_python
from interop_cases import BINOMIAL, NORMAL, every_case, make_case
from numpy.testing import assert_array_equal

numba = host("numba")
kernels = host("censlik.interop.numba")


@numba.njit
def compiled_derivatives(rows, eta, log_scale=None):
    return kernels.derivatives(rows, eta, log_scale)


@every_case
def test_compiled_calls_are_the_kernels(case):
    rows, expected = kernels.pack(case.likelihood), case.expected()
    assert_array_equal(kernels.loglik(rows, *case.parameters), expected.loglik)
    one = kernels.row_derivatives(rows, 7, *(p[7] for p in case.parameters))
    for j, found in enumerate(compiled_derivatives(rows, *case.parameters)):
        assert_array_equal(found, [] if expected[j] is None else expected[j])
        assert one[j] == (0 if expected[j] is None else expected[j][7])


def test_scalars_strides_and_temporaries():
    likelihood, (eta, _) = make_case(NORMAL, 200_001)
    rows = kernels.pack(likelihood)
    assert_array_equal(kernels.loglik(rows, 2, 0.5), likelihood.loglik(2, 0.5))
    temporary = numba.njit(lambda rows, eta: kernels.loglik(rows, (eta + 1)[::-1], 0.1 * eta))
    assert_array_equal(temporary(rows, eta), likelihood.loglik((eta + 1)[::-1], 0.1 * eta))


def test_misuse_is_named():
    likelihood, (eta,) = make_case(BINOMIAL)
    rows = kernels.pack(likelihood)
    with pytest.raises(ValueError, match="one value a row"):
        kernels.loglik(rows, eta[1:])
    with pytest.raises(ValueError, match="log_scale"):
        kernels.loglik(rows, eta, 0.0)
    with pytest.raises(ValueError, match="not None"):
        kernels.loglik(rows, None)
    with pytest.raises(ValueError, match="aligned"):
        kernels.loglik(rows, np.zeros(13, [("eta", "f8"), ("code", "i4")])["eta"])
    with pytest.raises(ValueError, match="take"):
        kernels.loglik((*rows[:4], rows[4][:, :5]), 0.0)
    with pytest.raises(IndexError):
        kernels.row_derivatives(rows, 13, 0.0)
    with pytest.raises(numba.TypingError, match="float64"):
        kernels.loglik(rows, eta.astype(np.float32))


CACHED = """
import numba, censlik
from censlik.interop.numba import loglik, pack

@numba.njit(cache=True)
def total(rows, eta):
    return loglik(rows, eta).sum()

likelihood = censlik.Likelihood("poisson", censlik.Censored([3], [8]))
assert total(pack(likelihood), 1.5) == likelihood.loglik(1.5).sum()
print(sum(total.stats.cache_hits.values()))
"""


def test_a_second_process_uses_the_cache(tmp_path):
    (tmp_path / "cached.py").write_text(CACHED)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    hits = [run_python(tmp_path / "cached.py", env=environment).strip() for _ in range(2)]
    assert hits == ["0", "1"]
