"""Traces a function on variables, and asks for their gradients with one `tenfold.grad` op."""

from __future__ import annotations

import inspect
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenfold import pytree
from tenfold.dialect.sizes import NotStatic, Size
from tenfold.dialect.tensor.gradients import GradOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.reductions import ScanOp
from tenfold.dialect.types import extents_of, kind_of
from tenfold.frontend.capture.inputs.kinds import (
    class_member,
    flatten_record,
    is_unique,
    keeps_state_in_attributes,
    slot_names,
)
from tenfold.frontend.capture.inputs.proxies import refuse_store
from tenfold.frontend.capture.transforms.variables import Variable, describe, refuse_type
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import hooked
from tenfold.frontend.tracer.ir.terms import Term, constant
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import as_one_number
from tenfold.frontend.tracer.values import Traced, TracedInt, TracedNumber
from tenfold.lowering.autodiff import library_rules
from tenfold.lowering.autodiff.activity import Activity, Families
from tenfold.pytree import Structure, map_tree


def differentiate(
    function: Any, argnums: int | tuple[int, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Any]:
    """The function's value, and its gradient."""
    trace = current()
    numbers = _positions(argnums if isinstance(argnums, tuple) else (argnums,), len(args))
    labels = {number: _name_of_argument(function, number) for number in numbers}
    variables: dict[int, Variable] = {}

    def vary(leaf: Any, label: str) -> Traced:
        variable = Variable(leaf, label)
        variables[id(variable.argument)] = variable
        return variable.argument

    def write_back() -> None:
        for variable in variables.values():
            variable.write_back()

    trace.locate()
    varied = [
        map_tree(vary, a, labels[n], _enter) if n in labels else a for n, a in enumerate(args)
    ]
    leaves = {n: _leaves(varied[n], label) for n, label in labels.items()}
    for variable in variables.values():
        variable.watch()
    trace.open_gradients.append(write_back)
    try:
        value = hooked(function)(*varied, **kwargs)
        trace.locate()
        parts = [part.value for variable in variables.values() for part in variable.parts]
        request = trace.cursor.insert(GradOp.of(_output(value).value, parts))
        _refuse_run_time_extents(request)
        results = map(Term, request.results)
    finally:
        trace.open_gradients.pop()
        write_back()
    for number, label in labels.items():  # the function has had copies of the containers too
        if _leaves(varied[number], label) != leaves[number]:
            refuse_store(label)
    gradients = {}
    for key, variable in variables.items():
        variable.refuse_other_uses()
        gradients[key] = [next(results) for _ in variable.parts]

    def gradient(leaf: Any, label: str) -> Traced:
        return variables[id(leaf)].holding(gradients[id(leaf)])

    built = tuple(map_tree(gradient, varied[n], labels[n], _enter) for n in numbers)
    return value, built if isinstance(argnums, tuple) else built[0]


def _refuse_run_time_extents(request: GradOp) -> None:
    """Refuse them where a rule needs static ones. Said while tracing, it lets loops be unrolled."""
    assert request.parent is not None
    for op in Activity(request, Families(request.parent.ops)).varied_ops():
        if isinstance(op, ScanOp) and op.combiner.data != "add":
            what = f"`np.{op.combiner.data}.accumulate`"
            sizes = [extents_of(op.input)[axis] for axis in op.axes.get_values()]
        elif isinstance(op, LibraryOp) and library_rules.needs_static_extents(op):
            what = f"`{op.function.data}`"
            sizes = [n for array in op.arrays for n in array.layout.numbers[:-1]]
        else:
            continue
        for size in sizes:
            if isinstance(size, Size):
                current().refuse_size(NotStatic(size), f"a gradient through {what}")


def _positions(numbers: tuple[int, ...], count: int) -> list[int]:
    for number in numbers:
        if not -count <= number < count:
            refuse_type(
                f"`argnums` counts from 0 and has {number}, but the call has {count} positional "
                f"argument{'s' * (count != 1)}",
                "Pass that argument by position, or change `argnums`.",
            )
    return [number % count for number in numbers]


def _name_of_argument(function: Any, number: int) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    position = number + (type(function) is types.MethodType)
    has_name = code is not None and position < code.co_argcount
    return code.co_varnames[position] if code and has_name else f"args[{number}]"


def _output(value: Any) -> Term:
    value = as_one_number(value, of_arrays=True)
    if type(value) in (int, float):
        return constant(value, np.dtype(float))
    if type(value) is TracedInt:
        return value.term.astype(float)
    if isinstance(value, TracedArray | TracedNumber | np.generic | np.ndarray):
        array = as_array(value)
        if not array.shape and kind_of(array.dtype) == "f":
            return array.term
        if kind_of(array.dtype) != "f" and not array.shape:
            refuse_type(
                f"a gradient needs a real, floating-point result, but this one is {array.dtype}",
                "Return a float, such as `abs(z)` or `z.real`.",
            )
    refuse_type(
        f"a gradient needs a scalar result, but the function returns {describe(value)}",
        "Return one number, such as `result.sum()`, and write any other results into an argument.",
    )


def _enter(value: Any) -> pytree.Node | None:
    """The containers and records of an argument. As in JAX, None is one with no children."""
    kind = value.__class__
    if value is None:
        return Structure(kind, (), lambda _: None), []
    if isinstance(value, Mapping | list | tuple):
        return pytree.flatten(value)
    if isinstance(value, Traced) or is_unique(value) or not keeps_state_in_attributes(kind):
        return None
    hooks = current().hooks
    assert hooks is not None
    names = list(hooks.attribute(value, "__dict__")) if class_member(kind, "__dict__") else []
    names += [name for name in slot_names(kind) if hasattr(value, name)]
    return flatten_record(kind, {name: hooks.attribute(value, name) for name in names})


def _leaves(value: Any, label: str) -> list[tuple[str, int]]:
    found = []
    map_tree(lambda leaf, name: found.append((name, id(leaf))), value, label, _enter)
    return found
