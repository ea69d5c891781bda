"""Rates against closed forms, long MCMC runs and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import censlik as cl
from censlik.areas.standards import age_weights

AGES = ["< 1 year", "1-24 years", "25 to 64", "65 years and over"]
US = np.array([3794901, 93242854, 142886880, 34709007]) / 274633642


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    area, age, year = np.indices((6, 4, 2)).reshape(3, -1)
    people = rng.integers(40_000, 90_000, 48)
    deaths = rng.poisson(
        people * np.exp(-6 + 0.6 * age + 0.2 * rng.normal(size=24)[area * 4 + age])
    )
    columns = {"Area": np.array(list("abcdef"))[area], "Age": np.array(AGES)[age], "Year": year}
    return pd.DataFrame({**columns, "State": area // 3, "People": people, "Deaths": deaths})


def direct(table, weights):
    cells = table.groupby(["Area", "Age"])[["Deaths", "People"]].sum()
    share = pd.Series(weights, AGES).reindex(cells.index, level="Age") / cells.People
    by_area = [(share**k * cells.Deaths).groupby("Area").sum() for k in (1, 2)]
    return 1e5 * by_area[0], 1e5 * np.sqrt(by_area[1])


@pytest.mark.parametrize(
    "options",
    [
        {"family": "poisson", "exposure": "People"},
        {"family": "binomial", "trials": "People"},
        {"family": "binomial", "link": "cloglog", "trials": "People"},
    ],
)
def test_a_saturated_fit_gives_the_directly_standardised_rate(table, options):
    fit = cl.fit("Deaths ~ Area * Age", table, **options)
    own = dict(zip(AGES, [1, 0, 2, 1], strict=True))
    for standard, weights in (("us2000", US), (own, [0.25, 0, 0.5, 0.25])):
        rates = fit.rates("Area", per=100_000, age="Age", standard=standard)
        estimate, se = direct(table, weights)
        assert_allclose(rates.estimate, estimate, rtol=2e-4)
        assert_allclose(rates.se, se, rtol=0.02)


def test_groupings(table):
    fit = cl.fit("Deaths ~ Area * Age", table, family="poisson", exposure="People")
    for by in ("State", ["State", "Age"], table.State, table.State[::-1], list(table.State)):
        sums = table.groupby(by)[["Deaths", "People"]].sum()
        rates = fit.rates(by)
        assert list(rates.index) == list(sums.index)
        assert_allclose(rates.estimate, sums.Deaths / sums.People, rtol=2e-4)
    assert_allclose(fit.rates().estimate, fit.predict(kind="rate"), rtol=2e-4)
    assert list(fit.rates().columns) == ["estimate", "se", "lower", "upper", "reliable"]


def test_years_in_the_model_stay_whole_numbers(table):
    fit = cl.fit("Deaths ~ Year", table, family="poisson", exposure="People")
    assert fit.rates("Year").index.dtype == np.int64


def test_labels_for_the_whole_table_skip_dropped_rows(table):
    gappy = table.assign(Year=table.Year.where(table.index != 5))
    fit = cl.fit("Deaths ~ Area + Year", gappy, family="poisson", exposure="People", missing="drop")
    for by in (table.Area, table.Area.to_numpy(), table.Area.drop(5)):
        assert_allclose(fit.rates(by).estimate, fit.rates("Area").estimate)
    assert 5 not in fit.rates().index


def errors_in_sds(rates, values, weights):
    """Of each rate's mean and ends, against a posterior with a column of weights for each."""
    weights = weights / weights.sum(axis=0)
    ends = [np.interp([0.025, 0.975], w.cumsum() - w / 2, values) for w in weights.T]
    exact = np.column_stack([values @ weights, ends])
    return np.abs(rates[["estimate", "lower", "upper"]] - exact).div(rates.se, axis=0).max()


def test_a_few_events_give_the_gamma_posterior():
    fit = cl.fit([4, 3, 12], np.eye(2)[[0, 0, 1]], family="poisson", exposure=[1, 1, 3])
    rates, exact = fit.rates([0, 0, 1], exceeds=4), stats.gamma([7, 12], scale=[1 / 2, 1 / 3])
    assert_allclose(rates.estimate, exact.mean(), rtol=1e-3)
    for end, share in (("lower", 0.025), ("upper", 0.975)):
        assert np.abs((rates[end] - exact.ppf(share)) / exact.std()).max() < 0.05
    assert_allclose(rates.p_exceeds, exact.sf(4), atol=0.01)
    assert list(cl.fit([3, 30], np.eye(2), family="poisson").rates().reliable) == [False, True]


