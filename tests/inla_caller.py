"""Calls the plug-in as INLA does. It is quick to import, for processes that are meant to end."""

import ctypes
import sys
from ctypes import POINTER, c_char_p, c_double, c_int, c_void_p, pointer

import numpy as np

import censlik as cl

INITIAL, LOG_PRIOR, LOGLIKE, CDF, QUIT = range(1, 6)
TYPES = ("int", "float", "str", "matrix", "sparse")


class Model:
    def __init__(self, name):
        self.call = ctypes.CDLL(cl.inla_library())[f"inla_cloglike_{name}"]
        self.call.restype = POINTER(c_double)
        self.call.argtypes = [c_int, c_void_p, c_void_p, c_int, c_void_p, c_int, c_void_p, c_void_p]

    def __call__(self, row, x, theta=np.nan, command=LOGLIKE):
        row, x, theta = (np.array(values, float, ndmin=1) for values in (row, x, theta))
        result = np.full(len(x), -7.0)
        theta_at, row_at, x_at, result_at = (a.ctypes.data for a in (theta, row, x, result))
        assert not self.call(command, theta_at, None, len(row), row_at, len(x), x_at, result_at)
        return result

    def ask(self, command, count, theta=0.0, data=None):
        answer = self.call(command, ctypes.byref(c_double(theta)), data, 0, None, 0, None, None)
        values = answer[:count]
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).free(answer)
        return values


class Argument(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("length", c_int),
        ("ints", POINTER(c_int)),
        ("doubles", POINTER(c_double)),
        ("chars", c_char_p),
    )


class Data(ctypes.Structure):
    _fields_ = [("threads", c_int * 3)] + [
        field
        for kind in TYPES
        for field in ((f"{kind}_count", c_int), (kind, POINTER(POINTER(Argument))))
    ]


def arguments(**given):
    """What inla.cloglike.define makes of its arguments."""
    entries = {kind: [] for kind in TYPES}
    for name, value in ({"model": "m", "shlib": "s", "debug": 0} | given).items():
        values = value if isinstance(value, list) else [value]
        entry, kind = Argument(name.encode(), len(values)), type(values[0]).__name__
        if kind == "int":
            entry.ints = (c_int * len(values))(*values)
        elif kind == "float":
            entry.doubles = (c_double * len(values))(*values)
        entries[kind].append(pointer(entry))
    data = Data()
    for kind, found in entries.items():
        setattr(data, f"{kind}_count", len(found))
        setattr(data, kind, (POINTER(Argument) * len(found))(*found))
    return pointer(data)


def start(name, **given):
    return Model(name).ask(INITIAL, 2, data=arguments(**given))
