/* Whole arrays for callers that cannot go through Python: draws, floats and threads. */
#include "cpus.h"

#include <pthread.h>
#include <stdatomic.h>

#include "batch.h"

#define CHUNK 16384        /* cells that a thread takes at a time */
#define THREAD_WORTH 65536 /* cells that repay starting one */
#define MOST_THREADS 64
#define THREAD_STACK (1 << 20) /* the kernels need more than musl's default of 128 KB */
#define STAGE 256 /* rows converted at a time, which stay in the first-level cache */

typedef struct {
    const censlik_prepared *prepared;
    const censlik_batch *batch;
    atomic_size_t next_cell;
} job;

/* The fixed inner count lets compilers vectorise these at -O2. */
#define CONVERT(name, from_type, to_type)                                                          \
    static void name(const from_type *restrict from, to_type *restrict to, size_t n)               \
    {                                                                                              \
        size_t i = 0;                                                                              \
        for (; i + 4 <= n; i += 4)                                                                 \
            for (size_t lane = 0; lane < 4; lane++)                                                \
                to[i + lane] = (to_type)from[i + lane];                                            \
        for (; i < n; i++)                                                                         \
            to[i] = (to_type)from[i];                                                              \
    }
CONVERT(widen, float, double)
CONVERT(narrow, double, float)

static inline censlik_column as_doubles(censlik_grid grid, int floats, size_t draw, size_t row,
                                        size_t n, double *copy)
{
    const ptrdiff_t offset = (ptrdiff_t)draw * grid.draw_stride + (ptrdiff_t)row * grid.stride;
    if (!grid.data)
        return (censlik_column){NULL, 0};
    if (!floats)
        return (censlik_column){(const double *)grid.data + offset, grid.stride};
    const float *const from = (const float *)grid.data + offset;
    if (grid.stride == 0 || grid.stride == 1)
        widen(from, copy, grid.stride ? n : 1);
    else
        for (size_t i = 0; i < n; i++)
            copy[i] = from[(ptrdiff_t)i * grid.stride];
    return (censlik_column){copy, grid.stride != 0};
}

censlik_status censlik_evaluate_cells(const censlik_rows *rows, const censlik_prepared *prepared,
                                      const censlik_batch *batch, size_t start, size_t stop,
                                      size_t *bad_row)
{
    _Alignas(64) double copies[2][STAGE], results[6][STAGE];
    const int floats = batch->float_inputs;
    const size_t longest = floats || batch->float_outputs ? STAGE : batch->n;
    censlik_status status = CENSLIK_OK;
    for (size_t count; start < stop && status == CENSLIK_OK; start += count) {
        const size_t draw = start < batch->n ? 0 : start / batch->n, row = start - draw * batch->n;
        count = batch->n - row < stop - start ? batch->n - row : stop - start;
        count = count < longest ? count : longest;
        double *out[6];
        for (int j = 0; j < 6; j++)
            out[j] = !batch->out[j]         ? NULL
                     : batch->float_outputs ? results[j]
                                            : (double *)batch->out[j] + start;
        const censlik_outputs outputs = {out[0], out[1], out[2], out[3], out[4], out[5]};
        const censlik_column eta = as_doubles(batch->eta, floats, draw, row, count, copies[0]);
        const censlik_column log_scale =
            as_doubles(batch->log_scale, floats, draw, row, count, copies[1]);
        if (rows)
            status = censlik_evaluate_rows(rows, row, count, eta, log_scale, &outputs, bad_row);
        else
            censlik_evaluate(prepared, row, count, eta, log_scale, &outputs);
        for (int j = 0; batch->float_outputs && j < 6; j++)
            if (out[j])
                narrow(out[j], (float *)batch->out[j] + start, count);
    }
    return status;
}

static void *work(void *shared)
{
    job *const of = shared;
    const size_t cells = of->batch->draws * of->batch->n;
    for (size_t start; (start = atomic_fetch_add(&of->next_cell, CHUNK)) < cells;) {
        const size_t stop = cells - start < CHUNK ? cells : start + CHUNK;
        censlik_evaluate_cells(NULL, of->prepared, of->batch, start, stop, NULL);
    }
    return NULL;
}

size_t censlik_default_threads(void) { return (size_t)usable_cpus(); }

void censlik_evaluate_batch(const censlik_prepared *prepared, const censlik_batch *batch)
{
    const size_t cells = batch->draws * batch->n, worthwhile = cells / THREAD_WORTH;
    if (worthwhile < 2) {
        censlik_evaluate_cells(NULL, prepared, batch, 0, cells, NULL);
        return;
    }
    const size_t allowed = batch->threads > 0 ? (size_t)batch->threads : censlik_default_threads();
    job shared = {prepared, batch, 0};
    pthread_t others[MOST_THREADS];
    pthread_attr_t settings;
    pthread_attr_init(&settings);
    pthread_attr_setstacksize(&settings, THREAD_STACK);
    size_t started = 0;
    /* If a thread cannot start, those that did take its share. */
    while (started + 1 < allowed && started + 1 < worthwhile && started < MOST_THREADS &&
           pthread_create(others + started, &settings, work, &shared) == 0)
        started++;
    pthread_attr_destroy(&settings);
    work(&shared);
    while (started)
        pthread_join(others[--started], NULL);
}
