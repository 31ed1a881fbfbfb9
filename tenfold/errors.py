"""The errors that tenfold raises itself. Where NumPy would raise, its built-in type is used."""


class TenfoldError(Exception):
    """The base of tenfold's own errors."""


class TraceError(TenfoldError):
    """The function cannot be compiled. The message gives its file and line, and a way out."""


class DeviceError(TenfoldError):
    """The requested device cannot be used."""
