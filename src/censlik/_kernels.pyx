# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: auto_pickle=False
"""Bindings of the C library."""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AsDouble
from cpython.object cimport PyObject, PyTypeObject
from cpython.tuple cimport PyTuple_GetItem, PyTuple_Size
from libc.string cimport memset

from censlik.c_api cimport *

import numpy as np

from . import _outputs
from ._parameters import as_draws
from ._threads import checked_threads, run_tasks, thread_count
from .families import FAMILIES

cdef object Derivatives = _outputs.Derivatives  # a C variable, to save a look-up in each call

cnp.import_array()


def isa():
    return censlik_isa().decode()


def available_isas():
    names = []
    while censlik_available_isa(len(names)):
        names.append(censlik_available_isa(len(names)).decode())
    return tuple(names)


def use_isa(str name):
    return bool(censlik_use_isa(name.encode()))


include "_grids.pxi"
include "_rows.pxi"
include "_evaluate.pxi"
include "_methods.pxi"
include "_hosts.pxi"
include "_accumulate.pxi"
include "_mixed.pxi"
