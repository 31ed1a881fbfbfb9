"""NumPy's functions on traced arrays. Importing a module here registers its functions."""

# ruff: noqa: F401

from tenfold.frontend.numpy import library
from tenfold.frontend.numpy.composite import conveniences, sampling, special, ufunc_methods
from tenfold.frontend.numpy.elementwise import operators, ufuncs
from tenfold.frontend.numpy.indexing import counting, nonzero, subscripts, taking, ufunc_at
from tenfold.frontend.numpy.linalg import convolution, einsum, norms, products
from tenfold.frontend.numpy.reductions import functions, statistics
from tenfold.frontend.numpy.registry import find
from tenfold.frontend.numpy.shapes import (
    creation,
    inspection,
    joining,
    padding,
    parts,
    ranges,
    rearranging,
    reinterpret,
    views,
)
