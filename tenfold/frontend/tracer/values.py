"""Traced values: what a function sees in place of its arrays and run-time scalars.

They are JAX's tracers, but answer `isinstance` as what they stand for. They only hold state, and
give every operation to `dispatch`, which finds its meaning. `arrays.py` has the arrays.
"""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from numbers import Number
from typing import Any, ClassVar, NoReturn

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.sizes import Dim, Size
from tenfold.frontend.tracer.context import Internal, following_hooks, is_tracing
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, term_of
from tenfold.frontend.tracer.placeholders import placeholder
from tenfold.frontend.tracer.plan import Decision, NeedsConcreteValue
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.pytree import map_leaves
from tenfold.runtime.errstate import Kinds, raised_now, under
from tenfold.runtime.guards import Call, Equals, Source

ARITHMETIC = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("lshift", "rshift", "and", "or", "xor"),
)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

# Each operator, with the one that it is on an immutable number: `+=` is `+`.
OPERATORS: dict[object, Any] = {
    getattr(operator, f"__{prefix}{name}__"): getattr(operator, f"__{name}__")
    for name in (*ARITHMETIC, *COMPARISONS, "neg", "pos", "abs", "invert")
    for prefix in (("", "i") if name in ARITHMETIC else ("",))
} | {divmod: divmod}

# A NumPy scalar on the left of an operator calls these ufuncs, whose errors are not the operator's.
_SCALAR_OPERATORS: dict[np.ufunc, Any] = {
    **{np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul},
    **{np.divide: operator.truediv, np.floor_divide: operator.floordiv, np.divmod: divmod},
    **{np.remainder: operator.mod, np.power: operator.pow},
}

PLAIN: frozenset[Any] = frozenset([None])


@dataclass(frozen=True)
class Method(Internal):
    """`array.name(...)` as a function of the array."""

    name: str

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, self.name)(*args, **kwargs)


@dataclass(frozen=True)
class Property(Internal):
    """`array.name` as a function of the array."""

    name: str

    def __call__(self, array: Any) -> Any:
        return getattr(array, self.name)


# The functions that need a plain value, and what a refusal calls each.
ASKS_FOR_VALUES: dict[object, str] = {
    bool: "testing its truth in a `match`, a generator or a library, or in code with no source,",
    operator.index: "using a run-time int as an index of a list, an axis or a count",
    operator.contains: "`in`",
    hash: "using it as a key, or putting it in a set,",
    round: "`round()` without digits",
    Method("item"): "`item()`",
    Method("tolist"): "`tolist()`",
    Method("__float__"): "passing it to a function that needs a plain float",
    **{function: f"`{function.__name__}()`" for function in (int, float, complex)},
}

_DESCRIPTIONS: dict[object, str] = {
    operator.getitem: "this form of indexing",
    operator.setitem: "this form of assignment to elements",
    Method("view"): "`ndarray.view` with another item size, byte order or class",
}


def name_of(function: Callable[..., Any]) -> str:
    """What a refusal calls a function."""
    if isinstance(function, Traced):
        return f"`{function.description}`"
    if isinstance(function, Hashable) and function in _DESCRIPTIONS:
        return _DESCRIPTIONS[function]
    if isinstance(function, Method | Property):
        return f"`ndarray.{function.name}`"
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"`numpy.{owner.__name__}.{name}`"
    module = (getattr(function, "__module__", None) or "").lstrip("_")
    return f"`{name}`" if module in ("", "builtins") else f"`{module}.{name}`"


@dataclass(frozen=True)
class HostScalar:
    """A scalar that is not built into the trace, but that Python can compute before each call.

    The program takes it as an input. If the function needs its value, a guard can supply that.
    """

    value: Callable[[], Any]
    """Gives its value in the call that is being traced."""
    source: Callable[[], Source]
    """Adds its computation to the guards."""
    is_variable: bool = False
    """Whether a gradient depends on it, so that Python must not compute floats from it."""

    @staticmethod
    def of_call(
        function: Callable[..., Any], args: Sequence[Any], raises: Kinds = ()
    ) -> HostScalar:
        """`function(*args)`, where each argument is a constant or has a host scalar.

        `raises` has the floating-point errors that no check in the program stands for.
        """
        guards = current().guards
        pairs = [(arg.host if isinstance(arg, Traced) else None, arg) for arg in args]

        @cache
        def value() -> Any:
            return under(raises, function)(*(host.value() if host else arg for host, arg in pairs))

        @cache
        def source() -> Source:
            operands = (host.source() if host else arg for host, arg in pairs)
            callee = function if raises == guards.raised_errors else under(raises, function)
            return guards.evaluate(Call(callee, *operands))

        return HostScalar(value, source, any(host.is_variable for host, _ in pairs if host))

    def specialize(self, purpose: str | None = None) -> Any:
        """Its value, to which a guard then holds the trace. `purpose` is what it is needed for."""
        if purpose is not None:
            self.keep_gradient(purpose)
        current().guards.require(Equals(self.source(), self.value()))
        return self.value()

    def keep_gradient(self, purpose: str) -> None:
        """Refuse to give Python a float that has a derivative. An int is constant nearby."""
        is_needed = self.is_variable and current().open_gradients
        if is_needed and np.asarray(self.value()).dtype.kind in "fcV":
            refuse(
                f"{purpose} would compute in Python with a number whose gradient is asked for",
                "Use a NumPy function instead, such as np.round for `round`.",
            )


