"""`tensor[key]`, read and written."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenfold.api.tensor import eager
from tenfold.runtime.addresses import address_of, is_writeable
from tenfold.runtime.arrays.foreign import is_tensor_like
from tenfold.runtime.arrays.memory import ask_numpy, views_of
from tenfold.runtime.arrays.tensor_data import Placement, TensorData, adopted, as_tensor, wrap
from tenfold.runtime.errstate import raised_now, raising_only

Key = tuple[Any, ...]


def read(tensor: TensorData, given: Any) -> Any:
    key = _parts(given)
    if not _is_basic(key):
        return eager.call(operator.getitem, tensor, _without_masks(tensor, key))
    view = _view(tensor, key)
    # One element is a copy, as NumPy's scalar is: `t[0], t[1] = t[1], t[0]` must swap them.
    if not _is_element(view, key):
        return view
    memory = view._memory
    return wrap(
        memory.copy() if isinstance(memory, np.ndarray) else memory.copied(), is_scalar=True
    )


def write(tensor: TensorData, given: Any, value: Any) -> None:
    if not is_writeable(tensor._memory):
        raise ValueError("assignment destination is read-only")
    key = _parts(given)
    value = adopted(value)
    if not _is_basic(key):
        value = _stored(value, tensor.dtype)
        # One value is selected under a mask. Several need to know which element each is for.
        key = _without_masks(tensor, key) if np.ndim(value) or len(key) > 1 else key
        eager.call(operator.setitem, tensor, key, value)
    elif _is_element(view := _view(tensor, key), key):
        _write_element(view, value)
    elif not _is_same_view(view, value):  # as it is after `t[1:] += 1`
        eager.call(operator.setitem, view, ..., _stored(value, tensor.dtype))


def _parts(key: Any) -> Key:
    return tuple(map(_part, key)) if isinstance(key, tuple) else (_part(key),)


def _part(part: Any) -> Any:
    """A part of a key, such that a change of its values needs no new trace."""
    if type(part) is slice:
        bounds = (part.start, part.stop, part.step)
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if isinstance(part, list | tuple | range) and np.size(part):
        return np.array(part)
    if is_tensor_like(part):
        return as_tensor(part)
    is_integer = hasattr(part, "__index__") and not isinstance(part, bool | np.bool_ | np.ndarray)
    return operator.index(part) if is_integer else part


def _is_basic(key: Key) -> bool:
    return all(part is None or part is ... or type(part) in (int, slice) for part in key)


def _view(tensor: TensorData, key: Key) -> Any:
    key = key if ... in key else (*key, ...)  # with an ellipsis, even one element comes as a view
    return wrap(views_of(tensor._memory, operator.itemgetter(key)))


def _is_element(view: TensorData, key: Key) -> bool:
    return not view.shape and ... not in key


def _is_same_view(view: TensorData, value: Any) -> bool:
    def place(tensor: TensorData) -> tuple[Any, ...]:
        address = ask_numpy(address_of, tensor._memory)
        return tensor.device, address, tensor.dtype, tensor.shape, tensor.strides

    return isinstance(value, TensorData) and place(value) == place(view)


def _is_mask(part: Any) -> bool:
    return isinstance(part, TensorData | np.ndarray) and part.dtype == bool


def _without_masks(tensor: TensorData, key: Key) -> Key:
    """The key with indices for each mask. A mask decides a shape, so the host must read it."""
    if not any(map(_is_mask, key)):
        return key
    _require_one_device(tensor, *key)
    key = tuple(part.numpy() if isinstance(part, TensorData) else part for part in key)
    np.empty(tensor.shape, "V0")[key]  # NumPy checks the masks' shapes, on items of no size
    return tuple(index for part in key for index in (_indices(part) if _is_mask(part) else [part]))


def _indices(mask: np.ndarray) -> Key:
    return mask.nonzero() if mask.ndim else (bool(mask),)


def _stored(value: Any, dtype: np.dtype) -> Any:
    """The value as NumPy converts it, with its errors. A number stays one: a scalar input."""
    if isinstance(value, np.ndarray) or eager.holds_tensors(value):
        return value
    converted = np.empty(np.shape(value), dtype.newbyteorder("="))
    with raising_only(raised_now()):
        converted[...] = value
    return converted[()]


def _write_element(element: TensorData, value: Any) -> None:
    _require_one_device(element, value)
    cell = np.empty(1, element.dtype)
    with raising_only(raised_now()):
        cell[0] = value.numpy()[()] if isinstance(value, TensorData) else value
    if isinstance(element._memory, np.ndarray):
        element._memory[...] = cell[0]
    else:
        element._memory.copy_from_host(cell.reshape(()))


def _require_one_device(tensor: TensorData, *others: Any) -> None:
    placement = Placement()
    placement.add(tensor.device, "the indexed Tensor")
    for other in others:
        if isinstance(other, TensorData):
            placement.add(other.device, "its index or value")
