/* Running a kernel over any number of rows: blocks, padding, truncation and odd parameters. */
#include "dispatch.h"
#include "extremes.h"
#include "far_window.h"
#include "prepare.h"

INLINE bool all_within(const double *values, size_t n, double least, double most)
{
    mask within = ~(mask){0};
    EACH_VECTOR(i, n)
        within &= v_ge(v_load(values + i), least) & v_le(v_load(values + i), most);
    return v_all(within);
}

/* x - x is 0, with no bit set, unless x is infinite or NaN. */
INLINE bool all_finite(const double *values, size_t n)
{
    vec_bits seen = {0};
    EACH_VECTOR(i, n)
        seen |= (vec_bits)(v_load(values + i) - v_load(values + i));
    return v_all(v_eq((vec)seen, 0.0));
}

INLINE void copy_rows(double *to, const double *from, size_t n)
{
    const size_t i = copy_vectors(to, from, n);
    UNROLLED for (size_t lane = 0; lane < LANES - 1; lane++)
        if (i + lane < n)
            to[i + lane] = from[i + lane];
}

INLINE censlik_column from_row(censlik_column column, size_t row)
{
    static const double zero = 0;
    if (!column.data)
        return (censlik_column){&zero, 0};
    return (censlik_column){column.data + (ptrdiff_t)row * column.stride, column.stride};
}

/* The prepared columns that the dense pass of a later block will read. */
INLINE upcoming upcoming_intervals(const intervals *rows)
{
    if (is_count(rows->family))
        return (upcoming){{ahead_of(rows->lower), ahead_of(rows->kept[0]), ahead_of(rows->kept[1]),
                           ahead_of(rows->size)}};
    const double *const constants = rows->kept[0] ? rows->kept[0] : rows->lower;
    return (upcoming){{ahead_of(rows->lower), ahead_of(rows->upper), ahead_of(constants)}};
}

/* A truncated probability is the interval's over the window's, so the logs subtract. */
static void divide_by_window(const censlik_prepared *block, size_t n, parameters at,
                             double *const out[], int order)
{
    const intervals windows = intervals_in(block, 0, n, 1);
    _Alignas(64) double values[OUTPUTS][BLOCK];
    double *const window[] = {values[0], values[1], values[2], values[3], values[4], values[5]};
    at.later = upcoming_intervals(&windows);
    kernel_of(block->family)->evaluate[order](&windows, &at, window);
    for (int j = 0; j < OUTPUTS; j++)
        if (is_wanted(j, order, has_scale(block->family)))
            EACH_VECTOR(i, n)
                v_store(out[j] + i, v_load(out[j] + i) - v_load(window[j] + i));
    if (RARELY(!all_within(window[LOGLIK], n, FAR_LOGLIK, INFINITY)))
        for (size_t i = 0; i < n; i++)
            if (has_cancelled(window[LOGLIK][i], out[LOGLIK][i]))
                censlik_set_far_window(block, i, at.eta[i], at.log_scale[at.one_scale ? 0 : i],
                                       window[LOGLIK][i], out);
}

/* The negative binomial keeps the Poisson's constants, and at alpha = 0 it is the Poisson. */
static void evaluate_as_poisson(censlik_prepared block, size_t first, size_t n, censlik_column eta,
                                double *const out[], size_t offset)
{
    double *from[OUTPUTS];
    for (int j = 0; j < OUTPUTS; j++)
        from[j] = out[j] ? out[j] + offset + first : NULL;
    block.family = CENSLIK_POISSON;
    ISA_NAME(censlik_evaluate)(
        &block, first, n, from_row(eta, first), (censlik_column){NULL, 0},
        &(censlik_outputs){from[0], from[1], from[2], from[3], from[4], from[5]});
}

/* `block` holds n rows, padded to whole vectors; results go to row `offset` of the outputs.
 * `later` is NULL if the rows to come are prepared ones, after these. */
