/* Adaptive quadrature of sites, with the derivatives of each log integral.
 *
 * A vector's lanes are nodes. Each row is queued once for each vector of its site's nodes, the
 * kernels take the queue a block at a time, and their results are summed as they come, so memory
 * does not grow with the nodes. The gradient is the mean of the score given u, and the information
 * is the mean of that given u less the score's variance (Louis 1982). */
#include "sites.h"

#include <stdlib.h>

#include "../prepare.h"
#include "modes.h"

#define QUEUE (BLOCK / LANES)
#define SECOND_ERROR 0.1 /* the identity for second derivatives overstates the error that matters */
#define ROUNDING 1e-15   /* which that identity multiplies by the curvature */

/* One vector of a site's nodes, for some of its rows. */
typedef struct {
    vec u[K];
    size_t site, node, from, to;
} run;

/* Sums over a site's rows at one vector of nodes, or weighted sums over its nodes. The slope and
 * curvature are the log integrand's in u. The Hessian is a lower triangle, row by row. */
typedef struct {
    vec value, slope[K], curvature[K];
    vec *score, *hessian;
} site_sums;

typedef struct {
    _Alignas(64) double eta[BLOCK], log_scale[BLOCK], out[OUTPUTS][BLOCK];
    BLOCK_STORAGE(rows);
    run runs[QUEUE];
    size_t run_count, queued;
    site_sums at, over;
    vec shift[K], square[K][K], *cross; /* of u less its mode, and of that times the score */
    vec *covariates, *information;
    size_t size, pairs; /* of the gradient and the information; 0 if that is not wanted */
    double tolerance, *sums;
} integrator;

INLINE size_t theta_size(const site_model *model) { return model->p + model->q + model->loadings; }

INLINE double sum_lanes(vec a)
{
    double part[LANES];
    v_store(part, a);
    UNROLLED for (int half = LANES / 2; half; half /= 2)
        UNROLLED for (int lane = 0; lane < half; lane++)
            part[lane] += part[lane + half];
    return part[0];
}

INLINE vec taken(vec *sum)
{
    const vec value = *sum;
    *sum = v_set(0.0);
    return value;
}

INLINE void add_rows(const site_task *task, integrator *sum, const run *now, size_t slot, size_t k)
{
    const site_model *model = task->model;
    const size_t size = sum->size, p = size ? model->p : 0, fixed = p + model->q;
    vec *restrict score = sum->at.score, *restrict c = sum->covariates;
    for (size_t i = now->from; i < now->to; i++, slot += LANES) {
        const double weight = model->weights ? model->weights[task->row + i] : 1;
#define WEIGHTED(output) (weight * v_load(sum->out[output] + slot))
        const vec e = WEIGHTED(D_ETA), ee = WEIGHTED(D_ETA_ETA);
        sum->at.value += WEIGHTED(LOGLIK);
        for (size_t a = 0; a < k; a++) {
            const double reach = task->reach[a * task->rows + i];
            sum->at.slope[a] = v_fma(reach, e, sum->at.slope[a]);
            sum->at.curvature[a] = v_fma(reach * reach, ee, sum->at.curvature[a]);
        }
        vec *restrict hessian = sum->at.hessian;
        for (size_t j = 0; j < p; hessian += ++j) {
            const double x = design_column(task, j)[i];
            c[j] = v_set(x);
            if (x == 0) /* as most of a factor's indicators are */
                continue;
            score[j] = v_fma(c[j], e, score[j]);
            for (size_t l = 0; sum->pairs && l <= j; l++)
                hessian[l] = v_fma(c[j] * ee, c[l], hessian[l]);
        }
        for (size_t j = p; j < size; hessian += ++j) {
            const bool scale = j < fixed;
            const int64_t *entry = model->entries + (scale ? 0 : 2 * (j - fixed));
            c[j] = scale ? v_set(design_column(task, j)[i])
                         : design_column(task, fixed + entry[0])[i] * now->u[entry[1]];
            score[j] = v_fma(c[j], scale ? WEIGHTED(D_SCALE) : e, score[j]);
            if (!sum->pairs)
                continue;
            const vec with_eta = c[j] * (scale ? WEIGHTED(D_ETA_SCALE) : ee);
            const vec with_scale = c[j] * WEIGHTED(scale ? D_SCALE_SCALE : D_ETA_SCALE);
            for (size_t l = 0; l <= j; l++)
                hessian[l] = v_fma(l < p || l >= fixed ? with_eta : with_scale, c[l], hessian[l]);
        }
    }
}

