"""The model that fits.json gives for each published table: (formula, data, options)."""

import numpy as np
import pandas as pd


def breast(table):
    table["size"] = np.log10(table["Population"]) - 5
    return "Deaths ~ size", table, {"exposure": "Population", "markers": {"Suppressed": (0, 9)}}


def overdose(table):
    options = {"exposure": "Population", "truncation": (10, np.inf), "missing": "drop"}
    return "Deaths ~ year", table.assign(year=table["Year Code"].astype(str)), options


def nchs(table):
    table = table.rename(columns={"Age group": "age"})
    table = table[(table.State != "United States") & table.Sex.isin(["Male", "Female"])]
    table = table[table.age.str.match("25-34|35-44|45-54|55-64|65-74|75-84|85")]
    options = {"trials": "Total Deaths", "markers": {"": (1, 9)}}
    return "`COVID-19 Deaths` ~ age + Sex", table, options


def toronto(table):
    options = {"markers": {"NA": None}, "missing": "drop"}
    return "suspected_non_fatal_overdoses ~ year", table.astype({"year": str}), options


def scotland(table):
    table = table.loc[:, (table != "*").any()].melt("Date", var_name="board")
    table["t"] = (pd.to_datetime(table.Date) - pd.Timestamp("2020-04-15")).dt.days / 30
    return "value ~ board + t + I(t**2)", table, {"markers": {"*": (0, 4)}}


def ameli(table):
    table = table[(table.sexe != 9) & (table.dept != "999")]
    table = table[table.cla_age_5.between("20-24", "40-44")].astype({"sexe": str})
    options = {"trials": "npop", "markers": {"": (0, 10)}, "rounded_to": 10}
    return "ntop ~ cla_age_5 + sexe", table, options


CASES = {
    "breast_poisson": breast,
    "breast_negbin": breast,
    "overdose_truncated_poisson": overdose,
    "overdose_truncated_negbin": overdose,
    "nchs_covid_binomial": nchs,
    "toronto_poisson": toronto,
    "toronto_negbin": toronto,
    "scotland_poisson": scotland,
    "ameli_binomial": ameli,
}
