"""The scalar arithmetic that a host program calls. Each function here makes a function for it.

An index, an integer or a bool is a Python int, and a float is a NumPy scalar. A *word* is the
int whose bits a kernel takes as a parameter. Dtypes are given by name.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.dtypes import bits_of, dtype_named, is_half, kind_of

_UNLIKE_A_UFUNC: dict[str, Callable[..., Any]] = {
    # A check reports a negative integer exponent; the op itself must not raise.
    "power": lambda a, b: np.power(a, np.maximum(b, 0) if b.dtype.kind == "i" else b),
    "byteswap": lambda x: x.byteswap(),
    "frexp_mantissa": lambda x: np.frexp(x)[0],
    "frexp_exponent": lambda x: np.frexp(x)[1],
}


def on_host(number: Any) -> Any:
    """A NumPy scalar, as a host program holds it."""
    return number if kind_of(number.dtype) == "f" else number.item()


def from_word(dtype_name: str) -> Callable[[int], Any]:
    dtype = dtype_named(dtype_name)
    return lambda word: on_host(np.array([word], np.int64).view(dtype)[0])


def to_word(dtype_name: str) -> Callable[[Any], int]:
    scalar = dtype_named(dtype_name).type
    return lambda value: bits_of(scalar(value))


def bitcast(*dtype_names: str) -> Callable[[Any], Any]:
    target, source = map(dtype_named, dtype_names)
    return lambda value: on_host(np.array(value, source).view(target)[()])


def downloader(dtype_name: str) -> Callable[[Gpu, int], Any]:
    dtype = dtype_named(dtype_name)

    def download(device: Gpu, address: int) -> Any:
        number = np.empty(1, dtype)
        device.download(number.view(np.uint8), address)
        return on_host(number[0])

    return download


def ufunc(name: str, *dtype_names: str) -> Callable[..., Any]:
    """A primitive, by its ufunc of NumPy. The result's dtype comes first."""
    target, *sources = map(dtype_named, dtype_names)
    function = _UNLIKE_A_UFUNC.get(name) or getattr(np, name)
    # As in a kernel, 16-bit floats are widened, and the result is rounded back.
    types = [np.float32 if is_half(d) else d.type for d in sources]

    @np.errstate(all="ignore")
    def compute(*values: Any) -> Any:
        result = function(*(type(value) for type, value in zip(types, values, strict=True)))
        return on_host(np.asarray(result).astype(target)[()])

    return compute
