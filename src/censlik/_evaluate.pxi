# One evaluation, from the caller's arguments to the filled arrays. On a few rows these checks
# are most of the cost, so the common case makes no Python object and looks up no attribute.

cdef extern from "batch.h" nogil:
    censlik_status censlik_evaluate_cells(
        const censlik_rows *, const censlik_prepared *, const censlik_batch *, size_t, size_t,
        size_t *)

cdef extern from "overlap.h":
    bint censlik_any_overlap(const censlik_rows *, const censlik_batch *)

cdef extern from "layout.h":
    bint has_scale(int)
    bint is_wanted(int, int, bint)

# Up to here, giving up the GIL would cost more than other threads could gain.
cdef enum:
    FEW_CELLS = 128

cdef struct Evaluation:
    const censlik_rows *rows  # NULL if prepared
    const censlik_prepared *prepared
    censlik_batch batch
    double scalars[2]  # eta and log_scale, if they are floats

cdef Evaluation NO_JOB  # zeros, which are quicker to copy than to set


cdef inline object evaluate_cells(const Evaluation *job, size_t start, size_t stop):
    """Returns None, or (bad row, status)."""
    cdef censlik_status status
    cdef size_t bad = 0
    if stop - start <= FEW_CELLS:
        status = censlik_evaluate_cells(job.rows, job.prepared, &job.batch, start, stop, &bad)
    else:
        with nogil:
            status = censlik_evaluate_cells(job.rows, job.prepared, &job.batch, start, stop, &bad)
    return None if status == CENSLIK_OK else (bad, <int>status)


cdef object evaluate_chunks(const Evaluation *job, threads):
    cells = job.batch.draws * job.batch.n
    return in_chunks(lambda start, stop: evaluate_cells(job, start, stop), cells, threads)


cdef inline bint view_plain(values, Py_ssize_t n, censlik_grid *grid, double *scalar) except -1:
    """Whether `values` is a float or a plain vector, and so is now in view."""
    if is_plain_vector(values, n, cnp.NPY_ARRAY_CARRAY_RO):
        grid.data, grid.stride = cnp.PyArray_DATA(<cnp.ndarray>values), 1
    elif isinstance(values, float):
        scalar[0], grid.data = PyFloat_AsDouble(values), scalar
    return grid.data != NULL


cdef object new_output(censlik_batch *batch, shape, int output):
    """An array of the shape, or of n values if that is None."""
    cdef cnp.npy_intp n = batch.n
    array = cnp.PyArray_SimpleNew(1, &n, cnp.NPY_DOUBLE) if shape is None else np.empty(shape)
    batch.out[output] = cnp.PyArray_DATA(array)
    return array


cdef inline bint refill(censlik_batch *batch, int order, bint scaled, out) noexcept:
    """Whether `out` is an earlier result of this very kind, and so is now to be filled."""
    cdef PyObject *array
    cdef int j
    if type(out) is not Derivatives or PyTuple_Size(out) != 6:
        return False
    for j in range(6):
        array = PyTuple_GetItem(out, j)
        if not is_wanted(j, order, scaled):
            if array != <PyObject *>None:
                return False
        elif is_plain_vector(<object>array, batch.n, cnp.NPY_ARRAY_CARRAY):
            batch.out[j] = cnp.PyArray_DATA(<cnp.ndarray>array)
        else:
            return False
    return True


cdef object choose_outputs(censlik_batch *batch, shape, int order, bint scaled, out):
    """The six outputs, with None for those not wanted: `out` itself if it is just that."""
    cdef bint same = type(out) is Derivatives
    cdef int j
    arrays = [None, None, None, None, None, None]
    for j in range(6):
        if not is_wanted(j, order, scaled):
            same = same and out[j] is None
        elif out is None:
            arrays[j] = new_output(batch, shape, j)
        else:
            if cnp.PyArray_CheckExact(out) or not isinstance(out, (tuple, list)):
                array = out if j == 0 else None
            else:
                array = out[j] if j < len(out) else None
            arrays[j], batch.out[j] = array, reusable(array, shape, batch.n, j)
    return out if same else arrays


