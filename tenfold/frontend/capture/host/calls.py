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
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.errors import TenfoldError, TraceError
from tenfold.frontend.capture.control_flow.containers import freeze
from tenfold.frontend.capture.host import effects
from tenfold.frontend.capture.host.boxing import Boxing
from tenfold.frontend.capture.host.effects import Effect
from tenfold.frontend.capture.host.predictions import (
    Argument,
    Fact,
    Feedback,
    Prediction,
    has_objects,
)
from tenfold.frontend.capture.host.runs import Event, Subject
from tenfold.frontend.capture.host.sites import ForRestart, Site, Sites, indented
from tenfold.frontend.capture.host.snapshots import (
    CONTAINERS,
    GENERATORS,
    GLOBAL_GENERATORS,
    Snapshot,
)
from tenfold.frontend.capture.host.stores import Checkpoints
from tenfold.frontend.capture.host.unboxing import Unboxing, Word
from tenfold.frontend.capture.inputs import keeping, kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.proxies import Opaque, Proxy
from tenfold.frontend.interface import Restart
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.terms import Term
from tenfold.frontend.tracer.locations import Location
from tenfold.frontend.tracer.objects import BoundMethod, Reach, TracedObject
from tenfold.frontend.tracer.plan import Decision, Trap
from tenfold.frontend.tracer.trace import Trace
from tenfold.frontend.tracer.values import Method, Traced, name_of
from tenfold.pytree import leaves_of
from tenfold.runtime.errstate import STATE
from tenfold.runtime.host_calls import keep_error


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
    may_fit: bool = False
    """Whether a result that passes the prediction's test needs no conversion."""
    callee: str | None = None
    """The function's expression, if it is a method of the run."""


PLAIN = Options()


