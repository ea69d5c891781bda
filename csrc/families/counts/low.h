/* The commonest censored rows: the low rows of the Poisson and the binomial, such as 1 to 9.
 *
 * Over f(0), the mass of k is top[0] ... top[k - 1] / k!, with top[k] = ratio_top(k). So head and
 * tail are polynomials with the same coefficients for every row, and Horner's rule sums them. The
 * tail is wanted only where the head is so near 1 that its log would lose digits. Derivatives need
 * no further sums, only the flows across the row's bounds:
 *
 *     d P(Y >= k) / d eta = g k f(k),    d log(g f(k)) / d eta = g (k - top[k - 1]),
 *
 * where g is 1 - p for the binomial and 1 for the Poisson.
 *
 * Nearly every real table hides one range. Rows that are `alike` in this way share one split and
 * need no masks, and they get the same bits as they would among others. */
#ifndef CENSLIK_LOW_H
#define CENSLIK_LOW_H

#include "split.h"

/* This many vectors are summed side by side, so that none waits on itself. */
#define SIDE_BY_SIDE (PADDING / LANES)
#define EACH_SIDE(v) UNROLLED for (int v = 0; v < SIDE_BY_SIDE; v++)

/* INVERSE_FACTORIALS[k] is 1 / k! times this to the power k, so the sums divide the tops by it. */
#define GROWTH 4.0

/* One vector of rows on its way through the stages. Sums and masses are over f(0). */
typedef struct {
    vec last, earlier; /* the head's last mass, and the sum of its others */
    vec tail;
    mask has_tail;  /* the tail is summed */
    vec per_inside; /* 1 over the row's own sum, negated if that is the tail */
    vec outside;    /* for a right-censored row without a tail, the head's probability */
    vec logged;
} low_rows;

INLINE law low_law(double *const columns[], size_t i, double rate_factor)
{
    return (law){.rate = v_load(columns[RATE] + i) * rate_factor, .trials = top_at(columns, i)};
}

INLINE vec log_mass_of_zero(double *const columns[], size_t i)
{
    return is_binomial(FAMILY) ? v_load(columns[LOGLIK] + i) : -v_load(columns[RATE] + i);
}

INLINE split low_split(double *const columns[], size_t i)
{
    const vec lower = v_load(columns[LOWER] + i), upper = v_load(columns[UPPER] + i);
    const mask right = v_eq(upper, top_at(columns, i));
    return (split){.steps = v_select(right, lower - 1, upper),
                   .right = right,
                   .skips_zero = ~right & v_gt(lower, 0.0)};
}

/* Built afresh, so that the compiler knows that the anchor is 0. */
INLINE split split_for(double *const columns[], size_t i, const split *alike)
{
    if (!alike)
        return low_split(columns, i);
    return (split){.steps = alike->steps, .right = alike->right, .skips_zero = alike->skips_zero};
}

/* Of all the lanes, which if `alike` are equal. */
INLINE int largest_of(const vec values[SIDE_BY_SIDE], bool alike)
{
    vec largest = values[0];
    EACH_SIDE(v)
        largest = v_max(largest, values[v]);
    return (int)(alike ? values[0][0] : v_largest(largest));
}

/* Fills in `last` and `earlier`, and leaves in `tops` the product of the tops in the last mass. */
INLINE void sum_heads(const law of[], const split at[], low_rows to[], vec tops[], bool alike)
{
    vec steps[SIDE_BY_SIDE], sums[SIDE_BY_SIDE];
    EACH_SIDE(v) {
        steps[v] = at[v].steps, sums[v] = v_set(0.0);
        tops[v] = v_select(v_gt(steps[v], 0.0), ratio_top(&of[v], v_set(0.0)), 1.0);
    }
    const int longest = largest_of(steps, alike);
    vec k = v_set(longest - 1.0);
    for (int count = longest - 1; count > 0; count--, k -= 1)
        EACH_SIDE(v) {
            const vec c = v_set(INVERSE_FACTORIALS[count]), top = ratio_top(&of[v], k);
            const mask reached = v_lt(k, steps[v]);
            sums[v] = v_fma(sums[v], top, alike ? c : v_keep(reached, c));
            tops[v] *= alike ? top : v_select(reached, top, 1.0);
        }
    EACH_SIDE(v) {
        const vec at_zero = v_keep(v_gt(steps[v], 0.0) & ~at[v].skips_zero, 1.0);
        to[v].earlier = v_fma(sums[v], ratio_top(&of[v], v_set(0.0)), at_zero);
        to[v].last = tops[v] * (alike ? v_set(INVERSE_FACTORIALS[longest])
                                      : v_look_up(INVERSE_FACTORIALS, steps[v]));
    }
}

/* Whether the head is too near 1, as judged by the first two terms of the tail, and those fall
 * quickly enough for `end_of_tail`. In practice the first implies the second. */
