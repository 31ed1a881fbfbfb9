"""The functions that NumPy or SciPy itself runs, between kernels, on every call."""

from tenfold.frontend.numpy.library import composed, fourier, linear_algebra, ordering, undecided

__all__ = ["composed", "fourier", "linear_algebra", "ordering", "undecided"]
