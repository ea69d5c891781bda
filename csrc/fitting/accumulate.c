/* The fused pass. A block of the design is centred, scaled and transposed into the workspace,
 * where it stays in L1 for the linear predictor, the gradient and the Hessian. */
#include "accumulate.h"

#include "../simd/shuffles.h"
#include "products.h"
#include "terms.h"

INLINE void load_scaled(const double *from, ptrdiff_t stride, size_t n, double centre, double gain,
                        double *to)
{
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        if (stride == 1)
            prefetch((uintptr_t)(from + i) + FIT_BLOCK * sizeof(double));
        v_store(to + i, (load_rows(from, stride, i, i + LANES) - centre) * gain);
    }
    if (i < n)
        v_store(to + i, v_keep(v_lt(v_lanes(), (double)(n - i)),
                               (load_rows(from, stride, i, n) - centre) * gain));
}

/* Two neighbouring columns of a design in C order, at half the loads of one at a time. */
INLINE void load_pair(const double *from, ptrdiff_t stride, size_t n, const double *centre,
                      const double *gain, block_column *z)
{
    const vec centres[2] = {v_set(centre[0]), v_set(centre[1])};
    const vec gains[2] = {v_set(gain[0]), v_set(gain[1])};
    for (size_t i = 0; i < n; i += LANES, from += LANES * stride) {
        vec first, second;
#define IN_ROW(lane) from + (lane) * stride
        v_load_pairs((const double *[])EACH_LANE(IN_ROW), &first, &second);
        v_store(z[0] + i, (first - centres[0]) * gains[0]);
        v_store(z[1] + i, (second - centres[1]) * gains[1]);
    }
}

static void load_design(fit_design design, size_t row, size_t n, const double *centre,
                        const double *gain, block_column *z)
{
    const double *from = design.data + (ptrdiff_t)row * design.row_stride;
    size_t j = 0;
    if (design.column_stride == 1 && design.row_stride >= 2 && n % LANES == 0)
        for (; j + 1 < design.columns; j += 2, from += 2)
            load_pair(from, design.row_stride, n, centre + j, gain + j, z + j);
    for (; j < design.columns; j++, from += design.column_stride) {
        if (design.row_stride == 1)
            load_scaled(from, 1, n, centre[j], gain[j], z[j]);
        else
            load_scaled(from, design.row_stride, n, centre[j], gain[j], z[j]);
    }
}

/* The diagonal term goes first: it is a power of two, so what then cancels does so exactly. */
static void change_basis(const double *basis, size_t pitch, size_t columns, size_t n,
                         block_column *z)
{
    for (size_t j = columns; j-- > 0;) {
        for (size_t i = 0; i < n; i += LANES)
            v_store(z[j] + i, v_load(z[j] + i) * basis[j * pitch + j]);
        for (size_t k = 0; k < j; k++)
            if (basis[k * pitch + j] != 0)
                for (size_t i = 0; i < n; i += LANES)
                    v_store(z[j] + i,
                            v_fma(v_load(z[k] + i), basis[k * pitch + j], v_load(z[j] + i)));
    }
}

/* Both designs as they are used, but for a constant scale. */
static void load_designs(const fit_model *model, fit_coordinates coordinates, size_t row, size_t n,
                         block_column *z)
{
    const size_t p = model->mean.columns, q = model->scale.data ? model->scale.columns : 0;
    load_design(model->mean, row, n, coordinates.centre, coordinates.gain, z);
    if (q)
        load_design(model->scale, row, n, coordinates.centre + p, coordinates.gain + p, z + p);
    if (coordinates.basis)
        change_basis(coordinates.basis, coordinates.basis_pitch, p + q, n, z);
}

static void predict(block_column *z, const double *theta, size_t columns, size_t n, double *to)
{
    size_t i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES) {
        vec sum[4] = {{0}};
        for (size_t j = 0; j < columns; j++)
            UNROLLED for (int k = 0; k < 4; k++)
                sum[k] = v_fma(v_load(z[j] + i + k * LANES), theta[j], sum[k]);
        UNROLLED for (int k = 0; k < 4; k++) v_store(to + i + k * LANES, sum[k]);
    }
    for (; i < n; i += LANES) {
        vec sum = {0};
        for (size_t j = 0; j < columns; j++)
            sum = v_fma(v_load(z[j] + i), theta[j], sum);
        v_store(to + i, sum);
    }
}

