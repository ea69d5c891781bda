/* Prepared rows for one block, on the stack. */
#ifndef CENSLIK_PREPARE_H
#define CENSLIK_PREPARE_H

#include "families/kernel.h"

#define BLOCK_STORAGE(name) _Alignas(64) double name[2 * MOST_COLUMNS * BLOCK]

INLINE censlik_prepared on_storage(const censlik_prepared *layout, double *storage)
{
    return (censlik_prepared){layout->family, layout->sized, layout->truncated, BLOCK, storage};
}

/* Copy the whole vectors among n values, and return how many values that is. */
INLINE size_t copy_vectors(double *to, const double *from, size_t n)
{
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        v_store(to + i, v_load(from + i));
        __asm__(""); /* or GCC makes the loop a string instruction, which is slow to start */
    }
    return i;
}

/* n values in whole vectors: the caller's own if they already are, or else a copy
 * padded with the last, so that the padding is as valid as the data. */
INLINE const double *contiguous(const double *from, ptrdiff_t stride, size_t n, double *copy)
{
    if (stride == 1 && n % LANES == 0)
        return from;
    size_t i = stride == 1 ? copy_vectors(copy, from, n) : 0;
    for (; i + LANES <= n; i += LANES)
        v_store(copy + i, v_load_strided(from + (ptrdiff_t)i * stride, stride));
#define LANE_OR_LAST(lane) from[(ptrdiff_t)(i + lane < n ? i + lane : n - 1) * stride]
    if (i < n)
        v_store(copy + i, (vec)EACH_LANE(LANE_OR_LAST));
    return copy;
}

/* Prepare up to BLOCK rows into the start of `to`, padded to whole vectors. A `passing` block is
 * evaluated once and on its own, so its layout may drop an N that is 1 throughout. */
censlik_status ISA_NAME(censlik_prepare_block)(const censlik_rows *rows, size_t first, size_t n,
                                               censlik_prepared *to, bool passing, size_t *bad_row);

/* What to prefetch of the caller's columns while the block at `first` is evaluated. */
upcoming ISA_NAME(censlik_upcoming_rows)(const censlik_rows *rows, size_t first);

#endif
