"""The `compile` decorator, and the cache of traces behind each compiled function."""

from __future__ import annotations

import functools
import os
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, SupportsIndex, overload

import numpy as np

from tenfold.api import autoreload, pickling
from tenfold.errors import TraceError
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.jit.devices import backend_for, backend_to_show, canonical_device
from tenfold.lock import COMPILING, compiling
from tenfold.runtime.guards import MISS

if TYPE_CHECKING:
    from tenfold.api.explain import Log, Record
    from tenfold.frontend.capture.trace_call import TracedCall
    from tenfold.jit.compiler import CodeCache
    from tenfold.jit.lowered import Lowered

# The traces that a function keeps, in all and for one set of shapes. Its machine code stays.
MAX_SIGNATURES = 1024
MAX_TRACES_PER_SIGNATURE = 32
# The arrays that its traces may hold, apart from the latest few, among which calls may alternate.
MAX_CONSTANT_BYTES = 128 << 20
MIN_TRACES = 4
# The functions whose unpickled copies share traces, which are kept while no copy exists.
MAX_UNPICKLED = 64

# Takes the arguments, the keyword arguments and the plain function.
Entry = Callable[[tuple[Any, ...], dict[str, Any], Any], Any]


class CacheInfo(NamedTuple):
    hits: int
    """Calls that reused a trace."""
    traces: int
    compiles: int
    """Runs of LLVM."""


def _always_miss(args: tuple[Any, ...], kwargs: dict[str, Any], function: Any) -> Any:
    return MISS


