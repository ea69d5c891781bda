"""The time of each call on a result, over that of the fit and beside statsmodels' matching call.

statsmodels cannot censor, so it has the same design with exact values: OLS for measurements, and
the faster of its two models for counts. A cell is "time over the fit's (times statsmodels)". Each
call is a result's first, on both sides: nothing is cached. Of the kinds, "many" times the results
of fit_many, and "factor" the marginal effects of a many-level factor in an interaction.
"""

import argparse
import pickle
import re
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from simulated import FAMILIES, KINDS, simulate
from timing import best_times

import censlik as cl

EVERY_KIND = (*KINDS, "many", "factor")
SLOW = "profile|plot"  # unless they are asked for by name, these calls have few rows


def fresh(result):
    """The same result, with nothing cached."""
    if isinstance(result, cl.ManyFits):
        return cl.ManyFits(result._records, result._positions, result._keys)
    return cl.Fit(replace(result._record))


def drawn(kind):
    """Up to the rendering, which is Matplotlib's."""
    from matplotlib.figure import Figure

    ax = Figure().subplots()

    def call(fit):
        for artist in [*ax.lines, *ax.collections, *ax.patches, *ax.texts]:
            artist.remove()
        fit.plot(kind, ax)

    return call


def our_calls(X, smaller, limits):
    recorded = {"kind": "recorded_mean", "limits": limits}
    return {
        "summary": lambda fit: fit.summary(),
        "conf_int": lambda fit: fit.conf_int(),
        "to_frame": lambda fit: fit.to_frame(),
        "delta": lambda fit: fit.delta(lambda b: np.exp(b[1])),
        "lr_test": smaller.lr_test,
        "predict": lambda fit: fit.predict(),
        "predict, new rows": lambda fit: fit.predict(X),
        "predict, interval": lambda fit: fit.predict(interval=True),
        "p_censored": lambda fit: fit.predict(kind="p_censored", limits=limits),
        "mean if uncensored": lambda fit: fit.predict(kind="mean_if_uncensored", limits=limits),
        "recorded mean": lambda fit: fit.predict(**recorded),
        "recorded mean, interval": lambda fit: fit.predict(**recorded, interval=True),
        "effects": lambda fit: fit.marginal_effects(),
        "effects on recorded mean": lambda fit: fit.marginal_effects(**recorded),
        "response residuals": lambda fit: fit.residuals("response"),
        "deviance residuals": lambda fit: fit.residuals(),
        "quantile residuals": lambda fit: fit.residuals("quantile", seed=0),
        "impute": lambda fit: fit.impute(),
        "impute, 5 draws": lambda fit: fit.impute(5, seed=0),
        "compare_naive": lambda fit: fit.compare_naive(),
        "pickle": pickle.dumps,
        "profile, one curve": lambda fit: fit.profile(1),
        "profile intervals": lambda fit: fit.conf_int(method="profile"),
        **{f"plot {kind}": drawn(kind) for kind in ("data", "naive", "residuals", "profile")},
    }


def peer_calls(family, values, X):
    """By call, statsmodels' ways to make it."""
    if family in ("normal", "lognormal"):
        y = np.log(values) if family == "lognormal" else values
        results = [sm.OLS(y, X).fit(), sm.GLM(y, X).fit(method="newton")]
    else:
        results = [sm.Poisson(values, X).fit(disp=0)]
        results.append(
            sm.GLM(values, X, sm.families.Poisson()).fit(results[0].params, method="newton")
        )
    calls = {
        "summary": lambda r: str(r.summary()),
        "conf_int": lambda r: r.conf_int(),
        "delta": lambda r: r._get_wald_nonlinear(lambda b: np.exp(b[1:2])).conf_int(),
        "predict": lambda r: r.predict(),
        "predict, new rows": lambda r: r.predict(X),
        "predict, interval": lambda r: r.get_prediction().summary_frame(),
        "effects": lambda r: r.get_margeff().summary_frame(),
        "deviance residuals": lambda r: r.resid_deviance,
    }

    def uncached(call, result):
        result._results._cache = dict(kept[id(result)])
        return call(result)

    kept = {id(result): dict(result._results._cache) for result in results}

    def ways(name):
        for result in results if name in calls else ():
            try:
                uncached(calls[name], result)
            except (AttributeError, NotImplementedError):
                continue
            yield partial(uncached, calls[name], result)

    return ways


