"""The math functions that NumPy lacks, compiled for the host's side of a GPU program.

They have the code of the kernels, so they give the same bits, and need no SciPy.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tenfold.llvm.builder import Module
from tenfold.runtime.cpu.machine import LinkedObject, host
from tenfold.runtime.dtypes import dtype_named

SYMBOL = "tenfold_scalar_math"


class _Text(Module):
    """A module that is already written."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self._text = text

    def __str__(self) -> str:
        return self._text


@cache
def linked(llvm_ir: str, dtype_name: str, arity: int) -> Callable[..., Any]:
    """A function on NumPy scalars, from IR whose `SYMBOL` takes and gives float64."""
    code = LinkedObject(host().object_code(_Text(llvm_ir)), [SYMBOL], {})
    code.keep_forever()
    function = ctypes.PYFUNCTYPE(*[ctypes.c_double] * (1 + arity))(code[SYMBOL])
    scalar = dtype_named(dtype_name).type
    return np.errstate(all="ignore")(lambda *values: scalar(function(*map(float, values))))
