"""One attempt at tracing a call: capture the arguments, run the hooked function, split its result.

Whether the attempt stands, or what the next one should do differently, is for `fixpoint.py`.
"""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Block, SSAValue

from tenfold.dialect.control_flow import is_user_control_flow, origins_of
from tenfold.dialect.layout import forget_expectations
from tenfold.dialect.sizes import NotStatic
from tenfold.errors import TenfoldError
from tenfold.frontend.capture.control_flow.analysis import prune_tags
from tenfold.frontend.capture.control_flow.containers import refuse_changes_to_frozen
from tenfold.frontend.capture.control_flow.raising import as_in_python, is_deliberate
from tenfold.frontend.capture.control_flow.regions import Invariant, Invariants
from tenfold.frontend.capture.exceptions import traced_values_in
from tenfold.frontend.capture.hooks.calls import REWRITER, PythonHooks
from tenfold.frontend.capture.host.operations import Host
from tenfold.frontend.capture.host.predictions import Feedback
from tenfold.frontend.capture.inputs import keeping
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.results import Results, TracedCall
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.capture.watchdog import Watchdog
from tenfold.frontend.interface import PythonCall
from tenfold.frontend.numpy.dispatch import NumpyDispatcher
from tenfold.frontend.tracer.locations import Location, user_location
from tenfold.frontend.tracer.plan import Plan, Trap
from tenfold.frontend.tracer.trace import Trace
from tenfold.lock import compiling
from tenfold.lowering.analysis.aliasing import roots_written_by
from tenfold.runtime.guards import ARGS, KWARGS, KeywordsAre, LengthIs, Not


@dataclass
class Findings:
    """What lasts from one attempt to the next."""

    plan: Plan = field(default_factory=Plan)
    invariants: Invariants = field(default_factory=lambda: defaultdict(Invariant))


class Attempt:
    """A trace, with the hooks that fill it. Its steps are `run`, `split_results` and `finish`."""

    def __init__(
        self,
        call: PythonCall,
        policy: SpecializationPolicy,
        findings: Findings,
    ) -> None:
        """The frame that makes it must run it."""
        self._call, function, device = call, call.function, call.device
        code = getattr(inspect.unwrap(function), "__code__", None)
        start = Location.of(code) if code else user_location(None) or Location("<unknown>", 0, "")
        name = getattr(function, "__name__", type(function).__name__)
        dispatcher = NumpyDispatcher(calls_host=call.feedback is not None)
        self.trace = trace = Trace(name, start, dispatcher, sys._getframe(1), device, findings.plan)
        watchdog = Watchdog(trace, REWRITER.is_hooked)
        dispatcher.subclasses.for_real = watchdog.paused
        self._inputs = inputs = InputCapture(trace.guards, watchdog, dispatcher.subclasses, policy)
        trace.host = self._host = Host(trace, inputs, call.feedback or Feedback())
        trace.hooks = self._hooks = PythonHooks(trace, inputs, findings.invariants, function)
        trace.flow = self.flow = self._hooks.flow
        self._value: Any = None
        self.error: Exception | None = None
        """What the function itself has raised."""

    def _captured_call(self) -> Callable[[], Any]:
        """The call, hooked. Inputs are in the order of the parameters, however they are passed."""
        (function, args, kwargs, *_), inputs, guards = self._call, self._inputs, self.trace.guards
        guards.require(LengthIs(ARGS, len(args)))
        guards.require(KeywordsAre(KWARGS, tuple(kwargs)) if kwargs else Not(KWARGS))
        try:
            parameters = dict(inspect.signature(function).parameters)
        except ValueError:
            parameters = {}
        names = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        positional = []
        for n, value in enumerate(args):
            label = names[n] if n < len(names) else f"args[{n}]"
            positional.append(inputs.capture(value, guards.item(ARGS, n, label, "argument")))
        named = dict(kwargs)
        for name in dict.fromkeys([*(name for name in parameters if name in kwargs), *kwargs]):
            named[name] = inputs.capture(kwargs[name], guards.item(KWARGS, name, name, "argument"))
        function = inputs.capture(function, guards.root(function, self.trace.name))
        return lambda: self._hooks.callee(function)(*positional, **named)

    def run(self) -> None:
        """Run the call, watched. Raises the first refusal, even if the function has caught it."""
        self._inputs.places.prepare()
        call = self._captured_call()
        with compiling(), self._inputs.ambient.following_errstate(), self._inputs.watchdog:
            try:
                try:
                    self._value = call()
                except TenfoldError:
                    raise
                except Exception as raised:
                    self.error = as_in_python(raised)
                self._host.trap_if_probing()
            except Trap:
                self._value = self.error = None
                self._inputs.places.by_identity.clear()
            except TenfoldError as raised:
                self.error = raised
            if self.trace.refusal is not None:
                raise self.trace.refusal
            if isinstance(self.error, RecursionError) and not is_deliberate(self.error):
                raise self.error
            if isinstance(self.error, NotStatic):
                self.trace.refuse_size(self.error)
            refuse_changes_to_frozen()
            keeping.refuse_changes_to_lent()

    def split_results(self) -> Results:
        """The program's results. After an error, they are the traced values in that."""
        if self.error is not None:
            self._value = traced_values_in(self.error)
        places = self._inputs.places
        stored = [places.by_identity[identity] for identity in places.in_order()]
        results = Results(self.trace, self._inputs, self._value, stored)
        _follow_regions(self.trace, results.references)
        return results

    def finish(self, results: Results) -> TracedCall:
        trace, inputs = self.trace, self._inputs
        prune_tags(trace.notes.tags, trace.outermost.block)
        forget_expectations(trace.shapes.sizes)
        inputs.guard_distinct_objects()
        inputs.places.guard_aliases()
        sites, checkpoints = self._host.sites, self._host.checkpoints
        home = getattr(self._call.function, "__module__", None) or "__main__"
        definitions = [*checkpoints.definitions(), *self._host.watch.definitions()]
        sites.finish(definitions, checkpoints.mailbox, home)
        inputs.ambient.guard_contexts()
        aliases = inputs.aliases([i for i in trace.inputs if i is not checkpoints.mailbox])
        module = trace.finish(results.references, results.dtypes, aliases)
        inputs.forget()
        in_error = [] if self.error is None else self._value
        return TracedCall(trace, module, results, self.error, in_error, sites)


def _follow_regions(trace: Trace, results: list[SSAValue]) -> None:
    """Note the arguments that are written through carried buffers, and refuse what has escaped."""
    block = trace.outermost.block
    if not any(map(is_user_control_flow, block.ops)):
        return
    written = {root for op in block.ops for root in roots_written_by(op)}
    origins = set().union(*map(origins_of, written))
    for input in trace.inputs:
        input.is_written |= input.value in origins
    _check_scopes(trace, block, set())
    if any(trace.outermost.home_of(result) is None for result in results):
        trace.refuse_escape()


def _check_scopes(trace: Trace, block: Block, visible: set[SSAValue]) -> None:
    visible = visible | set(block.args)
    for op in block.ops:
        if not visible.issuperset(op.operands):
            trace.refuse_escape()
        for region in op.regions:
            for inner in region.blocks:
                _check_scopes(trace, inner, visible)
        visible.update(op.results)
