/* Moving values between lanes: gathering, looking up, splitting and packing. */
#ifndef CENSLIK_SHUFFLES_H
#define CENSLIK_SHUFFLES_H

#include "vec.h"

/* Two doubles from each of two places, for vectors of four lanes or more. */
#define TWO_HALVES(low, high)                                                                      \
    _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(low)), _mm_loadu_pd(high), 1)

/* The three columns of LANES rows of a C-ordered matrix. */
INLINE void v_load_triples(const double *from, vec columns[3])
{
#if LANES == 8 && !defined(CENSLIK_EMULATE_AVX512)
    const vec a = v_load(from), b = v_load(from + 8), c = v_load(from + 16);
    UNROLLED for (unsigned j = 0; j < 3; j++) {
        const __m512i places = (__m512i)((vec_bits){0, 3, 6, 9, 12, 15, 18, 21} + j);
        const mask in_c = j == 0 ? 0xc0 : 0xe0;
        const vec from_a_and_b = _mm512_permutex2var_pd(a, places, b);
        columns[j] = _mm512_mask_permutexvar_pd(from_a_and_b, in_c, places, c);
    }
#elif LANES == 4
    const vec a = TWO_HALVES(from, from + 6), b = TWO_HALVES(from + 2, from + 8),
              c = TWO_HALVES(from + 4, from + 10);
    columns[0] = _mm256_blend_pd(a, b, 10);
    columns[1] = _mm256_shuffle_pd(a, c, 5);
    columns[2] = _mm256_blend_pd(b, c, 10);
#else
    UNROLLED for (int j = 0; j < 3; j++)
        columns[j] = v_load_strided(from + j, 3);
#endif
}

INLINE vec v_gather(const double *from, const uint16_t *rows)
{
#define GATHERED_LANE(lane) from[rows[lane]]
    return (vec)EACH_LANE(GATHERED_LANE);
}

/* Whole numbers as places in a table. Going through memory is the quickest way out of a vector. */
#define PLACES(name, k)                                                                            \
    vec_bits name = (vec_bits)((k) + 0x1p52) & UINT32_MAX;                                         \
    __asm__("" : "+m"(name))

INLINE vec v_look_up(const double *table, vec k)
{
    PLACES(places, k);
#define LOOKED_UP_LANE(lane) table[places[lane]]
    return (vec)EACH_LANE(LOOKED_UP_LANE);
}

/* For each lane, the double at its address and the next one. */
INLINE void v_load_pairs(const double *const at[LANES], vec *first, vec *second)
{
#define TWO_PAIRS(lane) TWO_HALVES(at[lane], at[lane + 2])
#if LANES == 8
#define FOUR_PAIRS(lane)                                                                           \
    _mm512_insertf64x4(_mm512_castpd256_pd512(TWO_PAIRS(lane)), TWO_PAIRS(lane + 4), 1)
    *first = _mm512_unpacklo_pd(FOUR_PAIRS(0), FOUR_PAIRS(1));
    *second = _mm512_unpackhi_pd(FOUR_PAIRS(0), FOUR_PAIRS(1));
#elif LANES == 4
    *first = _mm256_unpacklo_pd(TWO_PAIRS(0), TWO_PAIRS(1));
    *second = _mm256_unpackhi_pd(TWO_PAIRS(0), TWO_PAIRS(1));
#else
    *first = (vec){at[0][0], at[1][0]};
    *second = (vec){at[0][1], at[1][1]};
#endif
}

/* table[2 k] and table[2 k + 1]. */
INLINE void v_look_up_pairs(const double *table, vec k, vec *first, vec *second)
{
    PLACES(places, k + k);
#define PAIR_IN_TABLE(lane) table + places[lane]
    v_load_pairs((const double *[])EACH_LANE(PAIR_IN_TABLE), first, second);
}

INLINE size_t count_lanes(unsigned bits)
{
    return LANES == 2 ? (bits + 1) / 2 : (size_t)__builtin_popcount(bits);
}

/* v_pack moves the lanes named by `bits` to the front, in order; the others then hold anything.
 * v_unpack loads such lanes and puts them back, among the other lanes of `rest`. */
