"""The forms that arguments may take, and the errors for those they may not."""

import copy
import inspect
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import censlik as cl

INF, NAN = np.inf, np.nan
MATRIX = np.array([[3.0, 20, 0], [5, 17, 1], [7, 25, 2], [9, 4, 1], [0, 3, 0]])
ETA = np.array([-1, -0.5, 0.25, 1, 2])
SIZES = {"binomial": "trials", "poisson": "exposure", "normal": "replicates"}


def scale_for(family):
    return 0.5 if family == "normal" else None


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"x" + array.tobytes(), offset=1).reshape(array.shape)


FORMS = [
    np.ndarray.tolist,
    np.asfortranarray,
    read_only,
    unaligned,
    lambda a: a.astype(np.float32),
    lambda a: a.astype(">f8"),
    lambda a: a[::-1].copy()[::-1],
    lambda a: np.repeat(a, 2, axis=0)[::2],
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", SIZES)
def test_any_form_of_array_gives_the_same_bits(family, form):
    expected = cl.derivatives(family, MATRIX, ETA, scale_for(family))
    for result in (
        cl.derivatives(family, form(MATRIX), form(ETA), scale_for(family)),
        cl.derivatives(family, MATRIX.astype(int), ETA, scale_for(family)),
        cl.Likelihood(family, form(MATRIX)).derivatives(form(ETA), scale_for(family)),
    ):
        assert_array_equal(result[:3], expected[:3])


@pytest.mark.parametrize("family", SIZES)
def test_the_matrix_means_its_intervals(family):
    y = cl.Censored([3, -INF, 7, -INF, 0], [3, 5, INF, 9, 0])
    expected = cl.loglik(family, y, ETA, scale_for(family), **{SIZES[family]: MATRIX[:, 1]})
    assert_array_equal(cl.loglik(family, MATRIX, ETA, scale_for(family)), expected)


def test_count_bounds_are_cut_to_the_support():
    y = cl.Censored([-3, 0.5, 0, 0], [2.9, 99, 4, 0])
    cut = cl.Censored([0, 1, 0, 0], [2, 4, 4, 0])
    result = cl.loglik("binomial", y, 0.3, trials=[4, 4, 4, 0])
    assert_array_equal(result, cl.loglik("binomial", cut, 0.3, trials=[4, 4, 4, 0]))
    assert_array_equal(result[2:], 0)


def test_empty_input():
    assert cl.loglik("poisson", [], 0.0).shape == (0,)
    assert cl.derivatives("normal", np.empty((0, 3)), [], 0.0).d_scale.shape == (0,)
    assert cl.Likelihood("poisson", [1, 2]).loglik(np.empty((0, 2))).shape == (0, 2)


def test_outputs_that_do_not_exist_are_none():
    assert [v is None for v in cl.derivatives("normal", [1], 0, 0, order=1)] == [0, 0, 1, 0, 1, 1]
    assert [v is None for v in cl.derivatives("poisson", [1], 0)] == [0, 0, 0, 1, 1, 1]


def test_draws_give_pointwise_values():
    eta = np.random.default_rng(0).normal(size=(2, 3, 5))
    log_scale = eta[0] / 3
    result = cl.loglik("normal", MATRIX, eta, log_scale)
    assert result.shape == (2, 3, 5)
    assert_array_equal(result[1, 2], cl.loglik("normal", MATRIX, eta[1, 2], log_scale[2]))


def test_out_is_filled_again():
    likelihood = cl.Likelihood("binomial", MATRIX)
    out = likelihood.derivatives(0.0)
    assert likelihood.derivatives(ETA, out=out) is out
    assert_array_equal(out[:3], likelihood.derivatives(ETA)[:3])
    array = np.empty(5)
    assert cl.loglik("binomial", MATRIX, ETA, out=array) is array
    assert_array_equal(array, out.loglik)


def test_methods_take_arguments_as_their_signatures_say():
    likelihood, eta = cl.Likelihood("normal", [1.0, 2.0]), np.zeros(2)
    assert str(inspect.signature(likelihood.loglik)) == (
        "(eta, log_scale=None, *, out=None, threads=None)"
    )
    expected = likelihood.derivatives(eta, 0.5, 1)
    built_at_run_time = {"".join(["log", "_scale"]): 0.5, "order": np.int64(1), "eta": eta}
    result = likelihood.derivatives(**built_at_run_time)
    assert_array_equal(result.d_scale, expected.d_scale)
    assert result.d_eta_eta is None
    for arguments, keywords in [
        ((), {}),
        ((eta, 0.5, 1), {}),
        ((eta, 0.5), {"order": 1}),
        ((eta, 0.5), {"eta": eta}),
        ((eta, 0.5), {"sigma": 1}),
    ]:
        with pytest.raises(TypeError, match="argument"):
            likelihood.loglik(*arguments, **keywords)
    with pytest.raises(TypeError, match="__init__"):
        cl.Likelihood.__new__(cl.Likelihood).loglik(eta)


class Labelled(cl.Likelihood):
    pass


def test_a_subclass_is_copied_with_its_attributes():
    likelihood = Labelled("poisson", [1, 2], threads=1)
    likelihood.label = "deaths"
    twin = copy.deepcopy(likelihood)
    assert (type(twin), twin.label, twin.threads) == (Labelled, "deaths", 1)
    assert_array_equal(twin.loglik(0.0), likelihood.loglik(0.0))


def test_a_bad_out_is_refused():
    memory, y = np.zeros(12), np.ones(5)
    for out in (np.empty(4), np.empty(5, np.float32), np.empty(10)[::2], read_only(ETA), [0] * 5):
        with pytest.raises(ValueError, match="out needs"):
            cl.loglik("poisson", y, ETA, out=out)
    for eta, out in [
        (memory[:5], (memory[4:9], np.empty(5))),
        (memory[6:1:-1], (np.empty(5), memory[:5])),
        (ETA, (memory[:5], memory[3:8])),
        (ETA, (y, np.empty(5))),
    ]:
        with pytest.raises(ValueError, match="overlaps"):
            cl.derivatives("poisson", y, eta, order=1, out=out)


def test_a_likelihood_keeps_its_own_data_and_pickles():
    matrix = MATRIX.copy()
    likelihood = cl.Likelihood("binomial", matrix, link="probit", truncation=(0, 22))
    before = likelihood.loglik(ETA)
    matrix[:] = -1
    assert_array_equal(likelihood.loglik(ETA), before)
    assert_array_equal(pickle.loads(pickle.dumps(likelihood, 5)).loglik(ETA), before)
    assert_array_equal(likelihood.take([4, 1]).loglik(ETA[[4, 1]]), before[[4, 1]])
    assert_array_equal(likelihood.take(slice(1, 3)).loglik(ETA[1:3]), before[1:3])
    assert len(likelihood.take([])) == 0


def test_threads_change_no_bit_and_the_matrix_is_not_copied():
    matrix, eta = np.tile(MATRIX, (60_001, 1)), np.tile(ETA, 60_001)
    one = np.empty(len(eta))
    tracemalloc.start()
    cl.loglik("binomial", matrix, eta, threads=1, out=one)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < matrix.nbytes / 50
    assert_array_equal(cl.loglik("binomial", matrix, eta, threads=3), one)
    assert_array_equal(cl.Likelihood("binomial", matrix, threads=3).loglik(eta), one)
    matrix[[290_000, 140_001], 2] = 7
    with pytest.raises(ValueError, match="row 140001 "):
        cl.loglik("binomial", matrix, eta, threads=3)


@pytest.mark.parametrize(
    ("family", "row", "options", "words"),
    [
        ("binomial", [21, 20, 0], {}, "impossible.*20 trials"),
        ("binomial", [21, 20, 2], {}, "impossible"),
        ("binomial", [2, 20.5, 0], {}, "whole number"),
        ("poisson", [2.5, 1, 0], {}, "whole number"),
        ("poisson", [-1, 1, 0], {}, "impossible"),
        ("poisson", [-1, 1, 1], {}, "impossible"),
        ("poisson", [2, 0, 0], {}, "exposure.*positive"),
        ("poisson", [2, NAN, 0], {}, "exposure"),
        ("poisson", [NAN, 1, 1], {}, "NaN"),
        ("poisson", [2, 1, 3], {}, "code.*0 for Y = Z"),
        ("poisson", [2, 1, NAN], {}, "code"),
        ("poisson", [1e16, 1, 0], {}, "limit"),
        ("poisson", [0, 1, 0], {"truncation": (1, INF)}, "outside"),
        ("normal", [INF, 1, 0], {}, "finite"),
        ("normal", [-INF, 1, 1], {}, "finite"),
        ("normal", [0, 1, 1], {"truncation": (0, None)}, "touches"),
        ("lognormal", [0, 1, 0], {}, "non-detect"),
        ("lognormal", [1, 2, 0], {}, "no N"),
    ],
)
def test_a_bad_row_is_named_with_its_fix(isa, family, row, options, words):
    matrix = np.tile([1.0, 1, 0], (300, 1))
    matrix[[261, 299]] = row
    log_scale = 0.0 if "normal" in family else None
    with pytest.raises(ValueError, match=f"(?=.*row 261\\b)(?=.*{words})"):
        cl.Likelihood(family, matrix, **options)
    with pytest.raises(ValueError, match=r"row 261\b"):
        cl.loglik(family, matrix, 0.0, log_scale, **options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: cl.Censored([1, 3], [2, 2]), "lower exceeds upper in row 1"),
        (lambda: cl.Censored.left([1, 3], [0, 2]), "row 1"),
        (lambda: cl.loglik("gamma", [1], 0), "Unknown family"),
        (lambda: cl.loglik("poisson", [1], 0, link="logit"), "no link"),
        (lambda: cl.loglik("binomial", [1], 0), "trials="),
        (lambda: cl.loglik("poisson", [1], 0, trials=3), "exposure="),
        (lambda: cl.loglik("binomial", MATRIX, 0, trials=3), "twice"),
        (lambda: cl.loglik("poisson", [1, 2], 0, exposure=[1, 2, 3]), "each of the 2 rows"),
        (lambda: cl.loglik("poisson", MATRIX[:, :2], 0), "shape"),
        (lambda: cl.loglik("poisson", MATRIX, ETA[:, None]), "last axis 5"),
        (lambda: cl.loglik("poisson", ["<5"], 0), "Censored.parse"),
        (lambda: cl.loglik("poisson", np.ma.array([1, 2], mask=[0, 1]), 0), "NaN in row 1"),
        (lambda: cl.loglik("poisson", [1], 0, 0), "no log_scale"),
        (lambda: cl.loglik("normal", [1], 0), "needs log_scale"),
        (lambda: cl.loglik("normal", [1], 0, 0, truncation=(1, 1)), "window"),
        (lambda: cl.loglik("poisson", [1], 0, truncation=1), "pair"),
        (lambda: cl.loglik("poisson", [1], 0, threads=0), "threads"),
        (lambda: cl.derivatives("poisson", [1], 0, order=3), "order"),
    ],
)
def test_a_bad_call_names_its_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_the_environment_picks_the_instruction_set():
    def run(name):
        command = [sys.executable, "-c", "import censlik; print(censlik.isa())"]
        environment = os.environ | {"CENSLIK_ISA": name}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert run("baseline").stdout.strip() == "baseline"
    assert run("").stdout.strip() == cl.available_isas()[0]
    assert "this CPU has" in run("mmx").stderr
