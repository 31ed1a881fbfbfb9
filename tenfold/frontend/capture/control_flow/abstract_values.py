"""Abstract values: what is fixed about a variable while tracing, and what the program carries.

They make a lattice, as in abstract interpretation. From the most special to the most general:

    Fixed                   one Python value, so that nothing is carried
    Number, Array, Group    a scalar; a buffer and the parts of its layout that vary; a container
    Object                  a run-time object, as a handle
    Choice                  any one of several of those, and an int that says which

`join` gives the least one that fits two others. `flattened` takes a value apart into the SSA
values that an abstract value carries, and `rebuilt` puts them together again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.ir import OpResult, SSAValue

from tenfold.dialect.layout import Layout, expect_stride, spacing_of
from tenfold.dialect.tensor.references import AllocOp, ViewOp
from tenfold.dialect.types import INT64, part_dtype
from tenfold.frontend.capture.control_flow import containers
from tenfold.frontend.capture.control_flow.numbers import (
    Number,
    NumberFacts,
    common_number,
    shared_number,
)
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.tracer import scalar_kinds
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.split_storage import FieldStorage, storage_as
from tenfold.frontend.tracer.ir.storage import ConstantStorage, InputStorage, Storage
from tenfold.frontend.tracer.ir.terms import (
    ComplexTerm,
    Term,
    assume,
    constant,
    select,
    size_of,
    term_of,
)
from tenfold.frontend.tracer.objects import Reach, TracedObject
from tenfold.frontend.tracer.placeholders import is_unknown
from tenfold.frontend.tracer.plan import Decision, Trait
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import PLAIN, compacted
from tenfold.limits import EXTENT_BOUND
from tenfold.pytree import Structure
from tenfold.runtime.guards import same

_COMPARABLE = (bool, int, float, complex, str, bytes, range, np.generic, np.dtype)


@dataclass(frozen=True, eq=False)
class Fixed:
    """One value, which is the same on every path."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fixed):
            return False
        is_comparable = issubclass(type(self.value), _COMPARABLE)
        return self.value is other.value or (is_comparable and same(self.value, other.value))

    @cached_property
    def facts(self) -> NumberFacts | None:
        is_number = scalar_kinds.fits_a_register(self.value)
        return NumberFacts.of_value(self.value) if is_number else None


@dataclass(frozen=True)
class Array:
    """An array of one dtype and rank. The program carries its buffer, and some of its layout."""

    dtype: np.dtype
    numbers: tuple[Any, ...]
    """Those of its layout, with None for each that is carried."""
    writeable: bool | None
    """None if that depends on the path that the program has taken."""
    spacings: tuple[float, ...] = field(default=(), compare=False)
    """How far apart its elements are along each axis in one case, which shows their order."""
    classes: frozenset[Any] = PLAIN
    word: np.dtype | None = None
    """What its buffer holds, if it is a field of records or misaligned."""

    @property
    def unit(self) -> np.dtype:
        return _unit_of(self.dtype) if self.word is None else self.word


@dataclass(frozen=True)
class Group:
    """A container, a record or a text, of which the program carries the items."""

    structure: Structure
    items: tuple[AbstractValue, ...]


@dataclass(frozen=True)
class Choice:
    """One of several kinds of value. At trace time it is a `TracedUnion`."""

    options: tuple[AbstractValue, ...]


@dataclass(frozen=True)
class Object:
    """A run-time object of one class. The program carries a handle, which is good for one use."""

    kind: type
    reach: Reach


AbstractValue = Fixed | Number | Array | Group | Object | Choice


def opened(abstract: AbstractValue) -> AbstractValue:
    """A fixed value as the most special abstract value that can be carried, if there is one."""
    if not isinstance(abstract, Fixed):
        return abstract
    value = _plain(abstract.value)
    if isinstance(value, TracedArray) and not value.is_scalar:
        is_unsure = not value.writeable and value.storage.memory.may_be_writeable
        layout, writeable = value.layout, None if is_unsure else value.writeable
        spacings = tuple(map(spacing_of, layout.canonical.strides))
        word = None if value.storage.dtype == _unit_of(value.dtype) else value.storage.dtype
        return Array(value.dtype, layout.numbers, writeable, spacings, value.classes, word)
    if type(value) is TracedObject:
        return Object(value.known_class, value.reach)
    if type(value) is TracedUnion:
        return Choice(tuple(map(Fixed, value.options)))
    if abstract.facts is not None:
        return abstract.facts.abstract
    if (parts := containers.taken_apart(value)) is not None:
        return Group(parts[0], tuple(map(Fixed, parts[1])))
    return abstract


def _plain(value: Any) -> Any:
    return as_array(value) if type(value) is np.ndarray else compacted(value)


def exported(abstract: AbstractValue) -> AbstractValue:
    """The same, with nothing fixed that belongs to one scope."""
    value = abstract.value if isinstance(abstract, Fixed) else None
    if issubclass(type(value), _COMPARABLE) and not is_unknown(value):
        return abstract
    match abstract := opened(abstract):
        case Array():
            return replace(
                abstract, numbers=tuple(n if type(n) is int else None for n in abstract.numbers)
            )
        case Group():
            return Group(abstract.structure, tuple(map(exported, abstract.items)))
        case Choice():
            return Choice(tuple(map(exported, abstract.options)))
    return abstract


