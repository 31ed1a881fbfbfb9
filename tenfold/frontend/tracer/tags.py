"""Tagged scalars: those whose type depends on the path that the program has taken.

After `best = 0` and a loop that may assign it a float64, `best` is an int or a float64. It is held
as one number of a type that suits both, its *payload*, and a `Tag` says which type it really has.
Most operations need only the payload; `numpy/tagged.py` finds those that can tell.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import ml_dtypes
import numpy as np

from tenfold.frontend.tracer import scalar_kinds
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import Term, apply, assume, constant, select
from tenfold.frontend.tracer.scalar_kinds import FLOAT, INT, Kind
from tenfold.frontend.tracer.shape_env import MAX_INT, MIN_INT
from tenfold.frontend.tracer.values import Traced, TracedBool
from tenfold.runtime.dtypes import kind_of

CODE = np.dtype(np.int8)
# A type's code is its index here.
TYPES: tuple[type, ...] = (
    *scalar_kinds.DTYPES,
    *(np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
    *(np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.complex64, np.complex128),
)
# An int up to here is small: a float64 holds it. A short step leaves it so, since Python would
# take weeks to add up enough of them.
SMALL, SHORT_STEP = 2**52, 2**10
WIDE = -MIN_INT


@dataclass(frozen=True, eq=False)
class Tag:
    """Which of several types a scalar has."""

    types: frozenset[type]
    code: Term
    """The position in `TYPES` of the type that holds."""
    reach: int = 0
    """The greatest magnitude that the number has as a Python int."""
    whole: Term | None = None
    """The number as an int64, where it may be an integer that a float payload has rounded."""

    def holds(self, kind: type) -> Term:
        return self.code == TYPES.index(kind)


def in_order(types: Iterable[type]) -> list[type]:
    return sorted(types, key=TYPES.index)


def kind_of_type(kind: type) -> Kind:
    return kind if kind in scalar_kinds.DTYPES else np.dtype(kind)


@lru_cache(typed=True)
def type_of_kind(kind: Kind) -> type:
    """The Python type. It goes by name, because two of NumPy's types may have equal dtypes."""
    return np.dtype(kind.name).type if isinstance(kind, np.dtype) else kind


def payload_type(number: Any) -> type:
    kind = scalar_kinds.kind_of_scalar(number)
    assert kind is not None
    return type_of_kind(kind)


def tag_of(value: Any) -> Tag | None:
    return value.tag if isinstance(value, Traced) else None


def types_of(number: Any) -> frozenset[type]:
    return tag.types if (tag := tag_of(number)) else frozenset([payload_type(number)])


def code_of(number: Any) -> Term:
    tag = tag_of(number)
    return tag.code if tag else constant(TYPES.index(payload_type(number)), CODE)


def stride_magnitude(number: Any) -> int:
    if (tag := tag_of(number)) is not None:
        return tag.reach
    return max(map(abs, scalar_kinds.range_of(number))) if payload_type(number) is int else 0


def is_wide(reach: int) -> bool:
    """Whether a float64 may round an int of this magnitude."""
    return reach > SMALL + SHORT_STEP


def needs_whole(dtype: np.dtype, types: frozenset[type], reach: int) -> bool:
    return kind_of(dtype) in "fc" and (is_wide(reach) or bool(types & {np.int64, np.uint64}))


def whole_of(number: Any) -> Term:
    """Its value as an int64, if it is an integer."""
    if (tag := tag_of(number)) is not None and tag.whole is not None:
        return tag.whole
    if all(kind_of(np.dtype(kind)) in "fc" for kind in types_of(number)):
        return constant(0, INT)
    return scalar_kinds.scalar_term(number, INT)


def untagged(value: Any) -> Any:
    """The payload of a tagged scalar, and anything else as it is."""
    if tag_of(value) is None:
        return value
    return scalar_kinds.scalar_of(value.term, kind_of_type(payload_type(value)))


def tagged(payload: Any, tag: Tag) -> Any:
    """A new scalar, which has no tag if only one type is possible."""
    number = scalar_kinds.scalar_of(payload.term, kind_of_type(payload_type(payload)))
    number.tag = tag
    return variant(number, *tag.types) if len(tag.types) == 1 else number


def variant(number: Any, kind: type) -> Any:
    """What a tagged scalar is if it has this type. Otherwise the value means nothing."""
    tag, dtype = number.tag, np.dtype(kind)
    is_whole = tag.whole is not None and dtype.kind in "iu"
    term = (tag.whole if is_whole else number.term).astype(dtype)
    if kind is int and term.constant is None:
        term = apply("minimum", term.scalar(), MAX_INT)  # so that the payload gets no bounds
        assume(term, -tag.reach, min(tag.reach, MAX_INT))
    return scalar_kinds.scalar_of(term, kind_of_type(kind))