class Priority(enum.IntEnum):
    """Which operand decides what a call does, as with NumPy's `__array_priority__`."""

    NONE = 0
    SELECTION = 1
    TAGGED = 2
    UNDECIDED = 3
    SUBCLASS = 4
    NOT_AN_ARRAY = 5
    OBJECT = 6


def dispatch(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a function or an operator on traced values, with the meaning that the trace gives it."""
    return current().dispatcher.call(function, args, kwargs)


class Traced:
    """The base of all traced values."""

    __slots__ = ("classes", "host", "may_be_alias", "source", "tag")
    MUTABLE: ClassVar[tuple[str, ...]] = ()
    """Its attributes that a loop or a branch may change."""
    PRIORITY: ClassVar[Priority] = Priority.NONE

    def __init__(self) -> None:
        self.classes = PLAIN
        """Each `Subclass` of ndarray that it may have; None stands for ndarray or a scalar."""
        self.host: HostScalar | None = None
        self.may_be_alias = False
        """For a scalar, whether Python would have given back an older object, as `min` does."""
        self.source: Source | None = None
        self.tag: Any = None
        """For a scalar that may have one of several types, the `Tag` that says which."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if raised_now() and method == "__call__" and len(args) == 2 and not kwargs:
            is_operator = issubclass(type(args[0]), np.generic) and ufunc in _SCALAR_OPERATORS
            return dispatch(_SCALAR_OPERATORS[ufunc] if is_operator else ufunc, *args)
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.concrete("converting it to a plain array"), dtype, copy=True)

    def __getattr__(self, name: str) -> Any:
        member = None if name.startswith("__") else getattr(self.__class__, name, None)
        if member is None:
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        if callable(member):
            return partial(dispatch, Method(name), self)
        return dispatch(Property(name), self)

    @property
    def has_value(self) -> bool:
        """Whether Python can have its value while tracing."""
        return self.host is not None

    @property
    def description(self) -> str:
        raise NotImplementedError

    @property
    def origin(self) -> str | None:
        """The name of the input array that this is, or is a view of."""
        return None

    @property
    def ssa_values(self) -> list[SSAValue]:
        """What it is in the IR."""
        term = getattr(self, "term", None)
        return [part.value for part in getattr(term, "parts", [term]) if part is not None]

    def snapshot(self) -> Any:
        """Its present value, which later writes do not change."""
        return self.copy() if isinstance(self, np.ndarray) else self

    def compacted(self) -> Any:
        """The value as an ordinary traced one, if it puts off some work, as a selection does."""
        return self

    def intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a call in which this operand has the highest `PRIORITY`, or give NotImplemented."""
        return NotImplemented

    def concrete(self, purpose: str) -> Any:
        """The plain value, under a guard. Refuses if only the program can compute it."""
        return self.refuse_value(purpose) if self.host is None else self.host.specialize(purpose)

    def refuse_value(self, purpose: str) -> NoReturn:
        origin = self.origin
        what = f"`{origin}`" if origin else "an array"
        needs = f"the values in {what} ({self.description}), but only its shape and dtype are known"
        if not isinstance(self, np.ndarray) and not origin:
            needs = f"the value of a number ({self.description}), but that is not known"
        way_out = (
            "Keep it a run-time value, with an array in place of a list or a dict, a plain `if` or "
            "np.where, or move this step out of the compiled function."
        )
        if purpose == ASKS_FOR_VALUES[bool]:
            way_out = (
                "Use np.where, or a plain `if` in a function that has its source. There is none "
                "after `exec` or `%%time`, and a file that was edited since its import must be "
                "reloaded."
            )
        cause = f"{purpose} needs {needs} while compiling"
        refuse(cause, way_out, NeedsConcreteValue, self.ssa_values)

    def _with_object(self, function: Any, other: Any, reflected: bool) -> Any:
        """Apply a binary operator whose other operand is no number or array."""
        return dispatch(function, other, self) if reflected else dispatch(function, self, other)

    def text(self, function: Callable[..., str], *options: Any) -> str:
        """`function(self, *options)`, with a placeholder if the value is not known."""
        if self.host is not None and following_hooks() is not None:
            # A guard on the text would cost a trace for each value, unless Python needs it.
            trace = current()
            if (key := trace.flow.stack.call_path(format)) not in trace.plan[Decision.FORMAT_NOW]:
                trace.notes.formatted.setdefault(id(self), []).append(key)
                trace.notes.formats.append(key)
                return placeholder(function, self, *options)
        if self.has_value:
            return dispatch(function, self, *options)
        if is_tracing() and (
            isinstance(self, TracedNumber) or getattr(self, "number", None) is not None
        ):
            current().notes.shown += self.ssa_values
        return placeholder(function, self, *options)

    def __repr__(self) -> str:
        return self.text(repr)

    def __str__(self) -> str:
        return self.text(str)

    def __format__(self, spec: str) -> str:
        return self.text(format, spec)


_NUMERIC = (Traced, Number, np.ndarray, np.generic)


def _binary(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        # As in NumPy, an object that opts out of ufuncs gets to handle the operator itself.
        if not isinstance(other, Traced) and getattr(type(other), "__array_ufunc__", 0) is None:
            return NotImplemented
        if not isinstance(other, _NUMERIC):
            return self._with_object(function, other, reflected)
        return dispatch(function, other, self) if reflected else dispatch(function, self, other)

    return method


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: dispatch(function, self, *args)


def _add_operators() -> None:
    for name in (*ARITHMETIC, "divmod"):
        function = getattr(operator, f"__{name}__", divmod)
        setattr(Traced, f"__{name}__", _binary(function))
        setattr(Traced, f"__r{name}__", _binary(function, reflected=True))
    for name in ARITHMETIC:
        setattr(ArrayLike, f"__i{name}__", _binary(getattr(operator, f"__i{name}__")))
    for name in COMPARISONS:
        setattr(Traced, f"__{name}__", _binary(getattr(operator, name)))
    for function in (
        *(operator.neg, operator.pos, operator.abs, operator.invert, operator.index),
        *(bool, int, complex, round, hash, math.floor, math.ceil, math.trunc),
    ):
        setattr(Traced, f"__{function.__name__}__", _forward(function))
    # Apart from `float` itself, which may give a traced value: C code needs the real one.
    Traced.__float__ = _forward(Method("__float__"))  # type: ignore[attr-defined]


class TracedNumber(Traced):
    """A Python number whose value is a run-time one. It is weak, as Python's own are."""

    __slots__ = ("term",)
    TYPE: ClassVar[type]

    def __init__(self, term: Term) -> None:
        super().__init__()
        self.term = term

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.TYPE

    @property
    def description(self) -> str:
        return self.TYPE.__name__

    def _with_object(self, function: Any, other: Any, reflected: bool) -> Any:
        return NotImplemented  # as in `[0] * n`


