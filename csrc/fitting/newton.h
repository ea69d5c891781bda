/* The optimiser: a safeguarded Newton method for one problem. It calls no objective: it leaves a
 * point in `trial`, and is given the sums there, so one caller can evaluate a whole batch at once.
 *
 * A small gain does not show a maximum, since the gain also vanishes where a coefficient runs off.
 * There the steps stay long, so a problem has converged only when its step is short too. Steps are
 * measured by how far they move any row's eta (in sigmas, for a continuous family) or log_scale. */
#ifndef CENSLIK_NEWTON_H
#define CENSLIK_NEWTON_H

#include <math.h>
#include <stdbool.h>
#include <string.h>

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
#define FIRST_RADIUS 10
#define QUADRATIC_STEP 1e-2 /* needs no line search, whose values may be all rounding by then */
#define MOST_SHRINK 0.9     /* of 1 / sigma^bend, in one step */
#define SHORTEST 2e-13      /* of the Newton step, in a line search */
#define LONGEST 16
#define STRONG_DAMPING 1e-6

enum { CLIMBING, CONVERGED, GIVEN_UP };

/* How a Newton step is to differ from the plain one. */
typedef struct {
    int bend;       /* taken in (beta, 1) / sigma^bend, and scaled to match one in theta */
    double damping; /* added to the mean's diagonal, as a share of its greatest */
    bool sigma_held;
} step_request;

/* What all the problems of a climb share. Of `size` coordinates, p are the mean's and the next q
 * the scale's. The sums are `width` long, and end with the last entry of the information's
 * diagonal, whose entries are `diagonal_stride` apart. */
typedef struct {
    size_t p, q, size, constraints, width, diagonal_stride;
    int bend;
    double short_step, damping;
    bool counts, patient;
    /* For matrices too large to solve here, or NULL. Fills the step, and returns the pivot. */
    double (*solve_wide)(void *context, size_t problem, step_request, double *step);
    void *context;
    double *workspace;
} climb_rules;

#define CLIMB_WORKSPACE(size) (2 * (size) * ((size) + 3))

typedef struct {
    double rows, sharpness, to_beat; /* given; the rest start at 0 */
    double pivot, decrement, move;
    double radius; /* the longest step allowed; 0 once no step gains */
    double length; /* of the step on trial, as a multiple of Newton's */
    int verdict, iterations;
    bool damped;
} climb_state;

/* `trial` is `base` plus a multiple of `step`. `theta` is the best point yet, with its `sums`.
 * `heading` is the last step from a positive definite information. The rows of `held` are
 * orthonormal, and steps are at right angles to them. */
typedef struct {
    size_t problem;
    climb_state *state;
    double *trial, *theta, *heading, *start, *base, *step, *sums;
    const double *held;
} climb;

static inline double larger(double a, double b) { return a > b || isnan(a) ? a : b; }

static inline double longest(const double *step, size_t from, size_t to)
{
    double most = 0;
    for (size_t j = from; j < to; j++)
        most = fabs(step[j]) > most ? fabs(step[j]) : most;
    return most;
}

/* The information as the request and the constraints change it, in both triangles. */
static inline void adjust(const climb_rules *rules, const climb *c, step_request request,
                          double *matrix, double *right)
{
    const size_t n = rules->size, last = n - 1;
    memcpy(right, c->sums + SCALAR_SUMS, n * sizeof(double));
    memcpy(matrix, c->sums + SCALAR_SUMS + n, n * n * sizeof(double));
    if (request.damping > 0) {
        double greatest = 0;
        for (size_t j = 0; j < rules->p; j++)
            greatest = larger(greatest, fabs(matrix[j * n + j]));
        for (size_t j = 0; j < rules->p; j++)
            matrix[j * n + j] += request.damping * greatest;
    }
    if (request.bend || request.sigma_held)
        for (size_t j = 0; j < n; j++)
            matrix[j * n + last] = matrix[last * n + j] =
                request.sigma_held ? j == last : matrix[last * n + j] - request.bend * right[j];
    if (request.sigma_held)
        right[last] = 0;
    for (size_t k = 0; k < rules->constraints; k++)
        censlik_hold(n, c->held + k * n, matrix, right, right + n);
}

static inline double solve(const climb_rules *rules, const climb *c, step_request request,
                           double *step)
{
    const size_t n = rules->size;
    double pivot;
    if (rules->solve_wide) {
        pivot = rules->solve_wide(rules->context, c->problem, request, step);
    } else {
        double *matrix = rules->workspace + n, *right = matrix + n * n;
        adjust(rules, c, request, matrix, right);
        pivot = censlik_solve(n, matrix, right, right + n, step);
    }
    for (size_t k = 0; k < rules->constraints; k++)
        censlik_take_out(n, c->held + k * n, step);
    return pivot;
}

