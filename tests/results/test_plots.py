"""What the plots show, on tables such as agencies publish."""

import numpy as np
import pandas as pd
import pytest
from hosts import host
from numpy.testing import assert_allclose

import censlik as cl

STATES = [f"State of {a}{b}" for a in "ABC" for b in "abcdefghijklmnopq"]
AGES = ["< 1 year", "1-4 years", "5-14 years", "15-24 years"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product(
        [STATES, range(2018, 2022), AGES], names=["State", "Year", "Age"]
    )
    table = rows.to_frame(index=False).assign(Population=10 ** rng.uniform(2, 7, len(rows)))
    deaths = rng.poisson(3e-4 * table.Population * np.exp(rng.normal(0, 0.2, 51)).repeat(16))
    return table.assign(Deaths=np.where(deaths < 10, "0-9", deaths), hidden=deaths < 10)


@pytest.fixture(scope="module")
def fit(table):
    return cl.fit("Deaths ~ State + Year + Age", table, family="poisson", exposure="Population")


def drawn(fit, *kind, layout="constrained", **options):
    figure = host("matplotlib.figure").Figure((7, 4.4), layout=layout)
    ax = fit.plot(*kind, ax=figure.subplots(), **options)
    figure.draw_without_rendering()
    return ax


def texts(labels):
    return [label.get_text() for label in labels]


def test_levels_are_named_in_reading_order(fit):
    labels = drawn(fit, term="State").get_xticklabels()
    assert texts(labels) == STATES
    assert (np.diff([label.get_window_extent().x0 for label in labels]) > 7).all()
    assert texts(drawn(fit, term="Age").get_xticklabels()) == AGES


def test_years_are_ticked_at_years(fit):
    ax = drawn(fit, term="Year")
    assert {"2018", "2019", "2020", "2021"} <= set(texts(ax.get_xticklabels()))
    assert (ax.get_xticks() % 1 == 0).all()


def test_hidden_rows_lie_on_the_axis_in_the_unit_asked_for(fit, table):
    ax = drawn(fit, term="Year", per=100_000)
    heights = np.concatenate([points.get_offsets()[:, 1] for points in ax.collections[1:]])
    assert_allclose(heights.max(), (9e5 / table.Population[table.hidden]).max())
    assert ax.get_ylim()[0] < heights.min() and heights.max() < ax.get_ylim()[1]
    assert ax.get_ylabel() == "Deaths per 100,000"
    assert_allclose(ax.lines[0].get_ydata(), 30, rtol=0.1)
    assert_allclose(ax.lines[0].get_ydata(), 1e5 * drawn(fit, term="Year").lines[0].get_ydata())


@pytest.mark.parametrize("layout", [None, "constrained"])
@pytest.mark.parametrize("term", ["State", "Year"])
def test_the_legend_covers_neither_data_nor_labels(fit, term, layout):
    ax = drawn(fit, term=term, layout=layout)
    legend = ax.get_legend().get_window_extent()
    assert legend.y0 >= 0 and legend.y1 <= ax.xaxis.get_tightbbox().y0


def test_per_needs_rates(fit):
    host("matplotlib")
    for call in (
        lambda: cl.fit([1.0, 2, 4], family="normal").plot(per=100),
        lambda: fit.plot(per=0),
        lambda: fit.plot("residuals", per=100),
    ):
        with pytest.raises(ValueError, match=r"^per "):
            call()


def test_a_caterpillar_has_the_levels_in_order_of_their_effects(table):
    fit = cl.fit(
        "Deaths ~ (1 | State) + walk(Year)", table, family="poisson", exposure="Population"
    )
    effects, ax = fit.random_effects(), drawn(fit, "random_effects")
    wanted = effects.loc["State"].sort_values("estimate")
    assert texts(ax.get_yticklabels()) == list(wanted.index)
    assert_allclose(ax.lines[0].get_xdata(), wanted.estimate)
    walk = drawn(fit, "random_effects", term="walk(Year)").lines[0]
    assert_allclose(walk.get_data(), [range(2018, 2022), effects.estimate["walk(Year)"]])
    assert "random effects at 0" in drawn(fit).get_title("right")


@pytest.mark.parametrize(("term", "name"), [("(1 | State)", "State"), ("walk(Year)", "walk(Year)")])
def test_a_formula_of_random_terms_is_plotted_along_their_levels(table, term, name):
    fit = cl.fit(f"Deaths ~ {term}", table, family="poisson", exposure="Population")
    ax, first = drawn(fit), table.drop_duplicates("State" if name == "State" else "Year")
    assert ax.get_xlabel() == name
    assert_allclose(ax.lines[0].get_ydata(), fit.predict(first, "rate"))
