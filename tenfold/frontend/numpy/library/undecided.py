"""Results whose dtype or rank the library chooses by looking at the answer.

The program computes them in one array that can hold either kind. An operation that means the same
for both takes that array. Any other is a branch on the kind, or else a host call.
"""

from __future__ import annotations

import operator
import sys
from functools import partial
from typing import Any, ClassVar, NoReturn

import numpy as np

from tenfold.frontend.numpy.library.calls import call_library
from tenfold.frontend.numpy.library.rules import shape_of
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.reductions import reduce
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import (
    COMPARISONS,
    ArrayLike,
    Method,
    Priority,
    Property,
    compacted,
    dispatch,
)
from tenfold.pytree import map_leaves


def _calls(*names: str) -> list[Any]:
    return [function for name in names for function in (getattr(np, name), Method(name))]


class Undecided(ArrayLike):
    """A result that is one of two kinds of array, depending on the data."""

    __slots__ = ("values",)
    PRIORITY = Priority.UNDECIDED

    WHY: ClassVar[tuple[str, str]]
    """The cause of a refusal, and the way out."""
    SAME_FOR_BOTH: ClassVar[tuple[Any, ...]] = ()
    """Functions that give the same for both kinds."""

    def __init__(self, values: TracedArray) -> None:
        super().__init__()
        self.values = values

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.values.__class__

    @property
    def description(self) -> str:
        return self.values.description

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        refuse(*self.WHY)

    def intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args and args[0] is self and function in self.SAME_FOR_BOTH:
            return dispatch(function, self.values, *args[1:], **kwargs)
        return self._by_kind(function, args, kwargs)

    def _by_kind(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        refuse(*self.WHY)


class RealOrComplex(Undecided):
    """Eigenvalues or eigenvectors of a real matrix, held as complex numbers."""

    __slots__ = ("is_complex",)

    WHY = (
        "the eigenvalues and eigenvectors of a real matrix are real or complex, depending on the "
        "data, and this step needs to know which",
        "Take `.real` or `abs()` of them first, pass the matrix as `a.astype(complex)`, or use "
        "eigh or eigvalsh if it is symmetric.",
    )
    SAME_FOR_BOTH = (
        *(np.absolute, operator.abs, np.real, np.imag, np.isreal, np.iscomplex, np.shape, np.ndim),
        *map(Property, ("real", "imag", "shape", "ndim", "size")),
        *(getattr(operator, name) for name in COMPARISONS),
        *(*_calls("argsort", "argmax", "argmin"), Method("astype")),
    )
    _SELECTING = (operator.getitem, np.sort, Property("T"), *_calls("max", "min", "copy"))

    def __init__(self, values: TracedArray, is_complex: TracedArray) -> None:
        super().__init__(values)
        self.is_complex = is_complex

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args and args[0] is self and function in self._SELECTING and "out" not in kwargs:
            values = dispatch(function, self.values, *args[1:], **kwargs)
            return RealOrComplex(compacted(values), self.is_complex)
        return super().intercept(function, args, kwargs)

    def _by_kind(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """One branch for all that come from this spectrum. As in NumPy, a real one is a view."""

        def call(is_complex: bool) -> Any:
            def decided(leaf: Any) -> Any:
                if type(leaf) is not RealOrComplex or leaf.is_complex is not self.is_complex:
                    return leaf
                return leaf.values if is_complex else leaf.values.real

            given, named = map_leaves(decided, (args, kwargs))
            return dispatch(function, *given, **named)

        return current().flow.when(self.is_complex, partial(call, True), partial(call, False))

    def as_result(self) -> tuple[str, list[TracedArray]]:
        return "({0} if {1} else {0}.real)", [self.values, self.is_complex]


class ScalarOrEmpty(Undecided):
    """A result that is a scalar or an empty array, held as an array of at most one element."""

    __slots__ = ()

    WHY = (
        "the residue is a scalar or an empty array, depending on the rank of the matrix",
        "Compute it as ((a @ x - b) ** 2).sum(), or use np.linalg.lstsq.",
    )
    SAME_FOR_BOTH = (*_calls("sum"), np.size, Property("size"))

    def snapshot(self) -> Undecided:
        return self

    def as_result(self) -> tuple[str, list[TracedArray]]:
        is_array = np.lib.NumpyVersion(sys.modules["scipy"].__version__) >= "1.18.0"
        only = "{0}[0, ...]" if is_array else "{0}[0]"
        return f"({only} if len({{0}}) else {{0}})", [self.values]


def _undecided(values: Any, results: Any) -> Any:
    is_complex = TracedArray.of(reduce("bitwise_or", values.term.imag != 0, range(values.ndim)))
    return map_leaves(lambda array: RealOrComplex(array, is_complex), results)


def _spectrum(name: str, a: Any) -> Any:
    matrix = as_array(a)
    results = call_library(name, matrix)
    if np.linalg.eigvals(np.eye(1, dtype=matrix.dtype)).dtype.kind == "c":
        return results
    return _undecided(results[0] if isinstance(results, tuple) else results, results)


implements(np.linalg.eig)(partial(_spectrum, "numpy.linalg.eig"))
implements(np.linalg.eigvals)(partial(_spectrum, "numpy.linalg.eigvals"))


def scipy_eig(a: Any, b: Any = None, *args: Any, **kwargs: Any) -> Any:
    """SciPy's eigenvalues are always complex."""
    results = call_library("scipy.linalg.eig", a, b, *args, **kwargs)
    if (
        not isinstance(results, tuple)
        or np.iscomplexobj(a)
        or (b is not None and np.iscomplexobj(b))
    ):
        return results
    return (results[0], *_undecided(results[0], results[1:]))


def scipy_lstsq(a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    solution, residues, *rest = call_library("scipy.linalg.lstsq", a, b, *args, **kwargs)
    may_be_scalar = len(shape_of(b)) == 1 and residues.layout.shape != (0,)
    return solution, ScalarOrEmpty(residues) if may_be_scalar else residues, *rest
