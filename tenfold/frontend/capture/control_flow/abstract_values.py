"""The abstract of a variable: which of it is fixed while tracing, and which the program carries.

`join` finds one that fits two values. `flattened` takes a value apart into the scalars and
buffers of that abstract, and `rebuilt` puts them together again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.ir import OpResult, SSAValue

from tenfold.dialect.layout import Layout, expect, spacing_of
from tenfold.dialect.tensor.references import AllocOp, ViewOp
from tenfold.dialect.types import INT64, part_dtype
from tenfold.frontend.capture.control_flow import groups
from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.control_flow.numbers import (
    Number,
    NumberFacts,
    common_number,
    shared_number,
)
from tenfold.frontend.capture.control_flow.plan import current_flow
from tenfold.frontend.numpy.indexing.masks import Selection
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.tracer import scalar_kinds, tags
from tenfold.frontend.tracer.bounds import assume, size_of, term_of
from tenfold.frontend.tracer.placeholders import is_unknown
from tenfold.frontend.tracer.shapes import MAX_ELEMENTS
from tenfold.frontend.tracer.split_storage import storage_as
from tenfold.frontend.tracer.storage import ConstantStorage, InputStorage, Storage
from tenfold.frontend.tracer.terms import ComplexTerm, Term, constant, select
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import PLAIN, TracedArray
from tenfold.runtime.guards import same

_COMPARABLE = (bool, int, float, complex, str, bytes, range, np.generic, np.dtype)


@dataclass(frozen=True, eq=False)
class Fixed:
    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fixed):
            return False
        is_comparable = issubclass(type(self.value), _COMPARABLE)
        return self.value is other.value or (is_comparable and same(self.value, other.value))

    @cached_property
    def facts(self) -> NumberFacts | None:
        is_number = scalar_kinds.kind_of_scalar(
            self.value
        ) is not None and not scalar_kinds.is_huge(self.value)
        return NumberFacts.of_value(self.value) if is_number else None


@dataclass(frozen=True)
class Array:
    dtype: np.dtype
    numbers: tuple[Any, ...]
    """Those of its layout, with None for each that is carried."""
    writeable: bool | None
    """None if that depends on the way that the program has taken."""
    spacings: tuple[float, ...] = field(default=(), compare=False)
    """How far apart its elements are along each axis in one case, which shows their order."""
    classes: frozenset[Any] = PLAIN


@dataclass(frozen=True)
class Group:
    maker: groups.Maker
    items: tuple[AbstractValue, ...]


@dataclass(frozen=True)
class Choice:
    options: tuple[AbstractValue, ...]


AbstractValue = Fixed | Number | Array | Group | Choice


def opened(abstract: AbstractValue) -> AbstractValue:
    """A fixed value as one of its kind, if the program can carry that kind."""
    if not isinstance(abstract, Fixed):
        return abstract
    value = _plain(abstract.value)
    if isinstance(value, TracedArray) and not value.is_scalar:
        is_unsure = not value.writeable and value.storage.memory.may_be_writeable
        layout, writeable = value.layout, None if is_unsure else value.writeable
        spacings = tuple(map(spacing_of, layout.canonical.strides))
        return Array(value.dtype, layout.numbers, writeable, spacings, value.classes)
    if type(value) is TracedUnion:
        return Choice(tuple(map(Fixed, value.options)))
    if abstract.facts is not None:
        return abstract.facts.abstract
    if (parts := groups.taken_apart(value)) is not None:
        return Group(parts[0], tuple(map(Fixed, parts[1])))
    return abstract


def _plain(value: Any) -> Any:
    if type(value) is Selection:
        return value.compacted()
    return as_array(value) if type(value) is np.ndarray else value


def exported(abstract: AbstractValue) -> AbstractValue:
    """With nothing fixed that belongs to one scope."""
    value = abstract.value if isinstance(abstract, Fixed) else None
    if issubclass(type(value), _COMPARABLE) and not is_unknown(value):
        return abstract
    match abstract := opened(abstract):
        case Array():
            return replace(
                abstract, numbers=tuple(n if type(n) is int else None for n in abstract.numbers)
            )
        case Group():
            return Group(abstract.maker, tuple(map(exported, abstract.items)))
        case Choice():
            return Choice(tuple(map(exported, abstract.options)))
    return abstract


def join(a: AbstractValue, b: AbstractValue) -> AbstractValue:
    if a == b:
        return a
    options = list(_options(a))
    for new in sorted(_options(b), key=lambda new: not any(_is_same_type(o, new) for o in options)):
        if (number := option_for(options, new)) is None:
            options.append(new)
        else:
            options[number] = _merged(options[number], new) or new
    return options[0] if len(options) == 1 else Choice(tuple(map(exported, options)))


def _options(abstract: AbstractValue) -> tuple[AbstractValue, ...]:
    abstract = (
        opened(abstract)
        if isinstance(abstract, Fixed) and type(abstract.value) is TracedUnion
        else abstract
    )
    return abstract.options if isinstance(abstract, Choice) else (abstract,)


def with_options(
    abstract: AbstractValue, convert: Callable[[Any], Any], *, is_option: bool = False
) -> AbstractValue:
    """Convert the values that its choices hold as they are."""
    match abstract:
        case Fixed() if is_option:
            return Fixed(convert(abstract.value))
        case Group():
            items = (with_options(item, convert, is_option=is_option) for item in abstract.items)
            return Group(abstract.maker, tuple(items))
        case Choice():
            return Choice(tuple(with_options(o, convert, is_option=True) for o in abstract.options))
    return abstract


def option_for(options: Sequence[AbstractValue], abstract: AbstractValue) -> int | None:
    fitting = (n for n, old in enumerate(options) if _can_merge(old, abstract))
    return max(fitting, key=lambda n: _is_same_type(options[n], abstract), default=None)


def _can_merge(first: AbstractValue, second: AbstractValue) -> bool:
    """It does not look inside a group, or each level of nesting would double the time."""
    match opened(first), opened(second):
        case Group() as a, Group() as b:
            return a.maker == b.maker
    return _merged(first, second) is not None


def _is_same_type(a: AbstractValue, b: AbstractValue) -> bool:
    match opened(a), opened(b):
        case Number() as one, Number() as other:
            return one.payload == other.payload
    return False


def _merged(first: AbstractValue, second: AbstractValue) -> AbstractValue | None:
    """None if only a choice fits both."""
    if first == second:
        return first
    match opened(first), opened(second):
        case (Array() | Number()) as a, (Array() | Number()) as b if _keep_apart(a, b):
            return None
        case Array() as a, Array() as b if a.dtype == b.dtype and len(a.numbers) == len(b.numbers):
            if _differ_in_order(a, b) and not _may_mix_orders():
                return None
            numbers = tuple(
                m if m == n else None for m, n in zip(a.numbers, b.numbers, strict=True)
            )
            return _like_both(a, b, numbers)
        case Group() as a, Group() as b if a.maker == b.maker:
            return Group(a.maker, tuple(map(join, a.items, b.items)))
        case Number(), Number():
            return shared_number(_facts_of(first), _facts_of(second))
    return None


def _keep_apart(a: Array | Number, b: Array | Number) -> bool:
    """By their classes. The branches within one of NumPy's functions never are."""
    if a.classes == b.classes or not current_flow().plan.keeps_classes:
        return False
    return not ((subclasses := current().subclasses) and subclasses.is_following)


