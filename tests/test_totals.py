"""Totals are known by their arithmetic, and chance does not pass for it."""

import io

import numpy as np
import pandas as pd
import pytest

import censlik as cl
from censlik.tables.cells import Table
from censlik.tables.totals import find_totals


def published(counts):
    return ["x" if 0 < count < 5 else f"{count:,}" for count in counts]


def found(table):
    rows = [totals.rows for totals in find_totals(Table(table), ["n"])]
    return np.unique(np.concatenate(rows)).tolist() if rows else []


def by_sex(seed, areas=8, mean=25, label="Molemmat"):
    """Two sexes and their total in each area and year, and which rows are totals."""
    counts = np.random.default_rng(seed).negative_binomial(3, 3 / (3 + mean), (2 * areas, 2))
    index = pd.MultiIndex.from_product(
        [[f"A{k}" for k in range(areas)], [2020, 2021], ["M", "F", label]],
        names=["area", "year", "sex"],
    )
    return pd.DataFrame(
        {"n": np.column_stack([counts, counts.sum(1)]).ravel()}, index
    ).reset_index()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("form", ["plain", "hidden", "shuffled", "rounded", "coded", "excerpt"])
def test_a_level_that_sums_the_others_in_its_groups(form, seed):
    table = by_sex(seed, mean=300 if form == "rounded" else 25)
    if form == "hidden":
        table["n"] = published(table["n"])
    elif form == "rounded":
        table["n"] = (table["n"] + 2) // 5 * 5
    elif form != "plain":
        table = table.sample(frac=0.85 if form == "excerpt" else 1, random_state=seed)
    expected = np.flatnonzero(table["sex"] == "Molemmat").tolist()
    if form == "coded":
        table["sex"] = table["sex"].map({"M": 1, "F": 2, "Molemmat": 9})
    assert found(table) == expected


def test_totals_of_totals():
    table = by_sex(0)
    nation = table.groupby(["year", "sex"], as_index=False)["n"].sum().assign(area="Suomi")
    table = pd.concat([table, nation], ignore_index=True)
    assert found(table) == table.index[(table.sex == "Molemmat") | (table.area == "Suomi")].tolist()


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("hidden", [False, True])
def test_regions_and_their_nation_among_districts(step, hidden):
    blocks = [[41, 3, 78, 120], [15, 66, 32], [230, 0, 54, 19, 87], [61, 140]]
    counts = [sum(map(sum, blocks)), *(n for block in blocks for n in [sum(block), *block])]
    names = [f"P{k}" for k in range(len(counts))]
    table = pd.DataFrame({"place": names, "n": published(counts) if hidden else counts})[::step]
    assert sorted(table.index[found(table)]) == [0, 1, 6, 10, 16]


@pytest.mark.parametrize(("place", "excess"), [(0, 0), (17, 0), (60, 0.001), (0, 0.008)])
def test_a_grand_total_anywhere_and_from_another_source(place, excess):
    counts = np.random.default_rng(1).lognormal(3.5, 1.2, 60).astype(int)
    counts = np.insert(counts, place, round(counts.sum() * (1 + excess)))
    table = pd.DataFrame({"place": [f"P{k}" for k in range(61)], "n": published(counts)})
    assert found(table) == [place]


@pytest.mark.parametrize("step", [1, -1])
def test_three_tiers_of_totals_in_one_column(step):
    def with_totals(counts):
        if counts.ndim == 0:
            return [(counts.item(), False)]
        return [(counts.sum(), True), *(row for part in counts for row in with_totals(part))]

    rows = with_totals(np.random.default_rng(1).poisson(60, (3, 2, 3)))[::step]
    table = pd.DataFrame(rows, columns=["n", "total"]).assign(place=list(map(str, range(28))))
    assert found(table[["place", "n"]]) == table.index[table.total].tolist()


@pytest.mark.parametrize(
    ("counts", "total"),
    [
        ([134, "x", 258, 121, 516], 4),
        ([14, "x", 28, 11, 9, "x", 17, 22, 106], 8),
        ([131, 40, "x", 25, 0, 41, 22], 0),
        ([1234, 2871, 945, 9939, 3310, 1502, 77], 3),
    ],
)
def test_an_unlabelled_total_of_a_few_rows(counts, total):
    table = pd.DataFrame({"place": list("ABCDEFGHI")[: len(counts)], "n": map(str, counts)})
    assert found(table) == [total]


