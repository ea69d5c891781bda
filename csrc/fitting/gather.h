/* Taking rows in an order that the processor cannot foresee. */
#ifndef CENSLIK_GATHER_H
#define CENSLIK_GATHER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GATHER_AHEAD 32

/* From a C-ordered matrix of `length` rows. Returns false if a row is out of range. */
static inline bool gather_rows(const double *from, size_t length, size_t columns,
                               const int64_t *rows, size_t n, double *to)
{
    for (size_t i = 0; i < n; i++) {
        if (i + GATHER_AHEAD < n) {
            const uintptr_t later = (uintptr_t)from + 8 * columns * (size_t)rows[i + GATHER_AHEAD];
            __builtin_prefetch((const void *)later);
            __builtin_prefetch((const void *)(later + 8 * (columns - 1)));
        }
        if ((uint64_t)rows[i] >= length)
            return false;
        for (size_t j = 0; j < columns; j++)
            *to++ = from[(size_t)rows[i] * columns + j];
    }
    return true;
}

#endif
