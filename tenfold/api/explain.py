"""Tells the `tenfold` logger why a function was traced again.

The new trace's assumptions are compared with those of the earlier ones. No guard runs again, and
no text is made unless the logger is on.
"""

from __future__ import annotations

import collections
import inspect
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tenfold.dialect.module import entry_of, overlaps_of
from tenfold.frontend.capture.inputs.guarded_properties import RunTime, text_of
from tenfold.frontend.capture.trace_call import TracedCall
from tenfold.frontend.tracer.constant_pool import shared_tables
from tenfold.frontend.tracer.values import Method, Property
from tenfold.runtime.guards import NAME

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
# The conditions that are facts about the whole call, and their words.
_CALL_FACTS = (
    (r"len\(args\) == (\d+)", "the number of positional arguments"),
    (r"(?:tuple\(kwargs\) == (\w+)|not kwargs)", "the keyword arguments"),
)
_BROKEN_CONDITIONS = (
    (r"same_items\((.+?), (\(.*\))\)", r"`\1` no longer holds exactly \2"),
    (r"len\(\{(id\(.*)\}\) == \d+", r"these are no longer all different: `\1`"),
    (r"type\((.+)\) is int and (\S+) <= .+ <= (\S+)", r"`\1` is no longer between \2 and \3"),
    (r"(.*)", r"`\1` is no longer true"),
)


class _Text(NamedTuple):
    text: str
    is_run_time: bool = False


# By subject, and its number among those of that name: its aspects, or None for a condition.
Facts = dict[tuple[str, int], dict[str, _Text] | None]


class Record:
    """What one trace assumed, and its constants. Make it before the module is lowered."""

    def __init__(self, traced: TracedCall) -> None:
        self._assumed, self.has_raised = traced.trace.guards.assumptions(), traced.error is not None
        self._held = shared_tables(traced.module), traced.results.constant_arrays
        self.constants = {id(table): len(table.data) for table in self._held[0]}
        """The bytes in each array that was computed while tracing, by its identity."""
        self.constants |= {id(array): array.nbytes for array in self._held[1]}
        labels = {input.value: input.source.label for input in traced.trace.inputs}
        overlaps = overlaps_of(entry_of(traced.module)).items()
        pairs = {tuple(sorted((labels[a], labels[b]))) for a, others in overlaps for b in others}
        self._overlaps = ", ".join(f"`{a}` with `{b}`" for a, b in sorted(pairs)) or "none"

    @cached_property
    def facts(self) -> Facts:
        facts: Facts = {}
        keys: dict[str, tuple[str, int]] = {}
        namesakes: collections.Counter[str] = collections.Counter()
        for code, aspects in self._assumed.steps:
            if aspects is None:
                facts.update([self._condition(code)])
                continue
            if code not in keys:  # the closures of two functions may both have a `scale`
                subject = self._subject(code)
                namesakes[subject] += 1
                keys[code] = subject, namesakes[subject]
            texts = {name: _text(value) for name, value in aspects.items()}
            facts[keys[code]] = (facts.get(keys[code]) or {}) | texts
        facts["the arrays that overlap", 0] = {"value": _Text(self._overlaps)}
        return facts

    @cached_property
    def fingerprint(self) -> int:
        """The same for two traces that serve the same calls."""
        return hash(
            tuple(
                (key, *(text for text, is_run_time in (aspects or {}).values() if not is_run_time))
                for key, aspects in self.facts.items()
            )
        )

    def _condition(self, code: str) -> tuple[tuple[str, int], dict[str, _Text] | None]:
        for pattern, subject in _CALL_FACTS:
            if match := re.fullmatch(pattern, code):
                return (subject, 0), {"value": _Text(self._in_words(match[1] or "()"))}
        return (self._in_words(code), 0), None

    def _subject(self, variable: str) -> str:
        source = self._assumed.sources.get(variable)
        return f"{source.role if source else ''} `{self._in_words(variable)}`".lstrip()

    def _in_words(self, code: str) -> str:
        """Some of the guards' code, with the user's names."""
        return NAME.sub(lambda match: self._name_in_words(match[0]), code)

    def _name_in_words(self, name: str) -> str:
        _, sources, expressions, constants = self._assumed
        if name in sources:
            return sources[name].label
        if name in constants:
            return text_of(constants[name])
        if not (call := re.fullmatch(r"(c\d+)\(([\w, ]*)\)", expressions[name])):
            return self._in_words(expressions[name])
        function, operands = constants[call[1]], [*map(self._in_words, call[2].split(", "))]
        is_member = isinstance(function, Method | Property)
        called = (function.name if is_member else getattr(function, "__name__", "")).strip("_")
        if called in _SYMBOLS:
            return f" {_SYMBOLS[called]} ".join(f"({o})" if " " in o else o for o in operands)
        return operands[0] if called in ("bool", "truth") else f"{called}({', '.join(operands)})"


