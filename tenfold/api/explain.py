"""Tells the `tenfold` logger why a function was traced again.

The new trace's guards are compared with those of the earlier ones. No guard runs again, and
no text is made unless the logger is on.
"""

import collections
import enum
import inspect
import logging
import re
import types
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tenfold.dialect.arguments import overlaps_of
from tenfold.dialect.module import entry_of
from tenfold.frontend.capture.inputs.kinds import is_immutable
from tenfold.frontend.capture.results import TracedCall
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.values import Method, Property
from tenfold.runtime import guards

LOGGER = logging.getLogger("tenfold")
MAX_CHANGES_SHOWN = 8
MAX_TEXT_LENGTH = 120
MAX_EVICTED = 4096

_EVICTED = "the trace for these values was evicted, to make room for newer ones"
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_SYMBOLS = {
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
}

# What the operands of each guard say of its source.
_PROPERTIES: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((guards.Is, guards.Equals, guards.CodeIs), ("value",)),
    **{guards.TypeIs: ("type",), guards.LengthIs: ("length",), guards.DeviceIs: ("device",)},
    guards.ScalarIs: ("type", "value"),
    guards.ArrayIs: ("type", "dtype", "shape", "strides", "writeable"),
}
# How to say that another guard has failed.
_FAILURES: dict[type, str] = {
    guards.ErrstateIs: "NumPy's error state is no longer {4}",
    guards.ItemsAre: "`{0}` no longer holds exactly {1}",
    guards.Distinct: "these are no longer all different: `{rest}`",
    guards.IntBetween: "`{0}` is no longer between {1} and {2}",
}
_NAMED = (types.FunctionType, types.BuiltinFunctionType, np.ufunc, type(np.sum))


class _Text(NamedTuple):
    """The text of a property, and whether any other value would have done."""

    text: str
    is_run_time: bool = False


Facts = dict[tuple[str, int], dict[str, _Text] | None]
"""The properties of each subject, by its name and its number among those of that name.

Any other guard is there as the words for its failure, with None.
"""


