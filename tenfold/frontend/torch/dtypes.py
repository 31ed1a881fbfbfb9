"""PyTorch's dtypes as NumPy's. Which of them an op gives is always for PyTorch to say."""

from __future__ import annotations

import numpy as np
import torch

from tenfold.runtime.arrays.memory import as_dtype

_NAMES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64"),
)
NUMPY_DTYPES: dict[torch.dtype, np.dtype] = {getattr(torch, n): as_dtype(n) for n in _NAMES}
TORCH_DTYPES = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}
