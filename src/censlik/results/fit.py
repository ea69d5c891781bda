"""The result of one fit: a public front on its record."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, get_args

from numpy.typing import ArrayLike

from .._arrays import Floats
from ..families import Family
from ..fitting.inference import CovType
from ..fitting.objective import LogPrior
from ..posterior.result import Method as PosteriorMethod
from ..posterior.result import Posterior
from ..response import Truncation as Ends
from ..saved.state import reduced
from .delta import delta
from .distribution import Seed
from .effects import marginal_effects
from .estimates import Estimate, check_choice, position_of
from .functions import OfCoefficients
from .hypotheses import Contrasts
from .impute import Imputation, impute
from .inference import (
    JointTest,
    Method,
    coefficient_frame,
    contrast,
    intervals,
    joint_test,
    pvalues,
    ratio_frame,
)
from .likelihood_ratio import LikelihoodRatio, aic, bic, lr_test
from .naive import Comparison, compare_naive
from .plots.intervals import plot_caterpillar
from .predict import predict
from .predictor import Effects, Predictor
from .profile import Profile, profile
from .quantity import Kind
from .random_effects import random_effects, variance_components
from .record import Record
from .residuals import ResidualKind, residuals
from .rows import NewRows, row_options
from .summary import summary
from .text import Printable, Report

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from ..areas.standards import OwnStandard, Standard
    from .rates import Grouping

PlotKind = Literal["data", "naive", "residuals", "profile", "random_effects"]


class Fit(Printable):
    """A fitted model, as `censlik.fit` and `censlik.load` return it.

    The coefficients are the mean's, then those of log sigma or log alpha. They come as pandas
    objects if the design had names, and otherwise as arrays.

    Attributes
    ----------
    names : list of str
        The coefficients' names.
    family : Family
        With its `name` and `link`.
    loglik : float
        The log-likelihood, with all its constants and without any prior.
    nobs : float
        The number of rows, or the sum of their frequency weights. Rows of no weight do not count.
    status : {"converged", "poisson_limit", "zero_variance"}
    iterations : int
    cov_type : {"observed", "robust", "cluster", "survey"}
    prior : object or None
    notes : list of str
        How the data were read.

    Examples
    --------
    >>> table = pd.DataFrame({"deaths": ["12", "1-9", "15", "1-9"], "x": [1, 0, 1, 0]})
    >>> fit = cl.fit("deaths ~ x", table, family="poisson")
    >>> fit.params.round(2).to_dict()
    {'Intercept': 1.42, 'x': 1.18}
    """

    def __init__(self, record: Record) -> None:
        self._record = record
        self.names: list[str] = record.names
        self.family: Family = record.family
        self.loglik: float = record.loglik
        self.nobs: float = record.nobs
        self.status: str = record.status
        self.iterations: int = int(record.optimum.iterations[0])
        self.cov_type: CovType = record.optimum.inference.cov_type
        self.prior: LogPrior | None = record.prior
        self.notes: list[str] = record.notes

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self)

    def save(self, path: str | os.PathLike[str], rows: bool = False) -> None:
        """Write the fit to one file, which `censlik.load` opens without running any code.

        Parameters
        ----------
        path : str or path
        rows : bool, default False
            Store the fitted rows too, for residuals, imputation, profiles and posteriors.
            Without them the file holds no response, covariate or row label.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cl.fit([3, 5], family="poisson").save(path := pathlib.Path(folder, "rate.censlik"))
        ...     cl.load(path).names
        ['Intercept']
        """
        from ..saved.archive import save

        save(self, path, rows)

    @property
    def params(self) -> Floats | pd.Series:
        """The estimates."""
        return self._record.named(self._record.params)

    @property
    def se(self) -> Floats | pd.Series:
        """Their standard errors, from `cov`."""
        return self._record.named(self._record.inference.se)

    @property
    def cov(self) -> Floats | pd.DataFrame:
        """Their covariance: the inverse of the observed information, or a sandwich."""
        return self._record.named(self._record.inference.cov, self.names)

    @property
    def aic(self) -> float:
        """Akaike's criterion, which counts any random effects' variances too."""
        return aic(self._record)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, likewise."""
        return bic(self._record)

    @property
    def censoring(self) -> dict[str, float]:
        """How many observations are "exact", and "left", "right" or "interval" censored."""
        return self._record.facts.censoring

    @property
    def pvalues(self) -> Floats | pd.Series:
        """Each coefficient's two-sided p-value against 0, by the method of `conf_int`."""
        return self._record.named(pvalues(self._record))

    def conf_int(self, level: float = 0.95, method: Method = "t") -> Floats | pd.DataFrame:
        """The lower and upper end of each coefficient's confidence interval.

        Parameters
        ----------
        level : float
            The coverage, from 0.5 up. It is not statsmodels' alpha.
        method : {"t", "wald", "profile"}
            "t" allows for few rows or clusters, and is least squares' own interval for uncensored
            normal data. "wald" is the estimate plus or minus z times `se`. An end of a "profile"
            interval is infinite if the data set none.

        Examples
        --------
        >>> cl.fit([1.0, 2.0, 6.0], family="normal").conf_int()[0].round(3)
        array([-3.572,  9.572])
        """
        return self._record.named(intervals(self._record, level, method), ["lower", "upper"])

    def to_frame(self, level: float = 0.95, method: Method = "t") -> pd.DataFrame:
        """The coefficients: estimate, se, lower, upper and p_value. See `conf_int`.

        Examples
        --------
        >>> cl.fit([3, 5, 4, 8], family="poisson").to_frame().round(2)
                   estimate    se  lower  upper  p_value
        Intercept      1.61  0.22   1.17   2.05      0.0
        """
        return coefficient_frame(self._record, level, method)

    def ratios(self, level: float = 0.95, method: Method = "t") -> pd.DataFrame:
        """As `to_frame` for the exponentials of the mean's coefficients, such as rate ratios.

        Examples
        --------
        >>> cl.fit([3, 5, 4, 8], family="poisson").ratios().round(2)
                   estimate    se  lower  upper  p_value
        Intercept       5.0  1.12   3.23   7.75      0.0
        """
        return ratio_frame(self._record, level, method)

    def summary(self, level: float = 0.95, *, ratios: bool = False, method: Method = "t") -> Report:
        """The table of estimates, as a string that Jupyter shows as HTML.

        Parameters
        ----------
        level, method
            As for `conf_int`.
        ratios : bool
            Show rate, odds, hazard or median ratios.

        Examples
        --------
        >>> "t on 2 degrees of freedom" in cl.fit([1.0, 2.0, 6.0], family="normal").summary()
        True
        """
        return summary(self._record, level, ratios, method)

    def contrast(self, contrasts: Contrasts, level: float = 0.95) -> pd.DataFrame:
        """Linear combinations of the coefficients: estimate, se, lower, upper and p_value.

        Parameters
        ----------
        contrasts : str, list of str, dict or array_like
            Such as ``"g[T.b] - g[T.c]"``. ``"x = 1"`` means ``"x - 1"``. A dict names its rows.
            An array has a weight for each coefficient, and may have several rows.
        level : float

        Examples
        --------
        >>> table = pd.DataFrame({"y": [1, 2, 4, 5, 7, 9], "g": list("aabbcc")})
        >>> cl.fit("y ~ g", table, family="normal").contrast("g[T.c] - g[T.b]").round(3)
                         estimate     se  lower  upper  p_value
        g[T.c] - g[T.b]       3.5  0.707  0.318  6.682    0.039
        """
        return contrast(self._record, contrasts, level)

    def test(self, contrasts: Contrasts) -> JointTest:
        """The F test that a term's coefficients, or several contrasts, are all 0.

        Parameters
        ----------
        contrasts : str, list of str or array_like
            A term of the formula, such as ``"C(g)"``, or contrasts as for `contrast`.

        Returns
        -------
        JointTest
            With `statistic`, `df`, `p_value` and `df_denominator`.

        Examples
        --------
        >>> table = pd.DataFrame({"y": [1, 2, 4, 5, 7, 9], "g": list("aabbcc")})
        >>> round(cl.fit("y ~ g", table, family="normal").test("g").p_value, 3)
        0.017
        """
        return joint_test(self._record, contrasts)

    def profile(
        self, term: str | int | None = None, level: float = 0.95, points: int = 41
    ) -> Profile:
        """The profile likelihood of one coefficient.

        Parameters
        ----------
        term : str or int, optional
            Its name or position. By default, the first slope.
        level : float
        points : int
            How many values the curve has.

        Examples
        --------
        >>> round(cl.fit([3, 5, 4, 8], family="poisson").profile().upper, 2)
        2.02
        """
        return profile(self._record, position_of(term, self.names), level, points)

    def lr_test(self, other: Fit) -> LikelihoodRatio:
        """The likelihood-ratio test of this fit and a nested one. See `censlik.lr_test`."""
        return lr_test(self, other)

    def delta(self, function: OfCoefficients, level: float = 0.95) -> Estimate:
        """A function of the coefficients, with its error by the delta method.

        The interval follows the function: that of exp(b) is the exponential of b's.

        Parameters
        ----------
        function : callable
            Takes the coefficients, which it may index by name, and gives a number or an array.
        level : float

        Examples
        --------
        >>> fit = cl.fit([3, 5, 4, 8], family="poisson")
        >>> round(fit.delta(lambda b: np.exp(b["Intercept"])).se, 3)
        1.118
        """
        return delta(self._record, function, level)

    def variance_components(self, level: float = 0.95) -> pd.DataFrame:
        """The random effects' standard deviations and correlations: estimate, se, lower and upper.

        They are in the formula's order, under names such as ``sd(g)``, ``sd(x | g)`` and
        ``cor(Intercept, x | g)``.

        Examples
        --------
        >>> table = pd.DataFrame({"y": [1, 3, 5, 7, 9, 11], "g": list("aabbcc")})
        >>> cl.fit("y ~ (1 | g)", table, family="normal").variance_components().estimate.round(2)
        component
        sd(g)    3.11
        Name: estimate, dtype: float64
        """
        return variance_components(self._record, level)

    def random_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Each level's effect given the data, by term and level: estimate, se, lower and upper.

        The errors allow for those of the coefficients and of the variance components. The
        intervals also allow for few groups, and keep a width where a variance is estimated as 0.

        Examples
        --------
        >>> table = pd.DataFrame({"y": [1, 3, 5, 7, 9, 11], "g": list("aabbcc")})
        >>> effects = cl.fit("y ~ (1 | g)", table, family="normal").random_effects()
        >>> float(effects.estimate["g", "c"].round(1))
        3.6
        """
        return random_effects(self._record, level)

    def rates(
        self,
        by: Grouping | None = None,
        *,
        per: float = 1,
        age: str | ArrayLike | None = None,
        standard: Standard | OwnStandard | None = None,
        exceeds: float | None = None,
        level: float = 0.95,
        seed: Seed = 0,
    ) -> pd.DataFrame:
        """The posterior of each group's rate, for a fit of counts.

        A group's rate is its rows' rates, weighted by exposure or trials. A row's rate includes
        every random effect and, for the negative binomial, the row's own effect given its count.

        Parameters
        ----------
        by : str, array_like or a list of them, optional
            Names of the table's columns, or labels for the rows. By default, each row.
        per : float, default 1
            The unit, such as 100_000 persons.
        age : str or array_like, optional
            The age groups, with labels such as ``< 1 year``, ``5-14`` and ``85+``.
        standard : {"us2000", "europe2013", "who"} or dict, optional
            The standard population, or a weight for each age group. It goes with `age`.
        exceeds : float, optional
            A rate, in the units of `per`.
        level : float, default 0.95
        seed : int or numpy.random.Generator, default 0

        Returns
        -------
        DataFrame
            Indexed by `by`, with estimate (the mean), se, lower, upper, reliable (whether the
            interval is at most 160% of the estimate wide) and, given `exceeds`, p_exceeds.

        Examples
        --------
        >>> table = {"deaths": [30, 50, 90], "people": [2e4, 2e4, 3e4], "area": ["a", "a", "b"]}
        >>> fit = cl.fit("deaths ~ area", table, family="poisson", exposure="people")
        >>> fit.rates("area", per=100_000)["estimate"].round().to_dict()
        {'a': 200.0, 'b': 300.0}
        """
        from .rates import rates

        return rates(self._record, by, per, age, standard, exceeds, level, seed)

    def predict(
        self,
        new: NewRows = None,
        kind: Kind = "latent_mean",
        *,
        interval: bool = False,
        level: float | None = None,
        effects: Effects = "fitted",
        limits: Ends | None = None,
        hidden: Ends | None = None,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        replicates: ArrayLike | None = None,
        truncation: Ends | None = None,
        scale: NewRows = None,
        groups: ArrayLike | None = None,
    ) -> Floats | pd.Series | pd.DataFrame:
        """A value for each fitted row, or for each new one.

        Parameters
        ----------
        new : table or array_like, optional
            A table for a formula, and otherwise a design with the fitted columns.
        kind : str, default "latent_mean"
            "linear", "latent_mean", "p_censored", "recorded_mean" or "mean_if_uncensored"; by
            family, also "rate", "probability", "median", "sigma" or "alpha".
        interval : bool
        level : float, optional
            Either asks for a confidence interval, by default at 0.95.
        effects : {"fitted", "zero", "averaged"}, default "fitted"
            Random effects: those of the row's own levels, which must have been fitted; none; or
            the quantity in the population of groups. The last two need no column of groups.
        limits, hidden : (lower, upper), optional
            Y is censored at or beyond `limits`, and within `hidden`. None is an open end. By
            default, the rule that the fitted rows show.
        offset, trials, exposure, replicates, truncation, scale, groups : optional
            Those of the new rows, if they are not in the table and were not one number in the fit.

        Returns
        -------
        ndarray, Series or DataFrame
            A Series if the rows have labels. With an interval: estimate, se, lower and upper.

        Examples
        --------
        >>> fit = cl.fit(cl.Censored([12, 9, 0], [12, 9, 4]), family="poisson")
        >>> fit.predict([[1]], "p_censored").round(3)
        array([0.092])
        """
        options = row_options(locals())
        level = 0.95 if interval and level is None else level
        return predict(Predictor(self._record, effects), new, kind, level, options)

    def marginal_effects(
        self,
        new: NewRows = None,
        kind: Kind = "latent_mean",
        *,
        variables: str | Iterable[str] | None = None,
        level: float = 0.95,
        effects: Literal["averaged", "zero"] = "averaged",
        limits: Ends | None = None,
        hidden: Ends | None = None,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        replicates: ArrayLike | None = None,
        truncation: Ends | None = None,
        scale: NewRows = None,
    ) -> pd.DataFrame:
        """Each variable's average effect on a kind of prediction: estimate, se, lower and upper.

        That is a slope for a number, and for a formula's factor the change from its reference.
        The arguments that are not listed here are those of `predict`.

        Parameters
        ----------
        variables : str or list of str, optional
            By default, all.
        effects : {"averaged", "zero"}, default "averaged"
            With random effects: in the population of groups, or in a typical one. There is no
            "fitted", as in `predict`: those effects are shrunk, and so stand for no population.

        Examples
        --------
        >>> table = pd.DataFrame({"y": [2, 4, 9, 11], "g": ["a", "a", "b", "b"]})
        >>> cl.fit("y ~ g", table, family="poisson").marginal_effects().round(2)
              estimate    se  lower  upper
        g[b]       7.0  2.55   2.02  12.64
        """
        options = row_options(locals())
        return marginal_effects(
            Predictor(self._record, effects), new, kind, variables, level, options
        )

    def residuals(
        self, kind: ResidualKind = "deviance", *, seed: Seed = None
    ) -> Floats | pd.Series:
        """A residual for each fitted row, given any fitted random effects.

        Parameters
        ----------
        kind : {"deviance", "quantile", "response"}, default "deviance"
        seed : int or Generator, optional
            For quantile residuals, which are randomised.

        Examples
        --------
        >>> cl.fit([3, 5], family="poisson").residuals("response").round(6)
        array([-1.,  1.])
        """
        return residuals(Predictor(self._record), kind, seed)

    def impute(self, draws: int = 0, *, level: float = 0.95, seed: Seed = None) -> Imputation:
        """Each hidden value's conditional mean and interval, given the data of any group it is in.

        Parameters
        ----------
        draws : int, default 0
            How many completed responses to draw, for multiple imputation.
        level : float, default 0.95
        seed : int or Generator, optional

        Examples
        --------
        >>> fit = cl.fit(cl.Censored([12, 9, 0], [12, 9, 4]), family="poisson")
        >>> fit.impute().to_frame().round(1)
           mean  lower  upper
        2   3.4    1.0    4.0
        """
        return impute(Predictor(self._record), draws, level, seed)

    def compare_naive(self, level: float = 0.95) -> Comparison:
        """This fit beside those that drop hidden rows, or fill them with a bound or midpoint.

        Examples
        --------
        >>> cl.fit(cl.Censored([12, 9, 0], [12, 9, 4]), family="poisson").compare_naive().methods
        ['censored', 'drop', 'lower', 'midpoint', 'upper']
        """
        return compare_naive(self._record, level)

    def posterior(
        self, seed: Seed = None, *, method: PosteriorMethod = "auto", ess: int | None = None
    ) -> Posterior:
        """The posterior under the fit's priors.

        Parameters
        ----------
        seed : int or Generator, optional
        method : {"auto", "quadrature", "importance"}, default "auto"
            By default, quadrature for one or two parameters.
        ess : int, optional
            The effective sample size that importance sampling aims for.

        Raises
        ------
        FitError
            If the posterior is improper, or cannot be sampled reliably.

        Examples
        --------
        >>> cl.fit([3, 5], family="poisson").posterior().mean.round(2)
        array([1.32])
        """
        return Posterior(self._record, seed, method, ess)

    def plot(
        self,
        kind: PlotKind = "data",
        ax: Axes | None = None,
        *,
        term: str | int | None = None,
        per: float | None = None,
    ) -> Axes:
        """Draw on a Matplotlib Axes, and return it.

        Parameters
        ----------
        kind : {"data", "naive", "residuals", "profile", "random_effects"}, default "data"
        ax : Axes, optional
        term : str or int, optional
            The variable along the data's axis, the coefficient to compare or profile, or the
            random term. By default, the first.
        per : float, optional
            Show the data's counts for this much exposure or this many trials, such as 100_000.

        Examples
        --------
        >>> fit = cl.fit([3, 50], family="poisson", exposure=[1e4, 2e5])
        >>> fit.plot(per=100_000).get_ylabel()
        'response per 100,000'
        """
        from .plots.data import plot_data
        from .plots.residuals import plot_residuals

        check_choice("kind", kind, get_args(PlotKind))
        if kind == "data":
            return plot_data(self._record, term, per, ax)
        if per is not None:
            raise ValueError(f'per is for the plot of the data, not for "{kind}".')
        if kind == "naive":
            return self.compare_naive().plot(term, ax)
        if kind == "profile":
            return self.profile(term).plot(ax)
        if kind == "random_effects":
            walks = [each.name for each in self._record.terms if each.kind == "walk"]
            return plot_caterpillar(self.random_effects(), term, walks, ax)
        return plot_residuals(self._record.rows("The plot"), self.residuals("quantile", seed=0), ax)
