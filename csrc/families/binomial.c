/* The binomial in its log odds; other links go through the chain rule. */
#define FAMILY CENSLIK_BINOMIAL_LOGIT
#include "counts/short.h"
#include "links.h"

/* The centre is the log odds of the anchor's rarer outcome, whose count is taken as at least 1. */
static void prepare(const intervals *rows)
{
    const size_t n = rows->n;
    double *const centre = rows->kept[CENTRE], *const peak = rows->kept[PEAK];
    BLOCK_ARRAY(fews);
    BLOCK_ARRAY(manys);
    EACH_VECTOR(i, n) {
        const vec trials = v_load(rows->size + i);
        const vec k = anchor_of(v_load(rows->lower + i), v_load(rows->upper + i), trials);
        const vec few = v_min(k, trials - k), many = trials - few;
        v_store(fews + i, few);
        v_store(manys + i, many);
        v_store(centre + i, v_max(few, 1.0) / v_max(many, 1.0));
        v_store(peak + i, few * many / trials);
    }
    EACH_VECTOR(i, n)
        v_store(centre + i, v_moderate_log(v_load(centre + i)));
    EACH_VECTOR(i, n)
        v_store(peak + i, v_moderate_log(v_load(peak + i)));
    EACH_VECTOR(i, n)
        v_store(peak + i, binomial_peak(v_load(fews + i), v_load(manys + i), v_load(peak + i)));
}

INLINE vec ratio_top(const law *of, vec k) { return of->rate * (of->trials - k); }
INLINE vec ratio_excess(const law *of, vec k) { return -(score_at(of, k) / of->q + 1) / (k + 1); }
INLINE vec log_ratio_slope(const law *of, vec k) { return -1 / (of->trials - k) - 1 / (k + 1); }

INLINE vec score_at(const law *of, vec k)
{
    return v_select(v_le(of->p, 0.5), k - of->mean, of->trials * of->q - (of->trials - k));
}

/* The dense pass keeps N p and N q. The smaller is near enough to the variance for its uses. */
INLINE law dense_law(const count_block *block, const uint16_t *rows)
{
    const vec successes = v_gather(block->p, rows), failures = v_gather(block->q, rows);
    return (law){.rate = successes / failures,
                 .mean = successes,
                 .variance = v_min(successes, failures),
                 .trials = v_gather(block->rows.size, rows)};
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

INLINE void evaluate_logit(count_block *block, double *const out[], int order)
{
    const intervals rows = block->rows;
    const parameters at = block->at;
    ROW_MARKS(censored);
    two_outcomes stage[STAGE_VECTORS];
    EACH_STAGE(first, n, rows.n) {
        STAGE_LOOP(j, i, first, n) {
            const vec k = read_anchors(&rows, i, censored);
            const vec trials = v_load(rows.size + i), rest = trials - k;
            const vec x =
                v_negate_if(v_lt(rest, k), v_load(at.eta + i)) - v_load(rows.kept[CENTRE] + i);
            start_two_outcomes(&stage[j], x, k, rest, v_min(trials, 1.0), 1 / v_max(trials, 1.0));
        }
        take_exps_and_logs(stage, &rows, &at, first, n);
        STAGE_LOOP(j, i, first, n) {
            const two_outcome_mass mass = finish_two_outcomes(&stage[j]);
            const jet value = {.l = v_load(rows.kept[PEAK] + i) + mass.fall,
                               .e = mass.score,
                               .ee = -mass.k_mean * mass.other_mean * stage[j].per_total};
            store_jet(out, i, value, order, SCALED);
            v_store(block->p + i, mass.k_mean);
            v_store(block->q + i, mass.other_mean);
        }
    }
    censored_passes(block, censored, out, order);
}

INLINE void evaluate(const intervals *rows, const parameters *at, double *const out[], int order)
{
    count_block block;
    block.rows = *rows, block.at = *at;
    link_block link;
    const bool linked = rows->family != CENSLIK_BINOMIAL_LOGIT;
    if (linked) {
        if (rows->family == CENSLIK_BINOMIAL_PROBIT)
            probit_log_odds(at->eta, rows->n, &link, order);
        else
            cloglog_log_odds(at->eta, rows->n, &link, order);
        block.at.eta = link.log_odds;
    }
    evaluate_logit(&block, out, order);
    if (linked && order > 0)
        apply_chain_rule(&link, rows->n, out, order);
}

DEFINE_KERNEL(censlik_binomial);
