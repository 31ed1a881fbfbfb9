"""tenfold compiles NumPy functions to vectorised, threaded machine code."""

from tenfold.errors import DeviceError, TenfoldError, TraceError
from tenfold.frontend.compiled import compile

__all__ = ["DeviceError", "TenfoldError", "TraceError", "compile"]
