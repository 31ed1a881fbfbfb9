"""Library calls: the functions that NumPy or SciPy itself runs, between kernels, on every call.

composed.py    registers them, and those that are a few steps around one
undecided.py   results whose dtype or rank depends on the data
calls.py       traces one call into a `tenfold.library` op
fourier.py  linear_algebra.py  ordering.py     the shape rules, by family
rules.py       what a shape rule is, and the table of them
"""

from tenfold.frontend.numpy.library import composed, fourier, linear_algebra, ordering, undecided

__all__ = ["composed", "fourier", "linear_algebra", "ordering", "undecided"]