INLINE vec total(const double *column, size_t n)
{
    vec sum = {0};
    for (size_t i = 0; i < n; i += LANES)
        sum += v_load(column + i);
    return sum;
}

static void fill(double *column, double value)
{
    for (size_t i = 0; i < FIT_PITCH; i += LANES)
        v_store(column + i, v_set(value));
}

INLINE block_column *first_column(double *workspace)
{
    return (block_column *)(((uintptr_t)workspace + 63) & ~(uintptr_t)63);
}

static void store_derivatives(running_totals totals, bool second, double *sums)
{
    const size_t size = totals.pitch;
    double *gradient = sums + SCALAR_SUMS, *information = gradient + size;
    for (size_t j = 0; j < size; j++) {
        gradient[j] = v_sum(totals.data[j]);
        for (size_t k = 0; k <= j && second; k++)
            information[j * size + k] = information[k * size + j] =
                -v_sum(totals.data[(j + 1) * size + k]);
    }
}

void ISA_NAME(censlik_accumulate)(const fit_model *model, sum_kind kind, fit_span span,
                                  fit_coordinates coordinates, const double *theta,
                                  bool repeated, double *workspace, double *sums)
{
    const size_t p = model->mean.columns, q = model->scale.columns, parameters = p + q;
    block_column *z = first_column(workspace);
    block_column *terms = z + parameters;
    double *eta = terms[TERMS], *ones = terms[TERMS + 1], *log_scales = terms[TERMS + 2];
    lookahead ahead;
    const running_totals totals = {(vec *)terms[TERMS + 3], parameters, &ahead};
    vec scalars[SCALAR_SUMS] = {{0}};
    if (kind != SUM_VALUE)
        memset(totals.data, 0, (kind == SUM_GRADIENT ? 1 : parameters + 1) * parameters *
                                   sizeof(vec));
    if (ones[0] != 1) {
        fill(ones, 1);
        if (q && !model->scale.data)
            fill(z[p], 1);
    }
    const double no_scale = -(double)INFINITY;
    const censlik_column log_scale = {model->scale.data ? log_scales
                                      : q               ? theta + p
                                      : has_scale(model->prepared->family) ? &no_scale
                                                                           : NULL,
                                      model->scale.data ? 1 : 0};

    /* Without weights or a model for the scale, WEIGHT and EXTRA are the same in every row. */
    const bool alike = kind <= SUM_GRADIENT && !model->weights.data && !model->scale.data;
    double rows = 0;
    const size_t stride = FIT_BLOCK * (size_t)span.period;
    for (size_t done = 0; done < (size_t)span.count; done += stride) {
        const size_t n = least(FIT_BLOCK, (size_t)span.count - done);
        const size_t first = (size_t)span.row + done, design_row = (size_t)span.design_row + done;
        ahead = rows_ahead(model->mean, design_row, n, stride);
        if (!repeated || span.count > FIT_BLOCK)
            load_designs(model, coordinates, design_row, n, z);
        predict(z, theta, p, n, eta);
        if (model->scale.data)
            predict(z + p, theta + p, q, n, log_scales);
        block_terms(model, kind, first, n, eta, log_scale, !alike, terms);
        if (alike) {
            scalars[VALUE] += total(terms[VALUE], n);
            rows += (double)n;
        } else {
            UNROLLED for (int k = 0; k < SCALAR_SUMS; k++) scalars[k] += total(terms[k], n);
        }
        if (kind == SUM_GRADIENT)
            add_gradient(terms, ones, z, p, q, n, totals);
        else if (kind != SUM_VALUE && p <= NARROW && !model->scale.data)
            add_narrow_products(terms, z, p, q > 0, n, totals);
        else if (kind != SUM_VALUE)
            add_products(terms, ones, z, p, q, n, totals);
    }

    for (int k = 0; k < SCALAR_SUMS; k++)
        sums[k] = v_sum(scalars[k]);
    if (alike)
        sums[WEIGHT] = rows, sums[EXTRA] = q ? rows * theta[p] : 0;
    if (kind != SUM_VALUE)
        store_derivatives(totals, kind != SUM_GRADIENT, sums);
}

