"""tenfold compiles NumPy functions to machine code, for the CPU or an NVIDIA GPU."""

from tenfold.errors import DeviceError, TenfoldError, TraceError
from tenfold.frontend.compiled import compile
from tenfold.frontend.gradients import grad, value_and_grad
from tenfold.frontend.tensors import Tensor
from tenfold.frontend.tensors.creation import from_dlpack, scalar_tensor, tensor
from tenfold.frontend.tensors.functions import add, concat, div, matmul, mul, pow, split, sub, view

__all__ = [
    "DeviceError",
    "TenfoldError",
    "Tensor",
    "TraceError",
    "add",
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
