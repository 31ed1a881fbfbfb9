"""One run of a function on traced arrays: the IR so far, its inputs, and what it assumed."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Region, SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.module import new_module, set_overlaps
from tenfold.dialect.sizes import NotStatic
from tenfold.dialect.syntax import printable
from tenfold.errors import DeviceError, TenfoldError, TraceError
from tenfold.frontend.tracer.locations import Location, user_location
from tenfold.frontend.tracer.placement import Placement
from tenfold.frontend.tracer.scope import Scope
from tenfold.limits import MAX_INPUTS, MAX_OPERATIONS, MAX_STEPS
from tenfold.runtime.arrays.memory import Memory, may_overlap
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.guards import Guards, Source

if TYPE_CHECKING:
    from tenfold.frontend.capture.subclasses import Subclasses

_ACTIVE = threading.local()


class TooLarge(TraceError):
    """With its loops unrolled."""


class WrongType(TraceError, TypeError):
    """For a type that NumPy or Python most likely refuses too."""


class TooDeep(TraceError, RecursionError):
    """Tracing takes several of Python's frames for each of the function's own."""


@dataclass(eq=False)
class Input:
    """An array or a run-time scalar that each call fetches and passes to the program."""

    source: Source
    sample: Any
    value: SSAValue
    is_written: bool = False
    is_tensor: bool = False
    """If so, `source` and `sample` are those of the Tensor's memory."""

    @property
    def writeable_flag(self) -> str:
        """How the guards ask whether this array can be written."""
        flags = "" if isinstance(self.sample, DeviceArray) else ".flags"
        return f"{self.source.variable}{flags}.writeable"


