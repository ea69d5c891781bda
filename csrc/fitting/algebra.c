#include "algebra.h"

#include <math.h>
#include <string.h>

#include "accumulate.h"

#define INLINE static inline __attribute__((always_inline))

/* Calls f(n, ...), with n a constant where it is small: then loops would cost more than sums. */
#define WITH_CONSTANT_SIZE(f, n, ...)                                                             \
    (n == 2   ? f(2, __VA_ARGS__)                                                                 \
     : n == 3 ? f(3, __VA_ARGS__)                                                                 \
     : n == 4 ? f(4, __VA_ARGS__)                                                                 \
     : n == 5 ? f(5, __VA_ARGS__)                                                                 \
              : f(n, __VA_ARGS__))

INLINE double dot(size_t n, const double *a, const double *b)
{
    double even = 0, odd = 0;
    size_t k = 0;
    for (; k + 1 < n; k += 2)
        even += a[k] * b[k], odd += a[k + 1] * b[k + 1];
    return even + odd + (k < n ? a[k] * b[k] : 0);
}

/* L D L' of the matrix plus ridge * sizes on its diagonal: L below the diagonal of `factor`, and
 * 1 / D on it. Returns the least pivot, stopping at the first that is too small. */
INLINE double factorise_sized(size_t n, const double *matrix, const double *sizes, double ridge,
                        double least_pivot, double *scratch, double *factor)
{
    double least = 1;
    for (size_t j = 0; j < n; j++) {
        double *row = factor + j * n;
        for (size_t k = 0; k < j; k++) {
            scratch[k] = matrix[j * n + k] - dot(k, scratch, factor + k * n);
            row[k] = scratch[k] * factor[k * n + k];
        }
        const double rest = matrix[j * n + j] + ridge * sizes[j] - dot(j, scratch, row);
        const double pivot = rest / sizes[j];
        if (!(pivot > least_pivot))
            return isnan(pivot) ? -1 : pivot;
        least = pivot < least ? pivot : least;
        row[j] = 1 / rest;
    }
    return least;
}

static double factorise(size_t n, const double *restrict matrix, const double *restrict sizes,
                        double ridge, double least_pivot, double *restrict scratch,
                        double *restrict factor)
{
    return WITH_CONSTANT_SIZE(factorise_sized, n, matrix, sizes, ridge, least_pivot, scratch,
                              factor);
}

INLINE void substitute_sized(size_t n, const double *factor, double *x)
{
    for (size_t j = 1; j < n; j++)
        x[j] -= dot(j, factor + j * n, x);
    for (size_t j = 0; j < n; j++)
        x[j] *= factor[j * n + j];
    for (size_t j = n; j-- > 1;)
        for (size_t k = 0; k < j; k++)
            x[k] -= factor[j * n + k] * x[j];
}

static void substitute(size_t n, const double *restrict factor, double *restrict x)
{
    WITH_CONSTANT_SIZE(substitute_sized, n, factor, x);
}

double censlik_next_ridge(double ridge, double pivot)
{
    if (ridge > 0)
        return ridge * (ridge < 1e-3 || ridge > 1e3 ? 100 : 3);
    return fmin(fmax(-pivot, 100 * LEAST_PIVOT), 1e-2);
}

double censlik_solve(size_t n, const double *matrix, const double *right, double *workspace,
                     double *x)
{
    double *sizes = workspace + n * n, *scratch = sizes + n;
    /* Where there is a slope but no curvature, the step is huge but finite. */
    for (size_t j = 0; j < n; j++) {
        x[j] = right[j];
        sizes[j] = fabs(matrix[j * n + j]) + 1e-290;
        if (sizes[j] < 1e-280 || 1e150 * sizes[j] < fabs(right[j]))
            sizes[j] += 1e-50 * fabs(right[j]) + 1e-280;
    }
    const double pivot = factorise(n, matrix, sizes, 0, LEAST_PIVOT, scratch, workspace);
    if (pivot <= LEAST_PIVOT) {
        /* A diagonal that is small beside its row would need a ridge that stops all the others. */
        for (size_t j = 1; j < n; j++)
            for (size_t k = 0; k < j; k++)
                sizes[j] = fmax(sizes[j], matrix[j * n + k] / sizes[k] * matrix[j * n + k]);
        double ridge = censlik_next_ridge(0, pivot);
        while (ridge < 1e300 && factorise(n, matrix, sizes, ridge, 0, scratch, workspace) <= 0)
            ridge = censlik_next_ridge(ridge, pivot);
        /* Twice a ridge that suffices leaves the matrix well clear of singular. */
        if (factorise(n, matrix, sizes, 2 * ridge, 0, scratch, workspace) <= 0) {
            for (size_t j = 0; j < n; j++)
                x[j] = (double)NAN;
            return pivot;
        }
    }
    substitute(n, workspace, x);
    return pivot;
}

