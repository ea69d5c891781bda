/* censlik: censored log-likelihoods and their derivatives, one value a row.
 *
 * A row is a closed interval [lower, upper] known to hold Y. Its log-likelihood is
 * log P(lower <= Y <= upper), or the log density if it is exact and continuous.
 * No function allocates, and all may be called from several threads at once.
 * Outputs must not overlap inputs. */
#ifndef CENSLIK_H
#define CENSLIK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef CENSLIK_EXPORT /* building the shared library, in which all else is hidden */
#pragma GCC visibility push(default)
#endif

typedef enum {
    CENSLIK_BINOMIAL_LOGIT = 0,
    CENSLIK_BINOMIAL_PROBIT = 1,
    CENSLIK_BINOMIAL_CLOGLOG = 2,
    CENSLIK_POISSON = 3,
    CENSLIK_NEGATIVE_BINOMIAL = 4,
    CENSLIK_NORMAL = 5,
    CENSLIK_LOGNORMAL = 6
} censlik_family;

typedef enum {
    CENSLIK_OK = 0,
    CENSLIK_BAD_FAMILY = 1,
    CENSLIK_BAD_CODE = 2,       /* a censoring code other than 0, 1 or 2 */
    CENSLIK_BAD_SIZE = 3,       /* trials not whole from 0 to 1e15; another N not positive */
    CENSLIK_NAN_BOUND = 4,
    CENSLIK_REVERSED = 5,       /* lower > upper */
    CENSLIK_IMPOSSIBLE = 6,     /* the row holds no value that the family can take */
    CENSLIK_TOO_LARGE = 7,      /* a finite count bound past 1e15 */
    CENSLIK_BAD_WINDOW = 8,     /* the truncation window is NaN, reversed or has no probability */
    CENSLIK_OUTSIDE_WINDOW = 9  /* the window leaves none of the row, or one point of a range */
} censlik_status;

/* Row i is data[i * stride], so a stride of 0 repeats one value. NULL data means absent. */
typedef struct {
    const double *data;
    ptrdiff_t stride;
} censlik_column;

/* Observations as the caller holds them. Zero the members that do not apply. */
typedef struct {
    int32_t family;              /* a censlik_family */
    censlik_column lower;        /* Z, if code is given */
    censlik_column upper;        /* absent: equal to lower */
    censlik_column code;         /* 0: Y = Z;  1: Y <= Z;  2: Y >= Z */
    censlik_column size;         /* trials, exposure or replicates; absent: 1 */
    censlik_column window_lower; /* truncation; absent: -inf */
    censlik_column window_upper; /* absent: inf */
} censlik_rows;

/* Checked rows with everything that does not depend on eta, in the caller's storage.
 * Column j of row i is data[j * pitch + i]. Columns 0 and 1 are the bounds, cut to the
 * support and the window (and logged, for the lognormal); column 2 is N if `sized`. If
 * `truncated`, the second half of the columns describes the window in the same way.
 * Rows are independent, so they may be reordered or selected. The other columns are for this
 * release of the library alone: do not store them. */
typedef struct {
    int32_t family;
    int32_t sized;
    int32_t truncated;
    size_t pitch;
    double *data;
} censlik_prepared;

/* Contiguous results. A NULL member is skipped, and higher orders cost time only if asked for.
 * Derivatives in log_scale are 0 for a family without one. */
typedef struct {
    double *loglik, *d_eta, *d_eta_eta, *d_scale, *d_eta_scale, *d_scale_scale;
} censlik_outputs;

/* A parameter for several draws: row i of draw d is element d * draw_stride + i * stride. */
typedef struct {
    const void *data;
    ptrdiff_t draw_stride, stride;
} censlik_grid;

/* Parameters and results for every prepared row, as array libraries hold them. */
typedef struct {
    size_t draws, n;
    censlik_grid eta, log_scale;
    void *out[6];          /* as in censlik_outputs, each of draws * n elements */
    int32_t float_inputs;  /* eta and log_scale hold floats, not doubles */
    int32_t float_outputs; /* the arithmetic is in doubles either way */
    int32_t threads;       /* at most this many; 0: the CPUs that the process may use */
} censlik_batch;

/* Describe storage for n rows, leaving `data` for the caller to point at
 * n * (the returned number of columns) doubles. Returns 0 for an unknown family. */
size_t censlik_layout(const censlik_rows *rows, size_t n, censlik_prepared *prepared);

/* Check and prepare rows [first, first + n). On failure, *bad_row is the first bad one. */
censlik_status censlik_prepare(const censlik_rows *rows, size_t first, size_t n,
                               const censlik_prepared *prepared, size_t *bad_row);

/* Evaluate prepared rows [first, first + n). Element 0 of eta, log_scale and the outputs
 * belongs to row `first`. An absent log_scale is 0. */
void censlik_evaluate(const censlik_prepared *prepared, size_t first, size_t n,
                      censlik_column eta, censlik_column log_scale, const censlik_outputs *out);

/* censlik_prepare and censlik_evaluate in one pass that needs no storage. */
censlik_status censlik_evaluate_rows(const censlik_rows *rows, size_t first, size_t n,
                                     censlik_column eta, censlik_column log_scale,
                                     const censlik_outputs *out, size_t *bad_row);

/* Evaluate prepared rows [0, n) for each draw. Large work is shared among threads that end with
 * the call, and the results do not depend on their number. The CPUs that the process may use are
 * those of its affinity, within any cgroup quota, OMP_NUM_THREADS and PYTHON_CPU_COUNT. */
void censlik_evaluate_batch(const censlik_prepared *prepared, const censlik_batch *batch);

/* What a status means, in a few words. */
const char *censlik_status_text(censlik_status status);

/* The instruction set in use: the one that CENSLIK_ISA names, or else this CPU's widest. */
const char *censlik_isa(void);

/* This CPU's instruction sets, widest first; NULL past the last. */
const char *censlik_available_isa(size_t index);

/* Switch the whole process to another instruction set. Returns 0 if this CPU lacks it. */
int censlik_use_isa(const char *name);

/* Changes only when an existing type or member of the table does. */
#define CENSLIK_ABI_VERSION 1

/* The functions above, for callers that do not link to them: see censlik_python.h. */
typedef struct {
    uint32_t abi_version;
    uint32_t size; /* of the table, which only grows */
    size_t (*layout)(const censlik_rows *, size_t, censlik_prepared *);
    censlik_status (*prepare)(const censlik_rows *, size_t, size_t, const censlik_prepared *,
                              size_t *);
    void (*evaluate)(const censlik_prepared *, size_t, size_t, censlik_column, censlik_column,
                     const censlik_outputs *);
    censlik_status (*evaluate_rows)(const censlik_rows *, size_t, size_t, censlik_column,
                                    censlik_column, const censlik_outputs *, size_t *);
    void (*evaluate_batch)(const censlik_prepared *, const censlik_batch *);
    const char *(*status_text)(censlik_status);
    const char *(*isa)(void);
} censlik_api;

const censlik_api *censlik_get_api(void);

#ifdef CENSLIK_EXPORT
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif
