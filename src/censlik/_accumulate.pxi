# Bindings for csrc/fitting. The fitting layer checks shapes, so these do not.
# Any array that the layer did not just make goes through `aligned`.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free


cdef extern from "fitting/accumulate.h" nogil:
    ctypedef enum sum_kind:
        SUM_LIKELIHOOD
    ctypedef struct fit_design:
        const double *data
        ptrdiff_t row_stride, column_stride
        size_t columns
    ctypedef struct fit_model:
        const censlik_prepared *prepared
        size_t rows
        censlik_column offset, weights
        fit_design mean, scale
    ctypedef struct fit_span:
        int64_t row, design_row, count, period
    ctypedef struct fit_coordinates:
        const double *centre
        const double *gain
        const double *basis
        size_t basis_pitch
    ctypedef struct fit_subsets:
        const double *shares
        size_t count
        bint sharp
    enum: SCALAR_SUMS
    enum: C_SUBSET_POWER "SUBSET_POWER"
    const double C_SUBSET_FLOOR "SUBSET_FLOOR"
    size_t SUBSET_WORKSPACE(size_t, size_t)
    void c_accumulate_subsets "DISPATCH(censlik_accumulate_subsets)"(
        const fit_model *, fit_span, fit_coordinates, const double *, fit_subsets, double *,
        double *)
    enum: C_FIT_BLOCK "FIT_BLOCK"
    size_t FIT_WORKSPACE(size_t)
    void c_accumulate "DISPATCH(censlik_accumulate)"(
        const fit_model *, sum_kind, fit_span, fit_coordinates, const double *, bint, double *,
        double *)
    void c_row_terms "DISPATCH(censlik_row_terms)"(
        const fit_model *, sum_kind, size_t, size_t, const double *, censlik_column, double *)
    void c_summarise "DISPATCH(censlik_summarise)"(fit_design, fit_span, double *)
    uint64_t c_checksum "DISPATCH(censlik_checksum)"(fit_design, size_t, size_t)

cdef extern from "fitting/algebra.h" nogil:
    const double C_LEAST_PIVOT "LEAST_PIVOT"
    double censlik_next_ridge(double, double)
    double censlik_solve(size_t, const double *, const double *, double *, double *)
    void censlik_invert(size_t, const double *, double *, double *)
    ctypedef struct sparse_rows:
        size_t count
        const int64_t *starts
        const int32_t *columns
        const double *values
    void censlik_add_sparse(sparse_rows, const double *, size_t, sparse_rows, double *)
    void censlik_subtract_product(sparse_rows, sparse_rows, double *)

cdef extern from "fitting/coordinates.h" nogil:
    void c_choose_coordinates "choose_coordinates"(const double *, size_t, double, size_t, size_t,
                                                   double *, double *, double *)
    void covariance_to_user(size_t, size_t, const double *, const double *, const double *,
                            double *)

cdef extern from "fitting/gather.h" nogil:
    bint gather_rows(const double *, size_t, size_t, const int64_t *, size_t, double *)

cdef extern from "fitting/start.h" nogil:
    double sharpness(const double *)
    bint scale_start(size_t, size_t, bint, const double *, double, double *)

cdef extern from "fitting/newton.h" nogil:
    enum: CONVERGED
    ctypedef struct step_request:
        int bend
        double damping
        bint sigma_held
    ctypedef struct climb_rules:
        size_t p, q, size, constraints, width, diagonal_stride
        int bend
        double short_step, damping
        bint counts, patient
        double (*solve_wide)(void *, size_t, step_request, double *) noexcept nogil
        void *context
        double *workspace
    ctypedef struct climb_state:
        double rows, sharpness, to_beat, pivot, decrement
        int verdict, iterations
    ctypedef struct climb:
        size_t problem
        climb_state *state
        double *trial
        double *theta
        double *heading
        double *start
        double *base
        double *step
        double *sums
        const double *held
    size_t CLIMB_WORKSPACE(size_t)
    bint c_advance "advance"(const climb_rules *, const climb *, const double *)

LEAST_PIVOT, FIT_BLOCK = C_LEAST_PIVOT, C_FIT_BLOCK
SUBSET_POWER, SUBSET_FLOOR = C_SUBSET_POWER, C_SUBSET_FLOOR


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
    cdef fit_model model = fit_model(&prepared.c, prepared.n, optional_column(offset),
                                     optional_column(weights), none, none)
    model.scale.columns = scale_columns
    return model


