"""NumPy's functions that always give views of their first argument, and read none of its values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

VIEW_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose),
    *(np.squeeze, np.expand_dims, np.broadcast_to, np.fliplr, np.flipud, np.rot90),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, sliding_window_view),
    *(np.diagonal, np.linalg.diagonal, np.linalg.matrix_transpose),
)
VIEW_METHODS = ("transpose", "swapaxes", "squeeze", "diagonal")
