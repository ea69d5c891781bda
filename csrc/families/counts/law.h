/* What the count families share: each has masses whose ratios are simple,
 *
 *     f(k + 1) / f(k) = ratio_top(k) / (k + 1),
 *
 * so an interval's probability is one mass times a sum of products of ratios. Its derivatives are
 * moments of the same sum: l' = E[score] and l'' = E[score'] + Var(score).
 *
 * A family's file defines FAMILY, includes passes.h, and supplies the functions declared here. */
#ifndef CENSLIK_LAW_H
#define CENSLIK_LAW_H

#include "../../special/stirling.h"
#include "../packing.h"

#define SCALED (FAMILY == CENSLIK_NEGATIVE_BINOMIAL)

/* Integrals go by Gauss panels, over each of which the log integrand falls down to rounding. */
#define PANEL_FALL 38.0
#define MOST_PANELS 96

/* The negative binomial's r = 1 / alpha, with S(r), -r S'(r) and r^2 S''(r). */
typedef struct {
    vec r, alpha, error, slope, bend;
} dispersion;

/* One distribution a lane. A family sets the members that it uses. */
typedef struct {
    vec rate;   /* the factor of ratio_top that does not depend on k */
    vec weight; /* on the general path, a ratio's denominator is weight (k + 1) */
    vec mean, variance;
    vec trials;
    vec p, q;    /* q = 1 - p, each to full relative accuracy */
    vec natural; /* log of the mean (Poisson) or of the odds, for when those are out of range */
    vec exposure;
    vec beyond; /* how far eta was lowered to keep the negative binomial's p in range */
    dispersion scale;
} law;

/* A block, with what the dense pass leaves for the passes over censored rows. */
typedef struct {
    intervals rows;
    parameters at;
    ROW_MARKS(censored);
    BLOCK_ARRAY(rate);
    BLOCK_ARRAY(p);
    BLOCK_ARRAY(q);
} count_block;

/* What the low and short passes read of a row: first the anchor's outputs, then these. */
enum { LOWER = OUTPUTS, UPPER, TRIALS, RATE, P, Q, SHORT_COLUMNS };

INLINE vec ratio_top(const law *of, vec k);

/* f(k + 1) / f(k) - 1, and the derivative in k of that ratio's log; neither may cancel. */
INLINE vec ratio_excess(const law *of, vec k);
INLINE vec log_ratio_slope(const law *of, vec k);

/* The law exactly as the dense pass rounded it, so that its mass and our ratios agree. */
INLINE law dense_law(double *const columns[], size_t i);

/* The law afresh from the parameters, in a form that neither overflows nor underflows. */
INLINE law general_law(const count_block *block, const uint16_t *rows);

/* d log f(k) / d eta. */
INLINE vec score_at(const law *of, vec k);

/* log f(k) for any real k that is 0 or at least 1. `rest` is trials - k. */
INLINE jet mass_at(const law *of, vec k, vec rest, vec score, int order);

/* The eta score rises by this for each count. */
INLINE vec score_step(const law *of) { return SCALED ? of->p : v_set(1.0); }

/* Sums over an interval of f(k) / f(anchor), times 1 (l) and times the changes since the anchor
 * in the scores for eta (e) and log_scale (s). `ss` also holds the change in the latter's slope. */
typedef jet moments;

/* From sums whose `e` counts steps from the anchor to those in which it is the eta score. */
INLINE moments in_scores(moments sums, vec score_per_step)
{
    sums.e *= score_per_step;
    sums.ee *= score_per_step * score_per_step;
    sums.es *= score_per_step;
    return sums;
}

/* The interval's derivatives. The value is left as the anchor's. Only a scaled family uses q. */
INLINE jet with_moments(vec q, jet anchor, moments sums)
{
    const vec inverse = 1 / v_max(sums.l, DBL_MIN);
    const vec e = sums.e * inverse, s = sums.s * inverse;
    const vec drift = SCALED ? -q * e : v_set(-0.0); /* E[score'] less the anchor's */
    return (jet){anchor.l,
                 anchor.e + e,
                 anchor.ee + drift + v_fma(-e, e, sums.ee * inverse),
                 anchor.s + s,
                 anchor.es + drift + v_fma(-e, s, sums.es * inverse),
                 anchor.ss + v_fma(-s, s, sums.ss * inverse)};
}

/* log(1 - T), with derivatives, from T, T - 1, that log, and the derivatives of log T. */
INLINE jet complement(vec outside, vec less_one, vec log_inside, jet of)
{
    const mask some = v_gt(outside, 0.0); /* where T is 0, its derivatives may be infinite */
    const vec odds = outside / less_one;
    const vec e = v_keep(some, odds * of.e), s = v_keep(some, odds * of.s);
    return (jet){log_inside,
                 e,
                 v_keep(some, v_fma(odds, of.ee, e * (of.e - e))),
                 s,
                 v_keep(some, v_fma(odds, of.es, e * (of.s - s))),
                 v_keep(some, v_fma(odds, of.ss, s * (of.s - s)))};
}

#endif
