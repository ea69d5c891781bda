/* The Poisson, with mean N exp(eta). */
#define FAMILY CENSLIK_POISSON
#include "counts/short.h"

static void prepare(const intervals *rows) { prepare_with_exposure(rows); }

INLINE vec ratio_top(const law *of, vec k) { return (void)k, of->rate; }
INLINE vec ratio_excess(const law *of, vec k) { return -(score_at(of, k) + 1) / (k + 1); }
INLINE vec log_ratio_slope(const law *of, vec k) { return (void)of, -1 / (k + 1); }
INLINE vec score_at(const law *of, vec k) { return k - of->mean; }

INLINE law dense_law(const count_block *block, const uint16_t *rows)
{
    const vec mean = v_gather(block->rate, rows);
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

INLINE void evaluate(const intervals *rows, const parameters *at, double *const out[], int order)
{
    count_block block;
    block.rows = *rows, block.at = *at;
    ROW_MARKS(censored);
    vec anchors[STAGE_VECTORS], xs[STAGE_VECTORS];
    EACH_STAGE(first, n, rows->n) {
        STAGE_LOOP(j, i, first, n) {
            anchors[j] = read_anchors(rows, i, censored);
            xs[j] = v_min(v_load(at->eta + i) - v_load(rows->kept[CENTRE] + i), 750.0);
        }
        STAGE_LOOP(j, i, first, n) {
            prefetch_rows(rows, at, i, true);
            const vec k = anchors[j], peak = v_load(rows->kept[PEAK] + i);
            const growth mean = grow(v_max(k, 1.0), k, xs[j]);
            const jet mass = {
                .l = v_fma(k, xs[j], -mean.excess) + peak, .e = -mean.excess, .ee = -mean.value};
            store_jet(out, i, mass, order, SCALED);
            v_store(block.rate + i, mean.value);
        }
    }
    censored_passes(&block, censored, out, order);
}

DEFINE_KERNEL(censlik_poisson);
