/* Each row's part in the sums of accumulate.h, for one block of rows. */
#ifndef CENSLIK_TERMS_H
#define CENSLIK_TERMS_H

#include <math.h>

#include "../layout.h"
#include "../simd/elementary.h"
#include "blocks.h"

INLINE vec load_column(censlik_column column, size_t first, size_t i, size_t n)
{
    return load_rows(column.data + (ptrdiff_t)first * column.stride, column.stride, i, n);
}

INLINE vec load_weights(const fit_model *model, size_t first, size_t i, size_t n)
{
    if (model->weights.data)
        return load_column(model->weights, first, i, n);
    return v_keep(v_lt(v_lanes(), (double)(n - i)), 1.0);
}

/* A row is open on a side if its likelihood never falls as eta runs off that way: that is, if
 * it reaches the end of the support or of its truncation window. */
typedef struct {
    vec lower, upper, size, weight;
    mask open_below, open_above, informative;
} row_shape;

INLINE row_shape load_shape(const fit_model *model, size_t first, size_t i, size_t n)
{
    const censlik_prepared *prepared = model->prepared;
    const double *columns = prepared->data + first;
    row_shape row;
    row.lower = load_rows(columns, 1, i, n);
    row.upper = load_rows(columns + prepared->pitch, 1, i, n);
    row.size = prepared->sized ? load_rows(columns + 2 * prepared->pitch, 1, i, n) : v_set(1.0);
    row.weight = load_weights(model, first, i, n);
    vec bottom = v_set(is_count(prepared->family) ? 0.0 : -(double)INFINITY);
    vec top = is_binomial(prepared->family) ? row.size : v_set((double)INFINITY);
    if (prepared->truncated) {
        const double *window = columns + interval_columns(prepared) * prepared->pitch;
        bottom = load_rows(window, 1, i, n);
        top = load_rows(window + prepared->pitch, 1, i, n);
    }
    row.open_below = v_le(row.lower, bottom);
    row.open_above = v_ge(row.upper, top);
    row.informative = v_gt(row.weight, 0.0) & ~(row.open_below & row.open_above);
    return row;
}

/* The link of successes / (successes + failures), roughly. */
INLINE vec rough_link(int family, vec successes, vec failures)
{
    if (family == CENSLIK_BINOMIAL_LOGIT)
        return v_log(successes / failures);
    if (family == CENSLIK_BINOMIAL_CLOGLOG)
        return v_log(v_log1p(successes / failures));
    /* Polya's approximation to the normal distribution function, inverted. */
    const vec total = successes + failures;
    const vec square = -1.5707963267948966 * v_log(4 * successes * failures / (total * total));
    return v_negate_if(v_lt(successes, failures), v_sqrt(v_max(square, 0.0)));
}

/* A bound this far out, such as 1e30 or DBL_MAX, stands in for infinity: no guess to start from. */
#define STAND_IN 1e29

static void start_terms(const fit_model *model, size_t first, size_t n, const double *eta,
                        block_column *terms)
{
    const int family = model->prepared->family;
    for (size_t i = 0; i < n; i += LANES) {
        row_shape row = load_shape(model, first, i, n);
        const vec observed = v_keep(row.informative, row.weight);
        row.open_below |= v_le(row.lower, -STAND_IN) & v_gt(row.upper, -STAND_IN);
        row.open_above |= v_ge(row.upper, STAND_IN) & v_lt(row.lower, STAND_IN);
        row.informative &= ~(row.open_below & row.open_above);
        /* A value is likelier to be near a censoring limit than near the end of the support. */
        const vec near_upper = is_count(family) ? 0.5 * (row.lower + row.upper) : row.upper;
        const vec lower = v_select(row.open_below, near_upper, row.lower);
        const vec upper = v_select(row.open_above, row.lower, row.upper);
        vec guess = 0.5 * (lower + upper), precision = row.size, edge = row.size;
        if (is_count(family)) {
            /* The variance of a log count or log odds, plus that of where in its range it is. */
            const vec count = guess + 0.5, width = upper - lower;
            vec information = count;
            edge = upper;
            if (is_binomial(family)) {
                const vec failures = row.size + 1 - count;
                information = v_min(count, failures);
                edge = v_min(upper, row.size - lower);
                guess = rough_link(family, count, failures);
            } else {
                guess = v_log(count / row.size);
            }
            const vec square = information * information;
            const double dispersion = family == CENSLIK_NEGATIVE_BINOMIAL ? 0.5 : 0.0;
            precision = square / (information + width * width * (1.0 / 12) + dispersion * square);
        }
        const vec sharpness = v_keep(row.informative & v_lt(row.lower, row.upper), edge * edge);
        const vec weight = v_keep(row.informative, row.weight * precision);
        const vec residual = v_keep(row.informative, guess - v_load(eta + i));
        v_store(terms[VALUE] + i, weight * residual * residual);
        v_store(terms[WEIGHT] + i, observed);
        v_store(terms[EXTRA] + i, sharpness * sharpness);
        v_store(terms[D_ETA] + i, weight * residual);
        v_store(terms[D_SCALE] + i, weight);
        v_store(terms[ETA_ETA] + i, -weight);
        v_store(terms[ETA_SCALE] + i, v_set(0.0));
        v_store(terms[SCALE_SCALE] + i, -weight);
    }
}

