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

/* Add n rows of a sparse design to the gradient and the information. The design
 * is CSR with sorted columns, the first p for the mean; `terms` is from censlik_row_terms. */
void censlik_add_sparse(size_t n, const int64_t *starts, const int32_t *columns,
                        const double *values, const double *terms, size_t p, size_t parameters,
                        double *gradient, double *information);

#endif
