/* Other short ranges: sums, with their moments, upward from the mass that the dense pass left.
 *
 * We sum the heads. The negative binomial's low rows come here too, since its derivatives in
 * log_scale need the moments; those whose head was too near 1 then have their tail summed. */
#ifndef CENSLIK_SHORT_H
#define CENSLIK_SHORT_H

#include "horner.h"
#include "split.h"

#define LONGEST_TAIL 160.0

/* The ratio of the tail's second term to its first. Later ratios are smaller, or at most q. */
INLINE vec tail_ratio(const law *of, split at)
{
    return ratio_top(of, at.steps + 1) / (at.steps + 2);
}

/* How many terms leave under 1e-14 of a falling tail: about 1 / p times as many as the Poisson
 * needs, and no more than a geometric series does. */
INLINE vec tail_length(const law *of, split at)
{
    const vec ratio = v_max(tail_ratio(of, at), of->q);
    const vec geometric = 18 * (1 + ratio) / v_abs(1 - ratio) + 1;
    return v_floor(v_min(geometric, v_fma(of->q, 18.0, falling_tail_length(at)) / of->p));
}

/* Whether the tail is surely small and falls quickly, so that the head is not worth trying. */
INLINE mask is_tail_small(const law *of, split at)
{
    const vec room = at.steps - of->mean;
    const mask small = v_gt(room, 0.0) & v_gt(room * room, 5 * of->variance) & v_eq(at.anchor, 0.0);
    return small & (~at.skips_zero | v_gt(of->mean, 4.0));
}

/* One vector of rows on its way through the stages. */
typedef struct {
    vec steps;
    terms range;
    mask sound;    /* the lanes that this pass can serve */
    mask inverted; /* the row is the complement of the sum */
    moments sums;
    vec total;   /* the sum of the masses, over the anchor's */
    vec value;   /* the log of that total or, in an inverted lane, the row's log-likelihood */
    vec outside; /* in an inverted lane, the probability that the row leaves out */
} short_rows;

INLINE void plan_rows(const law *of, split at, short_rows *to, bool tails)
{
    terms range = {at.anchor, v_set(1.0), at.steps, ~at.skips_zero};
    mask sound = v_le(at.steps, LONGEST_HEAD);
    if (tails) {
        const vec length = tail_length(of, at);
        sound &= v_eq(at.anchor, 0.0) & v_le(tail_ratio(of, at), 1.0) & v_le(length, LONGEST_TAIL);
        range = (terms){at.anchor, at.steps + 1, at.steps + length, at.skips_zero};
    } else if (SCALED) {
        sound &= ~is_tail_small(of, at);
    }
    range.last = v_keep(sound, v_max(range.last, 0.0));
    to->steps = at.steps, to->range = range, to->sound = sound;
    to->inverted = tails ? ~at.right : at.right;
}

INLINE void sum_rows(const law *of, short_rows *rows, bool tails, int order)
{
    moments sums;
    const vec unit = sum_terms(of, &sums, rows->range, tails, order);
#define KEEP_SUM(output, member) rows->sums.member = sums.member
    EACH_OUTPUT(KEEP_SUM, order, SCALED);
    rows->total = sums.l / unit;
}

/* The rows' values, with NaN for a log-likelihood where any of them would lose digits. */
INLINE jet finish_rows(double *const columns[], size_t i, const short_rows *from, int order)
{
    const law of = dense_law(columns, i);
    const jet anchor = load_jet(columns, i, order, SCALED);
    moments sums = {0};
#define TAKE_SUM(output, member) sums.member = from->sums.member
    EACH_OUTPUT(TAKE_SUM, order, SCALED);
    jet value = with_moments(of.q, anchor, in_scores(sums, score_step(&of)));
    value.l += from->value;

    const split at = {.anchor = from->range.anchor, .steps = from->steps};
    const vec noise = head_noise(at, anchor.l), count = at.steps + 1;
    /* Moments about the anchor cancel if nearly all the mass sits on one other count. */
    mask good = is_precise(value.l, noise) & v_le(2e-6 * count * count, of.variance);
    const mask inverted = from->inverted;
    if (SCALED && v_any(inverted)) {
        const vec outside = from->outside;
        value = select_jet(inverted, complement(outside, outside - 1, from->value, value), value);
        good = (good & ~inverted) | (inverted & is_precise_complement(value.l, outside, noise));
    }
    good &= from->sound & v_gt(sums.l, 1e-180) & v_lt(sums.l, 1e180); /* all sums are in range */
    value.l = v_select(good, value.l, NAN);
    const mask whole = v_lt(at.steps, 0.0);
    return RARELY(v_any(whole)) ? select_jet(whole, (jet){0}, value) : value;
}

