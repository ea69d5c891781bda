"""Threads, forks, interrupts, memory and arbitrary bits."""

import _thread
import gc
import multiprocessing
import pickle
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import censlik as cl
from censlik._threads import run_tasks
from censlik.families import FAMILIES
from censlik.fitting import problems

RNG = np.random.default_rng(0)
N = 200_000
X = np.column_stack([np.ones(N), RNG.normal(size=N)])
ETA = X @ [2.0, 0.3]
COUNTS = RNG.poisson(np.exp(ETA))
MATRIX = np.column_stack([np.maximum(COUNTS, 5), np.ones(N), COUNTS <= 5])

needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


def work(_=None):
    loglik = cl.loglik("poisson", MATRIX, ETA, threads=2)
    return loglik.sum(), *cl.fit(MATRIX, X, family="poisson", threads=2).params


def test_many_threads_at_once():
    likelihood = cl.Likelihood("poisson", MATRIX)
    shifts = np.linspace(-1, 1, 12)
    with ThreadPoolExecutor(6) as pool:
        values = list(pool.map(lambda shift: likelihood.loglik(ETA + shift), shifts))
        fits = list(pool.map(work, range(6)))
    assert_array_equal(values, [likelihood.loglik(ETA + shift) for shift in shifts])
    assert set(fits) == {work()}


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")  # other tests leave their hosts' threads running
def test_after_a_fork():
    expected = work()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(work).get(timeout=120) == expected


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork_in_the_middle_of_another_threads_fit(monkeypatch):
    expected, summary = work(), problems._summary
    paused, resume = threading.Event(), threading.Event()

    def pausing(rows):
        if not paused.is_set():
            paused.set()
            resume.wait()
        return summary(rows)

    monkeypatch.setattr(problems, "_summary", pausing)
    with ThreadPoolExecutor(1) as threads:
        other = threads.submit(work)
        try:
            assert paused.wait(120)
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply_async(work).get(timeout=120) == expected
        finally:
            resume.set()
    assert other.result() == expected


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_a_long_call_part_way(threads):
    n = 3_000_000  # of the dearest rows: several seconds in all
    y = cl.Censored(np.broadcast_to(13.0, n), np.broadcast_to(6e5, n))
    out, before = np.ones(n), threading.active_count()

    def interrupt_once_started():
        while out[0] == 1:
            threading.Event().wait(0.001)
        _thread.interrupt_main()

    watcher = threading.Thread(target=interrupt_once_started, daemon=True)
    watcher.start()
    with pytest.raises(KeyboardInterrupt):
        cl.loglik("negative_binomial", y, 9.0, 3.0, out=out, threads=threads)
    watcher.join()
    assert out[-1] == 1
    assert threading.active_count() <= before


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_never_leaves_a_task_running():
    both_began, ended = threading.Barrier(2), []

    def task(_):
        both_began.wait()
        if threading.current_thread() is not threading.main_thread():
            while not ended:  # then the main thread has only this one to wait for
                time.sleep(0.01)
            for _ in range(3):
                time.sleep(0.05)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)
        ended.append(True)

    with pytest.raises(KeyboardInterrupt):
        run_tasks(task, 2, 2)
    assert len(ended) == 2


def test_inputs_are_not_changed():
    arrays = MATRIX[:999].copy(), X[:999].copy(), ETA[:999].copy(), np.ones(999)
    matrix, design, eta, weights = copies = [array.copy() for array in arrays]
    cl.derivatives("negative_binomial", matrix, eta, eta)
    cl.fit(matrix, design, family="poisson", offset=eta, freq_weights=weights).summary()
    cl.fit_many(matrix, design, family="poisson", offset=eta, by=np.arange(999) % 3)
    for copy, array in zip(copies, arrays, strict=True):
        assert_array_equal(copy, array)


def test_many_calls_leak_nothing():
    matrix, eta = MATRIX[:9].copy(), ETA[:9].copy()

    def calls(count):
        for _ in range(count):
            cl.derivatives("normal", matrix, eta, 0.0)
            likelihood = cl.Likelihood("poisson", matrix)
            likelihood.loglik(eta, out=likelihood.loglik(eta))
            likelihood.derivatives(eta, order=1, out=likelihood.derivatives(eta=eta[None][0]))
            with suppress(ValueError):
                cl.loglik("poisson", matrix, eta[:3])
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(matrix), sys.getrefcount(eta)

    tracemalloc.start()
    try:
        (start, *references), (end, *references_after) = calls(100), calls(20_000)
    finally:
        tracemalloc.stop()
    assert end - start < 20_000  # under a byte a round
    assert references == references_after


def test_a_response_pickles():
    y = pickle.loads(pickle.dumps(cl.Censored.left([1, 2], [True, False])))
    assert_array_equal([y.lower, y.upper], [[-np.inf, 2], [1, 2]])


def test_pickles_whose_buffers_arrive_misaligned():
    y, buffers = cl.Censored([0, 3, 7], [2, 3, np.inf]), []
    stream = pickle.dumps((y, cl.Likelihood("poisson", y)), 5, buffer_callback=buffers.append)
    shifted = [memoryview(bytearray(b"\0" + buffer.raw()))[1:] for buffer in buffers]
    moved, likelihood = pickle.loads(stream, buffers=shifted)
    assert not np.frombuffer(shifted[0]).flags.aligned
    assert_array_equal(cl.loglik("poisson", moved, 1.0), cl.loglik("poisson", y, 1.0))
    assert_array_equal(likelihood.loglik(1.0), cl.loglik("poisson", y, 1.0))


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: f"{family.name}-{family.link}")
def test_any_bits_give_a_value_or_an_error(isa, family):
    rng = np.random.default_rng(family.code)
    scaled, outcomes = family.scale_name is not None, set()
    for _ in range(300):
        wild = rng.integers(0, 2**64, (5, 2), dtype=np.uint64).view(np.float64)
        tame = np.array(
            [[3.0, 40], [50, 1e4] if family.size_keyword else [1, 1], [1, 2], [0, 1], [0, 1]]
        )
        z, size, code, eta, log_scale = np.where(rng.random((5, 2)) < 0.3, wild, tame)
        try:
            result = cl.loglik(
                family.name,
                np.column_stack([z, size, code]),
                eta,
                log_scale if scaled else None,
                link=family.link,
            )
        except ValueError as error:
            assert "row" in str(error)
            outcomes.add("error")
        else:
            assert not family.counts or not np.any(result > 0)
            outcomes.add("value")
    assert outcomes == {"error", "value"}
