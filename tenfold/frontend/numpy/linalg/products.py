"""`@` and its relatives, each as a contraction or an elementwise product; and convolutions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import is_static
from tenfold.frontend.numpy import errstate
from tenfold.frontend.numpy.linalg.contraction import Factor, Labels, contract, errors_of
from tenfold.frontend.numpy.operands import (
    as_array,
    as_operand,
    promotion_type,
    result_layout,
    result_type,
    supported,
)
from tenfold.frontend.numpy.reductions.framework import as_out, broadcast_to_out, deliver
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.creation import asarray, ascontiguousarray
from tenfold.frontend.numpy.shapes.views import reshape
from tenfold.frontend.numpy.sizing import as_numbers
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import estimate, is_at_most
from tenfold.frontend.tracer.ir.shapes import divided_down, larger, require_elements, smaller
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import (
    Term,
    assume,
    common_shape,
    constant,
    require_equal,
    size_of,
    term_of,
)
from tenfold.frontend.tracer.values import Method, concrete_leaves, dispatch
from tenfold.runtime.dtypes import kind_of

# The last axes of each operand. `k` is summed, and the axes before these broadcast.
_CORES: dict[np.ufunc, tuple[str, str]] = {
    np.matmul: ("mk", "kn"),
    np.matvec: ("mk", "k"),
    np.vecmat: ("k", "kn"),
    np.vecdot: ("k", "k"),
}
_NOT_ALIGNED = "shapes not aligned: {} != {}"


def conjugated(array: TracedArray) -> TracedArray:
    return as_array(array.conj()) if array.dtype.kind == "c" else array


def _batched_product(
    ufunc: np.ufunc,
    a: Any,
    b: Any,
    /,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str | None = "K",
    subok: bool = True,
    **others: Any,
) -> Any:
    if others or order not in ("K", "C", None):
        return NotImplemented
    target, arrays, cores = as_out(out), [as_array(a), as_array(b)], list(_CORES[ufunc])
    given = [promotion_type(as_operand(operand)) for operand in (a, b)]
    signature = (None, None, None if dtype is None else np.dtype(dtype))
    *_, loop = ufunc.resolve_dtypes(
        (*given, None if target is None else target.dtype), signature=signature, casting=casting
    )
    if ufunc is np.matmul:
        cores = ["k" if x.ndim == 1 else core for x, core in zip(arrays, cores, strict=True)]
    elif cores[0] == "k":
        arrays[0] = conjugated(arrays[0])
    if any(array.ndim < len(core) for array, core in zip(arrays, cores, strict=True)):
        raise ValueError(f"{ufunc.__name__}: an input operand does not have enough dimensions")
    left, right = (
        Factor(array, [*range(len(core) - array.ndim, 0), *core])
        for array, core in zip(arrays, cores, strict=True)
    )
    message = f"{ufunc.__name__}: mismatch in the core dimension (size {{}} is different from {{}})"
    if not require_equal((right.extents["k"],), (left.extents["k"],), message):
        raise ValueError(
            f"{ufunc.__name__}: shapes {left.array.shape} and {right.array.shape} have a mismatch "
            f"in their core dimension (size {right.extents['k']} is different from "
            f"{left.extents['k']})"
        )

    core = "".join(cores).replace("k", "")
    batch = range(min(len(c) - array.ndim for array, c in zip(arrays, cores, strict=True)), 0)
    stacks = [left.arranged(batch), right.arranged(batch)]
    shape = common_shape(*(stack.shape for stack in stacks))
    product = contract([left, right], [*batch, *core], supported(loop))
    errors = errors_of(product, [left, right], [*batch, *core])
    if target is not None:  # it may have a larger batch, or lack leading axes of one
        if core and not target.ndim:
            raise ValueError(f"{ufunc.__name__}: `out` does not have enough dimensions")
        rank = max(target.ndim, len(product.shape))
        padded = target[(*[None] * (rank - target.ndim), ...)]
        product = product.broadcast((1,) * (rank - len(product.shape)) + product.shape)
        deliver(broadcast_to_out(padded, product, range(rank - len(core))), padded)
        errstate.report(ufunc.__name__, errors)
        return target
    errstate.report(ufunc.__name__, errors)
    outer = result_layout(stacks, shape, order).order
    return deliver(product, out, [*outer, *range(len(batch), len(product.shape))])


for _ufunc in (np.matmul, np.matvec, np.vecmat):
    implements(_ufunc)(partial(_batched_product, _ufunc))
implements(operator.matmul, np.linalg.matmul)(partial(_batched_product, np.matmul))


@implements(operator.imatmul)
def imatmul(target: TracedArray, other: Any) -> Any:
    if as_array(other).ndim < 2:
        raise ValueError("in-place matrix multiplication requires a matrix on the right")
    return _batched_product(np.matmul, target, other, target)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(a: Any, b: Any, /, *args: Any, axis: Any = -1, **options: Any) -> Any:
    return _batched_product(
        np.vecdot, np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1), *args, **options
    )


def _over_axes(
    left: TracedArray, right: TracedArray, left_axes: Sequence[int], right_axes: Sequence[int]
) -> TracedArray:
    """Sum over pairs of axes. The result has the others, first the left operand's."""
    summed = left.layout.keeping(left_axes).shape, right.layout.keeping(right_axes).shape
    if not require_equal(*summed, _NOT_ALIGNED):
        raise ValueError(
            f"shapes {left.shape} and {right.shape} not aligned on axes {tuple(left_axes)} and "
            f"{tuple(right_axes)}"
        )
    partners = dict(zip(right_axes, left_axes, strict=True))
    right_labels = [partners.get(axis, left.ndim + axis) for axis in range(right.ndim)]
    factors = Factor(left, range(left.ndim)), Factor(right, right_labels)
    output = [label for factor in factors for label in factor.labels if label not in left_axes]
    return deliver(_dot(factors, output, result_type(left, right)))


