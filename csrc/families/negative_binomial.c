/* The negative binomial, with mean mu = N exp(eta) and variance mu + alpha mu^2.
 *
 * With r = 1 / alpha, p = 1 / (1 + alpha mu) and q = 1 - p, its mass is r / (k + r) times that of
 * k outcomes of chance q among k + r. Written so, it tends smoothly to the Poisson's. */
#define FAMILY CENSLIK_NEGATIVE_BINOMIAL
#include "counts/passes.h"

static void prepare(const intervals *rows) { prepare_with_exposure(rows); }

INLINE vec ratio_top(const law *of, vec k) { return v_fma(of->q, k, of->rate); }
INLINE vec ratio_excess(const law *of, vec k) { return -(score_at(of, k) + 1) / (k + 1); }

INLINE vec log_ratio_slope(const law *of, vec k)
{
    return (1 - of->scale.r) / (of->scale.r + k) / (k + 1);
}

/* (k - mu) p, even when mu overflows. The rate is r q = mu p. */
INLINE vec score_at(const law *of, vec k)
{
    return v_select(v_lt(of->mean, 1e100), (k - of->mean) * of->p, v_fma(k, of->p, -of->rate));
}

/* Below 1, Stirling's error steps up by its recurrence. */
INLINE dispersion dispersion_at(vec log_alpha, int order)
{
    const vec alpha = v_moderate_exp(log_alpha), r = 1 / alpha;
    const mask small = v_lt(r, 1.0);
    const vec z = r + v_keep(small, 1.0);
    dispersion scale = {r, alpha, stirling_error(z), order > 0 ? stirling_slope(z) : r,
                        order > 1 ? stirling_bend(z) : r};
    if (v_any(small)) {
        const vec step = v_log1p(alpha), share = r / z;
        scale.error += v_keep(small, v_fma(r + 0.5, step, -1.0));
        scale.slope =
            v_select(small, share * (scale.slope + 0.5) + v_fma(-r, step, 0.5), scale.slope);
        scale.bend =
            v_select(small, share * share * (scale.bend + 0.5) + (0.5 - share), scale.bend);
    }
    return scale;
}

/* How far the peak at k lies above the Poisson's, given log(1 + k alpha). */
INLINE vec peak_change(const dispersion *scale, vec k, vec log_spread)
{
    const vec errors = stirling_error(k + scale->r) - scale->error;
    return v_keep(v_gt(k, 0.0), v_fma(log_spread, -0.5, errors));
}

/* The second derivative in eta and those in log alpha. Differences of digammas would cancel as
 * alpha vanishes; here their leading terms are already merged into `r_deviance`, the deviance of r
 * from its mean (k + r) p. */
INLINE jet with_scale(const law *of, vec k, vec per_total, vec loglik, vec score, vec r_deviance)
{
    const dispersion *const scale = &of->scale;
    const vec total = k + scale->r;
    const vec k_share = k * per_total, r_share = scale->r * per_total;
    const mask positive = v_gt(k, 0.0);
    const vec first = v_fma(k_share, 0.5, v_fma(-r_share, stirling_slope(total), scale->slope));
    const vec second = v_fma(0.5 * k_share, 1 + r_share,
                             v_fma(-r_share * r_share, stirling_bend(total), scale->bend));
    jet mass = {
        loglik,         score, -ratio_top(of, k) * of->p, r_deviance - v_keep(positive, first),
        -score * of->q, {0}};
    mass.ss = v_fma(score * per_total, score, -v_keep(positive, second)) - mass.s;

    /* At k = 1 the terms above cancel to a multiple of q. Step up from k = 0 instead. */
    const mask faint = v_eq(k, 1.0) & v_lt(of->q, 1e-3 * v_min(scale->alpha, 1.0));
    if (v_any(faint)) {
        const vec q = of->q, square = of->rate * q;
        const vec at_zero = square * v_fma(q, v_fma(q, v_fma(q, 0.2, 0.25), 1.0 / 3), 0.5);
        mass.s = v_select(faint, at_zero - q, mass.s);
        mass.ss = v_select(faint, square - at_zero - of->p * q, mass.ss);
    }
    return mass;
}

INLINE law dense_law(double *const columns[], size_t i)
{
    const vec rate = v_load(columns[RATE] + i), p = v_load(columns[P] + i), per_p = 1 / p;
    return (law){.rate = rate,
                 .mean = rate * per_p,
                 .variance = rate * per_p * per_p,
                 .trials = v_set(INFINITY),
                 .p = p,
                 .q = v_load(columns[Q] + i)};
}

INLINE law general_law(const count_block *block, const uint16_t *rows)
{
    const parameters at = block->at;
    const vec log_alpha = at.one_scale ? v_load(at.log_scale) : v_gather(at.log_scale, rows);
    const vec exposure = block->rows.size ? v_gather(block->rows.size, rows) : v_set(1.0);
    const vec given = v_gather(at.eta, rows), shift = log_alpha + v_log(exposure);
    const vec eta = v_min(given, 600 - shift);
    law of = {.weight = v_set(1.0),
              .mean = exposure * v_exp(eta),
              .trials = v_set(INFINITY),
              .natural = eta + shift,
              .beyond = given - eta,
              .scale = dispersion_at(log_alpha, 2)};
    const vec odds = of.mean * of.scale.alpha;
    const mask huge = v_gt(odds, 1e200);
    of.p = v_select(huge, v_exp(-of.natural), 1 / (1 + odds));
    of.q = v_select(huge, 1.0, odds * of.p);
    of.rate = v_select(huge, of.scale.r, of.mean * of.p);
    of.variance = of.mean * (1 + odds);
    return of;
}