static void shape_terms(const fit_model *model, sum_kind kind, size_t first, size_t n,
                        const double *eta, block_column *terms)
{
    for (size_t i = 0; i < n; i += LANES) {
        const row_shape row = load_shape(model, first, i, n);
        const vec used = v_keep(row.informative, 1.0), move = v_load(eta + i);
        const vec side = used * (v_keep(row.open_above, 1.0) - v_keep(row.open_below, 1.0));
        const vec closed = used - v_abs(side);
        v_store(terms[VALUE] + i, closed * v_abs(move) + v_max(-side * move, 0.0));
        v_store(terms[WEIGHT] + i, used);
        v_store(terms[EXTRA] + i, v_max(side * move, 0.0));
        v_store(terms[D_ETA] + i, side);
        v_store(terms[D_SCALE] + i, v_set(0.0));
        v_store(terms[ETA_ETA] + i, kind == SUM_GRAM ? -used : -closed);
        v_store(terms[ETA_SCALE] + i, v_set(0.0));
        v_store(terms[SCALE_SCALE] + i, -used);
    }
}

static void likelihood_terms(const fit_model *model, sum_kind kind, size_t first, size_t n,
                             const double *eta, censlik_column log_scale, bool all,
                             block_column *terms)
{
    const bool scaled = model->scale.columns > 0;
    const bool slopes = kind != SUM_VALUE, curvature = kind == SUM_LIKELIHOOD;
    const censlik_outputs out = {
        .loglik = terms[VALUE],
        .d_eta = slopes ? terms[D_ETA] : NULL,
        .d_eta_eta = curvature ? terms[ETA_ETA] : NULL,
        .d_scale = slopes && scaled ? terms[D_SCALE] : NULL,
        .d_eta_scale = curvature && scaled ? terms[ETA_SCALE] : NULL,
        .d_scale_scale = curvature && scaled ? terms[SCALE_SCALE] : NULL,
    };
    const censlik_column etas = {eta, 1};
    /* A whole last vector is quicker than a part, so it takes in any rows that follow. */
    const size_t whole = (n + LANES - 1) / LANES * LANES;
    const size_t count = !log_scale.stride && first + whole <= model->rows ? whole : n;
    ISA_NAME(censlik_evaluate)(model->prepared, first, count, etas, log_scale, &out);
    for (size_t i = all ? 0 : n - n % LANES; i < n; i += LANES) {
        const vec weight = load_weights(model, first, i, n);
        v_store(terms[WEIGHT] + i, weight);
        v_store(terms[EXTRA] + i, scaled ? weight * load_column(log_scale, 0, i, n) : v_set(0.0));
    }
    const bool both = slopes && scaled;
    const bool wanted[TERMS] = {[VALUE] = true,   [D_ETA] = slopes,   [ETA_ETA] = curvature,
                                [D_SCALE] = both, [ETA_SCALE] = both && curvature,
                                [SCALE_SCALE] = both && curvature};
    /* A row of no weight, like one past the end, counts for nothing even if it is infinite. */
    for (size_t i = model->weights.data ? 0 : n - n % LANES; i < n; i += LANES) {
        const vec weight = v_load(terms[WEIGHT] + i);
        const mask used = v_gt(weight, 0.0);
        UNROLLED for (int term = 0; term < TERMS; term++)
            if (wanted[term])
                v_store(terms[term] + i, v_keep(used, weight * v_load(terms[term] + i)));
    }
}

/* A climb to a supremum leaves the rows that run off within 1e-8 of a log-likelihood of 0. */
#define SATURATED 1e-5

static void unsaturated_terms(const fit_model *model, size_t first, size_t n, const double *eta,
                              censlik_column log_scale, block_column *terms)
{
    likelihood_terms(model, SUM_VALUE, first, n, eta, log_scale, true, terms);
    for (size_t i = 0; i < n; i += LANES) {
        const row_shape row = load_shape(model, first, i, n);
        const mask saturated = (row.open_below | row.open_above) &
                               v_gt(v_load(terms[VALUE] + i), -SATURATED * row.weight);
        const vec used = v_keep(row.informative & ~saturated, 1.0);
        UNROLLED for (int term = D_ETA; term < TERMS; term++)
            v_store(terms[term] + i, term == ETA_ETA || term == SCALE_SCALE ? -used : v_set(0.0));
    }
}

/* Adds the offset to eta. eta and the terms run on to a whole vector, where the terms are 0.
 * Terms that do not apply are left as they were, as are a likelihood's WEIGHT and EXTRA unless
 * `all` are wanted. */
static void block_terms(const fit_model *model, sum_kind kind, size_t first, size_t n, double *eta,
                        censlik_column log_scale, bool all, block_column *terms)
{
    if (kind == SUM_GRAM || kind == SUM_DIRECTION) {
        shape_terms(model, kind, first, n, eta, terms);
        return;
    }
    if (model->offset.data)
        for (size_t i = 0; i < n; i += LANES)
            v_store(eta + i, v_load(eta + i) + load_column(model->offset, first, i, n));
    if (kind == SUM_START)
        start_terms(model, first, n, eta, terms);
    else if (kind == SUM_UNSATURATED)
        unsaturated_terms(model, first, n, eta, log_scale, terms);
    else
        likelihood_terms(model, kind, first, n, eta, log_scale, all, terms);
}

#endif
