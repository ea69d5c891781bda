/* Reading rows a block at a time. */
#ifndef CENSLIK_FIT_BLOCKS_H
#define CENSLIK_FIT_BLOCKS_H

#include "../simd/vec.h"
#include "accumulate.h"

typedef double block_column[FIT_PITCH];

INLINE size_t least(size_t a, size_t b) { return a < b ? a : b; }

INLINE void prefetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

/* Element i onwards of a column of n, with zeros past its end. */
INLINE vec load_rows(const double *from, ptrdiff_t stride, size_t i, size_t n)
{
    from += (ptrdiff_t)i * stride;
    if (i + LANES <= n)
        return stride == 1 ? v_load(from) : v_load_strided(from, stride);
    vec tail = {0};
    for (size_t lane = 0; i + lane < n; lane++)
        tail[lane] = from[(ptrdiff_t)lane * stride];
    return tail;
}

#endif
