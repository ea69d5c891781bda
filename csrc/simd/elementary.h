/* exp and log over vectors, to about one unit in the last place. */
#ifndef CENSLIK_ELEMENTARY_H
#define CENSLIK_ELEMENTARY_H

#include <float.h>
#include <math.h>

#include "../special/coefficients.h"
#include "vec.h"

#define LOG2_E 0x1.71547652b82fep0
#define LN2 0x1.62e42fefa39efp-1
#define LN2_HIGH 0x1.62e42fefa3800p-1 /* ends in 11 zero bits, so its multiples are exact */
#define LN2_LOW 0x1.ef35793c76730p-45
#define SQRT_TWO_PI 0x1.40d931ff62706p1
#define LOG_SQRT_TWO_PI 0x1.d67f1c864beb5p-1
#define ONE_BITS 0x3ff0000000000000u
#define SQRT_HALF_BITS 0x3fe6a09e667f3bcdu
#define EXPONENT_BITS 0x7ff0000000000000u
#define ROUNDER 0x1.8p52 /* adding it leaves the nearest integer in the low bits */

#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define POLYNOMIAL(coefficients, x) v_polynomial(coefficients, LENGTH(coefficients), x)

/* Horner's rule over pairs of terms, which halves the chain of dependent steps. */
INLINE vec v_polynomial(const double *c, int count, vec x)
{
    const vec square = x * x;
    const int top = (count - 1) & ~1;
    vec total = count & 1 ? v_set(c[top]) : v_fma(x, c[top + 1], c[top]);
    UNROLLED for (int i = top - 2; i >= 0; i -= 2)
        total = v_fma(total, square, v_fma(x, c[i + 1], c[i]));
    return total;
}

/* exp(x) = power (1 + rest), where power is a power of 2. */
typedef struct {
    vec power, rest;
    vec bend; /* where power is 1, this is exp(x) - 1 - x */
} exp_parts;

INLINE vec power_of_two(vec rounded) { return (vec)(((vec_bits)rounded << 52) + ONE_BITS); }

/* The power of 2 that takes a positive x into [1, 2). */
INLINE vec v_inverse_power_of_two(vec x)
{
    return (vec)(2 * ONE_BITS - ((vec_bits)x & EXPONENT_BITS));
}

/* For |x| <= 708; past that only the power is wrong. */
INLINE exp_parts v_moderate_exp_parts(vec x)
{
    const vec rounded = v_fma(x, LOG2_E, ROUNDER), n = rounded - ROUNDER;
    const vec r = v_fma(n, -LN2_LOW, v_fma(n, -LN2_HIGH, x));
    const vec square = r * r, series = POLYNOMIAL(EXPM1, r);
    return (exp_parts){power_of_two(rounded), v_fma(square, series, r), square * series};
}

INLINE vec v_moderate_exp(vec x)
{
    const exp_parts parts = v_moderate_exp_parts(x);
    return v_fma(parts.power, parts.rest, parts.power);
}

/* For any x: the power of 2 goes in as two factors, so the result may underflow gradually. */
OUT_OF_LINE vec v_extreme_exp(vec x)
{
    x = v_min(750.0, v_max(-750.0, x));
    const vec rounded = v_fma(x, LOG2_E, ROUNDER), n = rounded - ROUNDER;
    const vec half = v_fma(n, 0.5, ROUNDER), power = power_of_two(half);
    const vec rest = v_moderate_exp_parts(x).rest;
    return v_fma(power, rest, power) * power_of_two(rounded - (half - ROUNDER));
}

INLINE vec v_exp(vec x)
{
    const mask extreme = v_gt(v_abs(x), 708.0);
    const vec moderate = v_moderate_exp(x);
    return RARELY(v_any(extreme)) ? v_select(extreme, v_extreme_exp(x), moderate) : moderate;
}

INLINE vec parts_minus_one(exp_parts parts)
{
    return v_fma(parts.power, parts.rest, parts.power - 1);
}

/* log(1 + f) = exponent log 2 + f + bend, for the reduced f from sqrt(1/2) - 1 to sqrt(2) - 1. */
typedef struct {
    vec exponent, f, bend;
} log_parts;

INLINE vec_bits log_exponent_bits(vec x)
{
    return ((vec_bits)x + (ONE_BITS - SQRT_HALF_BITS)) & EXPONENT_BITS;
}

/* log(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2 s = f - f s. */
INLINE log_parts reduced_log(vec_bits exponent_bits, vec f)
{
    const vec exponent = (vec)(exponent_bits >> 52 | (vec_bits)v_set(0x1p52)) - (0x1p52 + 1023);
    const vec s = f / (f + 2), square = s * s;
    return (log_parts){exponent, f, s * v_fma(square, POLYNOMIAL(ATANH, square), -f)};
}

INLINE vec log_value(log_parts parts) { return v_fma(parts.exponent, LN2, parts.f + parts.bend); }

/* For finite x >= DBL_MIN. */
INLINE vec v_moderate_log(vec x)
{
    const vec_bits exponent_bits = log_exponent_bits(x);
    return log_value(reduced_log(exponent_bits, (vec)((vec_bits)x - exponent_bits + ONE_BITS) - 1));
}

INLINE vec v_log(vec x)
{
    if (!RARELY(v_any(~(v_ge(x, DBL_MIN) & v_le(x, DBL_MAX)))))
        return v_moderate_log(x);
    const mask small = v_lt(x, DBL_MIN);
    const vec finite = v_moderate_log(v_select(small, x * 0x1p54, x)) - v_keep(small, 54 * LN2);
    const vec not_positive = v_select(v_eq(x, 0.0), -INFINITY, NAN);
    return v_select(v_gt(x, 0.0), v_select(v_le(x, DBL_MAX), finite, x), not_positive);
}

/* log(1 + x) in the lanes `plus_one`, and log x in the others, for sums from DBL_MIN to 1e307.
 * The reduced argument comes from x, so the rounding of 1 + x is harmless. */
INLINE log_parts v_log_or_log1p_parts(mask plus_one, vec x)
{
    const vec_bits exponent_bits = log_exponent_bits(x + v_keep(plus_one, 1.0));
    const vec shrink = (vec)(2 * ONE_BITS - exponent_bits);
    return reduced_log(exponent_bits, v_fma(x, shrink, v_keep(plus_one, shrink) - 1));
}

INLINE log_parts v_log1p_parts(vec x) { return v_log_or_log1p_parts(~(mask){0}, x); }
INLINE vec v_log1p(vec x) { return log_value(v_log1p_parts(x)); }

#endif
