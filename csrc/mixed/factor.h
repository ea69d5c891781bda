/* Work on a factor L D L' whose first columns are sparse, and whose last may be one dense block. */
#ifndef CENSLIK_FACTOR_H
#define CENSLIK_FACTOR_H

#include <stdbool.h>

#include "../dispatch.h"

/* The entries below the diagonal of the sparse columns, with their rows in order. A matrix on this
 * pattern is one array: those entries, the sparse columns' diagonal, then the dense block. That is
 * square, and its entry (i, j), for i >= j, is at j * dense + i. */
typedef struct {
    size_t sparse, dense;
    const int32_t *first, *rows;
} factor_pattern;

/* Factor the sparse columns in place, and leave their Schur complement in the dense block. They
 * must form diagonal blocks, within each of which the columns share their later rows. */
DECLARE_FOR_EACH_ISA(void, censlik_eliminate, (const factor_pattern *, double *matrix));

/* Apply the sparse columns' part of inverse(L), or of its transpose, to `width` values a row. */
DECLARE_FOR_EACH_ISA(void, censlik_substitute,
                     (const factor_pattern *, const double *factor, bool transposed, size_t width,
                      double *values));

/* Replace the sparse columns by the inverse's, given the inverse's dense block (Takahashi, Fagan
 * and Chen 1973). Returns false if memory ran out. */
DECLARE_FOR_EACH_ISA(bool, censlik_invert_on_pattern, (const factor_pattern *, double *matrix));

/* Where a matrix holds each entry (row, column), for row >= column. All must be on the pattern. */
DECLARE_FOR_EACH_ISA(void, censlik_locate,
                     (const factor_pattern *, size_t count, const int64_t *rows,
                      const int64_t *columns, int64_t *places));

#endif
