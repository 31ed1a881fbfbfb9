"""Notices when an opaque call, such as a callback, changes state that the function uses.

A trace reads outside state before the program starts, and stores into it afterwards. That is wrong
if Python changes it in between. So the site of an opaque call looks at every place that the trace
has used, before the call and after it. A place that has changed becomes *volatile*, and the call
restarts: from then on, each load of it and each store is a host call.

Comparing arrays would take too long. One that the callee can reach (`reachable.py`) is taken to be
written, as is an input that an earlier callee may have kept.
"""

import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tenfold.frontend.capture.host.boxing import Boxing
from tenfold.frontend.capture.host.predictions import Argument, Feedback
from tenfold.frontend.capture.host.reachable import Reachable, overlaps
from tenfold.frontend.capture.host.sites import IfWatching, Site, indented
from tenfold.frontend.capture.host.snapshots import CONTAINERS
from tenfold.frontend.capture.inputs import keeping, kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.places import (
    ATTRIBUTE,
    DELETED,
    ITEM,
    LENGTH,
    OutsideCell,
    Target,
    peek,
)
from tenfold.frontend.capture.inputs.proxies import Proxy
from tenfold.frontend.capture.rebuilding import original_code
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.locations import is_installed_function
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.trace import Trace
from tenfold.frontend.tracer.values import Traced
from tenfold.pytree import leaves_of
from tenfold.runtime.guards import Source


class Watch(Internal):
    """What the opaque calls of one attempt watch."""

    def __init__(self, trace: Trace, inputs: InputCapture, feedback: Feedback) -> None:
        self._trace, self._inputs = trace, inputs
        inputs.places.volatile = dict(feedback.volatile)
        self._sites: list[Site] = []
        self._reached: list[Reachable] = []
        """What each callee so far can change."""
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

    # Arrays and containers

    def expose(self, function: Any, arguments: Mapping[Argument, Any], boxing: Boxing) -> None:
        """Give a site the state that its callee can reach other than as its operands."""
        inputs, callee = self._inputs, self._as_outside(function)
        leaves = leaves_of((function, *arguments.values()))
        given = [self._as_outside(value) for value in (*arguments.values(), *leaves)]
        reach = Reachable(
            [callee, *(v for v in given if not isinstance(v, Traced))], callee, self._as_outside
        )
        self._reached.append(reach)
        for value, state, path in self._trace.plan[Decision.CAPTURE_EARLY].values():
            if value in reach or state in reach:
                inputs.capture(value, path(self._trace.guards))
        for (holder, key), place in inputs.places.by_identity.items():
            if place.may_be_stored and reach.has_place(holder, key):
                self._expose_stored(place.options, boxing)
        kept = self._given if _may_keep_arrays(callee) else []
        for value in inputs.captured():
            if type(value) is TracedArray and value.writeable and not value.is_scalar:
                sample = _sample_of(value)  # the original may be another library's tensor
                if sample in reach or inputs.original(value) in reach or overlaps(sample, kept):
                    boxing.expose(value)
            elif (container := self._as_outside(value)) is not value and container in reach:
                self._expose_container(value, container, reach, boxing)
        kept += [sample for sample in map(_sample_of, leaves) if sample is not None]

    def _expose_container(self, value: Any, real: Any, reach: Reachable, boxing: Boxing) -> None:
        if type(value) is TracedObject and isinstance(real, CONTAINERS):
            boxing.containers.append(value.name)
        elif isinstance(value, Proxy) and reach.may_rearrange(real):
            keeping.keep(value, "Python may change")

    def _expose_stored(self, values: Iterable[Any], boxing: Boxing) -> None:
        """What the function has made and stored. Python must get that itself, and not a copy."""
        for value in values:
            if type(value) is tuple:
                self._expose_stored(value, boxing)
            elif type(value) is TracedArray and not value.is_scalar and value.source is None:
                boxing.expose_own(value)
            elif type(value) is TracedObject and value.source is None:
                boxing.name(value)
            elif isinstance(value, Proxy | Traced):
                continue
            elif keeping.can_keep(value) or (isinstance(value, CONTAINERS) and not value):
                keeping.keep(value, "Python may change")

    def note_captured(self, value: Any, state: Any, source: Source) -> None:
        """If an earlier callee can reach a new input, trace again, and let that call have it.

        The `state` is the value itself, or a Tensor's memory.
        """
        if not self._trace.open_gradients and any(value in r or state in r for r in self._reached):
            path = self._trace.guards.path_to(source)
            self._trace.plan.take(Decision.CAPTURE_EARLY, [id(value)], (value, state, path))

    def _as_outside(self, value: Any) -> Any:
        if type(value) is types.CodeType:  # that of a function made while tracing is hooked
            return original_code(value, self._trace.guards.functions) or value
        if type(value) is OutsideCell:
            return kinds.contents_of(value.real)
        is_stand_in = isinstance(value, Proxy) or (type(value) is TracedObject and value.source)
        return self._inputs.original(value) if is_stand_in else self._inputs.unhooked(value)


def _sample_of(value: Any) -> Any:
    return value.input.sample if type(value) is TracedArray and value.input else None


def _may_keep_arrays(function: Any) -> bool:
    """Whether it is more than a library's plain function, such as a callback or a method."""
    if type(function) is types.FunctionType:
        return not is_installed_function(function)
    return not isinstance(getattr(function, "__self__", None), types.ModuleType)
