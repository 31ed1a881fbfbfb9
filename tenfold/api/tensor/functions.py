"""The public functions that make Tensors, and that operate on them."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfold.api.tensor import eager
from tenfold.api.tensor.tensor import Tensor
from tenfold.frontend.interface import intrinsic
from tenfold.frontend.tracer.context import following_hooks
from tenfold.runtime.arrays import tensor_data
from tenfold.runtime.arrays.foreign import is_tensor_like, shared_memory


@intrinsic
def tensor(data: Any, dtype: Any = None, device: str | None = None) -> Tensor:
    """A contiguous copy of anything that `np.array` takes, or of any library's array.

    By default it has the dtype that NumPy would choose, and is on the device that `data` is on.
    """
    device, dtype = tensor_data.device_and_dtype((), device, dtype)
    if following_hooks() is not None:
        from tenfold.frontend.capture.hooks.tensors import copied  # the trace has loaded it

        return copied(data, dtype, device)
    if is_tensor_like(data):
        source = tensor_data.as_tensor(data)
        if source.device != "cpu" and device in (None, source.device):
            return source.astype(dtype or source.dtype, order="C")
        data = source.numpy()
    elif device is None and isinstance(data, list | tuple):
        device = _device_of_items(data)
    elif isinstance(data, np.ndarray) and type(data) is not np.ndarray:
        data = shared_memory(data)  # which refuses to drop a mask
    return tensor_data.tensor_copy(data, dtype, device)


def _device_of_items(items: Any) -> str | None:
    """The device of the first item, if it is a Tensor."""
    while isinstance(items, list | tuple) and items:
        items = items[0]
    return tensor_data.as_tensor(items).device if is_tensor_like(items) else None


@intrinsic
def scalar_tensor(value: Any, dtype: Any = None, device: str | None = None) -> Tensor:
    """A Tensor of no dimensions. The value goes straight to `dtype`, by way of no other."""
    if shape := tuple(np.shape(value)):
        raise ValueError(f"scalar_tensor takes one number, not an array of shape {shape}")
    return tensor(value, dtype, device)


@intrinsic
def from_dlpack(x: Any, /) -> Tensor:
    """A Tensor that shares the memory of any library's array, and keeps it alive."""
    hooks = following_hooks()
    return (
        tensor_data.wrap(tensor_data.as_tensor(x)._memory)
        if hooks is None
        else hooks.callee(Tensor)(x)
    )


# Operations. Each says what it means in NumPy's terms, so it can be traced as well.


def add(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a + b`, with broadcasting."""
    return eager.operate(np.add, tensor_data.adopted(a), tensor_data.adopted(b), out=out)


def sub(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a - b`, with broadcasting."""
    return eager.operate(np.subtract, tensor_data.adopted(a), tensor_data.adopted(b), out=out)


def mul(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a * b`, with broadcasting."""
    return eager.operate(np.multiply, tensor_data.adopted(a), tensor_data.adopted(b), out=out)


def div(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a / b`, with broadcasting. Integers give floats."""
    return eager.operate(np.divide, tensor_data.adopted(a), tensor_data.adopted(b), out=out)


def pow(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a ** b`, with broadcasting."""
    return eager.operate(np.power, tensor_data.adopted(a), tensor_data.adopted(b), out=out)


def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    """`a @ b`. Transposing swaps an operand's last two axes, and leaves a vector as it is."""
    a, b = _array(a), _array(b)
    a = a.mT if transpose_a and a.ndim > 1 else a
    b = b.mT if transpose_b and b.ndim > 1 else b
    return eager.call(np.matmul, a, b)


def view(x: Any, shape: int | Sequence[int]) -> Any:
    """The same memory in another shape. It is a ValueError if the strides do not allow that."""
    return tensor_data.view_in_shape(_array(x), shape)


def split(x: Any, size_or_sizes: int | Sequence[int], dim: int = 0) -> tuple[Any, ...]:
    """Views along `dim`, as in PyTorch: of one size, where the last may be less, or of these."""
    x = _array(x)
    axis = normalize_axis_index(operator.index(dim), x.ndim)
    ends = list(itertools.accumulate(_sizes(size_or_sizes, x.shape[axis]), initial=0))
    return tuple(x[(*[slice(None)] * axis, slice(*bounds))] for bounds in itertools.pairwise(ends))


def concat(tensors: Iterable[Any], dim: int = 0) -> Any:
    """A new array, of these joined along `dim`."""
    return eager.call(np.concatenate, [_array(item) for item in tensors], operator.index(dim))


def _sizes(given: Any, extent: int) -> list[int]:
    if isinstance(given, list | tuple) or np.ndim(given):
        sizes = [operator.index(size) for size in given]
        if sum(sizes) != extent or min(sizes, default=0) < 0:
            raise ValueError(f"cannot split an axis of {extent} elements into the sizes {sizes}")
        return sizes
    size = operator.index(given)
    if size < 0 or (size == 0 and extent > 0):
        raise ValueError(f"cannot split an axis of {extent} elements into pieces of {size}")
    return [min(size, extent - start) for start in range(0, extent, size)] if extent else [0]


def _array(value: Any) -> Any:
    value = tensor_data.adopted(value)
    return value if hasattr(value, "shape") else eager.call(np.array, value)