/* Stores the mean's terms as a subset weighs them, and returns its information on log_scale. */
INLINE vec weigh_terms(block_column *terms, const double *shares, double constant, bool sharp,
                       size_t n, block_column *weighted)
{
    vec information = {0};
    for (size_t i = 0; i < n; i += LANES) {
        vec weight = v_load(shares + i) + constant;
        if (sharp) {
            const vec base = v_max(weight, 0.0);
            weight = base;
            UNROLLED for (int k = 1; k < SUBSET_POWER; k++) weight *= base;
            weight += SUBSET_FLOOR;
        }
        v_store(weighted[D_ETA] + i, weight * v_load(terms[D_ETA] + i));
        v_store(weighted[ETA_ETA] + i, weight * v_load(terms[ETA_ETA] + i));
        information -= weight * v_load(terms[SCALE_SCALE] + i);
    }
    return information;
}

void ISA_NAME(censlik_accumulate_subsets)(const fit_model *model, fit_span span,
                                          fit_coordinates coordinates, const double *theta,
                                          fit_subsets subsets, double *workspace, double *sums)
{
    const size_t p = model->mean.columns, q = model->scale.columns, each = (p + 1) * p + 1;
    block_column *z = first_column(workspace), *terms = z + p + q;
    double *eta = terms[TERMS], *ones = terms[TERMS + 1], *log_scales = terms[TERMS + 2];
    vec *running = (vec *)terms[TERMS + 3], whole = {0};
    _Alignas(64) block_column weighted[TERMS];
    lookahead ahead;
    memset(running, 0, subsets.count * each * sizeof(vec));
    fill(ones, 1);
    const size_t stride = FIT_BLOCK * (size_t)span.period;
    for (size_t done = 0; done < (size_t)span.count; done += stride) {
        const size_t n = least(FIT_BLOCK, (size_t)span.count - done);
        const size_t design_row = (size_t)span.design_row + done;
        ahead = rows_ahead(model->mean, design_row, n, stride);
        load_designs(model, coordinates, design_row, n, z);
        predict(z, theta, p, n, eta);
        predict(z + p, theta + p, q, n, log_scales);
        block_terms(model, SUM_LIKELIHOOD, (size_t)span.row + done, n, eta,
                    (censlik_column){log_scales, 1}, true, terms);
        whole -= total(terms[SCALE_SCALE], n);
        for (size_t k = 0; k < subsets.count; k++) {
            const double *shares = subsets.shares + k * (q + 1);
            const running_totals totals = {running + k * each + 1, p, &ahead};
            predict(z + p, shares + 1, q, n, eta);
            running[k * each] += weigh_terms(terms, eta, shares[0], subsets.sharp, n, weighted);
            if (p <= NARROW)
                add_narrow_products(weighted, z, p, false, n, totals);
            else
                add_products(weighted, ones, z, p, 0, n, totals);
        }
    }
    for (size_t k = 0; k < subsets.count; k++, sums += SCALAR_SUMS + (p + 1) * p) {
        sums[VALUE] = v_sum(whole), sums[WEIGHT] = 0, sums[EXTRA] = v_sum(running[k * each]);
        store_derivatives((running_totals){running + k * each + 1, p, &ahead}, true, sums);
    }
}

void ISA_NAME(censlik_row_terms)(const fit_model *model, sum_kind kind, size_t first, size_t n,
                                 const double *eta, censlik_column log_scale, double *terms)
{
    block_column block[TERMS] = {{0}}, block_eta = {0};
    for (size_t done = 0; done < n; done += FIT_BLOCK) {
        const size_t count = least(FIT_BLOCK, n - done);
        memcpy(block_eta, eta + done, count * sizeof(double));
        const censlik_column block_scale = {log_scale.data + (ptrdiff_t)done * log_scale.stride,
                                            log_scale.stride};
        block_terms(model, kind, first + done, count, block_eta, block_scale, true, block);
        for (size_t term = 0; term < TERMS; term++)
            memcpy(terms + term * n + done, block[term], count * sizeof(double));
    }
}
