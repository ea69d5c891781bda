/* Centring and scaling a design's columns, as fitting/coordinates.py describes. */
#ifndef CENSLIK_COORDINATES_H
#define CENSLIK_COORDINATES_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

/* For columns [from, to) of a summary with `size`. `constant` may already mark indicators that add
 * up to a column of ones; if not, the first column that is constant is used. */
static inline void choose_coordinates(const double *summary, size_t size, double rows, size_t from,
                                      size_t to, double *centre, double *gain, double *constant)
{
    const double *low = summary, *high = summary + size, *total = summary + 2 * size;
    bool has_constant = false;
    for (size_t j = from; j < to; j++)
        has_constant |= constant[j] != 0;
    for (size_t j = from; j < to && !has_constant; j++)
        if ((has_constant = low[j] == high[j] && high[j] != 0))
            constant[j] = 1 / high[j];
    for (size_t j = from; j < to; j++) {
        const bool clear_of_zero = (low[j] > 0 || high[j] < 0) && low[j] < high[j];
        centre[j] = has_constant && clear_of_zero ? total[j] / rows : 0;
        int exponent;
        const double fraction = frexp(fmax(high[j] - centre[j], centre[j] - low[j]), &exponent);
        const int power = (fraction == 0.5) - exponent;
        gain[j] = ldexp(1, power < 1000 ? power : 1000);
    }
}

/* Map a symmetric matrix in place, on both sides, from coordinates with no basis. */
static inline void covariance_to_user(size_t size, size_t p, const double *centre,
                                      const double *gain, const double *constant, double *matrix)
{
    for (size_t j = 0; j < size; j++)
        for (size_t k = 0; k < size; k++)
            matrix[j * size + k] = matrix[j * size + k] * gain[j] * gain[k];
    /* Each of a block's constant columns makes up for each of its centred ones. */
    for (size_t from = 0; from < size; from++) {
        const size_t first = from < p ? 0 : p, stop = from < p ? p : size;
        for (size_t to = first; to < stop && centre[from] != 0; to++) {
            const double share = constant[to] * centre[from];
            if (share == 0)
                continue;
            double *row = matrix + to * size;
            for (size_t k = 0; k < size; k++)
                row[k] -= share * matrix[from * size + k];
            row[to] -= share * row[from];
            for (size_t k = 0; k < size; k++)
                matrix[k * size + to] = row[k];
        }
    }
}

#endif
