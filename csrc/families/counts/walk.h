/* Summing masses one count at a time, each lane from its own anchor. */
#ifndef CENSLIK_WALK_H
#define CENSLIK_WALK_H

#include "law.h"

/* The current term is top / bottom, and the sums are over `bottom` too, so a step needs no
 * division. A lane that has finished multiplies by 1 and adds 0, which leaves its bits alone. */
typedef struct {
    vec k; /* the smaller count of the next step */
    vec steps, top, bottom;
    vec s, s_slope; /* changes since the anchor in the log_scale score and its derivative */
    moments sums;
} walk;

/* Counts are below 2^50, so this many factors cannot overflow `bottom`. */
#define STEPS_BETWEEN_RESCALES 16

INLINE walk start_walk(vec anchor)
{
    return (walk){.k = anchor, .top = v_set(1.0), .bottom = v_set(1.0)};
}

/* Move the active lanes to the next count, and return the factor that `bottom` took. */
INLINE vec move(walk *w, const law *of, mask active, mask down, int order)
{
    const vec rising = ratio_top(of, w->k), falling = (w->k + 1) * of->weight;
    const vec bottom = v_select(active, v_select(down, rising, falling), 1.0);
    if (SCALED && order > 0) {
        const vec rise = v_keep(active, v_fma(w->k, of->p, -of->rate) / (of->scale.r + w->k));
        const vec change = v_negate_if(down, rise);
        w->s += change;
        w->s_slope = v_fma(change, of->p - of->q - rise, w->s_slope);
    }
    w->top *= v_select(active, v_select(down, falling, rising), 1.0);
    w->bottom *= bottom;
    w->k += v_negate_if(down, v_set(1.0));
    w->steps += 1;
    return bottom;
}

INLINE void take_step(walk *w, const law *of, mask active, mask down, int order)
{
    const vec factor = move(w, of, active, down, order);
    moments *const sums = &w->sums;
    const vec term = v_keep(active, w->top), weighted = term * w->steps;
    sums->l = v_fma(sums->l, factor, term);
    if (order > 0)
        sums->e = v_fma(sums->e, factor, weighted);
    if (order > 1)
        sums->ee = v_fma(sums->ee, factor, weighted * w->steps);
    if (SCALED && order > 0)
        sums->s = v_fma(sums->s, factor, term * w->s);
    if (SCALED && order > 1) {
        sums->es = v_fma(sums->es, factor, weighted * w->s);
        sums->ss = v_fma(sums->ss, factor, term * v_fma(w->s, w->s, w->s_slope));
    }
}

/* Bring `bottom` back near 1. The factor is a power of 2, so no digit of any lane changes. */
INLINE void rescale(walk *w)
{
    const vec by = v_inverse_power_of_two(w->bottom);
    const moments sums = w->sums;
    w->sums =
        (moments){sums.l * by, sums.e * by, sums.ee * by, sums.s * by, sums.es * by, sums.ss * by};
    w->top *= by;
    w->bottom *= by;
}

/* Add terms in the `open` lanes until they are negligible, for at most `last` and `limit` steps. */
INLINE void walk_out(walk *w, const law *of, mask open, vec last, int limit, mask down, int order)
{
    walk ahead = *w; /* goes on in every lane; a lane's result is copied while it is open */
    for (int taken = 0; taken < limit && v_any(open); taken += 4) {
        if (taken % STEPS_BETWEEN_RESCALES == 0)
            rescale(&ahead);
        UNROLLED for (int i = 0; i < 4; i++)
            take_step(&ahead, of, v_lt(ahead.steps, last), down, order);
#define COPY_OPEN(member) w->member = v_select(open, ahead.member, w->member)
        COPY_OPEN(bottom), COPY_OPEN(sums.l), COPY_OPEN(sums.e), COPY_OPEN(sums.ee);
        COPY_OPEN(sums.s), COPY_OPEN(sums.es), COPY_OPEN(sums.ss);
        open &= v_gt(ahead.top, ahead.sums.l * 0x1p-51) & v_lt(ahead.steps, last);
    }
}

#endif
