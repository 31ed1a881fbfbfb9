"""Traces one call of a function into a tensor-stage module."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from tenfold.dialect.module import entry_of
from tenfold.dialect.sizes import NotStatic
from tenfold.errors import TenfoldError, TraceError
from tenfold.frontend.capture.control_flow.groups import refuse_changes_to_frozen
from tenfold.frontend.capture.control_flow.plan import Plan
from tenfold.frontend.capture.control_flow.raising import as_in_python, as_raised, is_deliberate
from tenfold.frontend.capture.control_flow.unrolling import explained
from tenfold.frontend.capture.exceptions import replace_traced_values, traced_values_in
from tenfold.frontend.capture.fixpoint import (
    follow_regions,
    revise_after_refusal,
    revise_after_success,
    settle_shortcuts,
)
from tenfold.frontend.capture.hooks.cached_properties import storing
from tenfold.frontend.capture.hooks.calls import PythonHooks
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.results import Results
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.tracer.locations import Location, user_location
from tenfold.frontend.tracer.trace import TooDeep, Trace
from tenfold.frontend.tracer.values import Traced
from tenfold.jit.compiler import CodeCache
from tenfold.runtime.arrays.memory import Memory
from tenfold.runtime.guards import MISS, Source


@dataclass(frozen=True)
class TracedCall:
    trace: Trace
    module: ModuleOp
    results: Results
    error: Exception | None
    """What the function raised. The module then holds what it did before that."""
    raised_values: list[Any]
    """The traced values inside the error. The module gives them as its results."""
    fills_caches: bool
    """Whether its results include the values of cached properties."""

    @property
    def device(self) -> str:
        return self.trace.placement.device

    def compile(self, cache: CodeCache) -> Callable[..., Any]:
        """Give `call(args, kwargs)`, which answers MISS where this trace does not apply."""
        trace, inputs = self.trace, self.trace.inputs
        samples = [input.sample for input in inputs]
        code = cache.code_for(self.module, samples)
        executable = code.bind(
            entry_of(self.module),
            samples,
            trace.written,
            self.results.dtypes,
            results_on_host=not trace.placement.gives_tensors,
        )
        for input in inputs:  # the trace is full of cycles, and must not hold arrays until a GC
            input.sample = None
        arguments = ", ".join(input.source.variable for input in inputs)
        lines = [f"r = {trace.guards.constant(executable.call)}({arguments})"]
        if trace.raised:
            meant = trace.guards.constant(functools.partial(as_raised, raised=trace.raised))
            again = f"raise (error := {meant}(e)) from error.__cause__"
            lines = [f"try: {lines[0]}", f"except Exception as e: {again}"]
        lines += ["if r is NotImplemented: return MISS"]
        lines += [f"r{n} = r[{position}]" for n, position in enumerate(executable.positions)]
        call = trace.guards.function(trace.name, lines + self.results.lines)
        return storing(call) if self.fills_caches else call

    def run_until_error(
        self, cache: CodeCache, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Exception:
        """As in NumPy, the statements before the error take effect, or raise their own."""
        assert self.error is not None
        if self.trace.written or self.trace.may_raise or self.raised_values:
            if (values := self.compile(cache)(args, kwargs)) is MISS:
                return self.described_error()
            replace_traced_values(self.error, values)
        return self.error

    def without_tags(self) -> ModuleOp:
        """The module for use outside Python, where a scalar has one type: that of its payload."""
        if count := len(self.results.tags):
            function = entry_of(self.module)
            *_, end = function.body.block.ops
            end.operands = end.operands[:-count]
            function.update_function_type()
        return self.module

    def described_error(self) -> Exception:
        """The error with text, such as "float32[8]", for the values that were never computed."""
        assert self.error is not None
        values = [
            value.description if isinstance(value, Traced) else value.tenfold_original
            for value in self.raised_values
        ]
        replace_traced_values(self.error, values)
        return self.error


def trace_call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    history: SpecializationPolicy,
    device: str | None = None,
) -> TracedCall:
    """With no `device`, the call is for that of its Tensors, or else for the CPU."""
    plan = Plan()
    while True:
        plan.begin_pass()
        traced = _trace_once(function, args, kwargs, history, device, plan)
        if traced is not None:
            return traced


def arrays_read_by(function: Callable[..., Any], argument: Any) -> list[Memory]:
    """The outside arrays whose values a call may use, as far as it can be traced. Nothing runs."""
    start = user_location(None) or Location("<unknown>", 0, "")
    trace = Trace("", start, sys._getframe())
    calls = PythonHooks(trace, SpecializationPolicy(), Plan(), is_rehearsal=True)
    with trace.active(), suppress(TenfoldError, RecursionError):
        args = (calls.inputs.capture(argument, trace.guards.root(argument, "self")),)
        Results(trace, calls.inputs, _run(calls, function, args, {})[0])
    used = (input for input in trace.inputs if input.value.first_use or trace.refusal)
    return [input.sample for input in used if isinstance(input.sample, Memory)]


def _trace_once(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    history: SpecializationPolicy,
    device: str | None,
    plan: Plan,
) -> TracedCall | None:
    """None if the plan has changed, so that another pass is due."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    start = Location.of(code) if code else user_location(None) or Location("<unknown>", 0, "")
    name = getattr(function, "__name__", type(function).__name__)
    trace = Trace(name, start, sys._getframe(), device)
    calls = PythonHooks(trace, history, plan)
    inputs = calls.inputs
    with trace.active(), _refusing_deep_recursion(trace):
        args, kwargs = _capture_arguments(function, args, kwargs, trace, inputs)
        root = inputs.capture(function, trace.guards.root(function, trace.name))
        try:
            value, error = _run(calls, root, args, kwargs)
            revise_after_success(calls.flow, error)
            if plan.has_changed:
                return None
            raised_values = [] if error is None else traced_values_in(error)
            value, cached = value if error is None else raised_values, calls.cached.computed
            results = Results(trace, inputs, (value, cached) if cached else value)
            follow_regions(trace, results.references)
            if not settle_shortcuts(calls.flow, results):
                return None
        except TraceError as refusal:
            if not trace.is_hopeless:
                with calls.hooking():
                    revise_after_refusal(calls.flow)
                if plan.has_changed:
                    return None
            raise plan.hidden or explained(refusal, plan.reason) from None
        inputs.guard_distinct_objects()
        calls.ambient.guard_contexts()
        module = trace.finish(results.references, inputs.aliases(trace.inputs))
        inputs.forget()
        return TracedCall(trace, module, results, error, raised_values, bool(cached))


