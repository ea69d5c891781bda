/* Any interval of counts, as at most two runs of falling terms: outward from the mode to the
 * bounds or, if that holds most of the probability, outward from the bounds to what is left. */
#ifndef CENSLIK_GENERAL_H
#define CENSLIK_GENERAL_H

#include "quadrature.h"
#include "tail.h"
#include "walk.h"

/* A walk of about this length costs as much as the quadrature. */
#define LONGEST_WALK (SCALED ? 512 : 1024)

/* f(k + 1) / f(k) at `steps` from the anchor, or its inverse going down. */
INLINE vec ratio_ahead(const law *of, vec anchor, mask down, double steps)
{
    const vec k = anchor + v_negate_if(down, v_set(steps));
    const vec top = ratio_top(of, k), bottom = of->weight * (k + 1);
    return v_select(down, bottom, top) / v_select(down, top, bottom);
}

/* Whether terms that start at the anchor would take more than `steps` to fall to rounding. */
INLINE mask outlasts(const law *of, vec anchor, mask down, vec length, double steps)
{
    return v_gt(length, steps) & v_gt(ratio_ahead(of, anchor, down, steps / 2), 1 - 36 / steps);
}

/* The log-probability of the counts from `anchor` to `last`, in the wanted lanes. */
INLINE jet run_of_order(const law *of, mask wanted, vec anchor, vec last, int order)
{
    const mask down = v_lt(last, anchor);
    const vec length = v_keep(wanted, v_abs(last - anchor));
    /* A light tail has fallen to nothing by a quarter of the way to 0. */
    const mask to_the_end =
        v_eq(last, of->trials) | v_le(last, SCALED ? v_set(0.0) : 0.25 * anchor);
    const mask tail = to_the_end & outlasts(of, anchor, down, length, SCALED ? 128 : 72) &
                      v_ge(v_min(anchor, of->trials - anchor), SCALED ? 1.0 : LEAST_TAIL_COUNT);
    const vec k = anchor + v_keep(tail & down, 1.0);
    const jet at_anchor = mass_at(of, k, of->trials - k, score_at(of, k), order);

    jet value = at_anchor;
    if (v_any(wanted & ~tail)) {
        const mask slow = ~tail & outlasts(of, anchor, down, length, LONGEST_WALK);
        walk w = start_walk(v_select(down, anchor - 1, anchor));
        w.sums.l = v_set(1.0);
        walk_out(&w, of, ~tail & ~slow & v_gt(length, 0.0), length, 4 * LONGEST_WALK, down, order);
        moments sums = in_scores(w.sums, v_negate_if(down, score_step(of)));
        for (unsigned bits = v_bits(slow); bits; bits &= bits - 1) {
            const int lane = __builtin_ctz(bits);
            integrate_lane(of, lane, anchor[lane], last[lane], &sums, order);
        }
        value = with_moments(of->q, at_anchor, sums);
        value.l += v_log(sums.l / w.bottom);
    }
    if (v_any(tail))
        value = select_jet(tail, long_tail(of, tail, down, k, at_anchor, order), value);
    return value;
}

OUT_OF_LINE jet run(const law *of, mask wanted, vec anchor, vec last, int order)
{
    return order == 0   ? run_of_order(of, wanted, anchor, last, 0)
           : order == 1 ? run_of_order(of, wanted, anchor, last, 1)
                        : run_of_order(of, wanted, anchor, last, 2);
}

/* The log of a sum of two probabilities. */
INLINE jet either(jet a, jet b)
{
    const mask swap = v_lt(a.l, b.l);
    const jet major = select_jet(swap, b, a), minor = select_jet(swap, a, b);
    const vec odds = v_exp(minor.l - major.l), keep = 1 / (1 + odds), share = odds * keep;
    const vec e = minor.e - major.e, s = minor.s - major.s;
    const jet sum = {major.l + v_log1p(odds),
                     v_fma(share, e, major.e),
                     v_fma(share, v_fma(keep * e, e, minor.ee), keep * major.ee),
                     v_fma(share, s, major.s),
                     v_fma(share, v_fma(keep * e, s, minor.es), keep * major.es),
                     v_fma(share, v_fma(keep * s, s, minor.ss), keep * major.ss)};
    return select_jet(v_gt(odds, 0.0), sum, major);
}

