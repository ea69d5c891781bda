/* From the sums of SUM_START, and the solution of their equations, to a starting point. */
#ifndef CENSLIK_START_H
#define CENSLIK_START_H

#include <math.h>
#include <stdbool.h>

#include "accumulate.h"

/* How many times faster than usual a censored row's slope can turn as eta moves. */
static inline double sharpness(const double *sums)
{
    return sums[EXTRA] > 1e8 ? 0.1 * sqrt(sqrt(sqrt(sums[EXTRA]))) : 1;
}

/* Multiply theta's scale, which makes log_scale 1, by the residuals' log_scale. Returns whether the
 * fit is so close that their squares have cancelled. `total` is the guesses' own sum of squares. */
static inline bool scale_start(size_t p, size_t size, bool counts, const double *sums, double total,
                               double *theta)
{
    if (size == p)
        return false;
    double squares = sums[VALUE], log_scale;
    for (size_t j = 0; j < p; j++)
        squares -= sums[SCALAR_SUMS + j] * theta[j];
    if (counts) {
        log_scale = log(fmin(fmax(0.5 * squares / sums[WEIGHT], 0.01), 10));
    } else {
        /* With no residuals at all, as when all rows share a limit, only their size is known. */
        const double spread = squares > 1e-28 * total ? squares : total;
        log_scale = spread > 0 ? 0.5 * log(spread / sums[WEIGHT]) : 0;
    }
    for (size_t j = p; j < size; j++)
        theta[j] *= log_scale;
    return !counts && squares < 1e-8 * total;
}

#endif
