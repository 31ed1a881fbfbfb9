"""A trace: one run of a function on traced values, with the IR so far, its inputs and its guards.

The layers above give it its meaning, through small interfaces: `Dispatcher` for NumPy's
functions, `ControlFlow` for branches, `Hooks` for Python, and `host` for host calls.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType
from typing import Any, NoReturn, Protocol

import numpy as np
from xdsl import ir
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, StringAttr, TensorType
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialect.arguments import Flag, set_dtypes, set_overlaps
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.module import new_module
from tenfold.dialect.sizes import NotStatic, Size
from tenfold.dialect.syntax import printable
from tenfold.errors import DeviceError, TenfoldError, TraceError
from tenfold.frontend.tracer.context import ACTIVE, Hooks, Internal
from tenfold.frontend.tracer.locations import Location, user_location
from tenfold.frontend.tracer.plan import (
    Decision,
    Fallback,
    Futile,
    NeedsConcreteValue,
    NeedsUnrolling,
    Notes,
    Plan,
    TooLarge,
    When,
)
from tenfold.frontend.tracer.shape_env import ShapeEnv
from tenfold.limits import MAX_INPUTS, MAX_OPERATIONS, MAX_STEPS
from tenfold.runtime.addresses import is_writeable
from tenfold.runtime.arrays.memory import Memory, may_overlap
from tenfold.runtime.arrays.tensor_data import Placement
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.guards import Attribute, Guards, Not, Source
from tenfold.runtime.program import ALIGNED_BYTES

MAX_STEPS_IN_LIBRARY = 2000


class Scope:
    """A block that is being filled: the function's own, or the body of a loop or a branch.

    It numbers its pure values, which removes common subexpressions as they are traced. An op with
    regions is inserted last, so an outer scope can still get ops before it.
    """

    def __init__(self, parent: Scope | None = None, *, is_nested: bool = True) -> None:
        """One that follows a point of failure will not be nested in its parent."""
        self.parent, self.block = parent, Block()
        self.depth: int = 0 if parent is None else parent.depth + is_nested
        self.builder: OpBuilder = (
            OpBuilder(self.block) if parent is None else parent.builder.inside(self.block)
        )
        # Asking again gives the same value; for a read, until the next write.
        self.views: dict[object, SSAValue] = {}
        self.reads: dict[object, SSAValue] = {}
        self.equal_sizes: dict[Size, SSAValue] = {}
        self._values: dict[Hashable, SSAValue] = {}
        self._held: list[object] = []

    def recall(self, key: Hashable) -> SSAValue | None:
        """The value that this scope or an outer one remembers under a key.

        A tensor from an outer scope would have to go through memory, so it is made again.
        """
        scope: Scope | None = self
        while scope is not None:
            if (value := scope._values.get(key)) is not None:
                return value if scope is self or not isinstance(value.type, TensorType) else None
            scope = scope.parent
        return None

    def remember(self, key: Hashable, value: SSAValue, held: object = None) -> SSAValue:
        """Number a value. `held` is an object whose id is in the key, and so must stay alive."""
        self._values[key] = value
        self._held.append(held)
        return value

    def once(self, key: Hashable, make: Callable[[], SSAValue]) -> SSAValue:
        """What `make` gives, the first time that this very scope is asked for the key."""
        return self._values[key] if key in self._values else self.remember(key, make())

    def equal_to(self, size: Size) -> SSAValue | None:
        """The scalar that a check in this scope or an outer one has found equal to a size."""
        scope = self
        while size not in scope.equal_sizes and scope.parent is not None:
            scope = scope.parent
        return scope.equal_sizes.get(size)

    def around(self, block: Block | None) -> Scope | None:
        """This scope or the outer one that has the block; None if that has ended."""
        scope: Scope | None = self
        while scope is not None and scope.block is not block:
            scope = scope.parent
        return scope

    def home_of(self, value: SSAValue) -> Scope | None:
        owner = value.owner
        return self.around(owner if isinstance(owner, Block) else owner.parent)

    def ops_since(self, last: Operation | None) -> list[Operation]:
        """The ops that have been added to the block after `last`, the newest first."""
        return list(itertools.takewhile(lambda op: op is not last, reversed(self.block.ops)))


@dataclass(eq=False)
class Input:
    """An array or a run-time scalar that each call fetches and passes to the program."""

    source: Source
    sample: Any
    value: SSAValue
    is_written: bool = False
    is_tensor: bool = False
    """If so, `source` and `sample` are those of the Tensor's memory."""

    def guard_writeable(self) -> None:
        """Require that this array can be written, or cannot, as in this call."""
        flags = (
            self.source if isinstance(self.sample, DeviceArray) else Attribute(self.source, "flags")
        )
        flag = Attribute(flags, "writeable")
        current().guards.require(flag if is_writeable(self.sample) else Not(flag))


