"""Type feedback, as in a JIT for JavaScript: what each host call has been seen to give.

Nothing declares what `scipy.signal.find_peaks` returns, and made-up samples could crash it. So the
trace *predicts* what the real call last gave, and the program checks that. Predictions form a
lattice, and a wrong one is replaced by its `join` with what came instead:

    float64[5]  ->  float64[?]  ->  float64[?] or complex128[?]  ->  any object
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import is_supported
from tenfold.frontend.capture.host.snapshots import CONTAINERS, reachable
from tenfold.frontend.capture.inputs.kinds import is_record
from tenfold.frontend.tracer.encoded import is_encoded
from tenfold.frontend.tracer.scalar_kinds import DTYPES, is_huge
from tenfold.runtime.guards import same

MAX_OPTIONS = 4
MAX_ITEMS = 64

Argument = int | str
"""A position or a keyword."""


@dataclass(frozen=True, eq=False)
class Constant:
    """One immutable value."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and same(self.value, other.value)


@dataclass(frozen=True)
class Number:
    """A scalar of Python's or of NumPy's."""

    kind: type


@dataclass(frozen=True)
class Array:
    """A plain ndarray, or an encoded value of the class `kind`."""

    dtype: np.dtype
    shape: tuple[Any, ...]
    """With None for each extent that varies. A declared one may have `Size`s."""
    order: tuple[int, ...]
    shares: frozenset[Argument] = frozenset()
    """The arguments that lead to its memory."""
    argument: Argument | None = None
    """The argument that it is, as `out` is."""
    kind: type = np.ndarray


@dataclass(frozen=True)
class Record:
    """A tuple or a named tuple."""

    kind: type
    items: tuple[Prediction, ...]


@dataclass(frozen=True)
class Object:
    """Any other value, which stays in Python. With the class `object`, it is anything at all."""

    kind: type
    shares: frozenset[Argument] = frozenset()


@dataclass(frozen=True)
class Either:
    """One of several kinds of value."""

    options: tuple[Prediction, ...]


Prediction = Constant | Number | Array | Record | Object | Either


def observed(
    value: Any, arguments: Mapping[Argument, Any], *, is_exact: bool = False
) -> Prediction:
    """The narrowest prediction for a result. An int or a bool is a constant only if `is_exact`."""
    kind = type(value)
    if isinstance(value, np.dtype) and value.metadata:  # which equality would ignore
        return Object(kind)
    if (
        value is None
        or kind is str
        or isinstance(value, np.dtype | type)
        or (is_exact and kind in (int, bool))
    ):
        return Constant(value)
    if (kind in DTYPES and not is_huge(value)) or (
        issubclass(kind, np.generic) and is_supported(value.dtype)
    ):
        return Number(kind)
    if is_plain_tuple(value):
        return Record(kind, tuple(observed(item, arguments, is_exact=is_exact) for item in value))
    own = _arrays_in(value)
    shares = frozenset(
        name
        for name, argument in arguments.items()
        if own and any(np.may_share_memory(a, b) for a in _arrays_in(argument) for b in own)
    )
    is_plain = kind is np.ndarray and value.dtype.isnative and is_supported(value.dtype)
    if not (is_plain or is_encoded(value)) or value.dtype.metadata is not None:
        return Object(kind, shares)
    order = (
        range(value.ndim) if value.flags.c_contiguous else Layout(value.shape, value.strides).order
    )
    identical = next((name for name, argument in arguments.items() if argument is value), None)
    return Array(value.dtype, value.shape, tuple(order), shares, identical, kind)


def is_plain_tuple(value: Any) -> bool:
    """Whether it is a short tuple, or named tuple, with nothing but its items."""
    if not isinstance(value, tuple) or len(value) > MAX_ITEMS:
        return False
    return type(value) is tuple or (hasattr(value, "_make") and not getattr(value, "__dict__", ()))


