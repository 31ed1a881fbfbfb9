"""Version 3 of `__cuda_array_interface__`, which Numba, CuPy and pycuda use, in both directions."""

import math
import operator
from typing import Any

from tenfold.runtime.arrays.memory import as_dtype, is_contiguous
from tenfold.runtime.cuda.arrays import AcrossStreams, DeviceArray
from tenfold.runtime.cuda.device import gpu, gpu_holding, started_gpu

LEGACY_DEFAULT_STREAM = 1
# NumPy's type strings have no name for bfloat16. It travels as two opaque bytes.
_BFLOAT16_NAMES = ("<V2", "|V2")


def describe(array: DeviceArray) -> dict[str, Any]:
    """The consumer holds the array, and does not say on which streams it uses it."""
    if (device := started_gpu(array.ordinal)) is not None:
        device.shares_by_address = True
    if type(array.owner) is not AcrossStreams or array.owner.streams is not None:
        array.owner = AcrossStreams(array.ordinal, array.owner)
    return {
        "version": 3,
        "shape": array.shape,
        "strides": None if is_contiguous(array) else array.strides,
        "typestr": array.dtype.str,
        "data": (array.address if array.size else 0, not array.writeable),
        "stream": LEGACY_DEFAULT_STREAM,
    }


def import_memory(owner: Any) -> DeviceArray:
    interface = owner.__cuda_array_interface__
    if missing := [key for key in ("shape", "typestr", "data") if key not in interface]:
        raise ValueError(f"this __cuda_array_interface__ lacks {', '.join(missing)}")
    if interface.get("mask") is not None:
        raise ValueError("a CUDA array with a mask cannot become a Tensor")
    name = interface["typestr"]
    dtype = as_dtype("bfloat16" if name in _BFLOAT16_NAMES else name)
    shape = tuple(map(operator.index, interface["shape"]))
    if (strides := interface.get("strides")) is None:
        strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    if len(strides) != len(shape) or min(shape, default=0) < 0:
        raise ValueError(f"no array has the shape {shape} and the strides {strides}")
    address, is_read_only = interface["data"]
    if not address and all(shape):
        raise ValueError("this __cuda_array_interface__ has elements, but a null pointer")
    ordinal = gpu_holding(address)  # the interface names no device
    gpu(ordinal).shares_by_address = True
    if interface.get("stream") not in (None, LEGACY_DEFAULT_STREAM):
        gpu(ordinal).synchronize()  # that stream may be of another context
        owner = AcrossStreams(ordinal, owner)
    strides = tuple(map(operator.index, strides))
    return DeviceArray(ordinal, int(address or 0), shape, strides, dtype, owner, not is_read_only)
