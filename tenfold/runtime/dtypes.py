"""The dtypes that programs compute with, and their names. bfloat16 is not one of NumPy's own."""

from functools import cache
from typing import Any

import numpy as np

NUMPY_DTYPES = tuple(map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", *"efd")))


@cache
def dtype_named(name: str) -> np.dtype:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes  # on demand, because it can take a second to load

    return np.dtype(ml_dtypes.bfloat16)


def name_of(dtype: np.dtype) -> str:
    """A name that `dtype_named` reads, with the byte order."""
    return dtype.name if is_bfloat16(dtype) else dtype.str


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"


def kind_of(dtype: np.dtype) -> str:
    """NumPy's kind letter, with bfloat16 among the floats."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def is_half(dtype: np.dtype) -> bool:
    """Whether it is float16 or bfloat16."""
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def bits_of(scalar: Any) -> int:
    """A scalar's bytes as the signed int that a word of an argument block holds."""
    return int.from_bytes(np.asarray(scalar).tobytes(), "little", signed=True)
