/* How a censored row of counts is cut in two.
 *
 * The head is the counts from the row's anchor to its upper bound or, for a right-censored row, to
 * just under its lower bound; the tail is all that follow. A row is one of them and, if its anchor
 * is 0, the complement of the other. */
#ifndef CENSLIK_SPLIT_H
#define CENSLIK_SPLIT_H

#include "law.h"

#define LONGEST_HEAD 100.0

/* Whether the row runs to the top of the support from a count near 0. */
INLINE mask is_short_right(vec lower, vec upper, vec top)
{
    const mask open = v_eq(upper, top) & v_le(lower, LONGEST_HEAD);
    return is_binomial(FAMILY) ? open & v_le(lower, upper - lower) : open;
}

/* A low row has a short head that can start from 0, whose mass is the most accurate. */
INLINE mask is_low(vec lower, vec upper, vec top)
{
    const mask right = is_short_right(lower, upper, top);
    const mask left = v_le(lower, 1.0) & v_lt(lower, upper) & v_le(upper, LONGEST_HEAD);
    return (right & v_gt(lower, 0.0)) | (~right & left);
}

INLINE vec anchor_of(vec lower, vec upper, vec top)
{
    return v_keep(~is_low(lower, upper, top), lower);
}

typedef struct {
    vec anchor, steps; /* the head's last count is anchor + steps; steps is -1 if it is empty */
    mask right;        /* the row is the tail */
    mask skips_zero;   /* the row is the head without its first term */
} split;

INLINE split split_of(vec lower, vec upper, vec top)
{
    const mask right = is_short_right(lower, upper, top);
    const vec anchor = anchor_of(lower, upper, top);
    return (split){anchor, v_select(right, lower - 1, upper - anchor), right,
                   ~right & v_lt(anchor, lower)};
}

/* The top of the support, and the split, for the vector at row i. */
INLINE vec top_at(double *const columns[], size_t i)
{
    return is_binomial(FAMILY) ? v_load(columns[TRIALS] + i) : v_set(INFINITY);
}

INLINE split split_at(double *const columns[], size_t i)
{
    return split_of(v_load(columns[LOWER] + i), v_load(columns[UPPER] + i), top_at(columns, i));
}

/* The error in the log of a head's probability, in units of the last place. */
INLINE vec head_noise(split at, vec anchor_loglik)
{
    return v_fma(v_select(v_gt(at.anchor, 0.0), 2.0, 0.04), at.steps, 2.0) - anchor_loglik;
}

/* Whether a log-likelihood keeps its digits: one that is a sum's log, or log(1 - outside). */
INLINE mask is_precise(vec loglik, vec noise) { return v_le(noise, -250 * loglik); }

INLINE mask is_precise_complement(vec loglik, vec outside, vec noise)
{
    const mask precise = v_le(outside, 0.05) | v_le(noise * outside, 250 * (outside - 1) * loglik);
    return precise & v_lt(outside, 1.0) & v_lt(noise, 700.0); /* or the anchor's mass underflows */
}

/* This many terms leave under 1e-14 of a Poisson tail whose terms fall from the start. */
INLINE vec falling_tail_length(split at) { return v_fma(v_sqrt(at.steps + 2), 8.5, 9.0); }

#endif
