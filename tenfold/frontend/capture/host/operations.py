"""`Host`, the face of this package: operations on run-time objects, and fallbacks."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Hashable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import i64

from tenfold.errors import TenfoldError, TraceError
from tenfold.frontend.capture.control_flow.raising import is_users
from tenfold.frontend.capture.host import draws, effects
from tenfold.frontend.capture.host.boxing import Boxing
from tenfold.frontend.capture.host.calls import PLAIN, HostCalls, Options
from tenfold.frontend.capture.host.effects import Effect
from tenfold.frontend.capture.host.predictions import Constant, Number, Object
from tenfold.frontend.capture.host.sites import ForRestart, Site
from tenfold.frontend.capture.host.snapshots import CONTAINERS, GENERATORS
from tenfold.frontend.capture.inputs.kinds import class_member
from tenfold.frontend.capture.inputs.places import DELETED, Target, peek, write
from tenfold.frontend.tracer.ir.terms import Term
from tenfold.frontend.tracer.objects import BoundMethod, Reach, TracedObject
from tenfold.frontend.tracer.plan import Decision, Fallback, Trap, When
from tenfold.frontend.tracer.values import Method, Property, TracedBool, name_of
from tenfold.pytree import leaves_of
from tenfold.runtime.library_calls import take_error

# What Python calls from C, and takes only a plain answer from.
_SLOTS = (bool, int, complex, hash, operator.index)
# These are predicted as constants at first, so that arrays which are made from them are static.
_SIZES = ("shape", "ndim", "size", "dtype", "format", "itemsize")
_GIVE = {
    len: Number(int),
    bool: Number(bool),
    operator.contains: Number(bool),
    operator.is_: Number(bool),
    float: Number(float),
}
_GIVE_NONE = (operator.setitem, operator.delitem, setattr, delattr)
_METHODS_GIVING_NONE = ("append", "appendleft", "extend", "insert", "add", "update", "clear")


class Cursor:
    """An iterator whose step is apart from its item, as a compiled loop needs it."""

    __slots__ = ("_iterator", "item")

    def __init__(self, iterable: Iterable[Any]) -> None:
        self._iterator = iter(iterable)

    def advance(self) -> bool:
        for self.item in self._iterator:  # noqa: B020
            return True
        return False


class Host(HostCalls):
    """All that one attempt leaves to Python."""

    _library: Hashable = None
    """The call into SciPy that is being traced."""

    def call(
        self, function: Any, args: Any, kwargs: dict[str, Any], options: Options = PLAIN
    ) -> Any:
        if options.effect is not Effect.REPORT:
            self.leave_library()
        with self.sites.drawing() if draws.is_draw(function, args, kwargs) else nullcontext():
            return super().call(function, args, kwargs, options)

    def checkpoint(self) -> None:
        self.checkpoints.take()

    def assume_checkpoint(self) -> None:
        self.checkpoints.assume_taken()

    def _new_site(self, *, is_kept: bool) -> tuple[Site, Boxing]:
        """For a step that is no call. What Python keeps is boxed as a result would be."""
        site = Site(self._trace.location)
        return site, Boxing(self._trace, self._inputs, site, as_tensors=is_kept, is_kept=is_kept)

    # Falling back

    def compiled_or_called(
        self, function: Any, args: Any, kwargs: Any, trace_it: Callable[[], Any]
    ) -> Any:
        """What `trace_it` gives. If that refuses, the next attempt leaves the call to Python."""
        trace = self._trace

        def key() -> Hashable:
            return trace.flow.stack.call_path(name_of(function))

        if (on_host := trace.plan[Decision.CALL_ON_HOST]) and on_host.get(key()):
            return self._call_in_place_of(key(), function, args, kwargs)
        with trace.falling_back(lambda: (Decision.CALL_ON_HOST, key())):
            return trace_it()

    def library(
        self, function: Any, traced: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Call a Python function of SciPy's. It is compiled whole, or not at all."""
        trace = self._trace
        if self._library is not None:
            return traced(*args, **kwargs)
        key = trace.flow.stack.call_path(name_of(function))
        is_constructor = isinstance(function, type) and not trace.open_gradients
        if is_constructor or key in trace.plan[Decision.CALL_ON_HOST]:
            return self.call(function, args, kwargs)
        self._library, when = key, When.SECOND if trace.open_gradients else When.FIRST
        self._depth += 1
        try:
            with (
                trace.falling_back(lambda: (Decision.CALL_ON_HOST, key), when),
                trace.on_a_budget(),
            ):
                return traced(*args, **kwargs)
        except TenfoldError:
            raise
        except Exception:  # if the error is a true one, Python will raise it too
            self.leave_library()
            raise
        finally:
            self._library = None
            self._depth -= 1

    def helper(
        self, function: Any, traced: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Call a function of another installed package. Python runs it if all else has failed.

        That choice is gone once the program has run an effect of it, and each trap in it costs a
        trace. So one that has either, and no loop, goes to Python at once: it is most likely a
        check of arguments.
        """
        trace = self._trace
        if trace.open_gradients:
            return traced(*args, **kwargs)
        key, plan = trace.flow.stack.call_path(name_of(function)), trace.plan
        if plan[Decision.CALL_ON_HOST].get(key):
            return self._call_in_place_of(key, function, args, kwargs, Options(Effect.OPAQUE))
        calls, loops, refusal = self._opaque_calls, len(trace.flow.slicer.loops), trace.refusal
        was_probing, is_futile = self._probed_in is not None, False
        self._depth += 1
        try:
            return traced(*args, **kwargs)
        except Trap:
            is_futile = not was_probing
            raise
        except Exception as error:  # or it has met a traced value where it wanted a real one
            if refusal is None:
                fallback = Fallback(Decision.CALL_ON_HOST, key, When.LAST)
                plan.fallbacks[trace.refusal or error].append(fallback)
            raise
        finally:
            self._depth -= 1
            is_futile |= self._opaque_calls > calls
            has_loops = len(trace.flow.slicer.loops) > loops
            if is_futile and not has_loops and plan.take(Decision.CALL_ON_HOST, [key]):
                trace.retry()

    def _call_in_place_of(self, key: Hashable, *call: Any) -> Any:
        try:
            return self.call(*call)
        except TraceError:  # so that the other remedies for the first refusal get their turn
            if not self._trace.plan.has_changed:
                self._trace.plan.withdraw(Decision.CALL_ON_HOST, [key])
            raise

    def leave_library(self) -> None:
        """If SciPy is being traced, end the attempt, and let the next one call it in Python."""
        if self._library is not None:
            self._trace.plan.take(Decision.CALL_ON_HOST, [self._library])
            self._trace.retry()

    # State that opaque calls change

    def load(self, target: Target, missing: Exception | None) -> Any:
        """What a volatile place holds. If it may be missing, the error for that is given."""
        place = self._place(target)
        if missing is not None:
            test = f"(lambda: {self._constant(peek)}({place}) is not {self._constant(DELETED)})"
            options = Options(label="hasattr", callee=test, is_exact=True, is_required=True)
            if not self.call(None, (), {}, options):
                raise missing
        callee = f"(lambda: {self._constant(peek)}({place}))"
        options = Options(label=target.label, callee=callee, traps=True, gives_state=True)
        return self.call(None, (), {}, options)

    def store(self, target: Target, value: Any) -> None:
        """Store into a volatile place at once."""
        place, (site, boxing) = self._place(target), self._new_site(is_kept=True)
        self.trap_if_probing()
        line = f"{self._constant(write)}({place}, {boxing.name(value)})"
        site.lines += [ForRestart(f"run.save_place({place})"), line]
        self._hand_over(copy for copy, _ in boxing.copies)
        self.sites.emit(site, f"a store to {target.label}")

    def _place(self, target: Target) -> str:
        if self._trace.open_gradients:
            self._trace.refuse(
                f"`{target.label}` is changed by Python while a gradient is being taken",
                "Pass its value to the differentiated function as an argument.",
            )
        return target.place(self._constant)

    # Run-time objects

    def copy_of(self, container: Any) -> Any:
        """A run-time object with the items of a new container."""
        site, boxing = self._new_site(is_kept=True)
        value, name = boxing.name(container), self.sites.variable(site)
        site.lines.append(f"{name} = {value}")
        self._hand_over(copy for copy, _ in boxing.copies if copy is not container)
        self._follow_gradients(boxing, makes_objects=True)
        self.sites.emit(site, type(container).__name__)
        reach = max(map(self._reach_of, leaves_of(container)), default=Reach.OWN)
        return TracedObject(name, type(container), reach)

    def operate(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Apply any function, method or operator that has a run-time object among its operands."""
        if any(function is slot for slot in _SLOTS) or (
            isinstance(function, Method) and function.name == "__float__"
        ):
            _ = args[0].known_class
            return function(self.call(function, args, kwargs))  # which needs its value
        if (drawn := draws.trace_method(function, args, kwargs)) is not NotImplemented:
            return drawn
        return self.call(function, args, kwargs, Options(result=self._sure_result(function, args)))

    def _sure_result(self, function: Any, args: tuple[Any, ...]) -> Any:
        if not args or type(args[0]) is not TracedObject or args[0].cls is None:
            return None
        is_mutator = isinstance(function, Method) and function.name in _METHODS_GIVING_NONE
        if (
            is_mutator
            and effects.is_instance(args[0], CONTAINERS)
            and args[0].cls.__module__ in ("builtins", "collections")
        ):
            return Constant(None)
        if any(function is other for other in _GIVE_NONE):
            return Constant(None)
        return next((result for other, result in _GIVE.items() if other is function), None)

    def text(self, function: Callable[..., str], value: TracedObject, *options: Any) -> Any:
        return self.call(
            function,
            (value, *options),
            {},
            Options(Effect.REPORT if value.cls is None else Effect.PURE, Object(str)),
        )

    def is_callable(self, value: Any) -> bool:
        return (
            class_member(value.known_class, "__call__") is not None
            if type(value) is TracedObject
            else callable(value)
        )

    def truth(self, value: TracedObject) -> Any:
        return self.call(
            bool, (value,), {}, Options(result=Number(bool) if value.known_class else None)
        )

    def length(self, value: TracedObject) -> Any:
        """`len`. That of an array is taken to stay, and that of a container to change."""
        is_container = issubclass(value.known_class, CONTAINERS)
        options = Options(result=Number(int)) if is_container else Options(is_exact=True)
        return self.call(len, (value,), {}, options)

    def items(self, value: TracedObject) -> tuple[Any, ...]:
        """Its items, for Python to unpack. Their number joins the signature."""
        _ = value.known_class
        items = self.call(tuple, (value,), {}, Options(is_required=True))
        if type(items) is not tuple:
            self._trace.refuse(
                f"this steps through a long {value.description} while compiling",
                "Use a `for` statement, or make an array of it.",
            )
        return items

    def steps(self, value: TracedObject) -> tuple[Callable[[], Any], Callable[[], Any]]:
        """For a loop over it: a function that looks for another item, and one that gives it."""
        _ = value.known_class
        cursor = self.call(Cursor, (value,), {}, Options(result=Object(Cursor), label="iter"))
        cursor.reach = value.reach
        advancing = Options(result=Number(bool), label="next")
        return (
            partial(self.call, Method("advance"), (cursor,), {}, advancing),
            partial(self.call, Property("item"), (cursor,), {}, Options(label="next", traps=True)),
        )

    def attribute(self, owner: TracedObject, name: str) -> Any:
        if owner.cls is None and owner.reach is not Reach.VOLATILE:
            is_method = inspect.ismethoddescriptor(getattr(np.ndarray, name, None))
            if is_method and not effects.reaches_outside(Method(name)):
                return BoundMethod(owner, name)
        if name == "__class__":
            return self.class_of(owner)
        member = class_member(owner.known_class, name)
        if callable(member) and hasattr(type(member), "__get__"):
            return BoundMethod(owner, name)
        if owner.source is not None and self._may_guard(owner, name):
            return self._inputs.attribute(self._inputs.original(owner), owner.source, name)
        return self.call(Property(name), (owner,), {}, Options(is_exact=name in _SIZES, traps=True))

    def _may_guard(self, owner: TracedObject, name: str) -> bool:
        """Whether an attribute can be read before the call, as a sparse matrix's arrays can."""
        original = self._inputs.original(owner)
        if isinstance(original, np.ndarray):
            return name in _SIZES
        if owner.reach is Reach.VOLATILE or isinstance(original, (*CONTAINERS, *GENERATORS)):
            return False
        is_data = name in _SIZES or type(getattr(original, "__dict__", {}).get(name)) is np.ndarray
        return is_data and hasattr(original, name) and self._inputs.places.may_inspect(original)

    def has_attribute(self, owner: TracedObject, name: str) -> Any:
        if class_member(owner.known_class, name) is not None:
            return True
        return self.call(hasattr, (owner, name), {}, Options(is_exact=True, traps=True))

    def class_of(self, value: TracedObject) -> Any:
        if value.known_class is object:
            return self.call(type, (value,), {}, Options(is_required=True))
        return value.cls

    def enter(self, context: TracedObject) -> Any:
        """`__enter__`. If the program fails before `exit`, the entry calls that."""
        options = Options(Effect.OPAQUE, label="__enter__", callee="run.enter")
        return self.call(None, (context,), {}, options)

    def exit(self, context: TracedObject, error: Any, *, may_suppress: bool = True) -> Any:
        if not (error is None or type(error) is TracedObject or is_users(error)):
            return False  # the trace ends here
        result = None if error is not None and may_suppress else Constant(False)
        options = Options(Effect.OPAQUE, result, "__exit__", callee="run.exit", is_exact=True)
        return self.call(None, (context, error), {}, options)

    # Errors that only Python has. None of this is in the journal, since it can be done again.

    def _site_with(self, *values: Any) -> tuple[Site, list[str]]:
        site, boxing = self._new_site(is_kept=False)
        return site, list(map(boxing.name, values))

    def _error_from(self, expression: str, site: Site) -> TracedObject:
        site.lines.append(f"{(name := self.sites.variable(site))} = {expression}")
        self.sites.emit(site, "an error")
        return TracedObject(name, object, Reach.OWN)

    def caught(self) -> TracedObject:
        """The error with which a host call or a library call has just failed."""
        return self._error_from(f"{self._constant(take_error)}()", Site(self._trace.location))

    def class_of_error(self, error: TracedObject) -> Any:
        """Its class, with no prediction, which would make every run ready for a restart."""
        return self.call(type, (error,), {}, Options(result=Object(type)))

    def with_cause(self, error: Any, cause: Any) -> TracedObject:
        site, names = self._site_with(error, cause)
        site.lines += [f"try: raise {' from '.join(names)}", "except BaseException as e: v = e"]
        return self._error_from("v", site)

    def is_error_of(self, error: TracedObject, classes: Any) -> TracedBool:
        site, names = self._site_with(error, classes)
        site.lines.append(f"return int(isinstance({', '.join(names)})),")
        return TracedBool(Term(self.sites.emit(site, "except", [i64])[0]) != 0)

    def throw(self, error: Any, *, is_caught: bool = False) -> None:
        """Raise an error. If it is caught, the program goes on."""
        self._trace.prepare_to_raise()
        site, (name,) = self._site_with(error)
        site.lines += self._catching([f"raise {name}"], "") if is_caught else [f"raise {name}"]
        self.sites.emit(site, "raise")
