"""`tenfold.compile`, the entry point.

A call runs the *entry* of the latest trace: generated Python that checks the trace's guards, and
then calls its machine code. If that misses, the other traces are tried, and at last the function
is traced and compiled again (`traces.py`).
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, SupportsIndex, overload

from tenfold.api import autoreload, pickling
from tenfold.api.traces import Entry, Traces, traces_of_copies
from tenfold.frontend.interface import Compiled, PythonCall, Restart, is_disabled
from tenfold.frontend.tracer.context import hooked
from tenfold.jit.devices import backend_to_show, canonical_device
from tenfold.lock import COMPILING, compiling
from tenfold.runtime.arrays.tensor_data import adopted
from tenfold.runtime.guards import MISS

if TYPE_CHECKING:
    from tenfold.jit.lowered import Lowered
    from tenfold.jit.profile import Profile


@overload
def compile(function: Callable[..., Any], /, *, device: str | None = None) -> CompiledFunction: ...
@overload
def compile(*, device: str | None = None) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
def compile(function: Any = None, /, *, device: str | None = None) -> Any:
    """Compile a NumPy function to machine code, on its first call with each kind of argument."""
    device = None if device is None else canonical_device(device)
    if function is None:
        return functools.partial(compile, device=device)
    if type(function) in (staticmethod, classmethod):
        return type(function)(CompiledFunction(function.__func__, device))
    return CompiledFunction(function, device)


class CacheInfo(NamedTuple):
    """The statistics of a function's cache, as `cache_info()` gives them."""

    hits: int
    """Calls that reused a trace."""
    traces: int
    compiles: int
    """Runs of LLVM."""


def _always_miss(args: tuple[Any, ...], kwargs: dict[str, Any], function: Any) -> Any:
    return MISS


class CompiledFunction(Compiled):
    """A function under `tenfold.compile`."""

    # Slots, so that `functools.wraps` does not copy them to another function.
    __slots__ = (
        *("__dict__", "__weakref__", "_compiles", "_device", "_hits"),
        *("_kept", "_latest", "_made_probes", "_traces"),
    )
    has_plain_python: ClassVar[bool] = True
    """Whether the function can also be called as it is, without the compiler."""
    can_be_disabled = True
    """False if it means something only while it is traced, as a gradient does."""

    def __init__(self, function: Callable[..., Any], device: str | None = None) -> None:
        if not callable(function):
            raise TypeError(f"tenfold.compile takes a function, not {type(function).__name__}")
        # The attributes of a callable object are its state, and must not be copied.
        is_function = type(function) is types.FunctionType
        functools.update_wrapper(self, function, updated=("__dict__",) if is_function else ())
        self._start(device, Traces())
        autoreload.register()

    def _start(self, device: str | None, kept: Traces) -> None:
        self._device, self._kept = device, kept
        self._latest: Entry = _always_miss
        self._made_probes: pickling.Probes | None = None
        self._hits = self._traces = self._compiles = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        entry = self._latest  # read once, since another thread may replace it
        try:
            result = entry(args, kwargs, self.__wrapped__)
            if result is MISS:
                return self._call_another(entry, args, kwargs)
            self._hits += 1
            return result
        except Restart as restart:
            learnt = restart.feedback, restart.journal
        return self._restart(args, kwargs, *learnt)

    def _restart(self, args: tuple[Any, ...], kwargs: dict[str, Any], *learnt: Any) -> Any:
        """Trace and run a call again, until its host calls give what the trace predicts."""
        while True:
            try:
                with compiling():
                    entry = self._compile(args, kwargs, *learnt)
                return entry(args, kwargs, self.__wrapped__)
            except Restart as restart:
                learnt = restart.feedback, restart.journal

    def _call_another(self, missed: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Try the other traces, and then make a new one."""
        function, tried = self.__wrapped__, [missed]
        while True:
            for trace in self._kept.candidates(args, kwargs):
                if (entry := trace.entry) not in tried:
                    if (result := entry(args, kwargs, function)) is not MISS:
                        self._latest, self._hits = entry, self._hits + 1
                        return result
                    tried.append(entry)
            if self.has_plain_python and self.can_be_disabled and is_disabled():
                return function(*map(adopted, args), **{k: adopted(v) for k, v in kwargs.items()})
            with compiling():
                # Another thread may have compiled this signature while this one waited.
                if all(trace.entry in tried for trace in self._kept.candidates(args, kwargs)):
                    entry = self._compile(args, kwargs)
                    break
        return entry(args, kwargs, function)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any], *learnt: Any) -> Entry:
        from tenfold.frontend.capture.watchdog import is_called_by_trace  # it loads the compiler

        if self.has_plain_python and is_called_by_trace():  # through a library's function
            return lambda args, kwargs, function: hooked(function)(*args, **kwargs)
        kept, compiles_before = self._kept, self._kept.compiles
        self._traces += 1
        try:
            call = PythonCall(self.__wrapped__, args, kwargs, self._device, *learnt)
            self._latest, first_call = kept.compile(call, is_users=self.has_plain_python)
        finally:
            self._compiles += kept.compiles - compiles_before
        return first_call

    def lower(
        self, /, *args: Any, target: str | None = None, arch: str | None = None, **kwargs: Any
    ) -> Lowered:
        """Trace the function for these arguments, without running it, to look at its IR."""
        device = None if target else self._device  # any Tensor can stand for a target's own
        call = PythonCall(self.__wrapped__, args, kwargs, device)
        with compiling():  # around the imports too, which a fork would leave half done
            from tenfold.frontend.capture.syntax.sources import excerpts_of
            from tenfold.jit.lowered import Lowered

            traced = self._kept.rehearsed(call)
            if traced.error is not None:
                raise traced.described_error()
            backend = backend_to_show(target or traced.device, arch)
            source = excerpts_of(traced.trace.guards.functions)
            return Lowered(traced.without_tags(), backend, source, traced.trace.name)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Call the function once, and give the time of each source line, with the `result`."""
        with compiling():
            from tenfold.api.profile import ProfiledTraces

            traces = ProfiledTraces(self._kept, self.__wrapped__)
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._start(self._device, traces)
        return traces.profile(lambda: twin(*args, **kwargs))

    def cache_info(self) -> CacheInfo:
        return CacheInfo(self._hits, self._traces, self._compiles)

    # Passing for a plain function: as a method, in a pickle, and to reloaders

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return pickling.reduced(self, int(protocol))

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.__reduce_ex__(0)

    def __setstate__(self, state: Any) -> None:
        if not hasattr(self, "_kept"):  # or else it was found by its name
            while callable(state):  # a probe gives the parts, which give themselves
                state = state()
            device, attributes = state
            vars(self).update(attributes)
            self._start(device, traces_of_copies(pickling.cache_identity(self.__wrapped__), device))

    @property
    def _probes(self) -> pickling.Probes:
        if self._made_probes is None:
            with COMPILING:  # they are known by identity, so two threads must not both make them
                self._made_probes = self._made_probes or pickling.probes_of(self)
        return self._made_probes

    @property
    def __code__(self) -> types.CodeType:
        """The code, by which `joblib.Memory` knows it in another process, and sees edits."""
        if type(self.__wrapped__) is not types.FunctionType:  # its code would not tell all
            raise AttributeError("only a compiled plain function has a __code__")
        return self.__wrapped__.__code__

    @__code__.setter
    def __code__(self, code: types.CodeType) -> None:
        """Reloaders assign to this."""
        self.__wrapped__.__code__ = code

    def __repr__(self) -> str:
        return f"tenfold.compile({self.__wrapped__!r})"
