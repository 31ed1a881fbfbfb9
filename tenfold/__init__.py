"""tenfold compiles NumPy functions to machine code, for the CPU or an NVIDIA GPU."""

from tenfold.api.callback import callback
from tenfold.api.compile import compile
from tenfold.api.tensor.functions import (
    add,
    concat,
    div,
    from_dlpack,
    matmul,
    mul,
    pow,
    scalar_tensor,
    split,
    sub,
    tensor,
    view,
)
from tenfold.api.tensor.tensor import Tensor
from tenfold.api.transforms import grad, value_and_grad
from tenfold.errors import DeviceError, TenfoldError, TraceError

__all__ = [
    "DeviceError",
    "TenfoldError",
    "Tensor",
    "TraceError",
    "add",
    "callback",
    "compile",
    "concat",
    "div",
    "from_dlpack",
    "grad",
    "matmul",
    "mul",
    "pow",
    "scalar_tensor",
    "split",
    "sub",
    "tensor",
    "value_and_grad",
    "view",
]
