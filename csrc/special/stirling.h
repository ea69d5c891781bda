/* Factorials in the saddle-point form of Loader (2000), "Fast and accurate computation of
 * binomial probabilities". Differences of log-gamma values cancel at large counts; here a log
 * mass is a sum of small terms: Stirling's error and the deviance. */
#ifndef CENSLIK_STIRLING_H
#define CENSLIK_STIRLING_H

#include "../simd/elementary.h"
#include "../simd/shuffles.h"
#include "tables.h"

/* The fitted ratios have reached their limits by z = 1e9, and would overflow far past it. */
#define STIRLING_RATIO(name, z, divisor)                                                           \
    (POLYNOMIAL(name##_TOP, v_min(z * z, 1e18)) /                                                  \
     (POLYNOMIAL(name##_BOTTOM, v_min(z * z, 1e18)) * (divisor)))

/* S(z) = log z! - (z + 1/2) log z + z - log(2 pi) / 2, for z >= 1. */
INLINE vec stirling_error(vec z) { return STIRLING_RATIO(STIRLING, z, z); }

/* S(z) from 1 / z, for z >= 256. */
INLINE vec large_stirling_error(vec inverse)
{
    const vec square = inverse * inverse;
    return inverse * v_fma(square, v_fma(square, 1.0 / 1260, -1.0 / 360), 1.0 / 12);
}

/* -z S'(z) and z^2 S''(z), for z >= 1. */
INLINE vec stirling_slope(vec z) { return STIRLING_RATIO(STIRLING_SLOPE, z, z); }
INLINE vec stirling_bend(vec z) { return STIRLING_RATIO(STIRLING_BEND, z, z); }

/* The log mass at k of the Poisson whose mean is k; k is 0 or at least 1. */
INLINE vec poisson_peak(vec k, vec log_k)
{
    return v_keep(v_gt(k, 0.0), v_fma(log_k, -0.5, -LOG_SQRT_TWO_PI) - stirling_error(k));
}

#define TABLED_COUNTS (LENGTH(LOGS_AND_PEAKS) / 2.0)

/* log k, taken as 0 at k = 0, and the Poisson's peak. */
typedef struct {
    vec log, peak;
} count_terms;

/* For whole k under TABLED_COUNTS. */
INLINE count_terms tabled_terms(vec k)
{
    count_terms terms;
    v_look_up_pairs(LOGS_AND_PEAKS, k, &terms.log, &terms.peak);
    return terms;
}

/* For any whole k. */
INLINE count_terms terms_of_counts(vec k)
{
    const mask large = v_ge(k, TABLED_COUNTS);
    count_terms terms = tabled_terms(v_keep(~large, k));
    if (RARELY(v_any(large))) {
        terms.log = v_select(large, v_moderate_log(k), terms.log);
        const vec peak = v_fma(terms.log, -0.5, -LOG_SQRT_TWO_PI) - large_stirling_error(1 / k);
        terms.peak = v_select(large, peak, terms.peak);
    }
    return terms;
}

/* The log mass at k of the binomial with k + rest trials whose mean is k. */
INLINE vec binomial_peak(vec k, vec rest, vec log_variance)
{
    const vec errors = stirling_error(k + rest) - stirling_error(k) - stirling_error(rest);
    return v_keep(v_gt(k, 0.0) & v_gt(rest, 0.0),
                  v_fma(log_variance, -0.5, errors - LOG_SQRT_TWO_PI));
}

/* k log(k / mean) - gap, where gap = k - mean is known more exactly than that difference.
 * The mean is factor * exp(log_rest) too, which stands in where it under- or overflows. */
INLINE vec deviance(vec k, vec mean, vec gap, vec factor, vec log_rest)
{
    const vec s = gap / (k + mean), square = s * s;
    const mask near = v_le(square, 1.0 / 9);
    const vec series = s * v_fma(k * square, POLYNOMIAL(WIDE_ATANH, square), gap);
    if (v_all(near))
        return series;
    const mask extreme = v_lt(mean, 1e-230) | v_gt(mean, 1e230);
    const vec log_ratio = v_log(k / v_select(extreme, factor, mean)) - v_keep(extreme, log_rest);
    return v_select(near, series, v_keep(v_gt(k, 0.0), k * log_ratio) - gap);
}

#endif
