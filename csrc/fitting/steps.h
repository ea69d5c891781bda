/* One problem's part in an iteration of fitting/newton.py: measure the Newton step, say whether
 * the climb is over, and find the point to try next.
 *
 * A small gain does not show a maximum, since the gain also vanishes where a coefficient runs off.
 * There the steps stay long, so a problem has converged only when its step is short too. Steps are
 * measured by how far they move any row's eta (in sigmas, for a continuous family) or log_scale. */
#ifndef CENSLIK_STEPS_H
#define CENSLIK_STEPS_H

#include <math.h>
#include <stdbool.h>

#include "accumulate.h"
#include "algebra.h"

/* Accepted once rounding has ended all progress. A gap is the Newton decrement for each unit of
 * weight. */
#define NOISY_STEP 1e-3
#define NOISY_GAP 1e-6
/* Beside a ridge the pivot is in proportion to the step that remains. From this length, that could
 * pass for a clear peak's, so the pivot must be some times the step. */
#define DOUBTFUL_STEP 1e-5
#define PIVOT_OVER_STEP 10

#define VALUE_ROUNDING 1e-16
#define FADED 1e-8       /* a decrement, in rows of average weight */
#define SCALE_REACH 4    /* log_scale may move a quarter as far as eta */
#define LONGEST_DRIFT 80 /* of log_scale */
#define LEAST_SIGMA 1e-14

enum { CLIMBING, CONVERGED, GIVEN_UP };

/* What all the problems of a climb share. Of `size` coordinates, p are the mean's and the next q
 * the scale's. */
typedef struct {
    size_t p, q, size;
    int bend;
    double short_step;
    bool counts, patient, last;
} climb_rules;

/* A row of _Climb.state. */
typedef struct {
    double rows, sharpness, to_beat; /* given */
    double radius;                   /* the longest step allowed; 0 once no step gains */
    double decrement, move, verdict;
} climb_state;

static inline double larger(double a, double b) { return a > b || isnan(a) ? a : b; }

static inline double longest(const double *step, size_t from, size_t to)
{
    double most = 0;
    for (size_t j = from; j < to; j++)
        most = fmax(most, fabs(step[j]));
    return most;
}

/* The end of a step: straight in theta, or in (beta, 1) / sigma^bend, where log sigma is last. */
static inline void take_step(size_t size, int bend, const double *theta, const double *step,
                             double *end)
{
    const double growth = bend ? -bend * step[size - 1] : 0;
    for (size_t j = 0; j < size; j++)
        end[j] = theta[j] + step[j] / (1 + growth);
    if (bend)
        end[size - 1] = theta[size - 1] - log1p(growth) / bend;
}

static inline bool has_settled(climb_rules rules, const climb_state *state, const double *sums,
                               double previous_decrement)
{
    /* Under a gross misfit, the rounding of the value outweighs any number of rows. */
    const double gap = state->decrement / larger(VALUE_ROUNDING * fabs(sums[VALUE]), sums[WEIGHT]);
    const double short_step = rules.short_step * (rules.patient ? 1e-6 : 1);
    if (state->move < short_step && gap < short_step * short_step / 9)
        return true;
    return state->move < NOISY_STEP && gap < NOISY_GAP &&
           state->decrement >= 0.5 * previous_decrement;
}

/* The first signs that there may be no maximum, or none worth having. */
static inline bool looks_doubtful(climb_rules rules, const climb_state *state, const double *sums,
                                  const double *step, double pivot)
{
    const double row_weight = sums[WEIGHT] / state->rows;
    if (fabs(pivot) <= LEAST_PIVOT)
        return true;
    if (state->decrement < FADED * row_weight && state->move > NOISY_STEP)
        return true;
    /* The decrement is twice the gain of a quadratic, and all the gain of an exponential. */
    if (pivot > 0 && sums[VALUE] + state->decrement + row_weight < state->to_beat)
        return true;
    /* Linear in alpha, and falling: the Poisson is next. */
    return rules.counts && rules.q == 1 && fabs(step[rules.p] + 1) < 0.1 &&
           state->decrement < 0.1 * row_weight;
}

/* Whether rounding has ended a patient climb. */
static inline bool is_exhausted(climb_rules rules, const climb_state *state, const double *sums,
                                const double *theta, const double *start, double pivot)
{
    const double row_weight = sums[WEIGHT] / state->rows;
    const double *information = sums + SCALAR_SUMS + rules.size;
    bool flat = fabs(pivot) <= LEAST_PIVOT;
    for (size_t j = rules.p; j < rules.size; j++) {
        if (fabs(theta[j] - start[j]) > LONGEST_DRIFT)
            return true;
        flat |= fabs(information[j * rules.size + j]) < FADED * FADED * row_weight;
    }
    return flat && state->decrement < FADED * row_weight;
}

static inline bool is_stuck(climb_rules rules, const climb_state *state, const double *theta,
                            double sigma)
{
    double mean = 0;
    for (size_t j = 0; j < rules.p; j++)
        mean += fabs(theta[j]);
    const bool lost_in_rounding = !rules.counts && sigma < LEAST_SIGMA * mean;
    return lost_in_rounding || !(state->decrement < (double)INFINITY) || state->radius == 0;
}

/* Update the state and the heading, cut the step to the radius, and put its end in `next`. Once the
 * climb is over, `next` is the estimate, and the value in `sums` is that at `next`. */
static inline void plan_step(climb_rules rules, climb_state *state, double *sums, double pivot,
                             const double *theta, const double *start, double *step,
                             double *heading, double *next)
{
    const double previous_decrement = state->decrement;
    const double sigma = rules.counts ? 1 : exp(sums[EXTRA] / sums[WEIGHT]);
    const double mean_move = longest(step, 0, rules.p) / sigma;
    const double scale_move = longest(step, rules.p, rules.size);
    const bool definite = pivot > LEAST_PIVOT;
    state->move = larger(mean_move * state->sharpness, scale_move);
    state->decrement = 0;
    for (size_t j = 0; j < rules.size; j++) {
        state->decrement += sums[SCALAR_SUMS + j] * step[j];
        heading[j] = definite ? step[j] : heading[j];
        next[j] = theta[j];
    }

    const bool peaked = state->move < DOUBTFUL_STEP || pivot > PIVOT_OVER_STEP * state->move;
    if (has_settled(rules, state, sums, previous_decrement) && (peaked || !rules.patient))
        state->verdict = definite && peaked ? CONVERGED : GIVEN_UP;
    else if (rules.last || is_stuck(rules, state, theta, sigma))
        state->verdict = GIVEN_UP;
    else if (rules.patient ? is_exhausted(rules, state, sums, theta, start, pivot)
                           : looks_doubtful(rules, state, sums, step, pivot))
        state->verdict = GIVEN_UP;
    if (state->verdict == GIVEN_UP)
        return;

    const double reach = larger(mean_move, SCALE_REACH * scale_move);
    if (state->verdict == CONVERGED) {
        sums[VALUE] += 0.5 * state->decrement;
    } else if (reach > state->radius) {
        for (size_t j = 0; j < rules.size; j++)
            step[j] *= state->radius / reach;
        state->radius *= 4;
    }
    take_step(rules.size, rules.bend, theta, step, next);
}

#endif
