"""The shapes of Fourier transforms, and their helpers, which compile like any array code."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim
from tenfold.frontend.numpy.library import rules
from tenfold.frontend.numpy.operands import as_array, supported
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.tracer.arrays import TracedArray, section
from tenfold.frontend.tracer.ir.shapes import larger
from tenfold.frontend.tracer.values import Traced, concrete_leaves, dispatch

BOTH = "numpy.fft scipy.fft"


def _short(samples: rules.Samples) -> rules.Samples:
    def shortened(length: Any) -> Any:
        return 2 if type(length) is int and length >= 0 else length

    if type(lengths := samples.get("s")) in (tuple, list):
        return {"s": [shortened(length) for length in samples["s"]]}
    if lengths is not None:
        return {"s": shortened(lengths)}
    return {"n": shortened(samples["n"])} if "n" in samples else {}


def _lengths(call: rules.Call) -> list[tuple[int, Any]]:
    """Each axis that is transformed, with the length that was asked for, or None."""
    if "n" in call.arguments:
        return [(call["axis"], call["n"])]
    lengths, axes, rank = call["s"], call["axes"], len(call.shape())
    if lengths is not None and type(lengths) not in (tuple, list):
        lengths = [lengths]
    if axes is None:
        axes = range(-(rank if lengths is None else len(lengths)), 0)
    axes = normalize_axis_tuple(axes, rank, allow_duplicate=True)
    return list(zip(axes, lengths or [None] * len(axes), strict=True))


def _transformed(kind: str, call: rules.Call) -> list[rules.Extents] | None:
    shape, lengths = call.shape(), _lengths(call)
    if len({axis for axis, _ in lengths}) < len(lengths):
        return None
    for axis, given in lengths:
        is_last = axis == lengths[-1][0]
        extent: Dim = shape[axis]
        if given is None:
            extent = larger(2 * extent - 2, 0) if kind == "to real" and is_last else extent
        elif "n" in call.arguments or type(given) is not int or given != -1:
            extent = rules.extent_from(given)
        shape = rules.replaced(
            shape, axis, rules.half(extent) + 1 if kind == "real" and is_last else extent
        )
    return [shape]


for _module, _names, _kind in (
    (BOTH, "fft ifft fft2 ifft2 fftn ifftn", "plain"),
    ("scipy.fft", "dct idct dst idst dctn idctn dstn idstn", "plain"),
    (BOTH, "rfft ihfft rfft2 rfftn", "real"),
    (BOTH, "irfft hfft irfft2 irfftn", "to real"),
):
    rules.rule(_module, _names, _short)(partial(_transformed, _kind))


def _shifted(sign: int, x: Any, axes: Any = None) -> Any:
    array, axes = as_array(x), concrete_leaves(axes, "using it as an axis")
    axes = range(array.ndim) if axes is None else normalize_axis_tuple(axes, array.ndim, None, True)
    if array.layout.is_rigid:
        return dispatch(
            np.roll, array, [sign * rules.half(array.shape[a]) for a in axes], tuple(axes)
        )
    for axis in axes:
        extent = array.shape[axis]
        array = _rolled(
            array, axis, rules.half(extent) if sign > 0 else extent - rules.half(extent)
        )
    return array if axes else array.copy()


def _rolled(array: TracedArray, axis: int, shift: rules.Extent) -> TracedArray:
    rest = array.shape[axis] - shift
    result = TracedArray.empty(supported(array.dtype), Layout.dense(array.shape))
    section(result, axis, shift, rest).assign(section(array, axis, 0, rest).term)
    section(result, axis, 0, shift).assign(section(array, axis, rest, shift).term)
    return result


implements(np.fft.fftshift)(partial(_shifted, 1))
implements(np.fft.ifftshift)(partial(_shifted, -1))


def _frequencies(is_real: bool, n: Any, d: Any = 1.0, device: Any = None) -> Any:
    if not isinstance(n, int | np.integer):
        raise ValueError("n should be an integer")
    if isinstance(n, Traced) and n.has_value:
        n = concrete_leaves(n, "using it as a size")
    step = 1.0 / (n * d)
    counts = dispatch(np.arange, n // 2 + 1 if is_real else n)
    return (counts if is_real else np.where(counts > (n - 1) // 2, counts - n, counts)) * step


implements(np.fft.fftfreq)(partial(_frequencies, False))
implements(np.fft.rfftfreq)(partial(_frequencies, True))
