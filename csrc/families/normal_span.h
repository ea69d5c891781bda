/* The probability that a standard normal lies between two bounds, with its derivatives. */
#ifndef CENSLIK_NORMAL_SPAN_H
#define CENSLIK_NORMAL_SPAN_H

#include "../special/hazard.h"
#include "kernel.h"

/* A standardised interval, reflected if need be so that |near| <= far. */
typedef struct {
    vec near, far, width;
} span;

/* What the derivatives need of Z given that it lies in the span. In these terms none cancels. */
typedef struct {
    vec loglik;
    vec mean;   /* E[Z] */
    vec excess; /* E[Z] - near */
    vec edge;   /* width * density(far) / P */
    vec spare;  /* 1 - edge */
    vec shrink; /* mean and edge are stored divided by this */
} conditional;

/* A remote bound's density underflows, yet times 1 / sigma^2 it may not: carry it enlarged. */
#define ENLARGEMENT 600.0
#define SHRINKAGE 0x1.4dd4d0d12c071p-866 /* exp(-600) */

/* One vector of censored rows on its way through the stages. */
typedef struct {
    span z;
    vec precision;
    mask reflected;
    vec excess, far_excess; /* of the hazards at |near| and far */
    vec density;            /* at near, if the span holds the mean; enlarged if remote */
    vec fade, drop;         /* density(far) / density(near), and 1 less that */
    vec tail_ratio;         /* of the tails past far and |near| */
    vec at_near;            /* density(near) / P */
    vec logged;
} normal_rows;

INLINE mask is_remote(vec near) { return v_lt(near, -34.641016151377546); } /* sqrt(2 * 600) */

INLINE void find_density(normal_rows *rows)
{
    const vec near = rows->z.near, below = v_min(near, 0.0);
    const vec exponent = v_fma(-0.5 * below, below, v_keep(is_remote(near), ENLARGEMENT));
    rows->density = v_exp(exponent) * (1 / SQRT_TWO_PI);
}

INLINE void find_fade(normal_rows *rows)
{
    const span z = rows->z;
    const exp_parts parts = v_moderate_exp_parts(v_max(-0.5 * z.width * (z.near + z.far), -700.0));
    rows->fade = v_keep(v_gt(parts.power, 1e-300), v_fma(parts.power, parts.rest, parts.power));
    rows->drop = -parts_minus_one(parts);
}

/* If the span holds the mean, P is 1 less two tails; if not, one tail less another.
 * Leaves in `logged` the number whose log1p is wanted. */
INLINE void find_probability(normal_rows *rows)
{
    const vec near = rows->z.near, hazard = v_abs(near) + rows->excess;
    const mask inside = v_lt(near, 0.0);
    const vec near_tail = rows->density * v_select(is_remote(near), SHRINKAGE, 1.0) / hazard;
    rows->tail_ratio = rows->fade * hazard / (rows->z.far + rows->far_excess);
    const vec tails = v_fma(near_tail, rows->tail_ratio, near_tail);
    const vec missing = v_select(inside, tails, rows->tail_ratio);
    rows->at_near = v_select(inside, rows->density, hazard) / (1 - missing);
    rows->logged = v_select(inside, -tails, rows->at_near - 1);
}

INLINE conditional over_wide_span(const normal_rows *rows)
{
    const vec near = rows->z.near, logged = rows->logged;
    const mask inside = v_lt(near, 0.0);
    const vec hazard_rise = rows->z.width + (rows->far_excess - rows->excess);
    const vec excess = rows->excess - rows->tail_ratio / (1 - rows->tail_ratio) * hazard_rise;
    conditional given = {
        .loglik = v_select(inside, logged, v_fma(-0.5 * near, near, -LOG_SQRT_TWO_PI - logged)),
        .mean = v_select(inside, rows->at_near * rows->drop, near + excess),
        .edge = rows->z.width * rows->at_near * rows->fade,
        .shrink = v_select(is_remote(near), SHRINKAGE, 1.0),
    };
    given.spare = 1 - given.edge * given.shrink;
    given.excess = v_select(inside, v_fma(given.mean, given.shrink, -near), excess);
    return given;
}

INLINE mask is_narrow(span z) { return v_le(z.width, 0.3) & v_le(z.width * (z.near + z.far), 0.6); }

/* Two tails cancel over a narrow span, so integrate the density's series about the middle.
 * Its terms, Hermite polynomials, obey a three-term recurrence. */
INLINE conditional over_narrow_span(span z)
{
    const vec half = 0.5 * z.width, middle = z.near + half;
    const vec tilt = -middle * half, curve = -half * half;
    vec before = v_set(1.0), term = tilt;
    vec area = v_set(0.0), moment = term * (1.0 / 3), rise = term; /* each less its first term */
    UNROLLED for (int n = 2; n <= 13; n++) {
        const vec next = v_fma(tilt, term, curve * before) * (1.0 / n);
        before = term, term = next;
        rise += term;
        if (n & 1)
            moment = v_fma(term, 1.0 / (n + 2), moment);
        else
            area = v_fma(term, 1.0 / (n + 1), area);
    }
    const vec inverse = 1 / (1 + area), shift = half * moment * inverse;
    const vec loglik = v_log(z.width * (1 + area)) - v_fma(0.5 * middle, middle, LOG_SQRT_TWO_PI);
    return (conditional){
        loglik,    middle + shift, half + shift, (1 + rise) * inverse, (area - rise) * inverse,
        v_set(1.0)};
}

INLINE jet span_jet(span z, conditional given, vec precision, mask reflected)
{
    const vec near = z.near, mean = given.mean, excess = given.excess, edge = given.edge;
    const vec spread = mean * excess;
    const vec reach = v_fma(z.width, z.far + 2 * near, near * (near - 2 * excess));
    const vec edge_ss = v_keep(v_gt(edge, 0.0), edge * (given.spare - reach));
    const jet value = {given.loglik,
                       mean,
                       -spread - edge,
                       near * mean - edge,
                       -mean * v_fma(near, excess, 1.0) - edge * (z.far - excess),
                       -near * v_fma(near, spread, mean) + edge_ss};
    const vec unit = precision * given.shrink, signed_unit = v_negate_if(reflected, unit);
    return (jet){value.l,
                 value.e * signed_unit,
                 value.ee * precision * unit,
                 value.s * given.shrink,
                 value.es * signed_unit,
                 value.ss * given.shrink};
}

#endif
