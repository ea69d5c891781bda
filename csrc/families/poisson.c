/* The Poisson, with mean N exp(eta). */
#define FAMILY CENSLIK_POISSON
#include "counts/passes.h"

static void prepare(const intervals *rows) { prepare_with_exposure(rows); }

INLINE vec ratio_top(const law *of, vec k) { return (void)k, of->rate; }
INLINE vec ratio_excess(const law *of, vec k) { return -(score_at(of, k) + 1) / (k + 1); }
INLINE vec log_ratio_slope(const law *of, vec k) { return (void)of, -1 / (k + 1); }
INLINE vec score_at(const law *of, vec k) { return k - of->mean; }

INLINE law dense_law(double *const columns[], size_t i)
{
    const vec mean = v_load(columns[RATE] + i);
    return (law){.rate = mean, .mean = mean, .variance = mean, .trials = v_set(INFINITY)};
}

INLINE law general_law(const count_block *block, const uint16_t *rows)
{
    const vec eta = v_gather(block->at.eta, rows);
    const vec exposure = block->rows.size ? v_gather(block->rows.size, rows) : v_set(1.0);
    const vec mean = exposure * v_exp(eta);
    return (law){.rate = v_min(mean, 1.0),
                 .weight = 1 / v_max(mean, 1.0),
                 .mean = mean,
                 .variance = mean,
                 .trials = v_set(INFINITY),
                 .natural = eta,
                 .exposure = exposure};
}

INLINE jet mass_at(const law *of, vec k, vec rest, vec score, int order)
{
    (void)rest, (void)order;
    const vec fall = deviance(k, of->mean, score, of->exposure, of->natural);
    return (jet){.l = poisson_peak(k, v_moderate_log(k)) - fall, .e = score, .ee = -of->mean};
}

INLINE survey dense_pass(const intervals *rows, const parameters *at, count_block *block,
                         double *const out[], bool carefully, int order)
{
    survey seen = NO_ROWS;
    EACH_VECTOR(i, rows->n) {
        prefetch_rows(at, i, 3);
        const vec k = read_anchors(rows, i, block->censored, &seen);
        vec x = less_centre(rows, i, v_load(at->eta + i), &seen);
        if (carefully)
            x = v_min(x, 750.0);
        const growth mean = grow(v_max(k, 1.0), k, x, carefully);
        const jet mass = {.l = plus_peak(rows, i, v_fma(k, x, -mean.excess)),
                          .e = -mean.excess,
                          .ee = -mean.value};
        prefetch_outputs(out, i, order, SCALED);
        store_jet(out, i, mass, order, SCALED);
        v_store(block->rate + i, mean.value);
    }
    return seen;
}

INLINE void evaluate(const intervals *rows, const parameters *at, double *const out[], int order)
{
    evaluate_counts(rows, at, out, order);
}

DEFINE_KERNEL(censlik_poisson);
