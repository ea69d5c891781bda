"""Made-up files that imitate published ones, each with the value that SciPy or a hand sum gives."""

import json
import shlex
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import censlik as cl
from censlik.cli import main

FILES = Path(__file__).parent / "files"
POISSON = "--family poisson"
LIMIT = "'Value ~ 1' --family lognormal --marker-column Condition --marker 'Not Detected=0-Limit'"
GOATS = f"named_total.csv 'Goats ~ 1' {POISSON} --marker S=missing --missing drop"
SEXES = f"subtotals.csv 'Deaths ~ Poverty' {POISSON} --exposure Population --marker Suppressed=1-9"


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.chdir(FILES)

    def run(command, status=0):
        assert main(shlex.split(command)) == status, capsys.readouterr().err
        return capsys.readouterr()[status]

    return run


@pytest.mark.parametrize(
    ("command", "rows", "params"),
    [
        (f"{GOATS} --totals drop", 5, [2.9957]),
        (f"{SEXES} --totals drop", 24, [-8.6514, 0.0311]),
        (f"total_then_heading.xlsx 'Claimants ~ 1' {POISSON} --totals drop", 7, [2.6150]),
        (f"fraction_total.csv {LIMIT} --totals drop", 8, [0.9593, 0.4540]),
        (f"limit_column.csv {LIMIT}", 8, [0.9593, 0.4540]),
        (
            "limit_column.csv 'left(Value.fillna(Limit), Condition.notna()) ~ 1' "
            "--family lognormal",
            8,
            [0.9593, 0.4540],
        ),
        (f"year_and_units_rows.xlsx '`Does 2023 (000)` ~ 1' {POISSON}", 5, [2.9957]),
        (
            f"zero_with_flag.csv 'emp ~ 1' {POISSON} --exposure est --marker-column empflag "
            "--marker A=0-19 --marker B=20-99 --marker C=100-249",
            8,
            [3.6584],
        ),
        (
            f"status_column.csv 'VALUE ~ 1' {POISSON} --marker-column STATUS --marker x=1-4 "
            "--marker ..=missing --marker F=missing --marker E=exact --missing drop",
            6,
            [2.4454],
        ),
        ("nd_prefix.csv 'Result ~ 1' --family lognormal", 7, [-0.2144, 0.1278]),
        (
            "ge_lt_ranges.csv 'Rate ~ 1' --family normal --marker PS=missing --missing drop",
            7,
            [65.695, 3.6592],
        ),
        (
            f"value_with_flag.tsv '`2020` ~ 1' {POISSON} --marker :=missing --marker e=exact "
            "--marker p=exact --missing drop",
            5,
            [4.6521],
        ),
        *(
            (f"{name} 'Cases ~ 1' {POISSON}", 4, [1.8008])
            for name in ("one_csv.zip", "one_csv.csv.gz", "sheet.ods")
        ),
        (
            f"wrapped_label.xlsx '`2018\u201319` ~ 1' {POISSON} --marker n.p.=1-4 "
            "--only 'Counting unit=Episodes of care'",
            3,
            [2.2153],
        ),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_fits(run, command, rows, params):
    printed = json.loads(run(f"fit {command} --json"))
    assert printed["nobs"] == rows
    assert_allclose(printed["params"], params, atol=6e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"fit {GOATS}", "row 6 (line 8)"),
        (f"fit {GOATS} --exclude Region=Fir", "row 6 (line 8)"),
        (f"fit {SEXES}", "('Both sexes' in 'Sex') in rows 2, 5, 8"),
        ("inspect stacked_tables.xlsx", "line 11"),
        (
            f"fit hidden_rows_lose_exposure.csv 'Readmissions ~ 1' {POISSON} --exposure Discharges "
            "--marker N/A=missing --marker 'Too Few to Report=0-10' --missing drop",
            "truncation",
        ),
    ],
)
def test_refusals(run, command, message):
    assert message in run(command, status=1)


@pytest.mark.parametrize(
    ("name", "rows", "words"),
    [
        ("data_row_as_header.csv", 8, ["Insgesamt", "männlich", "weiblich"]),
        ("four_row_header.csv", 4, ["männlich", "männlich", "weiblich", "weiblich"]),
        ("year_and_units_rows.xlsx", 5, ["Does 2023", "Does 2024", "Kids 2023", "Kids 2024"]),
    ],
)
def test_headers(name, rows, words):
    table = cl.read_table(FILES / name)
    assert len(table) == rows
    assert all(word in name for word, name in zip(words, table.columns[-len(words) :], strict=True))


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("zero_with_flag.csv", "The zeros of 'emp' are rows flagged in 'empflag'"),
        ("nd_prefix.csv", "'Result ~ 1' --family lognormal"),
        ("ge_lt_ranges.csv", "'Rate ~ 1' --family normal"),
        ("subtotals.csv", "--exposure Population --marker Suppressed=LOW-HIGH --totals drop"),
        ("value_with_flag.tsv", "No one column is clearly the response"),
    ],
)
def test_inspect(run, name, advice):
    assert advice in run(f"inspect {name}")