class Assumptions:
    """One trace's guards, in words. Make it before the module is lowered."""

    def __init__(self, traced: TracedCall) -> None:
        self._guards, self.has_raised = traced.trace.guards.as_data(), traced.error is not None
        labels = {input.value: input.source.label for input in traced.trace.inputs}
        overlaps = overlaps_of(entry_of(traced.module)).items()
        pairs = {tuple(sorted((labels[a], labels[b]))) for a, others in overlaps for b in others}
        self._overlaps = ", ".join(f"`{a}` with `{b}`" for a, b in sorted(pairs)) or "none"

    @cached_property
    def facts(self) -> Facts:
        facts: Facts = {}
        keys: dict[guards.Source, tuple[str, int]] = {}
        homonyms: collections.Counter[str] = collections.Counter()
        for guard in (guard for guard, target in self._guards.steps if target is None):
            source, *expected = guard.operands
            if source in (guards.ARGS, guards.KWARGS):
                what = "number of positional" if source == guards.ARGS else "keyword"
                text = self._in_words(expected[0]) if expected else "()"
                facts[f"the {what} arguments", 0] = {"value": _Text(text)}
            elif (properties := self._properties(guard)) is None:
                code = _FAILURES.get(type(guard), f"`{guard.CODE}` is no longer true")
                facts[guard.filled(code, list(map(self._in_words, guard.operands))), 0] = None
            else:
                if source not in keys:  # the closures of two functions may both have a `scale`
                    role = self._guards.labels.get(source, source).role
                    homonyms[subject := f"{role} `{self._in_words(source)}`".lstrip()] += 1
                    keys[source] = subject, homonyms[subject]
                facts[keys[source]] = (facts.get(keys[source]) or {}) | properties
        facts["the arrays that overlap", 0] = {"value": _Text(self._overlaps)}
        return facts

    @cached_property
    def fingerprint(self) -> int:
        """A hash that is the same for two traces that serve the same calls."""
        return hash(
            tuple(
                (key, *(text for text, is_run_time in (known or {}).values() if not is_run_time))
                for key, known in self.facts.items()
            )
        )

    def _properties(self, guard: guards.Expression) -> dict[str, _Text] | None:
        """What a guard says of one source; None if it is another kind of condition."""
        (source, *expected), constants = guard.operands, self._guards.constants
        is_relation = any(type(e) is guards.Source and e not in constants for e in expected)
        if type(guard) not in _PROPERTIES or type(source) is not guards.Source or is_relation:
            return None
        values = [constants[e] if type(e) is guards.Source else e for e in expected]
        named = dict(zip(_PROPERTIES[type(guard)], values, strict=True))
        if "type" not in named and "value" in named:
            named["type"] = (
                types.FunctionType if type(guard) is guards.CodeIs else type(named["value"])
            )
        is_free = type(guard) is guards.ScalarIs
        return {name: _Text(text_of(v), is_free and name == "value") for name, v in named.items()}

    @cached_property
    def _expressions(self) -> dict[guards.Source | None, guards.Expression]:
        return {target: expression for expression, target in self._guards.steps}

    def _in_words(self, operand: Any) -> str:
        """An operand of a guard, with the user's names."""
        _, labels, constants = self._guards
        if type(operand) is guards.Source:
            if operand in labels or operand in constants:
                return labels[operand].label if operand in labels else text_of(constants[operand])
            operand = self._expressions[operand]
        if not isinstance(operand, guards.Expression):
            return str(operand)
        if type(operand) is not guards.Call or operand.operands[0] not in constants:
            return operand.filled(operand.CODE, list(map(self._in_words, operand.operands)))
        function, texts = (
            constants[operand.operands[0]],
            [*map(self._in_words, operand.operands[1:])],
        )
        is_member = isinstance(function, Method | Property)
        called = (function.name if is_member else getattr(function, "__name__", "")).strip("_")
        if called in _SYMBOLS:
            return f" {_SYMBOLS[called]} ".join(f"({t})" if " " in t else t for t in texts)
        return texts[0] if called in ("bool", "truth") else f"{called}({', '.join(texts)})"


class Log:
    """The account of one function's traces."""

    def __init__(self, function: Any, *, is_users: bool) -> None:
        """A function that is not the user's is one of the operations on Tensors."""
        code = getattr(inspect.unwrap(function), "__code__", None)
        name = getattr(function, "__name__", type(function).__name__)
        self._name = f"{name} ({code.co_filename}:{code.co_firstlineno})" if code else name
        self._level = logging.INFO if is_users else logging.DEBUG
        self._raised: Assumptions | None = None
        self._evicted: collections.deque[int] = collections.deque(maxlen=MAX_EVICTED)

    def note_evicted(self, evicted: Iterable[Assumptions]) -> None:
        if LOGGER.isEnabledFor(self._level):
            self._evicted.extend(one.fingerprint for one in evicted)

    def report(
        self, new: Assumptions, kept: Iterable[Assumptions], ran_llvm: bool, journal: Any
    ) -> None:
        """Say why the new trace was needed. The latest of the `kept` ones comes first.

        There is a `journal` if the call has restarted.
        """
        if LOGGER.isEnabledFor(self._level):
            outcome = "Compiled new machine code" if ran_llvm else "Reused machine code"
            outcome = "It raised an exception" if new.has_raised else outcome
            if journal is not None:
                LOGGER.log(self._level, "Retraced %s: %s. %s.", self._name, journal.reason, outcome)
            elif not (earlier := [*filter(None, [self._raised]), *kept]):
                LOGGER.debug("Traced %s for the first time. %s.", self._name, outcome)
            else:
                was_evicted = new.fingerprint in self._evicted
                cause = _EVICTED if was_evicted else _against_nearest(new, earlier)
                LOGGER.log(self._level, "Retraced %s: %s. %s.", self._name, cause, outcome)
        self._raised = new if new.has_raised else None


