/* The normal, and the lognormal, which is the normal on logged bounds. */
#include "normal_span.h"
#include "packing.h"

/* With replicates, kept[0] is sqrt(N) and kept[1] its log. For the lognormal, kept[0] is the log
 * Jacobian of an exact row, and otherwise the width, which the logged bounds no longer give. */
static void prepare(const intervals *rows)
{
    if (rows->size)
        EACH_VECTOR(i, rows->n) {
            const vec size = v_load(rows->size + i);
            const bool single = v_all(v_eq(size, 1.0));
            const vec root = single ? size : v_sqrt(size);
            v_store(rows->kept[0] + i, root);
            v_store(rows->kept[1] + i, single ? v_set(0.0) : v_moderate_log(root));
        }
    if (rows->family == CENSLIK_LOGNORMAL)
        EACH_VECTOR(i, rows->n) {
            const vec lower = v_load(rows->lower + i), upper = v_load(rows->upper + i);
            const mask exact = v_eq(lower, upper), close = v_lt(upper, 2 * lower) & ~exact;
            const vec high = v_log(upper), low = v_all(exact) ? high : v_log(lower);
            vec width = high - low;
            if (v_any(close))
                width = v_select(close, v_log1p((upper - lower) / lower), width);
            v_store(rows->lower + i, low);
            /* Distinct bounds stay distinct, or the row would pass for exact. */
            v_store(rows->upper + i,
                    v_select(close, v_max(high, v_fma(v_abs(low), 0x1p-52, low)), high));
            v_store(rows->kept[0] + i, v_select(exact, -low, width));
        }
}

/* Nothing lies this many standard deviations past a bound, or from the mean, even enlarged. */
#define OUT_OF_REACH 60.0

/* Past this 1 / sd, a density that has underflowed may still show in the derivatives. */
#define HUGE_PRECISION 1e8

/* A block's rows, standardised, and reflected so that the lower bound is the nearer one. */
typedef struct {
    BLOCK_ARRAY(near);
    BLOCK_ARRAY(precision); /* 1 / sd, negative if the row is reflected */
    ROW_MARKS(open);        /* the rows with an infinite bound */
} standard_block;

INLINE mask is_open(vec lower, vec upper) { return v_eq(lower, -INFINITY) | v_eq(upper, INFINITY); }

/* Returns whether any row may be for `two_bound_pass`. If `alike`, all rows have one sd. */
INLINE bool standardise(const intervals *rows, const parameters *at, standard_block *to, bool alike)
{
    const bool one_scale = alike || at->one_scale;
    const vec first_precision = v_exp(-v_load(at->log_scale));
    if (!one_scale)
        EACH_VECTOR(i, rows->n)
            v_store(to->precision + i, v_exp(-v_load(at->log_scale + i)));
    mask two_bounds = v_gt(first_precision, HUGE_PRECISION);
    EACH_VECTOR(i, rows->n) {
        prefetch_rows(at, i, 3);
        const vec lower = v_load(rows->lower + i), upper = v_load(rows->upper + i);
        const vec below = lower - v_load(at->eta + i), above = v_load(at->eta + i) - upper;
        vec precision = one_scale ? first_precision : v_load(to->precision + i);
        if (!alike && rows->size)
            precision *= v_load(rows->kept[0] + i);
        v_store(to->near + i, v_max(-OUT_OF_REACH, v_max(above, below) * precision));
        v_store(to->precision + i, v_negate_if(v_gt(above, below), precision));
        mark_lanes(to->open, i, is_open(lower, upper));
        two_bounds |= v_lt(lower, upper) & ~is_open(lower, upper);
        if (!alike)
            two_bounds |= v_gt(precision, HUGE_PRECISION);
    }
    return v_any(two_bounds);
}

/* For Z standard normal, given that Z >= near: the log of that chance, E[Z], near E[Z], and
 * 1 - Var(Z). One row after another, without gaps. */
typedef struct {
    _Alignas(64) double near[PACKED], loglik[PACKED], mean[PACKED], moment[PACKED], spread[PACKED];
} packed_tails;

