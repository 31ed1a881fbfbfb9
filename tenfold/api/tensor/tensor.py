"""The `Tensor` class: every operator and method, each of which calls into `eager.py`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold.api.tensor import eager, indexing
from tenfold.runtime.arrays import cuda_interface, dlpack, tensor_data
from tenfold.runtime.arrays.memory import as_dtype, is_contiguous, moved

# The methods that mean just what ndarray's do.
_NDARRAY_METHODS = (
    *("all", "any", "sum", "prod", "mean", "std", "var", "min", "max", "argmin", "argmax"),
    *("cumsum", "cumprod", "clip", "round", "conj", "conjugate", "dot", "trace", "copy"),
    *("transpose", "swapaxes", "squeeze", "diagonal", "ravel", "flatten", "repeat"),
    *("take", "put", "choose", "compress", "searchsorted", "nonzero", "sort", "argsort"),
)

Operator = Callable[["Tensor", Any], "Tensor"]


def _operator(ufunc: np.ufunc, *, reflected: bool = False, in_place: bool = False) -> Operator:
    def method(self: Tensor, other: Any) -> Any:
        if not eager.is_operand(other):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        updates = in_place and not self._is_scalar
        return eager.operate(ufunc, *operands, out=self if updates else None)

    return method


def _operators(ufunc: np.ufunc) -> tuple[Operator, Operator, Operator]:
    return _operator(ufunc), _operator(ufunc, reflected=True), _operator(ufunc, in_place=True)


def _method(function: Callable[..., Any]) -> Callable[..., Tensor]:
    def method(self: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs and ("dim" in kwargs or "keepdim" in kwargs):
            raise TypeError(
                "a Tensor's methods take NumPy's axis= and keepdims=, not dim= or keepdim="
            )
        return eager.call(function, self, *args, **kwargs)

    return method


class Tensor(tensor_data.TensorData):
    """An array on the CPU or on a GPU, with NumPy's semantics.

    `Tensor(data)` shares the memory of an array, and copies anything else.
    """

    __slots__ = ()
    __module__ = "tenfold"  # so that pickles do not depend on this file's place

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    # Devices, dtypes and layouts

    def to(self, *targets: Any, device: Any = None, dtype: Any = None) -> Tensor:
        """The Tensor on another device or in another dtype; `self` if nothing would change."""
        device, dtype = tensor_data.device_and_dtype(targets, device, dtype)
        tensor = (
            self
            if device in (None, self._device)
            else tensor_data.wrap(moved(self._memory, device), self._is_scalar)
        )
        return tensor if dtype is None or dtype == tensor.dtype else tensor.astype(dtype)

    def cpu(self) -> Tensor:
        return self.to(device="cpu")

    def cuda(self, ordinal: int | None = None) -> Tensor:
        """The Tensor on a GPU: by default the one that it is on, or else the first."""
        if ordinal is not None:
            return self.to(device=f"cuda:{ordinal}")
        return self.to(device="cuda") if self._device == "cpu" else self

    def astype(self, dtype: Any, /, *args: Any, **kwargs: Any) -> Tensor:
        return eager.call(np.ndarray.astype, self, as_dtype(dtype), *args, **kwargs)

    def is_contiguous(self) -> bool:
        return is_contiguous(self._memory)

    def contiguous(self) -> Tensor:
        """The Tensor in C order: `self`, or else a copy."""
        return self if self.is_contiguous() else self.copy()

    def reshape(self, *shape: Any, **options: Any) -> Tensor:
        """A view if the strides allow one, and otherwise a copy."""
        return eager.call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)

    def view(self, *shape: Any, dtype: Any = None) -> Tensor:
        """The same memory in another shape or, as in NumPy, as another dtype."""
        dtype, wanted = tensor_data.dtype_or_shape(shape, dtype)
        if wanted is not None:
            return tensor_data.view_in_shape(self, wanted)
        return eager.viewed(self, lambda array: array.view(dtype or array.dtype))

    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real = property(_method(np.real))
    imag = property(_method(np.imag))

    # Elements

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        indexing.write(self, key, value)

    def fill(self, value: Any) -> None:
        if np.ndim(value):
            raise ValueError("setting an array element with a sequence.")
        self[...] = value

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    # Values for the host. On a GPU, each waits for the work that is queued.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._device == "cpu":
            return np.array(self.numpy(), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"a Tensor on {self._device!r} cannot be an ndarray without a copy")
        return np.asarray(self.numpy(), dtype)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return self.numpy().tobytes(order)

    def item(self, *index: Any) -> Any:
        if not index:
            return self._lone_element().item()
        np.broadcast_to(False, self.shape).item(*index)  # for NumPy's errors
        place = index[0] if isinstance(index[0], tuple) else index
        if len(place) != self.ndim:  # it counts elements in C order
            place = np.unravel_index(place[0] % self.size, self.shape)
        return self[(*place, ...)].item()

    def _lone_element(self) -> np.ndarray:
        """The one element, or else an array of its shape, for NumPy to raise its own error."""
        if self.size == 1:
            return self.numpy()
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    def __bool__(self) -> bool:
        return bool(self._lone_element())

    def __int__(self) -> int:
        return int(self._lone_element())

    def __float__(self) -> float:
        return float(self._lone_element())

    def __complex__(self) -> complex:
        return complex(self._lone_element())

    def __index__(self) -> int:
        return operator.index(self._lone_element())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item()) if digits is None else self.round(digits)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.shape else super().__format__(spec)

    def __str__(self) -> str:
        return _values(self) if self.shape else str(self.numpy())

    def __repr__(self) -> str:
        values = _values(self, separator=", ", prefix="Tensor(")
        shape = f", shape={self.shape}" if _is_abridged(self) or not self.size else ""
        return f"Tensor({values}{shape}, dtype={self.dtype}, device={self.device!r})"

    # Arithmetic

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __divmod__, __rdivmod__ = _operator(np.divmod), _operator(np.divmod, reflected=True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__ = _method(np.negative), _method(np.positive)
    __abs__, __invert__ = _method(np.absolute), _method(np.invert)
    __hash__ = None  # type: ignore[assignment]

    if TYPE_CHECKING:  # for those in _NDARRAY_METHODS

        def __getattr__(self, name: str) -> Callable[..., Tensor]: ...

    # The protocols of NumPy, of other libraries and of Python

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return eager.call(function, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if eager.holds_tensors((args, kwargs)):
            return eager.call(function, *args, **kwargs)
        return Tensor(function(*args, **kwargs)).to(self._device)  # as in np.zeros(3, like=self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.dlpack_device(self._memory)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        memory = self._memory
        if dl_device is not None:
            memory = dlpack.on_dlpack_device(memory, dl_device, may_copy=copy is not False)
        if copy and memory is self._memory:
            memory = self.copy()._memory
        is_copy = memory is not self._memory
        consumer = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if consumer == "torch" and min(memory.strides, default=0) < 0:  # it would end the process
            raise BufferError(
                "PyTorch has no negative strides: call contiguous() on the Tensor first"
            )
        return dlpack.export_capsule(memory, stream, max_version, is_copy=is_copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if isinstance(self._memory, np.ndarray):  # consumers ask with hasattr
            raise AttributeError("a CPU Tensor has no __cuda_array_interface__: call .cuda() first")
        return cuda_interface.describe(self._memory)

    def __copy__(self) -> Tensor:
        return self.copy("K")

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.copy("K")

    def __reduce__(self) -> tuple[Any, ...]:
        state = (self._device, True) if self._is_scalar else self._device
        return type(self), (self.numpy(),), state

    def __setstate__(self, state: str | tuple[str, bool]) -> None:
        device, self._is_scalar = (state, False) if isinstance(state, str) else state
        self._memory, self._device = moved(self._memory, device), device


for _name in _NDARRAY_METHODS:
    setattr(Tensor, _name, _method(getattr(np.ndarray, _name)))

tensor_data.TensorData.public = Tensor


# As text. Of a large Tensor, only the elements that are shown leave the GPU.


def _is_abridged(tensor: Tensor) -> bool:
    return tensor.size > np.get_printoptions()["threshold"]


def _values(tensor: Tensor, **options: Any) -> str:
    if _is_abridged(tensor):
        return np.array2string(_edges(tensor), threshold=0, **options)
    return np.array2string(tensor.numpy(), **options)


def _edges(tensor: Tensor, axis: int = 0) -> np.ndarray:
    """Both ends of each long axis, and one more element between them for NumPy to leave out."""
    if axis == tensor.ndim:
        return tensor.numpy()
    count, extent = np.get_printoptions()["edgeitems"], tensor.shape[axis]
    if extent <= 2 * count + 1:
        return _edges(tensor, axis + 1)
    ends = (slice(count + 1), slice(extent - count, None))
    parts = [_edges(tensor[(*[slice(None)] * axis, end)], axis + 1) for end in ends]
    return np.concatenate(parts, axis)
