# Bindings for csrc/fitting. The fitting layer checks shapes, so these do not.
# Any array that the layer did not just make goes through `aligned`.

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free


cdef extern from "fitting/accumulate.h" nogil:
    ctypedef enum sum_kind:
        pass
    ctypedef struct fit_design:
        const double *data
        ptrdiff_t row_stride, column_stride
        size_t columns
    ctypedef struct fit_model:
        const censlik_prepared *prepared
        censlik_column offset, weights
        fit_design mean, scale
        const int64_t *cluster
        double *cluster_scores
    ctypedef struct fit_span:
        int64_t row, design_row, count, period
    ctypedef struct fit_coordinates:
        const double *centre
        const double *gain
        const double *basis
        size_t basis_pitch
    enum: SCALAR_SUMS
    size_t FIT_WORKSPACE(size_t)
    void c_accumulate "DISPATCH(censlik_accumulate)"(
        const fit_model *, sum_kind, fit_span, fit_coordinates, const double *, double *, double *)
    void c_row_terms "DISPATCH(censlik_row_terms)"(
        const fit_model *, sum_kind, size_t, size_t, const double *, censlik_column, double *)
    void c_summarise "DISPATCH(censlik_summarise)"(fit_design, fit_span, double *)
    uint64_t c_checksum "DISPATCH(censlik_checksum)"(fit_design, size_t, size_t)

cdef extern from "fitting/algebra.h" nogil:
    const double C_LEAST_PIVOT "LEAST_PIVOT"
    double censlik_next_ridge(double, double)
    double censlik_solve(size_t, const double *, const double *, double *, double *)
    void censlik_invert(size_t, const double *, double *, double *)
    void censlik_add_sparse(size_t, const int64_t *, const int32_t *, const double *,
                            const double *, size_t, size_t, double *, double *)

cdef extern from "fitting/coordinates.h" nogil:
    void c_choose_coordinates "choose_coordinates"(const double *, size_t, double, size_t, size_t,
                                                   double *, double *, double *)

cdef extern from "fitting/steps.h" nogil:
    enum: CLIMBING
    ctypedef struct climb_rules:
        size_t p, q, size
        int bend
        double short_step
        bint counts, patient, last
    ctypedef struct climb_state:
        double verdict
    void take_step(size_t, int, const double *, const double *, double *)
    void plan_step(climb_rules, climb_state *, double *, double, const double *, const double *,
                   double *, double *, double *)

cdef extern from "fitting/groups.h" nogil:
    void c_count_rows "count_rows"(size_t, const int64_t *, int64_t, int64_t *)
    void c_place_rows "place_rows"(size_t, const int64_t *, int64_t, int64_t, int64_t *, int64_t *)
    void c_gather_rows "gather_rows"(size_t, const int64_t *, const double *, ptrdiff_t, ptrdiff_t,
                                     ptrdiff_t, double *)

LEAST_PIVOT = C_LEAST_PIVOT


cdef object aligned(values):
    """An array, or None. One from an out-of-band pickle, as Dask's are, can start at any byte."""
    if values is None or cnp.PyArray_CHKFLAGS(<cnp.ndarray?>values, cnp.NPY_ARRAY_ALIGNED):
        return values
    return values.copy()


cdef double *new_workspace(size_t count) except NULL:
    cdef double *workspace = <double *>calloc(count, sizeof(double))
    if workspace == NULL:
        raise MemoryError()
    return workspace


cdef fit_design design_of(const double[:, :] matrix):
    return fit_design(&matrix[0, 0], matrix.strides[0] // 8, matrix.strides[1] // 8,
                      matrix.shape[1])


