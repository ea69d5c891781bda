"""Value and gradient through each adapter, beside the direct call and the host's own functions.

By default each family with one kind of censoring; with --wide, all the others. "idle" is the
host's value and gradient of a bare sum of eta: no adapter can take less. A rival that disagrees
with the direct call, as one that loses the tails does, is marked with "!". Hosts that are not
installed are skipped.
"""

import argparse
import ctypes
import ctypes.util
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from host_rivals import rival
from timing import best_times
from workloads import HEADLINE, WIDE, Workload

import censlik as cl

# By name, calls that return the summed log-likelihood, its gradient in eta, and any in log_scale.
Calls = dict[str, Callable[[], Any]]
Total = Callable[..., Any]

FAMILIES = (
    "binomial, <= 5 hidden",
    "poisson, <= 10 hidden",
    "normal, 30% right-censored",
    "lognormal, detection limit",
    "negative_binomial, counties",
)
WAYS = ("where", "split", "sums")
SLOW = 0.2  # seconds: a rival that takes longer is timed by one call


def parameters_of(work: Workload) -> tuple[np.ndarray, ...]:
    return (work.eta,) if work.log_scale is None else (work.eta, np.array(work.log_scale))


def direct(likelihood: cl.Likelihood, *parameters: Any) -> Any:
    d = likelihood.derivatives(*parameters, order=1)
    return d.loglik.sum(), d.d_eta, None if d.d_scale is None else d.d_scale.sum()


def totals(work: Workload, f: SimpleNamespace | None, adapter: Total) -> dict[str, Total]:
    found = {"adapter": lambda *p: adapter(*p).sum()}
    if f is not None:
        found |= {way: total for way in WAYS if (total := rival(work, f, way))}
        found["idle"] = lambda eta, *s: (eta + s[0] if s else eta).sum()
    return found


def jax_calls(work: Workload, likelihood: cl.Likelihood, rivals: bool) -> Calls:
    import jax
    import jax.numpy as jnp
    from jax.scipy import special

    from censlik.interop.jax import loglik

    jax.config.update("jax_enable_x64", True)
    f = SimpleNamespace(**vars(special), array=jnp.asarray, exp=jnp.exp, log=jnp.log)
    f.where, f.softplus, f.sigmoid, f.log1p = jnp.where, jax.nn.softplus, special.expit, jnp.log1p
    parameters = [jnp.asarray(p) for p in parameters_of(work)]
    ways = totals(work, f if rivals else None, partial(loglik, likelihood))
    if likelihood.n > 10_000:  # XLA would spend minutes on folding constants of this size
        f.array = lambda values: jax.lax.optimization_barrier(jnp.asarray(values))
        for way in ways.keys() & WAYS:
            ways[way] = lambda *p, way=way: rival(work, f, way)(*p)

    def timed(total: Total) -> Callable[[], Any]:
        compiled = jax.jit(jax.value_and_grad(total, range(len(parameters))))
        compiled.lower(*parameters).compile()

        def call() -> Any:
            value, gradient = compiled(*parameters)
            return value.block_until_ready(), *gradient

        return call

    return {name: timed(total) for name, total in ways.items()}


def torch_calls(work: Workload, likelihood: cl.Likelihood, rivals: bool) -> Calls:
    import torch

    from censlik.interop.torch import loglik

    f = SimpleNamespace(**vars(torch.special), array=torch.tensor, exp=torch.exp, log=torch.log)
    f.where, f.softplus = torch.where, torch.nn.functional.softplus
    parameters = [torch.tensor(p, requires_grad=True) for p in parameters_of(work)]

    def call(total: Total) -> Any:
        value = total(*parameters)
        return value.detach(), *torch.autograd.grad(value, parameters)

    ways = totals(work, f if rivals else None, partial(loglik, likelihood))
    return {name: partial(call, total) for name, total in ways.items()}


