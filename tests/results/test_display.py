"""Printing, pickling and plots."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hosts import host
from numpy.testing import assert_allclose
from result_cases import MODELS, Case

import censlik as cl
from censlik.cli import main

LABEL = "<b>$\\x^$\x1b[2J"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    y = rng.negative_binomial(3, 0.3, 80)
    return pd.DataFrame(
        {"y": np.where(y < 5, "0-4", y), "g": ["0a", LABEL] * 40, "x": rng.random(80)}
    )


@pytest.fixture(scope="module")
def fit(table):
    return cl.fit("y ~ g + x", table, family="negative_binomial")


def test_labels_stay_text(fit):
    for result in (fit, fit.summary(), fit.compare_naive(), fit.profile(1)):
        assert "\x1b" not in repr(result)
        assert "&lt;b&gt;" in result._repr_html_()
        assert "<b>" not in result._repr_html_()


def test_natural_scales(fit):
    assert f"{np.exp(fit.params['log_alpha']):.5g}" in fit.summary().split("\nalpha")[1]
    assert "rate ratio" in fit.summary(ratios=True)
    assert_allclose(fit.ratios()[["lower", "upper"]], np.exp(fit.conf_int()[:3]))
    with pytest.raises(ValueError, match="not a ratio"):
        Case("normal").fit.summary(ratios=True)


def test_results_pickle(fit, table):
    results = [fit.summary(), fit.impute(2), fit.compare_naive(), fit.profile("x"), fit]
    copies = pickle.loads(pickle.dumps(results))
    assert list(map(repr, copies)) == list(map(repr, results))
    assert_allclose(copies[-1].predict(table, level=0.9), fit.predict(level=0.9))


@pytest.mark.parametrize("kind", ["data", "naive", "residuals", "profile"])
def test_plots_draw_on_the_axes_given(fit, kind):
    figure = host("matplotlib.figure").Figure()
    fits = [fit, cl.fit([1.0, 2, 4], family="normal"), *(Case(model, 60).fit for model in MODELS)]
    for each, ax in zip(fits, figure.subplots(3, 3).flat, strict=True):
        assert each.plot(kind, ax) is ax
        assert ax.lines
    if kind == "data":
        fit.plot(ax=figure.axes[0], term="g")
    figure.draw_without_rendering()


def test_command_line_plot_and_ratios(table, tmp_path, capsys):
    host("matplotlib")
    table.to_csv(tmp_path / "t.csv", index=False)
    plot = tmp_path / "fit.png"
    main(
        [
            "fit",
            str(tmp_path / "t.csv"),
            "y ~ x",
            "--family",
            "poisson",
            "--ratios",
            "--plot",
            str(plot),
        ]
    )
    assert "rate ratio" in capsys.readouterr().out
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("layout", [None, "constrained"])
@pytest.mark.parametrize("kind", ["data", "residuals", "profile"])
def test_the_legend_stays_within_the_figure(fit, kind, layout):
    figure = host("matplotlib.figure").Figure(layout=layout)
    legend = fit.plot(kind, figure.subplots()).get_legend()
    figure.draw_without_rendering()
    assert figure.bbox.count_contains(legend.get_window_extent().corners()) == 4


def test_a_narrow_figure_has_a_narrow_legend(fit):
    figure = host("matplotlib.figure").Figure((3.2, 4), layout="constrained")
    legend = fit.plot("data", figure.subplots()).get_legend()
    figure.draw_without_rendering()
    assert figure.bbox.count_contains(legend.get_window_extent().corners()) == 4


def test_a_kind_in_the_place_of_new_data_is_named(fit):
    for call in (fit.predict, fit.marginal_effects):
        with pytest.raises(TypeError, match="Write kind='rate'"):
            call("rate")


def test_the_summary_says_what_a_profile_makes_of_the_covariance(table):
    for options, remark in (({"cov": "robust"}, "not robust"), ({"cluster": "c"}, "adjusted for")):
        fit = cl.fit("y ~ x", table.assign(c=np.arange(80) // 4), family="poisson", **options)
        assert remark in fit.summary(method="profile")


@pytest.mark.parametrize(
    "levels", [["< 1 year", "1-4 years", "5-14 years", "15-24 years"], [-1, -0.5, 0.25, 0.5]]
)
def test_the_summary_lists_levels_by_their_numbers(levels):
    table = pd.DataFrame({"age": levels * 2, "y": range(1, 9)})
    fit = cl.fit("y ~ 0 + C(age)", table, family="poisson")
    lines = [line.split("]") for line in fit.summary().splitlines() if line.startswith("C(age)")]
    names = [f"C(age)[{level}]" for level in table.age[:4]]
    assert [f"{label}]" for label, _ in lines] == names
    assert_allclose([float(cells.split()[0]) for _, cells in lines], fit.params[names], 1e-4)
