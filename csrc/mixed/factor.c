#include "factor.h"

#include <stdlib.h>

#include "../simd/vec.h"

INLINE size_t diagonal_at(const factor_pattern *pattern)
{
    return (size_t)pattern->first[pattern->sparse];
}

/* Adding a row of the dense block to this gives its place in that column. */
INLINE ptrdiff_t dense_column_at(const factor_pattern *pattern, size_t column)
{
    return (ptrdiff_t)(diagonal_at(pattern) + (column - pattern->sparse) * pattern->dense);
}

INLINE size_t count_of(const factor_pattern *pattern, size_t column)
{
    return (size_t)(pattern->first[column + 1] - pattern->first[column]);
}

void ISA_NAME(censlik_eliminate)(const factor_pattern *pattern, double *matrix)
{
    double *diagonal = matrix + diagonal_at(pattern);
    for (size_t j = 0; j < pattern->sparse; j++) {
        const int32_t *rows = pattern->rows + pattern->first[j];
        double *column = matrix + pattern->first[j];
        const size_t count = count_of(pattern, j);
        for (size_t a = 0; a < count; a++) {
            const double multiplier = column[a] / diagonal[j];
            const size_t row = (size_t)rows[a];
            if (row < pattern->sparse) {
                diagonal[row] -= multiplier * column[a];
                for (size_t b = a + 1; b < count; b++)
                    matrix[pattern->first[row] + (b - a - 1)] -= multiplier * column[b];
            } else {
                double *restrict later = matrix + dense_column_at(pattern, row);
                for (size_t b = a; b < count; b++)
                    later[rows[b]] -= multiplier * column[b];
            }
            column[a] = multiplier;
        }
    }
}

void ISA_NAME(censlik_substitute)(const factor_pattern *pattern, const double *factor,
                                  bool transposed, size_t width, double *values)
{
    for (size_t done = 0; done < pattern->sparse; done++) {
        const size_t j = transposed ? pattern->sparse - 1 - done : done;
        for (int32_t at = pattern->first[j]; at < pattern->first[j + 1]; at++) {
            const size_t row = (size_t)pattern->rows[at];
            double *restrict to = values + width * (transposed ? j : row);
            const double *restrict from = values + width * (transposed ? row : j);
            for (size_t i = 0; i < width; i++)
                to[i] -= factor[at] * from[i];
        }
    }
}

/* Copy the inverse's entries among `rows` into a square of that pitch. */
static void gather_square(const factor_pattern *pattern, const double *inverse, const int32_t *rows,
                          size_t count, double *square, size_t pitch)
{
    for (size_t a = 0; a < count; a++) {
        const size_t column = (size_t)rows[a];
        if (column >= pattern->sparse) {
            const double *from = inverse + dense_column_at(pattern, column);
            for (size_t b = a; b < count; b++)
                square[a * pitch + b] = square[b * pitch + a] = from[rows[b]];
            continue;
        }
        square[a * pitch + a] = inverse[diagonal_at(pattern) + column];
        const int32_t *at = pattern->rows + pattern->first[column];
        for (size_t b = a + 1; b < count; b++, at++) {
            while (*at != rows[b])
                at++;
            square[a * pitch + b] = square[b * pitch + a] = inverse[at - pattern->rows];
        }
    }
}

/* product = -square column. The square's rows and the product are padded to whole vectors. */
INLINE void multiply(size_t count, const double *square, size_t pitch, const double *column,
                     double *product)
{
    size_t b = 0;
    for (; b + 4 * LANES <= count; b += 4 * LANES) {
        vec sums[4] = {{0}};
        for (size_t a = 0; a < count; a++)
            UNROLLED for (int part = 0; part < 4; part++)
                sums[part] = v_fma(-column[a], v_load(square + a * pitch + b + part * LANES),
                                   sums[part]);
        UNROLLED for (int part = 0; part < 4; part++)
            v_store(product + b + part * LANES, sums[part]);
    }
    for (; b < count; b += LANES) {
        vec sum = {0};
        for (size_t a = 0; a < count; a++)
            sum = v_fma(-column[a], v_load(square + a * pitch + b), sum);
        v_store(product + b, sum);
    }
}

/* Whether a column's rows are the next column, and then that one's rows. */
INLINE bool joins_next(const factor_pattern *pattern, size_t j)
{
    return count_of(pattern, j) == count_of(pattern, j + 1) + 1 &&
           (size_t)pattern->rows[pattern->first[j]] == j + 1;
}

/* Columns that share their later rows gather those once, and each adds its own to the square. */
bool ISA_NAME(censlik_invert_on_pattern)(const factor_pattern *pattern, double *matrix)
{
    size_t most = 0;
    for (size_t j = 0; j < pattern->sparse; j++)
        most = count_of(pattern, j) > most ? count_of(pattern, j) : most;
    double *work = calloc((most + 2) * (most + 1) + 2 * LANES, sizeof(double));
    if (!work)
        return false;
    double *product = work + (most + 1) * (most + 1) + LANES;
    double *diagonal = matrix + diagonal_at(pattern);
    for (size_t end = pattern->sparse, start; end > 0; end = start) {
        for (start = end - 1; start > 0 && joins_next(pattern, start - 1);)
            start--;
        const size_t pitch = count_of(pattern, start) + 1;
        gather_square(pattern, matrix, pattern->rows + pattern->first[end - 1],
                      count_of(pattern, end - 1), work + (end - start) * (pitch + 1), pitch);
        for (size_t j = end; j-- > start;) {
            double *column = matrix + pattern->first[j], *corner = work + (j - start) * (pitch + 1);
            const size_t count = count_of(pattern, j);
            double variance = 1 / diagonal[j];
            multiply(count, corner + pitch + 1, pitch, column, product);
            for (size_t a = 0; a < count; a++) {
                variance -= column[a] * product[a];
                column[a] = corner[a + 1] = corner[(a + 1) * pitch] = product[a];
            }
            diagonal[j] = *corner = variance;
        }
    }
    free(work);
    return true;
}

void ISA_NAME(censlik_locate)(const factor_pattern *pattern, size_t count, const int64_t *rows,
                              const int64_t *columns, int64_t *places)
{
    for (size_t i = 0; i < count; i++) {
        const size_t column = (size_t)columns[i];
        if (column >= pattern->sparse) {
            places[i] = dense_column_at(pattern, column) + rows[i];
        } else if (rows[i] == columns[i]) {
            places[i] = (int64_t)(diagonal_at(pattern) + column);
        } else {
            size_t at = (size_t)pattern->first[column];
            for (size_t left = count_of(pattern, column); left > 1; left -= left / 2)
                at += pattern->rows[at + left / 2] <= rows[i] ? left / 2 : 0;
            places[i] = (int64_t)at;
        }
    }
}
