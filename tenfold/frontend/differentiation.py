"""Traces a function on variables, and asks for their gradients with one `tenfold.grad` op."""

from __future__ import annotations

import collections
import copy
import dataclasses
import inspect
import types
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tenfold.dialect.gradients import GradOp, VariableOp
from tenfold.dialect.types import kind_of
from tenfold.errors import TraceError
from tenfold.frontend.guards import Guards, Path
from tenfold.frontend.numpy.operands import as_array, layout_like
from tenfold.frontend.python.calls import active_calls
from tenfold.frontend.python.stand_ins import Opaque
from tenfold.frontend.results import instance_of
from tenfold.frontend.tensors.memory import Memory, may_overlap
from tenfold.frontend.terms import ComplexTerm, Term, constant
from tenfold.frontend.trace import Input, current, refuse
from tenfold.frontend.traced import Known, Traced, TracedArray, TracedFloat
from tenfold.frontend.weak_complex import TracedComplex


class _WrongTypeError(TraceError, TypeError):
    """Programs written for JAX expect the second of these."""


def _refuse_type(cause: str, way_out: str) -> NoReturn:
    current().refuse(cause, way_out, _WrongTypeError)


def differentiate(
    function: Any, argnums: int | tuple[int, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Any]:
    """The function's value, and its gradient."""
    trace = current()
    numbers = _positions(argnums if isinstance(argnums, tuple) else (argnums,), len(args))
    variables: list[_Variable] = []

    def vary(leaf: Any, label: str) -> _Variable:
        variables.append(_Variable(leaf, label))
        return variables[-1]

    trace.locate()
    trees = {
        n: _Tree(args[n], _name_of_argument(function, n), vary) for n in dict.fromkeys(numbers)
    }
    varied = [trees[n].build(_Variable.argument) if n in trees else a for n, a in enumerate(args)]

    def write_back() -> None:
        for variable in variables:
            variable.write_back()

    for variable in variables:
        variable.watch()
    trace.open_gradients.append(write_back)
    try:
        value = active_calls().callee(function)(*varied, **kwargs)
        trace.locate()
        parts = [part.value for variable in variables for part in _parts(variable.term)]
        gradients = map(Term, trace.cursor.insert(GradOp.of(_output(value).value, parts)).results)
    finally:
        trace.open_gradients.pop()
        write_back()
    for variable in variables:
        found = [next(gradients) for _ in _parts(variable.term)]
        variable.gradient_term = ComplexTerm(*found) if len(found) == 2 else found[0]
    built = tuple(trees[n].build(_Variable.gradient) for n in numbers)
    return value, built if isinstance(argnums, tuple) else built[0]


def _positions(numbers: tuple[int, ...], count: int) -> list[int]:
    for number in numbers:
        if not -count <= number < count:
            _refuse_type(
                f"the gradient is for argument {number}, but {count} are given by position",
                "Pass that argument by position, or change `argnums`.",
            )
    return [number % count for number in numbers]


def _name_of_argument(function: Any, number: int) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    position = number + (type(function) is types.MethodType)
    has_name = code is not None and position < code.co_argcount
    return code.co_varnames[position] if code and has_name else f"args[{number}]"


def _parts(term: Term) -> tuple[Term, ...]:
    return term.parts if isinstance(term, ComplexTerm) else (term,)


def _describe(value: Any) -> str:
    if isinstance(value, Traced):
        return value.description
    return "None" if value is None else value.__class__.__name__


def _output(value: Any) -> Term:
    if type(value) in (int, float):
        return constant(value, np.dtype(float))
    if isinstance(value, TracedArray | TracedFloat | np.generic | np.ndarray):
        array = as_array(value)
        if not array.shape and kind_of(array.dtype) == "f":
            return array.term
        if kind_of(array.dtype) != "f" and not array.shape:
            _refuse_type(
                f"a gradient needs a real, floating-point result, but this one is {array.dtype}",
                "Return a float, such as `abs(z)` or `z.real`.",
            )
    _refuse_type(
        f"a gradient needs a scalar result, but the function returns {_describe(value)}",
        "Return one number, such as `result.sum()`.",
    )


class _Variable:
    """One array or number. The function gets a copy, so that other uses of it stay constant."""

    gradient_term: Term

    def __init__(self, original: Any, label: str) -> None:
        if isinstance(original, Opaque):
            original.refuse()
        if type(original) in (float, complex):
            weak = TracedFloat if type(original) is float else TracedComplex
            original = _with_known(weak(constant(original, np.dtype(type(original)))), original)
        elif isinstance(original, np.generic) and not isinstance(original, Traced):
            original = _with_known(
                TracedArray.of(as_array(original).term, is_scalar=True), original
            )
        elif type(original) is np.ndarray:
            original = as_array(original)
        if not isinstance(original, TracedArray | TracedFloat) or original.term.kind not in "fc":
            _refuse_type(
                f"a gradient is asked for `{label}` ({_describe(original)}), but only "
                "floating-point arrays and numbers have gradients, and integers do not",
                "Convert it to a float type, or pass it in an argument that `argnums` leaves out.",
            )
        self._original, self._label, self._writes_passed_on = original, label, 0
        cursor = current().cursor
        parts = [Term(cursor.value(VariableOp.of(part.value))) for part in _parts(original.term)]
        self.term = ComplexTerm(*parts) if len(parts) == 2 else parts[0]
        self._copy = self._like_original(self.term)
        if original.known is not None:
            self._copy.known = dataclasses.replace(original.known, is_variable=True)
        if isinstance(self._copy, TracedArray) and isinstance(original, TracedArray):
            self._copy.writeable = original.writeable

    def _like_original(self, term: Term) -> Traced:
        original = self._original
        if isinstance(original, TracedArray):
            return TracedArray.of(term, layout_like(original, "K"), is_scalar=original.is_scalar)
        return type(original)(term)

    def argument(self) -> Traced:
        return self._copy

    def gradient(self) -> Traced:
        return self._like_original(self.gradient_term)

    def watch(self) -> None:
        if isinstance(self._original, TracedArray):
            self._uses_before = copy.copy(self._original.storage.memory.uses)

    def write_back(self) -> None:
        """Pass new writes on to the original. If either is written, the other must be unused."""
        original, own = self._original, self._copy
        if not (isinstance(original, TracedArray) and isinstance(own, TracedArray)):
            return
        writes, uses = own.storage.memory.uses.writes, original.storage.memory.uses
        twins = _inputs_overlapping(original)
        is_used = uses != self._uses_before or bool(twins)
        is_changed = uses.writes > self._uses_before.writes or any(t.is_written for t in twins)
        if (writes and is_used) or is_changed:
            refuse(
                f"`{self._label}` shares memory with another array that the function uses, and it "
                "writes to one of them, which a gradient cannot follow",
                "Pass a copy.",
            )
        if writes > self._writes_passed_on:
            original.assign(own.term)
            self._writes_passed_on = writes
            self.watch()


def _inputs_overlapping(array: TracedArray) -> list[Input]:
    if (own := array.input) is None:
        return []
    others = (i for i in current().inputs if i is not own and isinstance(i.sample, Memory))
    return [other for other in others if may_overlap(other.sample, own.sample)]


def _with_known(traced: Traced, number: Any) -> Traced:
    guards = current().guards
    traced.known = Known(lambda: number, lambda: guards.constant(number))
    return traced


class _Tree:
    """An argument taken apart, so that it can be built again around other leaves."""

    def __init__(self, value: Any, label: str, vary: Callable[[Any, str], _Variable]) -> None:
        kind = value.__class__
        self._children: list[_Tree] = []
        self._variable: _Variable | None = None
        self._assemble: Callable[[list[Any]], Any] = lambda _: None
        path = Path("", label)
        if isinstance(value, Mapping):
            keys = list(value)
            items = [(value[key], Guards.item_label(path, key)) for key in keys]
            mapping = collections.OrderedDict if kind is collections.OrderedDict else dict
            self._assemble = lambda parts: mapping(zip(keys, parts, strict=True))
        elif isinstance(value, list | tuple):
            items = [(item, f"{label}[{number}]") for number, item in enumerate(value)]
            self._assemble = list if isinstance(value, list) else partial(tuple.__new__, kind)
        elif dataclasses.is_dataclass(value.__class__) or kind is types.SimpleNamespace:
            load = active_calls().state.attribute
            if kind is types.SimpleNamespace:
                names = list(load(value, "__dict__"))
            else:
                names = [field.name for field in dataclasses.fields(kind)]
            items = [(load(value, name), f"{label}.{name}") for name in names]
            self._assemble = lambda parts: instance_of(kind, dict(zip(names, parts, strict=True)))
        else:
            self._variable = None if value is None else vary(value, label)
            return
        self._children = [_Tree(item, name, vary) for item, name in items]

    def build(self, leaf: Callable[[_Variable], Any]) -> Any:
        if self._variable is not None:
            return leaf(self._variable)
        return self._assemble([child.build(leaf) for child in self._children])
