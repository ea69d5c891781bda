/* The vector type, and the few operations that C's operators do not give.
 * Only this file and shuffles.h know about instruction sets. Every operation acts lane by lane,
 * and takes a double wherever it takes a vec. Masks combine with &, | and ~. */
#ifndef CENSLIK_VEC_H
#define CENSLIK_VEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline, unused))
#define UNROLLED _Pragma("GCC unroll 16")
#define RARELY(condition) __builtin_expect(!!(condition), 0)

/* name_avx2, say: each copy of a function gets its own symbol. */
#define ISA_NAME(name) ISA_JOIN(name, CENSLIK_ISA)
#define ISA_JOIN(name, isa) ISA_PASTE(name, isa)
#define ISA_PASTE(name, isa) name##_##isa

#if defined(CENSLIK_EMULATE_AVX512) && defined(__AVX2__) /* for testing on a CPU without it */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define LANES 8
#elif defined(__AVX512DQ__)
#include <immintrin.h>
#define LANES 8
#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define LANES 4
#elif defined(__SSE2__)
#include <emmintrin.h>
#define LANES 2
#elif defined(__aarch64__)
#include <arm_neon.h>
#define LANES 2
#else
#error "censlik needs x86-64 or 64-bit Arm"
#endif

typedef double vec __attribute__((vector_size(8 * LANES)));
typedef uint64_t vec_bits __attribute__((vector_size(8 * LANES)));

#if LANES == 8
typedef uint8_t mask;
#define LESS(a, b) _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ)
#define AT_MOST(a, b) _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ)
#define EQUAL(a, b) _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ)
#define SELECT(m, a, b) _mm512_mask_blend_pd(m, b, a)
#define KEEP(m, a) _mm512_maskz_mov_pd(m, a)
#define LANE_BITS(m) (m)
#define FMA _mm512_fmadd_pd
#define MIN_OR_SECOND _mm512_min_pd
#define MAX_OR_SECOND _mm512_max_pd
#define SQRT _mm512_sqrt_pd
#define FLOOR(a) _mm512_roundscale_pd(a, (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC))
#define CEIL(a) _mm512_roundscale_pd(a, (_MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC))
#define EACH_LANE(f) {f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)}
#else
typedef vec_bits mask;
#define KEEP(m, a) (vec)((m) & (vec_bits)(a))
#endif

#if LANES == 4
#define LESS(a, b) (mask) _mm256_cmp_pd(a, b, _CMP_LT_OQ)
#define AT_MOST(a, b) (mask) _mm256_cmp_pd(a, b, _CMP_LE_OQ)
#define EQUAL(a, b) (mask) _mm256_cmp_pd(a, b, _CMP_EQ_OQ)
#define SELECT(m, a, b) _mm256_blendv_pd(b, a, (vec)(m))
#define LANE_BITS(m) _mm256_movemask_pd((vec)(m))
#define FMA _mm256_fmadd_pd
#define MIN_OR_SECOND _mm256_min_pd
#define MAX_OR_SECOND _mm256_max_pd
#define SQRT _mm256_sqrt_pd
#define FLOOR _mm256_floor_pd
#define CEIL _mm256_ceil_pd
#define EACH_LANE(f) {f(0), f(1), f(2), f(3)}
#elif LANES == 2
#define SELECT(m, a, b) (vec)(((m) & (vec_bits)(a)) | (~(m) & (vec_bits)(b)))
#define EACH_LANE(f) {f(0), f(1)}
#ifdef __SSE2__
#define LESS(a, b) (mask) _mm_cmplt_pd(a, b)
#define AT_MOST(a, b) (mask) _mm_cmple_pd(a, b)
#define EQUAL(a, b) (mask) _mm_cmpeq_pd(a, b)
#define LANE_BITS(m) _mm_movemask_pd((vec)(m))
#define FMA(a, b, c) ((a) * (b) + (c)) /* two roundings: no formula may rely on one */
#define MIN_OR_SECOND _mm_min_pd
#define MAX_OR_SECOND _mm_max_pd
#define SQRT _mm_sqrt_pd
#else
#define LESS(a, b) (mask)((a) < (b))
#define AT_MOST(a, b) (mask)((a) <= (b))
#define EQUAL(a, b) (mask)((a) == (b))
#define LANE_BITS(m) (((m)[0] & 1) | ((m)[1] & 2))
#define FMA(a, b, c) vfmaq_f64(c, a, b)
#define MIN_OR_SECOND(a, b) SELECT(LESS(a, b), a, b)
#define MAX_OR_SECOND(a, b) SELECT(LESS(b, a), a, b)
#define SQRT vsqrtq_f64
#define FLOOR vrndmq_f64
#endif
#endif

