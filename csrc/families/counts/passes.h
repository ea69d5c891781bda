/* A block of counts. The dense pass takes the mass at every row's anchor, which for an exact row is
 * the answer. Each censored row then goes to the cheapest pass that can serve it: low, short or
 * general. The first two check their own rounding, and leave NaN for the last. */
#ifndef CENSLIK_PASSES_H
#define CENSLIK_PASSES_H

#include "anchor.h"
#include "general.h"
#include "low.h"
#include "short.h"

/* The family's own: write the mass at each row's anchor, and fill in the block. */
INLINE survey dense_pass(const intervals *rows, const parameters *at, count_block *block,
                         double *const out[], bool carefully, int order);

/* The initialiser of an array of SHORT_COLUMNS. */
#define COLUMNS_OF(block, out)                                                                     \
    {out[0], out[1], out[2], out[3], out[4], out[5], block->rows.lower, block->rows.upper,         \
     block->rows.size, block->rate, block->p, block->q}

/* The split of the first marked row, a low one, in every lane. Its upper bound is not in the cache,
 * so it comes from the PEAK column. */
INLINE split first_split(const intervals *rows, const uint8_t *marks)
{
    const size_t row = first_marked(marks);
    const double lower = rows->lower[row], top = is_binomial(FAMILY) ? rows->size[row] : INFINITY;
    const double end = rows->kept[PEAK][row] - LOW_ROW - 2 * LONGEST_HEAD * lower;
    return split_of(v_set(lower), v_set(end > 0 ? end : top), v_set(top));
}

OUT_OF_LINE void careful_dense_pass(count_block *block, double *const out[])
{
    dense_pass(&block->rows, &block->at, block, out, true, 2);
}

OUT_OF_LINE bool alike_low_pass(count_block *block, const uint8_t *low, double *const out[],
                                int order)
{
    double *const columns[] = COLUMNS_OF(block, out);
    const split alike = first_split(&block->rows, low);
    return low_pass(columns, block->rows.n, low, &alike, &block->at.later, order);
}

OUT_OF_LINE bool mixed_low_pass(count_block *block, const uint8_t *low, double *const out[],
                                int order)
{
    double *const columns[] = COLUMNS_OF(block, out);
    return low_pass(columns, block->rows.n, low, NULL, &block->at.later, order);
}

/* Mark the low rows and the other censored rows apart. Returns the least low PEAK column. */
INLINE double part_rows(const count_block *block, uint8_t *low, uint8_t *others)
{
    vec least = v_set(INFINITY);
    EACH_VECTOR(i, block->rows.n) {
        const vec kind = v_load(block->rows.kept[PEAK] + i);
        mark_lanes(low, i, v_ge(kind, LOW_ROW));
        mark_lanes(others, i, v_gt(kind, 0.0) & v_lt(kind, LOW_ROW));
        least = v_min(least, v_select(v_ge(kind, LOW_ROW), kind, INFINITY));
    }
    return -v_largest(-least);
}

/* The general pass, for the censored rows that are NaN. */
OUT_OF_LINE void finish_the_rest(count_block *block, double *const out[], int order)
{
    const size_t n = block->rows.n;
    EACH_VECTOR(i, n)
        block->censored[i / LANES] &= (uint8_t)~v_bits(v_le(v_load(out[LOGLIK] + i), INFINITY));
    ROW_LIST(list);
    general_pass(block, list, list_marked(block->censored, n, list), out, order);
}

INLINE void evaluate_counts(const intervals *rows, const parameters *at, double *const out[],
                            int order)
{
    count_block storage, *const block = &storage;
    block->rows = *rows, block->at = *at;
    double *const columns[] = COLUMNS_OF(block, out); /* begins with a copy of `out` to hand on */
    const survey seen = dense_pass(rows, at, block, out, false, order);
    if (RARELY(!is_moderate(seen)))
        careful_dense_pass(block, columns);

    /* Where `least` equals `most`, the rows hide one range. */
    double least = -v_largest(-seen.least);
    const double most = v_largest(seen.most);
    const bool any_low = !SCALED && most >= LOW_ROW;
    const bool any_other = SCALED ? most > 0 : least < LOW_ROW;
    uint8_t *low = block->censored, *others = block->censored;
    ROW_MARKS(parted[2]);
    if (any_low && any_other) {
        low = parted[0], others = parted[1];
        least = part_rows(block, low, others);
    }

    bool left = false;
    if (any_low)
        left = (least == most ? alike_low_pass : mixed_low_pass)(block, low, columns, order);
    if (any_other) {
        const split first = first_split(&block->rows, others);
        const bool alike = SCALED && least >= LOW_ROW && least == most;
        left |= short_pass(columns, rows->n, others, alike ? &first : NULL, order);
    }
    if (left)
        finish_the_rest(block, columns, order);
}

#endif