@contextmanager
def _refusing_deep_recursion(trace: Trace) -> Iterator[None]:
    try:
        yield
    except RecursionError as error:
        if isinstance(error, TraceError):
            raise
    else:
        return
    trace.refuse(  # outside the handler, so that no thousand frames come with it
        "calls or containers are nested too deeply here for Python's recursion limit",
        "Write the recursion as a loop, flatten the containers, or call sys.setrecursionlimit.",
        TooDeep,
    )


def _run(
    calls: PythonHooks, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[Any, Exception | None]:
    """What the function returns, or else what it raises."""
    trace, value, error = calls.flow.trace, None, None
    with calls.hooking(), calls.watchdog:
        try:
            value = calls.callee(function)(*args, **kwargs)
        except Exception as raised:
            error = as_in_python(raised)
        if trace.refusal is not None:
            raise trace.refusal
        if isinstance(error, RecursionError) and not is_deliberate(error):
            raise error
        if isinstance(error, NotStatic):
            trace.refuse_size(error)
        refuse_changes_to_frozen()
    return value, error


def _capture_arguments(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    trace: Trace,
    inputs: InputCapture,
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """In the order of the parameters, so that a call by keyword gives the same program."""
    guards = trace.guards
    guards.require(f"len(args) == {len(args)}")
    keys = guards.constant(tuple(kwargs))
    guards.require(f"tuple(kwargs) == {keys}" if kwargs else "not kwargs")
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        parameters = {}  # type: ignore[assignment]
    names = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]

    def capture(container: str, key: Any, value: Any, label: str) -> Any:
        return inputs.capture(value, guards.item(Source(container, label, True), key, label))

    positional = tuple(
        capture("args", n, value, names[n] if n < len(names) else f"args[{n}]")
        for n, value in enumerate(args)
    )
    in_order = dict.fromkeys([*(name for name in parameters if name in kwargs), *kwargs])
    named = {name: capture("kwargs", name, kwargs[name], name) for name in in_order}
    return positional, {name: named[name] for name in kwargs}
