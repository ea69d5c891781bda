/* The normal, and the lognormal, which is the normal on logged bounds. */
#include "normal_span.h"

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

INLINE void standardise(const intervals *rows, const double *eta, vec precision, const uint16_t *at,
                        normal_rows *to, bool two_sided)
{
    const vec lower = v_gather(rows->lower, at), upper = v_gather(rows->upper, at);
    const vec mean = v_gather(eta, at);
    const vec below = lower - mean, above = mean - upper;
    to->precision = precision;
    to->reflected = v_gt(above, below);
    to->z.near = v_max(-OUT_OF_REACH, v_max(above, below) * precision);
    if (two_sided) {
        const bool logged = rows->family == CENSLIK_LOGNORMAL;
        const vec width = (logged ? v_gather(rows->kept[0], at) : upper - lower) * precision;
        to->z.width = v_min(width, 2 * OUT_OF_REACH);
        to->z.far = v_select(v_lt(to->z.width, width), to->z.near + to->z.width,
                             -v_min(above, below) * precision);
    }
}

INLINE void censored_pass(const intervals *rows, const double *eta, const double *precisions,
                          bool alike, uint16_t *list, size_t count, double *const out[], int order,
                          bool two_sided)
{
    normal_rows stage[STAGE_VECTORS];
    pad_list(list, count);
    EACH_STAGE(first, n, count) {
        unsigned wide = !two_sided, narrow = 0; /* nonzero if any row is */
        STAGE_LOOP(j, i, first, n) {
            const vec precision = alike ? v_load(precisions) : v_gather(precisions, list + i);
            standardise(rows, eta, precision, list + i, &stage[j], two_sided);
            wide |= two_sided ? v_bits(~is_narrow(stage[j].z)) : 0;
            narrow |= two_sided ? v_bits(is_narrow(stage[j].z)) : 0;
        }
        if (wide) {
            STAGE_LOOP(j, i, first, n)
                stage[j].excess = hazard_excess(v_abs(stage[j].z.near));
            STAGE_LOOP(j, i, first, n)
                find_density(&stage[j]);
            if (two_sided) {
                STAGE_LOOP(j, i, first, n)
                    stage[j].far_excess = hazard_excess(stage[j].z.far);
                STAGE_LOOP(j, i, first, n)
                    find_fade(&stage[j]);
            }
            STAGE_LOOP(j, i, first, n)
                find_probability(&stage[j], two_sided);
            STAGE_LOOP(j, i, first, n)
                stage[j].logged = v_log1p(stage[j].logged);
        }
        STAGE_LOOP(j, i, first, n) {
            const normal_rows *const at = &stage[j];
            const span z = two_sided ? at->z : (span){.near = at->z.near};
            jet value = {0};
            if (wide)
                value = span_jet(z, over_wide_span(at, two_sided), at->precision, at->reflected,
                                 two_sided);
            if (narrow && v_any(is_narrow(z))) {
                const jet thin =
                    span_jet(z, over_narrow_span(z), at->precision, at->reflected, true);
                value = select_jet(is_narrow(z), thin, value);
            }
            scatter_jet(out, list + i, value, order, true);
        }
    }
}

INLINE mask is_open(vec lower, vec upper) { return v_eq(lower, -INFINITY) | v_eq(upper, INFINITY); }

/* Treat every row as exact, and mark the one-sided rows. Returns whether any has two bounds.
 * If `alike`, all rows have the first one's precision, and only that is stored. */
INLINE bool dense_pass(const intervals *rows, const parameters *at, double *precisions,
                       uint8_t *open, double *const out[], int order, bool alike)
{
    const bool one_scale = alike || at->one_scale;
    const vec first_scale = v_load(at->log_scale), first_precision = v_exp(-first_scale);
    v_store(precisions, first_precision);
    if (!one_scale)
        EACH_VECTOR(i, rows->n)
            v_store(precisions + i, v_exp(-v_load(at->log_scale + i)));
    mask bounded = {0};
    EACH_VECTOR(i, rows->n) {
        prefetch_rows(rows, at, i, false);
        const vec lower = v_load(rows->lower + i), upper = v_load(rows->upper + i);
        vec precision = one_scale ? first_precision : v_load(precisions + i);
        vec constant = -LOG_SQRT_TWO_PI - (one_scale ? first_scale : v_load(at->log_scale + i));
        if (!alike && rows->size) {
            precision *= v_load(rows->kept[0] + i);
            constant += v_load(rows->kept[1] + i);
        } else if (rows->kept[0]) {
            constant += v_load(rows->kept[0] + i);
        }
        const vec z = (lower - v_load(at->eta + i)) * precision, square = z * z;
        const jet exact = {v_fma(square, -0.5, constant),
                           z * precision,
                           -precision * precision,
                           square - 1,
                           -2 * z * precision,
                           -2 * square};
        store_jet(out, i, exact, order, true);
        if (!alike)
            v_store(precisions + i, precision);
        mark_lanes(open, i, is_open(lower, upper));
        bounded |= v_lt(lower, upper) & ~is_open(lower, upper);
    }
    return v_any(bounded);
}

INLINE void evaluate(const intervals *rows, const parameters *at, double *const out[], int order)
{
    BLOCK_ARRAY(precisions); /* 1 / sd */
    ROW_LIST(list);
    ROW_MARKS(marks);
    const bool alike = at->one_scale && !rows->size;
    const bool bounded = alike ? dense_pass(rows, at, precisions, marks, out, order, true)
                               : dense_pass(rows, at, precisions, marks, out, order, false);
    size_t count = list_marked(marks, rows->n, list);
    censored_pass(rows, at->eta, precisions, alike, list, count, out, order, false);
    if (!bounded)
        return;
    EACH_VECTOR(i, rows->n) {
        const vec lower = v_load(rows->lower + i), upper = v_load(rows->upper + i);
        mark_lanes(marks, i, v_lt(lower, upper) & ~is_open(lower, upper));
    }
    count = list_marked(marks, rows->n, list);
    censored_pass(rows, at->eta, precisions, alike, list, count, out, order, true);
}

DEFINE_KERNEL(censlik_normal);