/* If a bent step would take 1 / sigma past 0, that part stops short and the mean does its best
 * given that. Shortening the whole step instead would jam the climb against the boundary. */
static inline double newton_step(const climb_rules *rules, const climb *c)
{
    const step_request plain = {rules->bend, rules->damping, false};
    const double pivot = solve(rules, c, plain, c->step);
    const double shrink = rules->bend * c->step[rules->size - 1];
    if (shrink > MOST_SHRINK) {
        double *mean_only = rules->workspace;
        solve(rules, c, (step_request){0, rules->damping, true}, mean_only);
        for (size_t j = 0; j < rules->size; j++)
            c->step[j] = mean_only[j] + MOST_SHRINK / shrink * (c->step[j] - mean_only[j]);
    }
    return pivot;
}

/* Straight in theta, or in (beta, 1) / sigma^bend, where log sigma is last. */
static inline void try_step(const climb_rules *rules, const climb *c, double length)
{
    const size_t last = rules->size - 1;
    const double growth = rules->bend ? -rules->bend * length * c->step[last] : 0;
    for (size_t j = 0; j <= last; j++)
        c->trial[j] = c->base[j] + length * c->step[j] / (1 + growth);
    if (rules->bend)
        c->trial[last] = c->base[last] - log1p(growth) / rules->bend;
    c->state->length = length;
}

static inline double row_weight(const climb *c) { return c->sums[WEIGHT] / c->state->rows; }

static inline double slope(const climb_rules *rules, const climb *c)
{
    double total = 0;
    for (size_t j = 0; j < rules->size; j++)
        total += c->sums[SCALAR_SUMS + j] * c->step[j];
    return total;
}

static inline bool has_settled(const climb_rules *rules, const climb *c, double previous_decrement)
{
    const climb_state *state = c->state;
    /* Under a gross misfit, the rounding of the value outweighs any number of rows. */
    const double gap =
        state->decrement / larger(VALUE_ROUNDING * fabs(c->sums[VALUE]), c->sums[WEIGHT]);
    const double short_step = rules->short_step * (rules->patient ? 1e-6 : 1);
    if (state->move < short_step && gap < short_step * short_step / 9)
        return true;
    return state->move < NOISY_STEP && gap < NOISY_GAP &&
           state->decrement >= 0.5 * previous_decrement;
}

/* The first signs that there may be no maximum, or none worth having. */
static inline bool looks_doubtful(const climb_rules *rules, const climb *c)
{
    const climb_state *state = c->state;
    if (fabs(state->pivot) <= LEAST_PIVOT)
        return true;
    if (state->decrement < FADED * row_weight(c) && state->move > NOISY_STEP)
        return true;
    /* The decrement is twice the gain of a quadratic, and all the gain of an exponential. */
    if (state->pivot > 0 && c->sums[VALUE] + state->decrement + row_weight(c) < state->to_beat)
        return true;
    /* Linear in alpha, and falling: the Poisson is next. */
    return rules->counts && rules->q == 1 && fabs(c->step[rules->p] + 1) < 0.1 &&
           state->decrement < 0.1 * row_weight(c);
}

/* Whether rounding has ended a patient climb. */
static inline bool is_exhausted(const climb_rules *rules, const climb *c)
{
    bool flat = fabs(c->state->pivot) <= LEAST_PIVOT;
    for (size_t j = rules->p; j < rules->size; j++) {
        if (fabs(c->theta[j] - c->start[j]) > LONGEST_DRIFT)
            return true;
        const double curvature =
            c->sums[rules->width - 1 - (rules->size - 1 - j) * rules->diagonal_stride];
        flat |= fabs(curvature) < FADED * FADED * row_weight(c);
    }
    return flat && c->state->decrement < FADED * row_weight(c);
}

static inline bool is_stuck(const climb_rules *rules, const climb *c, double sigma)
{
    double mean = 0;
    for (size_t j = 0; j < rules->p; j++)
        mean += fabs(c->theta[j]);
    const bool lost_in_rounding = !rules->counts && sigma < LEAST_SIGMA * mean;
    return lost_in_rounding || !(c->state->decrement < (double)INFINITY) || c->state->radius == 0 ||
           c->state->iterations == (rules->patient ? 200 : 50);
}

/* Measure the Newton step from theta, and either end the climb or put the step on trial. A last,
 * short step is added to theta and to the value without another look at the rows. */