def _arrays_in(value: Any) -> list[np.ndarray]:
    parts = (part.base if isinstance(part, np.void) else part for part in reachable(value))
    return [part for part in parts if isinstance(part, np.ndarray)]


def gives_operands(value: Any, arguments: Mapping[Argument, Any]) -> bool:
    parts = (p for p in reachable(value) if isinstance(p, CONTAINERS) or is_record(p))
    own = set(map(id, parts))
    return bool(own) and not own.isdisjoint(map(id, reachable(list(arguments.values()))))


def join(old: Prediction, new: Prediction) -> Prediction:
    """The least prediction that covers both."""
    options = list(old.options if isinstance(old, Either) else [old])
    for added in new.options if isinstance(new, Either) else [new]:
        merges = ((n, _merged(option, added)) for n, option in enumerate(options))
        number, merged = next((pair for pair in merges if pair[1]), (len(options), added))
        options[number : number + 1] = [merged or added]
    if len(options) > MAX_OPTIONS:
        return Object(object)
    return options[0] if len(options) == 1 else Either(tuple(options))


def _merged(a: Prediction, b: Prediction) -> Prediction | None:
    """Their join, or None if that would be an `Either`."""
    if a == b:
        return a
    match _opened(a), _opened(b):
        case Array() as a, Array() as b if a.dtype == b.dtype and len(a.shape) == len(b.shape):
            if a.kind is not b.kind:
                return None
            shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
            argument = a.argument if a.argument == b.argument else None
            return replace(a, shape=shape, shares=a.shares | b.shares, argument=argument)
        case Record() as a, Record() as b if a.kind is b.kind and len(a.items) == len(b.items):
            return Record(a.kind, tuple(map(join, a.items, b.items)))
        case Object() as a, Object() as b if a.kind is b.kind:
            return Object(a.kind, a.shares | b.shares)
        case Number() as a, Number() as b if a == b:
            return a
    return None


def _opened(prediction: Prediction) -> Prediction:
    if not isinstance(prediction, Constant):
        return prediction
    kind = type(prediction.value)
    return Number(kind) if kind in (int, bool) and not is_huge(prediction.value) else Object(kind)


def has_objects(prediction: Prediction) -> bool:
    parts = getattr(prediction, "items", None) or getattr(prediction, "options", ())
    has_fields = isinstance(prediction, Array) and prediction.dtype.names is not None
    return isinstance(prediction, Object) or has_fields or any(map(has_objects, parts))


@dataclass(frozen=True)
class Fact:
    """What is known of one call."""

    result: Prediction
    changes: frozenset[Argument] = frozenset()
    """The arguments that it writes to."""
    draws: bool = False
    """Whether it uses the global generators."""
    gives_operands: bool = False
    """Whether its result has a container or a record of its arguments', as that of `max` may."""


class Feedback:
    """The facts about the host calls of one signature, by the arrival at each."""

    def __init__(self) -> None:
        self._facts: dict[Hashable, Fact] = {}
        self._latest: dict[Hashable, Fact] = {}
        self.volatile: dict[str, bool] = {}
        """The places that an opaque call has changed, as in `Places`."""
        self.held: set[Hashable] = set()
        """The sites of the calls that have given an array which Python holds too."""
        self.on_host: dict[Hashable, Any] = {}
        """The earlier traces' decisions to `CALL_ON_HOST`."""
        self.version = 0
        """Changes with each fact. A trace is for one version."""

    def __getitem__(self, key: Any) -> Fact | None:
        """The fact for an arrival, or else for another at that site, as in an unrolled loop."""
        return self._facts.get(key) or self._latest.get(key[0])

    def learn(self, key: Any, fact: Fact, *, replaces: bool = False) -> None:
        if (old := self[key]) is not None:
            result = (
                fact.result if replaces or key not in self._facts else join(old.result, fact.result)
            )
            gives = old.gives_operands or fact.gives_operands
            fact = Fact(result, old.changes | fact.changes, old.draws or fact.draws, gives)
        self._facts[key] = self._latest[key[0]] = fact
        self.version += 1
