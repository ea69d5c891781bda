"""What `fit.posterior()` returns."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from operator import index, itemgetter
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Floats
from .._blas import one_blas_thread
from .._cached import cached_property
from ..fitting.inference import check_level
from ..priors import JointPrior, Prior
from ..response import Truncation as Ends
from ..results.distribution import Seed
from ..results.estimates import check_choice, position_of
from ..results.functions import Coefficients, Function
from ..results.plots.canvas import draw_curve
from ..results.predictor import Predictor
from ..results.quantity import Kind
from ..results.record import Record
from ..results.rows import NewRows, row_options, rows_asked
from ..results.text import Printable, Report, number, percent
from ..saved.state import reduced
from ..wording import listing
from . import predictive
from .importance import WeightedSample, sample
from .propriety import check_proper
from .quadrature import Quadrature, Unresolved
from .weighted import checked_values, density_curve

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Method = Literal["auto", "quadrature", "importance"]

DRAWS = 4000
_MOST_NUMBERS = 1 << 29
# By default, a small model gets the effective sample that this many row evaluations buy.
_AFFORDABLE_ROWS, _FEWEST_EFFECTIVE, _MOST_EFFECTIVE = 4e7, 2000, 40_000


class PosteriorSummary(NamedTuple):
    """A posterior mean, standard deviation and equal-tailed interval: numbers, or arrays alike."""

    mean: float | Floats | pd.Series
    sd: float | Floats | pd.Series
    lower: float | Floats | pd.Series
    upper: float | Floats | pd.Series

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self)


class Posterior(Printable):
    """The posterior of a fit's coefficients, as `Fit.posterior` returns it.

    Attributes
    ----------
    names : list of str
        The coefficients.
    priors : tuple
        The prior of each, or None where it is flat.
    method : {"quadrature", "importance"}
    pareto_k, ess : float or None
        For importance sampling, the shape of the weights' tail and the effective sample size.

    Examples
    --------
    >>> post = cl.fit([3, 5], family="poisson", prior=cl.priors.Gamma(2, 2)).posterior()
    >>> round(post.summarize(lambda b: np.exp(b["Intercept"])).mean, 3)
    2.5
    """

    def __init__(self, record: Record, seed: Seed, method: Method, ess: int | None) -> None:
        check_choice("method", method, get_args(Method))
        record.require_fixed("posterior()")
        record.require_likelihood("The posterior")
        data = record.require_rows("posterior()")
        self._record, self.names = record, record.names
        size, p, rows = len(self.names), record.p, int(data.counts[0])
        if method == "quadrature" and size > 2:
            raise ValueError(f"Quadrature takes one or two parameters, and this model has {size}.")
        default = int(min(max(_AFFORDABLE_ROWS / rows, _FEWEST_EFFECTIVE), _MOST_EFFECTIVE))
        ess = default if ess is None else _checked_count(ess, "ess", size)
        self.priors: tuple[Prior | None, ...] = (
            record.prior.each if isinstance(record.prior, JointPrior) else (None,) * size
        )
        if size > p:
            check_proper(data.model, self.priors, self.names)
        surface, rng = record.surface, np.random.default_rng(seed)
        self._seed = int(rng.integers(1 << 63))
        self.pareto_k: float | None = None
        self.ess: float | None = None
        self._density: Quadrature | WeightedSample
        if size <= 2 and method != "importance":
            try:
                self._density, self.method = Quadrature(surface), "quadrature"
                return
            except Unresolved:
                if method == "quadrature":
                    raise
        with np.errstate(all="ignore"), one_blas_thread():
            self._density = found = sample(surface, p, self.priors, rows, ess, rng)
        self.method, self.pareto_k, self.ess = "importance", found.pareto_k, found.ess

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self)

    def summarize(
        self, function: Callable[[Coefficients], ArrayLike] | None = None, level: float = 0.95
    ) -> PosteriorSummary:
        """The mean, sd and equal-tailed interval of a function of the coefficients.

        Parameters
        ----------
        function : callable, optional
            Takes one vector, indexed by position or by name, and returns a number or an array.
            By default, the coefficients themselves.
        level : float, default 0.95

        Returns
        -------
        PosteriorSummary
            A mean or sd that does not exist, as under a Cauchy tail, is NaN.
        """
        check_level(level)
        wrapped = Function(np.asarray if function is None else function, self.names)
        with np.errstate(all="ignore"), one_blas_thread() if self.ess else nullcontext():
            rows = self._density.summarize(wrapped, np.array([1 - level, 1 + level]) / 2)
        if function is None:
            return PosteriorSummary(*map(self._record.named, rows))
        if not wrapped.shape:
            return PosteriorSummary(*rows[:, 0].tolist())
        return PosteriorSummary(*rows.reshape(4, *wrapped.shape))

    @cached_property
    def _of_coefficients(self) -> PosteriorSummary:
        return self.summarize()

    @property
    def mean(self) -> Floats | pd.Series:
        """The coefficients' posterior means."""
        return self._record.named(np.asarray(self._of_coefficients.mean))

    @property
    def sd(self) -> Floats | pd.Series:
        """The coefficients' posterior standard deviations."""
        return self._record.named(np.asarray(self._of_coefficients.sd))

    @property
    def log_marginal_likelihood(self) -> float:
        """The log of the likelihood's integral over the prior, with all constants."""
        if flat := self._flat:
            raise ValueError(
                "The marginal likelihood needs every prior to be proper, but that of "
                f"{listing(flat)} is flat (improper). Give each coefficient a prior."
            )
        return self._density.log_mass

    @property
    def marginal_likelihood(self) -> float:
        """It is 0 or inf for all but small samples: prefer `log_marginal_likelihood`."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_marginal_likelihood))

    @property
    def _flat(self) -> list[str]:
        return [name for name, prior in zip(self.names, self.priors, strict=True) if prior is None]

    def draws(self, count: int = DRAWS, seed: Seed = None) -> Floats | pd.DataFrame:
        """Equally weighted draws, (count, parameters): a DataFrame if the design has names.

        Without a `seed` of its own, each call gives the same draws, and they are those behind
        `pointwise_loglik`, `predict` and `simulate`.
        """
        draws = self._draws(count, seed, len(self.names))[0]
        if not self._record.labelled:
            return draws
        import pandas as pd

        return pd.DataFrame(draws, columns=self.names)

    def _draws(self, count: int, seed: Seed, width: int) -> tuple[Floats, np.random.Generator]:
        rng = np.random.default_rng(self._seed if seed is None else seed)
        return self._density.draws(_checked_count(count, "count", width), rng), rng

    def pointwise_loglik(self, count: int = DRAWS, seed: Seed = None) -> Floats:
        """Each row's log-likelihood at each draw, (count, rows), without `freq_weights`."""
        rows = self._record.rows("pointwise_loglik()")
        draws = self._draws(count, seed, len(rows))[0]
        return predictive.pointwise_loglik(Predictor(self._record), rows, draws)

    def predict(
        self,
        new: NewRows = None,
        kind: Kind | Literal["response"] = "latent_mean",
        level: float = 0.95,
        *,
        count: int = DRAWS,
        seed: Seed = None,
        limits: Ends | None = None,
        hidden: Ends | None = None,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        replicates: ArrayLike | None = None,
        truncation: Ends | None = None,
        scale: NewRows = None,
    ) -> pd.DataFrame:
        """Each row's posterior mean, sd, lower and upper, from `count` draws.

        The arguments are those of `Fit.predict`. The further kind "response" is a new
        observation, before any censoring.
        """
        options = row_options(locals())
        check_level(level)
        draws, rng = self._draws(count, seed, len(self.names))
        return predictive.predict(Predictor(self._record), draws, rng, new, kind, level, options)

    def simulate(
        self,
        new: NewRows = None,
        *,
        count: int = DRAWS,
        seed: Seed = None,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        replicates: ArrayLike | None = None,
        truncation: Ends | None = None,
        scale: NewRows = None,
    ) -> Floats:
        """Responses from the posterior predictive distribution, uncensored: (count, rows).

        `new` and the options of its rows are those of `Fit.predict`.
        """
        rows = rows_asked(self._record, new, row_options(locals()))
        return predictive.simulate(
            Predictor(self._record), rows, *self._draws(count, seed, len(rows))
        )

    def plot(
        self,
        term: str | int | Callable[[Coefficients], ArrayLike] | None = None,
        ax: Axes | None = None,
        *,
        level: float = 0.95,
        label: str | None = None,
    ) -> Axes:
        """The posterior density of a coefficient, by name or position, or of a function.

        The interval is shaded, and `label` names the axis. The default is the first slope.
        """
        if not callable(term):
            place = position_of(term, self.names)
            term, label = itemgetter(place), label or self.names[place]
        interval = np.array(self.summarize(term, level)[2:]).ravel()
        if len(interval) != 2:
            raise ValueError(
                f"A plot needs a function that gives one number, not {len(interval) // 2}."
            )
        params, weights = self._density.cloud()
        values = checked_values(Function(term, self.names)(params)[:, 0], weights)
        x, density = density_curve(values, weights, interval, self.ess)
        xlabel = label or "value of the function"
        return draw_curve(
            ax, x, density, tuple(interval), xlabel=xlabel, ylabel="posterior density"
        )

    def summary(self, level: float = 0.95) -> Report:
        """A table of the coefficients with their priors."""
        record, family, nobs = self._record, self._record.family, self._record.nobs
        found = self._of_coefficients if level == 0.95 else self.summarize(None, level)
        title = [f"Posterior of a censored {family.name} regression ({family.link} link)"]
        if self.ess is None:
            title.append(f"{nobs:,.0f} observations; by quadrature")
        else:
            title.append(
                f"{nobs:,.0f} observations; by importance sampling, effective size "
                f"{self.ess:,.0f}, Pareto k {self.pareto_k:.2f}"
            )
        if not self._flat:
            title.append(f"Log marginal likelihood {self.log_marginal_likelihood:.4f}")
        table, notes = np.column_stack(found), list(record.notes)
        cells = [
            [*map(number, row), str(prior or "flat")]
            for row, prior in zip(table, self.priors, strict=True)
        ]
        if np.isnan(table).any():
            notes.append("A blank mean or sd does not exist: the tails are too heavy.")
        if record.cov_type != "observed":
            notes.append(
                f"The posterior trusts the model: the {record.cov_type} covariance is unused."
            )
        return Report(title, ["mean", "sd", *percent(level), "prior"], self.names, cells, notes)


def _checked_count(count: int, name: str, width: int) -> int:
    if not hasattr(count, "__index__") or index(count) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}.")
    if index(count) * width > _MOST_NUMBERS:
        raise ValueError(
            f"{count:,} draws of {width:,} values would take more than 4 GiB. "
            f"Ask for at most {name}={_MOST_NUMBERS // width}."
        )
    return index(count)