cdef class FusedPass:
    """A partition's rows and the coordinates of its problems, bound for passes over them."""

    cdef object owners
    cdef fit_model model
    cdef const int64_t[:, ::1] spans
    cdef const double[:, ::1] centre, gain
    cdef const double[:, :, ::1] basis
    cdef int64_t period

    def __init__(self, data, spans, int64_t period, coordinates):
        offset, weights = aligned(data.offset), aligned(data.weights)
        X, scale, prepared = aligned(data.X), aligned(data.scale), data.likelihood._prepared
        self.owners, self.period = (prepared, offset, weights, X, scale), period
        self.spans, self.basis = aligned(spans), aligned(coordinates.basis)
        self.centre, self.gain = aligned(coordinates.centre), aligned(coordinates.gain)
        self.model = model_of(prepared, offset, weights, 0)
        self.model.mean = design_of(X)
        if scale is not None:
            self.model.scale = design_of(scale)

    cdef void run(self, sum_kind kind, Py_ssize_t problem, const double *theta, size_t size,
                  Py_ssize_t previous, double *workspace, double *sums) noexcept nogil:
        """`previous` is the problem that last used the workspace, or -1."""
        cdef bint repeated = previous == problem or (
            previous >= 0 and self.basis is None
            and self.spans[previous, 1] == self.spans[problem, 1]
            and self.spans[previous, 2] == self.spans[problem, 2])
        cdef fit_model model = self.model
        model.scale.columns = size - model.mean.columns
        if not model.scale.columns:
            model.scale.data = NULL
        c_accumulate(&model, kind, self.span(problem), self.coordinates(problem), theta, repeated,
                     workspace, sums)

    cdef fit_span span(self, Py_ssize_t problem) noexcept nogil:
        return fit_span(self.spans[problem, 0], self.spans[problem, 1], self.spans[problem, 2],
                        self.period)

    cdef fit_coordinates coordinates(self, Py_ssize_t problem) noexcept nogil:
        cdef fit_coordinates coordinates = fit_coordinates(
            &self.centre[problem, 0], &self.gain[problem, 0], NULL, self.centre.shape[1])
        if self.basis is not None:
            coordinates.basis = &self.basis[problem, 0, 0]
        return coordinates

    def fill_subsets(self, problems, points, all_shares, bint sharp, double[:, :, ::1] sums):
        """Fill sums[i, k] for the subset all_shares[i, k] of problems[i], at points[i]."""
        cdef const int64_t[:] which = aligned(problems)
        cdef const double[:, ::1] theta = aligned(points)
        cdef const double[:, :, ::1] shares = aligned(all_shares)
        cdef Py_ssize_t i
        cdef size_t count = shares.shape[1]
        cdef double *workspace = new_workspace(
            FIT_WORKSPACE(theta.shape[1]) + SUBSET_WORKSPACE(self.model.mean.columns, count))
        with nogil:
            for i in range(which.shape[0]):
                c_accumulate_subsets(
                    &self.model, self.span(which[i]), self.coordinates(which[i]), &theta[i, 0],
                    fit_subsets(&shares[i, 0, 0], count, sharp), workspace, &sums[i, 0, 0])
        free(workspace)

    def fill(self, int kind, problems, points, double[:, ::1] sums):
        """Fill sums[i] for problems[i] at points[i]."""
        cdef const int64_t[:] which = aligned(problems)
        cdef const double[:, ::1] theta = aligned(points)
        cdef Py_ssize_t i
        cdef double *workspace = new_workspace(FIT_WORKSPACE(theta.shape[1]))
        with nogil:
            for i in range(which.shape[0]):
                self.run(<sum_kind>kind, which[i], &theta[i, 0], theta.shape[1],
                         which[i - 1] if i else -1, workspace, &sums[i, 0])
        free(workspace)