/* Sum the heads or the tails of n packed rows. Marks those left as NaN, and returns whether there
 * are any. Results may overwrite the columns. */
INLINE bool sum_packed_rows(double *const columns[], size_t n, const split *alike, uint8_t *undone,
                            double *const out[], bool tails, int order)
{
    short_rows stage[STAGE_VECTORS];
    mask done = ~(mask){0};
    EACH_STAGE(first, length, n) {
        unsigned sound = 0, direct = 0, inverted = 0; /* nonzero if any row is */
        STAGE_LOOP(j, i, first, length) {
            const law of = dense_law(columns, i);
            plan_rows(&of, alike ? *alike : split_at(columns, i), &stage[j], tails);
            sound |= v_bits(stage[j].sound) | v_bits(v_lt(stage[j].steps, 0.0));
            direct |= v_bits(~stage[j].inverted), inverted |= v_bits(stage[j].inverted);
        }
        if (!sound) {
            STAGE_LOOP(j, i, first, length) {
                v_store(out[LOGLIK] + i, v_set(NAN));
                undone[i / LANES] = ALL_LANES;
            }
            done = (mask){0};
            continue;
        }
        STAGE_LOOP(j, i, first, length) {
            const law of = dense_law(columns, i);
            sum_rows(&of, &stage[j], tails, order);
        }
        if (!SCALED || direct)
            STAGE_LOOP(j, i, first, length)
                stage[j].value = v_moderate_log(stage[j].total);
        if (SCALED && inverted) {
            STAGE_LOOP(j, i, first, length)
                stage[j].outside = v_moderate_exp(v_load(columns[LOGLIK] + i)) * stage[j].total;
            STAGE_LOOP(j, i, first, length) {
                const vec value = v_log1p(-stage[j].outside);
                stage[j].value =
                    direct ? v_select(stage[j].inverted, value, stage[j].value) : value;
            }
        }
        STAGE_LOOP(j, i, first, length) {
            const jet value = finish_rows(columns, i, &stage[j], order);
            store_jet(out, i, value, order, SCALED);
            mark_lanes(undone, i, ~v_eq(value.l, value.l));
            done &= v_eq(value.l, value.l);
        }
    }
    return !v_all(done);
}

/* Put the marked rows' values in the outputs. Returns whether any is left as NaN. */
INLINE bool short_pass(double *const columns[], size_t n, const uint8_t *marks, const split *alike,
                       int order)
{
    const unsigned law = SCALED                ? 1 << RATE | 1 << P | 1 << Q
                         : is_binomial(FAMILY) ? 1 << TRIALS | 1 << RATE | 1 << P
                                               : 1 << RATE;
    const unsigned outputs = output_set(order, SCALED);
    const unsigned inputs = outputs | law, bounds = 1 << LOWER | 1 << UPPER;
    _Alignas(64) double storage[SCALED ? 11 : 8][PACKED], head_storage[SCALED ? 6 : 3][PACKED];
    double *packed[SHORT_COLUMNS], *heads[OUTPUTS];
    place_columns(storage, inputs | bounds, packed);
    place_columns(head_storage, outputs, heads);

    ROW_MARKS(undone);
    ROW_MARKS(still_undone);
    selection rows, near_one;
    select_rows(&rows, marks, n);
    const size_t count = pack_rows(&rows, inputs, columns, packed);
    if (!alike)
        pack_rows(&rows, bounds, columns, packed);
    bool left = sum_packed_rows(packed, count, alike, undone, heads, false, order);
    if (SCALED && left) {
        select_rows(&near_one, undone, count);
        const size_t tails = pack_rows(&near_one, inputs, packed, packed);
        if (!alike)
            pack_rows(&near_one, bounds, packed, packed);
        left = sum_packed_rows(packed, tails, alike, still_undone, packed, true, order);
        unpack_rows(&near_one, outputs, packed, heads);
    }
    unpack_rows(&rows, outputs, heads, columns);
    return left;
}

#endif
