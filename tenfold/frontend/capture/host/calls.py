"""Traces a call that the program is to make in Python.

A call goes through up to three states, as the traces of one signature follow each other:

    unknown     Its result stays a run-time object, and so does all that is computed from it. The
                run notes what each call gives. Where Python needs to know, the trace stops at a
                *trap*, which restarts the call (`runs.py`).
    predicted   The result is unboxed as it was seen to be, behind a test that restarts.
    declared    The caller has given the prediction, so a wrong one is an error.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import MemRefType, i64
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.errors import TenfoldError, TraceError
from tenfold.frontend.capture.host import effects
from tenfold.frontend.capture.host.boxing import Boxing
from tenfold.frontend.capture.host.effects import Effect
from tenfold.frontend.capture.host.holders import is_held
from tenfold.frontend.capture.host.journal import Event
from tenfold.frontend.capture.host.predictions import (
    Argument,
    Fact,
    Feedback,
    Prediction,
    has_objects,
)
from tenfold.frontend.capture.host.recording import recorded
from tenfold.frontend.capture.host.runs import Subject
from tenfold.frontend.capture.host.sites import ForRestart, Site, Sites, indented
from tenfold.frontend.capture.host.snapshots import (
    CONTAINERS,
    GENERATORS,
    GLOBAL_GENERATORS,
    Snapshot,
)
from tenfold.frontend.capture.host.stores import Checkpoints
from tenfold.frontend.capture.host.unboxing import Unboxed, Unboxing, Word
from tenfold.frontend.capture.host.watching import Watch
from tenfold.frontend.capture.inputs import keeping, kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.proxies import Opaque, Proxy
from tenfold.frontend.interface import Restart
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.terms import Term
from tenfold.frontend.tracer.locations import Location, is_installed_class
from tenfold.frontend.tracer.objects import BoundMethod, Reach, TracedObject
from tenfold.frontend.tracer.plan import Decision, Trap
from tenfold.frontend.tracer.trace import Scope, Trace
from tenfold.frontend.tracer.values import Traced, name_of
from tenfold.pytree import leaves_of
from tenfold.runtime.errstate import STATE
from tenfold.runtime.library_calls import keep_error


@dataclass(frozen=True)
class Options:
    """What is known of a call beforehand."""

    effect: Effect = Effect.PURE
    result: Prediction | None = None
    """What it is sure to give."""
    label: str | None = None
    location: Location | None = None
    is_exact: bool = False
    is_required: bool = False
    """These two are as in `Subject`."""
    traps: bool = False
    """Whether an unknown result may be something that it is not safe to go on with."""
    convert: tuple[Callable[..., Any], Any] | None = None
    """A function that makes the result fit, or raises, and its second argument."""
    is_model_traced: bool = False
    """Whether that argument holds run-time values."""
    may_fit: bool = False
    """Whether a result that passes the prediction's test needs no conversion."""
    callee: str | None = None
    """The function's expression, if it is a method of the run."""
    gives_state: bool = False
    """Whether the result is outside state. An array then stays in Python."""


PLAIN = Options()
# What `print` and its like can raise, given plain values.
_FROM_REPORTS = (OSError, Warning, TypeError, ValueError)


@dataclass
class _Call:
    """One call that is being traced."""

    function: Any
    arguments: dict[Argument, Any]
    options: Options
    subject: Subject
    effect: Effect
    reach: Reach
    """The greatest among its operands."""
    fact: Fact | None
    catcher: Any
    """What leads its errors to a handler, if there is one."""
    site: Site

    @property
    def is_on_container(self) -> bool:
        return effects.is_instance(self.arguments.get(0), CONTAINERS)


