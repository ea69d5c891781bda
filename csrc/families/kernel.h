/* What every family's kernel takes and gives, and the tools that all of them use.
 *
 * A kernel works on a block of rows small enough to stay in the first-level cache. It treats every
 * row as exact, and packs together the rows that are not for passes of their own, so a mixture of
 * kinds costs no mispredicted branches. No lane may affect another's bits. */
#ifndef CENSLIK_KERNEL_H
#define CENSLIK_KERNEL_H

#include "../layout.h"
#include "../simd/elementary.h"
#include "../simd/shuffles.h"

#define BLOCK 256
#define BLOCK_ARRAY(name) _Alignas(64) double name[BLOCK]
#define EACH_VECTOR(i, n) for (size_t i = 0; i < (n); i += LANES)

/* The processor overlaps the iterations of a short loop but not of a long one, so long formulas
 * run as several loops in a row. They hand over this many rows at a time. */
#define STAGE (16 * LANES)
#define EACH_STAGE(first, length, n)                                                               \
    for (size_t first = 0, length;                                                                 \
         length = (n) - first < STAGE ? (n) - first : STAGE, first < (n); first += STAGE)

/* Within a stage: vector j, which starts at row i. */
#define STAGE_LOOP(j, i, first, length)                                                            \
    for (size_t j = 0, i = first; i < (first) + (length); j++, (void)j, i += LANES)
#define STAGE_VECTORS (STAGE / LANES)

/* Valid intervals, cut to the support. n is a multiple of LANES. */
typedef struct {
    int family;
    size_t n;
    double *lower, *upper;
    double *size;    /* NULL: N is 1 */
    double *kept[2]; /* the family's constants */
} intervals;

/* The addresses of a later block's columns. Only the binomial fetches the last. */
typedef struct {
    uintptr_t columns[4];
} upcoming;

/* Finite parameters for a block. */
typedef struct {
    const double *eta, *log_scale;
    bool one_scale; /* log_scale has a single element */
    upcoming later;
} parameters;

enum { LOGLIK, D_ETA, D_ETA_ETA, D_SCALE, D_ETA_SCALE, D_SCALE_SCALE, OUTPUTS };

typedef struct {
    void (*prepare)(const intervals *); /* fills `kept` */
    /* Writes every output that the family has, up to the order that is the index. */
    void (*evaluate[3])(const intervals *, const parameters *, double *const out[OUTPUTS]);
} kernel;

extern const kernel ISA_NAME(censlik_binomial), ISA_NAME(censlik_poisson),
    ISA_NAME(censlik_negative_binomial), ISA_NAME(censlik_normal);

/* A family's evaluate(rows, at, out, order) is compiled once for each order. */
#define KERNEL_OF_ORDER(order)                                                                     \
    static void evaluate_##order(const intervals *rows, const parameters *at,                      \
                                 double *const out[OUTPUTS])                                       \
    {                                                                                              \
        const intervals own_rows = *rows; /* copies that no store can alias */                     \
        const parameters own_at = *at;                                                             \
        double *const own_out[] = {out[0], out[1], out[2], out[3], out[4], out[5]};                \
        evaluate(&own_rows, &own_at, own_out, order);                                              \
    }
#define DEFINE_KERNEL(name)                                                                        \
    KERNEL_OF_ORDER(0)                                                                             \
    KERNEL_OF_ORDER(1)                                                                             \
    KERNEL_OF_ORDER(2)                                                                             \
    const kernel ISA_NAME(name) = {prepare, {evaluate_0, evaluate_1, evaluate_2}}

INLINE const kernel *kernel_of(int family)
{
    if (is_binomial(family))
        return &ISA_NAME(censlik_binomial);
    if (family == CENSLIK_POISSON)
        return &ISA_NAME(censlik_poisson);
    return is_count(family) ? &ISA_NAME(censlik_negative_binomial) : &ISA_NAME(censlik_normal);
}

/* The rows' own intervals (part 0) or their windows (part 1), in prepared columns. */
INLINE intervals intervals_in(const censlik_prepared *prepared, size_t first, size_t n, int part)
{
    const size_t pitch = prepared->pitch, columns = interval_columns(prepared);
    double *const start = prepared->data + part * columns * pitch + first;
    const size_t kept = prepared->sized ? 3 : 2;
    /* One initialiser: a struct built piecemeal is copied through memory, which stalls. */
    return (intervals){prepared->family,
                       n,
                       start,
                       start + pitch,
                       prepared->sized ? start + 2 * pitch : NULL,
                       {kept < columns ? start + kept * pitch : NULL,
                        kept + 1 < columns ? start + (kept + 1) * pitch : NULL}};
}

INLINE size_t whole_vectors(size_t n) { return (n + LANES - 1) / LANES * LANES; }

/* A later block's memory traffic starts while this one's arithmetic runs. */
#define ROWS_AHEAD (2 * BLOCK)

INLINE uintptr_t ahead_of(const double *row) { return (uintptr_t)row + ROWS_AHEAD * sizeof *row; }
INLINE void prefetch_at(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

/* Call this from a loop that waits on arithmetic, where it is free. */
INLINE void prefetch_rows(const parameters *at, size_t i, int columns)
{
    prefetch_at(ahead_of(at->eta + i));
    UNROLLED for (int j = 0; j < columns; j++)
        prefetch_at(at->later.columns[j] + i * sizeof(double));
}

/* A log-probability with its derivatives in eta (e) and log_scale (s). */
typedef struct {
    vec l, e, ee, s, es, ss;
} jet;

/* Run `statement(output, member)` for each member of a jet that this order and family have. */
#define EACH_OUTPUT(statement, order, scaled)                                                      \
    do {                                                                                           \
        statement(LOGLIK, l);                                                                      \
        if (is_wanted(D_ETA, order, scaled))                                                       \
            statement(D_ETA, e);                                                                   \
        if (is_wanted(D_ETA_ETA, order, scaled))                                                   \
            statement(D_ETA_ETA, ee);                                                              \
        if (is_wanted(D_SCALE, order, scaled))                                                     \
            statement(D_SCALE, s);                                                                 \
        if (is_wanted(D_ETA_SCALE, order, scaled))                                                 \
            statement(D_ETA_SCALE, es);                                                            \
        if (is_wanted(D_SCALE_SCALE, order, scaled))                                               \
            statement(D_SCALE_SCALE, ss);                                                          \
    } while (0)

INLINE void store_jet(double *const out[], size_t i, jet value, int order, bool scaled)
{
#define STORE(output, member) v_store(out[output] + i, value.member)
    EACH_OUTPUT(STORE, order, scaled);
}

INLINE void prefetch_outputs(double *const out[], size_t i, int order, bool scaled)
{
#define PREFETCH(output, member) prefetch_at(ahead_of(out[output] + i))
    EACH_OUTPUT(PREFETCH, order, scaled);
}

INLINE jet load_jet(double *const out[], size_t i, int order, bool scaled)
{
    jet value = {0};
#define LOAD(output, member) value.member = v_load(out[output] + i)
    EACH_OUTPUT(LOAD, order, scaled);
    return value;
}

INLINE jet select_jet(mask m, jet chosen, jet other)
{
#define CHOOSE(output, member) other.member = v_select(m, chosen.member, other.member)
    EACH_OUTPUT(CHOOSE, 2, true);
    return other;
}

#endif
