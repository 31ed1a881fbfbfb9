"""Library calls that CuPy runs on the GPU, with NumPy's meaning.

Each function has a *counterpart* here, which takes the `cupy` module and then NumPy's arguments.
It gives NumPy's answer or raises. After an error the host makes the call, so a counterpart needs no
messages of its own, and leaves to NumPy whatever is unusual.

table.py holds the table of counterparts, which the other four files fill.
"""

from tenfold.runtime.cuda.cupy_calls import fourier, histograms, linear_algebra, ordering

__all__ = ["fourier", "histograms", "linear_algebra", "ordering"]
