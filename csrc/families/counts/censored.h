/* After the dense pass: sending each censored row to the cheapest method that can serve it.
 * The low and the short pass check their own rounding, and leave NaN for the general one. */
#ifndef CENSLIK_CENSORED_H
#define CENSLIK_CENSORED_H

#include "anchor.h"
#include "general.h"
#include "low.h"
#include "short.h"

/* The split of one row, in every lane. */
INLINE split split_of_row(const intervals *rows, size_t row)
{
    return split_of(v_set(rows->lower[row]), v_set(rows->upper[row]),
                    v_set(is_binomial(FAMILY) ? rows->size[row] : INFINITY));
}

/* The family's own: write the mass at each row's anchor, and fill in the block. */
INLINE survey dense_pass(const intervals *rows, const parameters *at, count_block *block,
                         double *const out[], bool carefully, int order);

/* Turn the anchors' masses in `out` into the probabilities of the censored rows. */
INLINE void censored_passes(count_block *block, survey seen, double *const out[], int order)
{
    uint8_t *const censored = block->censored;
    const intervals *const rows = &block->rows;
    const size_t n = rows->n;
    const double least = -v_largest(-seen.least), most = v_largest(seen.most);
    if (most == 0)
        return;
    double *const columns[SHORT_COLUMNS] = {out[0],     out[1],      out[2],      out[3],
                                            out[4],     out[5],      rows->lower, rows->upper,
                                            rows->size, block->rate, block->p,    block->q};
    bool left;
    if (!SCALED && least >= LOW_ROW && least == most) {
        const split alike = split_of_row(rows, first_marked(censored));
        left = low_pass(columns, n, censored, &alike, order);
    } else {
        ROW_MARKS(low);
        ROW_MARKS(others);
        EACH_VECTOR(i, n) {
            const unsigned bits = SCALED ? 0 : v_bits(v_ge(v_load(rows->kept[PEAK] + i), LOW_ROW));
            low[i / LANES] = (uint8_t)bits;
            others[i / LANES] = (uint8_t)(censored[i / LANES] & ~bits);
        }
        left = !SCALED && most >= LOW_ROW && low_pass(columns, n, low, NULL, order);
        if (SCALED || least < LOW_ROW)
            left |= short_pass(columns, n, others, order);
    }
    if (!left)
        return;
    EACH_VECTOR(i, n)
        censored[i / LANES] &= (uint8_t)~v_bits(v_le(v_load(out[LOGLIK] + i), INFINITY));
    ROW_LIST(list);
    general_pass(block, list, list_marked(censored, n, list), out, order);
}

INLINE void evaluate_counts(const intervals *rows, const parameters *at, double *const out[],
                            int order)
{
    count_block block;
    block.rows = *rows, block.at = *at;
    const survey seen = dense_pass(rows, at, &block, out, false, order);
    if (RARELY(!is_moderate(seen)))
        dense_pass(rows, at, &block, out, true, order);
    censored_passes(&block, seen, out, order);
}

#endif
