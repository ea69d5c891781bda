"""Random small problems, each judged by an optimiser and a linear program from SciPy.

The judges share nothing with the fitting layer: they see only the row-wise kernels.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

import censlik as cl

INF = np.inf
MISSPECIFIED = 1_000_000  # the first seed whose data do not follow the model
MISFITTED_GROUPS = 2_000_000  # the first whose groups differ in a mean that the model lacks
FAMILIES = [
    *(("binomial", link) for link in ("logit", "probit", "cloglog")),
    *((family, None) for family in ("poisson", "normal", "normal", "lognormal")),
    *[("negative_binomial", None)] * 2,
]


@dataclass
class Problem:
    family: str
    y: cl.Censored
    X: np.ndarray  # well scaled; the fit is given X @ distortion
    distortion: np.ndarray
    scale: np.ndarray  # no columns if the family has none
    weights: np.ndarray
    offset: np.ndarray
    options: dict
    truth: np.ndarray
    unit: float  # of eta
    rivals: np.ndarray = ()  # starts near other peaks

    def fit(self):
        scale = self.scale if self.scale.shape[1] > 1 else None
        options = dict(self.options, scale=scale, freq_weights=self.weights, offset=self.offset)
        return cl.fit(self.y, self.X @ self.distortion, family=self.family, **options)


def draw(seed):
    rng = np.random.default_rng(seed)
    if seed >= MISFITTED_GROUPS:
        return _draw_groups(rng)
    family, link = FAMILIES[rng.integers(len(FAMILIES))]
    n, p = rng.choice([3, 5, 8, 15, 30, 100]), rng.integers(1, 5)
    X = np.column_stack([np.ones(n), rng.standard_normal((n, p - 1))])
    for j in range(1, p):
        if rng.random() < 0.3:
            X[:, j] = rng.random(n) < 0.3
    beta = rng.standard_normal(p) * rng.choice([0.1, 0.5, 1.5])
    offset = rng.standard_normal(n) * (rng.random() < 0.2)
    scale = np.ones((n, int(family not in ("binomial", "poisson"))))
    if scale.size and n >= 15 and rng.random() < 0.3:
        scale = np.column_stack([scale, rng.random(n) < 0.5 if seed % 2 else rng.normal(size=n)])
    gamma = 0.5 * rng.standard_normal(scale.shape[1])
    options, unit, least, most = {"link": link}, 1.0, 0.0, np.full(n, INF)

    if family == "binomial":
        options["trials"] = most = np.ceil(10 ** (rng.choice([0, 1, 2, 7]) * rng.random(n)))
        beta[0] -= rng.random() * np.log(most.mean()) * (0.3 if link == "probit" else 1)
        inverse = {"logit": special.expit, "probit": special.ndtr}.get(link, _from_cloglog)
        y = rng.binomial(most.astype(int), inverse(X @ beta + offset)).astype(float)
    elif family in ("poisson", "negative_binomial"):
        options["exposure"] = 10 ** (rng.choice([0, 8]) + rng.choice([0, 1, 3]) * rng.random(n))
        beta[0] += rng.choice([0, 1, 3, 10, 18]) - np.log(options["exposure"]).mean()
        mean = options["exposure"] * np.exp(X @ beta + offset)
        if scale.size:
            gamma[0] += rng.choice([-8, -2, 0, 1])
            alpha = np.exp(scale @ gamma)
            mean = mean * rng.gamma(1 / alpha, alpha)
        y = rng.poisson(np.minimum(mean, 1e13)).astype(float)
    else:
        gamma[0] += rng.choice([-4, 0, 0, 1])
        if family == "normal":
            unit, least = 10.0 ** rng.choice([-8, 0, 0, 8]), -INF
            beta, offset, gamma[0] = beta * unit, offset * unit, gamma[0] + np.log(unit)
        y = rng.normal(X @ beta + offset, np.exp(scale @ gamma))
        y = np.exp(y) if family == "lognormal" else y

    counts = family not in ("normal", "lognormal")
    if seed >= MISSPECIFIED:
        _spoil(rng, X, y, most, offset, unit, counts)
    kept = np.ones(n, bool)
    if rng.random() < 0.25:
        least = np.quantile(y, 0.3, method="higher") if counts else np.quantile(y, 0.3)
        if rng.random() < 0.5:  # a ceiling too, at the greatest value or far above it
            most = np.minimum(most, y.max() + rng.choice([0, 1, 100]) * (y.max() - least + unit))
        options["truncation"], kept = (
            (least, np.where((most > least) & ((most < 1e15) | (not counts)), most, INF)),
            y >= least,
        )
        most = options["truncation"][1]
    lower, upper = _censor(rng, y, least, most, counts)
    if not counts:
        kept &= (upper > least) & ((lower < most) | (lower == upper))
    weights = rng.choice([0, 1, 1, 2, 5.5], n) if rng.random() < 0.2 else np.ones(n)
    options |= {name: options[name][kept] for name in ("trials", "exposure") if name in options}

    if "truncation" in options:
        options["truncation"] = (least, options["truncation"][1][kept])

    distortion = np.diag(2.0 ** rng.choice([-30, 0, 0, 30], p))
    distortion[0] += np.diag(distortion) * rng.choice([0, 0, 2000], p) * (np.arange(p) > 0)
    return Problem(
        *(family, cl.Censored(lower[kept], upper[kept]), X[kept], distortion, scale[kept]),
        *(weights[kept], offset[kept], options, np.concatenate([beta, gamma]), unit),
    )


def _draw_groups(rng):
    """The scale has a term for each group, or for their number; the mean has none."""
    family = rng.choice(["normal", "normal", "lognormal", "negative_binomial"])
    n, groups = rng.choice([60, 200, 2000]), rng.choice([2, 2, 3, 5])
    shares = rng.dirichlet(np.full(groups, 8.0))
    group = np.append(np.arange(groups).repeat(8), rng.choice(groups, n - 8 * groups, p=shares))
    X = np.column_stack([np.ones(n), rng.standard_normal(n)])
    sigmas = 0.3 * np.exp(rng.choice([0.1, 0.5]) * rng.standard_normal(groups))
    shifts = 0.3 * rng.uniform(2, 6) * rng.permutation(groups)
    y = rng.normal(4 + 0.3 * X[:, 1] + shifts[group], sigmas[group])
    counts = family == "negative_binomial"
    y = rng.poisson(np.exp(y)).astype(float) if counts else y if family == "normal" else np.exp(y)
    limit = np.quantile(y, rng.choice([0, 0.3]) * shares[shifts.argmin()], method="lower")
    y = cl.Censored.left(np.maximum(y, limit), y < limit)
    indicators = np.eye(groups)[group]
    codings = (indicators[:, 1:], indicators[:, 1:] - indicators[:, :1], group[:, None])
    scale = np.column_stack([np.ones(n), codings[rng.integers(3)]])
    widths = np.log(np.hypot(sigmas, shifts - shifts[:, None])) * (1 + counts)
    starts = [
        [4 + shift, 0.3, *np.linalg.lstsq(scale, width[group], rcond=None)[0]]
        for shift, width in zip(shifts, widths, strict=True)
    ]
    rest = np.ones(n), np.zeros(n), {}, np.array(starts[0]), 1.0
    return Problem(str(family), y, X, np.eye(2), scale, *rest, np.array(starts))


def _spoil(rng, X, y, most, offset, unit, counts):
    """Make the model wrong, which puts the start far from the maximum."""
    row, fault = rng.integers(len(y)), rng.integers(5)
    if fault == 0:
        y[row] = min(np.ceil(abs(y[row]) + 1) * 1e4, 1e13, most[row]) if counts else y[row] * 1e4
    elif fault == 1:
        X[row, 1:] *= 1e3
    elif fault == 2:
        X[:, 1:] /= rng.uniform(0.01, 1, (len(y), 1))
    elif fault == 3:
        offset += 3 * unit * rng.standard_normal(len(y))
    else:
        y[:] = np.minimum(rng.permutation(y), most)


def _from_cloglog(eta):
    return -np.expm1(-np.exp(eta))


def _censor(rng, y, least, most, counts):
    """Hide a share of the values: below or above a limit, in brackets, or about their own limit."""
    scheme = rng.integers(4)
    share = rng.choice([0, 0.3, 0.6, 0.9, 1 if scheme > 1 else 0.5])
    seen = y[y >= least]
    limit = np.quantile(seen, share if scheme == 0 else 1 - share, method="lower")
    if scheme == 0:
        return np.where(y <= limit, least, y), np.where(y <= limit, np.minimum(limit, most), y)
    if scheme == 1:
        return np.where(y >= limit, limit, y), np.where(y >= limit, most, y)
    hidden = rng.random(len(y)) < share
    if scheme == 2:
        cuts = np.concatenate([[-INF], np.unique(rng.choice(seen, rng.integers(1, 5))), [INF]])
        at = np.searchsorted(cuts, y, side="right")
        lower, upper = cuts[at - 1], cuts[at] - counts
    else:
        limits = rng.choice(seen, len(y))
        lower, upper = (
            np.where(y < limits, -INF, limits),
            np.where(y < limits, limits - counts, INF),
        )
    return np.where(hidden, np.maximum(lower, least), y), np.where(
        hidden, np.minimum(upper, most), y
    )


class Judge:
    def __init__(self, problem):
        self.problem, self.p = problem, problem.X.shape[1]
        used = np.flatnonzero(problem.weights)
        self.likelihood = cl.Likelihood(problem.family, problem.y, **problem.options).take(used)
        self.X, self.S = problem.X[used] * problem.unit, problem.scale[used]
        self.weights, self.offset = problem.weights[used], problem.offset[used]
        self.truth = self.point(problem.truth)

    def point(self, params):
        return np.concatenate([params[: self.p] / self.problem.unit, params[self.p :]])

    def rows(self, point, order):
        log_scale = None
        if self.S.shape[1]:
            log_scale = self.S @ point[self.p :] if np.isfinite(point).all() else -INF
        return self.likelihood.derivatives(self.X @ point[: self.p] + self.offset, log_scale, order)

    def loss(self, point):
        rows = self.rows(point, 1)
        slopes = [(self.weights * rows.d_eta) @ self.X]
        slopes += [(self.weights * rows.d_scale) @ self.S] if self.S.shape[1] else []
        value, gradient = self.weights @ rows.loglik, np.concatenate(slopes)
        sound = np.isfinite(value) and np.isfinite(gradient).all()
        return (-value, -gradient) if sound else (1e300, np.zeros(len(point)))

    def information(self, point):
        rows, X, S, w = self.rows(point, 2), self.X, self.S, self.weights
        mean = (X.T * w * rows.d_eta_eta) @ X
        if not S.shape[1]:
            return -mean
        cross = (S.T * w * rows.d_eta_scale) @ X
        return -np.block([[mean, cross.T], [cross, (S.T * w * rows.d_scale_scale) @ S]])

    def climb(self, start):
        """The value that BFGS reaches, and whether that is at a clear, strict maximum."""
        found = optimize.minimize(
            self.loss, start, jac=True, options={"gtol": 1e-9, "maxiter": 150}
        )
        information = self.information(found.x)
        if not np.isfinite(information).all():
            return -found.fun, False
        values = np.linalg.eigvalsh(information)
        clear = values[0] > max(1e-5, 1e-10 * values[-1])
        return -found.fun, clear and np.abs(np.linalg.solve(information, found.jac)).max() < 1e-6

    def spread_out(self, tilt):
        """A start whose scale covers all the data, with the mean below them."""
        ends = np.concatenate([self.likelihood.lower, self.likelihood.upper])
        point = np.where(np.arange(len(self.truth)) > self.p, tilt, 0.0)
        if not self.likelihood.family.counts:
            width = np.ptp(ends[np.isfinite(ends)]) + self.problem.unit
            point[0], point[self.p] = -10 * width / self.problem.unit, np.log(width)
        return point

    def rounding(self, point):
        """A truncated row is the difference of two logarithms, each good to its last digits."""
        if "truncation" not in self.problem.options:
            return 0
        whole = replace(self.problem, options={**self.problem.options, "truncation": None})
        return 1e-14 * self.weights @ np.abs(Judge(whole).rows(point, 0).loglik)

    def sides(self):
        likelihood = self.likelihood
        least = 0 if likelihood.family.counts else -INF
        most = likelihood.size if self.problem.family == "binomial" else INF
        least, most = likelihood.window or (least, most)
        return likelihood.lower <= least, likelihood.upper >= most

    def collinear(self):
        below, above = self.sides()
        designs = [M[~(below & above)] for M in (self.X, self.S) if M.shape[1]]
        return any(len(M) == 0 or np.linalg.matrix_rank(M) < M.shape[1] for M in designs)

    def separated(self):
        below, above = self.sides()
        X, side = self.X / self.problem.unit, above.astype(float) - below
        moves, closed = X * side[:, None], X[~below & ~above]
        best = optimize.linprog(
            -moves.sum(axis=0), -moves, np.zeros(len(X)), closed, np.zeros(len(closed)), (-1, 1)
        )
        return -best.fun > 1e-7


def verdict(seed):
    """The fit's status, and what the judges hold against it, if anything."""
    problem = draw(seed)
    if not len(problem.y):
        return "no_data", None
    try:
        fit = problem.fit()
    except cl.FitError as error:
        with np.errstate(all="ignore"):
            return error.status, _against_refusal(Judge(problem), error.status)
    with np.errstate(all="ignore"):
        return fit.status, _against_fit(Judge(problem), fit)