class Dispatcher(Protocol):
    """Gives functions and operators their meaning on traced values: see `numpy/dispatch.py`."""

    is_following_classes: bool
    """Whether it is inside a call whose results' subclasses it will work out afterwards."""

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


Catcher = Callable[[Any, BaseException | None], None]
"""Makes a point of failure. It takes a term that is true unless there is an error, or None if there
surely is; and the error, or None for one that Python has caught (`runtime/library_calls.py`)."""


class ControlFlow(Protocol):
    """What the layers below `capture/control_flow` need of it, to branch on their own account."""

    stack: Any
    """The traced functions that are running."""
    slicer: Any
    """It knows the loops that have been compiled so far."""
    handled: Any
    """The error whose handler is being traced, or None."""

    def when(
        self,
        condition: Any,
        then: Callable[[], Any],
        otherwise: Callable[[], Any],
        roots: Any = None,
    ) -> Any:
        """What one of the arms gives. They may change the Python state that `roots` lead to."""

    def require(self, condition: SSAValue, error: Exception) -> None:
        """Make the program raise the error, unless the scalar is true."""

    def catcher(self, *kinds: type[BaseException], are_exact: bool = False) -> Catcher | None:
        """How an error of these classes, or of a subclass, gets to its handler, if it has one."""

    def catches_check(
        self, condition: Any, error: type[Exception], message: str, *details: Any
    ) -> bool:
        """If a handler could see this check fail, make a point of failure in its place."""

    def deferring_errors(self, body: Callable[[], Any], roots: list[Any]) -> tuple[Any, Any]:
        """What a body gives, and a function that takes its errors on to the handlers."""

    def key_for(self, site: Hashable) -> Hashable:
        """A name for this arrival at a site, which is the same in each attempt."""

    def note_copy(self, key: Hashable, array: Any, copy: Any) -> None:
        """Check at the end that nothing can tell this copy from a view of the array."""


