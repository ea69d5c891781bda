/* The dense pass: the mass at each row's anchor, which for an exact row is the answer.
 *
 * A mass is its peak, the value it has when the mean equals the count, less a deviance that
 * depends only on x = eta - centre, where the centre is the eta of that peak. Peak and centre are
 * kept, so the cost is one exp (and one log for a binomial form) at any size of count. */
#ifndef CENSLIK_ANCHOR_H
#define CENSLIK_ANCHOR_H

#include "law.h"

#define LONGEST_HEAD 100.0

enum { CENTRE, PEAK }; /* the kept columns */

/* Whether the row runs to the top of the support from a count near 0. */
INLINE mask is_short_right(vec lower, vec upper, vec top)
{
    return v_eq(upper, top) & v_le(lower, LONGEST_HEAD) & v_le(lower, upper - lower);
}

/* Sums start from 0 where they can, since its mass is the most accurate. */
INLINE vec anchor_of(vec lower, vec upper, vec top)
{
    const mask from_zero =
        v_lt(lower, upper) & (v_le(lower, 1.0) | is_short_right(lower, upper, top));
    return v_keep(~from_zero, lower);
}

/* For the Poisson and the negative binomial. A count of 0 has no peak, and is centred as 1. */
INLINE void prepare_with_exposure(const intervals *rows)
{
    const size_t n = rows->n;
    double *const centre = rows->kept[CENTRE], *const peak = rows->kept[PEAK];
    BLOCK_ARRAY(anchors);
    EACH_VECTOR(i, n)
        v_store(anchors + i,
                anchor_of(v_load(rows->lower + i), v_load(rows->upper + i), v_set(INFINITY)));
    EACH_VECTOR(i, n)
        v_store(centre + i, v_moderate_log(v_max(v_load(anchors + i), 1.0)));
    EACH_VECTOR(i, n)
        v_store(peak + i, poisson_peak(v_load(anchors + i), v_load(centre + i)));
    if (rows->size)
        EACH_VECTOR(i, n) {
            const vec exposure = v_load(rows->size + i);
            if (!v_all(v_eq(exposure, 1.0)))
                v_store(centre + i, v_log(v_max(v_load(anchors + i), 1.0) / exposure));
        }
}

/* base exp(x), and that less k without the rounding of the first. */
typedef struct {
    vec value, excess;
} growth;

INLINE growth grow(vec base, vec k, vec x)
{
    const exp_parts parts = v_moderate_exp_parts(x);
    const vec scaled = base * parts.power;
    growth grown = {v_fma(scaled, parts.rest, scaled), v_fma(scaled, parts.rest, scaled - k)};
    const mask extreme = v_gt(v_abs(x), 670.0);
    if (RARELY(v_any(extreme))) {
        grown.value = v_select(extreme, base * v_extreme_exp(x), grown.value);
        grown.excess = v_select(extreme, grown.value - k, grown.excess);
    }
    return grown;
}

/* A mass of binomial form, with `few` of one outcome and `many` of the other, at log odds x
 * above its peak in favour of the first. Taking the rarer outcome first keeps the terms small:
 *
 *     log mass = peak + few x - total log(1 + w),    w = few (exp(x) - 1) / total.
 */
typedef struct {
    vec x, few, base, many, per_total;
    mask mirrored;    /* the rarer outcome is not the one counted */
    vec grown, w;     /* few exp(x), and w */
    vec log_total;    /* log(1 + w) */
    log_parts logged; /* the same in parts, for a scaled family */
} two_outcomes;

/* Past here log(1 + w) is a straight line in x, and w would soon overflow. */
#define STRAIGHT_FROM 400.0

/* For k of one outcome and `other` of the other. With k = 0, the centre is as if k were `least`. */
INLINE void start_two_outcomes(two_outcomes *at, vec x, vec k, vec other, vec least, vec per_total)
{
    at->x = x;
    at->few = v_min(k, other);
    at->base = v_select(v_gt(at->few, 0.0), at->few, least);
    at->many = v_max(k, other);
    at->per_total = per_total;
    at->mirrored = v_lt(other, k);
}

INLINE void take_exps_and_logs(two_outcomes *stage, const intervals *rows, const parameters *given,
                               size_t first, size_t n)
{
    STAGE_LOOP(j, i, first, n) {
        two_outcomes *const at = &stage[j];
        const growth grown = grow(at->base, at->few, v_min(at->x, STRAIGHT_FROM));
        at->grown = grown.value;
        at->w = grown.excess * at->per_total;
    }
    STAGE_LOOP(j, i, first, n) {
        two_outcomes *const at = &stage[j];
        prefetch_rows(rows, given, i, true);
        if (!SCALED)
            prefetch_next(rows->size + i);
        const log_parts logged = v_log1p_parts(at->w);
        at->log_total = log_value(logged);
        if (SCALED)
            at->logged = logged;
    }
}

typedef struct {
    vec fall;  /* log mass - peak */
    vec score; /* k less its mean */
    vec k_mean, other_mean;
    vec beyond; /* x past STRAIGHT_FROM */
} two_outcome_mass;

INLINE two_outcome_mass finish_two_outcomes(const two_outcomes *at)
{
    const vec curved = v_min(at->x, STRAIGHT_FROM), shrink = 1 / (1 + at->w);
    const vec few_mean = at->grown * shrink;
    vec many_mean = at->many * shrink;
    two_outcome_mass mass = {.fall = v_fma(at->few, curved, -(at->few + at->many) * at->log_total),
                             .score = v_negate_if(~at->mirrored, at->w * many_mean),
                             .beyond = at->x - curved};
    if (RARELY(v_any(v_gt(at->x, STRAIGHT_FROM)))) {
        mass.fall -= at->many * mass.beyond;
        many_mean *= v_extreme_exp(-mass.beyond);
    }
    mass.k_mean = v_select(at->mirrored, many_mean, few_mean);
    mass.other_mean = v_select(at->mirrored, few_mean, many_mean);
    return mass;
}

/* The anchors of the vector at row i. Its censored rows are marked. */
INLINE vec read_anchors(const intervals *rows, size_t i, uint8_t *censored)
{
    const vec lower = v_load(rows->lower + i);
    const mask exact = v_eq(lower, v_load(rows->upper + i));
    mark_lanes(censored, i, ~exact);
    /* Cheaper than anchor_of: a peak is 0 only at the ends of the support. */
    return v_keep(exact | v_lt(v_load(rows->kept[PEAK] + i), 0.0), lower);
}

#endif