INLINE mask needs_tail(const low_rows *rows, const law *of, split at, vec log_zero)
{
    const vec next = rows->last * (ratio_top(of, at.steps) * (GROWTH / (at.steps + 1)));
    const vec ratio = ratio_top(of, at.steps + 1) * (GROWTH / (at.steps + 2));
    const vec rest = v_fma(next, ratio, next) + v_keep(at.skips_zero, 1.0);
    const vec head = rows->earlier + rows->last;
    return v_lt(300 * rest, head_noise(at, log_zero) * head) &
           v_le(ratio, v_min(v_fma(at.steps, 0.023, 0.25), 1.0));
}

/* The count by which under 1e-14 of such a tail is left. The binomial's falls the faster. */
INLINE vec end_of_tail(split at)
{
    const vec length = v_fma(v_fma(at.steps, 0.009, 1.0), at.steps, 15.0);
    return at.steps + v_floor(v_min(length, falling_tail_length(at)));
}

INLINE void sum_tails(const law of[], const split at[], low_rows to[], const vec tops[], bool alike)
{
    vec ends[SIDE_BY_SIDE], needed[SIDE_BY_SIDE], negated_steps[SIDE_BY_SIDE], sums[SIDE_BY_SIDE];
    EACH_SIDE(v) {
        ends[v] = end_of_tail(at[v]), negated_steps[v] = -at[v].steps, sums[v] = v_set(0.0);
        /* Past N the masses are 0, so stopping there changes no bit. */
        needed[v] = v_keep(to[v].has_tail, v_min(ends[v], of[v].trials));
    }
    const int end = largest_of(is_binomial(FAMILY) ? needed : ends, alike && !is_binomial(FAMILY));
    const int shortest = -largest_of(negated_steps, alike);
    vec k = v_set((double)end);
    for (int count = end; count > shortest; count--, k -= 1)
        EACH_SIDE(v) {
            const vec c = v_set(INVERSE_FACTORIALS[count]), top = ratio_top(&of[v], k);
            const vec sum = v_fma(sums[v], top, alike ? c : v_keep(v_le(k, ends[v]), c));
            sums[v] = alike ? sum : v_select(v_gt(k, at[v].steps), sum, sums[v]);
        }
    EACH_SIDE(v)
        to[v].tail = sums[v] * (tops[v] * ratio_top(&of[v], at[v].steps));
}

INLINE void sum_low_rows(double *const columns[], size_t i, const split *alike, low_rows to[])
{
    law of[SIDE_BY_SIDE];
    split at[SIDE_BY_SIDE];
    vec tops[SIDE_BY_SIDE];
    EACH_SIDE(v) {
        of[v] = low_law(columns, i + v * LANES, 1 / GROWTH);
        at[v] = split_for(columns, i + v * LANES, alike);
        /* Even if a caller has spoiled its prepared columns, the table is not overrun. */
        at[v].steps = v_min(v_max(at[v].steps, 0.0), LONGEST_HEAD);
    }
    sum_heads(of, at, to, tops, alike);
    mask any_tail = {0};
    EACH_SIDE(v) {
        const vec log_zero = log_mass_of_zero(columns, i + v * LANES);
        any_tail |= to[v].has_tail = needs_tail(&to[v], &of[v], at[v], log_zero);
        to[v].tail = v_set(0.0);
    }
    if (v_any(any_tail))
        sum_tails(of, at, to, tops, alike);
}

/* A row's log-likelihood is one of these. `logged` becomes the argument of its log.
 *
 *                       with a tail              without
 *     the head          -log1p(rest / head)      log f(0) + log(head)
 *     the tail          log f(0) + log(tail)     log1p(-f(0) head)
 */
INLINE void compare_sums(low_rows *rows, split at, vec log_zero, bool any_right)
{
    const vec head = rows->earlier + rows->last, rest = rows->tail + v_keep(at.skips_zero, 1.0);
    rows->per_inside = 1 / head;
    rows->logged = v_select(rows->has_tail, rest * rows->per_inside, head);
    if (any_right) {
        const vec zero = v_moderate_exp(log_zero), outside = rows->outside = zero * head;
        const vec per_tail =
            v_select(rows->has_tail, 1.0, zero) / v_select(rows->has_tail, rest, 1 - outside);
        rows->per_inside = v_select(at.right, -per_tail, rows->per_inside);
        rows->logged = v_select(at.right, v_select(rows->has_tail, rest, -outside), rows->logged);
    }
}

INLINE mask takes_log1p(const low_rows *rows, split at, bool any_right)
{
    return any_right ? rows->has_tail ^ at.right : rows->has_tail;
}