def seconds(calls, budget):
    return min(best_times(dict(enumerate(calls)), budget, 1).values(), default=None)


def column(family, kind, rows, wanted, budget, peers):
    columns = 2 if rows < 100 else 3 if rows < 1000 else 10
    y, X, options, values, _ = simulate(family, (rows,), columns, 0.4, kind=kind)
    fit, smaller = cl.fit(y, X, **options), cl.fit(y, X[:, :-1], **options)
    base = seconds([partial(cl.fit, y, X, **options)], budget)
    cells, ways = {"fit, ms": f"{1e3 * base:.2f}"}, peer_calls(family, values, X) if peers else None
    for name, call in our_calls(X, smaller, (np.quantile(values, 0.4), None)).items():
        if wanted(name):
            ours = seconds([lambda call=call: call(fresh(fit))], budget)
            theirs = seconds(ways(name), budget) if ways else None
            cells[name] = f"{ours / base:.2f}" + (f" ({theirs / ours:.1f}x)" if theirs else "")
    return cells


def many_column(family, rows, budget):
    y, X, options, _, _ = simulate(family, (max(rows // 50, 1), min(rows, 50)), 2, 0.4)
    many = cl.fit_many(y, X, progress=False, **options)
    calls = {
        "fit_many": lambda _: cl.fit_many(y, X, progress=False, **options),
        "se and status": lambda m: (m.se, m.status),
        "conf_int": lambda m: m.conf_int(),
        "failures": lambda m: m.failures(),
        "to_frame": lambda m: m.to_frame(),
        "pickle": pickle.dumps,
    }
    return over_the_first(calls, many, budget)


def factor_column(family, rows, budget):
    y, X, options, _, _ = simulate(family, (rows,), 2, 0.4)
    levels = np.arange(rows) % min(max(rows // 100, 1), 50)
    table = pd.DataFrame({"lo": y.lower, "hi": y.upper, "x": X[:, 1], "g": levels})
    fitting = partial(cl.fit, "interval(lo, hi) ~ C(g) * x", table, **options)
    calls = {
        "fit": lambda _: fitting(),
        "effects": lambda fit: fit.marginal_effects(),
        "effects on recorded mean": lambda fit: fit.marginal_effects(kind="recorded_mean"),
    }
    return over_the_first(calls, fitting(), budget)


def over_the_first(calls, result, budget):
    (first, base), *rest = (
        (name, seconds([lambda call=call: call(fresh(result))], budget))
        for name, call in calls.items()
    )
    return {f"{first}, ms": f"{1e3 * base:.2f}", **{name: f"{t / base:.2f}" for name, t in rest}}


def show(title, families, make):
    columns = []
    for family in families:
        try:
            columns.append(make(family))
        except cl.FitError:
            columns.append({})  # ten rows may have no maximum
    print(f"\n{title:<32}" + "".join(f"{family:>19}" for family in families))
    for name in max(columns, key=len):
        print(f"{name:<32}" + "".join(f"{c.get(name, ''):>19}" for c in columns), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="?", default="", help="time the calls that match")
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--families", nargs="+", default=["poisson", "normal"], choices=FAMILIES)
    parser.add_argument("--kinds", nargs="+", default=["left"], choices=EVERY_KIND)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--seconds", type=float, default=0.01)
    given = parser.parse_args()
    warnings.simplefilter("ignore")  # statsmodels', on ten rows
    for rows in given.rows:

        def wanted(name, rows=rows):
            skipped = rows > 10_000 and not given.calls and re.search(SLOW, name)
            return re.search(given.calls, name) and not skipped

        for kind in given.kinds:
            if kind in KINDS:
                peers = kind == "left" and not given.no_peers
                make = partial(column, kind=kind, wanted=wanted, peers=peers)
            else:
                make = {"many": many_column, "factor": factor_column}[kind]
            if rows >= 1000 or kind != "factor":
                show(
                    f"{rows:,} rows, {kind}",
                    given.families,
                    partial(make, rows=rows, budget=given.seconds),
                )


if __name__ == "__main__":
    main()
