"""The arguments of `to` and `view`, which mean the same on a Tensor and while tracing."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.jit.devices import canonical_device
from tenfold.runtime.arrays.memory import as_dtype, is_torch_dtype


def _names_dtype(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, np.dtype | type) or is_torch_dtype(value)
    try:
        np.dtype(value)
    except TypeError:
        return value == "bfloat16"  # NumPy knows it only once ml_dtypes is loaded
    return True


def device_and_dtype(
    targets: tuple[Any, ...], device: Any = None, dtype: Any = None
) -> tuple[str | None, np.dtype | None]:
    """`targets` are those given by position, in any order."""
    dtypes = [target for target in targets if _names_dtype(target)]
    devices = [target for target in targets if not _names_dtype(target)]
    dtypes += [] if dtype is None else [dtype]
    devices += [] if device is None else [device]
    if any(hasattr(device, "shape") for device in devices):
        raise TypeError("expected a device or a dtype, not an array: pass its .device and .dtype")
    if len(devices) > 1 or len(dtypes) > 1:
        raise TypeError("to() takes at most one device and one dtype")
    return (
        canonical_device(devices[0]) if devices else None,
        as_dtype(dtypes[0]) if dtypes else None,
    )


def dtype_or_shape(given: tuple[Any, ...], dtype: Any) -> tuple[np.dtype | None, Any]:
    """For `view(2, 3)`, `view((2, 3))`, `view(np.int32)` and `view()`. One at least is None."""
    if given and dtype is not None:
        raise TypeError("view() takes a shape or a dtype, but not both")
    if len(given) == 1 and _names_dtype(given[0]):
        return as_dtype(given[0]), None
    if not given:
        return None if dtype is None else as_dtype(dtype), None
    return None, given[0] if len(given) == 1 else given