cdef class Climbs:
    """A batch of the climbs of csrc/fitting/newton.h, for fitting/newton.py."""

    cdef climb_rules rules
    cdef climb_state *states
    cdef double[:, ::1] sums
    cdef double[:, :, ::1] points
    cdef const double[:, :, :] held
    cdef const int64_t[:] which
    cdef object wide_step, error
    cdef readonly object trial, theta, base, heading

    def __init__(self, objective, which, start, sums, held, wide_step, to_beat, bint patient,
                 double damping, double short_step):
        count, size = start.shape
        points = np.zeros((6, count, size))
        points[0] = start
        self.trial, self.theta, self.heading, self.base = points[0], points[1], points[2], points[4]
        self.points, self.sums, self.held, self.wide_step = points, sums.data, held, wide_step
        self.which = aligned(which)
        p, q, _ = objective.blocks
        scale_held = held is not None and held[..., p:].any()
        self.rules = climb_rules(
            p=p, q=0 if scale_held or damping else q, size=size,
            constraints=0 if held is None else self.held.shape[1], width=self.sums.shape[1],
            diagonal_stride=sums.diagonal_stride, bend=0 if scale_held else objective.bend,
            short_step=short_step, damping=damping, counts=objective.family.counts,
            patient=patient, solve_wide=NULL, context=<void *>self,
            workspace=new_workspace(CLIMB_WORKSPACE(size) if wide_step is None else size))
        if wide_step is not None:
            self.rules.solve_wide = call_wide_step
        self.states = <climb_state *>new_workspace((count + 1) * sizeof(climb_state) // 8)
        cdef const int64_t[:] rows = aligned(objective.counts)
        cdef const double[:] sharpness = aligned(objective.sharpness), rivals = to_beat
        cdef Py_ssize_t i
        for i in range(count):
            self.states[i].rows = rows[self.which[i]]
            self.states[i].sharpness = sharpness[self.which[i]]
            self.states[i].to_beat = -INFINITY if rivals is None else rivals[i]

    def __dealloc__(self):
        free(self.rules.workspace)
        free(self.states)

    cdef climb one(self, Py_ssize_t i) noexcept nogil:
        cdef const double *held = NULL
        if self.rules.constraints:
            held = &self.held[i, 0, 0]
        return climb(i, self.states + i, &self.points[0, i, 0], &self.points[1, i, 0],
                     &self.points[2, i, 0], &self.points[3, i, 0], &self.points[4, i, 0],
                     &self.points[5, i, 0], &self.sums[i, 0], held)

    def verdicts(self):
        """Whether each climb converged, its last pivot and decrement, and its iterations."""
        cdef cnp.npy_intp i, count = self.which.shape[0]
        cdef cnp.ndarray converged = cnp.PyArray_EMPTY(1, &count, cnp.NPY_BOOL, 0)
        cdef cnp.ndarray pivot = cnp.PyArray_EMPTY(1, &count, cnp.NPY_DOUBLE, 0)
        cdef cnp.ndarray decrement = cnp.PyArray_EMPTY(1, &count, cnp.NPY_DOUBLE, 0)
        cdef cnp.ndarray iterations = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INT64, 0)
        for i in range(count):
            (<cnp.npy_bool *>converged.data)[i] = self.states[i].verdict == CONVERGED
            (<double *>pivot.data)[i] = self.states[i].pivot
            (<double *>decrement.data)[i] = self.states[i].decrement
            (<int64_t *>iterations.data)[i] = self.states[i].iterations
        return converged, pivot, decrement, iterations

    def advance(self, int64_t[::1] going, const double[:, ::1] sums):
        """Take these climbs' sums. Moves those that go on to the front, and returns how many."""
        cdef Py_ssize_t i, left = 0
        cdef climb current
        with nogil:
            for i in range(going.shape[0]):
                current = self.one(going[i])
                going[left] = going[i]
                left += c_advance(&self.rules, &current, &sums[i, 0])
        if self.error is not None:
            raise self.error
        return left

    def finish(self, FusedPass rows):
        """Run each climb to its end, while its rows are in cache."""
        cdef const int64_t[:] which = self.which
        cdef size_t size = self.rules.size, width = self.rules.width
        cdef double *sums = new_workspace(width + FIT_WORKSPACE(size))
        cdef Py_ssize_t i
        cdef climb current
        with nogil:
            for i in range(which.shape[0]):
                current = self.one(i)
                rows.run(SUM_LIKELIHOOD, which[i], current.trial, size,
                         which[i - 1] if i else -1, sums + width, sums)
                while c_advance(&self.rules, &current, sums):
                    rows.run(SUM_LIKELIHOOD, which[i], current.trial, size, which[i], sums + width,
                             sums)
        free(sums)


cdef double call_wide_step(void *context, size_t problem, step_request request,
                           double *step) noexcept nogil:
    cdef size_t j
    with gil:
        climbs = <Climbs>context
        try:
            if climbs.error is None:
                found, pivot = climbs.wide_step(problem, request.bend, request.damping,
                                                request.sigma_held)
                for j in range(climbs.rules.size):
                    step[j] = found[j]
                return pivot
        except BaseException as error:
            climbs.error = error
    return 0


def row_terms(data, int kind, size_t first, const double[::1] eta, log_scale, size_t scale_columns,
              double[:, ::1] terms):
    offset, weights = aligned(data.offset), aligned(data.weights)
    cdef fit_model model = model_of(data.likelihood._prepared, offset, weights, scale_columns)
    cdef censlik_column scales = optional_column(log_scale)
    with nogil:
        c_row_terms(&model, <sum_kind>kind, first, eta.shape[0], &eta[0], scales, &terms[0, 0])