def join(a: AbstractValue, b: AbstractValue) -> AbstractValue:
    """The least upper bound."""
    if a == b:
        return a
    if isinstance(a, Fixed) and isinstance(b, Fixed):
        containers.reconcile(a.value, b.value)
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
            return Group(abstract.structure, tuple(items))
        case Choice():
            return Choice(tuple(with_options(o, convert, is_option=True) for o in abstract.options))
    return abstract


def option_for(options: Sequence[AbstractValue], abstract: AbstractValue) -> int | None:
    """The position of the option with which an abstract value merges best."""
    fitting = (n for n, old in enumerate(options) if _can_merge(old, abstract))
    return max(fitting, key=lambda n: _is_same_type(options[n], abstract), default=None)


def _can_merge(first: AbstractValue, second: AbstractValue) -> bool:
    """Whether they merge. Entering a group would double the time for each level of nesting."""
    match opened(first), opened(second):
        case Group() as a, Group() as b:
            return a.structure == b.structure
    return _merged(first, second) is not None


def _is_same_type(a: AbstractValue, b: AbstractValue) -> bool:
    match opened(a), opened(b):
        case Number() as one, Number() as other:
            return one.payload == other.payload
    return False


def _merged(first: AbstractValue, second: AbstractValue) -> AbstractValue | None:
    """Their join, or None if that would be a choice."""
    if first == second:
        return first
    match opened(first), opened(second):
        case (Array() | Number()) as a, (Array() | Number()) as b if _are_kept_apart(a, b):
            return None
        case Array() as a, Array() as b if a.dtype == b.dtype and len(a.numbers) == len(b.numbers):
            if a.unit != b.unit or not _may_share_layout(a, b):
                return None
            numbers = tuple(
                m if m == n else None for m, n in zip(a.numbers, b.numbers, strict=True)
            )
            return _like_both(a, b, numbers)
        case Group() as a, Group() as b if a.structure == b.structure:
            return Group(a.structure, tuple(map(join, a.items, b.items)))
        case Object() as a, Object() as b if a.kind is b.kind:
            return Object(a.kind, max(a.reach, b.reach))
        case Number(), Number():
            return shared_number(_facts_of(first), _facts_of(second))
    return None


def _are_kept_apart(a: Array | Number, b: Array | Number) -> bool:
    """Whether their classes count as different types. Within a function of NumPy's, none do."""
    trace = current()
    if a.classes == b.classes or trace.dispatcher.is_following_classes:
        return False
    return bool(trace.plan[Decision.KEEP_APART].get(Trait.SUBCLASS))


def _may_share_layout(a: Array, b: Array) -> bool:
    """Whether their axes lie in memory in one order, or else nothing has been seen to tell."""
    steps = [pair for pair in zip(a.spacings, b.spacings, strict=False) if all(pair)]
    if not any((i - k) * (j - m) < 0 for (i, j), (k, m) in itertools.combinations(steps, 2)):
        return True
    current().notes.mixes_orders = True
    return not current().plan[Decision.KEEP_APART].get(Trait.MEMORY_ORDER)


def _like_both(a: Array, b: Array, numbers: tuple[Any, ...]) -> Array:
    spacings = max(a.spacings, b.spacings, key=lambda steps: sum(map(bool, steps)))
    writeable = a.writeable if a.writeable == b.writeable else None
    return Array(a.dtype, numbers, writeable, spacings, a.classes | b.classes, a.word)


def one_number(options: Sequence[AbstractValue]) -> Number | None:
    """The number that NumPy would give an array of them, if they are all numbers."""
    facts = [_facts_of(option) for option in options]
    return None if None in facts else common_number(*filter(None, facts))


def _facts_of(abstract: AbstractValue) -> NumberFacts | None:
    """The facts of a number or of an array with no axes; otherwise None."""
    if isinstance(abstract, Fixed):
        return abstract.facts
    if isinstance(abstract, Array) and len(abstract.numbers) == 1:
        abstract = Number(abstract.dtype, is_numpy=True, classes=abstract.classes)
    return NumberFacts.of_abstract(abstract) if isinstance(abstract, Number) else None


def widened(value: Any, earlier: AbstractValue | None) -> AbstractValue:
    """The abstract value for a loop's first value, given the one that an earlier attempt found."""
    abstract = Fixed(value)
    if earlier is None or isinstance(earlier, Fixed):
        return abstract
    match opened(abstract), earlier:
        case Array() as own, Array() if len(own.numbers) == len(earlier.numbers):
            pairs = zip(own.numbers, earlier.numbers, strict=True)
            numbers = tuple(None if old is None else n for n, old in pairs)
            return _like_both(own, earlier, numbers)
        case Group() as own, Group() if own.structure == earlier.structure:
            values = (item.value for item in own.items if isinstance(item, Fixed))
            return Group(own.structure, tuple(map(widened, values, earlier.items)))
        case _, Number() | Object() | Choice():
            return join(earlier, abstract)
    return abstract