class HostCalls(Internal):
    """The host calls of one attempt."""

    def __init__(self, trace: Trace, inputs: InputCapture, feedback: Feedback) -> None:
        self._trace, self._inputs, self._feedback = trace, inputs, feedback
        self.sites = Sites(trace, feedback)
        self.checkpoints = Checkpoints(trace, inputs, self.sites)
        self.watch = Watch(trace, inputs, feedback)
        self._probed_in: Scope | None = None
        """Where a call is unknown, so that what follows may be wrong until a trap."""
        self._taint: TracedArray | None = None
        self._opaque_calls = 0
        self._depth = 0
        """How many functions of installed packages are being traced, other than the outermost."""

    def call(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], options: Options = PLAIN
    ) -> Any:
        """Trace a call, and give what stands for its result."""
        call = self._classified(function, args, kwargs, options)
        self._trace.prepare_to_raise()
        boxing, names = self._boxed(call)
        listed = ", ".join(f"{self._constant(key)}: {name}" for key, name in names.items())
        convert = None
        if options.convert is not None:
            converter, model = options.convert
            name = boxing.name(model) if options.is_model_traced else self._constant(model)
            convert = f"{self._constant(converter)}(v, {name})"
        expression, handled = self._prepared(call, boxing, names)
        unboxed = self._unboxed(call, names)
        lines = [f"v = {expression}"]
        if convert:
            test = f"if not ({unboxed.test}): " if options.may_fit else ""
            lines.append(f"{test}v = {convert}")
        if call.fact is None:
            note = (
                f"{self._constant(self._feedback.held)}.add({self._constant(call.subject.key[0])})"
            )
            lines.append(f"if {self._constant(is_held)}((v,), 1): {note}")
        if call.effect is not Effect.PURE:
            lines = self._once(call, lines, boxing, unboxed)
        elif call.fact is None:
            lines.insert(0, f"watched = run.watch({{{listed}}})")
        if handled:
            lines = [f"try: raise {handled}", "except BaseException:", *indented(lines)]
        before, after = self._undoing(call, boxing)
        lines = [*before, *lines, *after]
        if call.catcher:
            lines = self._catching(
                lines, "".join(["0, ", *(f"{w.unused}, " for w in unboxed.words)])
            )
        call.site.lines += [*lines, *boxing.after]
        return self._emitted(call, unboxed, listed)

    def _classified(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], options: Options
    ) -> _Call:
        """Decide what a call may do, and look up what it has been seen to give."""
        trace = self._trace
        trace.locate()
        arguments: dict[Argument, Any] = dict([*enumerate(args), *kwargs.items()])
        label = options.label or name_of(function).strip("`").removeprefix("ndarray.")
        key, leaves = trace.flow.key_for(label), leaves_of((function, args, kwargs))
        reach, effect = max(map(self._reach_of, leaves)), options.effect
        if effects.changes_header(function) and type(arguments.get(0)) is TracedArray:
            trace.refuse(f"`{label}` would change what the trace knows of an array", "Use a view.")
        for leaf in leaves if effect is Effect.PURE else ():
            if type(leaf) is TracedObject and leaf.cls is None and leaf.reach is Reach.VOLATILE:
                self.find_class(leaf)
            if type(leaf) is Opaque:
                leaf.refuse()
        if effect is Effect.PURE and not effects.is_instance(arguments.get(0), CONTAINERS):
            is_opaque = reach is Reach.VOLATILE or effects.reaches_outside(function)
            effect = Effect.OPAQUE if is_opaque else effect
        is_plain_report = effect is Effect.REPORT and options.result and reach is Reach.OWN
        catcher = trace.flow.catcher(*(_FROM_REPORTS if is_plain_report else (BaseException,)))
        if effect is not Effect.PURE or catcher:
            self.trap_if_probing()
        fact = Fact(options.result) if options.result is not None else self._feedback[key]
        changes = effects.surely_changed(function, arguments) | (fact.changes if fact else set())
        changed = frozenset(() if effect is Effect.REPORT else changes)
        site = Site(options.location or trace.location)
        subject = Subject(key, label, site.location, changed, options.is_exact, options.is_required)
        return _Call(function, arguments, options, subject, effect, reach, fact, catcher, site)

    def _boxed(self, call: _Call) -> tuple[Boxing, dict[Argument, str]]:
        """The name of each argument in the site. Those that are changed are boxed first."""
        trace, changed = self._trace, call.subject.changes
        is_kept = call.effect is Effect.OPAQUE or (call.is_on_container and 0 in changed)
        as_tensors = (is_kept or call.effect is Effect.REPORT) and not call.options.callee
        boxing = Boxing(trace, self._inputs, call.site, as_tensors=as_tensors, is_kept=is_kept)
        writes_all, names = call.effect is Effect.OPAQUE and not trace.open_gradients, {}
        for name in sorted(call.arguments, key=lambda name: name not in changed):
            boxing.writes, value = writes_all or name in changed, call.arguments[name]
            is_object = type(value) is TracedObject
            if name in changed and not is_object and isinstance(value, CONTAINERS):
                keeping.keep(value, "Python changes")
            names[name] = boxing.name(value)
            for view in value.views if name in changed and is_object else ():
                boxing.lend_written(view)
            if name in changed and is_object and value.source is not None:
                self._inputs.places.note_changed(self._inputs.original(value))
        boxing.writes = writes_all
        return boxing, {name: names[name] for name in call.arguments}

    def _prepared(
        self, call: _Call, boxing: Boxing, names: dict[Argument, str]
    ) -> tuple[str, str | None]:
        """Add the lines that come before the call. Gives its expression, and the error in hand."""
        callee, fact, changed = call.options.callee, call.fact, call.subject.changes
        if callee:
            expression = f"{callee}({', '.join(names.values())})"
        else:
            expression = boxing.call(call.function, names)
        if boxing.writes:
            self.watch.expose(call.function, call.arguments, boxing)
        copies = [value for value, _ in boxing.copies]
        if fact is not None and fact.gives_operands and copies:
            keeping.keep(
                next(filter(keeping.can_keep, copies[::-1]), copies[0]), "Python gives back"
            )
        if boxing.is_kept:
            self._hand_over(copies, may_change=call.is_on_container or boxing.has_mutators)
        handled = self._handled_for(call, boxing)
        self._follow_gradients(boxing, bool(changed) or fact is None or has_objects(fact.result))
        sees_state = boxing.outside or any(value.reach for value in boxing.objects)
        if sees_state or call.effect is Effect.OPAQUE:
            self.checkpoints.flush(call.site)
        self._trace.notes.shown.clear()
        return expression, handled

    def _unboxed(self, call: _Call, names: dict[Argument, str]) -> Unboxed:
        reach, fact = call.reach, call.fact
        if call.effect is Effect.OPAQUE or (fact is None and call.effect is Effect.REPORT):
            reach = Reach.VOLATILE
        if call.options.gives_state:
            reach = Reach.OUTSIDE
        traced = {name: (call.arguments[name], names[name]) for name in names}
        unboxing = Unboxing(self.sites, call.site, call.subject.key, reach, traced)
        unboxing.adopts = not call.options.gives_state
        unboxing.is_held = self._is_held(call)
        return unboxing.boxed(None, "v") if fact is None else unboxing.of(fact.result, "v")

    def _emitted(self, call: _Call, unboxed: Unboxed, listed: str) -> Any:
        """End the site with the test of its prediction, add its op, and give the traced result."""
        trace, site, options, subject = self._trace, call.site, call.options, call.subject
        is_pure, words = call.effect is Effect.PURE, [Word("1", i64)] * bool(call.catcher)
        # The result of a call that runs only once is left alone, unless the trace asks about it.
        is_asked = options.is_required or subject.key in trace.plan[Decision.OBSERVE]
        is_probe = call.fact is None and (is_pure or is_asked)
        if not is_pure:  # a rehearsal can go on only where nothing needs the result
            skipped = "return 1," if call.catcher else "pass"
            site.instead = "run.trap()" if unboxed.words or is_probe else skipped
        learn = f"run.learn({self._constant(subject)}, v, {{{listed}}}"
        if is_probe:
            site.lines.append(f"{learn}{', watched' * is_pure})")
        elif call.fact is not None and options.result is None and unboxed.test != "True":
            site.lines.append(f"if not ({unboxed.test}): {learn}); run.trap()")
            site.may_restart = True
        site.lines += [f"{name} = {value}" for name, value in unboxed.variables]
        if words := words + unboxed.words:
            site.lines.append(f"return {''.join(f'{word.expression}, ' for word in words)}")
        if (state := STATE.get()) is not trace.guards.errstate:  # inside an `np.errstate`
            variable, state = self._constant(STATE), self._constant(state)
            head = [f"token = {variable}.set({state})", "try:"]
            site.lines[:] = [*head, *indented(site.lines), f"finally: {variable}.reset(token)"]
        results = iter(self.sites.emit(site, subject.label, [word.type for word in words]))
        status = next(results) if call.catcher else None
        result = unboxed.build(results)
        if status is not None:
            call.catcher(Term(status) != 0, None)
        self._probed_in = trace.scope if is_probe and not self._probed_in else self._probed_in
        # Only on results of NumPy and SciPy is any operation sure to be pure.
        is_unsafe = options.is_required or options.traps or call.is_on_container
        if is_probe and (is_unsafe or not is_pure or trace.open_gradients):
            self.trap_if_probing()
        return result

    def _hand_over(self, copies: Iterable[Any], *, may_change: bool = True) -> None:
        """Python gets copies of these for good. It must keep those that it may change."""
        for value in copies:
            is_library_object = kinds.is_record(value) and is_installed_class(type(value))
            is_container = not kinds.is_record(value)
            if (is_library_object or (may_change and is_container)) and keeping.can_keep(value):
                keeping.keep(value, "Python may change")
            keeping.lend(value)

    def _catching(self, lines: list[str], result: str) -> list[str]:
        """These lines, with an error kept for a handler, and this result given instead."""
        own, keep = self._constant((TenfoldError, Restart)), self._constant(keep_error)
        caught = f"except BaseException as caught: {keep}(caught); return {result}"
        return ["try:", *indented(lines), f"except {own}: raise", caught]

    def _handled_for(self, call: _Call, boxing: Boxing) -> str | None:
        """The error whose handler is being traced, if the function asks Python for that."""
        error, function = self._trace.flow.handled, call.function
        asks = error is not None and (
            function is sys.exc_info
            or "exc_info" in call.arguments
            or getattr(function, "__name__", None) in ("exception", "print_exc", "format_exc")
        )
        return boxing.name(error) if asks else None

    def _is_held(self, call: _Call) -> bool:
        return call.options.result is None and call.subject.key[0] in self._feedback.held

    def _constant(self, value: Any) -> str:
        return self._trace.guards.constant(value)

    def _reach_of(self, value: Any) -> Reach:
        kind = type(value)
        if kind is BoundMethod:
            return self._reach_of(value.owner)
        if kind is TracedObject:
            return Reach(value.reach)
        if kind is functools.partial:
            return max(map(self._reach_of, leaves_of((value.func, value.args, value.keywords))))
        if kind is types.MethodType:
            return max(self._reach_of(value.__func__), self._reach_of(value.__self__))
        if isinstance(value, Traced | Internal | type) or kinds.is_numerical(value):
            if kind is types.FunctionType or not self._inputs.is_object(value):
                return Reach.OWN
            # A solver or a sampler has a state. One such as `scipy.stats.norm` has none.
            members = vars(sys.modules[kind.__module__]).values()
            return Reach.OUTSIDE if any(value is m for m in members) else Reach.VOLATILE
        if kinds.leads_to_user_function(value) or kinds.is_record(value) or kind is np.vectorize:
            return Reach.VOLATILE
        return Reach.OUTSIDE if isinstance(value, Proxy) else Reach.OWN

    def _undoing(self, call: _Call, boxing: Boxing) -> tuple[list[str], list[str]]:
        """The lines before and after a call that let a restart undo it."""
        before, after = [], []
        for value in map(call.arguments.get, call.subject.changes):
            name = value.name if type(value) is TracedObject else self._inputs.source_of(value)
            if not name or self._reach_of(value) is not Reach.OUTSIDE:
                continue
            if effects.is_instance(value, (list,)) and effects.only_adds(call.function):
                before.append(f"length = len({name})")
                after.append(f"run.note_grown({name}, length)")
            else:
                before.append(f"run.save({name})")
        generators = (each for each in boxing.objects if effects.is_instance(each, GENERATORS))
        inner = [g for g in generators if all(g is not given for given in call.arguments.values())]
        before += [f"run.save({each.name})" for each in inner if each.reach is Reach.OUTSIDE]
        before += [f"run.save({name})" for name in boxing.containers]
        if call.fact is not None and call.fact.draws:
            before.append(f"run.save({self._constant(GLOBAL_GENERATORS)})")
        return [*map(ForRestart, before)], [*map(ForRestart, after)]

    def _once(self, call: _Call, making: list[str], boxing: Boxing, unboxed: Unboxed) -> list[str]:
        """The lines for a call that goes into the journal, around those that make it."""
        subject, is_opaque = self._constant(call.subject), call.effect is Effect.OPAQUE
        is_read = is_opaque and effects.only_reads(call.function)
        takes_arrays = any(isinstance(word.type, MemRefType) for word in unboxed.words)
        call.site.event = event = Event(
            label=call.subject.label,
            location=call.site.location,
            is_optional=is_read or (self._depth > 0 and not is_opaque),
            is_opaque=is_opaque,
            takes_arrays=takes_arrays,
            is_held=self._is_held(call),
            copies_arrays=takes_arrays or call.fact is None,
        )
        lines = recorded(making, event, boxing, may_replay=self._feedback.version > 0)
        if is_opaque and not is_read:
            self._opaque_calls += 1
            lines = self.watch.around(lines, call.site, subject)
        if is_opaque and (copies := ", ".join(name for _, name in boxing.copies)):
            check = f"if saved.has_changed: {self._constant(_refuse_change)}({subject})"
            lines = [f"saved = {self._constant(_containers_in)}({copies})", *lines, check]
        return lines

    def _follow_gradients(self, boxing: Boxing, makes_objects: bool) -> None:
        """Let a gradient see what may reach a result through objects, as if they were an array."""
        if not self._trace.open_gradients:
            return
        if self._taint is None:
            with self._trace.within(self._trace.outermost):
                self._taint = TracedArray.empty(np.dtype(float), Layout.dense((1,)))
        holds = any(not effects.is_instance(value, GENERATORS) for value in boxing.objects)
        if holds or (makes_objects and not boxing.objects):
            boxing.depend_on(self._taint, is_written=makes_objects)

    # Traps

    def trap_if_probing(self) -> None:
        """Stop at a trap, if the trace has gone on from a call that is unknown."""
        if (scope := self._probed_in) is None:
            return
        self._probed_in, self.sites.has_traps = None, True
        is_sure = self._trace.scope.around(scope.block) is not None  # not if it was in a handler
        line = "run.trap()" if is_sure else "if run.has_learnt: run.trap()"
        self.sites.emit(Site(self._trace.location, [line], may_restart=True), "a trap")
        if is_sure:
            raise Trap

    def find_class(self, value: TracedObject) -> NoReturn:
        """End the trace here, so that the next one knows the class."""
        self.trap_if_probing()
        self._trace.plan.take(Decision.OBSERVE, [value.key])
        self._trace.retry()

    def before_gradient(self) -> None:
        """A gradient cannot give a shadow to a buffer of Python's, so it gets copies."""
        self.trap_if_probing()
        if self._trace.plan.take(Decision.COPY_RESULTS, [None]) and self.sites.adopts:
            self._trace.retry()

    # Carrying objects

    def pin(self, value: TracedObject) -> SSAValue:
        site = Site(self._trace.location, [f"return run.pin({value.name}),"])
        return self.sites.emit(site, "pin", [i64])[0]

    def unpin(self, handle: SSAValue, cls: type, reach: Reach) -> TracedObject:
        site = Site(self._trace.location, scalars=[handle])
        site.lines.append(f"{(name := self.sites.variable(site))} = run.unpin(n0)")
        self.sites.emit(site, "unpin")
        return TracedObject(name, cls, reach)


def _containers_in(*copies: Any) -> Snapshot:
    return Snapshot(copies, lambda holder: isinstance(holder, CONTAINERS))


def _refuse_change(subject: Subject) -> NoReturn:
    raise TraceError(
        f"{subject.location}: `{subject.label}` has changed a container or an object that the "
        "compiled function made, and of which it only got a copy. Make that outside the function, "
        "and pass it in."
    )
