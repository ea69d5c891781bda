/* A short sum of masses, over the anchor's, by Horner's rule in the tops of their ratios:
 *
 *     sum of f(anchor + j) / f(anchor) = (c[0] + top[0] (c[1] + top[1] (c[2] + ...))) / c[0],
 *
 * where top[j] = ratio_top(anchor + j), and c[j] is the product of the counts after anchor + j,
 * up to the last. So there is no division. */
#ifndef CENSLIK_HORNER_H
#define CENSLIK_HORNER_H

#include "law.h"

/* The counts from anchor + first to anchor + last, and perhaps the anchor too. first >= 1. */
typedef struct {
    vec anchor, first, last;
    mask with_anchor;
} terms;

/* Take in count k, whose coefficient is c. Tops are multiplied by `shrink`, as the counts are.
 *
 * As in Horner's rule for derivatives, `e` sums the partial sums of `l`, and `ee` those of `e`.
 * Leaving out the anchor's, they weight term j by j and by j (j + 1) / 2. The derivatives in
 * log_scale follow by the product rule. */
INLINE void horner_step(moments *sums, const law *of, vec k, vec shrink, vec c, bool at_anchor,
                        int order)
{
    law shrunk = *of;
    shrunk.rate *= shrink, shrunk.q *= shrink;
    const vec top = ratio_top(&shrunk, k);
    if (SCALED && order > 0) {
        const vec top_s = v_fma(k, shrunk.q * of->p, -shrunk.q * of->rate);
        const vec bend = v_fma(sums->l, of->p - of->q, sums->s + sums->s);
        sums->ss = v_fma(sums->ss, top, bend * top_s);
        sums->s = v_fma(sums->s, top, sums->l * top_s);
        sums->es = v_fma(sums->es, top, v_fma(sums->e, top_s, at_anchor ? v_set(0.0) : sums->s));
    }
    sums->l = v_fma(sums->l, top, c);
    sums->e = at_anchor ? sums->e * top : v_fma(sums->e, top, sums->l);
    sums->ee = at_anchor ? v_fma(sums->ee, top + top, -sums->e) : v_fma(sums->ee, top, sums->e);
}

/* Returns c[0], by which the sums are too large. A lane's sums stay 0 until its last count.
 * Unless it `skips`, `first` is 1. */
INLINE vec sum_terms(const law *of, moments *sums, terms range, bool skips, int order)
{
    /* Each count is multiplied by this power of 2, so that their product stays in range. */
    const vec shrink = v_inverse_power_of_two(range.anchor + range.last + 1);
    const bool alike = v_all(v_eq(range.last, range.last[0]));
    const int longest = (int)(alike ? range.last[0] : v_largest(range.last));
    vec c = v_set(1.0), j = v_set((double)longest);
    *sums = (moments){0};
    for (int left = longest; left > 0; left--, j -= 1) {
        const vec k = range.anchor + j;
        vec own = skips ? v_keep(v_ge(j, range.first), c) : c, factor = k * shrink;
        if (!alike) {
            own = v_keep(v_le(j, range.last), own);
            factor = v_select(v_le(j, range.last), factor, 1.0);
        }
        horner_step(sums, of, k, shrink, own, false, order);
        c *= factor;
    }
    horner_step(sums, of, range.anchor, shrink, v_keep(range.with_anchor, c), true, order);
    return c;
}

#endif
