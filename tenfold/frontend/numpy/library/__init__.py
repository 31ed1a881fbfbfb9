"""The functions that NumPy or SciPy itself runs, between kernels, on every call."""

from tenfold.frontend.numpy.library import composed, fourier, linear_algebra, ordering, spectra

__all__ = ["composed", "fourier", "linear_algebra", "ordering", "spectra"]
