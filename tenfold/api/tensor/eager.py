"""Runs one NumPy function on Tensors. In order of preference:

1. While a function is traced, the call joins that trace.
2. A view, or a question about shapes, needs no kernel; NumPy answers it.
3. The compiler compiles the NumPy function itself, as it would a user's, and keeps the code.
4. What the compiler refuses, NumPy runs, if all the memory is the CPU's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.api.compile import CompiledFunction
from tenfold.errors import DeviceError, TraceError
from tenfold.frontend.tracer.context import following_hooks
from tenfold.frontend.tracer.locations import user_location
from tenfold.pytree import leaves_of, map_leaves
from tenfold.runtime.arrays.foreign import is_tensor_like
from tenfold.runtime.arrays.memory import ask_numpy, is_contiguous, is_element_type, views_of
from tenfold.runtime.arrays.tensor_data import TensorData, adopted, as_tensor, wrap
from tenfold.runtime.arrays.view_functions import VIEW_FUNCTIONS, VIEW_METHODS
from tenfold.runtime.errstate import raised_now, raising_only

_OPERANDS = (TensorData, int, float, complex, np.ndarray, np.generic, list, tuple, range)
_WEAK = (int, float, complex)
_BUILT_INTO_CODE = frozenset({int, bool, list, tuple, range})


class _Operation(CompiledFunction):
    """A NumPy function, compiled. Run as plain Python, it would only come back to the Tensor."""

    has_plain_python = False


@functools.lru_cache(maxsize=1024)  # users can make ufuncs without end
def compiled(function: Callable[..., Any]) -> CompiledFunction:
    return _Operation(function)


def is_operand(value: Any) -> bool:
    """Whether an operator takes it. If not, Python asks that operand to handle the operator."""
    return isinstance(value, _OPERANDS) or is_tensor_like(value)


def holds_tensors(value: Any) -> bool:
    return any(map(is_tensor_like, leaves_of(value)))


def operate(ufunc: np.ufunc, a: Any, b: Any, *, out: Any = None) -> Any:
    """Apply a binary operator."""
    options = {} if out is None else {"out": out}
    if ufunc is np.power and type(b) in (int, float) and hasattr(a, "dtype"):
        # As on an ndarray, `**` calls other ufuncs for these exponents.
        if type(b) is int and b == 2:
            return call(np.square, a, **options)
        if b == 0.5 and getattr(a.dtype, "kind", None) in ("f", "c"):
            return call(np.sqrt, a, **options)
    return call(ufunc, a, b, **options)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a NumPy function whose operands hold Tensors."""
    if (hooks := following_hooks()) is not None:
        return hooks.callee(function)(*args, **kwargs)
    if type(function) is np.ufunc:
        if kwargs.keys() <= {"out", "where"}:  # the others can change the loop's dtypes
            args = _with_run_time_scalars(function, args)
    elif (answer := _without_computing(function, args, kwargs)) is not NotImplemented:
        return answer
    try:
        return compiled(function)(*args, **kwargs)
    except TraceError as error:  # nothing has run
        refusal = error
    except FloatingPointError as error:  # the code has the line that first needed it
        raise FloatingPointError(_at_this_line(str(error))) from None
    except DeviceError:
        _refuse_mixed_devices((args, kwargs))  # here the compiler knows no names of the user's
        raise
    return _by_numpy(function, args, kwargs, refusal)


def _at_this_line(message: str) -> str:
    location = user_location(None)
    return message.partition(" (")[0] + (f" ({location})" if location else "")


def _refuse_mixed_devices(operands: Any) -> None:
    devices = {as_tensor(leaf).device for leaf in leaves_of(operands) if is_tensor_like(leaf)}
    if len(devices) > 1:
        names = " and ".join(map(repr, sorted(devices, reverse=True)))
        raise DeviceError(
            f"the operands are Tensors on {names}. Move them to one device first, as with "
            f".to({max(devices)!r})."
        ) from None