cdef void *reusable(array, shape, Py_ssize_t n, int output) except NULL:
    if shape is None and is_plain_vector(array, n, cnp.NPY_ARRAY_CARRAY):
        return cnp.PyArray_DATA(array)
    shape = shape or (n,)
    if is_writable(array, cnp.NPY_DOUBLE) and array.shape == shape:
        return cnp.PyArray_DATA(array)
    raise ValueError(
        f"out needs a writable, C-contiguous float64 array of shape {shape} for "
        f"{Derivatives._fields[output]}. Pass an earlier result of the same call."
    )


cdef inline object as_derivatives(outputs):
    return outputs if type(outputs) is Derivatives else tuple.__new__(Derivatives, outputs)


cdef inline int checked_order(order) except -1:
    if order is 1 or order is 2:  # small ints are shared, and this test is the quickest
        return 1 if order is 1 else 2
    if order not in (0, 1, 2):
        raise ValueError(f"order must be 0, 1 or 2, not {order!r}.")
    return int(order)


cdef object run(Evaluation *job, Rows rows, shape, int order, bint scaled, out, threads):
    cdef size_t cells = job.batch.draws * job.batch.n
    if shape is None and refill(&job.batch, order, scaled, out):
        outputs = out
    else:
        outputs = choose_outputs(&job.batch, shape, order, scaled, out)
    if out is not None and cells and censlik_any_overlap(job.rows, &job.batch):
        raise ValueError("out overlaps an input or another output. Give it its own memory.")
    fault = evaluate_cells(job, 0, cells) if cells < CHUNK_ROWS else evaluate_chunks(job, threads)
    if fault is not None:
        raise rows.explain(rows, *fault)
    return outputs


cdef object run_draws(
    Evaluation *job, Rows rows, eta, log_scale, int order, bint scaled, out, threads
):
    """For parameters that need converting, or have draws."""
    cdef censlik_batch *batch = &job.batch
    cdef Prepared prepared
    shape, batch.draws, eta, log_scale = as_draws(eta, log_scale, batch.n)
    view_grid(eta, cnp.NPY_DOUBLE, batch.draws, batch.n, &batch.eta)
    view_grid(log_scale, cnp.NPY_DOUBLE, batch.draws, batch.n, &batch.log_scale)
    if job.rows and batch.draws != 1:
        prepared = rows.prepare(threads)
        job.rows, job.prepared = NULL, &prepared.c
    return run(job, rows, shape, order, scaled, out, threads)


cdef object evaluate(Rows rows, Prepared prepared, eta, log_scale, int order, out, threads):
    """The six outputs for `prepared` or, if that is None, for `rows`."""
    cdef Evaluation job = NO_JOB
    cdef int family
    if prepared is None:
        job.rows, job.batch.n, family = &rows.c, rows.n, rows.c.family
    else:
        job.prepared, job.batch.n, family = &prepared.c, prepared.n, prepared.c.family
    job.batch.draws = 1
    cdef bint scaled = has_scale(family)
    if scaled == (log_scale is None):
        raise FAMILIES[family].log_scale_error()
    if not (threads is None or (type(threads) is int and threads > 0)):
        checked_threads(threads)
    if view_plain(eta, job.batch.n, &job.batch.eta, &job.scalars[0]) and (
        not scaled or view_plain(log_scale, job.batch.n, &job.batch.log_scale, &job.scalars[1])
    ):
        return run(&job, rows, None, order, scaled, out, threads)
    return run_draws(&job, rows, eta, log_scale, order, scaled, out, threads)


def evaluate_rows(Rows rows not None, eta, log_scale, order, out, threads):
    return as_derivatives(evaluate(rows, None, eta, log_scale, checked_order(order), out, threads))