def flattened(abstract: AbstractValue, value: Any) -> list[SSAValue]:
    """The SSA values that carry a value, which must fit the abstract one."""
    match abstract:
        case Number():
            return [part for term in abstract.terms_of(value) for part in _parts(term.scalar())]
        case Array():
            array = _plain(value)
            pairs = zip(abstract.numbers, array.layout.numbers, strict=True)
            return [_buffer_of(array), *(term_of(n).value for own, n in pairs if own is None)]
        case Group():
            parts = containers.taken_apart(value)
            assert parts is not None
            containers.freeze(value)
            return [
                v for pair in zip(abstract.items, parts[1], strict=True) for v in flattened(*pair)
            ]
        case Object():
            return [current().host.pin(value)]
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
    if type(memory) not in (Storage, ConstantStorage, InputStorage):
        refuse(
            "a loop or a branch cannot carry this array, which is seen through another dtype",
            "Use a copy of it.",
        )
    return current().builder.folded(ViewOp.of_buffer(memory.shared_buffer()))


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
        flattened(option, given[number]) if number in given else undefined(option)
        for number, option in enumerate(abstract.options)
    )
    return [tag.value, *(part for listed in parts for part in listed)]


def undefined(abstract: AbstractValue) -> list[SSAValue]:
    """Values of the right types for an arm that raises, and so yields nothing that is used."""
    match abstract:
        case Number():
            return [part for dtype in abstract.dtypes for part in _parts(constant(0, dtype))]
        case Array():
            layout = Layout.from_numbers([n or 0 for n in abstract.numbers])
            pieces = abstract.dtype.itemsize // abstract.unit.itemsize
            whole = Layout.dense((layout.span.stop + pieces - 1,))
            builder = current().builder
            buffer = ViewOp.of_buffer(builder.value(AllocOp.of(abstract.unit, whole)))
            return [
                builder.value(buffer),
                *(term_of(0).value for n in abstract.numbers if n is None),
            ]
        case Group():
            return [part for item in abstract.items for part in undefined(item)]
        case Object():
            return [term_of(0).value]
        case Choice():
            return [
                term_of(0).value,
                *(p for option in abstract.options for p in undefined(option)),
            ]
    return []


def rebuilt(abstract: AbstractValue, values: Iterator[SSAValue]) -> Any:
    """The value that the next of these SSA values carry."""
    match abstract:
        case Number():
            return _rebuilt_number(abstract, values)
        case Array():
            return _rebuilt_array(abstract, values)
        case Group():
            return containers.rebuilt_copy(
                abstract.structure, [rebuilt(item, values) for item in abstract.items]
            )
        case Object():
            return current().host.unpin(next(values), abstract.kind, abstract.reach)
        case Choice():
            return TracedUnion(
                Term(next(values)), [rebuilt(option, values) for option in abstract.options]
            )
    return abstract.value


def _rebuilt_number(abstract: Number, values: Iterator[SSAValue]) -> Any:
    term = Term(next(values))
    term = ComplexTerm(term, Term(next(values))) if abstract.dtype.kind == "c" else term
    tag = [next(values) for _ in abstract.dtypes[1:]]
    current().notes.tags += [part for part in tag if isinstance(part, OpResult)]
    return abstract.from_terms(term, *map(Term, tag))


def _rebuilt_array(abstract: Array, values: Iterator[SSAValue]) -> TracedArray:
    buffer, numbers = next(values), list(abstract.numbers)
    for position in (position for position, n in enumerate(numbers) if n is None):
        term = Term(next(values))
        is_extent = position < len(numbers) // 2
        assume(term, 0 if is_extent else -EXTENT_BOUND, EXTENT_BOUND)
        numbers[position] = size_of(term)
        if 0 <= (axis := position - len(numbers) // 2) < len(abstract.spacings):
            expect_stride(numbers[position], abstract.spacings[axis])
    layout = Layout.from_numbers(numbers)
    memory = Storage.behind(buffer, abstract.unit, layout)
    storage = storage_as(abstract.dtype, memory, None if abstract.word is None else FieldStorage)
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
        case (Array() | Number()) as a, (Array() | Number()) as b if _are_kept_apart(a, b):
            return True
        case Number() as a, Number() as b if a.is_numpy:
            return a.payload != b.payload
        case Array() as a, Array() as b if _merged(a, b) is not None:
            mine, theirs = Layout.from_numbers(a.numbers), Layout.from_numbers(b.numbers)
            is_rearranged = mine.shape == theirs.shape and mine.strides != theirs.strides
            is_rearranged &= theirs.strides == Layout.dense(theirs.shape).strides
            return is_rearranged or bool(a.writeable) != bool(b.writeable)
        case Group() as a, Group() as b if a.structure == b.structure:
            return any(map(changes_kind, a.items, b.items))
    return _merged(start, end) is None
