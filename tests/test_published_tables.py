"""Real tables as their publishers made them, against independent fits."""

import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from published_cases import CASES

import censlik as cl
from censlik.cli import main


@pytest.mark.parametrize("name", CASES)
def test_reference_fit(shared, name):
    references = json.loads((shared / "tables/fits.json").read_text())
    assert set(references) == set(CASES)
    reference = references[name]
    table = cl.read_table(shared / "tables" / reference["file"], hidden_rows="truncated")
    formula, data, options = CASES[name](table)
    fit = cl.fit(formula, data, family=reference["family"], **options)
    coefficients, errors = pd.Series(reference["coef"]), pd.Series(reference["se"])
    assert fit.names == list(coefficients.index)
    assert fit.nobs == reference["n_used"]
    assert_allclose((fit.params - coefficients) / errors, 0, atol=1e-5)
    assert_allclose(fit.se, errors, rtol=1e-5)
    assert fit.loglik == pytest.approx(reference["loglik"], rel=1e-10)


def test_the_command_line_on_a_wonder_export(shared, capsys):
    file = str(shared / "tables/wonder_breast_county.txt")
    flags = ["--family=negative_binomial", "--exposure=Population", "--marker=Suppressed=0-9"]
    assert main(["fit", file, "Deaths ~ I(np.log10(Population) - 5)", *flags]) == 0
    assert {"-8.0724", "-0.11426"} <= set(capsys.readouterr().out.split())
