/* The common censored rows: short sums upward from the mass that the dense pass left.
 *
 * The head is the counts from the anchor to the row's upper bound or, for a right-censored row,
 * to just under its lower bound; the tail is all that follow. A row is one of them and the
 * complement of the other. We sum the head, then the tail for the rows whose head was too near 1
 * to keep its digits, and leave whatever fails both to the general path. */
#ifndef CENSLIK_SHORT_H
#define CENSLIK_SHORT_H

#include "anchor.h"
#include "general.h"

#define LONGEST_TAIL 128

typedef struct {
    vec anchor, steps; /* the head's last count is anchor + steps */
    mask right;        /* the row is the tail */
    mask skips_zero;   /* the row is the head without its first term */
} split;

INLINE split split_of(const law *of, vec lower, vec upper)
{
    const mask right = is_short_right(lower, upper, of->trials);
    const vec anchor = anchor_of(lower, upper, of->trials);
    return (split){anchor, v_select(right, lower - 1, upper - anchor), right,
                   ~right & v_lt(anchor, lower)};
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
    vec rate, trials, p, q, r; /* what a walk needs of the law */
    split at;
    mask sound;    /* the lanes that this pass can still serve */
    mask inverted; /* the row is the complement of the sum */
    moments sums;
    vec total;   /* the sum of the masses, over the anchor's */
    vec value;   /* the row's log-likelihood */
    vec outside; /* in an inverted lane, the probability that the row leaves out */
} short_rows;

INLINE void plan_rows(const count_block *block, const uint16_t *rows, short_rows *to, bool tails)
{
    const law of = dense_law(block, rows);
    split at = split_of(&of, v_gather(block->rows.lower, rows), v_gather(block->rows.upper, rows));
    const mask is_short = v_le(at.steps, LONGEST_HEAD), inverted = tails ? ~at.right : at.right;
    /* Moments about the anchor cancel if nearly all the mass sits on one other count. */
    const vec count = at.steps + 1;
    mask sound = is_short & (inverted | v_le(2e-6 * count * count, of.variance));
    if (tails)
        sound &= v_eq(at.anchor, 0.0) & (SCALED ? v_lt(of.q, 0.7) : sound);
    else
        sound &= ~is_tail_small(&of, at);
    at.steps = v_keep(is_short, at.steps);
    to->rate = of.rate, to->trials = of.trials;
    if (SCALED)
        to->p = of.p, to->q = of.q, to->r = of.scale.r;
    to->at.anchor = at.anchor, to->at.steps = at.steps, to->at.skips_zero = at.skips_zero;
    to->sound = sound, to->inverted = inverted;
}

INLINE void sum_rows(short_rows *rows, bool tails, int order)
{
    law of = {.rate = rows->rate, .trials = rows->trials};
    if (SCALED)
        of.p = rows->p, of.q = rows->q, of.scale.r = rows->r;
    const split at = {
        .anchor = rows->at.anchor, .steps = rows->at.steps, .skips_zero = rows->at.skips_zero};
    walk w = start_walk(at.anchor);
    if (tails) {
        walk_for(&w, &of, at.steps, false, order);
        w.k = w.steps = at.steps; /* every lane was counted as far as the longest */
        w.sums.l = v_keep(at.skips_zero, w.bottom);
        rows->sound &= ~walk_out(&w, &of, rows->sound, NULL, LONGEST_TAIL, NULL, order);
    } else {
        w.sums.l = v_keep(~at.skips_zero, 1.0);
        walk_for(&w, &of, at.steps, true, order);
    }
    const moments sums = walked_moments(&w, score_step(&of));
#define KEEP_SUM(output, member) rows->sums.member = sums.member
    EACH_OUTPUT(KEEP_SUM, order, SCALED);
    rows->total = sums.l / w.bottom;
}

/* Replace the anchors' masses by the rows' values, except where that would cost too many digits.
 * Returns the lanes that are done. */
