"""The abstract value of a number that the program carries, and when two numbers can share one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from tenfold.dialect.types import INT64
from tenfold.frontend.tracer import scalar_kinds, tags
from tenfold.frontend.tracer.ir.terms import Term
from tenfold.frontend.tracer.values import PLAIN, Traced, TracedInt


@dataclass(frozen=True)
class Number:
    """A scalar of Python's or of NumPy's, or one of several such types with a tag."""

    dtype: np.dtype
    is_numpy: bool
    types: frozenset[type] = frozenset()
    """Those that it may have, if there are several. It then has a tag."""
    reach: int = 0
    """For its tag: one of three magnitudes, so that a loop settles."""
    classes: frozenset[Any] = PLAIN
    """Where NumPy has an array of a subclass, with no axes, in place of a scalar."""

    @staticmethod
    def of(
        kind: scalar_kinds.Kind, types: frozenset[type], reach: int, classes: frozenset[Any]
    ) -> Number:
        number = Number(
            scalar_kinds.dtype_of_kind(kind), isinstance(kind, np.dtype), classes=classes
        )
        if len(types) == 1:
            return number
        most = (
            2**31 if number.dtype == np.int32 else tags.WIDE if tags.is_wide(reach) else tags.SMALL
        )
        return replace(number, types=types, reach=most * (int in types))

    @property
    def kind(self) -> scalar_kinds.Kind:
        return self.dtype if self.is_numpy else type(self.dtype.type(0).item())

    @property
    def payload(self) -> Number:
        return Number(self.dtype, self.is_numpy)

    @property
    def lossless(self) -> Number:
        """The same, with a payload that holds every value of its types."""
        if not (self.types and self.is_numpy):
            return self
        return Number.of(np.result_type(*self.types), self.types, self.reach, self.classes)

    @property
    def has_whole(self) -> bool:
        return tags.needs_whole(self.dtype, self.types, self.reach)

    @property
    def dtypes(self) -> list[np.dtype]:
        """The dtypes of its payload, and of the parts of its tag."""
        return [self.dtype, *[tags.CODE] * bool(self.types), *[INT64] * self.has_whole]

    def terms_of(self, number: Any) -> list[Term]:
        """A value of it as one term for each of its dtypes."""
        terms = [scalar_kinds.scalar_term(number, self.dtype)]
        terms += [tags.code_of(number)] if self.types else []
        return terms + ([tags.whole_of(number)] if self.has_whole else [])

    def from_terms(self, payload: Term, *tag: Term) -> Any:
        """The reverse of `terms_of`."""
        number = scalar_kinds.scalar_of(payload, self.kind)
        number.may_be_alias, number.classes = True, self.classes
        if tag:
            number.tag = tags.Tag(self.types, tag[0], self.reach, *tag[1:])
        return number


@dataclass(frozen=True)
class NumberFacts:
    """All that decides which abstract value a number can share with another."""

    abstract: Number
    types: frozenset[type]
    reach: int
    samples: tuple[Any, ...]
    """Constants that promote as it does. A Python float takes on a NumPy one's dtype."""
    is_constant: bool = False

    @staticmethod
    def of_abstract(abstract: Number) -> NumberFacts:
        types = abstract.types or frozenset([tags.type_of_kind(abstract.kind)])
        reach = abstract.reach if abstract.types else tags.WIDE * (int in types)
        zero = abstract.dtype.type(0)
        sample = (
            zero
            if abstract.is_numpy
            else scalar_kinds.MAX_INT
            if abstract.dtype == INT64
            else zero.item()
        )
        return NumberFacts(abstract, types, reach, (sample,))

    @staticmethod
    def of_value(number: Any) -> NumberFacts:
        kind, types, reach = (
            scalar_kinds.kind_of_scalar(number),
            tags.types_of(number),
            tags.stride_magnitude(number),
        )
        assert kind is not None
        abstract = Number.of(
            kind, types, reach, number.classes if isinstance(number, Traced) else PLAIN
        )
        if type(number) is TracedInt:
            return NumberFacts(abstract, types, reach, scalar_kinds.range_of(number))
        if isinstance(number, Traced) or abstract.is_numpy:
            return NumberFacts(abstract, types, reach, NumberFacts.of_abstract(abstract).samples)
        return NumberFacts(abstract, types, reach, (number,), is_constant=True)


def common_number(*numbers: NumberFacts) -> Number:
    """The number with the type that NumPy would give an array of them."""
    kind = scalar_kinds.common_kind([sample for number in numbers for sample in number.samples])
    types = frozenset[type]().union(*(number.types for number in numbers))
    classes = frozenset[Any]().union(*(number.abstract.classes for number in numbers))
    return Number.of(kind, types, max(number.reach for number in numbers), classes)


@lru_cache(maxsize=4096)  # every branch asks, for each number that it can reach
def shared_number(first: NumberFacts, second: NumberFacts) -> Number | None:
    """Their common number, if both give the same results in it as in their own types."""
    common = common_number(first, second)
    return (
        common if _computes_in(first, common.dtype) and _computes_in(second, common.dtype) else None
    )


def _computes_in(number: NumberFacts, dtype: np.dtype) -> bool:
    own = number.abstract
    if own.dtype in (dtype, bool):
        return True
    if own.is_numpy:
        return own.dtype == np.int32 and dtype == INT64
    if dtype.kind in "iu":  # a narrow or an unsigned one soon wraps around
        return dtype == np.int32
    if dtype not in (np.float64, np.complex128):
        return False
    return own.dtype != INT64 or (number.is_constant and abs(number.samples[0]) <= 2**53)