def _differ_in_order(a: Array, b: Array) -> bool:
    steps = [pair for pair in zip(a.spacings, b.spacings, strict=False) if all(pair)]
    return any((i - k) * (j - m) < 0 for (i, j), (k, m) in itertools.combinations(steps, 2))


def _may_mix_orders() -> bool:
    plan = current_flow().plan
    plan.notes.mixes_orders = True
    return not plan.keeps_orders


def _like_both(a: Array, b: Array, numbers: tuple[Any, ...]) -> Array:
    spacings = max(a.spacings, b.spacings, key=lambda steps: sum(map(bool, steps)))
    writeable = a.writeable if a.writeable == b.writeable else None
    return Array(a.dtype, numbers, writeable, spacings, a.classes | b.classes)


def one_number(options: Sequence[AbstractValue]) -> Number | None:
    """The type that NumPy would give an array of them."""
    facts = [_facts_of(option) for option in options]
    return None if None in facts else common_number(*filter(None, facts))


def _facts_of(abstract: AbstractValue) -> NumberFacts | None:
    """None for anything but a number, or an array with no axes."""
    if isinstance(abstract, Fixed):
        return abstract.facts
    if isinstance(abstract, Array) and len(abstract.numbers) == 1:
        abstract = Number(abstract.dtype, is_numpy=True, classes=abstract.classes)
    return NumberFacts.of_abstract(abstract) if isinstance(abstract, Number) else None


