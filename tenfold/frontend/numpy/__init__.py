"""What NumPy's functions mean on traced values. Importing a module here registers its functions.

dispatch.py      what a call does, by its operands; `tagged.py` and `subclasses.py` are its cases
encoded/         records, `datetime64` and `timedelta64`
composite/       functions that are written in terms of others
linalg/  reductions/  indexing/  shapes/      the functions, by family
library/         those that NumPy or SciPy itself runs, between kernels
operators.py     Python's operators, which are ufuncs on arrays and `scalars/` on Python's numbers
elementwise/     the ufuncs; `errstate.py` checks them for floating-point errors
registry.py  signatures.py  operands.py  sizing.py  byte_order.py     what they all share
"""

# ruff: noqa: F401

from tenfold.frontend.numpy import library, operators
from tenfold.frontend.numpy.composite import conveniences, sampling, special
from tenfold.frontend.numpy.elementwise import ufuncs
from tenfold.frontend.numpy.indexing import nonzero, subscripts, taking
from tenfold.frontend.numpy.linalg import contraction, norms, products
from tenfold.frontend.numpy.reductions import functions, statistics
from tenfold.frontend.numpy.shapes import (
    creation,
    inspection,
    joining,
    rearranging,
    reinterpret,
    views,
)