#if LANES == 8 && !defined(CENSLIK_EMULATE_AVX512)
INLINE vec v_pack(unsigned bits, vec a) { return _mm512_mask_compress_pd(a, (mask)bits, a); }
INLINE vec v_unpack(unsigned bits, const double *from, vec rest)
{
    return _mm512_mask_expand_pd(rest, (mask)bits, v_load(from));
}
#elif LANES == 4
/* For each set of lanes, where every lane comes from. AVX2 permutes only halves of doubles, and
 * a sign bit means "from `rest`". */
#define FROM(lane) ((lane) < 0 ? SIGN_BIT : 0x200000002u * (unsigned)(lane) + 0x100000000u)
#define SOURCES(a, b, c, d) {FROM(a), FROM(b), FROM(c), FROM(d)}

INLINE vec permuted(vec a, vec_bits sources)
{
    return (vec)_mm256_permutevar8x32_ps((__m256)a, (__m256i)sources);
}

INLINE vec v_pack(unsigned bits, vec a)
{
    static const vec_bits PACKED[] = {
        SOURCES(0, 0, 0, 0), SOURCES(0, 0, 0, 0), SOURCES(1, 0, 0, 0), SOURCES(0, 1, 0, 0),
        SOURCES(2, 0, 0, 0), SOURCES(0, 2, 0, 0), SOURCES(1, 2, 0, 0), SOURCES(0, 1, 2, 0),
        SOURCES(3, 0, 0, 0), SOURCES(0, 3, 0, 0), SOURCES(1, 3, 0, 0), SOURCES(0, 1, 3, 0),
        SOURCES(2, 3, 0, 0), SOURCES(0, 2, 3, 0), SOURCES(1, 2, 3, 0), SOURCES(0, 1, 2, 3)};
    return permuted(a, PACKED[bits]);
}

INLINE vec v_unpack(unsigned bits, const double *from, vec rest)
{
    static const vec_bits UNPACKED[] = {
        SOURCES(-1, -1, -1, -1), SOURCES(0, -1, -1, -1), SOURCES(-1, 0, -1, -1),
        SOURCES(0, 1, -1, -1),   SOURCES(-1, -1, 0, -1), SOURCES(0, -1, 1, -1),
        SOURCES(-1, 0, 1, -1),   SOURCES(0, 1, 2, -1),   SOURCES(-1, -1, -1, 0),
        SOURCES(0, -1, -1, 1),   SOURCES(-1, 0, -1, 1),  SOURCES(0, 1, -1, 2),
        SOURCES(-1, -1, 0, 1),   SOURCES(0, -1, 1, 2),   SOURCES(-1, 0, 1, 2),
        SOURCES(0, 1, 2, 3)};
    return _mm256_blendv_pd(permuted(v_load(from), UNPACKED[bits]), rest, (vec)UNPACKED[bits]);
}
#elif LANES == 2
INLINE mask lanes_of(unsigned bits)
{
    static const mask MASKS[] = {{0, 0}, {~0ull, 0}, {0, ~0ull}, {~0ull, ~0ull}};
    return MASKS[bits];
}

INLINE vec v_pack(unsigned bits, vec a) { return v_select(lanes_of(bits), a, a[1]); }
INLINE vec v_unpack(unsigned bits, const double *from, vec rest)
{
    return v_select(lanes_of(bits), ((vec){from[0], from[bits & 1]}), rest);
}
#else /* SIMDe lacks these two */
INLINE vec v_pack(unsigned bits, vec a)
{
    vec packed = a;
    for (unsigned lane = 0, place = 0; lane < LANES; place += bits >> lane++ & 1)
        packed[place] = a[lane];
    return packed;
}

INLINE vec v_unpack(unsigned bits, const double *from, vec rest)
{
    for (unsigned lane = 0, place = 0; lane < LANES; place += bits >> lane++ & 1)
        rest[lane] = bits >> lane & 1 ? from[place] : rest[lane];
    return rest;
}
#endif

#endif