class Trace(Internal):
    """The state of one attempt at tracing a call, which ends as a tensor-stage module."""

    def __init__(
        self,
        name: str,
        start: Location,
        dispatcher: Dispatcher,
        caller: FrameType | None = None,
        device: str | None = None,
        plan: Plan | None = None,
    ) -> None:
        self.name, self._start, self.caller = name, start, caller
        self.dispatcher = dispatcher
        self.hooks: Hooks | None = None
        self.flow: ControlFlow
        self.host: Any = None
        """A `Host`. Like `flow` and `hooks`, it is set only where Python is traced."""
        self.exits: Any = None
        """The points of failure of the body that is being traced: `control_flow/failures.py`."""
        self._budget = MAX_STEPS
        self.plan, self.notes = plan or Plan(), Notes()
        self.guards, self.shapes, self.placement = Guards(), ShapeEnv(), Placement(device)
        self.scope = self.outermost = Scope()
        self.inputs: list[Input] = []
        self.operations = self.steps = 0
        self.may_raise = False
        self.raised: dict[tuple[type, str], BaseException] = {}
        """The exceptions that checks stand for, by the built-in type and message of each."""
        self.texts: list[Any] = []
        """What each placeholder in a text stands for, by its number."""
        self.open_gradients: list[Callable[[], None]] = []
        """For each call of `grad` that is running, what brings its arguments up to date."""
        self.refusal: TenfoldError | None = None
        """The first one. It is remembered, so that the user's `except` cannot hide it."""

    @contextmanager
    def active(self) -> Iterator[None]:
        # A memoised function runs for real, and its operations on Tensors are traced in turn.
        outer, ACTIVE.trace = ACTIVE.trace, self
        try:
            yield
        finally:
            ACTIVE.trace, self.caller = outer, None

    @property
    def builder(self) -> OpBuilder:
        return self.scope.builder

    @property
    def is_in_flow(self) -> bool:
        """Whether this is the body of a compiled loop or branch."""
        return self.scope is not self.outermost

    @contextmanager
    def within(self, scope: Scope | None) -> Iterator[None]:
        """Add ops to another scope for a while. None is one that has ended."""
        if scope is None:
            self.refuse_escape()
        scope.builder.location = self.builder.location
        outer, self.scope, self.exits = (self.scope, self.exits), scope, None
        try:
            yield
        finally:
            self.scope, self.exits = outer

    @property
    def location(self) -> Location:
        return user_location(self.caller) or self._start

    def locate(self) -> None:
        """Give the ops that follow the user's current line."""
        self.steps += 1
        if self.operations > MAX_OPERATIONS:
            self.refuse_too_large()
        if self.steps > self._budget:
            self.refuse_too_long()
        location = self.location
        self.builder.location = _location(location.file, location.line)

    def prepare_to_raise(self) -> None:
        """Call this before an op that may fail. The writes before it must outlast the error."""
        self.may_raise = True
        for write_back in reversed(self.open_gradients):
            write_back()
        if self.host is not None:
            self.host.checkpoint()

    @contextmanager
    def falling_back(
        self, choice: Callable[[], tuple[Decision, Hashable]], when: When | None = None
    ) -> Iterator[None]:
        """A context for a step that Python could take instead, if tracing it is refused.

        By default that comes before unrolling, unless the step needs a plain value.
        """
        earlier = self.refusal
        try:
            yield
        finally:
            if (refusal := self.refusal) is not None and earlier is None:
                usual = When.SECOND if isinstance(refusal, NeedsConcreteValue) else When.FIRST
                self.plan.fallbacks[refusal].append(Fallback(*choice(), when or usual))

    @contextmanager
    def on_a_budget(self) -> Iterator[None]:
        """A context for a step that is not worth a long trace."""
        if not self.open_gradients:
            self._budget = min(self.steps + MAX_STEPS_IN_LIBRARY, MAX_STEPS)
        try:
            yield
        finally:
            self._budget = MAX_STEPS

    def refuse(
        self, cause: str, way_out: str, kind: type[TraceError] = TraceError, *subject: object
    ) -> NoReturn:
        """Raise an error with the user's line. `subject` is what else its class takes."""
        location = self.location
        quoted = f"\n    {location.text}" if location.text else ""
        error = kind(f"{location}: {cause}. {way_out}{quoted}", *subject)
        self.refusal = self.refusal or error
        raise error

    def retry(self) -> NoReturn:
        """End an attempt that has changed the plan, and cannot go on under the old one."""
        self.refuse("this needs another attempt at tracing", "It gets one.")

    def needs_unrolling(
        self,
        cause: str,
        way_out: str = "Keep it in a variable that the loop or the branch itself assigns.",
    ) -> NoReturn:
        self.refuse(cause, way_out, NeedsUnrolling)

    def refuse_escape(self) -> NoReturn:
        self.needs_unrolling(
            "a value comes out of a compiled loop or branch in a way that tenfold cannot follow"
        )

    def refuse_size(self, error: NotStatic, what: str = "this") -> NoReturn:
        self.refuse(
            f"{what} is not supported where the size of an array is only known when the "
            "function runs",
            "Keep the size fixed, as with a mask or np.where, or move this step out of the "
            "compiled function.",
            NeedsConcreteValue,
            error.size.symbols,
        )

    def refuse_too_large(self) -> NoReturn:
        self._refuse_unrolled(f"the function would have more than {MAX_OPERATIONS:,} operations")

    def refuse_too_long(self) -> NoReturn:
        self._refuse_unrolled(f"tracing would take more than {MAX_STEPS:,} steps")

    def _refuse_unrolled(self, cause: str) -> NoReturn:
        self.refuse(
            f"{cause}. A loop is unrolled if it runs over Python objects, such as a list, or if "
            "its function has no source",
            "Loop over a range or an array, or compile the body and run the loop in Python.",
            TooLarge,
        )

    def place_tensor(self, device: str, name: str) -> None:
        """Note the device of a Tensor. A conflict is remembered, as a refusal is."""
        try:
            self.placement.add(device, name)
        except DeviceError as error:
            self.refusal = self.refusal or error
            raise

    def add_input(self, source: Source, sample: Any, type: ir.Attribute) -> Input:
        if len(self.inputs) == MAX_INPUTS:
            self.refuse(
                f"the function takes more than {MAX_INPUTS:,} arrays and numbers from outside",
                "Stack them into fewer arrays.",
                Futile,
            )
        block = self.outermost.block
        value = block.insert_arg(type, len(block.args))
        value.name_hint = _identifier(source.label)
        self.inputs.append(Input(source, sample, value))
        return self.inputs[-1]

    @property
    def written(self) -> list[int]:
        """The positions of the inputs that the program writes to."""
        return [number for number, input in enumerate(self.inputs) if input.is_written]

    def finish(
        self,
        results: Sequence[SSAValue],
        dtypes: Sequence[np.dtype] = (),
        aliases: Sequence[tuple[Input, Input]] = (),
    ) -> ModuleOp:
        """Make the module. `aliases` are inputs that may overlap, whatever their addresses say."""
        block = self.builder.block
        block.add_op(ReturnOp.create(operands=results))
        types = (block.arg_types, [result.type for result in results])
        function = FuncOp(_identifier(self.name), types, Region(block))
        locations = ((self.inputs.index(a), self.inputs.index(b)) for a, b in aliases)
        hidden = {(min(pair), max(pair)) for pair in locations}
        set_overlaps(function, sorted(self._overlaps() | hidden))
        samples = [input.sample for input in self.inputs]
        set_dtypes(function, [getattr(s, "dtype", np.dtype(type(s))) for s in samples], dtypes)
        Flag.WRITTEN.set(function, self.written)
        Flag.UNALIGNED.set(function, (n for n, s in enumerate(samples) if _is_unaligned(s)))
        return new_module(function)

    def _overlaps(self) -> set[tuple[int, int]]:
        """The pairs of inputs that overlap, of which one is written. No other overlap matters."""
        samples = [input.sample for input in self.inputs]
        return {
            (min(a, b), max(a, b))
            for a in self.written
            for b, other in enumerate(samples)
            if a != b and isinstance(other, Memory) and may_overlap(samples[a], other)
        }


def current() -> Trace:
    """The trace that is running on this thread."""
    if not isinstance(trace := ACTIVE.trace, Trace):
        raise TraceError(
            f"{user_location(None)}: a traced value is used after its function has returned. "
            "Return it from the compiled function instead."
        )
    return trace


def refuse(
    cause: str, way_out: str, kind: type[TraceError] = TraceError, *subject: object
) -> NoReturn:
    current().refuse(cause, way_out, kind, *subject)


def _is_unaligned(sample: Any) -> bool:
    return isinstance(sample, DeviceArray) and sample.span.start % ALIGNED_BYTES != 0


@lru_cache(maxsize=256)
def _location(file: str, line: int) -> FileLineColLoc:
    return FileLineColLoc(StringAttr(printable(file)), IntAttr(line), IntAttr(0))


def _identifier(label: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", label).strip("_")
    return name if name[:1].isalpha() else f"v{name}"