def pymc_calls(work: Workload, likelihood: cl.Likelihood, rivals: bool) -> Calls:
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

    from censlik.interop.pymc import loglik

    f = SimpleNamespace(**vars(pt), array=pt.constant, betainc_has_all_slopes=True)
    f.log_ndtr = lambda x: pm.logcdf(pm.Normal.dist(), x)
    f.ndtr = lambda x: 0.5 * pt.erfc(x * -np.sqrt(0.5))
    parameters = parameters_of(work)

    def timed(total: Total) -> Callable[[], Any]:
        inputs = [pt.tensor(dtype="float64", shape=p.shape) for p in parameters]
        value = total(*inputs)
        outputs = [value, *pytensor.grad(value, inputs)]
        return partial(pytensor.function(inputs, outputs, trust_input=True), *parameters)

    ways = totals(work, f if rivals else None, partial(loglik, likelihood))
    return {name: timed(total) for name, total in ways.items()}


@cache
def numba_adapter() -> Callable[..., Any]:
    import numba

    from censlik.interop.numba import derivatives

    @numba.njit
    def adapter(rows: Any, eta: Any, log_scale: Any) -> Any:
        d = derivatives(rows, eta, log_scale, 1)
        return d.loglik[0] + d.d_eta[0]

    return adapter


def numba_calls(work: Workload, likelihood: cl.Likelihood, rivals: bool) -> Calls:
    """The rival is the loop of kernels.py. Neither side sums its rows, or returns them."""
    from numba_peer import numba_call

    from censlik.interop.numba import derivatives, pack

    arguments = pack(likelihood), work.eta, work.log_scale
    np.testing.assert_array_equal(
        derivatives(*arguments).d_eta, direct(likelihood, *arguments[1:])[1]
    )
    calls = {"adapter": partial(numba_adapter(), *arguments)}
    return calls | ({"loop": numba_call(work)} if rivals else {})


HOSTS = {"jax": jax_calls, "torch": torch_calls, "pymc": pymc_calls, "numba": numba_calls}
BOOSTERS = ("xgboost", "lightgbm")


def report(host: str, name: str, n: int, times: dict[str, float]) -> None:
    ours = times.pop("adapter")
    line = f"{host:9}{name:34}{n:>9,} rows {ours * 1e6:9.1f} us"
    for yardstick in ("direct", "idle"):
        if yardstick in times:
            line += f" = {ours / times.pop(yardstick):5.2f} {yardstick}"
    print(line + "".join(f"  {t / ours:5.1f}x {k}" for k, t in times.items()), flush=True)


def agrees(found: Any, expected: Any) -> bool:
    pairs = zip(found, expected, strict=False)
    return all(np.allclose(a, b, rtol=1e-4, atol=1e-4) for a, b in pairs if b is not None)


def time_host(host: str, name: str, work: Workload, rivals: bool) -> None:
    likelihood, parameters = threaded(work), parameters_of(work)
    expected = direct(likelihood, *parameters)
    calls, slow = {"direct": partial(direct, likelihood, *parameters)}, {}
    for way, call in HOSTS[host](work, likelihood, rivals).items():
        start = time.perf_counter()
        found = call()
        seconds = time.perf_counter() - start
        if way != "idle" and host != "numba" and not agrees(found, expected):
            assert way != "adapter", f"{host} disagrees with the direct call on {name}"
            way += "!"
        if seconds > SLOW and way.strip("!") in WAYS and likelihood.n > 10_000:
            slow[way] = seconds
        else:
            calls[way] = call
    report(host, name, likelihood.n, best_times(calls, 0.06) | slow)


def threaded(work: Workload) -> cl.Likelihood:
    """The hosts use every CPU, and so by default does a likelihood."""
    likelihood = work.likelihood()
    likelihood.threads = None
    return likelihood


def time_boosting(host: str, name: str, work: Workload) -> None:
    """An objective needs the curvature too, and the hosts have no special functions."""
    from censlik.interop.boosting import LightGBMLoss, XGBoostLoss

    likelihood = threaded(work)
    loss = (XGBoostLoss if host == "xgboost" else LightGBMLoss)(likelihood, work.log_scale)
    data = loss.data(np.zeros((likelihood.n, 1)))
    if host == "lightgbm":
        data.params = {"verbose": -1}
        data.construct()
    eta = work.eta.astype(np.float32) if host == "xgboost" else work.eta
    calls = {
        "adapter": partial(loss.objective, eta, data),
        "direct": partial(likelihood.derivatives, work.eta, work.log_scale),
    }
    report(host, name, likelihood.n, best_times(calls, 0.06))


