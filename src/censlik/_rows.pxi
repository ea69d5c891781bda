# Observations as C sees them: in the caller's arrays, or prepared.

# Starting a thread costs about as much as 20,000 rows, and Ctrl-C is heard between chunks.
cdef enum:
    CHUNK_ROWS = 1 << 16


cdef object in_chunks(task, Py_ssize_t count, threads):
    """Run task(start, stop) over `count` cells, and return the least fault that it reports."""
    if count < 2 * CHUNK_ROWS:
        return task(0, count)
    faults = run_tasks(
        lambda i: task(i * CHUNK_ROWS, min(count, (i + 1) * CHUNK_ROWS)),
        (count + CHUNK_ROWS - 1) // CHUNK_ROWS,
        thread_count(threads),
    )
    return min(filter(None, faults), default=None)


cdef object empty_columns(Py_ssize_t count, Py_ssize_t n):
    """Long columns start on a cache line, so that no vector straddles two."""
    if n < CHUNK_ROWS:
        return np.empty((count, n))
    storage = np.empty(count * n + 7)
    cdef size_t start = -<size_t>cnp.PyArray_DATA(storage) % 64 // 8
    return storage[start : start + count * n].reshape(count, n)


@cython.final
cdef class Rows:
    """Unchecked observations, in the caller's arrays.

    `columns` is (lower, upper, code, size, window_lower, window_upper), and
    ``explain(rows, row, status)`` makes the exception for a bad row.
    """

    cdef censlik_rows c
    cdef object explain
    cdef readonly object family
    cdef readonly tuple columns
    cdef readonly Py_ssize_t n

    def __cinit__(self, family, Py_ssize_t n, tuple columns not None, explain):
        if len(columns) != 6 or columns[0] is None or n < 0:
            raise ValueError("expected six columns")
        self.family, self.columns, self.n, self.explain = family, columns, n, explain
        self.c = censlik_rows(
            family.code, view_column(columns[0], n), view_column(columns[1], n),
            view_column(columns[2], n), view_column(columns[3], n), view_column(columns[4], n),
            view_column(columns[5], n))

    def prepare(self, threads):
        cdef censlik_prepared layout
        cdef size_t count = censlik_layout(&self.c, self.n, &layout)
        cdef Prepared into = Prepared(
            layout.family, layout.sized, layout.truncated, empty_columns(count, self.n))

        def fill(Py_ssize_t start, Py_ssize_t stop):
            cdef size_t bad_row
            cdef censlik_status status
            with nogil:
                status = censlik_prepare(&self.c, start, stop - start, &into.c, &bad_row)
            return None if status == CENSLIK_OK else (bad_row, <int>status)

        if fault := in_chunks(fill, self.n, threads):
            raise self.explain(self, *fault)
        return into


cdef class Prepared:
    """Checked observations with their constants, one row of `columns` a column."""

    def __cinit__(self, int family, bint sized, bint truncated, columns):
        cdef censlik_rows like
        cdef double present
        memset(&like, 0, sizeof(like))
        like.family = family
        like.size.data = &present if sized else NULL
        like.window_lower.data = &present if truncated else NULL
        self.n = columns.shape[1]
        cdef size_t count = censlik_layout(&like, self.n, &self.c)
        if count == 0:
            raise ValueError("unknown family")
        self.columns = columns if columns.flags.carray else columns.copy()
        self.c.data = writable(self.columns, count * self.n)

    @property
    def family(self):
        return self.c.family

    @property
    def sized(self):
        return self.c.sized != 0

    @property
    def truncated(self):
        return self.c.truncated != 0

    def with_columns(self, columns):
        return Prepared(self.c.family, self.sized, self.truncated, columns)

    def __reduce__(self):
        return Prepared, (self.c.family, self.sized, self.truncated, self.columns)