static void evaluate_block(const censlik_prepared *block, size_t n, censlik_column eta,
                           censlik_column log_scale, const censlik_outputs *outputs, size_t offset,
                           const upcoming *later)
{
    const int family = block->family;
    const bool scaled = has_scale(family);
    const size_t padded = whole_vectors(n);
    double *const asked[] = {outputs->loglik,  outputs->d_eta,       outputs->d_eta_eta,
                             outputs->d_scale, outputs->d_eta_scale, outputs->d_scale_scale};
    eta = from_row(eta, offset);
    log_scale = from_row(scaled ? log_scale : (censlik_column){NULL, 0}, offset);

    const intervals rows = intervals_in(block, 0, padded, 0);
    BLOCK_ARRAY(eta_copy);
    BLOCK_ARRAY(scale_copy);
    const bool one_scale = log_scale.stride == 0;
    parameters at = {contiguous(eta.data, eta.stride, n, eta_copy),
                     contiguous(log_scale.data, log_scale.stride, one_scale ? 1 : n, scale_copy),
                     one_scale, later ? *later : upcoming_intervals(&rows)};
    const size_t scales = one_scale ? LANES : padded;
    const bool finite = all_finite(at.eta, padded);
    const bool ordinary =
        finite && all_within(at.log_scale, scales, least_log_scale(family), most_log_scale(family));
    if (RARELY(!ordinary)) {
        if (is_count(family) && finite && all_within(at.log_scale, scales, -INFINITY, -INFINITY)) {
            evaluate_as_poisson(*block, 0, n, eta, asked, offset);
            return;
        }
        for (size_t i = 0; i < padded; i++)
            eta_copy[i] = censlik_stand_in_eta(at.eta[i]);
        for (size_t i = 0; i < scales; i++)
            scale_copy[i] = censlik_stand_in_log_scale(family, at.log_scale[i]);
        at.eta = eta_copy, at.log_scale = scale_copy;
    }

    _Alignas(64) double spare[OUTPUTS][BLOCK];
    double *out[OUTPUTS];
    int order = 0;
    UNROLLED for (int j = 0; j < OUTPUTS; j++) {
        out[j] = asked[j] && n == padded ? asked[j] + offset : spare[j];
        while (asked[j] && !is_wanted(j, order, true))
            order++;
    }

    kernel_of(family)->evaluate[order](&rows, &at, out);
    if (block->truncated)
        divide_by_window(block, padded, at, out, order);
    for (size_t i = 0; RARELY(!ordinary) && i < n; i++) {
        const censlik_outputs row = {out[0] + i, out[1] + i, out[2] + i,
                                     out[3] + i, out[4] + i, out[5] + i};
        const double own_eta = *from_row(eta, i).data, own_scale = *from_row(log_scale, i).data;
        if (is_count(family) && own_scale == -INFINITY && !isnan(own_eta))
            evaluate_as_poisson(*block, i, 1, eta, out, 0);
        else
            censlik_set_limits(block, i, own_eta, own_scale, &row);
    }

    UNROLLED for (int j = 0; j < OUTPUTS; j++) {
        if (asked[j] && !is_wanted(j, order, scaled))
            memset(asked[j] + offset, 0, n * sizeof(double));
        else if (asked[j] && n != padded)
            copy_rows(asked[j] + offset, spare[j], n);
    }
}

void ISA_NAME(censlik_evaluate)(const censlik_prepared *prepared, size_t first, size_t n,
                                censlik_column eta, censlik_column log_scale,
                                const censlik_outputs *out)
{
    BLOCK_STORAGE(storage);
    for (size_t done = 0, count; done < n; done += count) {
        count = n - done < BLOCK ? n - done : BLOCK;
        censlik_prepared block = *prepared;
        block.data += first + done;
        if (count % LANES != 0) {
            for (size_t j = 0; j < all_columns(prepared); j++)
                contiguous(block.data + j * block.pitch, 1, count, storage + j * BLOCK);
            block = on_storage(prepared, storage);
        }
        evaluate_block(&block, count, eta, log_scale, out, done, NULL);
    }
}

censlik_status ISA_NAME(censlik_evaluate_rows)(const censlik_rows *rows, size_t first, size_t n,
                                               censlik_column eta, censlik_column log_scale,
                                               const censlik_outputs *out, size_t *bad_row)
{
    BLOCK_STORAGE(storage);
    censlik_prepared layout;
    censlik_layout(rows, BLOCK, &layout);
    for (size_t done = 0, count; done < n; done += count) {
        count = n - done < BLOCK ? n - done : BLOCK;
        censlik_prepared block = on_storage(&layout, storage);
        const censlik_status status =
            ISA_NAME(censlik_prepare_block)(rows, first + done, count, &block, true, bad_row);
        if (status != CENSLIK_OK)
            return status;
        const upcoming later = ISA_NAME(censlik_upcoming_rows)(rows, first + done);
        evaluate_block(&block, count, eta, log_scale, out, done, &later);
    }
    return CENSLIK_OK;
}