def widened(value: Any, earlier: AbstractValue | None) -> AbstractValue:
    """The abstract for a loop's first value, given the one that an earlier pass found."""
    abstract = Fixed(value)
    if earlier is None or isinstance(earlier, Fixed):
        return abstract
    match opened(abstract), earlier:
        case Array() as own, Array() if len(own.numbers) == len(earlier.numbers):
            pairs = zip(own.numbers, earlier.numbers, strict=True)
            numbers = tuple(None if old is None else n for n, old in pairs)
            return _like_both(own, earlier, numbers)
        case Group() as own, Group() if own.maker == earlier.maker:
            values = (item.value for item in own.items if isinstance(item, Fixed))
            return Group(own.maker, tuple(map(widened, values, earlier.items)))
        case _, Number() | Choice():
            return join(earlier, abstract)
    return abstract


def flattened(abstract: AbstractValue, value: Any) -> list[SSAValue]:
    match abstract:
        case Number():
            return [part for term in abstract.terms_of(value) for part in _parts(term.scalar())]
        case Array():
            array = _plain(value)
            pairs = zip(abstract.numbers, array.layout.numbers, strict=True)
            return [_buffer_of(array), *(term_of(n).value for own, n in pairs if own is None)]
        case Group():
            parts = groups.taken_apart(value)
            assert parts is not None
            groups.freeze(value)
            return [
                v for pair in zip(abstract.items, parts[1], strict=True) for v in flattened(*pair)
            ]
        case Choice():
            return _flattened_choice(abstract, value)
    return []


def _parts(term: Term) -> list[SSAValue]:
    return [part.value for part in (term.parts if isinstance(term, ComplexTerm) else [term])]


def _unit_of(dtype: np.dtype) -> np.dtype:
    """What the buffer that carries an array holds. Byte-swapped elements are raw words."""
    part = part_dtype(dtype)
    return part if part.isnative else np.dtype(f"u{part.itemsize}")


def _buffer_of(array: TracedArray) -> SSAValue:
    memory = array.storage.memory
    is_plain = type(memory) in (Storage, ConstantStorage, InputStorage)
    if not is_plain or memory.dtype != _unit_of(array.dtype):
        refuse(
            "a loop or a branch cannot hand on this array, whose elements are misaligned or seen "
            "through another dtype",
            "Use a copy of it.",
        )
    return current().cursor.folded(ViewOp.of_buffer(memory.shared_buffer()))


def _flattened_choice(abstract: Choice, value: Any) -> list[SSAValue]:
    options = value.options if type(value) is TracedUnion else [value]
    numbers = [option_for(abstract.options, Fixed(option)) for option in options]
    tag = constant(numbers[0], INT64)
    for old, new in enumerate(numbers[1:], 1):
        tag = select(value.term == old, new or 0, tag)
    given = dict(zip(numbers, options, strict=True))
    if len(given) < len(options):
        value.refuse()
    parts = (
        flattened(option, given[number]) if number in given else placeholders(option)
        for number, option in enumerate(abstract.options)
    )
    return [tag.value, *(part for listed in parts for part in listed)]


