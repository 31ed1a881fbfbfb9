"""NumPy's functions on traced arrays. Importing a module here registers its functions."""

from tenfold.frontend.numpy import (
    convolution,
    creation,
    einsum,
    indexing,
    inspection,
    joining,
    norms,
    operators,
    padding,
    parts,
    products,
    rearranging,
    reductions,
    statistics,
    ufunc_methods,
    ufuncs,
    views,
)
from tenfold.frontend.numpy.registry import find

__all__ = [
    "convolution",
    "creation",
    "einsum",
    "find",
    "indexing",
    "inspection",
    "joining",
    "norms",
    "operators",
    "padding",
    "parts",
    "products",
    "rearranging",
    "reductions",
    "statistics",
    "ufunc_methods",
    "ufuncs",
    "views",
]
