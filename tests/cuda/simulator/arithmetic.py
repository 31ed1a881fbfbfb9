"""The meaning of each op that only computes. NumPy is the specification, so it does the work."""

from functools import reduce

import numpy as np
import scipy.special
from xdsl.dialects import arith, math, vector

from simulator.threads import meaning
from simulator.values import Fault, Value, chosen, derived, dtype_in, uniform
from tenfold.dialect.builder import comparison_of
from tenfold.dialect.elementwise import ELEMENTWISE_OPS, primitive_of
from tenfold.dialect.kernel.accesses import ClampOp
from tenfold.dialect.primitives import PRIMITIVES, SCIPY_UFUNCS
from tenfold.dialect.sizes import SizeOp
from tenfold.dialect.tensor.reductions import ReduceOp
from tenfold.dialect.tensor.reindexing import IotaOp
from tenfold.dialect.tensor.values import BitcastOp, ConstantOp, ConvertOp
from tenfold.dialect.types import INDEX, attribute_number, shape_of
from tenfold.runtime.dtypes import kind_of


def _power(base, exponent):
    """A check reports a negative integer exponent; the op itself must not raise."""
    return np.power(base, np.maximum(exponent, 0) if exponent.dtype.kind == "i" else exponent)


_UNLIKE_THEIR_UFUNC = {
    "power": _power,
    "byteswap": np.ndarray.byteswap,
    "frexp_mantissa": lambda x: np.frexp(x)[0],
    "frexp_exponent": lambda x: np.frexp(x)[1],
}


def _widened(data):
    is_half = kind_of(data.dtype) == "f" and data.dtype.itemsize == 2
    return data.astype(np.float32) if is_half else data


def compute(name, dtype, *operands):
    if name == "select":
        return chosen(*operands)
    function = _UNLIKE_THEIR_UFUNC.get(name)
    function = function or getattr(scipy.special if name in SCIPY_UFUNCS else np, name)
    # Given one exponent for all, NumPy's power would take its short cuts for squares and roots.
    arrays = np.broadcast_arrays(*(_widened(operand.data) for operand in operands))
    return derived(function(*map(np.ascontiguousarray, arrays)).astype(dtype), *operands)


@meaning(*ELEMENTWISE_OPS.values(), *(p.upstream for p in PRIMITIVES.values() if p.upstream))
def _elementwise(threads, op, *operands):
    return compute(primitive_of(op).name, dtype_in(op.results[0].type), *operands)


@meaning(ConstantOp, arith.ConstantOp)
def _constant(threads, op):
    number = op.value.value.data if op.result.type == INDEX else attribute_number(op.value)
    return uniform(number, dtype_in(op.result.type))


@meaning(ConvertOp, arith.IndexCastOp)
def _convert(threads, op, value):
    return derived(_widened(value.data).astype(dtype_in(op.result.type)), value)


@meaning(BitcastOp)
def _bitcast(threads, op, value):
    return derived(value.data.view(dtype_in(op.result.type)), value)


_SIGNED = {
    arith.AddiOp: np.add,
    arith.SubiOp: np.subtract,
    arith.MuliOp: np.multiply,
    arith.AndIOp: np.bitwise_and,
    arith.OrIOp: np.bitwise_or,
    arith.XOrIOp: np.bitwise_xor,
    arith.ShLIOp: np.left_shift,
    arith.MinSIOp: np.minimum,
    arith.MaxSIOp: np.maximum,
}
_UNSIGNED = {
    arith.DivUIOp: np.floor_divide,
    arith.RemUIOp: np.remainder,
    arith.ShRUIOp: np.right_shift,
}


@meaning(*_SIGNED)
def _signed(threads, op, a, b):
    return derived(_SIGNED[type(op)](a.data, b.data), a, b)


@meaning(*_UNSIGNED)
def _unsigned(threads, op, a, b):
    if not isinstance(op, arith.ShRUIOp) and ((b.data == 0) & threads.active).any():
        raise Fault(f"{op.name} divides by zero")
    data = _UNSIGNED[type(op)](a.data.view(np.uint64), b.data.view(np.uint64))
    return derived(data.view(np.int64), a, b)


@meaning(math.CountLeadingZerosOp)
def _leading_zeros(threads, op, value):
    smeared = value.data.view(np.uint64)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> shift
    return derived(np.bitwise_count(~smeared).astype(np.int64), value)


@meaning(arith.CmpiOp)
def _compare(threads, op, a, b):
    return derived(comparison_of(op)(a.data, b.data), a, b)


@meaning(arith.SelectOp)
def _select(threads, op, condition, yes, no):
    if isinstance(yes, Value):
        return chosen(condition, yes, no)
    return yes if condition.data.item() else no  # all threads choose the same buffer


@meaning(ClampOp)
def _clamp(threads, op, value, extent=None):
    last = (extent or uniform(op.extent)).data - 1
    return derived(np.where((value.data < 0) | (value.data > last), last, value.data), value)


@meaning(SizeOp)
def _size(threads, op, *symbols):
    total = np.zeros(1, np.int64)
    for product, factor in op.terms:
        total = total + reduce(np.multiply, (threads.values[v].data for v in product), factor)
    return derived(total, *symbols)


@meaning(IotaOp)
def _iota(threads, op):
    return Value(np.indices(shape_of(op.result.type))[op.axis.data, ..., None])


@meaning(vector.BroadcastOp)
def _splat(threads, op, value):
    shape = shape_of(op.vector.type)
    return value.rearranged(lambda array: np.broadcast_to(array, (*shape, array.shape[-1])))


@meaning(vector.CreateMaskOp)
def _create_mask(threads, op, *counts):
    mask = True
    for lanes, count in zip(np.indices(shape_of(op.mask_vector.type)), counts, strict=True):
        mask = mask & (lanes[..., None] < count.data)
    return derived(mask, *counts)


@meaning(vector.ShuffleOp)
def _shuffle(threads, op, first, second):
    picks, count = np.array(op.mask.get_values()), len(first.data)
    from_first = first.rearranged(lambda array: array.take(picks, axis=0, mode="clip"))
    from_second = second.rearranged(lambda array: array.take(picks - count, axis=0, mode="clip"))
    return chosen(Value(picks[:, None] < count), from_first, from_second)


@meaning(vector.FMAOp)
def _fma(threads, op, a, b, c):
    return derived((a.data.astype(np.float64) * b.data + c.data).astype(c.data.dtype), a, b, c)


@meaning(ReduceOp)
def _reduce(threads, op, value):
    """Half against half, in the order of the generated code."""
    while len(value.data) > 1:
        low = value.rearranged(lambda array: array[: len(array) // 2])
        high = value.rearranged(lambda array: array[len(array) // 2 :])
        value = compute(op.combiner.data, value.data.dtype, low, high)
    return value.rearranged(lambda array: array[0])
