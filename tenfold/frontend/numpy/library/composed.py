"""Registers the library functions, and those that are a few steps around one."""

import operator
from functools import partial
from typing import Any

import numpy as np

from tenfold.dialect.layout import broadcast_shape
from tenfold.dialect.sizes import as_static
from tenfold.dialect.tensor.library_functions import FUNCTIONS
from tenfold.frontend.numpy.library.calls import call_library, library_name
from tenfold.frontend.numpy.library.undecided import scipy_eig, scipy_lstsq
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.numpy.registry import FINDERS, IMPLEMENTATIONS, Implementation, implements
from tenfold.frontend.numpy.signatures import TAKE_RUN_TIME_INTS
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Method, dispatch
from tenfold.runtime.dtypes import kind_of

_AROUND_SCIPY: dict[str, Implementation] = {
    "scipy.linalg.eig": scipy_eig,
    "scipy.linalg.lstsq": scipy_lstsq,
}


def _register_numpy() -> None:
    for name in FUNCTIONS:
        if name.startswith("numpy."):
            function = operator.attrgetter(name.removeprefix("numpy."))(np)
            IMPLEMENTATIONS.setdefault(function, partial(call_library, name))
            TAKE_RUN_TIME_INTS.add(function)


@FINDERS.append
def _from_scipy(function: object) -> Implementation | None:
    if (name := library_name(function)) is None:
        return None
    return _AROUND_SCIPY.get(name, partial(call_library, name))


def _in_place(function: Any, a: TracedArray, /, *args: Any, **kwargs: Any) -> None:
    axis = kwargs.get("axis", (*args[function is np.partition :], -1)[0])
    if axis is None:
        raise TypeError("'NoneType' object cannot be interpreted as an integer")
    a[...] = dispatch(function, a, *args, **kwargs)


for _name in ("sort", "partition"):
    implements(Method(_name))(partial(_in_place, getattr(np, _name)))
    implements(Method(f"arg{_name}"))(partial(dispatch, getattr(np, f"arg{_name}")))


@implements(np.sort)
def sort(a: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> Any:
    """A gradient needs to know where each element came from."""
    array: Any = as_array(a)
    if not current().open_gradients or kind_of(array.dtype) not in "fc":
        return call_library("numpy.sort", array, axis, *args, **kwargs)
    order = call_library("numpy.argsort", array, axis, *args, **kwargs)
    return np.take_along_axis(array.ravel() if axis is None else array, order, axis or 0)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    """The rule for gradients takes matrices of one dtype, with no broadcasting."""
    matrix, sides = as_array(a), as_array(b)
    if not current().open_gradients or matrix.ndim < 2 or not sides.ndim:
        return call_library("numpy.linalg.solve", matrix, sides)
    dtype = np.linalg.solve(np.eye(1, dtype=matrix.dtype), np.ones(1, sides.dtype)).dtype
    columns = sides[:, None] if sides.ndim == 1 else sides
    batch = broadcast_shape(matrix.shape[:-2], columns.shape[:-2])
    operands = (
        np.broadcast_to(x.astype(dtype, copy=False), batch + as_static(x.shape[-2:]))
        for x in (matrix, columns)
    )
    solution = call_library("numpy.linalg.solve", *operands)
    return solution[..., 0] if sides.ndim == 1 else solution


@implements(np.unique_values)
def unique_values(x: Any) -> Any:
    return call_library("numpy.unique", x, equal_nan=False, sorted=False)


def _unique_with(function: Any, x: Any) -> Any:
    record = type(function(np.zeros(0)))
    extras = {"indices": "index", "inverse_indices": "inverse", "counts": "counts"}
    options = {f"return_{extras[field]}": True for field in record._fields[1:]}
    return record(*call_library("numpy.unique", x, equal_nan=False, **options))


for _function in (np.unique_all, np.unique_counts, np.unique_inverse):
    implements(_function)(partial(_unique_with, _function))

_register_numpy()