def has_type(number: Any, types: Iterable[type]) -> bool | TracedBool:
    """Whether a tagged scalar has one of these types."""
    tag = number.tag
    chosen = in_order(tag.types.intersection(types))
    if len(chosen) in (0, len(tag.types)):
        return bool(chosen)
    holds = tag.holds(chosen[0])
    for kind in chosen[1:]:
        holds |= tag.holds(kind)
    return TracedBool(holds)


def as_tagged_type(payload: np.ndarray, code: np.ndarray, whole: np.ndarray | None = None) -> Any:
    """The scalar that a compiled function has returned in these parts."""
    kind, number = TYPES[code], payload[()]
    if type(number) is kind:
        return number
    if whole is not None and issubclass(kind, (int, np.integer)):
        return kind(whole[()])
    return kind(number if issubclass(kind, (complex, np.complex64)) else number.real)


def as_tagged_types(payload: np.ndarray, codes: np.ndarray, whole: Any = None) -> list[Any]:
    """The list of scalars that a compiled function has returned in these parts."""

    def listed(kind: type, indices: Any) -> list[Any]:
        dtype = np.dtype(kind)
        numbers = (payload if whole is None or dtype.kind not in "iu" else whole)[indices]
        with np.errstate(all="ignore"):
            numbers = (numbers if dtype.kind == "c" else numbers.real).astype(dtype, copy=False)
        return numbers.tolist() if kind in scalar_kinds.DTYPES else list(numbers)

    counts = np.bincount(codes, minlength=1)
    items = listed(TYPES[usual := counts.argmax()], ...)
    for code in set(np.flatnonzero(counts)) - {usual}:
        indices = np.flatnonzero(codes == code)
        for index, number in zip(indices.tolist(), listed(TYPES[code], indices), strict=True):
            items[index] = number
    return items


def parts_of(number: Any) -> list[TracedArray]:
    """The arrays that `as_tagged_type` takes."""
    terms = (number.term, number.tag.code, number.tag.whole)
    return [TracedArray.of(term) for term in terms if term is not None]


def promotions(are_there: Mapping[type, Term]) -> dict[np.dtype, Term]:
    """Each dtype that an array may have, with its condition, given which types it has items of."""
    dtypes: dict[np.dtype, Term] = {}
    for kind, is_there in are_there.items():
        is_alone = reduce(operator.and_, (~holds for holds in dtypes.values()), is_there)
        cases = [(np.dtype(kind), is_alone)]
        for dtype, holds in dtypes.items():
            cases += [(dtype, holds & ~is_there), (np.result_type(dtype, kind), holds & is_there)]
        dtypes = by_dtype(cases)
    return dtypes


def by_dtype(cases: Iterable[tuple[np.dtype, Term]]) -> dict[np.dtype, Term]:
    """For each dtype, the condition that one of its cases holds."""
    dtypes: dict[np.dtype, Term] = {}
    for dtype, holds in cases:
        dtypes[dtype] = dtypes[dtype] | holds if dtype in dtypes else holds
    return dtypes


def payload_kind(numbers: Sequence[Any]) -> Kind:
    """Their common kind, or a wider one if that would round one of Python's numbers."""
    kind = scalar_kinds.common_kind(numbers)
    dtype = scalar_kinds.dtype_of_kind(kind)

    def is_rounded(number: Any) -> bool:
        if not scalar_kinds.is_python_number(number) or isinstance(number, bool):
            return False
        return isinstance(number, Traced) or np.array(number, dtype).item() != number

    is_narrow = kind_of(dtype) in "fc" and dtype not in (FLOAT, scalar_kinds.COMPLEX)
    return np.result_type(dtype, FLOAT) if is_narrow and any(map(is_rounded, numbers)) else kind


def have_one_type(numbers: Sequence[Any]) -> bool:
    return len(frozenset[type]().union(*map(types_of, numbers))) == 1


def last_of(numbers: Sequence[Any], conditions: Sequence[Term], payload: Any = None) -> Any:
    """The first number, unless one of the others has a condition that holds: then the last such."""

    def chosen(terms: Iterable[Term]) -> Term:
        best, *others = terms
        for condition, term in zip(conditions, others, strict=True):
            best = select(condition, term, best)
        return best

    if payload is None:
        kind = payload_kind(numbers)
        terms = (
            scalar_kinds.scalar_term(number, scalar_kinds.dtype_of_kind(kind)) for number in numbers
        )
        payload = scalar_kinds.scalar_of(chosen(terms), kind)
    if have_one_type(numbers):
        return payload
    types = frozenset[type]().union(*map(types_of, numbers))
    reach = max(map(stride_magnitude, numbers))
    has_whole = needs_whole(payload.term.dtype, types, reach)
    whole = chosen(map(whole_of, numbers)) if has_whole else None
    return tagged(payload, Tag(types, chosen(map(code_of, numbers)), reach, whole))
