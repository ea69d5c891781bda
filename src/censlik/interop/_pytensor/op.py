"""The operation, its derivatives and its rewrites."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.link.c.op import COp
from pytensor.tensor import TensorVariable
from wrapt import register_post_import_hook

from ..._kernels import ABI_VERSION
from ..._paths import get_include
from ...likelihood import Likelihood
from .._observed import with_values
from .._shared import NO_THIRD_DERIVATIVE, SLOPES, Header, as_array, evaluate, outputs_of, pack

_Tensors = Sequence[TensorVariable]

_WRONG_LENGTH = "eta and log_scale must be scalars or have one value a row."

_C_CALL = """{{
    static const censlik_api *censlik;
    if (!censlik && !(censlik = censlik_import())) {fail}
    npy_intp n = PyArray_DIM({columns}, 1);
    censlik_batch batch = {{1, (size_t)n}};
    batch.threads = {threads};

    PyArrayObject *const parameters[] = {{{parameters}}};
    censlik_grid *const grids[] = {{&batch.eta, &batch.log_scale}};
    for (size_t j = 0; j < sizeof parameters / sizeof *parameters; j++) {{
        grids[j]->data = PyArray_DATA(parameters[j]);
        if (PyArray_NDIM(parameters[j]) == 0)
            continue;
        if (PyArray_DIM(parameters[j], 0) != n) {{
            PyErr_SetString(PyExc_ValueError, "{wrong_length}");
            {fail}
        }}
        grids[j]->stride = PyArray_STRIDE(parameters[j], 0) / 8;
    }}

    PyArrayObject **const outputs[] = {{{outputs}}};
    for (int j = 0; j < 6; j++) {{
        if (!outputs[j])
            continue;
        PyArrayObject *&output = *outputs[j];
        if (!output || PyArray_DIM(output, 0) != n || !PyArray_ISCARRAY(output)) {{
            Py_XDECREF(output);
            if (!(output = (PyArrayObject *)PyArray_SimpleNew(1, &n, NPY_DOUBLE))) {fail}
        }}
        batch.out[j] = PyArray_DATA(output);
    }}

    PyArrayObject *const rows = PyArray_GETCONTIGUOUS({columns});
    if (!rows) {fail}
    const censlik_prepared prepared = {{{header}, (size_t)n, (double *)PyArray_DATA(rows)}};
    Py_BEGIN_ALLOW_THREADS
    censlik->evaluate_batch(&prepared, &batch);
    Py_END_ALLOW_THREADS
    Py_DECREF(rows);
}}"""


class CensoredDerivatives(COp):
    """(prepared columns, eta[, log_scale]) -> the outputs up to `order`, each of one value a row.

    `ranks` holds each parameter's: 0 or 1.
    """

    __props__ = ("header", "order", "ranks")

    def __init__(self, header: Header, order: int, ranks: tuple[int, ...]) -> None:
        self.header, self.order, self.ranks = header, order, ranks
        self.wanted = outputs_of(order, len(ranks))
        inputs = ["(c,n)", *("(n)" if rank else "()" for rank in ranks)]
        self.gufunc_signature = f"{','.join(inputs)}->{','.join(['(n)'] * len(self.wanted))}"

    def make_node(self, *inputs: Variable) -> Apply:
        tensors = [pt.as_tensor_variable(value).astype("float64") for value in inputs]
        if tuple(tensor.ndim for tensor in tensors) != (2, *self.ranks):
            raise TypeError(f"Expected inputs of ranks {(2, *self.ranks)}.")
        shape = tensors[0].type.shape[1:]
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=shape) for _ in self.wanted])

    def infer_shape(self, *arguments: Sequence[_Tensors]) -> list[_Tensors]:
        """The inputs' shapes come last, after a graph in some versions of PyTensor."""
        return [arguments[-1][0][1:]] * len(self.wanted)

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list[list]) -> None:
        columns, *parameters = inputs
        n = columns.shape[1]
        if any(np.shape(p) not in ((), (n,)) for p in parameters):
            raise ValueError(_WRONG_LENGTH)
        found = evaluate((*self.header, columns), [*map(as_array, parameters)], self.wanted, float)
        for cell, values in zip(storage, found, strict=True):
            cell[0] = values

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position > 0] * len(self.wanted) for position in range(len(node.inputs))]

    def pullback(self, inputs: _Tensors, outputs: _Tensors, cotangents: _Tensors) -> list[Variable]:
        gradients = [DisconnectedType()()]
        if self.order == 2:
            return gradients + [
                grad_not_implemented(self, position, inputs[position], NO_THIRD_DERIVATIVE)
                for position in range(1, len(inputs))
            ]
        following = CensoredDerivatives(self.header, self.order + 1, self.ranks)
        known = dict(zip(following.wanted, following.make_node(*inputs).outputs, strict=True))
        for slopes, rank in zip(SLOPES, self.ranks, strict=False):
            terms = [
                cotangent * known[slopes[j]]
                for j, cotangent in zip(self.wanted, cotangents, strict=True)
                if not isinstance(cotangent.type, DisconnectedType)
            ]
            total = sum(terms[1:], terms[0])
            gradients.append(total if rank else total.sum())
        return gradients

    L_op: Callable = pullback  # its name in PyTensor 2, the last for Python 3.11

    def c_headers(self, **kwargs: object) -> list[str]:
        return ["censlik_python.h"]

    def c_header_dirs(self, **kwargs: object) -> list[str]:
        return [get_include()]

    def c_code_cache_version(self) -> tuple[int, ...]:
        return (1, ABI_VERSION)

    def c_code(
        self, node: Apply, name: str, inputs: list[str], outputs: list[str], sub: Mapping[str, str]
    ) -> str:
        named = dict(zip(self.wanted, outputs, strict=True))
        return _C_CALL.format(
            columns=inputs[0],
            parameters=", ".join(inputs[1:]),
            outputs=", ".join(f"&{named[j]}" if j in named else "NULL" for j in range(6)),
            header=", ".join(map(str, self.header[:3])),
            threads=self.header[3],
            wrong_length=_WRONG_LENGTH,
            fail=sub["fail"],
        )


class PreparedColumns(Op):
    """Observed values -> the prepared columns. It is folded away if the values are constant."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood

    def make_node(self, *inputs: Variable) -> Apply:
        columns = pt.tensor(dtype="float64", shape=pack(self.likelihood)[4].shape)
        return Apply(self, [pt.as_tensor_variable(inputs[0])], [columns])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list[list]) -> None:
        storage[0][0] = pack(with_values(inputs[0], self.likelihood))[4].copy()


@node_rewriter([CensoredDerivatives])
def share_one_pass(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Take the values from the pass that gives their slopes, if the graph has one."""
    for other, _ in graph.clients[node.inputs[1]]:
        if (
            isinstance(other.op, CensoredDerivatives)
            and other.op.order > node.op.order
            and other.op.header == node.op.header
            and other.inputs == node.inputs
        ):
            return [other.outputs[other.op.wanted.index(j)] for j in node.op.wanted]
    return None


# After the last merge of equal subgraphs, and before any operation is made to work in place.
optdb.register("censlik_share_one_pass", in2out(share_one_pass), "fast_run", position=49.4)

# Each backend's code loads with PyTensor's own, in any process that has or unpickles the operation.
# Importing PyTensor's JAX backend any sooner would change JAX's settings for the process.
register_post_import_hook(
    lambda _: import_module(".jax", __package__), "pytensor.link.jax.dispatch"
)
register_post_import_hook(
    lambda _: import_module(".numba", __package__), "pytensor.link.numba.dispatch"
)