def time_sklearn(name: str, work: Workload, rivals: bool) -> None:
    """A whole fit. scikit-learn cannot censor, so the rival has as many exact Poisson rows."""
    from sklearn.linear_model import PoissonRegressor
    from threadpoolctl import threadpool_limits

    from censlik.interop.sklearn import CensoredRegressor, make_target

    n, y = len(work.eta), cl.Censored(work.lower, work.upper)
    X = ((work.eta - work.eta.mean()) / work.eta.std())[:, None]
    options = {key: work.options[key] for key in ("link", "truncation")}
    sized = {} if work.size is None else work.size_option
    target, design = make_target(y, work.size) if sized else y, np.c_[np.ones(n), X]
    calls = {
        "adapter": partial(CensoredRegressor(work.family, **options).fit, X, target),
        "direct": partial(cl.fit, y, design, family=work.family, **options, **sized),
    }
    if rivals:
        counts = np.random.default_rng(0).poisson(np.exp(2 + 0.1 * X[:, 0]))
        for solver in ("lbfgs", "newton-cholesky"):
            peer = PoissonRegressor(alpha=0, solver=solver)
            calls[solver] = partial(peer.fit, X, counts)
    try:
        times = best_times(calls, 0.03, 1)
        with threadpool_limits(1):  # often the quicker for the rivals
            alone = best_times({key: calls[key] for key in list(calls)[2:]}, 0.03, 1)
        report("sklearn", name, n, {key: min(t, alone.get(key, t)) for key, t in times.items()})
    except cl.FitError:
        print(f"sklearn  {name:34}{n:>9,} rows have no maximum")


@cache
def rmath_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("inla_rival.c"), f"{folder}/rival.so"
        command = ["cc", "-O2", "-shared", "-fPIC", source, "-lRmath", "-lm", "-o", library]
        subprocess.run(command, check=True)
        return ctypes.CDLL(library)


def time_inla(name: str, work: Workload) -> None:
    """Each row is one call of five points."""
    rmath, rows = rmath_library(), work.raw()[0]
    models = {
        "adapter": ctypes.CDLL(cl.inla_library())[f"inla_cloglike_censored_{work.family}"],
        "Rmath": rmath[f"rmath_{work.family}"],
    }
    results = {name: np.empty((len(rows), 5)) for name in models}
    arrays = rows.ctypes, work.eta.ctypes
    calls = {
        name: partial(rmath.call_rows, model, len(rows), *arrays, results[name].ctypes)
        for name, model in models.items()
    }
    times = best_times(calls)
    np.testing.assert_allclose(results["adapter"], results["Rmath"], rtol=1e-10)
    report("inla", name, len(rows), times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", nargs="*", default=[*HOSTS, *BOOSTERS, "sklearn", "inla"])
    parser.add_argument("--rows", nargs="+", type=int, default=[10, 1000, 1_000_000])
    parser.add_argument("--only", default="", help="run the workloads that match")
    parser.add_argument("--wide", action="store_true", help="the other kinds of censoring")
    parser.add_argument(
        "--rivals", action=argparse.BooleanOptionalAction, help="on, unless with --wide"
    )
    options = parser.parse_args()
    host, *others = options.hosts
    makers = HEADLINE | WIDE
    names = [name for name in makers if name not in FAMILIES] if options.wide else FAMILIES
    names = [name for name in names if re.search(options.only, name)]
    rivals = not options.wide if options.rivals is None else options.rivals
    if others:  # a process each, so that one host's idle threads do not slow another
        rest = [word for word in sys.argv[1:] if word not in options.hosts]
        for host in options.hosts:
            subprocess.run([sys.executable, __file__, host, *rest], check=True)
    elif host == "inla" and ctypes.util.find_library("Rmath"):
        for name in (name for name in names if name in FAMILIES[:2]):
            time_inla(name, makers[name](np.random.default_rng(0), 10_000))
    elif host != "inla" and find_spec(host):
        for n, name in ((n, name) for n in options.rows for name in names):
            work = makers[name](np.random.default_rng(0), n)
            if host in BOOSTERS:
                time_boosting(host, name, work)
            elif host == "sklearn":
                time_sklearn(name, work, rivals)
            else:
                time_host(host, name, work, rivals)
    else:
        print(f"{host} is not installed")


if __name__ == "__main__":
    main()