cdef censlik_column optional_column(const double[:] values):
    if values is None:
        return censlik_column(NULL, 0)
    return censlik_column(&values[0], values.strides[0] // 8)


cdef fit_model model_of(Prepared prepared, offset, weights, size_t scale_columns):
    cdef fit_design none = fit_design(NULL, 0, 0, 0)
    cdef fit_model model = fit_model(&prepared.c, optional_column(offset),
                                     optional_column(weights), none, none, NULL, NULL)
    model.scale.columns = scale_columns
    return model


def accumulate(Prepared prepared, offset, weights, X, scale, row_spans, int64_t period, int kind,
               problems, centres, gains, bases, points, double[:, ::1] sums,
               const int64_t[::1] cluster=None, double[:, ::1] cluster_scores=None):
    """Fill sums[i] for problems[i] at points[i]. `cluster` begins at the first span's row."""
    offset, weights, X, scale = aligned(offset), aligned(weights), aligned(X), aligned(scale)
    cdef const int64_t[:, ::1] spans = aligned(row_spans)
    cdef const int64_t[::1] which = aligned(problems)
    cdef const double[:, ::1] centre = aligned(centres), gain = aligned(gains)
    cdef const double[:, :, ::1] basis = aligned(bases)
    cdef const double[:, ::1] theta = aligned(points)
    cdef fit_design mean = design_of(X)
    cdef fit_model model = model_of(prepared, offset, weights, theta.shape[1] - mean.columns)
    model.mean = mean
    if scale is not None and model.scale.columns:
        model.scale = design_of(scale)
    if cluster is not None:
        model.cluster = &cluster[0] - spans[0, 0]
        model.cluster_scores = &cluster_scores[0, 0]
    cdef bint rebased = basis is not None
    cdef fit_coordinates coordinates = fit_coordinates(NULL, NULL, NULL, centre.shape[1])
    cdef fit_span span = fit_span(0, 0, 0, period)
    cdef Py_ssize_t i, j
    cdef double *workspace = new_workspace(FIT_WORKSPACE(theta.shape[1]))
    with nogil:
        for i in range(which.shape[0]):
            j = which[i]
            coordinates.centre, coordinates.gain = &centre[j, 0], &gain[j, 0]
            if rebased:
                coordinates.basis = &basis[j, 0, 0]
            span.row, span.design_row, span.count = spans[j, 0], spans[j, 1], spans[j, 2]
            c_accumulate(&model, <sum_kind>kind, span, coordinates, &theta[i, 0], workspace,
                         &sums[i, 0])
    free(workspace)


def row_terms(Prepared prepared, offset, weights, int kind, size_t first, const double[::1] eta,
              log_scale, size_t scale_columns, double[:, ::1] terms):
    offset, weights = aligned(offset), aligned(weights)
    cdef fit_model model = model_of(prepared, offset, weights, scale_columns)
    cdef censlik_column scales = optional_column(log_scale)
    with nogil:
        c_row_terms(&model, <sum_kind>kind, first, eta.shape[0], &eta[0], scales, &terms[0, 0])


def add_sparse(const int64_t[::1] starts, indices, const double[::1] values,
               const double[:, ::1] terms, size_t p, size_t parameters, double[::1] sums):
    cdef const int32_t[::1] columns = aligned(indices)
    with nogil:
        censlik_add_sparse(terms.shape[1], &starts[0], &columns[0], &values[0], &terms[0, 0], p,
                           parameters, &sums[SCALAR_SUMS], &sums[SCALAR_SUMS + parameters])


def summarise(X, row_spans, double[:, :, ::1] summary):
    X = aligned(X)
    cdef const int64_t[:, ::1] spans = aligned(row_spans)
    cdef fit_design design = design_of(X)
    cdef fit_span span = fit_span(0, 0, 0, 1)
    cdef Py_ssize_t i
    with nogil:
        for i in range(spans.shape[0]):
            span.design_row, span.count = spans[i, 1], spans[i, 2]
            c_summarise(design, span, &summary[i, 0, 0])


def choose_coordinates(summaries, row_counts, size_t p, double[:, ::1] centre, double[:, ::1] gain,
                       double[:, ::1] constant):
    cdef const double[:, :, ::1] summary = aligned(summaries)
    cdef const int64_t[:] counts = aligned(row_counts)
    cdef Py_ssize_t i
    cdef size_t size = summary.shape[2]
    for i in range(summary.shape[0]):
        c_choose_coordinates(&summary[i, 0, 0], size, counts[i], 0, p, &centre[i, 0], &gain[i, 0],
                             &constant[i, 0])
        c_choose_coordinates(&summary[i, 0, 0], size, counts[i], p, size, &centre[i, 0],
                             &gain[i, 0], &constant[i, 0])


def checksum(X, size_t first, size_t stop):
    X = aligned(X)
    cdef fit_design design = design_of(X)
    cdef uint64_t total
    with nogil:
        total = c_checksum(design, first, stop - first)
    return total


def next_ridge(double ridge, double pivot):
    return censlik_next_ridge(ridge, pivot)


def solve(const double[:, ::1] sums, double[:, ::1] step, double[::1] pivot):
    cdef Py_ssize_t i, n = step.shape[1]
    cdef double *workspace = new_workspace(n * (n + 2))
    with nogil:
        for i in range(sums.shape[0]):
            pivot[i] = censlik_solve(n, &sums[i, SCALAR_SUMS + n], &sums[i, SCALAR_SUMS],
                                     workspace, &step[i, 0])
    free(workspace)


def invert(const double[:, ::1] sums, double[:, :, ::1] inverse):
    cdef Py_ssize_t i, n = inverse.shape[1]
    cdef double *workspace = new_workspace(n * (n + 2))
    with nogil:
        for i in range(sums.shape[0]):
            censlik_invert(n, &sums[i, SCALAR_SUMS + n], workspace, &inverse[i, 0, 0])
    free(workspace)


def plan_steps(size_t p, size_t q, int bend, double short_step, bint counts, bint patient,
               bint last, double[:, ::1] states, double[:, ::1] sums, const double[::1] pivot,
               const double[:, ::1] theta, const double[:, ::1] start, double[:, ::1] step,
               double[:, ::1] heading, double[:, ::1] next):
    """Returns the number of problems whose climb is over."""
    cdef climb_rules rules = climb_rules(p, q, theta.shape[1], bend, short_step, counts, patient,
                                         last)
    cdef climb_state *state
    cdef Py_ssize_t i, over = 0
    with nogil:
        for i in range(theta.shape[0]):
            state = <climb_state *>&states[i, 0]
            plan_step(rules, state, &sums[i, 0], pivot[i], &theta[i, 0], &start[i, 0], &step[i, 0],
                      &heading[i, 0], &next[i, 0])
            over += state.verdict != <double>CLIMBING
    return over


def take_steps(int bend, const double[:, ::1] theta, const double[:, ::1] step,
               double[:, ::1] end):
    cdef Py_ssize_t i
    for i in range(theta.shape[0]):
        take_step(theta.shape[1], bend, &theta[i, 0], &step[i, 0], &end[i, 0])


def count_rows(labels, int64_t least, int64_t[::1] counts):
    cdef const int64_t[::1] codes = aligned(labels)
    with nogil:
        c_count_rows(codes.shape[0], &codes[0], least, &counts[0])


def place_rows(labels, int64_t least, int64_t first, int64_t[::1] free_places, int64_t[::1] order):
    cdef const int64_t[::1] codes = aligned(labels)
    with nogil:
        c_place_rows(codes.shape[0], &codes[0], least, first, &free_places[0], &order[0])


def gather_rows(values, positions, double[:, ::1] out):
    values = aligned(values)
    cdef const int64_t[::1] rows = aligned(positions)
    cdef fit_design source = design_of(values)
    cdef size_t count = len(values)
    cdef bint inside = True
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0]):
            inside &= <size_t>rows[i] < count
        if inside:
            c_gather_rows(rows.shape[0], &rows[0], source.data, source.row_stride,
                          source.column_stride, source.columns, &out[0, 0])
    if not inside:
        raise IndexError("rows out of range")
