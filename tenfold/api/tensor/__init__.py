"""`Tensor`, an array on either device, and what it does outside a compiled function.

Nothing here computes. `eager.py` hands each operation to the compiler, as a function of one line.
Inside a compiled function a Tensor is a traced array like any other: see `python/tensors.py`.
"""

from tenfold.api.tensor.tensor import Tensor

__all__ = ["Tensor"]