INLINE jet mass_at(const law *of, vec k, vec rest, vec score, int order)
{
    (void)rest;
    const vec r = of->scale.r, total = k + r;
    const vec r_deviance = deviance(r, total * of->p, -score, total, v_min(-of->natural, 0.0));
    const vec fall =
        deviance(k, ratio_top(of, k), score, total, v_min(of->natural, 0.0)) + r_deviance;
    const vec peak = poisson_peak(k, v_moderate_log(k)) +
                     peak_change(&of->scale, k, v_log1p(k * of->scale.alpha));
    jet mass = with_scale(of, k, 1 / total, peak - fall, score, r_deviance);
    if (order < 2)
        mass.ss = v_set(0.0);
    if (order < 1)
        mass.s = v_set(0.0);
    return mass;
}

/* r (d - log(1 + d)), where 1 + d = (k + r) p / r, from the log that the mass has taken. */
INLINE vec r_deviance_of(const two_outcomes *at, log_parts total, const two_outcome_mass *mass,
                         vec r)
{
    const vec logged = log_value(total) + mass->beyond - v_keep(at->mirrored, at->x);
    const vec small = v_fma(r, total.bend, -at->w * mass->score);
    return v_select(v_eq(total.exponent, 0.0) & ~at->mirrored, small,
                    v_fma(r, logged, mass->score));
}

INLINE survey dense_pass(const intervals *rows, const parameters *at, count_block *block,
                         double *const out[], bool carefully, int order)
{
    survey seen = NO_ROWS;
    const dispersion common = dispersion_at(v_load(at->log_scale), order);
    dispersion own[STAGE_VECTORS];
    two_outcomes stage[STAGE_VECTORS];
    vec anchors[STAGE_VECTORS], per_totals[STAGE_VECTORS], r_deviances[STAGE_VECTORS];
    vec log_spreads[STAGE_VECTORS];
#define SCALE_AT(j) (at->one_scale ? &common : &own[j])

    EACH_STAGE(first, n, rows->n) {
        if (!at->one_scale)
            STAGE_LOOP(j, i, first, n)
                own[j] = dispersion_at(v_load(at->log_scale + i), order);
        STAGE_LOOP(j, i, first, n) {
            const vec k = anchors[j] = read_anchors(rows, i, block->censored, &seen);
            const vec r = SCALE_AT(j)->r, x = less_centre(rows, i, v_load(at->eta + i), &seen);
            per_totals[j] = 1 / (k + r);
            stage[j] =
                start_two_outcomes(v_negate_if(v_lt(r, k), x), k, r, per_totals[j], carefully);
        }
        STAGE_LOOP(j, i, first, n) {
            prefetch_rows(at, i, 3);
            log_spreads[j] = v_log1p(anchors[j] * SCALE_AT(j)->alpha);
        }
        STAGE_LOOP(j, i, first, n) {
            prefetch_outputs(out, i, order, SCALED);
            const vec change = peak_change(SCALE_AT(j), anchors[j], log_spreads[j]);
            v_store(out[LOGLIK] + i, plus_peak(rows, i, change));
        }
        STAGE_LOOP(j, i, first, n) {
            const log_parts total = v_log1p_parts(stage[j].w);
            const two_outcome_mass mass =
                finish_two_outcomes(&stage[j], log_value(total), carefully);
            const vec r = SCALE_AT(j)->r, per_total = per_totals[j];
            const vec k_mean = v_select(stage[j].mirrored, mass.many_mean, mass.few_mean);
            const vec r_mean = v_select(stage[j].mirrored, mass.few_mean, mass.many_mean);
            v_store(block->p + i, r_mean * per_total);
            v_store(block->q + i, k_mean * per_total);
            v_store(block->rate + i, k_mean * (r * per_total));
            v_store(out[LOGLIK] + i, v_load(out[LOGLIK] + i) + mass.fall);
            if (order > 0) {
                v_store(out[D_ETA] + i, mass.score);
                r_deviances[j] = r_deviance_of(&stage[j], total, &mass, r);
            }
        }
        if (order == 0)
            continue;
        STAGE_LOOP(j, i, first, n) {
            const law of = {.rate = v_load(block->rate + i),
                            .p = v_load(block->p + i),
                            .q = v_load(block->q + i),
                            .scale = *SCALE_AT(j)};
            const jet mass = with_scale(&of, anchors[j], per_totals[j], v_load(out[LOGLIK] + i),
                                        v_load(out[D_ETA] + i), r_deviances[j]);
            store_jet(out, i, mass, order, SCALED);
        }
    }
    return seen;
}

INLINE void evaluate(const intervals *rows, const parameters *at, double *const out[], int order)
{
    evaluate_counts(rows, at, out, order);
}

DEFINE_KERNEL(censlik_negative_binomial);
