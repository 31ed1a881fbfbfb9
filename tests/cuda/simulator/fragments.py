"""The meaning of the ops on fragments of matrices, as their docstrings give it."""

import weakref

import numpy as np

from simulator.memory import View
from simulator.threads import meaning
from simulator.values import Fault, Value, derived, poison_for
from tenfold.dialect.target.fragments import (
    ApproximateExp2Op,
    ClaimRegistersOp,
    CopyAsyncOp,
    ExpNonpositiveOp,
    FmaxOp,
    IsAlignedOp,
    LoadMatricesOp,
    LoadSharedOp,
    MmaOp,
    PackOp,
    StoreSharedOp,
    WaitCopiesOp,
)
from tenfold.dialect.target.gpu import ACCESS_BYTES, WARP
from tenfold.dialect.types import dtype_of, shape_of, vector_type

_G, _T = np.divmod(np.arange(WARP), 4)
# For each launch, the copies that have started and not been waited for.
_PENDING = weakref.WeakKeyDictionary()


def _words(launch, memory, offset, type):
    """A view of the memory, and the indices of its elements that a vector covers.

    Every access goes by those elements, so that races show between vectors of different types.
    """
    (lanes,), itemsize, word = shape_of(type), dtype_of(type).itemsize, memory.dtype.itemsize
    if (launch.active & (offset.trusted(launch.active, "a shared access") % lanes != 0)).any():
        raise Fault(f"a {type} in shared memory is not aligned")
    indices = offset.data * itemsize // word + np.arange(lanes * itemsize // word)[:, None]
    return View("shared memory", memory, 0, [memory.length], [1]), [Value(indices)]


def _reinterpreted(value, dtype):
    """The same bits in each thread."""
    data = np.ascontiguousarray(value.data.T).view(dtype).T
    if not value.poison.any():
        return Value(data)
    poison = np.broadcast_arrays(value.poison, value.data)[0]
    of_bytes = poison.repeat(value.data.dtype.itemsize, axis=0)
    return Value(data, of_bytes.reshape(len(data), dtype.itemsize, -1).max(axis=1))


@meaning(LoadSharedOp)
def _load_shared(launch, op, memory, offset):
    words = launch.load(*_words(launch, memory, offset, op.result.type))
    return _reinterpreted(words, dtype_of(op.result.type))


@meaning(StoreSharedOp)
def _store_shared(launch, op, value, memory, offset):
    view, indices = _words(launch, memory, offset, op.value.type)
    launch.store(view, indices, _reinterpreted(value, memory.dtype))


def _is_aligned(buffer, offset):
    return (buffer.address + offset.data * buffer.dtype.itemsize) % ACCESS_BYTES == 0


@meaning(IsAlignedOp)
def _test_alignment(launch, op, buffer, offset):
    return derived(_is_aligned(buffer, offset), offset)


@meaning(CopyAsyncOp)
def _copy_async(launch, op, buffer, source, memory, target, is_real):
    """The target is poison until the thread has waited."""
    if (launch.active & ~_is_aligned(buffer, source)).any():
        raise Fault(f"the source of a {op.name} is not aligned")
    lanes = np.arange(ACCESS_BYTES // buffer.dtype.itemsize)[:, None]
    is_read = is_real.trusted(launch.active, "a copy")
    whole = View("a copy's source", buffer, 0, [buffer.length], [1])
    loaded = launch.load(whole, [derived(source.data + lanes, source)], is_read)
    place = _words(launch, memory, target, vector_type(buffer.dtype, (len(lanes),)))
    words = _reinterpreted(loaded, memory.dtype)
    launch.store(*place, Value(words.data, poison_for("a copy that was not waited for")))
    _PENDING.setdefault(launch, []).append((*place, words, launch.active))


@meaning(WaitCopiesOp)
def _wait_copies(launch, op):
    launch.require_together(op, launch.block_size)
    copies = _PENDING.pop(launch, [])
    for copy in copies:
        launch.store(*copy)
    left = ((*copy, where & ~launch.active) for *copy, where in copies)
    _PENDING[launch] = [copy for copy in left if copy[-1].any()]


def _by_warp(launch, array, elements):
    """With the axes: element, lane, warp."""
    whole = np.broadcast_to(array, (elements, len(launch.numbers)))
    return whole.reshape(elements, -1, WARP).swapaxes(1, 2)


def _by_thread(array):
    return array.swapaxes(1, 2).reshape(len(array), -1)


@meaning(LoadMatricesOp)
def _load_matrices(launch, op, memory, offset):
    launch.require_together(op, WARP)
    m, i = np.divmod(np.arange(8)[:, None], 2)
    row, column = (_G, 2 * _T + i) if op.transposed is None else (2 * _T + i, _G)
    rows = _load_shared(launch, op, memory, offset)
    return rows.rearranged(lambda a: _by_thread(_by_warp(launch, a, 8)[column, 8 * m + row]))


def _mma_layouts():
    """For the left, right and sums, the row and column of each element in each lane."""
    j, h, i = np.unravel_index(np.arange(8)[:, None], (2, 2, 2))
    left = 8 * h + _G, 8 * j + 2 * _T + i
    j, i = np.divmod(np.arange(4)[:, None], 2)
    right = 8 * j + 2 * _T + i, _G
    h, i = np.divmod(np.arange(4)[:, None], 2)
    return left, right, (8 * h + _G, 2 * _T + i)


_LEFT, _RIGHT, _SUMS = _mma_layouts()


@meaning(MmaOp)
def _mma(launch, op, left, right, sums):
    launch.require_together(op, WARP)

    def matrices(array, layout, columns):
        """With the axes: warp, row, column."""
        whole = np.zeros((16, columns, len(launch.numbers) // WARP))
        whole[layout] = _by_warp(launch, array, columns // 2)
        return whole.transpose(2, 0, 1)

    def fragments(matrices):
        return _by_thread(matrices.transpose(1, 2, 0)[_SUMS])

    products = fragments(matrices(left.data, _LEFT, 16) @ matrices(right.data, _RIGHT, 8))
    rows = matrices(left.poison, _LEFT, 16).max(axis=2, keepdims=True)
    columns = matrices(right.poison, _RIGHT, 8).max(axis=1, keepdims=True)
    poison = fragments(np.maximum(rows, columns)).astype(sums.poison.dtype)
    return derived((sums.data + products).astype(np.float32), sums, Value(products, poison))


@meaning(PackOp)
def _pack(launch, op, floats):
    return derived(floats.data.astype(dtype_of(op.result.type)), floats)


@meaning(FmaxOp)
def _fmax(launch, op, a, b):
    return derived(np.fmax(a.data, b.data), a, b)


@meaning(ExpNonpositiveOp)
def _exp_nonpositive(launch, op, x):
    poison = np.where(x.data > 0, poison_for(f"a {op.name} of a positive number"), x.poison)
    return Value(np.exp(x.data.astype(np.float64)).astype(x.data.dtype), poison)


@meaning(ApproximateExp2Op)
def _approximate_exp2(launch, op, x):
    return derived(np.where(x.data < -126, np.float32(0), np.exp2(x.data)), x)


@meaning(ClaimRegistersOp)
def _claim_registers(launch, op):
    """The simulator has no registers to share out."""