class Log:
    """The account of one function's traces."""

    def __init__(self, function: Any, *, is_users: bool) -> None:
        """If not `is_users`, it is one of the operations on Tensors."""
        code = getattr(inspect.unwrap(function), "__code__", None)
        name = getattr(function, "__name__", type(function).__name__)
        self._name = f"{name} ({code.co_filename}:{code.co_firstlineno})" if code else name
        self._level = logging.INFO if is_users else logging.DEBUG
        self._raised: Record | None = None
        self._evicted: collections.deque[int] = collections.deque(maxlen=MAX_EVICTED)

    def note_evicted(self, records: Iterable[Record]) -> None:
        if LOGGER.isEnabledFor(self._level):
            self._evicted.extend(record.fingerprint for record in records)

    def report(self, new: Record, kept: Iterable[Record], ran_llvm: bool) -> None:
        """The latest of the `kept` traces comes first."""
        if LOGGER.isEnabledFor(self._level):
            outcome = "Compiled new machine code" if ran_llvm else "Reused machine code"
            outcome = "It raised an exception" if new.has_raised else outcome
            if not (earlier := [*filter(None, [self._raised]), *kept]):
                LOGGER.debug("Traced %s for the first time. %s.", self._name, outcome)
            else:
                was_evicted = new.fingerprint in self._evicted
                cause = _EVICTED if was_evicted else _against_nearest(new, earlier)
                LOGGER.log(self._level, "Retraced %s: %s. %s.", self._name, cause, outcome)
        self._raised = new if new.has_raised else None


def _against_nearest(new: Record, earlier: Sequence[Record]) -> str:
    compared = [([*_changes(old.facts, new.facts)], old) for old in earlier]
    changes, old = min(compared, key=lambda pair: (len(pair[0]), pair[1].has_raised))
    if not changes:
        raised = "nothing changed, but a trace that raises is not kept"
        return raised if old.has_raised else "an earlier trace's checks did not pass"
    if (more := len(changes) - MAX_CHANGES_SHOWN) > 0:
        changes[MAX_CHANGES_SHOWN:] = [f"{more} more"]
    return "; ".join(changes)


def _changes(old: Facts, new: Facts) -> Iterator[str]:
    """Two traces agree up to the first change. After it, a missing condition may be its effect."""
    have_agreed = True
    for key, aspects in old.items():
        if aspects is None:
            if have_agreed and key not in new:
                have_agreed = False
                yield _broken(key[0])
        elif (now := new.get(key)) not in (None, aspects) and (text := _compare(aspects, now)):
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


def _text(value: Any) -> _Text:
    return _Text(text_of(value.sample), True) if type(value) is RunTime else _Text(text_of(value))


def _summary(aspects: dict[str, _Text]) -> str:
    kind = aspects["type"].text
    if "shape" in aspects:
        return f"{kind} of {aspects['dtype'].text} {aspects['shape'].text}"
    return aspects["value"].text if "value" in aspects else kind


def _arrow(old: str, new: str) -> str:
    before, after = _short(old), _short(new)
    return f"{before} -> {after if after != before else 'another ' + after}"


def _broken(condition: str) -> str:
    condition = _ADDRESS.sub("", condition)
    matches = ((re.fullmatch(p, condition, re.DOTALL), words) for p, words in _BROKEN_CONDITIONS)
    return next(_short(match.expand(words)) for match, words in matches if match)


def _short(text: str) -> str:
    text, half = _ADDRESS.sub("", text), MAX_TEXT_LENGTH // 2
    return text if len(text) <= MAX_TEXT_LENGTH else f"{text[:half]}...{text[-half:]}"
