/* Linear algebra for one fit among many, where LAPACK's overhead would exceed the work.
 * Matrices are symmetric, and only their lower triangles are read. */
#ifndef CENSLIK_ALGEBRA_H
#define CENSLIK_ALGEBRA_H

#include <stddef.h>
#include <stdint.h>

/* Pivots are relative to the diagonal. One below this is lost in rounding. */
#define LEAST_PIVOT 1e-11

/* The ridge to try after `ridge`, the unridged matrix having failed at `pivot`. */
double censlik_next_ridge(double ridge, double pivot);

/* Solve matrix * x = right, adding a ridge if the matrix is not positive definite. Returns the
 * least pivot of the matrix as given. The workspace holds n * (n + 2) doubles. */
double censlik_solve(size_t n, const double *matrix, const double *right, double *workspace,
                     double *x);

/* The whole inverse, or NaN if there is none. The workspace is as above. */
void censlik_invert(size_t n, const double *matrix, double *workspace, double *inverse);

/* Remove x's part along a unit vector. */
void censlik_take_out(size_t n, const double *unit, double *x);

/* Change a system, in both triangles, to the one whose solution is best among those at right angles
 * to a unit vector. The workspace holds n doubles. */
void censlik_hold(size_t n, const double *unit, double *matrix, double *right, double *workspace);

/* In the CSR format, with sorted columns. */
typedef struct {
    size_t count;
    const int64_t *starts;
    const int32_t *columns;
    const double *values;
} sparse_rows;

/* Add a sparse design's rows to `sums`: the gradient, the information's entries in the pattern of
 * its lower triangle, and its diagonal. The first p columns are the mean's, and `terms` is from
 * censlik_row_terms. */
void censlik_add_sparse(sparse_rows design, const double *terms, size_t p, sparse_rows pattern,
                        double *sums);

/* Subtract left * right from the lower triangle of a square matrix. */
void censlik_subtract_product(sparse_rows left, sparse_rows right, double *matrix);

#endif