INLINE void find_tails(packed_tails *tails, size_t n, const upcoming *later, int order)
{
    vec excesses[STAGE_VECTORS], densities[STAGE_VECTORS], logs[STAGE_VECTORS];
    EACH_STAGE(first, length, n) {
        STAGE_LOOP(j, i, first, length) {
            prefetch_packed(later, 0, i);
            excesses[j] = hazard_excess(v_abs(v_load(tails->near + i)));
        }
        STAGE_LOOP(j, i, first, length) {
            prefetch_packed(later, 1, i);
            const vec below = v_min(v_load(tails->near + i), 0.0);
            densities[j] = v_exp(-0.5 * below * below) * (1 / SQRT_TWO_PI);
        }
        /* Below the mean the chance is 1 - density / hazard; above it, density / hazard. */
        STAGE_LOOP(j, i, first, length) {
            const vec near = v_load(tails->near + i), hazard = v_abs(near) + excesses[j];
            const mask likely = v_lt(near, 0.0);
            const vec missing = densities[j] / hazard;
            const vec mean = v_select(likely, densities[j] / (1 - missing), hazard);
            logs[j] = v_select(likely, -missing, hazard - 1);
            v_store(tails->mean + i, mean);
            v_store(tails->moment + i, near * mean);
            if (order > 1)
                v_store(tails->spread + i, mean * v_select(likely, mean - near, excesses[j]));
        }
        STAGE_LOOP(j, i, first, length) {
            prefetch_packed(later, 2, i);
            const vec near = v_load(tails->near + i), logged = v_log1p(logs[j]);
            const vec unlikely = v_fma(-0.5 * near, near, -LOG_SQRT_TWO_PI - logged);
            v_store(tails->loglik + i, v_select(v_lt(near, 0.0), logged, unlikely));
        }
    }
}

/* Exact and one-sided rows. An exact row is as a tail whose mean is `near`, with no variance. */
INLINE void one_bound_pass(const intervals *rows, const parameters *at, standard_block *block,
                           double *const out[], int order, bool alike)
{
    packed_tails tails;
    selection open_rows;
    select_unlisted(&open_rows, block->open, rows->n);
    const size_t n = pack_rows(&open_rows, 1, (double *[]){block->near}, (double *[]){tails.near});
    find_tails(&tails, n, &at->later, order);
    const vec first_constant = -LOG_SQRT_TWO_PI - v_load(at->log_scale);
    size_t taken = 0;
    EACH_VECTOR(i, rows->n) {
        vec constant = alike || at->one_scale ? first_constant
                                              : -LOG_SQRT_TWO_PI - v_load(at->log_scale + i);
        if (rows->kept[0])
            constant += v_load(rows->kept[!alike && rows->size] + i);
        const unsigned open = block->open[i / LANES];
        const vec near = v_load(block->near + i), precision = v_load(block->precision + i);
        const vec mean = v_unpack(open, tails.mean + taken, near);
        const vec spread = v_unpack(open, tails.spread + taken, v_set(1.0));
        const vec cross = -v_fma(near, spread, mean);
        const jet value = {
            v_unpack(open, tails.loglik + taken, v_fma(near * near, -0.5, constant)),
            mean * precision,
            -spread * precision * precision,
            v_unpack(open, tails.moment + taken, v_fma(near, near, -1.0)),
            cross * precision,
            cross * near};
        prefetch_outputs(out, i, order, true);
        store_jet(out, i, value, order, true);
        taken += count_lanes(open);
    }
}

/* What the pass over rows with two bounds reads. */
enum { LOWER, UPPER, ETA, PRECISION, WIDTH, SPAN_COLUMNS };

INLINE void read_span(double *const columns[], size_t i, bool logged, normal_rows *to)
{
    const vec lower = v_load(columns[LOWER] + i), upper = v_load(columns[UPPER] + i);
    const vec below = lower - v_load(columns[ETA] + i), above = v_load(columns[ETA] + i) - upper;
    const vec precision = to->precision = v_abs(v_load(columns[PRECISION] + i));
    const vec width = (logged ? v_load(columns[WIDTH] + i) : upper - lower) * precision;
    to->reflected = v_gt(above, below);
    to->z.near = v_max(-OUT_OF_REACH, v_max(above, below) * precision);
    to->z.width = v_min(width, 2 * OUT_OF_REACH);
    to->z.far = v_select(v_lt(to->z.width, width), to->z.near + to->z.width,
                         -v_min(above, below) * precision);
}