def _against_fit(judge, fit):
    if judge.collinear() or judge.separated():
        return "there is no maximum"
    p = judge.p
    point = judge.point(np.concatenate([judge.problem.distortion @ fit.params[:p], fit.params[p:]]))
    slack = 1e-7 + 1e-9 * abs(fit.loglik) + judge.rounding(point)
    if abs(judge.weights @ judge.rows(point, 0).loglik - fit.loglik) > 10 * slack:
        return "the log-likelihood is not that of the estimates"
    if fit.status == "converged":
        if judge.climb(point)[0] > fit.loglik + slack:
            return "it can be improved from where it stopped"
        if not (np.isfinite(fit.se).all() and (fit.se > 0).all()):
            return "its errors are not finite"
    if judge.S.shape[1] > 1:  # a model for the scale may do better in a limit, but at no peak
        ends = [judge.climb(start) for start in (judge.truth, *judge.problem.rivals)]
        higher = any(clear and value > fit.loglik + slack for value, clear in ends)
        return "a higher peak exists" if higher else None
    return "a higher value exists" if judge.climb(judge.truth)[0] > fit.loglik + slack else None


def _against_refusal(judge, status):
    if judge.collinear() != (status in ("collinear", "no_data")):
        return "the rank says otherwise"
    if judge.collinear():
        return None
    if judge.separated() != (status == "separation"):
        return "the linear program says otherwise"
    if judge.separated():
        return None
    ends = [judge.climb(judge.truth + shift) for shift in (0, 0.5, -0.5)]
    if "truncation" in judge.problem.options and judge.S.shape[1]:  # towards an exponential
        widen = np.where(np.arange(len(judge.truth)) == judge.p, 2, 0)
        ends += [judge.climb(judge.truth * np.where(widen, 1, far) + widen) for far in (-50, 50)]
        ends += [judge.climb(judge.spread_out(tilt)) for tilt in (-1, 1)]
    if judge.S.shape[1] > 1:  # the refusal stands if one part's scale does better at a limit
        groups = [np.eye(len(judge.truth))[judge.p :].T @ way for way in ([0, 1], [1, -1], [1, 0])]
        ends += [judge.climb(judge.truth + far * way) for way in groups for far in (-12, 6)]
    highest, clear = max(ends)
    if clear:
        return f"a maximum exists, of {highest:.6f}"
    return "the cause is not named" if status == "not_converged" else None
