/* The probit and cloglog links, as maps from eta to the log odds that the binomial kernel takes. */
#ifndef CENSLIK_LINKS_H
#define CENSLIK_LINKS_H

#include "../special/hazard.h"
#include "kernel.h"

/* The log odds, and their first two derivatives in eta. */
typedef struct {
    BLOCK_ARRAY(log_odds);
    BLOCK_ARRAY(slope);
    BLOCK_ARRAY(bend);
} link_block;

INLINE void probit_log_odds(const double *eta, size_t n, link_block *link, int order)
{
    BLOCK_ARRAY(excesses);
    BLOCK_ARRAY(densities);
    EACH_VECTOR(i, n) {
        prefetch_at(ahead_of(eta + i));
        v_store(excesses + i, hazard_excess(v_abs(v_load(eta + i))));
    }
    EACH_VECTOR(i, n) {
        const vec z = v_min(v_abs(v_load(eta + i)), 37.0);
        v_store(densities + i, v_moderate_exp(-0.5 * z * z) * (1 / SQRT_TWO_PI));
    }
    EACH_VECTOR(i, n) {
        const vec excess = v_load(excesses + i), density = v_load(densities + i);
        const vec hazard = v_min(v_abs(v_load(eta + i)), 1e154) + excess;
        /* With the smaller probability T = density / hazard, this is (1 - T) hazard. */
        const vec larger = hazard - density, per_share = hazard / larger,
                  slope = hazard * per_share;
        v_store(link->log_odds + i, larger * SQRT_TWO_PI);
        v_store(link->slope + i, slope);
        if (order > 1)
            v_store(link->bend + i, v_negate_if(v_lt(v_load(eta + i), 0.0),
                                                slope * v_fma(-density, per_share, excess)));
    }
    EACH_VECTOR(i, n) {
        const vec signed_z = v_load(eta + i), z = v_min(v_abs(signed_z), 1e154);
        const vec size = v_fma(0.5 * z, z, v_moderate_log(v_load(link->log_odds + i)));
        v_store(link->log_odds + i, v_negate_if(v_lt(signed_z, 0.0), size));
    }
}

INLINE void cloglog_log_odds(const double *eta, size_t n, link_block *link, int order)
{
    BLOCK_ARRAY(rates);
    EACH_VECTOR(i, n) {
        prefetch_at(ahead_of(eta + i));
        v_store(rates + i, v_min(v_exp(v_load(eta + i)), DBL_MAX));
    }
    EACH_VECTOR(i, n) {
        const vec rate = v_load(rates + i), positive = v_max(rate, 1e-300);
        const exp_parts q = v_moderate_exp_parts(-v_min(positive, 700.0));
        const vec slope = positive / -parts_minus_one(q);
        v_store(link->slope + i, slope);
        if (order > 1) { /* 1 - slope q cancels for a small rate, where its series takes over */
            const vec series = rate * v_fma(rate, v_fma(rate * rate, 1.0 / 720, -1.0 / 12), 0.5);
            const vec direct = v_fma(-v_min(slope, 700.0), v_fma(q.power, q.rest, q.power), 1.0);
            v_store(link->bend + i, slope * v_select(v_lt(rate, 0.01), series, direct));
        }
    }
    EACH_VECTOR(i, n) {
        const vec log_p = v_min(v_load(eta + i), 710.0) - v_moderate_log(v_load(link->slope + i));
        v_store(link->log_odds + i, v_load(rates + i) + log_p);
    }
}

/* From derivatives in the log odds to those in eta. */
INLINE void apply_chain_rule(const link_block *link, size_t n, double *const out[], int order)
{
    EACH_VECTOR(i, n) {
        const vec score = v_load(out[D_ETA] + i), slope = v_load(link->slope + i);
        v_store(out[D_ETA] + i, slope * score);
        if (order > 1) {
            const vec scaled = slope * v_load(out[D_ETA_ETA] + i);
            v_store(out[D_ETA_ETA] + i, v_fma(slope, scaled, v_load(link->bend + i) * score));
        }
    }
}

#endif