class Trace:
    def __init__(
        self, name: str, start: Location, caller: FrameType | None, device: str | None = None
    ) -> None:
        self.name, self._start, self.caller = name, start, caller
        self.guards = Guards()
        self.placement = Placement(device)
        self.scope = self.outermost = Scope()
        self.inputs: list[Input] = []
        self.operations = self.steps = 0
        # For `bounds.py`: integers as polynomials, and the bounds of their symbols.
        self.sizes: dict[SSAValue, Any] = {}
        self.bounds: dict[SSAValue, tuple[list[Any], list[Any]]] = {}
        self.ranges: dict[SSAValue, tuple[int, int]] = {}
        self.greatest: dict[tuple[Any, int], int] = {}
        self.consulted: set[SSAValue] = set()
        """The symbols on whose bounds those answers rest."""
        self.may_raise = False
        self.raised: dict[tuple[type, str], BaseException] = {}
        """The exceptions that checks stand for, by the built-in type and message of each."""
        self.shown: list[SSAValue] = []
        """Run-time numbers that were made into text, which only reports and errors may use."""
        self.texts: list[Any] = []
        """What each placeholder of `texts.py` stands for, by its number."""
        self.frozen: list[tuple[Any, Any]] = []
        self.resized: object = None
        """The container for whose new length a loop or a branch was refused."""
        self.blames_all_loops = False
        self.wanted: Sequence[SSAValue] | None = None
        """The run-time values that a refusal would have needed while tracing."""
        # For each call of `grad` that is running, what brings its arguments up to date.
        self.open_gradients: list[Callable[[], None]] = []
        self.replaced: dict[str, str] = {}
        """The members of ndarray that an input's class defines anew, and why each is refused."""
        self.subclasses: Subclasses | None = None
        """Only where the hooks bring in the inputs."""
        self.asks_for_class = False
        """Whether a refusal is for an array that may have one of several."""
        self.refusal: TenfoldError | None = None
        self.is_hopeless = False
        """Whether another pass could only end in the same refusal."""

    @contextmanager
    def active(self) -> Iterator[None]:
        # A memoised function runs for real, and its operations on Tensors are traced in turn.
        outer, _ACTIVE.trace = getattr(_ACTIVE, "trace", None), self
        try:
            yield
        finally:
            _ACTIVE.trace, self.caller = outer, None

    @property
    def cursor(self) -> Cursor:
        return self.scope.cursor

    @property
    def is_in_flow(self) -> bool:
        """Whether this is the body of a compiled loop or branch."""
        return self.scope is not self.outermost

    @contextmanager
    def within(self, scope: Scope | None) -> Iterator[None]:
        """Add ops to another scope for a while. None is one that has ended."""
        if scope is None:
            self.refuse_leak()
        scope.cursor.location = self.cursor.location
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    @property
    def location(self) -> Location:
        return user_location(self.caller) or self._start

    def locate(self) -> None:
        """Give the ops that follow the user's current line."""
        self.steps += 1
        if self.operations > MAX_OPERATIONS:
            self.refuse_too_large()
        if self.steps > MAX_STEPS:
            self.refuse_too_long()
        location = self.location
        self.cursor.location = _location(location.file, location.line)

    def refuse(self, cause: str, way_out: str, kind: type[TraceError] = TraceError) -> NoReturn:
        """Raise a TraceError. It is remembered, so that catching it cannot hide it."""
        location = self.location
        quoted = f"\n    {location.text}" if location.text else ""
        error = kind(f"{location}: {cause}. {way_out}{quoted}")
        self.refusal = self.refusal or error
        raise error

    def needs_unrolling(
        self,
        cause: str,
        way_out: str = "Keep it in a variable that the loop or the branch itself assigns.",
    ) -> NoReturn:
        self.blames_all_loops = True
        self.refuse(cause, way_out)

    def refuse_leak(self) -> NoReturn:
        self.needs_unrolling(
            "a value comes out of a compiled loop or branch in a way that tenfold cannot follow"
        )

    def refuse_size(self, error: NotStatic, what: str = "this") -> NoReturn:
        self.wanted = error.size.symbols
        self.refuse(
            f"{what} is not supported where the size of an array is only known when the "
            "function runs",
            "Keep the size fixed, as with a mask or np.where, or move this step out of the "
            "compiled function.",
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
        """A conflict of devices is remembered, as a refusal is."""
        try:
            self.placement.add(device, name)
        except DeviceError as error:
            self.refusal = self.refusal or error
            raise

    def add_input(self, source: Source, sample: Any, type: Attribute) -> Input:
        if len(self.inputs) == MAX_INPUTS:
            self.is_hopeless = True
            self.refuse(
                f"the function takes more than {MAX_INPUTS:,} arrays and numbers from outside",
                "Stack them into fewer arrays.",
            )
        block = self.outermost.block
        value = block.insert_arg(type, len(block.args))
        value.name_hint = _identifier(source.label)
        self.inputs.append(Input(source, sample, value))
        return self.inputs[-1]

    @property
    def written(self) -> list[int]:
        return [number for number, input in enumerate(self.inputs) if input.is_written]

    def finish(
        self, results: Sequence[SSAValue], aliases: Sequence[tuple[Input, Input]] = ()
    ) -> ModuleOp:
        """`aliases` may overlap, whatever their addresses say."""
        block = self.cursor.block
        block.add_op(ReturnOp.create(operands=results))
        types = (block.arg_types, [result.type for result in results])
        function = FuncOp(_identifier(self.name), types, Region(block))
        locations = ((self.inputs.index(a), self.inputs.index(b)) for a, b in aliases)
        hidden = {(min(pair), max(pair)) for pair in locations}
        set_overlaps(function, sorted(self._overlaps() | hidden))
        return new_module(function)

    def _overlaps(self) -> set[tuple[int, int]]:
        """Overlap only matters, and is only checked on later calls, where something is written."""
        samples = [input.sample for input in self.inputs]
        return {
            (min(a, b), max(a, b))
            for a in self.written
            for b, other in enumerate(samples)
            if a != b and isinstance(other, Memory) and may_overlap(samples[a], other)
        }


def is_tracing() -> bool:
    return getattr(_ACTIVE, "trace", None) is not None


def current() -> Trace:
    trace: Trace | None = getattr(_ACTIVE, "trace", None)
    if trace is None:
        raise TraceError(
            f"{user_location(None)}: a traced value is used after its function has returned. "
            "Return it from the compiled function instead."
        )
    return trace


def refuse(cause: str, way_out: str) -> NoReturn:
    current().refuse(cause, way_out)


@lru_cache(maxsize=256)
def _location(file: str, line: int) -> FileLineColLoc:
    return FileLineColLoc(StringAttr(printable(file)), IntAttr(line), IntAttr(0))


def _identifier(label: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", label).strip("_")
    return name if name[:1].isalpha() else f"v{name}"