static inline void plan(const climb_rules *rules, const climb *c)
{
    climb_state *state = c->state;
    const double previous_decrement = state->decrement;
    state->pivot = newton_step(rules, c);
    const double sigma = rules->counts ? 1 : exp(c->sums[EXTRA] / c->sums[WEIGHT]);
    const double mean_move = longest(c->step, 0, rules->p) / sigma;
    const double scale_move = longest(c->step, rules->p, rules->size);
    const bool definite = state->pivot > LEAST_PIVOT;
    state->move = larger(mean_move * state->sharpness, scale_move);
    state->decrement = slope(rules, c);
    state->damped = false;
    for (size_t j = 0; j < rules->size; j++) {
        c->heading[j] = definite ? c->step[j] : c->heading[j];
        c->base[j] = c->theta[j];
    }

    const bool peaked = state->move < DOUBTFUL_STEP || state->pivot > PIVOT_OVER_STEP * state->move;
    if (has_settled(rules, c, previous_decrement) && (peaked || !rules->patient))
        state->verdict = definite && peaked ? CONVERGED : GIVEN_UP;
    else if (is_stuck(rules, c, sigma) ||
             (rules->patient ? is_exhausted(rules, c) : looks_doubtful(rules, c)))
        state->verdict = GIVEN_UP;
    if (state->verdict == GIVEN_UP)
        return;

    const double reach = larger(mean_move, SCALE_REACH * scale_move);
    if (reach > state->radius) {
        for (size_t j = 0; j < rules->size; j++)
            c->step[j] *= state->radius / reach;
        state->radius *= 4;
    }
    try_step(rules, c, 1);
    state->iterations++;
    if (state->verdict == CONVERGED) {
        c->sums[VALUE] += 0.5 * state->decrement;
        memcpy(c->theta, c->trial, rules->size * sizeof(double));
    }
}

static inline bool is_acceptable(const climb_rules *rules, const climb *c, const double *sums)
{
    const double before = c->sums[VALUE];
    if (!isfinite(sums[VALUE] + sums[rules->width - 1])) /* a second derivative may overflow */
        return false;
    if (c->state->length != 1)
        return sums[VALUE] > before;
    const bool trusted = c->state->pivot > LEAST_PIVOT && c->state->move < QUADRATIC_STEP;
    return trusted || sums[VALUE] >= before - 1e-13 * fabs(before);
}

/* A climb that is prepared to go far doubles a step that gains more than it promised. */
static inline bool may_lengthen(const climb_rules *rules, const climb *c, double value)
{
    const double length = 2 * c->state->length;
    if (!(rules->patient || rules->damping > 0) || length < 2 || length > LONGEST)
        return false;
    const bool eager = c->state->move > QUADRATIC_STEP &&
                       value - c->sums[VALUE] > 1.1 * 0.5 * slope(rules, c);
    return (eager || length > 2) && length * longest(c->step, rules->p, rules->size) < 4 &&
           rules->bend * length * c->step[rules->size - 1] < MOST_SHRINK;
}

/* If most rows have a probability of 1, some directions have only rounding for a slope and a
 * curvature, and their ratio swamps the step. So where much was promised, damping gets a try. */
static inline bool shorten(const climb_rules *rules, const climb *c)
{
    climb_state *state = c->state;
    double length = 0.3 * state->length;
    if (length < SHORTEST) {
        if (!rules->patient || state->damped || !(state->decrement > row_weight(c))) {
            state->radius = 0;
            return false;
        }
        solve(rules, c, (step_request){rules->bend, STRONG_DAMPING, false}, c->step);
        double scale_move = 0;
        for (size_t j = rules->p; j < rules->size; j++)
            scale_move += fabs(c->step[j]);
        for (size_t j = 0; j < rules->size; j++)
            c->step[j] /= larger(scale_move, 1);
        state->damped = true, length = 0.3;
    }
    state->radius = FIRST_RADIUS;
    try_step(rules, c, length);
    return true;
}

/* Take the sums at `trial`, which at first is the start. Returns whether there is another trial. */
static inline bool advance(const climb_rules *rules, const climb *c, const double *sums)
{
    climb_state *state = c->state;
    const bool first = state->length == 0;
    if (first) {
        memcpy(c->start, c->trial, rules->size * sizeof(double));
        state->radius = FIRST_RADIUS, state->decrement = (double)INFINITY;
    }
    if (first || is_acceptable(rules, c, sums)) {
        const bool longer = !first && may_lengthen(rules, c, sums[VALUE]);
        memcpy(c->theta, c->trial, rules->size * sizeof(double));
        if (sums != c->sums)
            memcpy(c->sums, sums, rules->width * sizeof(double));
        if (longer) {
            try_step(rules, c, 2 * state->length);
            return true;
        }
    } else if (state->length <= 1 && shorten(rules, c)) {
        return true;
    }
    plan(rules, c);
    return state->verdict == CLIMBING;
}

#endif