def _with_run_time_scalars(ufunc: np.ufunc, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """The operands with each int, which would be built into the code, as a NumPy scalar."""
    if _BUILT_INTO_CODE.isdisjoint(map(type, operands)):
        return operands
    operands = tuple(map(_as_numpy_would, operands))
    try:
        kinds = tuple(type(o) if type(o) in _WEAK else o.dtype for o in operands)
        loop = ufunc.resolve_dtypes(kinds + (None,) * ufunc.nout)
        with raising_only(raised_now()):
            return tuple(
                dtype.type(operand) if type(operand) is int else operand
                for operand, dtype in zip(operands, loop, strict=False)
            )
    except (AttributeError, TypeError, OverflowError):
        return operands  # the compiler knows which of these are errors, and how to word them


def _as_numpy_would(operand: Any) -> Any:
    if type(operand) is bool:
        return np.bool_(operand)
    if type(operand) in (list, tuple, range) and not holds_tensors(operand):
        return np.array(operand)
    return adopted(operand)


def _by_numpy(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], refusal: TraceError
) -> Any:
    tensors: dict[int, TensorData] = {}

    def unwrap(leaf: Any) -> Any:
        if not is_tensor_like(leaf):
            return leaf
        if (tensor := as_tensor(leaf)).device != "cpu":
            from tenfold.frontend.tracer.values import name_of  # the refusal has loaded it

            if isinstance(refusal, TypeError):  # the operand is at fault, and not the device
                raise refusal
            raise DeviceError(
                f"{name_of(function)} cannot run on a Tensor on {tensor.device!r}, or not with "
                "these arguments. Call .cpu() on the Tensor first, and NumPy will run it."
            ) from refusal
        tensors[id(array := tensor.numpy())] = tensor
        return array

    plain_args, plain_kwargs = map_leaves(unwrap, (args, kwargs))
    if not tensors:
        raise refusal
    given = {id(leaf) for leaf in leaves_of((args, kwargs)) if isinstance(leaf, np.ndarray)}

    def rewrap(leaf: Any) -> Any:
        if id(leaf) in tensors:  # as with `out=`
            return tensors[id(leaf)]
        is_new_array = type(leaf) is np.ndarray and id(leaf) not in given
        if (is_new_array or isinstance(leaf, np.generic)) and is_element_type(leaf.dtype):
            return wrap(np.asarray(leaf), isinstance(leaf, np.generic))
        return leaf

    return map_leaves(rewrap, function(*plain_args, **plain_kwargs))


# The functions that need only an array's layout. NumPy answers them, for either device.


_QUESTIONS = (
    *(np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj),
    *(np.result_type, np.can_cast, np.common_type),
)


def _without_computing(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The function's result, or NotImplemented if that needs a kernel."""
    if function in _QUESTIONS:
        args, kwargs = map_leaves(_zeros_like, (args, kwargs))
        return function(*args, **kwargs)
    if function in (np.may_share_memory, np.shares_memory):
        return _share_memory(function, *args, **kwargs)
    if function not in _VIEWS or not args or not isinstance(args[0], TensorData):
        return NotImplemented
    return _VIEWS[function](*args, **kwargs)


def viewed(tensor: TensorData, function: Callable[[np.ndarray], Any]) -> Any:
    """The Tensors for what `function` gives. It must give views, and must not read the array."""
    return map_leaves(wrap, views_of(tensor._memory, function))


def _zeros_like(value: Any) -> Any:
    if not isinstance(value, TensorData):
        return value
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _share_memory(function: Any, a: Any, b: Any, /, *args: Any, **kwargs: Any) -> bool:
    a, b = (x if isinstance(x, TensorData) else TensorData(x) for x in (a, b))
    question = lambda *arrays: function(*arrays, *args, **kwargs)  # noqa: E731
    return a.device == b.device and ask_numpy(question, a._memory, b._memory)


def _view_by(function: Any, tensor: TensorData, /, *args: Any, **kwargs: Any) -> Any:
    # Axes and positions may be Tensors too. Their values are needed here, on the host.
    args, kwargs = map_leaves(_on_host, (args, kwargs))
    return viewed(tensor, lambda array: function(array, *args, **kwargs))


def _on_host(value: Any) -> Any:
    return as_tensor(value).numpy() if is_tensor_like(value) else value


def _reshape(
    tensor: TensorData, /, shape: Any, order: str = "C", *, copy: bool | None = None
) -> Any:
    if copy:
        return NotImplemented
    try:
        return _view_by(np.reshape, tensor, shape, order, copy=False)
    except ValueError:
        if copy is False:
            raise
        return NotImplemented  # the compiler copies, or else finds the shape wrong too


def _ravel(tensor: TensorData, /, order: str = "C") -> Any:
    is_view = order in ("C", "F") and is_contiguous(tensor._memory, order)
    return _reshape(tensor, -1, order) if is_view else NotImplemented


def _flip(tensor: TensorData, /, axis: Any = None) -> Any:
    return _view_by(np.flip, tensor, axis) if tensor.ndim else NotImplemented


def _imag(tensor: TensorData, /) -> Any:
    return viewed(tensor, np.imag) if tensor.dtype.kind == "c" else NotImplemented


def _unstack(tensor: TensorData, /, *, axis: int = 0) -> Any:
    return tuple(_view_by(np.moveaxis, tensor, axis, 0)) if tensor.ndim else NotImplemented


def _at_least(function: Any, tensor: TensorData, /, *others: Any) -> Any:
    return NotImplemented if others else viewed(tensor, function)


_METHODS = [getattr(np.ndarray, name) for name in VIEW_METHODS]
_VIEWS: dict[Any, Callable[..., Any]] = {
    **{f: partial(_view_by, f) for f in (*VIEW_FUNCTIONS, *_METHODS, np.real)},
    **{f: partial(_at_least, f) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)},
    **{np.reshape: _reshape, np.ravel: _ravel, np.ndarray.ravel: _ravel},
    **{np.flip: _flip, np.imag: _imag, np.unstack: _unstack},
}
