/* From designs and coefficients to sums over rows, in one pass, for a list of problems. */
#ifndef CENSLIK_ACCUMULATE_H
#define CENSLIK_ACCUMULATE_H

#include <stdbool.h>

#include "../dispatch.h"

/* What is summed. A row is informative if it has weight and does not span its whole range. */
typedef enum {
    SUM_LIKELIHOOD, /* the log-likelihood and its derivatives; extra: log_scale */
    SUM_VALUE,      /* the log-likelihood alone */
    SUM_GRADIENT,   /* the log-likelihood and its gradient */
    SUM_START,      /* least squares on a guess at each eta; extra: the fourth powers of
                     * censored rows' counts, or replicates */
    SUM_GRAM,       /* the designs' cross-products over informative rows */
    SUM_DIRECTION,  /* with eta a direction: how far rows move against their open side (value)
                     * and along it (extra), those sides (gradient), and the cross-product of
                     * the rows that have none (information) */
    SUM_UNSATURATED /* as SUM_GRAM, without the open rows whose probability has all but reached 1 */
} sum_kind;

/* One row's part in each sum, before the designs multiply it. */
enum { VALUE, WEIGHT, EXTRA, D_ETA, D_SCALE, ETA_ETA, ETA_SCALE, SCALE_SCALE, TERMS };

/* A problem's sums are the first three terms, the gradient, then the information: minus the
 * Hessian, as a full matrix. */
#define SCALAR_SUMS 3

typedef struct {
    const double *data;
    ptrdiff_t row_stride, column_stride;
    size_t columns;
} fit_design;

typedef struct {
    const censlik_prepared *prepared;
    size_t rows; /* that are prepared */
    censlik_column offset, weights;
    fit_design mean;
    /* Without data: one column is a constant, and none is a log_scale of -inf. */
    fit_design scale;
} fit_model;

/* Where a problem's rows are. Problems that share a design have one design_row. A sample of the
 * rows is one block in every `period`. */
typedef struct {
    int64_t row, design_row, count, period;
} fit_span;

/* Column j is used as (x - centre[j]) * gain[j]; all are then multiplied by the upper
 * triangular basis, unless it is NULL. */
typedef struct {
    const double *centre, *gain, *basis;
    size_t basis_pitch;
} fit_coordinates;

/* The doubles of workspace that censlik_accumulate needs. */
#define FIT_BLOCK 128
#define FIT_PITCH (FIT_BLOCK + 8) /* keeps the columns of a block in different cache sets */
#define FIT_WORKSPACE(parameters)                                                                 \
    (8 + ((parameters) + TERMS + 3) * FIT_PITCH + 8 * ((parameters) + 1) * (parameters))

/* The workspace starts as zeros, and serves calls for one model. `repeated` says that the last was
 * for the same rows of the design, in the same coordinates. */
DECLARE_FOR_EACH_ISA(void, censlik_accumulate,
                     (const fit_model *, sum_kind, fit_span, fit_coordinates, const double *theta,
                      bool repeated, double *workspace, double *sums));

/* Subsets of the rows, marked out by the scale's q columns z. Each has q + 1 `shares`, and weighs a
 * row by shares[0] + z . shares[1:]; or if `sharp` by that number's SUBSET_POWER, taking it to be
 * at least 0, plus SUBSET_FLOOR, so that every subset fixes every coefficient. */
typedef struct {
    const double *shares;
    size_t count;
    bool sharp;
} fit_subsets;

#define SUBSET_POWER 8
#define SUBSET_FLOOR 1e-6
#define SUBSET_WORKSPACE(p, subsets) (8 * (subsets) * (((p) + 1) * (p) + 1))

/* For each subset, the sums of the likelihood in the mean's coordinates alone, with the subset's
 * information on a common log_scale for EXTRA, and that of all rows for VALUE. The model must have
 * a design for the scale. The workspace is FIT_WORKSPACE plus SUBSET_WORKSPACE. */
DECLARE_FOR_EACH_ISA(void, censlik_accumulate_subsets,
                     (const fit_model *, fit_span, fit_coordinates, const double *theta,
                      fit_subsets, double *workspace, double *sums));

/* The terms of rows [first, first + n) as a TERMS by n matrix, for designs multiplied elsewhere.
 * eta leaves out the offset. */
DECLARE_FOR_EACH_ISA(void, censlik_row_terms,
                     (const fit_model *, sum_kind, size_t first, size_t n, const double *eta,
                      censlik_column log_scale, double *terms));

/* Each column's least value, greatest value and total, as a 3 by columns matrix. */
DECLARE_FOR_EACH_ISA(void, censlik_summarise, (fit_design, fit_span, double *summary));

/* Of the entries of rows [first, first + n) and their places, whatever the layout. The checksums
 * of several runs of rows add up, modulo 2^64, to that of them all. */
DECLARE_FOR_EACH_ISA(uint64_t, censlik_checksum, (fit_design, size_t first, size_t n));

#endif