/* Results may overwrite the columns. */
INLINE void find_spans(double *const columns[], size_t n, bool logged, double *const out[],
                       int order)
{
    normal_rows stage[STAGE_VECTORS];
    EACH_STAGE(first, length, n) {
        unsigned wide = 0, narrow = 0; /* nonzero if any row is */
        STAGE_LOOP(j, i, first, length) {
            read_span(columns, i, logged, &stage[j]);
            wide |= v_bits(~is_narrow(stage[j].z));
            narrow |= v_bits(is_narrow(stage[j].z));
        }
        if (wide) {
            STAGE_LOOP(j, i, first, length)
                stage[j].excess = hazard_excess(v_abs(stage[j].z.near));
            STAGE_LOOP(j, i, first, length)
                find_density(&stage[j]);
            STAGE_LOOP(j, i, first, length)
                stage[j].far_excess = hazard_excess(stage[j].z.far);
            STAGE_LOOP(j, i, first, length)
                find_fade(&stage[j]);
            STAGE_LOOP(j, i, first, length)
                find_probability(&stage[j]);
            STAGE_LOOP(j, i, first, length)
                stage[j].logged = v_log1p(stage[j].logged);
        }
        STAGE_LOOP(j, i, first, length) {
            const normal_rows *const at = &stage[j];
            jet value = {0};
            if (wide)
                value = span_jet(at->z, over_wide_span(at), at->precision, at->reflected);
            if (narrow && v_any(is_narrow(at->z))) {
                const jet thin =
                    span_jet(at->z, over_narrow_span(at->z), at->precision, at->reflected);
                value = select_jet(is_narrow(at->z), thin, value);
            }
            store_jet(out, i, value, order, true);
        }
    }
}

/* Rows with two finite bounds, and one-sided rows whose density has to be carried enlarged. */
INLINE void two_bound_pass(const intervals *rows, const parameters *at, standard_block *block,
                           double *const out[], int order)
{
    ROW_MARKS(marks);
    EACH_VECTOR(i, rows->n) {
        const vec lower = v_load(rows->lower + i), upper = v_load(rows->upper + i);
        const mask faint = is_remote(v_load(block->near + i)) &
                           v_gt(v_abs(v_load(block->precision + i)), HUGE_PRECISION);
        mark_lanes(marks, i, v_lt(lower, upper) & (faint | ~is_open(lower, upper)));
    }
    const bool logged = rows->family == CENSLIK_LOGNORMAL;
    double *const columns[SPAN_COLUMNS] = {rows->lower, rows->upper, (double *)at->eta,
                                           block->precision, logged ? rows->kept[0] : rows->lower};
    _Alignas(64) double storage[OUTPUTS][PACKED];
    double *const packed[] = {storage[0], storage[1], storage[2],
                              storage[3], storage[4], storage[5]};
    selection spans;
    select_rows(&spans, marks, rows->n);
    const size_t n = pack_rows(&spans, (1 << SPAN_COLUMNS) - 1, columns, packed);
    find_spans(packed, n, logged, packed, order);
    unpack_rows(&spans, output_set(order, true), packed, out);
}

INLINE void evaluate(const intervals *rows, const parameters *at, double *const out[], int order)
{
    standard_block block;
    bool two_bounds;
    if (at->one_scale && !rows->size) {
        two_bounds = standardise(rows, at, &block, true);
        one_bound_pass(rows, at, &block, out, order, true);
    } else {
        two_bounds = standardise(rows, at, &block, false);
        one_bound_pass(rows, at, &block, out, order, false);
    }
    if (two_bounds)
        two_bound_pass(rows, at, &block, out, order);
}

DEFINE_KERNEL(censlik_normal);