INLINE mask vec_lt(vec a, vec b) { return LESS(a, b); }
INLINE mask vec_le(vec a, vec b) { return AT_MOST(a, b); }
INLINE mask vec_eq(vec a, vec b) { return EQUAL(a, b); }
INLINE vec vec_select(mask m, vec a, vec b) { return SELECT(m, a, b); }
INLINE vec vec_keep(mask m, vec a) { return KEEP(m, a); }
INLINE vec vec_fma(vec a, vec b, vec c) { return FMA(a, b, c); }
INLINE vec vec_min(vec a, vec b) { return MIN_OR_SECOND(a, b); }
INLINE vec vec_max(vec a, vec b) { return MAX_OR_SECOND(a, b); }

#define v_set(x) ((x) - (vec){0})
#define v_lt(a, b) vec_lt(v_set(a), v_set(b))
#define v_le(a, b) vec_le(v_set(a), v_set(b))
#define v_gt(a, b) v_lt(b, a)
#define v_ge(a, b) v_le(b, a)
#define v_eq(a, b) vec_eq(v_set(a), v_set(b))
#define v_select(m, a, b) vec_select(m, v_set(a), v_set(b))
#define v_keep(m, a) vec_keep(m, v_set(a)) /* 0 outside the mask */
#define v_fma(a, b, c) vec_fma(v_set(a), v_set(b), v_set(c))
#define v_min(a, b) vec_min(v_set(a), v_set(b)) /* b if either is NaN */
#define v_max(a, b) vec_max(v_set(a), v_set(b))

#define ALL_LANES ((1u << LANES) - 1)
#define SIGN_BIT 0x8000000000000000u

INLINE unsigned v_bits(mask m) { return (unsigned)LANE_BITS(m); }
INLINE bool v_any(mask m) { return v_bits(m) != 0; }
INLINE bool v_all(mask m) { return v_bits(m) == ALL_LANES; }
INLINE vec v_sqrt(vec a) { return SQRT(a); }
INLINE vec v_abs(vec a) { return (vec)((vec_bits)a & ~SIGN_BIT); }
INLINE vec v_negate_if(mask m, vec a) { return (vec)((vec_bits)a ^ (vec_bits)v_keep(m, -0.0)); }

/* For a >= 0. */
INLINE vec v_floor(vec a)
{
#ifdef FLOOR
    return FLOOR(a);
#else
    const vec nearest = v_select(v_lt(a, 0x1p52), (a + 0x1p52) - 0x1p52, a);
    return nearest - v_keep(v_gt(nearest, a), 1.0);
#endif
}

/* For a >= 0. */
INLINE vec v_ceil(vec a)
{
#ifdef CEIL
    return CEIL(a);
#else
    return v_floor(a) + v_keep(v_lt(v_floor(a), a), 1.0);
#endif
}

typedef double unaligned_vec __attribute__((vector_size(8 * LANES), aligned(8)));

INLINE vec v_load(const double *from) { return *(const unaligned_vec *)from; }
INLINE void v_store(double *to, vec a) { *(unaligned_vec *)to = a; }

INLINE vec v_load_strided(const double *from, ptrdiff_t stride)
{
#define STRIDED_LANE(lane) from[(lane) * stride]
    return (vec)EACH_LANE(STRIDED_LANE);
}

/* 0, 1, 2, ... */
INLINE vec v_lanes(void)
{
#define LANE_NUMBER(lane) lane
    return (vec)EACH_LANE(LANE_NUMBER);
}

INLINE double v_sum(vec a)
{
    double total = a[0];
    UNROLLED for (int lane = 1; lane < LANES; lane++)
        total += a[lane];
    return total;
}

INLINE double v_largest(vec a)
{
    double largest = a[0];
    UNROLLED for (int lane = 1; lane < LANES; lane++)
        largest = a[lane] > largest ? a[lane] : largest;
    return largest;
}

#endif