INLINE mask finish_rows(const uint16_t *rows, const short_rows *from, double *const out[],
                        int order)
{
    const jet anchor = gather_jet(out, rows, order, SCALED);
    const mask inverted = from->inverted;
    moments sums = {0};
#define TAKE_SUM(output, member) sums.member = from->sums.member
    EACH_OUTPUT(TAKE_SUM, order, SCALED);
    /* The error in the log of the summed probability, in units of the last place. */
    const vec noise =
        v_fma(v_select(v_gt(from->at.anchor, 0.0), 2.0, 0.04), from->at.steps, 2 - anchor.l);
    jet value = with_moments(SCALED ? from->q : from->total, anchor, sums);
    value.l = v_select(inverted, from->value, anchor.l + from->value);
    mask good = v_le(noise, -250 * value.l) & v_gt(from->total, 1e-280);
    if (v_any(inverted)) {
        const vec outside = from->outside;
        value = select_jet(inverted, complement(outside, outside - 1, from->value, value), value);
        const mask precise =
            v_le(outside, 0.05) | v_le(noise * outside, 250 * (outside - 1) * value.l);
        good =
            (good & ~inverted) | (inverted & precise & v_lt(outside, 1.0) & v_gt(anchor.l, -700.0));
    }
    good &= from->sound & v_lt(from->total, 1e60); /* so no moment has overflowed */
    if (!v_all(good))
        value = select_jet(good, value, anchor);
    scatter_jet(out, rows, value, order, SCALED);
    return good;
}

/* Sum the heads or the tails of the listed rows, and list those that are still to do. */
INLINE size_t short_pass(const count_block *block, uint16_t *list, size_t count, uint16_t *undone,
                         double *const out[], bool tails, int order)
{
    short_rows stage[STAGE_VECTORS];
    size_t undone_count = 0;
    pad_list(list, count);
    EACH_STAGE(first, n, count) {
        unsigned sound = 0, direct = 0, inverted = 0; /* nonzero if any row is */
        STAGE_LOOP(j, i, first, n) {
            plan_rows(block, list + i, &stage[j], tails);
            sound |= v_bits(stage[j].sound);
            direct |= v_bits(~stage[j].inverted);
            inverted |= v_bits(stage[j].inverted);
        }
        if (sound)
            STAGE_LOOP(j, i, first, n)
                sum_rows(&stage[j], tails, order);
        if (sound && direct)
            STAGE_LOOP(j, i, first, n)
                stage[j].value = v_moderate_log(stage[j].total);
        if (sound && inverted) {
            STAGE_LOOP(j, i, first, n)
                stage[j].outside = v_moderate_exp(v_gather(out[LOGLIK], list + i)) * stage[j].total;
            STAGE_LOOP(j, i, first, n) {
                const vec value = v_log1p(-stage[j].outside);
                stage[j].value =
                    direct ? v_select(stage[j].inverted, value, stage[j].value) : value;
            }
        }
        STAGE_LOOP(j, i, first, n) {
            const uint16_t *const rows = list + i;
            const mask whole = v_lt(stage[j].at.steps, 0.0);
            const mask done = sound ? finish_rows(rows, &stage[j], out, order) : stage[j].sound;
            if (RARELY(v_any(whole))) {
                const jet others = gather_jet(out, rows, order, SCALED);
                scatter_jet(out, rows, select_jet(whole, (jet){0}, others), order, SCALED);
            }
            undone_count = list_rows(undone, undone_count, rows, count - i, ~(done | whole));
        }
    }
    return undone_count;
}

/* Turn the anchors' masses in `out` into the probabilities of the marked rows. */
INLINE void censored_passes(const count_block *block, const uint8_t *marks, double *const out[],
                            int order)
{
    ROW_LIST(list);
    ROW_LIST(undone);
    size_t count = list_marked(marks, block->rows.n, list);
    count = short_pass(block, list, count, undone, out, false, order);
    count = short_pass(block, undone, count, list, out, true, order);
    if (count)
        general_pass(block, list, count, out, order);
}

#endif
