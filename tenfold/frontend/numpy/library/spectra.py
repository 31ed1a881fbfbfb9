"""`eig` and `eigvals` of a real matrix, whose dtype NumPy chooses by looking at the answer."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tenfold.frontend.leaves import map_leaves
from tenfold.frontend.numpy.library.calls import call_library
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.trace import refuse
from tenfold.frontend.traced import ArrayLike, Method, Property, TracedArray, dispatch

# These give the same for a real array as for a complex one with no imaginary part.
_EITHER_WAY = (
    *(np.absolute, operator.abs, np.real, np.imag, Property("real"), Property("imag")),
    *(np.argsort, np.argmax, np.argmin, np.isreal, np.iscomplex),
    *(Method("argsort"), Method("argmax"), Method("argmin")),
    *(np.shape, np.ndim, Property("shape"), Property("ndim"), Property("size")),
)


class RealOrComplex(ArrayLike):
    """It is computed as complex, and is really so only if `is_complex` turns out true."""

    __slots__ = ("is_complex", "values")

    def __init__(self, values: TracedArray, is_complex: TracedArray) -> None:
        super().__init__()
        self.values, self.is_complex = values, is_complex

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.values.__class__

    @property
    def description(self) -> str:
        return f"real or {self.values.description}"

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        self._refuse()

    def as_result(self) -> tuple[str, list[TracedArray]]:
        return "({0} if {1} else {0}.real.copy())", [self.values, self.is_complex]

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For any call that has it among its operands."""
        if not args or args[0] is not self:
            self._refuse()
        if function is operator.getitem:
            return RealOrComplex(self.values[args[1]], self.is_complex)
        if not any(function == known for known in _EITHER_WAY):
            self._refuse()
        return dispatch(function, self.values, *args[1:], **kwargs)

    def _refuse(self) -> NoReturn:
        refuse(
            "the eigenvalues and eigenvectors of a real matrix are real or complex, depending on "
            "the data, and this step needs to know which",
            "Take `.real` or `abs()` of them first, pass the matrix as `a.astype(complex)`, or "
            "use eigh or eigvalsh if it is symmetric.",
        )


def _spectrum(name: str, a: Any) -> Any:
    matrix = as_array(a)
    results = call_library(name, matrix)
    if np.linalg.eigvals(np.eye(1, dtype=matrix.dtype)).dtype.kind == "c":
        return results
    values = results[0] if isinstance(results, tuple) else results
    is_complex = (values.imag != 0).any()
    return map_leaves(lambda array: RealOrComplex(array, is_complex), results)


for _function in (np.linalg.eig, np.linalg.eigvals):
    implements(_function)(partial(_spectrum, f"numpy.linalg.{_function.__name__}"))
