import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hosts import host
from numpy.testing import assert_allclose

import censlik as cl
from censlik.cli import main
from censlik.priors import Normal

COUNTIES = Path(__file__).parents[1] / "examples/counties.csv"
FIT = "fit counties.csv 'Deaths ~ Poverty' --family negative_binomial --exposure Population"
MARKED = f"{FIT} --marker Suppressed=1-9"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder of its own: its output, or its error if `fails` is a status."""
    monkeypatch.chdir(tmp_path)
    Path("counties.csv").write_bytes(COUNTIES.read_bytes())

    def run(command, fails=False):
        try:
            status = main(shlex.split(command))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert status == fails, err
        if fails:
            assert not out
            assert err.startswith("censlik: error: ") and err.count("\n") == 1
        return err if fails else out

    return run


def library_fit(fitter=cl.fit, rows=slice(None), **options):
    options |= {"exposure": "Population", "markers": {"Suppressed": (1, 9)}}
    table = cl.read_table(COUNTIES).loc[rows]
    return fitter("Deaths ~ Poverty", table, family="negative_binomial", **options)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--cluster County --scale '~ Poverty'", {"cluster": "County", "scale": "~ Poverty"}),
        ("--truncation 0 1000 --cov robust", {"truncation": (0, 1000), "cov": "robust"}),
        ("--prior 'Normal(0, 0.01)'", {"prior": Normal(0, 0.01)}),
        ("--cluster County --strata Region", {"cluster": "County", "strata": "Region"}),
        ("--offset 1.5", {"offset": 1.5}),
        ("--offset -Poverty/100", {"offset": "(-0.01 * Poverty)"}),
        ("--only year=2021 --only 'Year = 2022'", {"rows": lambda t: t.Year < 2023}),
        (
            "--only Year=2021 --only Year=2022 --exclude Region=coast",
            {"rows": lambda t: (t.Year < 2023) & (t.Region != "Coast")},
        ),
    ],
)
def test_json_equals_the_library(run, flags, options):
    printed, fit = json.loads(run(f"{MARKED} --json {flags}")), library_fit(**options)
    assert printed["names"] == fit.names
    for field in ("params", "se", "pvalues", "loglik", "nobs"):
        assert_allclose(printed[field], getattr(fit, field))


def test_one_fit_a_group(run):
    printed = json.loads(run(f"{MARKED} --by Region --json"))
    assert printed["keys"] == ["Coast", "Hills", "Plains"]
    assert_allclose(printed["loglik"], library_fit(cl.fit_many, by="Region").loglik)
    assert "('Hills', 2022)" in run(f"{MARKED} --by Region --by Year")


def test_json_is_strict_at_the_poisson_limit(run):
    Path("t.csv").write_text("y\n3\n4\n3\n4\n")
    printed = json.loads(run("fit t.csv 'y ~ 1' --family negative_binomial --json"))
    assert (printed["params"][1], printed["status"]) == (None, "poisson_limit")


def test_markers_with_awkward_text(run):
    Path("t.csv").write_text("g,y\na,12\na,-\na,\na,<=10\na,NA\na,c\n")
    markers = (
        "--marker -=0 --marker =1-9 --marker '<=10=0-10' --marker NA=missing --marker c=10-inf"
    )
    printed = run(f"fit t.csv 'Y ~ 1' --family poisson --missing drop {markers}")
    for part in ("'-' read as 0", "blank read as 1 to 9", "0 to 10", "10 or more", "Dropped 1"):
        assert part in printed
    assert "Took the column 'y' for 'Y'" in printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (FIT, "--marker Suppressed=LOW-HIGH"),
        (f"{MARKED} --only Region=Moon", "No row has 'Moon'"),
        (f"{MARKED} --output counties.csv", "the table being read"),
        (f"{MARKED} --output nowhere/out.csv", "does not exist"),
        (f"{MARKED} --truncation 10", "(line 5)"),
        ("fit absent.csv 'y ~ 1' --family normal", "absent.csv: No such file"),
        ("fit counties.csv 'Death ~ 1' --family normal", "Did you mean 'Deaths'"),
        ("inspect .", "directory"),
    ],
)
def test_errors_are_one_line(run, command, message):
    assert message in run(command, fails=True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{FIT} --marker Suppressed", "TEXT=LOW-HIGH"),
        (f"{FIT} --marker Suppressed=LOW-HIGH", "TEXT=LOW-HIGH"),
        (f"{FIT} --marker Suppressed=9-1", "TEXT=LOW-HIGH"),
        (f"{MARKED} --marker Suppressed=0-9", "twice"),
        (f"{MARKED} --trials Population", "Use --exposure"),
        (f"{MARKED} --ratios --json", "Give one of them"),
        (f"{MARKED} --output out.parquet", "not out.parquet"),
        (f"{MARKED} --output out.html", "not out.html"),
        ("fit counties.csv 'Year ~ 1' --family gamma", "invalid choice"),
        ("", "COMMAND"),
    ],
)
def test_wrong_flags_exit_with_2(run, command, message):
    assert message in run(command, fails=2)


def test_the_column_types_of_parquet(run):
    host("pyarrow")
    columns = {
        "y": [3, 4, 5],
        "flag": pd.array([True, True, None], "boolean"),
        "dose": pd.array([0.1, 0.1, 0.2], "float32"),
        "site": ["a ", "a", "b"],
        "tags": [[1], [], [2, 3]],
    }
    pd.DataFrame(columns).to_parquet("t.parquet")
    assert "lists or records" in run("inspect t.parquet")
    for condition in ("flag=true", "dose=0.1", "site=a"):
        printed = run(f"fit t.parquet 'y ~ 1' --family poisson --json --only {condition}")
        assert json.loads(printed)["nobs"] == 2


def test_files_that_output_must_not_replace(run, monkeypatch):
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, os.getcwd())
    command = MARKED.replace("counties.csv", "~/counties.csv")
    assert "being read" in run(f"{command} --output counties.csv", fails=True)
    Path("log").write_text("earlier")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write to any file
    assert "read-only" in run(f"{MARKED} --output log", fails=True)
    assert Path("log").read_text() == "earlier"


@pytest.mark.skipif(sys.platform == "win32", reason="there is no /dev/stdout")
def test_output_does_not_replace_a_redirected_screen(run, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(cl.__file__).parents[1]))
    Path("log").write_text("earlier")
    with Path("log").open("a") as log:
        words = [sys.executable, "-m", "censlik", *shlex.split(MARKED), "--output", "/dev/stdout"]
        error = subprocess.run(words, stdout=log, stderr=subprocess.PIPE, check=False).stderr
    assert b"standard output" in error
    assert Path("log").read_text() == "earlier"


def test_hidden_rows_need_the_right_truncation(run):
    footer = '"---"\n"Dataset: Made up"\n"Show Zero Values: False"\n"Show Suppressed: False"\n'
    Path("t.csv").write_text("Notes,Deaths\n,12\n,10\n,15\n" + footer)
    command = "fit t.csv 'Deaths ~ 1' --family poisson"
    assert "--truncation 10-inf" in run(command, fails=True)
    assert "--truncation 10-inf" in run(f"{command} --truncation 1", fails=True)
    assert json.loads(run(f"{command} --truncation 10-inf --json"))["nobs"] == 3


def test_the_suggested_command_runs_once_its_range_is_filled_in(run):
    printed = run("inspect counties.csv")
    assert "'Suppressed' (117)" in printed
    command = printed.partition("  censlik ")[2].splitlines()[0]
    assert "--exposure Population" in command
    assert "read as 1 to 9" in run(command.replace("LOW-HIGH", "1-9"))


def test_text_from_a_file_stays_text(run):
    labels = ["=1+1", "@A1", "\x1b[31mred"]
    name = "x`+open('made','w').write('')+`x"
    rows = [(label, y, y) for label in labels for y in (3, 5)]
    pd.DataFrame(rows, columns=["g", name, "y"]).to_csv("t.csv", index=False)
    assert "open(" not in run("inspect t.csv").partition("Try:")[2]
    command = "fit t.csv 'y ~ 1' --family poisson --by g --output"
    assert "\x1b" not in run(f"{command} out.csv")
    assert {"'=1+1", "'@A1"} < set(pd.read_csv("out.csv")["key"])
    run(f"{command} out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active["A"]
    assert "=1+1" in [cell.value for cell in cells]
    assert {cell.data_type for cell in cells} == {"s"}
    assert not Path("made").exists()


def test_labels_are_escaped_on_the_terminal_and_exact_in_files(run):
    labels = ["a\u200cb", "c\u202ed"]
    pd.DataFrame({"g": labels * 2, "y": [3, 4, 5, 6]}).to_csv("t.csv", index=False)
    assert run("inspect t.csv").isascii()
    assert run("fit t.csv 'y ~ 1' --family poisson --by g --output out.csv").isascii()
    assert pd.read_csv("out.csv")["key"].tolist() == labels


def test_output_appears_whole_or_not_at_all(run, monkeypatch):
    run(f"{MARKED} --output out.csv")
    assert_allclose(pd.read_csv("out.csv")["estimate"], library_fit().params)
    before = Path("out.csv").read_bytes()

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    assert "out.csv: No space" in run(f"{MARKED} --by Region --output out.csv", fails=True)
    assert Path("out.csv").read_bytes() == before
    assert sorted(os.listdir()) == ["counties.csv", "out.csv"]


def test_small_commands(run):
    assert "0.3005" in run("demo")
    assert run("inla-path") == f"{cl.inla_library()}\n"
    assert "--marker TEXT=LOW-HIGH" in run("fit --help")


def test_the_module_runs_as_a_command():
    command = [sys.executable, "-m", "censlik", "--version"]
    assert subprocess.check_output(command, text=True) == f"censlik {cl.__version__}\n"


@pytest.mark.parametrize("by", ["", "--by Region"])
def test_ratios_are_both_printed_and_written(run, by):
    printed = run(f"{MARKED} {by} --ratios --output out.csv")
    fit = library_fit(cl.fit_many, by="Region") if by else library_fit()
    expected = np.exp(np.atleast_2d(fit.params)[:, :2]).ravel()
    assert_allclose(pd.read_csv("out.csv")["estimate"], expected)
    assert f"{expected[1]:.4f}" in printed


def test_a_row_keeps_its_number_under_a_filter(run):
    Path("t.csv").write_text("g,y\na,3\nb,4\nb,?\n")
    for flag in ("", "--exclude g=a"):
        assert "row 2 (line 4)" in run(f"fit t.csv 'y ~ 1' --family poisson {flag}", fails=True)


@pytest.mark.parametrize(
    ("meaning", "words"),
    [
        ("0-a-b", "0 to 'a-b'"),
        ("-inf-a-b", "up to 'a-b'"),
        ("lo-inf", "'lo' or more"),
        ("LO-hi", "'LO' to 'hi'"),
    ],
)
def test_the_ends_of_a_marker_may_name_columns(run, meaning, words):
    Path("t.csv").write_text("y,a-b,lo,hi\n3,,,\n5,,,\nx,2,1,2\n")
    assert words in run(f"fit t.csv 'y ~ 1' --family normal --marker x={meaning}")


def test_random_effects(run):
    command = MARKED.replace("Poverty", "Poverty + (1 | County)").replace(
        "negative_binomial", "poisson"
    )
    components = json.loads(run(f"{command} --json --output out.csv"))["variance_components"]
    written = pd.read_csv("out.csv", index_col="term")["estimate"]
    assert written["sd(County)"] == pytest.approx(components["sd(County)"]["estimate"])
    Path("t.csv").write_text("area,y\na,3\nb,9\nc,30\nd,12\n")
    Path("graph.csv").write_text("from,to\na,b\nb,c\n")
    command = "fit t.csv 'y ~ spatial(area)' --family poisson --graph graph.csv"
    assert "--unmatched island" in run(command, fails=True)
    assert "sd(spatial(area))" in run(f"{command} --unmatched island")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("SampleDate,Site ID,Depth\n41001,17,2\n41002,19,5\n41003,X,4\n", "No one column"),
        ("Name,Pupils,Passed %\na,30,80\nb,4,*\nc,50,62\n", "--family normal"),
        ("Well,Lead\na,0.5 U\nb,1.2\nc,0.7 J\n", "--marker U=0-Lead --marker J=exact"),
        ("Name,Passed\na,80%\nb,20-29%\nc,62%\n", "--family normal"),
    ],
)
def test_inspect_suggests_only_what_is_clear(run, text, advice):
    Path("t.csv").write_text(text)
    assert advice in run("inspect t.csv")
