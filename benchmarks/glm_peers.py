"""Other packages' fits of an intercept and a slope to uncensored rows: none takes censored ones.

Only statsmodels gives standard errors, and only it estimates the negative binomial's alpha.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from scipy import special
from sklearn.linear_model import LinearRegression, PoissonRegressor

TRIALS = 20
Calls = dict[str, Callable[[], object]]

warnings.filterwarnings("ignore", module="statsmodels")  # ten rows need not converge


def poisson_solvers(slopes: np.ndarray, counts: np.ndarray) -> Calls:
    """Each solver of scikit-learn and glum, with its default tolerance."""
    models = {
        f"scikit-learn {solver}": PoissonRegressor(alpha=0, solver=solver)
        for solver in ("lbfgs", "newton-cholesky")
    } | {
        f"glum {solver}": GeneralizedLinearRegressor(family="poisson", alpha=0, solver=solver)
        for solver in ("irls-ls", "lbfgs")
    }
    return {name: partial(model.fit, slopes, counts) for name, model in models.items()}


def peers(family: str, link: str | None, n: int) -> Calls:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 1))
    X, effect = np.column_stack([np.ones(n), x]), 0.1 * x[:, 0]
    glum = partial(GeneralizedLinearRegressor, alpha=0)
    if family == "negative_binomial":
        y = rng.poisson(np.exp(2 + effect) * rng.gamma(1 / 0.3, 0.3, n))
        return {"statsmodels": lambda: sm.NegativeBinomial(y, X).fit(disp=0).bse}
    if family == "normal":
        y = rng.normal(effect)
        return {
            "statsmodels OLS": lambda: sm.OLS(y, X).fit().bse,
            "scikit-learn OLS": partial(LinearRegression().fit, x, y),
            "glum": partial(glum(family="normal").fit, x, y),
        }
    if family == "poisson":
        y = rng.poisson(np.exp(2 + effect)).astype(float)
        return {
            "statsmodels": lambda: sm.GLM(y, X, sm.families.Poisson()).fit().bse,
            **poisson_solvers(x, y),
        }
    y = rng.binomial(TRIALS, special.expit(effect - 1))
    both, links = np.column_stack([y, TRIALS - y]), sm.families.links
    chosen = {None: links.Logit, "probit": links.Probit, "cloglog": links.CLogLog}[link]()
    calls = {"statsmodels": lambda: sm.GLM(both, X, sm.families.Binomial(chosen)).fit().bse}
    if link != "probit":
        model = glum(family="binomial", link=link or "logit")
        calls["glum"] = partial(model.fit, x, y / TRIALS, sample_weight=np.full(n, TRIALS))
    return calls


def formula_peers(n: int) -> Calls:
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n)
    table = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(2 + 0.1 * x)).astype(float)})
    model = partial(sm.GLM.from_formula, "y ~ x", table, family=sm.families.Poisson())
    glum = partial(GeneralizedLinearRegressor, family="poisson", alpha=0, formula="y ~ x")
    return {"statsmodels": lambda: model().fit().bse, "glum": lambda: glum().fit(table)}
