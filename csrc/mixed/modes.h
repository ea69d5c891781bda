/* A task's working arrays, and the search for the mode of each of its sites. */
#ifndef CENSLIK_MODES_H
#define CENSLIK_MODES_H

#include <math.h>

#include "../families/kernel.h"
#include "sites.h"

#define K MOST_SITE_EFFECTS
#define MOST_MODE_STEPS 200
#define NEAR_MODE 0.04      /* a Newton decrement; that step is still taken */
#define LEAST_CURVATURE 0.1 /* truncated rows can be convex; the prior's is 1 */

/* Where a site's nodes go: u = mode + root z. */
typedef struct {
    double root[K][K]; /* upper triangular */
    double peak;       /* the log integrand at the mode */
    double from[K];    /* the best point so far */
    bool pending;
} placement;

/* Arrays by row start at the task's first row, and those by site at its first site. */
typedef struct {
    const site_model *model;
    size_t from, sites, row, rows;
    const double *theta;
    double *base, *log_scale; /* eta at u = 0 */
    double *reach;            /* d eta / d u: k columns */
    double *eta, *at[3];      /* at the modes */
    placement *places;
} site_task;

INLINE size_t first_row(const site_task *task, size_t site)
{
    return (size_t)task->model->first[task->from + site] - task->row;
}

INLINE const double *design_column(const site_task *task, size_t j)
{
    return task->model->design + j * task->model->prepared->pitch + task->row;
}

INLINE censlik_column log_scales(const site_task *task, const double *by_row)
{
    const site_model *model = task->model;
    if (!model->q || model->one_scale)
        return (censlik_column){model->q ? task->theta + model->p : NULL, 0};
    return (censlik_column){by_row, 1};
}

INLINE void add_multiple(size_t n, double factor, const double *restrict x, double *restrict sum)
{
    for (size_t i = 0; i < n; i++)
        sum[i] += factor * x[i];
}

INLINE void set_predictors(const site_task *task, size_t k)
{
    const site_model *model = task->model;
    const size_t n = task->rows, fixed = model->p + model->q;
    if (model->offset)
        add_multiple(n, 1, model->offset + task->row, task->base);
    for (size_t j = 0; j < fixed; j++)
        add_multiple(n, task->theta[j], design_column(task, j),
                     j < model->p ? task->base : task->log_scale);
    for (size_t j = 0; j < model->loadings; j++)
        add_multiple(n, task->theta[fixed + j], design_column(task, fixed + model->entries[2 * j]),
                     task->reach + n * model->entries[2 * j + 1]);
    for (size_t s = 0; model->shift && s < task->sites; s++)
        for (size_t i = first_row(task, s); i < first_row(task, s + 1); i++) {
            task->base[i] += model->shift[task->from + s];
            for (size_t a = 0; a < k; a++)
                task->reach[a * n + i] = model->spread[task->from + s];
        }
}

/* root root' is the inverse of the curvature, whose lower triangle is overwritten. */
INLINE void inverse_root(size_t k, double curvature[K][K], double root[K][K])
{
    for (size_t a = 0; a < k; a++) {
        for (size_t b = 0; b < a; b++) {
            for (size_t c = 0; c < b; c++)
                curvature[a][b] -= curvature[a][c] * curvature[b][c];
            curvature[a][b] *= root[b][b];
            curvature[a][a] -= curvature[a][b] * curvature[a][b];
        }
        const double pivot = curvature[a][a];
        root[a][a] = 1 / sqrt(pivot > LEAST_CURVATURE ? pivot : LEAST_CURVATURE);
        for (size_t b = 0; b < a; b++) {
            root[b][a] = 0;
            for (size_t c = b; c < a; c++)
                root[b][a] -= root[b][c] * curvature[a][c] * root[a][a];
        }
    }
}

/* One step of Newton's method, or half way back if the last one lost. */
INLINE void step_to_mode(const site_task *task, size_t s, size_t k)
{
    placement *place = task->places + s;
    const double *weights = task->model->weights;
    double *u = task->model->mode + (task->from + s) * k;
    double value = 0, slope[K], curvature[K][K] = {{0}};
    for (size_t a = 0; a < k; a++)
        value -= 0.5 * u[a] * u[a], slope[a] = -u[a], curvature[a][a] = 1;
    for (size_t i = first_row(task, s); i < first_row(task, s + 1); i++) {
        const double weight = weights ? weights[task->row + i] : 1;
        value += weight * task->at[LOGLIK][i];
        for (size_t a = 0; a < k; a++) {
            const double reach = weight * task->reach[a * task->rows + i];
            slope[a] += reach * task->at[D_ETA][i];
            for (size_t b = 0; b <= a; b++)
                curvature[a][b] -= reach * task->reach[b * task->rows + i] * task->at[D_ETA_ETA][i];
        }
    }
    if (!(value >= place->peak && isfinite(value + curvature[k - 1][k - 1]))) {
        double distance = 0;
        for (size_t a = 0; a < k; a++)
            u[a] = 0.5 * (u[a] + place->from[a]), distance += fabs(u[a] - place->from[a]);
        place->pending = distance > 1e-12;
        return;
    }
    inverse_root(k, curvature, place->root);
    double decrement = 0;
    for (size_t b = 0; b < k; b++) {
        double along = 0;
        place->from[b] = u[b];
        for (size_t a = 0; a <= b; a++)
            along += place->root[a][b] * slope[a];
        for (size_t a = 0; a <= b; a++)
            u[a] += place->root[a][b] * along;
        decrement += along * along;
    }
    place->peak = value;
    place->pending = decrement > NEAR_MODE;
}

INLINE void find_modes(const site_task *task, size_t k)
{
    const site_model *model = task->model;
    for (size_t s = 0; s < task->sites; s++)
        task->places[s] = (placement){.peak = -INFINITY, .pending = true};
    double *const *at = task->at;
    size_t low = 0, high = task->sites;
    for (int step = 0; step < MOST_MODE_STEPS && low < high; step++) {
        for (size_t s = low; s < high; s++)
            for (size_t i = first_row(task, s); i < first_row(task, s + 1); i++) {
                double eta = task->base[i];
                for (size_t a = 0; a < k; a++)
                    eta += task->reach[a * task->rows + i] * model->mode[(task->from + s) * k + a];
                task->eta[i] = eta;
            }
        const size_t i = first_row(task, low);
        ISA_NAME(censlik_evaluate)(
            model->prepared, task->row + i, first_row(task, high) - i,
            (censlik_column){task->eta + i, 1}, log_scales(task, task->log_scale + i),
            &(censlik_outputs){at[0] + i, at[1] + i, at[2] + i, NULL, NULL, NULL});
        for (size_t s = low; s < high; s++)
            if (task->places[s].pending)
                step_to_mode(task, s, k);
        while (low < high && !task->places[low].pending)
            low++;
        while (low < high && !task->places[high - 1].pending)
            high--;
    }
}

#endif