class TracedFloat(TracedNumber):
    """A Python float."""

    __slots__ = ()
    TYPE = float


class TracedInt(TracedNumber):
    """A Python int, in 64 bits. The program raises OverflowError for a result that needs more."""

    __slots__ = ()
    TYPE = int


class TracedBool(TracedNumber):
    """A Python bool."""

    __slots__ = ()
    TYPE = bool


class TracedComplex(TracedNumber):
    """A Python complex number."""

    __slots__ = ()
    TYPE = complex
    term: ComplexTerm

    def __float__(self) -> float:
        raise TypeError("must be real number, not complex")


class ArrayLike(Traced):
    """A value that can be indexed, and updated in place."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Any:
        return dispatch(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(operator.setitem, self, key, value)

    def __contains__(self, value: Any) -> Any:
        return dispatch(operator.contains, self, value)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]


class ShapedArray(ArrayLike):
    """One that has a `shape` and a `dtype`, from which its sizes follow."""

    __slots__ = ()

    @property
    def size(self) -> Dim:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Dim:
        return self.size * self.itemsize


def as_number(size: Any) -> Any:
    """A `Size` as the function sees it; anything else as it is."""
    return TracedInt(term_of(size)) if type(size) is Size else size


def concrete_leaves(value: Any, purpose: str) -> Any:
    """The same containers, with the plain value of each traced one."""
    return map_leaves(lambda v: v.concrete(purpose) if isinstance(v, Traced) else v, value)


def compacted(value: Any) -> Any:
    return value.compacted() if isinstance(value, Traced) else value


_add_operators()


Truth = bool | TracedBool


def both(a: Truth, b: Truth) -> Truth:
    """`a and b`, of truths that may be run-time values. A known one adds no op."""
    if type(a) is TracedBool and type(b) is TracedBool:
        return TracedBool(a.term & b.term)
    return b if a is True else a if b is True else False


def either(a: Truth, b: Truth) -> Truth:
    if type(a) is TracedBool and type(b) is TracedBool:
        return TracedBool(a.term | b.term)
    return b if a is False else a if b is False else True
