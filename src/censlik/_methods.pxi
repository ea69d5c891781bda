# Likelihood's two evaluations, as methods that take their arguments straight off the caller's
# stack. A Python method, or Cython's under the stable ABI, would double the cost of a small call.

cdef extern from "Python.h":
    ctypedef void *PyCFunction
    ctypedef struct PyMethodDef:
        const char *ml_name
        PyCFunction ml_meth
        int ml_flags
        const char *ml_doc
    enum: METH_FASTCALL, METH_KEYWORDS
    object PyDescr_NewMethod(PyTypeObject *, PyMethodDef *)

cdef enum:
    ETA, LOG_SCALE, ORDER, OUT, THREADS, ARGUMENTS

cdef tuple NAMES = ("eta", "log_scale", "order", "out", "threads")
cdef PyObject *INTERNED[ARGUMENTS]
for _place, _name in enumerate(NAMES):
    INTERNED[_place] = <PyObject *>_name


cdef int place_of(PyObject *name) except -1:
    """ARGUMENTS if the name is unknown."""
    cdef int place
    for place in range(ARGUMENTS):
        if INTERNED[place] == name:
            return place
    return NAMES.index(<object>name) if <object>name in NAMES else ARGUMENTS


cdef class EvaluatorState:
    cdef public Prepared _prepared
    cdef public object threads


cdef object call(
    EvaluatorState self, PyObject **stack, Py_ssize_t count, PyObject *keywords, bint takes_order
):
    cdef PyObject *given[ARGUMENTS]
    cdef Py_ssize_t i
    cdef int place, order = 2 * takes_order
    if count > 2 + takes_order:
        raise TypeError(f"Expected at most {2 + takes_order} positional arguments, not {count}.")
    for i in range(ARGUMENTS):
        given[i] = stack[i] if i < count else NULL
    for i in range(PyTuple_Size(<object>keywords) if keywords else 0):
        name = PyTuple_GetItem(<object>keywords, i)
        place = place_of(name)
        if place == ARGUMENTS or given[place] or (place == ORDER and not takes_order):
            raise TypeError(f"Unexpected or repeated argument {<object>name!r}.")
        given[place] = stack[count + i]
    if self._prepared is None:
        raise TypeError("This Likelihood's __init__ has not run.")
    if given[ETA] == NULL:
        raise TypeError("Missing the argument 'eta'.")
    if given[ORDER]:
        order = checked_order(<object>given[ORDER])
    for i in range(ARGUMENTS):
        if given[i] == NULL:
            given[i] = <PyObject *>None
    threads = self.threads if given[THREADS] == <PyObject *>None else <object>given[THREADS]
    return evaluate(
        None, self._prepared, <object>given[ETA], <object>given[LOG_SCALE], order,
        <object>given[OUT], threads)


cdef object loglik(EvaluatorState self, PyObject **stack, Py_ssize_t count, PyObject *keywords):
    return call(self, stack, count, keywords, False)[0]


cdef object derivatives(
    EvaluatorState self, PyObject **stack, Py_ssize_t count, PyObject *keywords
):
    return as_derivatives(call(self, stack, count, keywords, True))


cdef PyMethodDef LOGLIK_METHOD = PyMethodDef(
    "loglik", <PyCFunction>loglik, METH_FASTCALL | METH_KEYWORDS,
    "loglik($self, eta, log_scale=None, *, out=None, threads=None)\n--\n\n"
    "Each row's log-likelihood. `eta` and `log_scale` are scalars or have last axis n.")
cdef PyMethodDef DERIVATIVES_METHOD = PyMethodDef(
    "derivatives", <PyCFunction>derivatives, METH_FASTCALL | METH_KEYWORDS,
    "derivatives($self, eta, log_scale=None, order=2, *, out=None, threads=None)\n--\n\n"
    "The log-likelihoods with derivatives up to `order`; `out` is an earlier result.")


class Evaluator(EvaluatorState):  # a Python class, since only those take methods afterwards
    __slots__ = ()


Evaluator.loglik = PyDescr_NewMethod(<PyTypeObject *>Evaluator, &LOGLIK_METHOD)
Evaluator.derivatives = PyDescr_NewMethod(<PyTypeObject *>Evaluator, &DERIVATIVES_METHOD)
