/* The dense pass: the mass at each row's anchor, which for an exact row is the answer.
 *
 * A mass is its peak, the value it has when the mean equals the count, less a deviance that
 * depends only on x = eta - centre, where the centre is the eta of that peak. Peak and centre are
 * kept, so the cost is one exp (and one log for a binomial form) at any size of count. */
#ifndef CENSLIK_ANCHOR_H
#define CENSLIK_ANCHOR_H

#include "law.h"
#include "split.h"

enum { CENTRE, PEAK }; /* the kept columns */

/* A peak is never positive, so its column also tells the kind of row, and the dense pass need not
 * read the upper bounds. A censored row keeps its peak negated. A low row, whose peak is 0, keeps
 * a number from LOW_ROW up that stands for its range. */
#define LOW_ROW 64.0

/* The anchors of the vector at row i. Their kinds go in the PEAK column, for `store_peaks`. */
INLINE vec classify_rows(const intervals *rows, size_t i, vec top)
{
    const vec lower = v_load(rows->lower + i), upper = v_load(rows->upper + i);
    const vec end = v_keep(~is_short_right(lower, upper, top), upper);
    const vec range = v_fma(lower, 2 * LONGEST_HEAD, LOW_ROW) + end;
    const mask low = is_low(lower, upper, top);
    v_store(rows->kept[PEAK] + i, v_select(low, range, v_keep(v_lt(lower, upper), DBL_MIN)));
    return v_keep(~low, lower);
}

INLINE void store_peaks(const intervals *rows, size_t i, vec peak)
{
    const vec kind = v_load(rows->kept[PEAK] + i);
    v_store(rows->kept[PEAK] + i, v_select(v_gt(kind, 0.0), kind - peak, peak));
}

/* For the Poisson and the negative binomial. A count of 0 has no peak, and is centred as 1. */
INLINE void prepare_with_exposure(const intervals *given)
{
    const intervals rows = *given;
    double *const centre = rows.kept[CENTRE];
    BLOCK_ARRAY(anchors);
    EACH_VECTOR(i, rows.n)
        v_store(anchors + i, classify_rows(&rows, i, v_set(INFINITY)));
    EACH_VECTOR(i, rows.n) {
        const count_terms terms = terms_of_counts(v_load(anchors + i));
        v_store(centre + i, terms.log);
        store_peaks(&rows, i, terms.peak);
    }
    if (rows.size)
        EACH_VECTOR(i, rows.n) {
            const vec exposure = v_load(rows.size + i);
            const mask unit = v_eq(exposure, 1.0);
            if (v_all(unit))
                continue;
            const vec log_rate = v_log(v_max(v_load(anchors + i), 1.0) / exposure);
            v_store(centre + i, v_select(unit, v_load(centre + i), log_rate));
        }
}

/* base exp(x), and that less k without the rounding of the first. */
typedef struct {
    vec value, excess;
} growth;

/* A dense pass first takes every |x| to be at most MODERATE, and runs again `carefully` if not. */
#define MODERATE 400.0

INLINE growth grow(vec base, vec k, vec x, bool carefully)
{
    const exp_parts parts = v_moderate_exp_parts(x);
    const vec scaled = base * parts.power;
    growth grown = {v_fma(scaled, parts.rest, scaled), v_fma(scaled, parts.rest, scaled - k)};
    if (carefully) {
        const mask extreme = v_gt(v_abs(x), 670.0);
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
    vec x, few, many;
    mask mirrored; /* the rarer outcome is not the one counted */
    vec grown, w;  /* few exp(x), and w */
} two_outcomes;

/* Past MODERATE, log(1 + w) is a straight line in x, and w would soon overflow. */
INLINE vec curved_part(vec x, bool carefully) { return carefully ? v_min(x, MODERATE) : x; }

/* For k of one outcome and `other` of the other. */
INLINE two_outcomes outcomes_of(vec x, vec k, vec other, vec grown, vec w)
{
    return (two_outcomes){x, v_min(k, other), v_max(k, other), v_lt(other, k), grown, w};
}

/* If the rarer outcome's count is 0, the centre is as if it were 1. */
INLINE two_outcomes start_two_outcomes(vec x, vec k, vec other, vec per_total, bool carefully)
{
    const vec few = v_min(k, other);
    const vec base = SCALED ? v_select(v_gt(few, 0.0), few, 1.0) : v_max(few, 1.0);
    const growth grown = grow(base, few, curved_part(x, carefully), carefully);
    return outcomes_of(x, k, other, grown.value, grown.excess * per_total);
}

typedef struct {
    vec fall;  /* log mass - peak */
    vec score; /* k less its mean */
    vec few_mean, many_mean;
    vec beyond; /* x past MODERATE */
} two_outcome_mass;

INLINE two_outcome_mass finish_two_outcomes(const two_outcomes *at, vec log_total, bool carefully)
{
    const vec curved = curved_part(at->x, carefully), shrink = 1 / (1 + at->w);
    const vec many_mean = at->many * shrink;
    two_outcome_mass mass = {.fall = v_fma(at->few, curved, -(at->few + at->many) * log_total),
                             .score = v_negate_if(~at->mirrored, at->w * many_mean),
                             .few_mean = at->grown * shrink,
                             .many_mean = many_mean};
    if (carefully) {
        mass.beyond = at->x - curved;
        mass.fall -= at->many * mass.beyond;
        mass.many_mean *= v_extreme_exp(-mass.beyond);
    }
    return mass;
}

/* What a dense pass notes of its block. */
typedef struct {
    vec least, most; /* of the censored rows' PEAK columns */
    vec widest;      /* the largest |x| */
} survey;

#define NO_ROWS ((survey){v_set(INFINITY), v_set(0.0), v_set(0.0)})

INLINE bool is_moderate(survey seen) { return v_all(v_le(seen.widest, MODERATE)); }

/* The anchors of the vector at row i. Its censored rows are marked. */
INLINE vec read_anchors(const intervals *rows, size_t i, uint8_t *censored, survey *seen)
{
    const vec kind = v_load(rows->kept[PEAK] + i);
    mark_lanes(censored, i, v_gt(kind, 0.0));
    seen->least = v_min(seen->least, v_select(v_gt(kind, 0.0), kind, INFINITY));
    seen->most = v_max(seen->most, kind);
    return v_keep(v_lt(kind, LOW_ROW), v_load(rows->lower + i));
}

INLINE vec less_centre(const intervals *rows, size_t i, vec eta, survey *seen)
{
    const vec x = eta - v_load(rows->kept[CENTRE] + i);
    seen->widest = v_max(seen->widest, v_abs(x));
    return x;
}

INLINE vec plus_peak(const intervals *rows, size_t i, vec value)
{
    const vec kind = v_load(rows->kept[PEAK] + i);
    return value - v_keep(v_lt(kind, LOW_ROW), v_abs(kind));
}

#endif