/* Returns the lanes in which the log-likelihood, and the derivatives too, keep their digits. */
INLINE mask find_loglik(const low_rows *rows, const law *of, split at, vec log_zero, bool any_right,
                        vec *loglik)
{
    const mask by_log1p = takes_log1p(rows, at, any_right);
    const vec noise = head_noise(at, log_zero);
    *loglik = v_select(by_log1p, -rows->logged, log_zero + rows->logged);
    mask good = by_log1p | is_precise(*loglik, 0.75 * noise); /* exact coefficients add less */
    /* The second derivative cancels if nearly all the mass sits on a first count above 0. */
    vec least_top = v_keep(at.skips_zero, 3e-5);
    if (any_right) {
        const mask inverted = at.right & by_log1p;
        *loglik = v_select(inverted, rows->logged, *loglik);
        good &= ~inverted | is_precise_complement(*loglik, rows->outside, noise);
        good &= v_lt(v_abs(rows->per_inside), 1e200);
        least_top = v_select(at.right, 3e-5 * (at.steps + 1) * (at.steps + 1), least_top);
    }
    /* Under this limit no sum has overflowed, and the dense pass has not capped the odds. */
    return good & v_lt(rows->last, 1e150) & v_ge(ratio_top(of, at.steps), least_top);
}

INLINE jet low_derivatives(const low_rows *rows, const law *of, split at, bool any_right)
{
    const vec g = is_binomial(FAMILY) ? 1 / (1 + of->rate) : v_set(1.0);
    const vec first_top = g * ratio_top(of, v_set(0.0)), last_top = g * ratio_top(of, at.steps);
    const vec last_share = rows->last * rows->per_inside;
    const vec in = v_keep(at.skips_zero, first_top) * rows->per_inside, out = last_top * last_share;
    /* 1 - last_share, which would cancel in a head far under the mean */
    vec other_share = rows->earlier * rows->per_inside;
    if (any_right)
        other_share = v_select(at.right, 1 - last_share, other_share);
    const vec e = in - out;
    return (jet){.e = e,
                 .ee = v_fma(out, v_fma(last_top, other_share, -g * (at.steps + 1)),
                             in * ((g - first_top) + (out - e)))};
}

/* Overwrite n packed rows with their values. Returns whether any is left as NaN. */
INLINE bool evaluate_low_rows(double *const columns[], size_t n, const split *alike, bool any_right,
                              const upcoming *later, int order)
{
    low_rows stage[STAGE_VECTORS];
    mask done = ~(mask){0};
    EACH_STAGE(first, length, n) {
        for (size_t j = 0; j * LANES < length; j += SIDE_BY_SIDE) {
            EACH_SIDE(v)
                prefetch_packed(later, 0, first + (j + v) * LANES);
            sum_low_rows(columns, first + j * LANES, alike, stage + j);
        }
        STAGE_LOOP(j, i, first, length)
            compare_sums(&stage[j], split_for(columns, i, alike), log_mass_of_zero(columns, i),
                         any_right);
        STAGE_LOOP(j, i, first, length) {
            prefetch_packed(later, 1, i);
            const mask by_log1p = takes_log1p(&stage[j], split_for(columns, i, alike), any_right);
            stage[j].logged = log_value(v_log_or_log1p_parts(by_log1p, stage[j].logged));
        }
        STAGE_LOOP(j, i, first, length) {
            prefetch_packed(later, 2, i);
            const law of = low_law(columns, i, 1);
            const split at = split_for(columns, i, alike);
            vec loglik;
            const mask good =
                find_loglik(&stage[j], &of, at, log_mass_of_zero(columns, i), any_right, &loglik);
            const jet slopes = low_derivatives(&stage[j], &of, at, any_right);
            v_store(columns[LOGLIK] + i, v_select(good, loglik, NAN));
            v_store(columns[D_ETA] + i, slopes.e);
            if (order > 1)
                v_store(columns[D_ETA_ETA] + i, slopes.ee);
            done &= good;
        }
    }
    return !v_all(done);
}

/* Put the marked rows' values in the outputs. Returns whether any is left as NaN. */
INLINE bool low_pass(double *const columns[], size_t n, const uint8_t *marks, const split *alike,
                     const upcoming *later, int order)
{
    const unsigned law = is_binomial(FAMILY) ? 1 << RATE | 1 << TRIALS | 1 << LOGLIK : 1 << RATE;
    const unsigned inputs = law | (alike ? 0 : 1 << LOWER | 1 << UPPER);
    _Alignas(64) double storage[7][PACKED];
    double *packed[SHORT_COLUMNS];
    place_columns(storage, inputs | output_set(2, false), packed);
    selection rows;
    select_rows(&rows, marks, n);
    const size_t count = pack_rows(&rows, inputs, columns, packed);
    bool any_right = alike && v_any(alike->right);
    if (!alike)
        EACH_VECTOR(i, count)
            any_right |= v_any(low_split(packed, i).right);
    const bool left = evaluate_low_rows(packed, count, alike, any_right, later, order);
    if (order == 0) /* each call compiles to its own loop */
        unpack_rows(&rows, output_set(0, false), packed, columns);
    else if (order == 1)
        unpack_rows(&rows, output_set(1, false), packed, columns);
    else
        unpack_rows(&rows, output_set(2, false), packed, columns);
    return left;
}

#endif