void censlik_invert(size_t n, const double *matrix, double *workspace, double *inverse)
{
    double *sizes = workspace + n * n, *scratch = sizes + n;
    for (size_t j = 0; j < n; j++)
        sizes[j] = fabs(matrix[j * n + j]);
    const int singular = factorise(n, matrix, sizes, 0, 0, scratch, workspace) <= 0;
    for (size_t j = 0; j < n; j++) {
        double *row = inverse + j * n;
        for (size_t k = 0; k < n; k++)
            row[k] = singular ? (double)NAN : k == j;
        if (!singular)
            substitute(n, workspace, row);
    }
}

void censlik_take_out(size_t n, const double *unit, double *x)
{
    const double along = dot(n, unit, x);
    for (size_t j = 0; j < n; j++)
        x[j] -= along * unit[j];
}

void censlik_hold(size_t n, const double *unit, double *matrix, double *right, double *workspace)
{
    /* Any curvature will do along the vector itself; this one keeps the pivots in scale. */
    double curvature = 0;
    memset(workspace, 0, n * sizeof(double));
    for (size_t j = 0; j < n; j++) {
        double *row = matrix + j * n;
        curvature += unit[j] * unit[j] * fabs(row[j]);
        censlik_take_out(n, unit, row);
        for (size_t k = 0; k < n; k++)
            workspace[k] += unit[j] * row[k];
    }
    curvature = curvature > 0 ? curvature : 1;
    for (size_t j = 0; j < n; j++)
        for (size_t k = 0; k < n; k++)
            matrix[j * n + k] =
                matrix[j * n + k] - unit[j] * workspace[k] + curvature * unit[j] * unit[k];
    censlik_take_out(n, unit, right);
}

/* Where an entry is. Most are in a run of columns from 0, and need no search. */
INLINE int64_t place_of(sparse_rows pattern, size_t row, int32_t column)
{
    int64_t at = pattern.starts[row], count = pattern.starts[row + 1] - at;
    if (column < count && pattern.columns[at + column] == column)
        return at + column;
    for (; count > 1; count -= count / 2)
        at += pattern.columns[at + count / 2] <= column ? count / 2 : 0;
    return at;
}

void censlik_add_sparse(sparse_rows design, const double *terms, size_t p, sparse_rows pattern,
                        double *sums)
{
    const size_t n = design.count;
    const double *values = design.values;
    double *lower = sums + pattern.count, *diagonal = lower + pattern.starts[pattern.count];
    for (size_t i = 0; i < n; i++)
        for (int64_t a = design.starts[i]; a < design.starts[i + 1]; a++) {
            const size_t j = (size_t)design.columns[a];
            const double with_mean = values[a] * terms[(j < p ? ETA_ETA : ETA_SCALE) * n + i];
            const double with_scale = values[a] * terms[SCALE_SCALE * n + i];
            sums[j] += values[a] * terms[(j < p ? D_ETA : D_SCALE) * n + i];
            diagonal[j] -= (j < p ? with_mean : with_scale) * values[a];
            for (int64_t b = design.starts[i]; b < a; b++)
                lower[place_of(pattern, j, design.columns[b])] -=
                    ((size_t)design.columns[b] < p ? with_mean : with_scale) * values[b];
        }
}

void censlik_subtract_product(sparse_rows left, sparse_rows right, double *matrix)
{
    for (size_t j = 0; j < left.count; j++)
        for (int64_t a = left.starts[j]; a < left.starts[j + 1]; a++) {
            const int64_t *ends = right.starts + left.columns[a];
            const double factor = left.values[a];
            for (int64_t b = ends[0]; b < ends[1] && (size_t)right.columns[b] <= j; b++)
                matrix[j * left.count + (size_t)right.columns[b]] -= factor * right.values[b];
        }
}