def _signature(value: Any, with_ints: bool, depth: int = 3) -> Any:
    """A cheap key that narrows down the traces to try. Their own guards decide."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return value.shape, value.strides, value.dtype.num
    if kind in (bool, str) or (kind is int and with_ints):
        return value
    if depth and kind in (tuple, list, dict) and len(value) <= 16:
        items = value.values() if kind is dict else value
        return tuple(_signature(item, with_ints, depth - 1) for item in items)
    if kind is not float and hasattr(kind, "__dlpack__"):  # a Tensor, or another library's array
        return _tensor_signature(value)
    return kind


def _key(args: tuple[Any, ...], kwargs: dict[str, Any], *, with_ints: bool) -> Hashable:
    return tuple([_signature(value, with_ints) for value in (*args, *kwargs.values())])


def _tensor_signature(tensor: Any) -> Any:
    parts = (getattr(tensor, name, None) for name in ("shape", "strides", "dtype", "device"))
    return tuple(part if isinstance(part, Hashable) else None for part in parts)


def is_disabled() -> bool:
    return os.environ.get("TENFOLD_DISABLE", "").lower() not in ("", "0", "false", "no")


class _Traces:
    """Their guards cover the function too, so any copy of it may use them."""

    def __init__(self) -> None:
        self.code_by_device: dict[str, CodeCache] = {}
        self.history = SpecializationPolicy()
        self.log: Log | None = None
        self._by_key: OrderedDict[Hashable, dict[Entry, Record]] = OrderedDict()

    def candidates(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Entry]:
        yield from self._by_key.get(_key(args, kwargs, with_ints=True), ())
        yield from self._by_key.get(_key(args, kwargs, with_ints=False), ())

    def records(self) -> Iterator[Record]:
        """The latest comes first."""
        for traces in reversed(self._by_key.values()):
            yield from traces.values()

    def add(
        self, entry: Entry, record: Record, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Record]:
        """Gives those that had to make room."""
        evicted = []
        # A trace that asks for the value of a changing int is still found by that value.
        kinds = (True, False) if self.history.changing_ints else (True,)
        for key in {_key(args, kwargs, with_ints=with_ints) for with_ints in kinds}:
            traces = {entry: record, **self._by_key.pop(key, {})}  # other threads read the old one
            if len(traces) > MAX_TRACES_PER_SIGNATURE:
                evicted.append(traces.popitem()[1])
            self._by_key[key] = traces
        while len(self._by_key) > MAX_SIGNATURES:
            evicted += self._by_key.popitem(last=False)[1].values()
        return evicted + (self._drop_constants() if record.constants else [])

    def _drop_constants(self) -> list[Record]:
        """Evict the older traces whose arrays go over the limit."""
        dropped, held, total = [], set[int](), 0
        for age, record in enumerate(dict.fromkeys(self.records())):
            more = sum(size for array, size in record.constants.items() if array not in held)
            if more and age >= MIN_TRACES and total + more > MAX_CONSTANT_BYTES:
                dropped.append(record)
            else:
                held.update(record.constants)
                total += more
        for key, traces in list(self._by_key.items()) if dropped else ():
            self._by_key[key] = {e: record for e, record in traces.items() if record not in dropped}
        return dropped


@functools.lru_cache(maxsize=MAX_UNPICKLED)
def _traces_of_copies(lineage: Hashable, device: str | None) -> _Traces:
    """A worker may unpickle a function for every task, and should trace it only once."""
    return _Traces()


class CompiledFunction:
    """A function under `tenfold.compile`."""

    # Slots, so that `functools.wraps` does not copy them to another function.
    __slots__ = (
        *("__dict__", "__weakref__", "_compiles", "_device", "_hits"),
        *("_kept", "_latest", "_made_namesakes", "_traces"),
    )
    __wrapped__: Callable[..., Any]
    has_plain_python: ClassVar[bool] = True
    """Whether the function can also be called as it is, without the compiler."""
    can_be_disabled = True
    """Not if it means something only while it is traced, as a gradient does."""

    def __init__(self, function: Callable[..., Any], device: str | None = None) -> None:
        if not callable(function):
            raise TypeError(f"tenfold.compile takes a function, not {type(function).__name__}")
        # The attributes of a callable object are its state, and must not be copied.
        is_function = type(function) is types.FunctionType
        functools.update_wrapper(self, function, updated=("__dict__",) if is_function else ())
        self._start(device, _Traces())
        autoreload.register()

    def _start(self, device: str | None, kept: _Traces) -> None:
        self._device, self._kept = device, kept
        self._latest: Entry = _always_miss
        self._made_namesakes: pickling.Namesakes | None = None
        self._hits = self._traces = self._compiles = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        entry = self._latest  # read once, since another thread may replace it
        result = entry(args, kwargs, self.__wrapped__)
        if result is MISS:
            return self._call_another(entry, args, kwargs)
        self._hits += 1
        return result

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return pickling.reduced(self, int(protocol))

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.__reduce_ex__(0)

    def __setstate__(self, state: Any) -> None:
        if type(state) is dict:  # as tenfold 0.1 pickled it
            vars(self).update(state)
        elif not hasattr(self, "_kept"):  # or else it was found by its name
            while callable(state):  # a namesake gives the parts, which give themselves
                state = state()
            device, attributes = state
            vars(self).update(attributes)
            self._start(device, _traces_of_copies(pickling.lineage(self.__wrapped__), device))

    @property
    def _namesakes(self) -> pickling.Namesakes:
        if self._made_namesakes is None:
            with COMPILING:  # they are known by identity, so two threads must not both make them
                self._made_namesakes = self._made_namesakes or pickling.namesakes_of(self)
        return self._made_namesakes

    @property
    def __code__(self) -> types.CodeType:
        """By this `joblib.Memory` recognises a function in another process, and sees edits."""
        if type(self.__wrapped__) is not types.FunctionType:  # its code would not tell all
            raise AttributeError("only a compiled plain function has a __code__")
        return self.__wrapped__.__code__

    @__code__.setter
    def __code__(self, code: types.CodeType) -> None:
        """Reloaders assign to this."""
        self.__wrapped__.__code__ = code

    def __repr__(self) -> str:
        return f"tenfold.compile({self.__wrapped__!r})"

    def cache_info(self) -> CacheInfo:
        return CacheInfo(self._hits, self._traces, self._compiles)

    def lower(
        self, /, *args: Any, target: str | None = None, arch: str | None = None, **kwargs: Any
    ) -> Lowered:
        """Trace the function for these arguments, without running it, to look at its IR."""
        device = None if target else self._device  # any Tensor can stand for a target's own
        with compiling():  # around the imports too, which a fork would leave half done
            from tenfold.frontend.capture.syntax.sources import excerpts_of
            from tenfold.jit.lowered import Lowered

            traced, _ = self._trace(args, kwargs, self._kept.history.copy(), device)
            if traced.error is not None:
                raise traced.described_error()
            backend = backend_to_show(target or traced.device, arch)
            source = excerpts_of(traced.trace.guards.functions)
            return Lowered(traced.without_tags(), backend, source, traced.trace.name)

    def _call_another(self, missed: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, tried = self.__wrapped__, [missed]
        while True:
            for entry in self._kept.candidates(args, kwargs):
                if entry not in tried:
                    if (result := entry(args, kwargs, function)) is not MISS:
                        self._latest, self._hits = entry, self._hits + 1
                        return result
                    tried.append(entry)
            if self.has_plain_python and self.can_be_disabled and is_disabled():
                return self._call_plain_python(args, kwargs)
            with compiling():
                # Another thread may have compiled this signature while this one waited.
                if all(entry in tried for entry in self._kept.candidates(args, kwargs)):
                    entry = self._compile(args, kwargs)
                    break
        return entry(args, kwargs, function)

    def _trace(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        history: SpecializationPolicy,
        device: str | None,
    ) -> tuple[TracedCall, SpecializationPolicy]:
        """Numbers stay constants for good, if the function fails only when they are not."""
        from tenfold.frontend.capture.inputs.signals import raise_if_from_signal
        from tenfold.frontend.capture.trace_call import trace_call

        try:
            traced = trace_call(self.__wrapped__, args, kwargs, history, device)
            raise_if_from_signal(traced.error)
            if traced.error is None or not history.has_dynamic_scalars:
                return traced, history
        except (TraceError, RecursionError):
            if not history.has_dynamic_scalars:
                raise
        cautious = history.cautious()
        traced = trace_call(self.__wrapped__, args, kwargs, cautious, device)
        return traced, cautious if traced.error is None else history

    def _call_plain_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from tenfold.api.tensor.tensor import adopted  # it is built on this class

        named = {name: adopted(value) for name, value in kwargs.items()}
        return self.__wrapped__(*map(adopted, args), **named)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry:
        # Imported here, because xDSL and LLVM take most of a second to load.
        from tenfold.api.explain import Log, Record
        from tenfold.frontend.capture.hooks.calls import active_callee
        from tenfold.frontend.capture.inputs.watchdog import is_interrupted
        from tenfold.frontend.tracer.trace import current, is_tracing
        from tenfold.jit.compiler import CodeCache

        if self.has_plain_python and is_tracing() and not is_interrupted(current()):
            # It is called back by a library function.
            return lambda args, kwargs, function: active_callee(function)(*args, **kwargs)
        self._traces += 1
        kept = self._kept
        traced, kept.history = self._trace(args, kwargs, kept.history, self._device)
        if (code := kept.code_by_device.get(traced.device)) is None:
            code = kept.code_by_device[traced.device] = CodeCache(backend_for(traced.device))
        log = kept.log = kept.log or Log(self.__wrapped__, is_users=self.has_plain_python)
        record, compiles_before = Record(traced), code.compiles
        try:
            if traced.error is not None:
                log.report(record, kept.records(), ran_llvm=False)
                raise traced.run_until_error(code, args, kwargs)
            traced.trace.guards.pass_in(self.__wrapped__)
            self._latest = entry = traced.compile(code)
        finally:
            self._compiles += code.compiles - compiles_before
        log.report(record, kept.records(), ran_llvm=code.compiles > compiles_before)
        log.note_evicted(kept.add(entry, record, args, kwargs))
        return functools.partial(_first_call, entry, traced)


def _compiled(function: Any, device: str | None) -> Any:
    if type(function) in (staticmethod, classmethod):
        return type(function)(CompiledFunction(function.__func__, device))
    return CompiledFunction(function, device)


def _first_call(
    entry: Entry, traced: TracedCall, args: tuple[Any, ...], kwargs: dict[str, Any], function: Any
) -> Any:
    if (result := entry(args, kwargs, function)) is MISS:
        traced.trace.refuse(
            "a value that the function reads from outside changes each time that it is read",
            "Read it outside the compiled function, and pass it in as an argument.",
        )
    return result


@overload
def compile(function: Callable[..., Any], /, *, device: str | None = None) -> CompiledFunction: ...
@overload
def compile(*, device: str | None = None) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
def compile(function: Callable[..., Any] | None = None, /, *, device: str | None = None) -> Any:
    """Compile a NumPy function to machine code, on its first call with each kind of argument."""
    decorate = functools.partial(
        _compiled, device=None if device is None else canonical_device(device)
    )
    return decorate if function is None else decorate(function)
