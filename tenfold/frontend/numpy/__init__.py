"""NumPy's functions on traced arrays. Importing a module here registers its functions."""

from tenfold.frontend.numpy import (
    creation,
    indexing,
    inspection,
    joining,
    operators,
    padding,
    parts,
    rearranging,
    ufuncs,
    views,
)
from tenfold.frontend.numpy.registry import find

__all__ = [
    "creation",
    "find",
    "indexing",
    "inspection",
    "joining",
    "operators",
    "padding",
    "parts",
    "rearranging",
    "ufuncs",
    "views",
]
