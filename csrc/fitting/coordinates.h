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

#endif
