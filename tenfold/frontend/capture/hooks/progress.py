"""A `tqdm` around an iterable. The loop runs over the iterable itself, and moves the bar along."""

import operator
from collections.abc import Callable, Iterator, Sized
from typing import Any

from tenfold.dialect.sizes import Dim
from tenfold.frontend.capture.control_flow.iterables import (
    INDEXED_ITERABLES,
    IndexedIterable,
    as_indexed,
)
from tenfold.frontend.capture.control_flow.staging import Flow
from tenfold.frontend.capture.host.calls import Options
from tenfold.frontend.capture.host.effects import Effect
from tenfold.frontend.capture.host.predictions import Constant, Object
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.shapes import larger
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.values import Method, as_number

# A loop moves its bar at most about this many times.
_STEPS = 4096

_REPORT = Options(Effect.REPORT, Constant(None), label="tqdm")


def class_of_bar(function: Any) -> type | None:
    """The class of the bar that a function of `tqdm`'s makes, if it makes one."""
    if getattr(function, "__name__", "") in ("trange", "tnrange"):
        function = function.__globals__["tqdm"]
    return function if isinstance(function, type) and hasattr(function, "format_meter") else None


class Progress(Internal):
    """Makes a bar in Python, and stands between it and the loop."""

    def __init__(self, flow: Flow, prepare: Callable[[Any, Use], Any]) -> None:
        self._flow, self._prepare, self._host = flow, prepare, flow.trace.host

    def make(self, function: Any, /, *args: Any, **options: Any) -> Any:
        cls: Any = class_of_bar(function)
        if cls is not function:
            indexed = INDEXED_ITERABLES[range](*args)
            args = (range(*args) if indexed is NotImplemented else indexed,)
        items, rest = args[0] if args else options.pop("iterable", None), args[1:]
        is_wrapper = items is not None and type(items) is not TracedObject
        if is_wrapper and len(rest) < 2 and options.get("total") is None:
            options["total"] = self._length(items)
        given = (None if is_wrapper else items, *rest)
        self._bar = self._host.call(cls, given, options, Options(Effect.OPAQUE, Object(cls)))
        if is_wrapper:
            self._items, self._bar.stand_in = items, self
        return self._bar

    def _length(self, items: Any) -> Any:
        if issubclass(items.__class__, Iterator) or not issubclass(items.__class__, Sized):
            return None
        if (indexed := as_indexed(items)) is not None:
            return as_number(larger(indexed.length, 0))
        return len(self._prepare(items, Use.CONTAINER))

    def as_indexed(self) -> IndexedIterable | None:
        if self._flow.iterators.can_resume(self._items):
            return None
        if (inner := as_indexed(self._items)) is None:
            return None
        length = as_number(inner.length)
        stride = length // _STEPS + 1

        def item(number: Dim) -> Any:
            done = as_number(number)
            is_due = operator.or_(done % stride == 0, done == length - 1)
            self._flow.when(is_due, lambda: self._call(_move, done, length), lambda: None)
            return inner.item(number)

        return IndexedIterable(inner.length, item, inner.lists, inner.has)

    def __iter__(self) -> Iterator[Any]:
        def counted(item: Any) -> Any:
            self._call(_step)
            return item

        return map(counted, self._flow.iterators.iterate(self._items))

    def close(self) -> None:
        self._call(Method("close"))

    def _call(self, function: Any, *args: Any) -> None:
        self._host.call(function, (self._bar, *args), {}, _REPORT)


def _move(bar: Any, done: int, length: int) -> None:
    """The last trip counts as done, since a loop over `enumerate(bar)` never closes the bar."""
    if not bar.disable:
        bar.update(bar.initial + done + (done == length - 1) - bar.n)


def _step(bar: Any) -> None:
    bar.update()