@pytest.mark.parametrize("counts", [[14, "x", 28, 131], ["x", "x", "x", 7], [9, "x", "x", 4, 160]])
def test_a_labelled_total_of_a_few_rows_whose_hidden_parts_may_be_large(counts):
    places = [*"ABCD"[: len(counts) - 1], "Total"]
    assert found(pd.DataFrame({"place": places, "n": map(str, counts)})) == [len(counts) - 1]


def districts(seed):
    """A nation, four regions and their districts, listed in that order."""
    rng = np.random.default_rng(seed)
    blocks = [rng.integers(20, 400, size) for size in (5, 3, 7, 6)]
    n = [sum(map(sum, blocks)), *map(sum, blocks), *np.concatenate(blocks)]
    kinds = ["N", *"RRRR", *"D" * 21]
    return pd.DataFrame({"place": [f"P{k}" for k in range(26)], "kind": kinds, "n": n})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", ["above", "below", "no nation", "mixed districts", "by kind"])
def test_regions_that_stand_apart_from_their_districts(form, seed):
    table = districts(seed)
    mixed = table[5:].sample(frac=1, random_state=seed)
    table = {
        "above": table,
        "below": table[::-1],
        "no nation": table[1:],
        "mixed districts": pd.concat([table[:5], mixed]),
        "by kind": table.sample(frac=1, random_state=seed),
    }[form]
    given = table if form == "by kind" else table.drop(columns="kind")
    assert found(given) == np.flatnonzero(table.kind != "D").tolist()
    assert cl.fit("n ~ 1", given, family="poisson", totals="drop").nobs == 21


@pytest.mark.parametrize("columns", [["place", "year", "n"], ["kind", "place", "year", "n"]])
def test_regions_and_their_nation_in_each_year(columns):
    table = pd.concat([districts(k).assign(year=2020 + k) for k in range(4)], ignore_index=True)
    for rows in (table, table.sort_values("place", key=lambda p: p.str[1:].astype(int))):
        assert found(rows[columns]) == np.flatnonzero(rows.kind != "D").tolist()


def test_subtotals_that_cannot_be_found_are_never_left_in_silently():
    table = districts(0).drop(columns="kind").replace("P0", "Total")
    table = pd.concat([table[:1], table[1:].sample(frac=1, random_state=0)])
    with pytest.raises(cl.DataError, match="subtotals too"):
        cl.fit("n ~ 1", table, family="poisson", totals="drop")
    with pytest.raises(cl.DataError, match="subtotals too"):
        cl.read_table(io.StringIO(table.to_csv(index=False)), totals="drop")


def test_totals_are_never_named_by_their_own_amounts():
    table = pd.DataFrame({"g": list("abababab"), "n": [1234, 2871, 945, 3310, 1502, 77, 60, 9999]})
    for given in (table, table.astype(str), cl.read_table(io.StringIO(table.to_csv(index=False)))):
        with pytest.raises(cl.DataError, match="holds totals in row 7"):
            cl.fit("n ~ 1", given, family="poisson")


def test_a_total_of_levels_that_overlap():
    counts = np.random.default_rng(0).negative_binomial(3, 0.02, (20, 5))
    ages = ["0-14", "15-24", "25-44", "45-64", "65+", "0-24", "Kaikki"]
    index = pd.MultiIndex.from_product([list("ABCDEFGHIJKLMNOPQRST"), ages], names=["area", "age"])
    n = np.column_stack([counts, counts[:, :2].sum(1), counts.sum(1)]).ravel()
    table = pd.DataFrame({"n": n}, index).reset_index()
    assert set(table.age[found(table)]) - {"0-24"} == {"Kaikki"}


def test_chance_raises_no_alarm():
    rng = np.random.default_rng(0)
    laws = [
        lambda n: rng.poisson(rng.choice([2, 8, 30, 300]), n),
        lambda n: rng.integers(0, rng.choice([20, 100, 1000]), n),
        lambda n: rng.geometric(1 / rng.choice([10, 50, 300]), n),
        lambda n: rng.poisson(rng.lognormal(3, 1, n)),
    ]
    alarms = 0
    for k in range(3000):
        areas, levels = rng.integers(3, 16), rng.choice([1, 1, 2, 3, 4])
        counts = laws[k % 4](areas * levels)
        columns = {
            "area": np.repeat(np.arange(areas), levels).astype(str),
            "group": list("abcd"[:levels]) * areas,
            "n": published(counts) if k % 3 == 0 else counts,
        }
        alarms += bool(found(pd.DataFrame(columns)))
    assert alarms <= 1  # a few small tables do have a row that is exactly the sum of the rest


