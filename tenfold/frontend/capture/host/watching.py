"""Notices when an opaque call, such as a callback, changes state that the function uses.

A trace reads outside state before the program starts, and stores into it afterwards. That is wrong
if Python changes it in between. So the site of an opaque call looks at every place that the trace
has used, before the call and after it. A place that has changed becomes *volatile*, and the call
restarts: from then on, each load of it and each store is a host call.

Comparing arrays would take too long. One that the callee's code names is taken to be written, as
is an input that an earlier callee may have kept.
"""

import functools
import types
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenfold.frontend.capture.host.predictions import Argument, Feedback
from tenfold.frontend.capture.host.sites import IfWatching, Site, indented
from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.places import ATTRIBUTE, DELETED, ITEM, LENGTH, Target, peek
from tenfold.frontend.capture.inputs.proxies import Proxy
from tenfold.frontend.capture.syntax.opcodes import nested_code
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.locations import is_installed_class, is_installed_function
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.trace import Trace
from tenfold.frontend.tracer.values import Traced
from tenfold.pytree import leaves_of
from tenfold.runtime.arrays.tensor_data import TensorData


class Watch(Internal):
    """What the opaque calls of one attempt watch."""

    def __init__(self, trace: Trace, inputs: InputCapture, feedback: Feedback) -> None:
        self._trace, self._inputs = trace, inputs
        inputs.places.volatile = dict(feedback.volatile)
        self._sites: list[Site] = []
        self._named: list[np.ndarray] = []
        """The arrays that the callees so far can write to."""
        self._given: list[np.ndarray] = []
        """The inputs that have been operands of the user's code, which may have kept them."""

    def around(self, lines: list[str], site: Site, subject: str) -> list[str]:
        """These lines, between those that compare the state before and after them."""
        self._sites.append(site)
        check = f" if not is_still(before): run.adapt({subject}, places(), before, state())"
        return [
            IfWatching("before = state()"),
            "try:",
            *indented(lines),
            "finally:",
            IfWatching(check),
            " pass",
        ]

    def definitions(self) -> list[str]:
        """The entry's lines for `state`, `is_still` and `places`."""
        places, constant = self._inputs.places, self._trace.guards.constant
        targets = list(places.used.values()) if self._sites else []
        for site in self._sites:
            site.may_restart |= any(target.label not in places.volatile for target in targets)
            if not targets:
                site.drop(IfWatching)
        if not targets:
            return []
        records = (f"({t.place(constant)}, {constant(t.label)}), " for t in targets)
        tests = (
            f"old[{n}] {'==' if t.access is LENGTH else 'is'} {self._value_of(t)}"
            for n, t in enumerate(targets)
        )
        return [
            f"def is_still(old): return {' and '.join(tests)}",
            f"def state(): return {''.join(f'{self._value_of(t)}, ' for t in targets)}",
            f"def places(): return {''.join(records)}",
        ]

    def _value_of(self, target: Target) -> str:
        constant = self._trace.guards.constant
        if target.access is LENGTH:
            return f"len({target.owner})"
        if target.access is ATTRIBUTE:
            return f"getattr({target.owner}, {constant(target.key)}, {constant(DELETED)})"
        if target.access is ITEM and type(target.key) is not int:  # as those of a list are
            return f"{constant(dict.get)}({target.owner}, {target.key}, {constant(DELETED)})"
        return f"{constant(peek)}({target.place(constant)})"

    # Arrays

    def arrays_behind(self, function: Any, arguments: Mapping[Argument, Any]) -> list[TracedArray]:
        """The inputs that a callee can reach other than as its operands."""
        values = (function, *arguments.values())
        leaves = leaves_of([self._as_outside(value) for value in values])
        roots = [self._as_outside(leaf) for leaf in leaves if not isinstance(leaf, Traced)]
        named = _named_arrays(roots, is_blind=not _is_readable(self._as_outside(function)))
        self._named += named
        for array, path in self._trace.plan[Decision.CAPTURE_EARLY].values():
            if _is_among(array, named):
                self._inputs.capture(array, path(self._trace.guards))
        if _may_keep_arrays(self._as_outside(function)):
            named += self._given
            self._given += filter(_is_array, map(_sample_of, leaves))
        arrays = (array for array in self._inputs.arrays() if array.writeable)
        return [array for array in arrays if _is_among(_sample_of(array), named)]

    def note_input(self, array: TracedArray) -> None:
        """If an earlier callee can reach a new input, trace again, and let that call have it."""
        trace, sample = self._trace, _sample_of(array)
        if array.writeable and not trace.open_gradients and _is_among(sample, self._named):
            path = trace.guards.path_to(array.source)
            trace.plan.take(Decision.CAPTURE_EARLY, [id(sample)], (sample, path))

    def _as_outside(self, value: Any) -> Any:
        is_stand_in = isinstance(value, Proxy) or (type(value) is TracedObject and value.source)
        return self._inputs.original(value) if is_stand_in else self._inputs.unhooked(value)


def _sample_of(value: Any) -> Any:
    return value.input.sample if type(value) is TracedArray and value.input else None


def _is_array(value: Any) -> bool:
    return issubclass(type(value), np.ndarray)


def _is_readable(function: Any) -> bool:
    """Whether it is the user's own code, whose names say what it can reach."""
    function = function.__func__ if type(function) is types.MethodType else function
    return kinds.is_user_function(function) and not is_installed_function(function)


def _may_keep_arrays(function: Any) -> bool:
    """Whether it is more than a library's plain function, such as a callback or a method."""
    if type(function) is types.FunctionType:
        return not is_installed_function(function)
    return not isinstance(getattr(function, "__self__", None), types.ModuleType)


def _is_among(array: Any, others: list[np.ndarray]) -> bool:
    return _is_array(array) and any(np.may_share_memory(array, other) for other in others)


def _named_arrays(roots: list[Any], *, is_blind: bool) -> list[np.ndarray]:
    """The arrays that the user's functions among the roots can reach by the names in their code.

    Any other code may use every attribute: of a library's object, or of any if the call `is_blind`.
    """
    found = {id(root): root for root in roots}
    names: set[str] = set()
    size = None
    while size != (size := (len(found), len(names))):
        for value in list(found.values()):
            parts = _parts_of(value, names, is_blind)  # a native field gives a new number each time
            found.update((id(part), part) for part in parts if not kinds.is_immutable(part))
    return list(filter(_is_array, found.values()))


def _parts_of(value: Any, names: set[str], is_blind: bool) -> list[Any]:
    """What a value leads to by these names. A function adds its own."""
    kind = type(value)
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if issubclass(kind, TensorData):
        return [value._memory]
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if _is_readable(value):
        own = {name for code in nested_code(value.__code__) for name in code.co_names}
        names |= own
        cells = map(kinds.contents_of, value.__closure__ or ())
        return [*cells, *(value.__defaults__ or ()), *map(value.__globals__.get, own)]
    if issubclass(kind, list | tuple | dict | deque):
        return list(dict.values(value) if issubclass(kind, dict) else value)
    if kinds.is_record(value):
        held = dict(kinds.attributes_of(value))
        used = (*names, "__call__", *(held if is_blind or is_installed_class(kind) else ()))
        return [held.get(name, kinds.class_member(kind, name)) for name in used]
    return []
