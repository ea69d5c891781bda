"""A spatial fit with every area's interval, against INLA by a yardstick, on one thread.

The unit is `splu` of the counties' graph Laplacian plus the identity. INLA 26.06.08, built with
OpenBLAS, took 480 units for the counties and 13,000 for the counties by age by year.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, spatial
from scipy.sparse.linalg import splu
from threadpoolctl import threadpool_limits
from timing import best_times

import censlik as cl

SHARED = Path(__file__).resolve().parents[2] / "shared"
AGES = ["0-4", *(f"{age}-{age + 9}" for age in range(5, 85, 10)), "85+"]
OPTIONS = {"family": "poisson", "exposure": "Population", "threads": 1}


def planar_graph(areas: int, rng: np.random.Generator) -> cl.Graph:
    triangles = spatial.Delaunay(rng.random((areas, 2))).simplices
    return cl.read_graph(np.vstack([triangles[:, :2], triangles[:, 1:], triangles[:, ::2]]))


def laplacian(graph: cl.Graph, ridge: float) -> sparse.csc_array:
    return (sparse.diags_array(graph.neighbours.sum(axis=1) + ridge) - graph.neighbours).tocsc()


def area_effects(graph: cl.Graph, rng: np.random.Generator) -> np.ndarray:
    smooth = splu(laplacian(graph, 0.1)).solve(rng.normal(size=len(graph)))
    return 0.2 * smooth / smooth.std() + 0.1 * rng.normal(size=len(graph))


def with_deaths(
    table: pd.DataFrame, log_rate: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    deaths = rng.poisson(table.Population * np.exp(log_rate))
    hidden = (deaths > 0) & (deaths < 10)
    return table.assign(lower=np.where(hidden, 1, deaths), upper=np.where(hidden, 9, deaths))


def counties() -> tuple[pd.DataFrame, cl.Graph]:
    table = cl.read_table(SHARED / "tables" / "wonder_breast_county.txt")
    return table.rename(columns={"County Code": "Area"}), cl.read_graph(
        SHARED / "areas" / "county_adjacency.txt"
    )


def report(name: str, table: pd.DataFrame, fit_it, rates_of, yardstick, inla: float) -> None:
    fit = fit_it()
    calls = {"unit": yardstick, "fit": fit_it, "rates": lambda: rates_of(fit)}
    times = best_times(calls, 0.3, 3 if len(table) < 10**4 else 1)
    units = (times["fit"] + times["rates"]) / times["unit"]
    hidden = 1 - fit.censoring["exact"] / fit.nobs
    print(
        f"{name}, {fit.nobs:,} rows, {hidden:.0%} hidden: fit {times['fit']:.2f} s, rates "
        f"{times['rates']:.2f} s; {units:.0f} units of {1e3 * times['unit']:.1f} ms; "
        f"{inla / units:.1f}x INLA",
        flush=True,
    )


def time_counties(cases: list[str], rng: np.random.Generator) -> None:
    table, graph = counties()
    at = graph.ids.get_indexer(table.Area)
    own = cl.Graph(graph.ids[at[at >= 0]], graph.neighbours[at[at >= 0]][:, at[at >= 0]])
    own.neighbours.resize((len(table),) * 2)
    matrix = laplacian(own, 1)
    options = OPTIONS | {"graph": graph, "unmatched": "island"}
    if "counties" in cases:
        read = {"markers": {"Suppressed": (0, 9), "Missing": None}, "missing": "drop"}
        report(
            "Counties",
            table,
            lambda: cl.fit("Deaths ~ spatial(Area)", table, **options, **read),
            lambda fit: fit.rates("Area", per=100_000),
            lambda: splu(matrix),
            480,
        )
    if "ages" in cases:
        area, age, year = np.indices((len(table), 10, 10)).reshape(3, -1)
        people = pd.to_numeric(table.Population, errors="coerce").fillna(1e4).to_numpy() / 20
        long = pd.DataFrame(
            {
                "Area": table.Area.to_numpy()[area],
                "Age": np.array(AGES)[age],
                "Year": 2010 + year,
                "Population": people[area].round() + 1,
            }
        )
        walk = rng.normal(0, 0.03, 10).cumsum()
        log_rate = -9.6 + 0.5 * age + walk[year] + area_effects(graph, rng)[at][area]
        long = with_deaths(long, log_rate, rng)
        formula = "interval(lower, upper) ~ Age + walk(Year) + spatial(Area)"
        report(
            "By age and year",
            long,
            lambda: cl.fit(formula, long, **options),
            lambda fit: fit.rates("Area", per=100_000, age="Age", standard="us2000"),
            lambda: splu(matrix),
            13_000,
        )


def time_tracts(rng: np.random.Generator) -> None:
    graph = planar_graph(85_000, rng)
    table = pd.DataFrame({"Area": graph.ids, "Population": rng.uniform(1500, 7000, len(graph))})
    table = with_deaths(table, -6 + area_effects(graph, rng), rng)
    start = time.perf_counter()
    fit = cl.fit("interval(lower, upper) ~ spatial(Area)", table, graph=graph, **OPTIONS)
    fitted = time.perf_counter()
    fit.rates("Area")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"85,000 areas: fit {fitted - start:.1f} s, rates {time.perf_counter() - fitted:.1f} s, "
        f"the process's peak {peak:.2f} GB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["counties", "ages", "tracts"])
    cases = parser.parse_args().cases
    with threadpool_limits(1):
        if not SHARED.is_dir():
            print("The counties need the folder of published data beside the checkout.")
        elif {"counties", "ages"} & set(cases):
            time_counties(cases, np.random.default_rng(0))
        if "tracts" in cases:
            time_tracts(np.random.default_rng(1))
