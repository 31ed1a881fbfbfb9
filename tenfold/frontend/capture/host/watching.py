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
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tenfold.frontend.capture.host.predictions import Argument, Feedback
from tenfold.frontend.capture.host.sites import IfWatching, Site
from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.places import ATTRIBUTE, DELETED, ITEM, LENGTH, Target, peek
from tenfold.frontend.capture.syntax.opcodes import nested_code
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.locations import is_installed_function
from tenfold.frontend.tracer.trace import Trace
from tenfold.frontend.tracer.values import Traced
from tenfold.pytree import leaves_of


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
        """A `try` statement, with the lines that compare the state before and after it."""
        self._sites.append(site)
        check = f" if not is_still(before): run.adapt({subject}, places(), before, state())"
        return [IfWatching("before = state()"), *lines, IfWatching("finally:"), IfWatching(check)]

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
        roots = list(map(self._inputs.unhooked, leaves_of((function, list(arguments.values())))))
        named = list(_named_arrays([root for root in roots if not isinstance(root, Traced)]))
        self._named += named
        if _may_keep_arrays(roots[0]):
            given = [
                root.input.sample for root in roots if type(root) is TracedArray and root.input
            ]
            named += self._given
            self._given += [sample for sample in given if isinstance(sample, np.ndarray)]
        return [array for array in self._inputs.arrays() if _is_among(array, named)]

    def has_seen(self, array: TracedArray) -> bool:
        return _is_among(array, self._named)


def _may_keep_arrays(function: Any) -> bool:
    """Whether it is more than a library's plain function, such as a callback or a method."""
    if type(function) is types.FunctionType:
        return not is_installed_function(function)
    return not isinstance(getattr(function, "__self__", None), types.ModuleType)


def _is_among(array: TracedArray, others: list[np.ndarray]) -> bool:
    sample = array.input and array.input.sample
    is_plain = isinstance(sample, np.ndarray) and array.writeable
    return is_plain and any(np.may_share_memory(sample, other) for other in others)


def _named_arrays(roots: list[Any]) -> Iterator[np.ndarray]:
    """The arrays that the user's functions among the roots can reach by the names in their code."""
    found = {id(root): root for root in roots}
    names: set[str] = set()
    size = None
    while size != (size := (len(found), len(names))):
        for value in list(found.values()):
            found.update((id(part), part) for part in _parts_of(value, names))
    return (value for value in found.values() if issubclass(type(value), np.ndarray))


def _parts_of(value: Any, names: set[str]) -> list[Any]:
    """What a value leads to by these names. A function adds its own."""
    kind = type(value)
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kinds.is_user_function(value) and not is_installed_function(value):
        own = {name for code in nested_code(value.__code__) for name in code.co_names}
        names |= own
        cells = map(kinds.contents_of, value.__closure__ or ())
        return [*cells, *(value.__defaults__ or ()), *map(value.__globals__.get, own)]
    if kind in (list, tuple, dict):
        items = value.values() if kind is dict else value
        return [item for item in items if not kinds.is_immutable(item)]
    if kinds.is_record(value):
        held = dict(kinds.attributes_of(value))
        return [held.get(name, kinds.class_member(kind, name)) for name in (*names, "__call__")]
    return []