/* Weigh a vector of nodes, once all the site's rows are in. */
INLINE void add_nodes(const site_task *task, integrator *sum, const run *now, size_t k)
{
    const site_rules *rules = &task->model->rules;
    const double *mode = task->model->mode + (task->from + now->site) * k;
    vec log_weight = v_load(rules->table + k * rules->first[rules->count] + now->node) +
                     (taken(&sum->at.value) - task->places[now->site].peak);
    for (size_t a = 0; a < k; a++)
        log_weight -= 0.5 * now->u[a] * now->u[a];
    /* Where the weight has vanished, the derivatives may have overflowed. */
    const mask live = ~v_lt(log_weight, -200.0);
    const vec weight = v_keep(live, v_exp(v_keep(live, log_weight)));
    vec moved[K];
    sum->over.value += weight;
    for (size_t a = 0; a < k; a++) {
        const vec slope = v_keep(live, taken(&sum->at.slope[a]) - now->u[a]);
        const vec curvature = v_keep(live, taken(&sum->at.curvature[a]));
        sum->over.slope[a] += weight * slope;
        sum->over.curvature[a] += weight * (curvature - 1 + slope * slope);
        moved[a] = weight * (now->u[a] - mode[a]);
        sum->shift[a] += moved[a];
        for (size_t b = 0; b <= a; b++)
            sum->square[a][b] += moved[a] * (now->u[b] - mode[b]);
    }
    vec *restrict score = sum->covariates;
    for (size_t j = 0, pair = 0; j < sum->size; j++) {
        score[j] = v_keep(live, taken(sum->at.score + j));
        sum->over.score[j] += weight * score[j];
        for (size_t a = 0; a < k; a++)
            sum->cross[j * k + a] += moved[a] * score[j];
        for (size_t l = 0; sum->pairs && l <= j; l++, pair++)
            sum->over.hessian[pair] +=
                weight * v_fma(score[j], score[l], v_keep(live, taken(sum->at.hessian + pair)));
    }
}

/* The integrand's first and second derivatives in u integrate to 0. What a rule makes of them
 * measures its error, at no further node. */
INLINE double rule_error(integrator *sum, const placement *place, const double *slope,
                         double share, size_t k)
{
    double error = 0;
    for (size_t a = 0; a < k; a++) {
        const double first = fabs(slope[a]);
        const double second = SECOND_ERROR * share * fabs(sum_lanes(taken(sum->over.curvature + a)));
        const double sharpness = 1 / place->root[a][a];
        const double noise =
            ROUNDING * (1e5 + fabs(place->peak) + 10 * sharpness) * sharpness * sharpness;
        const double own = (first > second ? first : second) - noise;
        error = own > error ? own : error;
    }
    return error;
}

