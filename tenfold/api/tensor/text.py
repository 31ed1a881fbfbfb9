"""A Tensor as text. Of a large one, only the elements that are shown leave the GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tenfold.api.tensor.tensor import Tensor


def as_str(tensor: Tensor) -> str:
    return _values(tensor) if tensor.shape else str(tensor.numpy())


def as_repr(tensor: Tensor) -> str:
    values = _values(tensor, separator=", ", prefix="Tensor(")
    shape = f", shape={tensor.shape}" if _is_abridged(tensor) or not tensor.size else ""
    return f"Tensor({values}{shape}, dtype={tensor.dtype}, device={tensor.device!r})"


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
