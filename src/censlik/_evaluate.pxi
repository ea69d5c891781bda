# One evaluation, from the caller's arguments to the filled arrays. On a few rows these checks
# are most of the cost, so the common case makes no Python object and looks up no attribute.

cdef extern from "batch.h" nogil:
    censlik_status censlik_evaluate_cells(
        const censlik_rows *, const censlik_prepared *, const censlik_batch *, size_t, size_t,
        size_t *)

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


cdef object evaluate_cells(const Evaluation *job, size_t start, size_t stop):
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
    """Whether `values` is a float or n float64s, and so is now in view."""
    if cnp.PyArray_CheckExact(values):
        return (
            is_array(values, cnp.NPY_DOUBLE)
            and cnp.PyArray_NDIM(values) == 1
            and cnp.PyArray_DIM(values, 0) == n
            and view_grid(values, cnp.NPY_DOUBLE, 1, n, grid) == 0
        )
    if not isinstance(values, float):
        return False
    scalar[0] = values
    grid[0] = censlik_grid(scalar, 0, 0)
    return True


cdef inline bint overlaps(const censlik_batch *batch, const void *out, censlik_grid grid) noexcept:
    """Whether an output meets the span of memory that the grid lies in."""
    cdef Py_ssize_t along = (<Py_ssize_t>batch.n - 1) * grid.stride
    cdef Py_ssize_t across = (<Py_ssize_t>batch.draws - 1) * grid.draw_stride
    cdef const double *start = <const double *>out
    cdef const double *data = <const double *>grid.data
    return (
        data != NULL
        and data + min(along, 0) + min(across, 0) < start + batch.draws * batch.n
        and start <= data + max(along, 0) + max(across, 0)
    )


cdef bint overlaps_rows(const Evaluation *job, const void *out) noexcept:
    cdef const censlik_rows *rows = job.rows
    cdef censlik_column[6] columns = [
        rows.lower, rows.upper, rows.code, rows.size, rows.window_lower, rows.window_upper]
    cdef int j
    for j in range(6):
        if overlaps(&job.batch, out, censlik_grid(columns[j].data, 0, columns[j].stride)):
            return True
    return False


cdef bint any_overlap(const Evaluation *job) noexcept:
    cdef const censlik_batch *batch = &job.batch
    cdef const void *out
    cdef int j, other
    for j in range(6):
        out = batch.out[j]
        if out == NULL:
            continue
        if overlaps(batch, out, batch.eta) or overlaps(batch, out, batch.log_scale):
            return True
        if job.rows and overlaps_rows(job, out):
            return True
        for other in range(j):
            if overlaps(batch, out, censlik_grid(batch.out[other], batch.n, 1)):
                return True
    return False


cdef object new_output(censlik_batch *batch, shape, int output):
    """An array of the shape, or of n values if that is None."""
    cdef cnp.npy_intp n = batch.n
    array = cnp.PyArray_SimpleNew(1, &n, cnp.NPY_DOUBLE) if shape is None else np.empty(shape)
    batch.out[output] = cnp.PyArray_DATA(array)
    return array


cdef object choose_outputs(censlik_batch *batch, shape, int order, bint scaled, out):
    """The six outputs, with None for those not wanted: `out` itself if it is just that."""
    cdef int j
    cdef bint same = type(out) is Derivatives and PyTuple_Size(out) == 6
    if same:
        for j in range(6):
            if is_wanted(j, order, scaled):
                batch.out[j] = reusable(<object>PyTuple_GetItem(out, j), shape, batch.n, j)
            elif PyTuple_GetItem(out, j) != <PyObject *>None:
                same = False
        if same:
            return out
    given = out if out is None or isinstance(out, (tuple, list)) else (out,)
    arrays = [None, None, None, None, None, None]
    for j in range(6):
        if not is_wanted(j, order, scaled):
            continue
        if given is None:
            arrays[j] = new_output(batch, shape, j)
        else:
            arrays[j] = array = given[j] if j < len(given) else None
            batch.out[j] = reusable(array, shape, batch.n, j)
    return arrays


cdef void *reusable(array, shape, Py_ssize_t n, int output) except NULL:
    if is_writable(array, cnp.NPY_DOUBLE):
        if shape is None and cnp.PyArray_NDIM(array) == 1 and cnp.PyArray_DIM(array, 0) == n:
            return cnp.PyArray_DATA(array)
        if array.shape == shape:
            return cnp.PyArray_DATA(array)
    raise ValueError(
        f"out needs a writable, C-contiguous float64 array of shape {shape or (n,)} for "
        f"{Derivatives._fields[output]}. Pass an earlier result of the same call."
    )


cdef inline object as_derivatives(outputs):
    return outputs if type(outputs) is Derivatives else tuple.__new__(Derivatives, outputs)


cdef int checked_order(order) except -1:
    if order is 1 or order is 2:  # small ints are shared, and this test is the quickest
        return order
    if order not in (0, 1, 2):
        raise ValueError(f"order must be 0, 1 or 2, not {order!r}.")
    return int(order)


cdef object run(Evaluation *job, Rows rows, shape, int order, bint scaled, out, threads):
    cdef size_t cells = job.batch.draws * job.batch.n
    outputs = choose_outputs(&job.batch, shape, order, scaled, out)
    if out is not None and cells and any_overlap(job):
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
