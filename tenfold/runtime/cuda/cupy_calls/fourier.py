"""Fourier transforms, by cuFFT."""

from __future__ import annotations

from functools import lru_cache, partial
from importlib import import_module
from threading import get_ident
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfold.runtime.cuda.cupy_calls.table import SHORTCUTS, counterpart, require

# A smaller transform is not worth loading CuPy for.
_LEAST_SIZE = 512
_SMALL, _PLANS_KEPT = 1 << 18, 16
_DIRECTIONS = {"fft": -1, "ifft": 1}
_OPPOSITE = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _aligned(a: Any) -> Any:
    """The array, or a copy if it is real and cuFFT could not read it in pairs."""
    return a.copy() if a.dtype.kind == "f" and a.data.ptr % (2 * a.itemsize) else a


def _along_one(name: str, cp: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    require(n is None or n > 0)
    return getattr(cp.fft, name)(_aligned(a), n, axis, norm)


def _into(name: str, cp: Any, a: Any, out: Any, n: Any = None, **options: Any) -> bool:
    """A small, plain transform, for which CuPy's own preparations take longer than the GPU."""
    is_plain = options.get("norm") is None and options.get("axis", -1) in (-1, a.ndim - 1)
    is_dense = a.flags.c_contiguous and out.flags.c_contiguous and a.dtype == out.dtype
    if not (n is None and is_plain and is_dense and a.size <= _SMALL):
        return False
    length = a.shape[-1]
    plan = _plan(cp, cp.cuda.Device().id, get_ident(), length, a.itemsize, a.size // length)
    plan.fft(a, out, _DIRECTIONS[name])
    if name == "ifft":
        cp.multiply(out, out.dtype.type(1 / length), out)
    return True


@lru_cache(_PLANS_KEPT)
def _plan(cp: Any, ordinal: int, thread: int, length: int, itemsize: int, batch: int) -> Any:
    """A cuFFT plan, for one thread on one GPU."""
    cufft = import_module("cupy.cuda.cufft")
    return cufft.Plan1d(length, cufft.CUFFT_C2C if itemsize == 8 else cufft.CUFFT_Z2Z, batch)


def _irfft(cp: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    """NumPy ignores the imaginary parts that a real signal cannot have, and cuFFT may not."""
    n = 2 * (a.shape[axis] - 1) if n is None else n
    require(n > 0)
    dtype = np.result_type(a.dtype, np.complex64 if a.dtype.kind in "fc" else complex)
    spectrum = a.swapaxes(axis, -1)[..., : n // 2 + 1].astype(dtype, order="C")
    spectrum.imag[..., :: n if n % 2 else n // 2] = 0
    return cp.fft.irfft(spectrum, n, -1, norm).swapaxes(axis, -1)


def _hfft(cp: Any, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return _irfft(cp, a.conj(), n, axis, _OPPOSITE[norm])


def _along_several(
    name: str, default_axes: Any, cp: Any, a: Any, s: Any = None, norm: Any = None, **options: Any
) -> Any:
    axes = options.pop("axes", default_axes)
    require(not options and (s is None or axes is not None))
    axes = normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim)
    require(axes and (s is None or (len(s) == len(axes) and min(s) > 0)))
    if name == "irfft":
        last = None if s is None else s[-1]
        rest = _along_several("ifft", axes[:-1], cp, a, s and s[:-1], norm) if axes[1:] else a
        return _irfft(cp, rest, last, axes[-1], norm)
    return getattr(cp.fft, f"{name}n")(_aligned(a), s, axes, norm)


def _trigonometric(name: str, cp: Any, x: Any, type: int = 2, **options: Any) -> Any:
    from cupyx.scipy import fft

    require(type in (2, 3) and x.dtype.kind == "f")
    require(not options.keys() & {"n", "s", "orthogonalize"})
    return getattr(fft, name)(x, type, **options)


def _register(name: str, function: Any, modules: str = "numpy scipy") -> None:
    def in_scipy(*arguments: Any, workers: Any = None, **options: Any) -> Any:
        return function(*arguments, **options)

    for module in modules.split():
        counterpart(f"{module}.fft.{name}", _LEAST_SIZE)(
            in_scipy if module == "scipy" else function
        )


_register("irfft", _irfft)
_register("hfft", _hfft)
for _name in _DIRECTIONS:
    SHORTCUTS[f"numpy.fft.{_name}"] = SHORTCUTS[f"scipy.fft.{_name}"] = partial(_into, _name)
for _name in ("fft", "ifft", "rfft", "ihfft"):
    _register(_name, partial(_along_one, _name))
for _name in ("fft", "ifft", "rfft", "irfft"):
    _register(f"{_name}2", partial(_along_several, _name, (-2, -1)))
    _register(f"{_name}n", partial(_along_several, _name, None))
for _name in ("dct", "idct", "dst", "idst", "dctn", "idctn", "dstn", "idstn"):
    _register(_name, partial(_trigonometric, _name), "scipy")