cdef class SparseRows:
    """A CSR matrix with the types that C expects, or without values its pattern."""

    cdef const int64_t[::1] starts
    cdef const int32_t[::1] columns
    cdef const double[::1] values
    cdef sparse_rows c

    def __init__(self, starts, columns, values=None):
        self.starts = aligned(starts.astype("int64", copy=False))
        self.columns = aligned(columns.astype("int32", copy=False))
        self.c = sparse_rows(len(starts) - 1, &self.starts[0], NULL, NULL)
        if len(columns):
            self.c.columns = &self.columns[0]
        if values is not None and len(values):
            self.values = aligned(values)
            self.c.values = &self.values[0]


def add_sparse(Z, const double[:, ::1] terms, size_t p, starts, columns, double[::1] sums):
    cdef SparseRows design = SparseRows(Z.indptr, Z.indices, Z.data)
    cdef SparseRows pattern = SparseRows(starts, columns)
    with nogil:
        censlik_add_sparse(design.c, &terms[0, 0], p, pattern.c, &sums[SCALAR_SUMS])


def subtract_product(A, B, double[:, ::1] lower):
    cdef SparseRows left = SparseRows(A.indptr, A.indices, A.data)
    cdef SparseRows right = SparseRows(B.indptr, B.indices, B.data)
    with nogil:
        censlik_subtract_product(left.c, right.c, &lower[0, 0])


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


def covariances_to_user(double[:, :, ::1] matrices, size_t p, centres, gains, constants):
    cdef const double[:, ::1] centre = aligned(centres), gain = aligned(gains)
    cdef const double[:, ::1] constant = aligned(constants)
    cdef Py_ssize_t i
    with nogil:
        for i in range(matrices.shape[0]):
            covariance_to_user(matrices.shape[1], p, &centre[i, 0], &gain[i, 0], &constant[i, 0],
                               &matrices[i, 0, 0])


def finish_starts(size_t p, bint counts, const double[:, ::1] sums, const double[:] totals,
                  double[:, ::1] theta, double[::1] sharpnesses):
    """Returns the problems whose residuals have cancelled."""
    cdef Py_ssize_t i
    close = []
    for i in range(theta.shape[0]):
        sharpnesses[i] = sharpness(&sums[i, 0])
        if scale_start(p, theta.shape[1], counts, &sums[i, 0], totals[i], &theta[i, 0]):
            close.append(i)
    return close


def checksum(X, size_t first, size_t stop):
    X = aligned(X)
    cdef fit_design design = design_of(X)
    cdef uint64_t total
    with nogil:
        total = c_checksum(design, first, stop - first)
    return total


def take_rows(values, const int64_t[::1] rows):
    """``values[rows]`` for C-ordered doubles, several times as fast if the rows are shuffled."""
    taken = np.empty((len(rows), *values.shape[1:]))
    cdef const double[::1] source = aligned(values).reshape(-1)
    cdef double[::1] target = taken.reshape(-1)
    cdef size_t length = len(values), columns = values[:1].size
    cdef bint within
    with nogil:
        within = gather_rows(&source[0], length, columns, &rows[0], rows.shape[0], &target[0])
    return taken if within else values[np.asarray(rows)]


def rows_by_group(codes, first_places):
    """A stable counting sort. Group g, of codes that have been counted, starts at its place."""
    cdef const int64_t[:] group = aligned(codes)
    cdef int64_t[::1] place = first_places.copy(), order
    cdef Py_ssize_t i
    order = rows = np.empty(len(codes), np.int64)
    with nogil:
        for i in range(group.shape[0]):
            order[place[group[i]]] = i
            place[group[i]] += 1
    return rows


def next_ridge(double ridge, double pivot):
    return censlik_next_ridge(ridge, pivot)


def solve(const double[:, ::1] sums, const double[:, :] right, double[:, ::1] step,
          double[::1] pivot):
    cdef Py_ssize_t i, n = step.shape[1]
    cdef double *workspace = new_workspace(n * (n + 2))
    with nogil:
        for i in range(sums.shape[0]):
            pivot[i] = censlik_solve(n, &sums[i, SCALAR_SUMS + n], &right[i, 0], workspace,
                                     &step[i, 0])
    free(workspace)


def invert(const double[:, ::1] sums, double[:, :, ::1] inverse):
    cdef Py_ssize_t i, n = inverse.shape[1]
    cdef double *workspace = new_workspace(n * (n + 2))
    with nogil:
        for i in range(sums.shape[0]):
            censlik_invert(n, &sums[i, SCALAR_SUMS + n], workspace, &inverse[i, 0, 0])
    free(workspace)