/* Keep the site's results, or leave it pending with the next rule. */
INLINE void finish_site(const site_task *task, integrator *sum, size_t s, size_t k)
{
    const site_model *model = task->model;
    const size_t site = task->from + s, size = sum->size;
    placement *place = task->places + s;
    double total = sum_lanes(taken(&sum->over.value));
    const double share = 1 / total;
    double slope[K];
    for (size_t a = 0; a < k; a++)
        slope[a] = share * sum_lanes(taken(&sum->over.slope[a]));
    const double error = rule_error(sum, place, slope, share, k);
    place->pending = error > sum->tolerance && (size_t)model->rule[site] + 1 < model->rules.count;
    model->rule[site] += place->pending - (model->rule[site] && error < 1e-3 * sum->tolerance);

    double *mean = model->moments + site * (1 + k * (1 + k + theta_size(model))) + 1;
    double *cov = mean + k, *slopes = cov + k * k, shift[K];
    for (size_t a = 0; a < k; a++) {
        shift[a] = share * sum_lanes(taken(&sum->shift[a]));
        mean[a] = model->mode[site * k + a] + shift[a];
        for (size_t b = 0; b <= a; b++)
            cov[a * k + b] = cov[b * k + a] =
                share * sum_lanes(taken(&sum->square[a][b])) - shift[a] * shift[b];
        total *= place->root[a][a];
    }
    vec *restrict score = sum->covariates;
    for (size_t j = 0, pair = 0; j < size; j++) {
        const double own = share * sum_lanes(taken(sum->over.score + j));
        score[j] = v_set(own);
        /* As if the nodes moved with the mean of u. That adds 0 to an exact integral, and cancels
         * most of the error, and the rounding, of a narrow one. */
        double gradient = own;
        for (size_t a = 0; a < k; a++) {
            slopes[a * size + j] =
                share * sum_lanes(taken(sum->cross + j * k + a)) - shift[a] * own;
            gradient += slopes[a * size + j] * slope[a];
        }
        for (size_t l = 0; sum->pairs && l <= j; l++, pair++) {
            const vec part = own / LANES * score[l] - share * taken(sum->over.hessian + pair);
            if (!place->pending)
                sum->information[pair] += part;
        }
        if (!place->pending)
            sum->sums[GRADIENT + j] += gradient;
    }
    if (!place->pending) {
        sum->sums[TOTAL] += mean[-1] = place->peak + log(total);
        sum->sums[UNRESOLVED] += error > sum->tolerance ? error : 0;
    }
}

INLINE void drain(const site_task *task, integrator *sum, size_t k)
{
    const site_model *model = task->model;
    const censlik_prepared block = on_storage(model->prepared, sum->rows);
    double(*out)[BLOCK] = sum->out;
    const censlik_outputs all = {out[0], out[1], out[2], out[3], out[4], out[5]};
    const censlik_outputs unscaled = {out[0], out[1], out[2], NULL, NULL, NULL};
    ISA_NAME(censlik_evaluate)(&block, 0, sum->queued, (censlik_column){sum->eta, 1},
                               log_scales(task, sum->log_scale),
                               model->q && sum->size ? &all : &unscaled);
    size_t slot = 0;
    for (const run *now = sum->runs; now < sum->runs + sum->run_count; now++) {
        add_rows(task, sum, now, slot, k);
        slot += (now->to - now->from) * LANES;
        if (now->to < first_row(task, now->site + 1))
            continue;
        add_nodes(task, sum, now, k);
        const int64_t end = model->rules.first[model->rule[task->from + now->site] + 1];
        if (now->node + LANES == (size_t)end)
            finish_site(task, sum, now->site, k);
    }
    sum->run_count = sum->queued = 0;
}

static void drain_any(const site_task *task, integrator *sum)
{
    if (task->model->k == 1)
        drain(task, sum, 1);
    else
        drain(task, sum, task->model->k);
}

INLINE void queue_rows(const site_task *task, integrator *sum, const run *now, size_t k)
{
    const censlik_prepared *prepared = task->model->prepared;
    const size_t columns = all_columns(prepared);
    size_t slot = sum->queued;
    for (size_t i = now->from; i < now->to; i++, slot += LANES) {
        vec eta = v_set(task->base[i]);
        for (size_t a = 0; a < k; a++)
            eta = v_fma(task->reach[a * task->rows + i], now->u[a], eta);
        v_store(sum->eta + slot, eta);
        v_store(sum->log_scale + slot, v_set(task->log_scale[i]));
        for (size_t j = 0; j < columns; j++)
            v_store(sum->rows + j * BLOCK + slot,
                    v_set(prepared->data[j * prepared->pitch + task->row + i]));
    }
    sum->queued = slot;
}