def _against_nearest(new: Assumptions, earlier: Sequence[Assumptions]) -> str:
    compared = [([*_changes(old.facts, new.facts)], old) for old in earlier]
    changes, old = min(compared, key=lambda pair: (len(pair[0]), pair[1].has_raised))
    if not changes:
        raised = "nothing changed, but a trace that raises is not kept"
        return raised if old.has_raised else "an earlier trace's checks did not pass"
    if (more := len(changes) - MAX_CHANGES_SHOWN) > 0:
        changes[MAX_CHANGES_SHOWN:] = [f"{more} more"]
    return "; ".join(changes)


def _changes(old: Facts, new: Facts) -> Iterator[str]:
    """The differences. After the first, a condition that is missing may only be its effect."""
    have_agreed = True
    for key, properties in old.items():
        if properties is None:
            if have_agreed and key not in new:
                have_agreed = False
                yield _short(key[0])
        elif (now := new.get(key)) not in (None, properties) and (
            text := _compare(properties, now)
        ):
            have_agreed = False
            yield f"{key[0]}: {text}"


def _compare(old: dict[str, _Text], new: Any) -> str:
    changed = [
        name
        for name, was in old.items()
        if name in new and not was.is_run_time and was.text != new[name].text
    ]
    if "type" in changed and old.keys() != new.keys():
        return _arrow(_summary(old), _summary(new))
    if {"shape", "dtype"} & set(changed) and "strides" in changed:
        changed.remove("strides")
    if "value" in changed:
        is_freed = new["value"].is_run_time and "type" not in changed
        return _arrow(old["value"].text, new["value"].text) + " (now a run-time value)" * is_freed
    return ", ".join(f"{name} {_arrow(old[name].text, new[name].text)}" for name in changed)


def _summary(properties: dict[str, _Text]) -> str:
    kind = properties["type"].text
    if "shape" in properties:
        return f"{kind} of {properties['dtype'].text} {properties['shape'].text}"
    return properties["value"].text if "value" in properties else kind


def _arrow(old: str, new: str) -> str:
    before, after = _short(old), _short(new)
    return f"{before} -> {after if after != before else 'another ' + after}"


def _short(text: str) -> str:
    text, half = _ADDRESS.sub("", text), MAX_TEXT_LENGTH // 2
    return text if len(text) <= MAX_TEXT_LENGTH else f"{text[:half]}...{text[-half:]}"


def text_of(value: Any) -> str:
    """A value as text, with none of the user's code run. Values that guards tell apart differ."""
    kind = type(value)
    if issubclass(kind, tuple | frozenset):
        base: Any = tuple if issubclass(kind, tuple) else frozenset
        items = [text_of(item) for item in base.__iter__(value)]
        inner = ", ".join(items)
        return f"({inner}{',' * (len(items) == 1)})" if base is tuple else f"{{{inner}}}"
    if kind is types.CodeType:
        place = f"{value.co_filename}:{value.co_firstlineno}"
        return f"{value.co_name} ({place}) at {hash(value) % 2**64:#x}"
    if kind is slice:
        return f"slice{text_of((value.start, value.stop, value.step))}"
    if kind is int and value.bit_length() > 1024:  # Python refuses to print a long one in decimal
        return hex(value)
    if issubclass(kind, np.dtype):
        return str(value)
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value._name_}"
    if value is None or value is ... or (is_immutable(value) and not is_user_class(kind)):
        return repr(value)
    for base in (str, int, float):
        if issubclass(kind, base):
            return f"{kind.__name__}({base.__repr__(value)})"
    is_named = issubclass(kind, (type, types.ModuleType, *_NAMED))
    return f"{value.__name__ if is_named else f'<{kind.__name__}>'} at {id(value):#x}"