def placeholders(abstract: AbstractValue) -> list[SSAValue]:
    """What a way that gives no value hands on."""
    match abstract:
        case Number():
            return [part for dtype in abstract.dtypes for part in _parts(constant(0, dtype))]
        case Array():
            layout = Layout.from_numbers([n or 0 for n in abstract.numbers])
            whole = Layout.dense((layout.span.stop + (abstract.dtype.kind == "c"),))
            cursor = current().cursor
            buffer = ViewOp.of_buffer(cursor.value(AllocOp.of(_unit_of(abstract.dtype), whole)))
            return [
                cursor.value(buffer),
                *(term_of(0).value for n in abstract.numbers if n is None),
            ]
        case Group():
            return [part for item in abstract.items for part in placeholders(item)]
        case Choice():
            return [
                term_of(0).value,
                *(p for option in abstract.options for p in placeholders(option)),
            ]
    return []


def rebuilt(abstract: AbstractValue, values: Iterator[SSAValue]) -> Any:
    match abstract:
        case Number():
            return _rebuilt_number(abstract, values)
        case Array():
            return _rebuilt_array(abstract, values)
        case Group():
            return groups.stand_in(
                abstract.maker, [rebuilt(item, values) for item in abstract.items]
            )
        case Choice():
            return TracedUnion(
                Term(next(values)), [rebuilt(option, values) for option in abstract.options]
            )
    return abstract.value


def _rebuilt_number(abstract: Number, values: Iterator[SSAValue]) -> Any:
    term = Term(next(values))
    term = ComplexTerm(term, Term(next(values))) if abstract.dtype.kind == "c" else term
    number = scalar_kinds.scalar_of(term, abstract.kind)
    number.may_be_alias = True
    if abstract.classes != PLAIN:
        number.classes = abstract.classes
    if abstract.types:
        code, *whole = parts = [next(values) for _ in range(1 + abstract.has_whole)]
        number.tag = tags.Tag(abstract.types, Term(code), abstract.reach, *map(Term, whole))
        current_flow().plan.notes.tags += [part for part in parts if isinstance(part, OpResult)]
    return number


def _rebuilt_array(abstract: Array, values: Iterator[SSAValue]) -> TracedArray:
    handle, numbers = next(values), list(abstract.numbers)
    for position in (position for position, n in enumerate(numbers) if n is None):
        term = Term(next(values))
        is_extent = position < len(numbers) // 2
        assume(term, 0 if is_extent else -MAX_ELEMENTS, MAX_ELEMENTS)
        numbers[position] = size_of(term)
        if 0 <= (axis := position - len(numbers) // 2) < len(abstract.spacings):
            expect(numbers[position], abstract.spacings[axis])
    layout = Layout.from_numbers(numbers)
    storage = storage_as(abstract.dtype, Storage.behind(handle, _unit_of(abstract.dtype), layout))
    storage.memory.may_be_writeable = abstract.writeable is None
    array = TracedArray(storage, layout, abstract.dtype, writeable=bool(abstract.writeable))
    array.classes = abstract.classes
    return array


def changes_kind(start: AbstractValue, end: AbstractValue) -> bool:
    """Whether an iteration has changed a value so much that the next should be traced anew."""
    if start == end:
        return False
    match opened(start), opened(end):
        case (Choice(), _) | (_, Choice()):
            return False
        case (Array() | Number()) as a, (Array() | Number()) as b if _keep_apart(a, b):
            return True
        case Number() as a, Number() as b if a.is_numpy:
            return a.payload != b.payload
        case Array() as a, Array() as b if _merged(a, b) is not None:
            mine, theirs = Layout.from_numbers(a.numbers), Layout.from_numbers(b.numbers)
            is_rearranged = mine.shape == theirs.shape and mine.strides != theirs.strides
            is_rearranged &= theirs.strides == Layout.dense(theirs.shape).strides
            return is_rearranged or bool(a.writeable) != bool(b.writeable)
        case Group() as a, Group() as b if a.maker == b.maker:
            return any(map(changes_kind, a.items, b.items))
    return _merged(start, end) is None
