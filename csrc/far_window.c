#include "far_window.h"

/* The log of a ratio of neighbouring masses, past which only the greater one counts. */
#define STEEP 18.0

/* A value and its derivatives in eta and log_scale, in the order of censlik_outputs. */
enum { VALUE, E, EE, S, ES, SS, TERMS };
typedef struct {
    double d[TERMS];
} series;

static const series ZERO;

/* a + factor b */
static series plus(series a, double factor, series b)
{
    for (int j = 0; j < TERMS; j++)
        a.d[j] += factor * b.d[j];
    return a;
}

static series times(series left, series right)
{
    const double *const a = left.d, *const b = right.d;
    return (series){{a[VALUE] * b[VALUE], a[E] * b[VALUE] + a[VALUE] * b[E],
                     a[EE] * b[VALUE] + 2 * a[E] * b[E] + a[VALUE] * b[EE],
                     a[S] * b[VALUE] + a[VALUE] * b[S],
                     a[ES] * b[VALUE] + a[E] * b[S] + a[S] * b[E] + a[VALUE] * b[ES],
                     a[SS] * b[VALUE] + 2 * a[S] * b[S] + a[VALUE] * b[SS]}};
}

/* A function of x, from its value and first two derivatives there. */
static series chained(series x, double f, double slope, double bend)
{
    const double *const a = x.d;
    return (series){{f, slope * a[E], slope * a[EE] + bend * a[E] * a[E], slope * a[S],
                     slope * a[ES] + bend * a[E] * a[S], slope * a[SS] + bend * a[S] * a[S]}};
}

typedef struct {
    double lower, upper, width;
} range;

static range range_in(const censlik_prepared *prepared, const double *columns)
{
    const double lower = columns[0], upper = columns[prepared->pitch];
    const bool kept = prepared->family == CENSLIK_LOGNORMAL && lower < upper;
    return (range){lower, upper, kept ? columns[2 * prepared->pitch] : upper - lower};
}

/* The log of the normal density's ratio between `gap` from the mean and `step` further out. */
static series log_density_ratio(series gap, double step, series precision)
{
    gap.d[VALUE] += step / 2;
    return plus(ZERO, -step, times(times(gap, precision), precision));
}

/* The same for the tails beyond those points. Each is its density over z, to 1 / z^2. */
static series log_tail_ratio(series gap, double step, series precision)
{
    const double near = gap.d[VALUE], far = near + step, slope = -step / near / far;
    const series stretch = chained(gap, log1p(step / near), slope, -slope * (1 / near + 1 / far));
    return plus(log_density_ratio(gap, step, precision), -1, stretch);
}

/* The log of the share of the tail beyond `gap` that lies within `width` of it. */
static series log_share(series gap, double width, series precision)
{
    const series beyond = log_tail_ratio(gap, width, precision);
    const double x = beyond.d[VALUE], odds = 1 / expm1(-x);
    if (isinf(width) || odds == 0)
        return ZERO;
    return chained(beyond, -log1p(odds), -odds, -odds * (1 + odds));
}

static series normal_loglik(range row, range window, double eta, double log_precision)
{
    const bool above = window.lower > eta;
    const double step = above ? row.lower - window.lower : window.upper - row.upper;
    const double unit = exp(log_precision);
    const series precision = {{unit, [S] = -unit, [SS] = unit}};
    const series gap = {{above ? window.lower - eta : eta - window.upper, [E] = above ? -1 : 1}};
    series over_tail;
    if (row.width == 0) {
        const series z = times(gap, precision);
        const double r = 1 / z.d[VALUE], r2 = r * r;
        const series log_hazard = chained(z, r2 - log(r), r * (1 - 2 * r2), -r2 * (1 - 6 * r2));
        over_tail = plus(log_hazard, 1, (series){{log_precision, [S] = -1}});
        over_tail = plus(over_tail, 1, log_density_ratio(gap, step, precision));
    } else {
        const series own_gap = plus(gap, step, (series){{1}});
        over_tail = plus(log_tail_ratio(gap, step, precision), 1,
                         log_share(own_gap, row.width, precision));
    }
    return plus(over_tail, -1, log_share(gap, window.width, precision));
}

/* Good to 1e-9. lgamma would do, but it writes to a global. */
static double log_factorial(double n)
{
    if (n < 170)
        return log(tgamma(n + 1));
    return (n + 0.5) * log(n) - n + 0.91893853320467274 + 1 / (12 * n);
}

/* Each mass is rate / k times the one before, with a rate of mean / (1 + alpha mean). Where that
 * is steep, alpha k is negligible. */
static series log_rate(double log_mean, bool has_alpha, double log_alpha)
{
    if (!has_alpha)
        return (series){{log_mean, [E] = 1}};
    const double x = log_mean + log_alpha, up = 1 / (1 + exp(-x)), down = 1 / (1 + exp(x));
    const double value = fmin(log_mean, -log_alpha) - log1p(exp(-fabs(x))), bend = -up * down;
    return (series){{value, down, bend, -up, bend, bend}};
}

void censlik_set_far_window(const censlik_prepared *prepared, size_t row, double eta,
                            double log_scale, double window_loglik, double *const out[])
{
    const int family = prepared->family;
    const double *const columns = prepared->data + row;
    const range own = range_in(prepared, columns);
    const range window = range_in(prepared, columns + interval_columns(prepared) * prepared->pitch);
    const double size = prepared->sized ? columns[2 * prepared->pitch] : 1;
    /* Counts lose their digits only under a ceiling, which then holds all the probability. */
    const double shortfall = window.upper - own.upper;

    series loglik = ZERO;
    if (!is_count(family)) {
        loglik = normal_loglik(own, window, eta, log(size) / 2 - log_scale);
        if (family == CENSLIK_LOGNORMAL && own.width == 0)
            loglik.d[VALUE] -= own.lower;
    } else if (is_binomial(family)) { /* a row that falls short keeps its digits */
        if (shortfall > 0 || eta < 0 || window_loglik > -3 * STEEP * size)
            return;
    } else {
        const series rate = log_rate(eta + log(size), has_scale(family), log_scale);
        if (rate.d[VALUE] < STEEP + log(window.upper))
            return;
        loglik.d[VALUE] = log_factorial(window.upper) - log_factorial(own.upper);
        loglik = plus(loglik, -shortfall, rate);
    }
    for (int j = 0; j < TERMS; j++)
        if (!isnan(loglik.d[j]))
            out[j][row] = loglik.d[j];
}