/* The log-probability of the interval or, in the `outside` lanes, of all that it leaves out. */
INLINE jet runs(const law *of, mask wanted, mask outside, vec lower, vec upper, int order)
{
    const vec peak = SCALED ? of->mean * (1 - of->scale.alpha) : of->mean;
    const mask one_tail = v_eq(lower, 0.0) & v_ge(upper, LEAST_TAIL_COUNT);
    const vec mode =
        v_select(one_tail, upper, v_min(v_max(v_floor(v_max(peak, 0.0)), lower), upper));
    const mask has_up = (outside & v_lt(upper, of->trials)) | (~outside & v_lt(mode, upper));
    const mask has_down = (outside & v_gt(lower, 0.0)) | (~outside & v_gt(mode, lower));
    const vec up_from = v_select(outside, upper + 1, mode);
    const vec up_to = v_select(outside, of->trials, upper);
    const vec down_from = v_select(outside, lower - 1, mode - v_keep(has_up, 1.0));
    const vec down_to = v_keep(~outside, lower);

    const jet first = run(of, wanted, v_select(has_up, up_from, down_from),
                          v_select(has_up, up_to, down_to), order);
    const mask both = wanted & has_up & has_down;
    if (!v_any(both))
        return first;
    return select_jet(both, either(first, run(of, both, down_from, down_to, order)), first);
}

/* Guess which side is the smaller; if the guess is far out, sum the other one. */
INLINE jet any_interval(const law *of, mask wanted, vec lower, vec upper, int order)
{
    const vec width = upper - lower + 1;
    mask outside =
        v_le(lower, of->mean) & v_le(of->mean, upper) & v_ge(width * width, of->variance);
    if (SCALED) {
        outside |= v_lt(of->scale.r, 1.0) & v_eq(upper, INFINITY) & v_lt(lower * of->p, 1.0);
        const mask mostly_zero = v_lt(of->scale.r * -v_log(of->p), 0.28) & v_lt(of->p, 0.5);
        outside = (outside & ~mostly_zero) | (mostly_zero & v_eq(lower, 0.0));
    }
    jet value = runs(of, wanted, outside, lower, upper, order);
    const mask wrong = wanted & v_gt(value.l, v_select(outside, -0.1, -0.3));
    if (v_any(wrong)) {
        outside ^= wrong;
        value = select_jet(wrong, runs(of, wrong, outside, lower, upper, order), value);
    }
    if (!v_any(outside))
        return value;
    const vec left_out = v_exp(value.l);
    return select_jet(outside, complement(left_out, left_out - 1, v_log1p(-left_out), value),
                      value);
}

/* Where eta was lowered, every mass is a constant times p^r, so the probability of a finite range
 * falls at rate r from there. In the `open` lanes, the row is that range's complement. */
static jet raised_again(const law *of, jet value, mask open)
{
    const vec fall = of->scale.r * of->beyond;
    jet raised = {value.l - fall, value.e,  value.ee * v_exp(-of->beyond),
                  value.s + fall, value.es, value.ss - fall};
    const vec left_out = v_exp(raised.l);
    const vec less_one = parts_minus_one(v_moderate_exp_parts(v_max(raised.l, -700.0)));
    const vec rest = v_select(v_lt(left_out, 0.5), v_log1p(-left_out), v_log(-less_one));
    raised = select_jet(open, complement(left_out, less_one, rest, raised), raised);
    return select_jet(v_gt(of->beyond, 0.0), raised, value);
}

static void general_pass(const count_block *block, uint16_t *list, size_t count,
                         double *const out[], int order)
{
    pad_list(list, count);
    EACH_VECTOR(i, count) {
        const uint16_t *const rows = list + i;
        const law of = general_law(block, rows);
        const vec lower = v_gather(block->rows.lower, rows);
        const vec upper = v_gather(block->rows.upper, rows);
        const mask real = v_lt(v_lanes(), (double)(count - i)); /* padding would repeat the work */
        const mask lowered = v_gt(of.beyond, 0.0), open = lowered & v_eq(upper, INFINITY);
        jet value =
            any_interval(&of, real, v_keep(~open, lower), v_select(open, lower - 1, upper), order);
        if (SCALED && RARELY(v_any(lowered)))
            value = raised_again(&of, value, open);

        const size_t filled = count - i < LANES ? count - i : LANES;
#define PLACE(output, member)                                                                      \
    for (size_t lane = 0; lane < filled; lane++)                                                   \
    out[output][rows[lane]] = value.member[lane]
        EACH_OUTPUT(PLACE, order, SCALED);
    }
}

#endif