@pytest.mark.parametrize(
    "amounts",
    [
        lambda rng: np.tile([1, 2, 3], 40),  # doses
        lambda rng: np.arange(1, 121),  # row numbers
        lambda rng: rng.poisson(5000, 120),
        lambda rng: np.outer(rng.integers(20, 900, 40), [1, 1, 2]).ravel(),  # a trial's arms
        lambda rng: rng.poisson(np.tile([4000, 6000, 10_050], 40)),  # a steady share near a half
        lambda rng: rng.poisson(0.4, 120),
    ],
)
def test_designs_are_no_totals(amounts):
    table = by_sex(0, areas=20).assign(n=amounts(np.random.default_rng(0)))
    assert found(table) == []


@pytest.mark.parametrize("last", [np.nan, 0])
def test_values_that_hardly_vary_are_no_totals(last):
    assert (
        found(pd.DataFrame({"place": map(str, range(25)), "n": [2021, 2022, 2023] * 8 + [last]}))
        == []
    )


def test_panels_with_many_columns_raise_no_alarm():
    rng = np.random.default_rng(0)
    for _ in range(150):
        areas = [f"A{k}" for k in range(rng.integers(8, 25))]
        index = pd.MultiIndex.from_product(
            [areas, range(2019, 2023), list("MFX")], names=list("ays")
        )
        table = index.to_frame(index=False)
        table["people"] = np.repeat(rng.lognormal(10, 1, len(areas)).astype(int), 12)
        deaths = rng.poisson(table["people"] / 4000)
        table = table.assign(n=published(deaths), rate=(1e5 * deaths / table["people"]).round(1))
        assert not find_totals(Table(table), list(table))


def test_the_word_total_on_rows_that_sum_nothing():
    for seed in range(30):
        table = by_sex(seed, areas=2, label="Total")
        assert found(table.assign(n=np.random.default_rng(seed).integers(5, 200, 12))) == []


def test_a_fit_stops_whatever_made_the_frame():
    table = by_sex(0)
    with pytest.raises(cl.DataError, match=r"'Molemmat' in 'sex'.*totals=\"drop\"") as raised:
        cl.fit("n ~ 1", table, family="poisson")
    assert raised.value.rows.tolist() == list(range(2, 48, 3))
    fit = cl.fit("n ~ 1", table, family="poisson", totals="drop")
    assert fit.params["Intercept"] == pytest.approx(np.log(table.n[table.sex != "Molemmat"].mean()))
    assert "Dropped 16 Total rows" in fit.summary()
    assert cl.fit("n ~ 1", table, family="poisson", totals="keep").nobs == 48
    assert cl.fit_many("n ~ 1", table, family="poisson", by="sex").ok.all()
    assert cl.fit("n ~ 1", table[table.sex == "Molemmat"], family="poisson").nobs == 16


def test_a_file_remembers_its_totals_when_they_no_longer_add_up():
    table = cl.read_table(io.StringIO(by_sex(0).to_csv(index=False)))
    with pytest.raises(cl.DataError, match="count twice"):
        cl.fit("n ~ 1", table[table.sex != "F"], family="poisson")
    assert cl.fit("n ~ 1", table[table.sex == "Molemmat"], family="poisson").nobs == 16


def test_published_totals(shared):
    nation = cl.read_table(shared / "tables/nci_county_incidence.csv")
    with pytest.raises(cl.DataError, match=r"'US \(SEER.* row 0"):
        cl.fit("`Average Annual Count` ~ 1", nation, family="poisson")
    table = cl.read_table(shared / "tables/nchs_covid_sex_age_state.csv", totals="drop")
    assert not (table.State == "United States").any() and not (table.Sex == "All Sexes").any()
    assert len(set(table["Age group"])) == 15 and "All Ages" not in set(table["Age group"])
    table = cl.read_table(shared / "tables/ameli_excerpt.csv", totals="drop")
    assert set(table.sexe) == {1, 2} and "999" not in set(table.dept)
    for name in ("wonder_state_sex_age.txt", "scotland_icu.csv", "nhanes_2017_metals.csv"):
        assert "totals" not in cl.read_table(shared / "tables" / name).attrs