def _dot(factors: Sequence[Factor], output: Labels, dtype: np.dtype) -> Term:
    product = contract(factors, output, dtype)
    errstate.report("dot", errors_of(product, factors, output))
    return product


@implements(np.dot, Method("dot"))
def dot(a: Any, b: Any, out: Any = None) -> Any:
    left, right = as_array(a), as_array(b)
    if left.ndim and right.ndim:
        product = _over_axes(left, right, [left.ndim - 1], [max(right.ndim - 2, 0)])
    else:
        product = as_array(np.multiply(left, right))
    if (target := as_out(out)) is None:
        return product
    if target.dtype != product.dtype or not target.is_contiguous("C"):
        raise ValueError("output array must have the result's dtype, and be C-contiguous")
    deliver(product.term, target)
    return target if target.ndim else product


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    left, right = as_array(a), as_array(b)
    if not (left.ndim and right.ndim):
        return dot(left, right)
    return _over_axes(left, right, [left.ndim - 1], [right.ndim - 1])


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> TracedArray:
    left, right = conjugated(as_array(a)), as_array(b)
    if left.shape != right.shape:
        left, right = reshape(left, -1), reshape(right, -1)
    with errstate.suppressed():  # NumPy does not look
        return _over_axes(left, right, range(left.ndim), range(right.ndim))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right, axes = as_array(a), as_array(b), concrete_leaves(axes, "using it as an axis")
    mine, theirs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    pairs = normalize_axis_tuple(mine, left.ndim), normalize_axis_tuple(theirs, right.ndim)
    return asarray(_over_axes(left, right, *pairs))


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(reshape(a, (-1, 1)), reshape(b, (1, -1)), out=out, order="C")


@implements(np.linalg.outer)
def vector_outer(x1: Any, x2: Any, /) -> Any:
    if as_array(x1).ndim != 1 or as_array(x2).ndim != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return outer(x1, x2)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    left, right = as_array(a), as_array(b)
    if not (left.ndim and right.ndim):
        return np.multiply(left, right)
    # Counted from the end, the left operand has the even axes and the right one the odd.
    labels = range(-2 * max(left.ndim, right.ndim), 0)
    blocks = np.multiply(
        Factor(left, range(-2 * left.ndim, 0, 2)).arranged(labels),
        Factor(right, range(1 - 2 * right.ndim, 0, 2)).arranged(labels),
        order="C",
    )
    return reshape(blocks, list(map(operator.mul, blocks.shape[::2], blocks.shape[1::2])))


@implements(np.trace, Method("trace"))
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.diagonal(as_array(a), offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.linalg.trace)
def matrix_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = result_type(as_array(a), as_array(b))
    u, v = (np.moveaxis(as_array(x).astype(dtype), n, 0) for x, n in ((a, axisa), (b, axisb)))
    if {len(u), len(v)} - {2, 3}:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if len(u) == len(v) == 2:
        return asarray(u[0] * v[1] - u[1] * v[0])
    if len(u) != len(v):
        return NotImplemented
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    result: Any = ascontiguousarray(np.stack(parts, -1))
    return np.moveaxis(result, -1, normalize_axis_index(axisc, result.ndim))


