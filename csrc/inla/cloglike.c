/* The kernels as R-INLA `cloglike` models. INLA calls with one row and several values of its linear
 * predictor, from many threads. The contract is that of inlaprog/src/cgeneric.h in hrue/r-inla. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "../dispatch.h"
#include "../layout.h"
#include "fail.h"
#include "hyperparameter.h"

enum { INITIAL = 1, LOG_PRIOR, LOGLIKE, CDF, QUIT };

/* A row's first three columns. Two more, if present, are its truncation window. */
typedef enum { Z_N_CENSORED, LOWER_UPPER_N } row_form;

static inline censlik_column repeated(const double *value) { return (censlik_column){value, 0}; }

static inline censlik_rows row_of(int family, row_form form, int ny, const double *y)
{
    const bool coded = form == Z_N_CENSORED, truncated = ny == 5;
    return (censlik_rows){family,
                          repeated(y),
                          repeated(coded ? NULL : y + 1),
                          repeated(coded ? y + 2 : NULL),
                          repeated(coded ? y + 1 : y + 2),
                          repeated(truncated ? y + 3 : NULL),
                          repeated(truncated ? y + 4 : NULL)};
}

static void fill(double *result, int nx, double value)
{
    for (int i = 0; i < nx; i++)
        result[i] = value;
}

static _Noreturn void refuse(const char *reason, int ny, const double *y)
{
    char row[256] = ""; /* a number takes at most 24 characters */
    for (int j = 0, used = 0; j < ny && j < 10; j++)
        used += snprintf(row + used, sizeof row - (size_t)used, j ? ", %.15g" : "%.15g", y[j]);
    fail("no likelihood for the row (%s): %s", row, reason);
}

/* The row's constants are worked out once, in a vector's worth of COPIES, and then repeated for up
 * to POINTS points at a time. Multiples of WIDEST spare the kernels their own padding. */
enum { COPIES = 4, WIDEST = 8, POINTS = 64 };

static censlik_status evaluate(const censlik_rows *row, const double *theta, int nx,
                               const double *x, double *result)
{
    _Alignas(64) double columns[2 * MOST_COLUMNS][POINTS], points[POINTS], values[POINTS];
    censlik_prepared prepared;
    size_t bad_row;
    const size_t column_count = censlik_layout(row, POINTS, &prepared);
    prepared.data = columns[0];
    const censlik_status status = DISPATCH(censlik_prepare)(row, 0, COPIES, &prepared, &bad_row);

    for (int done = 0, filled = COPIES; status == CENSLIK_OK && done < nx; done += POINTS) {
        const int count = nx - done < POINTS ? nx - done : POINTS;
        const int padded = (count + WIDEST - 1) / WIDEST * WIDEST;
        for (; filled < padded; filled += COPIES)
            for (size_t j = 0; j < column_count; j++)
                memcpy(columns[j] + filled, columns[j], COPIES * sizeof(double));
        for (int i = 0; i < padded; i++)
            points[i] = x[done + (i < count ? i : 0)];
        DISPATCH(censlik_evaluate)(&prepared, 0, (size_t)padded, (censlik_column){points, 1},
                                   repeated(has_scale(row->family) ? theta : NULL),
                                   &(censlik_outputs){.loglik = values});
        for (int i = 0; i < padded; i++) /* a plain copy would become a slow string instruction */
            result[done + (i < count ? i : 0)] = values[i];
    }
    return status;
}

/* P(Y <= the recorded value): Z, or an interval's upper end, or its lower if it has no upper. */
static void distribution(censlik_rows row, const double *theta, int nx, const double *x,
                         double *result)
{
    const double least = -INFINITY;
    if (!row.upper.data || (isinf(*row.upper.data) && isfinite(*row.lower.data)))
        row.upper = row.lower;
    row.lower = repeated(&least);
    row.code = repeated(NULL);
    /* The row itself is valid, so a fault here means that no value lies this low. */
    const bool empty = evaluate(&row, theta, nx, x, result) != CENSLIK_OK;
    for (int i = 0; i < nx; i++)
        result[i] = empty ? 0 : exp(result[i]);
}

static void answer(int family, row_form form, int command, const double *theta, int ny,
                   const double *y, int nx, const double *x, double *result)
{
    if (ny != 3 && ny != 5) {
        refuse("it needs 3 columns, or 5 with a truncation window", ny, y);
    } else if (isnan(y[0]) && (form == Z_N_CENSORED || isnan(y[1]))) {
        fill(result, nx, command == LOGLIKE ? 0 : NAN);
    } else {
        const censlik_rows row = row_of(family, form, ny, y);
        const censlik_status status = evaluate(&row, theta, nx, x, result);
        if (status != CENSLIK_OK)
            refuse(censlik_status_text(status), ny, y);
        if (command == CDF)
            distribution(row, theta, nx, x, result);
    }
}

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#define MODEL(name, family, form)                                                                  \
    EXPORTED double *name(int command, double *theta, void *data, int ny, double *y, int nx,       \
                          double *x, double *result)                                               \
    {                                                                                              \
        if ((command == LOGLIKE || command == CDF) && nx > 0)                                      \
            answer(family, form, command, theta, ny, y, nx, x, result);                            \
        return command == INITIAL     ? censlik_inla_initial(family, data)                         \
               : command == LOG_PRIOR ? censlik_inla_log_prior(family, data, theta)                \
                                      : NULL;                                                      \
    }
#define MODELS(name, family)                                                                       \
    MODEL(inla_cloglike_censored_##name, family, Z_N_CENSORED)                                     \
    MODEL(inla_cloglike_interval_##name, family, LOWER_UPPER_N)

MODELS(binomial, CENSLIK_BINOMIAL_LOGIT)
MODELS(binomial_probit, CENSLIK_BINOMIAL_PROBIT)
MODELS(binomial_cloglog, CENSLIK_BINOMIAL_CLOGLOG)
MODELS(poisson, CENSLIK_POISSON)
MODELS(negative_binomial, CENSLIK_NEGATIVE_BINOMIAL)
MODELS(normal, CENSLIK_NORMAL)
MODELS(lognormal, CENSLIK_LOGNORMAL)