@pytest.mark.parametrize(("family", "options"), [("poisson", {}), ("binomial", {"trials": 40})])
def test_one_event_or_one_hidden_cell_gives_its_own_posterior(family, options):
    y, eta = cl.Censored([1, 2, 3, 1, 1, 5], [1, 2, 3, 9, 4, 9]), np.linspace(-16, 4, 4001)
    rates = cl.fit(y, np.eye(6), family=family, **options).rates()
    weights = np.exp(cl.Likelihood(family, y, **options).loglik(eta[:, None] + np.zeros(6)))
    values = np.exp(eta) if family == "poisson" else special.expit(eta)
    assert (errors_in_sds(rates, values, weights) < [0.02, 0.1, 0.1]).all()


def test_a_rare_age_has_its_own_posterior_beside_random_effects():
    rng = np.random.default_rng(0)
    area, young = np.indices((20, 2)).reshape(2, -1)
    deaths = rng.poisson(500 * np.exp(rng.normal(0, 0.3, 20)))[area] * (1 - young)
    deaths[[1, 9, 21]] = 1
    table = pd.DataFrame({"area": area, "young": young, "deaths": deaths})
    rates = cl.fit("deaths ~ young + (1 | area)", table, family="poisson").rates("young")
    values = np.linspace(0, 2, 4001)
    weights = stats.gamma(3, scale=1 / 20).pdf(values)[:, None]
    assert (errors_in_sds(rates.iloc[1:], values, weights) < [0.02, 0.1, 0.1]).all()


def test_rows_of_no_weight_have_their_groups_rate(table):
    options = {"family": "poisson", "exposure": "People", "freq_weights": (table.index > 0) * 1}
    rates = cl.fit("Deaths ~ Age + (1 | Area)", table, **options).rates()
    assert_allclose(rates.iloc[0, :4].astype(float), rates.iloc[1, :4].astype(float))


@pytest.mark.parametrize("seed", range(6))
def test_two_groups_with_slopes_have_rates(seed):
    """The posterior then reaches variances that leave the coefficients no information."""
    rng, group = np.random.default_rng(seed), np.arange(8) % 2
    table = pd.DataFrame({"g": group, "x": rng.normal(size=8), "y": rng.poisson(200 + 99 * group)})
    rates = cl.fit("y ~ x + (1 + x | g)", table, family="poisson").rates("g")
    assert (abs(rates.estimate - table.groupby("g").y.mean()) < rates.se).all()


def test_a_negative_binomial_uses_each_rows_own_count():
    rng = np.random.default_rng(1)
    people = np.where(np.arange(400) % 2, 1e6, 500)
    deaths = rng.poisson(people * 0.01 * rng.gamma(4, 0.25, 400))
    hidden = (deaths > 0) & (deaths < 5)
    y = cl.Censored(np.where(hidden, 1, deaths), np.where(hidden, 4, deaths))
    fit = cl.fit(y, family="negative_binomial", exposure=people)
    rates, (rate, alpha) = fit.rates(), np.exp(fit.params)
    assert_allclose(rates.estimate[1::2], deaths[1::2] / 1e6, rtol=0.005)
    chances = stats.nbinom(1 / alpha, 1 / (1 + alpha * rate * 500)).pmf([1, 2, 3, 4])
    expected = (1 / alpha + chances @ [1, 2, 3, 4] / chances.sum()) / (1 / (alpha * rate) + 500)
    assert rates.estimate[hidden].mean() == pytest.approx(expected, rel=0.01)
    pd.testing.assert_frame_equal(rates, fit.rates())


@pytest.mark.parametrize("spread", [0.0, 0.5])
def test_a_random_intercept_against_brute_force(spread):
    """With no spread the estimated sd is 0, which must not make the areas' rates all one."""
    rng = np.random.default_rng(2)
    people = rng.uniform(3, 25, 12)
    deaths = (
        rng.poisson(people * np.exp(spread * rng.normal(size=12))) if spread else people.round()
    )
    y = cl.Censored(np.where(deaths < 10, 0, deaths), np.maximum(deaths, 9))
    rates = cl.fit(y, family="poisson", exposure=people, groups=np.arange(12)).rates()

    eta = np.linspace(-5, 3, 1601)
    rows = np.exp(cl.Likelihood("poisson", y, exposure=people).loglik(eta[:, None] + np.zeros(12)))
    density = np.zeros(rows.shape)
    for sd in np.arange(0.01, 2, 0.02):
        prior = stats.norm.pdf(eta, np.linspace(-1.5, 1.2, 136)[:, None], sd)
        each = prior @ rows
        density += (
            stats.t.pdf(sd / 2.5, 3)
            * rows
            * (prior.T @ (each.prod(axis=1)[:, None] / (each + 1e-300)))
        )
    cdf = integrate.cumulative_trapezoid(density, axis=0, initial=0) / density.sum(axis=0)
    for end, share in (("lower", 0.025), ("upper", 0.975)):
        exact = np.exp([np.interp(share, column, eta) for column in cdf.T])
        assert np.abs((rates[end] - exact) / rates.se).max() < 0.2
    assert (
        np.abs((rates.estimate - np.exp(eta) @ density / density.sum(axis=0)) / rates.se).max()
        < 0.1
    )


def test_two_variances_near_zero_against_the_normal_posterior():
    """Counts are so large that their logs are normal, which leaves only the variances to sample."""
    rng, (area, year) = np.random.default_rng(2), np.indices((6, 4)).reshape(2, -1)
    people = 3000 * np.exp(rng.normal(0, 0.8, 6))[area]
    table = pd.DataFrame({"a": area, "t": year, "n": people, "y": (y := rng.poisson(people))})
    graph = {i: [i + 1] for i in range(5)}
    fit = cl.fit("y ~ spatial(a) + walk(t)", table, family="poisson", exposure="n", graph=graph)
    steps = [np.diff(np.eye(size), axis=0) for size in (6, 4)]
    smooth, walk = (np.linalg.pinv(step.T @ step) for step in steps)
    smooth /= np.exp(np.log(smooth.diagonal()).mean())
    sd, share = np.exp(rng.uniform(-8, 0, (2, 8000, 1, 1))), rng.random((8000, 1, 1))
    by_area = sd[0] ** 2 * ((1 - share) * np.eye(6) + share * smooth)
    cov = by_area[:, area][:, :, area] + sd[1] ** 2 * walk[np.ix_(year, year)] + 100
    precision, logs = np.linalg.inv(cov + np.diag(1 / y)), np.log(y / people)
    weights = np.sqrt(np.linalg.det(precision) / np.exp(precision @ logs @ logs))
    weights *= (sd * stats.t.pdf(sd / 2.5, 3)).prod(axis=0).ravel()
    spread = np.sqrt(1 / y - np.einsum("mii->mi", precision) / y**2)
    rates, law = fit.rates(), stats.norm(logs - precision @ logs / y, spread)
    for end, share in (("lower", 0.025), ("upper", 0.975)):
        below = np.average(law.cdf(np.log(rates[end].to_numpy())), 0, weights)
        assert np.abs(stats.norm.ppf(below) - stats.norm.ppf(share)).max() < 0.15


@pytest.mark.parametrize(("name", "covariate"), [("scotland", "x"), ("germany", "smoking")])
def test_long_mcmc_runs(shared, name, covariate):
    stem = shared / "mixed" / f"{name}_1to9"
    data, expected = pd.read_csv(f"{stem}.csv"), pd.read_csv(f"{stem}_rates.csv", index_col=0)
    formula = f"interval(lower, upper) ~ {covariate} + spatial(area)"
    fit = cl.fit(formula, data, family="poisson", exposure="E", graph=f"{stem}_neighbours.csv")
    rates = fit.rates("area", exceeds=1).rename(columns={"estimate": "mean"})
    for column, tolerance in (("mean", 0.1), ("lower", 0.2), ("upper", 0.2)):
        assert (abs(rates[column] - expected[column]) / expected.sd).max(skipna=False) < tolerance
    assert_allclose(rates.p_exceeds, expected.p_exceeds, atol=0.03)