@implements(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    message = "Both input arrays must be (arrays of) 3-dimensional vectors"
    if not require_equal((as_array(x1).shape[axis], as_array(x2).shape[axis]), (3, 3), message):
        raise ValueError(message)
    return cross(x1, x2, axis=axis)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    chain = [as_array(array) for array in arrays]
    if len(chain) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(chain) == 2:
        return dot(chain[0], chain[1], out)
    labels = [[place, place + 1] for place in range(len(chain))]
    labels[0], labels[-1] = labels[0][chain[0].ndim == 1 :], labels[-1][: chain[-1].ndim]
    if any(array.ndim != len(own) or not own for array, own in zip(chain, labels, strict=True)):
        raise np.linalg.LinAlgError("All arrays but the first and last must be two-dimensional")
    columns, rows = (a.shape[-1] for a in chain[:-1]), (a.shape[0] for a in chain[1:])
    if not require_equal(tuple(columns), tuple(rows), _NOT_ALIGNED):
        raise ValueError(f"shapes {' '.join(str(array.shape) for array in chain)} not aligned")
    output = [*labels[0][:-1], *labels[-1][1:]]
    return deliver(_dot(list(map(Factor, chain, labels)), output, result_type(*chain)), out)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    matrix, count = as_array(a), operator.index(n)
    message = "Last 2 dimensions of the array must be square"
    if matrix.ndim < 2 or not require_equal(matrix.shape[-1:], matrix.shape[-2:-1], message):
        raise np.linalg.LinAlgError(message)
    if count < 0:
        return matrix_power(np.linalg.inv(matrix), -count)
    if count == 0:
        identity = np.empty_like(matrix)
        identity[...] = dispatch(np.eye, as_numbers(matrix.shape[-1]), dtype=matrix.dtype)
        return identity
    if count == 1:
        return matrix
    half = matrix_power(matrix, count // 2)
    return half @ half @ matrix if count % 2 else half @ half


# `np.convolve` and `np.correlate`: a sliding window of the longer operand times the shorter.


def _padding(mode: Any, length: int) -> tuple[int, int]:
    """How many zeros go before and after the signal, for a kernel of this length."""
    np.correlate([0], [0], mode)  # NumPy checks the mode
    if mode in ("same", 1):
        return length // 2, (length - 1) // 2
    return (length - 1,) * 2 if mode in ("full", 2) else (0, 0)


def _is_finite(array: TracedArray) -> bool:
    """Whether it is known to be."""
    is_exact = kind_of(array.dtype) in "biu"
    return is_exact or (array.is_constant and bool(np.isfinite(array.constant_view()).all()))


def _slide(signal: Any, kernel: Any, before: Any, after: Any, span: Any = None) -> TracedArray:
    """`span` is the first window and how many there are, if not all are wanted."""
    dtype, weights, width = result_type(signal, kernel), Factor(kernel, "k"), kernel.size
    length = signal.size
    first, count = span or (0, before + length + after - width + 1)

    def windows(padded: TracedArray) -> TracedArray:
        (step,), offset = padded.layout.strides, padded.layout.offset
        return padded.with_layout(Layout((count, width), (step, step), offset + first * step))

    if (before, after) != (0, 0):
        signal = dispatch(np.pad, signal, as_numbers((before, after)))
        if not _is_finite(kernel):  # an infinity must not meet the padding and give NaN
            narrow = np.dtype(np.int32 if is_at_most(signal.size, 2**31 - 1) else np.int64)
            index = iota(signal.shape, 0).astype(narrow)
            start, stop = (
                constant(narrow.type(n) if is_static([n]) else n, narrow)
                for n in (before, before + length)
            )
            inside = TracedArray.of((index >= start) & (index < stop))
            weights = Factor(dispatch(np.where, windows(inside), kernel, 0), "ik")
    return deliver(contract([Factor(windows(signal), "ik"), weights], "i", dtype))


def _slide_either(signal: Any, kernel: Any, mode: Any, *, is_correlation: bool) -> TracedArray:
    """With run-time lengths, of which either may be the longer: a part of the full result."""
    _padding(mode, 1)
    short, long = smaller(signal.size, kernel.size), larger(signal.size, kernel.size)
    span = None
    if mode in ("same", 1):
        # Where the middle lies between two elements, NumPy's choice depends on the order.
        is_swapped = term_of(kernel.size) > term_of(signal.size)
        assume(extra := is_swapped.astype(np.int64), 0, 1)
        span = (
            divided_down(larger(short - 1, 0) + (size_of(extra) if is_correlation else 0), 2),
            long,
        )
    elif mode not in ("full", 2):
        span = short - 1, larger(long - short, 0) + 1
    zeros = larger(kernel.size - 1, 0)
    return _slide(signal, kernel, zeros, zeros, span)


def _check_vectors(*arrays: TracedArray) -> None:
    message = "both operands must be one-dimensional, and cannot be empty"
    for array in arrays:
        require_elements(array.size if array.ndim == 1 else 0, message)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> TracedArray:
    signal, kernel = (as_array(np.atleast_1d(x)) for x in (a, v))
    _check_vectors(signal, kernel)
    if estimate(kernel.size) > estimate(signal.size):
        signal, kernel = kernel, signal
    if not is_static((signal.size, kernel.size)):
        return _slide_either(signal, np.flip(kernel), mode, is_correlation=False)
    return _slide(signal, kernel[::-1], *_padding(mode, len(kernel)))


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> TracedArray:
    signal, kernel = as_array(a), conjugated(as_array(v))
    _check_vectors(signal, kernel)
    if not is_static((signal.size, kernel.size)):
        return _slide_either(signal, kernel, mode, is_correlation=True)
    if len(kernel) > len(signal):
        return _slide(kernel[::-1], signal[::-1], *_padding(mode, len(signal))[::-1])
    return _slide(signal, kernel, *_padding(mode, len(kernel)))
