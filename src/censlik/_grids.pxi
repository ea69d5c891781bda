# NumPy arrays as C sees them. The caller keeps each array alive, which also stops NumPy from
# moving its memory.

cdef object FLOAT64 = np.dtype(np.float64)


cdef inline bint is_plain_vector(object values, Py_ssize_t n, int flags) noexcept:
    """A quick test for the usual n float64s. It may say no to an array that would serve."""
    return (
        cnp.PyArray_CheckExact(values)
        and cnp.PyArray_DESCR(<cnp.ndarray>values) == <cnp.PyArray_Descr *>FLOAT64
        and cnp.PyArray_NDIM(<cnp.ndarray>values) == 1
        and cnp.PyArray_DIM(<cnp.ndarray>values, 0) == n
        and cnp.PyArray_CHKFLAGS(<cnp.ndarray>values, flags)
    )


cdef inline bint is_array(object values, int dtype) noexcept:
    return (
        cnp.PyArray_Check(values)
        and cnp.PyArray_TYPE(values) == dtype
        and cnp.PyArray_ISBEHAVED_RO(values)
    )


cdef inline bint is_writable(object values, int dtype) noexcept:
    return is_array(values, dtype) and cnp.PyArray_ISCARRAY(values)


cdef double *writable(object array, Py_ssize_t count) except NULL:
    if not is_writable(array, cnp.NPY_DOUBLE) or cnp.PyArray_SIZE(array) != count:
        raise ValueError(f"expected {count} writable, contiguous float64 values")
    return <double *>cnp.PyArray_DATA(array)


cdef int view_grid(values, int dtype, Py_ssize_t draws, Py_ssize_t n, censlik_grid *grid) except -1:
    """None, or an array seen as (draws, n). An axis that is absent or of length 1 has stride 0."""
    grid[0] = censlik_grid(NULL, 0, 0)
    if values is None:
        return 0
    if not is_array(values, dtype):
        raise ValueError("expected aligned arrays of one floating type")
    cdef int ndim = cnp.PyArray_NDIM(values), width = 4 if dtype == cnp.NPY_FLOAT else 8
    cdef const cnp.npy_intp *shape = cnp.PyArray_DIMS(values)
    cdef const cnp.npy_intp *strides = cnp.PyArray_STRIDES(values)
    cdef bint fits = ndim <= 2
    if fits and ndim >= 1 and shape[ndim - 1] != 1:
        fits, grid.stride = shape[ndim - 1] == n, strides[ndim - 1] // width
    if fits and ndim == 2 and shape[0] != 1:
        fits, grid.draw_stride = shape[0] == draws, strides[0] // width
    if not fits:
        raise ValueError(f"expected values of shape ({draws}, {n})")
    grid.data = cnp.PyArray_DATA(values)
    return 0


cdef censlik_column view_column(values, Py_ssize_t n) except *:
    cdef censlik_grid grid
    view_grid(values, cnp.NPY_DOUBLE, 1, n, &grid)
    return censlik_column(<const double *>grid.data, grid.stride)
