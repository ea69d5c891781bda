# What other packages and the adapters in censlik.interop reach the kernels through.

from cpython.pycapsule cimport PyCapsule_New

cdef extern from "xla/handler.h":
    void *censlik_xla_handler(void *)

cdef extern from "batch.h":
    size_t censlik_default_threads()

ABI_VERSION = CENSLIK_ABI_VERSION
_C_API = PyCapsule_New(<void *>censlik_get_api(), CENSLIK_CAPSULE_NAME, NULL)


def default_threads():
    return censlik_default_threads()


def xla_handler():
    return PyCapsule_New(<void *>censlik_xla_handler, NULL, NULL)


def evaluate_batch_address():
    return <size_t><void *>censlik_evaluate_batch


def evaluate_batch(Prepared prepared not None, eta, log_scale, tuple out not None, int threads):
    """Fill those of the six outputs that are not None: contiguous arrays of one size and type."""
    cdef censlik_batch batch
    cdef Py_ssize_t cells = -1
    cdef int j, dtype = cnp.NPY_DOUBLE
    memset(&batch, 0, sizeof(batch))
    if len(out) != 6:
        raise ValueError("expected six outputs")
    for j in range(6):
        array = out[j]
        if array is None:
            continue
        if cells < 0 and cnp.PyArray_Check(array):
            cells, dtype = cnp.PyArray_SIZE(array), float_type(array)
        if not is_writable(array, dtype) or cnp.PyArray_SIZE(array) != cells:
            raise ValueError("expected outputs of one size and type")
        batch.out[j] = cnp.PyArray_DATA(array)
    if cells <= 0 or prepared.n == 0:
        return
    batch.draws, batch.n, batch.threads = cells // prepared.n, prepared.n, threads
    batch.float_outputs = dtype == cnp.NPY_FLOAT
    dtype = float_type(eta)
    batch.float_inputs = dtype == cnp.NPY_FLOAT
    view_grid(eta, dtype, batch.draws, batch.n, &batch.eta)
    view_grid(log_scale, dtype, batch.draws, batch.n, &batch.log_scale)
    with nogil:
        censlik_evaluate_batch(&prepared.c, &batch)


cdef int float_type(array) noexcept:
    return cnp.NPY_FLOAT if is_array(array, cnp.NPY_FLOAT) else cnp.NPY_DOUBLE