INLINE void queue_site(const site_task *task, integrator *sum, size_t s, size_t k)
{
    const site_rules *rules = &task->model->rules;
    const int64_t *nodes = rules->first + task->model->rule[task->from + s];
    const size_t pitch = (size_t)rules->first[rules->count], end = first_row(task, s + 1);
    for (size_t node = (size_t)nodes[0]; node < (size_t)nodes[1]; node += LANES)
        for (size_t i = first_row(task, s); i < end;) {
            const size_t room = (BLOCK - sum->queued) / LANES;
            run *now = sum->runs + sum->run_count++;
            now->site = s, now->node = node, now->from = i;
            now->to = i = end - i < room ? end : i + room;
            for (size_t a = 0; a < k; a++) {
                now->u[a] = v_set(task->model->mode[(task->from + s) * k + a]);
                for (size_t b = a; b < k; b++)
                    now->u[a] +=
                        task->places[s].root[a][b] * v_load(rules->table + b * pitch + node);
            }
            queue_rows(task, sum, now, k);
            if (sum->queued == BLOCK)
                drain_any(task, sum);
        }
}

INLINE void integrate(const site_task *task, integrator *sum, size_t k)
{
    set_predictors(task, k);
    find_modes(task, k);
    for (size_t s = 0; s < task->sites; s++)
        task->places[s].pending = true;
    for (bool any = true; any;) {
        any = false;
        for (size_t s = 0; s < task->sites; s++)
            if (task->places[s].pending)
                any = true, queue_site(task, sum, s, k);
        drain_any(task, sum);
    }
}

/* Hand out the next part of zeroed memory. With none, only count what is needed. */
INLINE void *carve(char *memory, size_t *used, size_t bytes)
{
    void *part = memory ? memory + *used : NULL;
    *used += (bytes + 63) / 64 * 64;
    return part;
}

static size_t lay_out(site_task *task, integrator *sum, char *memory)
{
    size_t used = 0;
    double **by_row[] = {&task->base, &task->log_scale, &task->eta,
                         task->at,    task->at + 1,     task->at + 2};
    for (int j = 0; j < LENGTH(by_row); j++)
        *by_row[j] = carve(memory, &used, task->rows * sizeof(double));
    task->reach = carve(memory, &used, task->model->k * task->rows * sizeof(double));
    task->places = carve(memory, &used, task->sites * sizeof(placement));
    vec **by_parameter[] = {&sum->at.score, &sum->over.score, &sum->covariates};
    vec **by_pair[] = {&sum->at.hessian, &sum->over.hessian, &sum->information};
    for (int j = 0; j < 3; j++) {
        *by_parameter[j] = carve(memory, &used, sum->size * sizeof(vec));
        *by_pair[j] = carve(memory, &used, sum->size * (sum->size + 1) / 2 * sizeof(vec));
    }
    sum->cross = carve(memory, &used, task->model->k * sum->size * sizeof(vec));
    return used;
}

bool ISA_NAME(censlik_integrate_sites)(const site_model *model, size_t from, size_t to,
                                       const double *theta, double tolerance, int derivatives,
                                       double *sums)
{
    const size_t row = (size_t)model->first[from], size = derivatives ? theta_size(model) : 0;
    site_task task = {.model = model, .from = from, .sites = to - from, .row = row,
                      .rows = (size_t)model->first[to] - row, .theta = theta};
    integrator sum = {.size = size, .pairs = derivatives > 1 ? size * (size + 1) / 2 : 0,
                      .tolerance = tolerance, .sums = sums};
    char *memory = calloc(lay_out(&task, &sum, NULL) + 64, 1);
    if (!memory)
        return false;
    lay_out(&task, &sum, memory + (64 - (uintptr_t)memory % 64));
    if (model->k == 1)
        integrate(&task, &sum, 1);
    else
        integrate(&task, &sum, model->k);
    double *information = sums + GRADIENT + size;
    for (size_t j = 0, pair = 0; sum.pairs && j < size; j++)
        for (size_t l = 0; l <= j; l++, pair++)
            information[j * size + l] = information[l * size + j] =
                sum_lanes(sum.information[pair]);
    free(memory);
    return true;
}
