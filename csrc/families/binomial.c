/* The binomial in its log odds; other links go through the chain rule. */
#define FAMILY CENSLIK_BINOMIAL_LOGIT
#include "counts/passes.h"
#include "links.h"

/* The centre is the log odds of the anchor's rarer outcome, whose count is taken as at least 1.
 * The peak is the Poisson's at `few`, plus its peak at `many`, less that at N. */
static void prepare(const intervals *given)
{
    const intervals rows = *given;
    double *const centre = rows.kept[CENTRE];
    BLOCK_ARRAY(fews);
    BLOCK_ARRAY(manys);
    BLOCK_ARRAY(changes); /* the last two of those terms */
    mask large = {0};
    EACH_VECTOR(i, rows.n) {
        const vec trials = v_load(rows.size + i), k = classify_rows(&rows, i, trials);
        v_store(fews + i, v_min(k, trials - k));
        v_store(manys + i, v_max(k, trials - k));
        large |= v_ge(trials, TABLED_COUNTS);
    }
    if (v_any(large)) {
        EACH_VECTOR(i, rows.n) {
            const vec few = v_load(fews + i), many = v_load(manys + i), per_many = 1 / many;
            v_store(centre + i, v_max(few, 1.0) * per_many);
            v_store(changes + i, large_stirling_error(1 / (few + many)) -
                                     large_stirling_error(per_many));
        }
        EACH_VECTOR(i, rows.n) {
            const vec change = v_fma(v_log1p(v_load(centre + i)), 0.5, v_load(changes + i));
            v_store(changes + i, v_keep(v_gt(v_load(fews + i), 0.0), change));
        }
        EACH_VECTOR(i, rows.n)
            v_store(centre + i, v_moderate_log(v_load(centre + i)));
    }
    EACH_VECTOR(i, rows.n) {
        const count_terms few = terms_of_counts(v_load(fews + i));
        const mask small = v_lt(v_load(rows.size + i), TABLED_COUNTS);
        vec change = v_any(large) ? v_load(changes + i) : v_set(0.0);
        if (v_any(small)) {
            const count_terms many = tabled_terms(v_keep(small, v_load(manys + i)));
            const count_terms all = tabled_terms(v_keep(small, v_load(rows.size + i)));
            change = v_select(small, many.peak - all.peak, change);
            v_store(centre + i, v_select(small, few.log - many.log, v_load(centre + i)));
        }
        store_peaks(&rows, i, few.peak + change);
    }
}

INLINE vec ratio_top(const law *of, vec k) { return of->rate * (of->trials - k); }
INLINE vec ratio_excess(const law *of, vec k) { return -(score_at(of, k) / of->q + 1) / (k + 1); }
INLINE vec log_ratio_slope(const law *of, vec k) { return -1 / (of->trials - k) - 1 / (k + 1); }

INLINE vec score_at(const law *of, vec k)
{
    return v_select(v_le(of->p, 0.5), k - of->mean, of->trials * of->q - (of->trials - k));
}

/* The dense pass keeps w and `grown` of two_outcomes. The mean of the rarer outcome is near enough
 * to the variance for its uses. */
INLINE law dense_law(double *const columns[], size_t i)
{
    const vec trials = v_load(columns[TRIALS] + i), k = v_load(columns[LOWER] + i);
    const vec grown = v_load(columns[P] + i), many = v_max(k, trials - k);
    const mask mirrored = v_lt(trials - k, k);
    return (law){.rate = v_select(mirrored, many, grown) / v_select(mirrored, grown, many),
                 .variance = v_min(grown, many) / (1 + v_load(columns[RATE] + i)),
                 .trials = trials};
}

INLINE law general_law(const count_block *block, const uint16_t *rows)
{
    const vec log_odds = v_gather(block->at.eta, rows), trials = v_gather(block->rows.size, rows);
    const vec odds = v_exp(-v_abs(log_odds)), larger = 1 / (1 + odds), smaller = odds * larger;
    const mask likely = v_gt(log_odds, 0.0);
    const vec p = v_select(likely, larger, smaller), q = v_select(likely, smaller, larger);
    return (law){.rate = p,
                 .weight = q,
                 .mean = trials * p,
                 .variance = trials * p * q,
                 .trials = trials,
                 .p = p,
                 .q = q,
                 .natural = log_odds};
}

INLINE jet mass_at(const law *of, vec k, vec rest, vec score, int order)
{
    (void)order;
    const vec n = of->trials;
    const vec fall = deviance(k, of->mean, score, n, v_min(of->natural, 0.0)) +
                     deviance(rest, n * of->q, -score, n, v_min(-of->natural, 0.0));
    return (jet){.l = binomial_peak(k, rest, v_moderate_log(k * rest / n)) - fall,
                 .e = score,
                 .ee = -of->variance};
}

INLINE survey dense_pass(const intervals *rows, const parameters *at, count_block *block,
                         double *const out[], bool carefully, int order)
{
    survey seen = NO_ROWS;
    vec xs[STAGE_VECTORS], anchors[STAGE_VECTORS], per_trials[STAGE_VECTORS];
    EACH_STAGE(first, n, rows->n) {
        STAGE_LOOP(j, i, first, n) {
            prefetch_rows(at, i, 4);
            const vec k = anchors[j] = read_anchors(rows, i, block->censored, &seen);
            const vec trials = v_load(rows->size + i), rest = trials - k;
            xs[j] = less_centre(rows, i, v_negate_if(v_lt(rest, k), v_load(at->eta + i)), &seen);
            per_trials[j] = 1 / v_max(trials, 1.0);
            const two_outcomes start = start_two_outcomes(xs[j], k, rest, per_trials[j], carefully);
            v_store(block->rate + i, start.w); /* which in a low row is the odds */
            v_store(block->p + i, start.grown);
        }
        STAGE_LOOP(j, i, first, n) {
            prefetch_outputs(out, i, order, SCALED);
            const vec rest = v_load(rows->size + i) - anchors[j];
            const two_outcomes both =
                outcomes_of(xs[j], anchors[j], rest, v_load(block->p + i), v_load(block->rate + i));
            const two_outcome_mass mass = finish_two_outcomes(&both, v_log1p(both.w), carefully);
            const jet value = {.l = plus_peak(rows, i, mass.fall),
                               .e = mass.score,
                               .ee = -mass.few_mean * mass.many_mean * per_trials[j]};
            store_jet(out, i, value, order, SCALED);
        }
    }
    return seen;
}

INLINE void evaluate(const intervals *rows, const parameters *at, double *const out[], int order)
{
    link_block link;
    const bool linked = rows->family != CENSLIK_BINOMIAL_LOGIT;
    if (linked) {
        if (rows->family == CENSLIK_BINOMIAL_PROBIT)
            probit_log_odds(at->eta, rows->n, &link, order);
        else
            cloglog_log_odds(at->eta, rows->n, &link, order);
    }
    const parameters logit = {.eta = linked ? link.log_odds : at->eta, .later = at->later};
    evaluate_counts(rows, &logit, out, order);
    if (linked && order > 0)
        apply_chain_rule(&link, rows->n, out, order);
}

DEFINE_KERNEL(censlik_binomial);