def test_intervals_cover_hidden_and_shown_areas_and_their_regions():
    rng, side = np.random.default_rng(3), 20
    row, column = np.divmod(area := np.arange(side**2), side)
    pairs = np.argwhere(np.abs(row[:, None] - row) + np.abs(column[:, None] - column) == 1)
    graph, adjacent = cl.read_graph(pairs), np.zeros((side**2,) * 2)
    adjacent[tuple(pairs.T)] = 1
    sizes, axes = np.linalg.eigh(np.diag(adjacent.sum(axis=1)) - adjacent)
    root = axes[:, 1:] / np.sqrt(sizes[1:])
    root /= np.exp(np.log((root**2).sum(axis=1)).mean() / 2)
    covered = {"hidden": [], "shown": [], "regions": []}
    for _ in range(12):
        rate = np.exp(0.35 * root @ rng.normal(size=side**2 - 1) + 0.2 * rng.normal(size=side**2))
        data = pd.DataFrame(
            {"area": area, "region": area // 5, "n": np.exp(rng.normal(2.2, 1, side**2))}
        )
        deaths = rng.poisson(data.n * rate)
        data["deaths"] = np.where(hidden := deaths < 10, "S", deaths.astype(str))
        options = {"family": "poisson", "exposure": "n", "markers": {"S": (0, 9)}, "graph": graph}
        fit = cl.fit("deaths ~ spatial(area)", data, **options)
        rates, regions = fit.rates("area"), fit.rates("region")
        inside = (rates.lower < rate) & (rate < rates.upper)
        true = np.bincount(data.region, data.n * rate) / np.bincount(data.region, data.n)
        covered["hidden"] += list(inside[hidden])
        covered["shown"] += list(inside[~hidden])
        covered["regions"] += list((regions.lower < true) & (true < regions.upper))
    assert 0.45 < len(covered["hidden"]) / (12 * side**2) < 0.55
    for kind, flags in covered.items():
        assert 0.93 < np.mean(flags) < 0.97, kind


def test_no_age_is_skipped(table):
    def rates(rows, standard="us2000"):
        fit = cl.fit("Deaths ~ Area + Age", rows, family="poisson", exposure="People")
        return fit.rates("Area", age="Age", standard=standard)

    with pytest.raises(cl.DataError, match="'25 to 64' in 'c'"):
        rates(table[(table.Area != "c") | (table.Age != AGES[2])])
    with pytest.raises(
        cl.DataError, match=r"ages 1 to 24, 65 and over are in none.*'< 1 year': 3794901"
    ):
        rates(table[table.Age.isin(AGES[::2])])
    with pytest.raises(cl.DataError, match="no weight for the ages '< 1 year'"):
        rates(table, dict.fromkeys(AGES[1:], 1))
    with pytest.raises(cl.DataError, match="No row has the standard's ages '99'"):
        rates(table, dict.fromkeys([*AGES, "99"], 1))


@pytest.mark.parametrize(
    "labels",
    [
        ["0-14", "15\u201364", "65+"],
        ["Under 15", "Aged 15 to 64", "65 and older"],
        ["<=14 yrs", "[15,65)", ">64"],
        ["Y_LT15", "Y15-64", "Y_GE65"],
    ],
)
def test_labels_of_ages(labels):
    assert_allclose(age_weights(pd.Index(labels), "europe2013"), [0.16, 0.645, 0.195])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["0-17", "18+"], "no boundary at 18"),
        (["0-4", "0-14", "15+"], "overlap"),
        (["0+", "Not Stated"], "'Not Stated' is no range"),
        ([0, 5, 10], "no boundary at 6"),
    ],
)
def test_unclear_ages_are_refused(labels, message):
    with pytest.raises(cl.DataError, match=message):
        age_weights(pd.Index(labels), "europe2013")


def test_what_has_no_rate_is_refused(table):
    with pytest.raises(ValueError, match="of counts"):
        cl.fit("Deaths ~ 1", table, family="normal").rates()
    with pytest.raises(ValueError, match="exposure="):
        cl.fit("Deaths ~ 1", table, family="poisson", offset="np.log(People)").rates()
    with pytest.raises(ValueError, match="names no column"):
        cl.fit("Deaths ~ 1", table, family="poisson").rates([])
    with pytest.raises(ValueError, match="needs all of"):
        cl.fit("Deaths ~ 1", table, family="poisson").rates("Area", age="Age")
