/* Whether an evaluation of doubles would write over what it reads or has written. */
#ifndef CENSLIK_OVERLAP_H
#define CENSLIK_OVERLAP_H

#include <stdbool.h>

#include "include/censlik.h"

typedef struct {
    size_t count, bytes; /* of the outputs so far, and of each */
    uintptr_t starts[6];
} output_memory;

/* Whether an output lies partly among the doubles from `before` to `after` past `data`. */
static inline bool meets(const output_memory *out, const void *data, ptrdiff_t before,
                         ptrdiff_t after)
{
    const uintptr_t start = (uintptr_t)data + (size_t)before * sizeof(double);
    const uintptr_t stop = (uintptr_t)data + (size_t)(after + 1) * sizeof(double);
    for (size_t j = 0; data && j < out->count; j++)
        if (out->starts[j] < stop && start < out->starts[j] + out->bytes)
            return true;
    return false;
}

static inline bool meets_grid(const output_memory *out, const censlik_batch *batch,
                              const void *data, ptrdiff_t draw_stride, ptrdiff_t stride)
{
    const ptrdiff_t along = (ptrdiff_t)(batch->n - 1) * stride;
    const ptrdiff_t across = (ptrdiff_t)(batch->draws - 1) * draw_stride;
    const ptrdiff_t before = (along < 0 ? along : 0) + (across < 0 ? across : 0);
    return meets(out, data, before, along + across - before);
}

/* `rows` may be NULL, and the batch has at least one cell. */
static inline bool censlik_any_overlap(const censlik_rows *rows, const censlik_batch *batch)
{
    const size_t cells = batch->draws * batch->n;
    output_memory out;
    out.count = 0, out.bytes = cells * sizeof(double);
    for (int j = 0; j < 6; j++) {
        if (meets(&out, batch->out[j], 0, (ptrdiff_t)cells - 1))
            return true;
        if (batch->out[j])
            out.starts[out.count++] = (uintptr_t)batch->out[j];
    }
    if (rows) {
        const censlik_column columns[] = {rows->lower, rows->upper,        rows->code,
                                          rows->size,  rows->window_lower, rows->window_upper};
        for (int j = 0; j < 6; j++)
            if (meets_grid(&out, batch, columns[j].data, 0, columns[j].stride))
                return true;
    }
    const censlik_grid eta = batch->eta, scale = batch->log_scale;
    return meets_grid(&out, batch, eta.data, eta.draw_stride, eta.stride) ||
           meets_grid(&out, batch, scale.data, scale.draw_stride, scale.stride);
}

#endif
