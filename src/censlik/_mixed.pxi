# Bindings for csrc/mixed. The mixed layer checks shapes, so these do not.

from libc.stdint cimport int32_t, int64_t


cdef extern from "mixed/sites.h" nogil:
    ctypedef struct site_rules:
        size_t count
        const int64_t *first
        const double *table
    ctypedef struct site_model:
        const censlik_prepared *prepared
        const int64_t *first
        size_t p, q, k, loadings
        const int64_t *entries
        const double *design
        const double *offset
        const double *weights
        const double *shift
        const double *spread
        bint one_scale
        site_rules rules
        double *mode
        int64_t *rule
        double *moments
    bint c_integrate_sites "DISPATCH(censlik_integrate_sites)"(
        const site_model *, size_t, size_t, const double *, double, int, double *)

cdef extern from "mixed/factor.h" nogil:
    ctypedef struct factor_pattern:
        size_t sparse, dense
        const int32_t *first
        const int32_t *rows
    void c_eliminate "DISPATCH(censlik_eliminate)"(const factor_pattern *, double *)
    void c_substitute "DISPATCH(censlik_substitute)"(
        const factor_pattern *, const double *, bint, size_t, double *)
    bint c_invert_on_pattern "DISPATCH(censlik_invert_on_pattern)"(const factor_pattern *, double *)
    void c_locate "DISPATCH(censlik_locate)"(
        const factor_pattern *, size_t, const int64_t *, const int64_t *, int64_t *)


cdef void *start_of(values, int dtype) except? NULL:
    if values is None:
        return NULL
    if not is_array(values, dtype) or not cnp.PyArray_ISCARRAY_RO(values):
        raise ValueError("expected a contiguous array of the type that C takes")
    return cnp.PyArray_DATA(values)


cdef double *doubles_of(values) except? NULL:
    return <double *>start_of(values, cnp.NPY_DOUBLE)


cdef int64_t *indices_of(values) except? NULL:
    return <int64_t *>start_of(values, cnp.NPY_INT64)


def integrate_sites(sites, const int64_t[:, ::1] tasks, const double[:, ::1] theta,
                    const double[::1] tolerance, int derivatives, double[:, ::1] sums):
    """Add to a row of `sums` for each task: its first site, its last's end, its row of theta."""
    cdef site_model model
    rows = sites.rows
    cdef Prepared prepared = rows.likelihood._prepared
    model.prepared, model.first = &prepared.c, indices_of(sites.first)
    (model.p, model.q), model.k = rows.shape, sites.k
    model.loadings, model.entries = len(sites.entries), indices_of(sites.entries)
    model.design, model.one_scale = doubles_of(rows.design), rows.one_scale
    model.offset, model.weights = doubles_of(rows.offset), doubles_of(rows.weights)
    model.shift, model.spread = doubles_of(sites.shift), doubles_of(sites.spread)
    first, table = sites.rules
    model.rules = site_rules(len(first) - 1, indices_of(first), doubles_of(table))
    model.mode, model.rule = doubles_of(sites.mode), indices_of(sites.rule)
    model.moments = doubles_of(sites.moments)
    cdef Py_ssize_t i
    cdef bint done = True
    with nogil:
        for i in range(tasks.shape[0]):
            done &= c_integrate_sites(&model, tasks[i, 0], tasks[i, 1], &theta[tasks[i, 2], 0],
                                      tolerance[tasks[i, 2]], derivatives, &sums[i, 0])
    if not done:
        raise MemoryError


@cython.final
cdef class FactorPattern:
    """factor_pattern in csrc/mixed/factor.h, which says what each method does."""

    cdef factor_pattern c
    cdef object arrays

    def __cinit__(self, first, rows, size_t dense):
        self.arrays = first, rows
        self.c = factor_pattern(len(first) - 1, dense, <int32_t *>start_of(first, cnp.NPY_INT32),
                                <int32_t *>start_of(rows, cnp.NPY_INT32))

    def eliminate(self, double[::1] matrix):
        with nogil:
            c_eliminate(&self.c, &matrix[0])

    def substitute(self, const double[::1] factor, bint transposed, double[:, ::1] values):
        with nogil:
            c_substitute(&self.c, &factor[0], transposed, values.shape[1], &values[0, 0])

    def invert(self, double[::1] matrix):
        cdef bint done
        with nogil:
            done = c_invert_on_pattern(&self.c, &matrix[0])
        if not done:
            raise MemoryError

    def locate(self, rows, columns):
        places = np.empty(len(rows), np.int64)
        c_locate(&self.c, len(rows), indices_of(rows), indices_of(columns), indices_of(places))
        return places