class HostCalls(Internal):
    """The host calls of one attempt."""

    def __init__(self, trace: Trace, inputs: InputCapture, feedback: Feedback) -> None:
        self._trace, self._inputs, self._feedback = trace, inputs, feedback
        self.sites = Sites(trace, feedback)
        self.checkpoints = Checkpoints(trace, inputs, self.sites)
        self._is_probing = False
        """Whether a pure call is unknown, so that what follows may be wrong until a trap."""
        self._taint: TracedArray | None = None
        self._opaque_calls = 0
        self._depth = 0
        """How many functions of installed packages are being traced, other than the outermost."""

    def call(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], options: Options = PLAIN
    ) -> Any:
        trace = self._trace
        trace.locate()
        arguments: dict[Argument, Any] = dict([*enumerate(args), *kwargs.items()])
        label = options.label or name_of(function).strip("`").removeprefix("ndarray.")
        key = trace.flow.key_for(label)
        leaves = leaves_of((function, args, kwargs))
        reach = max(map(self._reach_of, leaves))
        for leaf in leaves if options.effect is Effect.PURE else ():
            if type(leaf) is TracedObject and leaf.cls is None and leaf.reach is Reach.VOLATILE:
                self.find_class(leaf)
            if type(leaf) is Opaque:
                leaf.refuse()
        is_on_container = effects.is_instance(arguments.get(0), CONTAINERS)
        effect = options.effect
        if effect is Effect.PURE and not is_on_container:
            is_opaque = reach is Reach.VOLATILE or effects.uses_files(function)
            effect = Effect.OPAQUE if is_opaque else effect
        is_plain_report = effect is Effect.REPORT and options.result and reach is Reach.OWN
        catcher = trace.flow.catcher(*((OSError, Warning) if is_plain_report else (BaseException,)))
        if effect is not Effect.PURE or catcher:
            self.settle()
        fact = Fact(options.result) if options.result is not None else self._feedback[key]
        changed = effects.surely_changed(function, arguments) | (fact.changes if fact else set())
        if effect is Effect.REPORT:
            changed = set()
        trace.prepare_to_raise()

        site = Site(options.location or trace.location)
        is_kept = effect is Effect.OPAQUE or (is_on_container and 0 in changed)
        as_tensors = is_kept or effect is Effect.REPORT
        boxing = Boxing(
            trace, self._inputs, site, as_tensors=as_tensors and not options.callee, is_kept=is_kept
        )
        names = self._box(boxing, arguments, changed, effect)
        call = (
            f"{options.callee}({', '.join(names.values())})"
            if options.callee
            else boxing.call(function, names)
        )
        for value, _ in boxing.copies if is_kept else ():
            if kinds.is_record(value) and keeping.can_keep(value):
                keeping.keep(value, "Python may change")
            if is_on_container and keeping.can_keep(value):  # it can be changed through that
                keeping.keep(value, "Python holds")
            freeze(value)
        convert = options.convert and boxing.call(
            options.convert[0], {0: "v", 1: boxing.name(options.convert[1])}
        )
        handled = self._handled_for(function, kwargs, boxing)
        self._follow_gradients(boxing, bool(changed) or fact is None or has_objects(fact.result))
        if boxing.outside or any(value.reach for value in boxing.objects):
            self.checkpoints.flush(site)
        self._save(site, function, [arguments[name] for name in changed & names.keys()], fact)
        subject = Subject(
            key, label, site.location, frozenset(changed), options.is_exact, options.is_required
        )
        listed = ", ".join(f"{self._constant(key)}: {name}" for key, name in names.items())
        learn = f"run.learn({self._constant(subject)}, v, {{{listed}}}"
        first = len(site.lines)
        if effect is Effect.PURE:
            site.lines += [f"watched = run.watch({{{listed}}})"] * (fact is None) + [f"v = {call}"]
        else:
            self._call_once(site, call, boxing, effect, subject)
        if handled:
            head = [f"try: raise {handled}", "except BaseException:"]
            site.lines[first:] = [*head, *indented(site.lines[first:])]
        trace.notes.shown.clear()

        traced = {name: (arguments[name], names[name]) for name in names}
        unboxing = Unboxing(
            self.sites,
            site,
            key,
            Reach.VOLATILE
            if effect is Effect.OPAQUE or (fact is None and effect is Effect.REPORT)
            else reach,
            traced,
        )
        unboxed = unboxing.boxed(None, "v") if fact is None else unboxing.of(fact.result, "v")
        words = unboxed.words
        if catcher:
            unused = "".join(f"{word.unused}, " for word in words)
            site.lines[first:] = self._catching(site.lines[first:], f"0, {unused}")
            words = [Word("1", i64), *words]
        site.lines += boxing.after
        # The result of a call that runs only once is left alone, unless the trace asks about it.
        is_asked = options.is_required or key in trace.plan[Decision.OBSERVE]
        is_probe = fact is None and (effect is Effect.PURE or is_asked)
        if effect is not Effect.PURE:  # a rehearsal can go on only where nothing needs the result
            skipped = "return 1," if catcher else "pass"
            site.instead = "run.trap()" if unboxed.words or is_probe else skipped
        if options.convert is not None:
            converted = f"v = {convert}"
            site.lines.append(
                f"if not ({unboxed.test}): {converted}" if options.may_fit else converted
            )
        if is_probe:
            site.lines.append(f"{learn}{', watched' * (effect is Effect.PURE)})")
        elif fact is not None and options.result is None and unboxed.test != "True":
            site.lines.append(f"if not ({unboxed.test}): {learn}); run.trap()")
            site.may_restart = True
        site.lines += [f"{name} = {value}" for name, value in unboxed.variables]
        if words:
            site.lines.append(f"return {''.join(f'{w.expression}, ' for w in words)}")
        if (state := STATE.get()) is not trace.guards.errstate:  # inside an `np.errstate`
            variable, state = self._constant(STATE), self._constant(state)
            head = [f"token = {variable}.set({state})", "try:"]
            site.lines[:] = [*head, *indented(site.lines), f"finally: {variable}.reset(token)"]
        results = iter(self.sites.emit(site, label, [word.type for word in words]))
        if catcher:
            catcher(Term(next(results)) != 0, None)
        if is_probe:
            self._is_probing = True
            # Only on results of NumPy and SciPy is any operation sure to be pure.
            if (
                effect is not Effect.PURE
                or is_on_container
                or trace.open_gradients
                or options.is_required
                or options.traps
            ):
                self.settle()
        return unboxed.build(results)

    def _catching(self, lines: list[str], result: str) -> list[str]:
        """These lines, with an error kept for a handler, and this result given instead."""
        own, keep = self._constant((TenfoldError, Restart)), self._constant(keep_error)
        caught = f"except BaseException as caught: {keep}(caught); return {result}"
        return ["try:", *indented(lines), f"except {own}: raise", caught]

    def _handled_for(self, function: Any, kwargs: dict[str, Any], boxing: Boxing) -> str | None:
        """The error whose handler is being traced, if the function asks Python for that."""
        error = self._trace.flow.handled
        asks = error is not None and (
            function is sys.exc_info
            or "exc_info" in kwargs
            or getattr(function, "__name__", None) in ("exception", "print_exc", "format_exc")
        )
        return boxing.name(error) if asks else None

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
            return (
                Reach.OUTSIDE
                if self._inputs.is_object(value) and kind is not types.FunctionType
                else Reach.OWN
            )
        if kinds.leads_to_user_function(value) or kinds.is_record(value) or kind is np.vectorize:
            return Reach.VOLATILE
        return Reach.OUTSIDE if isinstance(value, Proxy) else Reach.OWN

    def _box(
        self, boxing: Boxing, arguments: dict[Argument, Any], changed: set[Argument], effect: Effect
    ) -> dict[Argument, str]:
        """The name of each argument in the site. Those that are changed come first."""
        is_opaque = effect is Effect.OPAQUE and not self._trace.open_gradients
        names = {}
        for name in sorted(arguments, key=lambda name: name not in changed):
            boxing.writes, value = is_opaque or name in changed, arguments[name]
            if (
                name in changed
                and type(value) is not TracedObject
                and isinstance(value, CONTAINERS)
            ):
                keeping.keep(value, "Python changes")
            names[name] = boxing.name(value)
            for view in value.views if name in changed and type(value) is TracedObject else ():
                boxing.lend_written(view)
            if name in changed and type(value) is TracedObject and value.source is not None:
                self._inputs.places.note_changed(self._inputs.original(value))
        boxing.writes = is_opaque
        return {name: names[name] for name in arguments}

    def _save(self, site: Site, function: Any, changed: list[Any], fact: Fact | None) -> None:
        """Add the lines that let a restart undo a call."""
        for value in changed:
            is_object = type(value) is TracedObject
            if self._reach_of(value) is Reach.OUTSIDE:
                grows = (
                    effects.is_instance(value, (list,))
                    and isinstance(function, Method)
                    and function.name in ("append", "extend")
                )
                name = value.name if is_object else self._inputs.source_of(value)
                site.lines += [ForRestart(f"run.save{'_length' * grows}({name})")] * bool(name)
        if fact is not None and fact.draws:
            site.lines.append(ForRestart(f"run.save({self._constant(GLOBAL_GENERATORS)})"))

    def _call_once(
        self, site: Site, call: str, boxing: Boxing, effect: Effect, subject: Subject
    ) -> None:
        """Add the lines for a call that goes into the journal."""
        objects = [
            o.name for o in boxing.objects if effects.is_instance(o, (*GENERATORS, *CONTAINERS))
        ]
        changed = "".join(f"{name}, " for name in (*boxing.written, *objects))
        copies = [name for _, name in boxing.copies] if effect is Effect.OPAQUE else []
        if effect is Effect.REPORT:
            changed = ""
        if copies:
            site.lines.append(f"saved = {self._constant(_containers_in)}({', '.join(copies)})")
        self._opaque_calls += effect is Effect.OPAQUE
        event = self._constant(Event(subject.label, effect is Effect.REPORT and self._depth > 0))
        lines = [
            f"try: v = {call}",
            "except BaseException as error:",
            ForRestart(f" run.record({event}, None, error, {changed})"),
            " raise",
            ForRestart(f"run.record({event}, v, None, {changed})"),
        ]
        if self._feedback.version:  # or else this trace follows no restart
            replay = f"if run.replays and run.has_made({event}): v = run.replay({changed})"
            lines = [replay, "else:", *indented(lines)]
        site.lines += lines
        if copies:
            site.lines.append(
                f"if saved.has_changed: {self._constant(_refuse_change)}({self._constant(subject)})"
            )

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

    def settle(self) -> None:
        """Stop at a trap, if the trace has gone on from a call that is unknown."""
        if self._is_probing:
            self._is_probing, self.sites.has_traps = False, True
            self.sites.emit(Site(self._trace.location, ["run.trap()"], may_restart=True), "a trap")
            raise Trap

    def find_class(self, value: TracedObject) -> NoReturn:
        """End the trace here, so that the next one knows the class."""
        self.settle()
        self._trace.plan.take(Decision.OBSERVE, [value.key])
        self._trace.retry()

    def before_gradient(self) -> None:
        """A gradient cannot give a shadow to a buffer of Python's, so it gets copies."""
        self.settle()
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
