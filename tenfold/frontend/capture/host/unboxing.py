"""Unboxing: the lines with which a site checks a result and takes it apart, and the traced value.

For the prediction `(float64[?], int)`, of a result in `v`:

    test    type(v) is tuple and len(v) == 2 and type(v[0]) is ndarray and v[0].ndim == 1 and ...
    words   ascontiguousarray(v[0]), v[0].shape[0], v[1]       ->  memref<?xf64>, i64, i64
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import f64, i64
from xdsl.ir import Attribute, SSAValue

from tenfold.dialect.layout import Layout, buffer_type
from tenfold.dialect.types import part_dtype
from tenfold.frontend.capture.host.predictions import (
    Argument,
    Array,
    Constant,
    Either,
    Number,
    Object,
    Prediction,
    Record,
)
from tenfold.frontend.capture.host.sites import Site, Sites
from tenfold.frontend.capture.inputs.kinds import reach_of_class
from tenfold.frontend.tracer import scalar_kinds, tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.encoded import Encoded, encoded, is_encodable, raw_dtype, raw_of
from tenfold.frontend.tracer.ir.split_storage import storage_as
from tenfold.frontend.tracer.ir.storage import Storage, in_parts
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, size_up_to
from tenfold.frontend.tracer.objects import Reach, TracedObject
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import TracedUnion, as_one_number
from tenfold.limits import EXTENT_BOUND
from tenfold.pytree import leaves_of
from tenfold.runtime.dtypes import kind_of
from tenfold.runtime.guards import same

Build = Callable[[Iterator[SSAValue]], Any]


class Word(NamedTuple):
    """One result of the op."""

    expression: str
    type: Attribute
    unused: str = "0"
    """What to give where another option holds."""


class Unboxed(NamedTuple):
    """How a predicted value goes from Python to the program."""

    test: str
    words: list[Word]
    variables: list[tuple[str, str]]
    """Each run-time object's, with its expression."""
    build: Build
    """Takes the op's results."""


class Unboxing:
    """Unboxes the result of one call."""

    def __init__(
        self,
        sites: Sites,
        site: Site,
        key: Hashable,
        reach: Reach,
        arguments: Mapping[Argument, tuple[Any, str]],
    ) -> None:
        """`arguments` are the traced ones, each with its name in the site."""
        self._sites, self._site, self._key = sites, site, key
        self._reach, self._arguments = reach, arguments
        self._constant, self._choices = current().guards.constant, 0
        self.adopts = True
        """Whether the program may take over an array, and not leave it a run-time object."""
        self.is_held = False
        """Whether Python holds the result's arrays too, and would miss a write to a copy."""

    def of(self, prediction: Prediction, value: str) -> Unboxed:
        match prediction:
            case Constant(constant):
                test = f"{self._constant(same)}({value}, {self._constant(constant)})"
                test = f"{value} is None" if constant is None else test
                return Unboxed(test, [], [], lambda _: constant)
            case Number():
                return self._number(prediction.kind, value)
            case Array() if not self.adopts:
                return self.boxed(Object(prediction.kind), value)
            case Array():
                return self._array(prediction, value)
            case Record():
                return self._record(prediction, value)
            case Either():
                return self._either(prediction, value)
        return self.boxed(prediction, value)

    def _has_type(self, value: str, kind: type) -> str:
        return f"type({value}) is {self._constant(kind)}"

    def _number(self, kind: type, value: str) -> Unboxed:
        test, number = self._has_type(value, kind), tags.kind_of_type(kind)
        test += f" and -2**63 <= {value} < 2**63" * (kind is int)
        dtype = scalar_kinds.dtype_of_kind(number)
        words = {
            "b": [Word(f"1 if {value} else 0", i64)],
            "f": [Word(value, f64)],
            "c": [Word(f"{value}.real", f64), Word(f"{value}.imag", f64)],
        }.get(kind_of(dtype), [Word(value, i64)])

        def build(values: Iterator[SSAValue]) -> Any:
            term = Term(next(values))
            term = ComplexTerm(term, Term(next(values))) if dtype.kind == "c" else term
            return scalar_kinds.scalar_of(term.astype(dtype), number)

        return Unboxed(test, words, [], build)

    def _array(self, array: Array, value: str) -> Unboxed:
        trace, constant = current(), self._constant
        given, name = self._arguments.get(array.argument, (None, ""))  # type: ignore[arg-type]
        if isinstance(given, TracedArray | Encoded):
            return Unboxed(f"{value} is {name}", [], [], lambda _: given)
        if trace.plan[Decision.BRANCH_ON_VIEW].get(self._key):
            return self.boxed(Object(array.kind, array.shares), value)  # a copy would not do
        if array.dtype.names and trace.open_gradients:  # which follows objects, and not words
            return self.boxed(Object(array.kind, array.shares), value)
        if is_encodable(array.dtype):
            return self._encoded(array, value)
        dtype, shape, unit = array.dtype, array.shape, part_dtype(array.dtype)
        tests = [self._has_type(value, np.ndarray), f"{value}.dtype == {constant(dtype)}"]
        tests.append(f"{value}.dtype.metadata is None")
        if not all(type(extent) is int for extent in shape):
            tests.append(f"{value}.ndim == {len(shape)}")
            tests += [f"{value}.shape[{n}] == {e}" for n, e in enumerate(shape) if type(e) is int]
        else:
            tests.append(f"{value}.shape == {shape}")
        is_c = array.order == tuple(range(len(shape)))
        dense = (
            f"{constant(np.ascontiguousarray)}({value}{'' if is_c else f'.transpose{array.order}'})"
        )
        size = math.prod(n if type(n) is int else 0 for n in shape)
        room = f"{constant(np.empty)}({size}, {constant(dtype)})"
        words = [Word(dense, buffer_type(unit), room)]
        words += [Word(f"{value}.shape[{n}]", i64) for n, e in enumerate(shape) if e is None]
        self._sites.adopts = True

        def build(values: Iterator[SSAValue]) -> TracedArray:
            buffer = next(values)
            extents = [
                size_up_to(Term(next(values)), EXTENT_BOUND) if n is None else n for n in shape
            ]
            layout = Layout.dense(tuple(extents), array.order)
            placed = in_parts(layout) if dtype.kind == "c" else layout
            traced = TracedArray(
                storage_as(dtype, Storage.behind(buffer, unit, placed)), placed, dtype
            )
            if trace.plan[Decision.COPY_RESULTS]:
                traced = TracedArray.of(traced.term, layout)
            for source in (*self._views(array), traced) if array.shares else ():
                trace.flow.note_copy(self._key, source, traced)
            if self.is_held:
                trace.notes.held.append((self._key, traced.storage.memory))
            return traced

        return Unboxed(" and ".join(tests), words, [], build)

    def _encoded(self, array: Array, value: str) -> Unboxed:
        words, constant = raw_dtype(array.dtype), self._constant
        raw = f"{constant(raw_of)}({value}, {constant(words)})"
        if issubclass(array.kind, np.generic):
            plain = self._number(np.int64, f"{value}.view({constant(words)})")
        else:
            shape, order = array.shape + words.shape, array.order + (len(array.shape),) * words.ndim
            plain = self._array(Array(words.base, shape, order, array.shares), raw)
        test = f"{self._has_type(value, array.kind)} and {value}.dtype == {constant(array.dtype)}"
        return plain._replace(
            test=f"{test} and {plain.test}",
            build=lambda values: encoded(plain.build(values), array.dtype, array.kind),
        )

    def _views(self, prediction: Array | Object) -> list[TracedArray]:
        """The traced arrays whose memory a result may share."""
        leaves = leaves_of([self._arguments.get(name, (None,))[0] for name in prediction.shares])
        arrays = [view for leaf in leaves if type(leaf) is TracedObject for view in leaf.views]
        arrays += [leaf.raw for leaf in leaves if isinstance(leaf, Encoded)]
        return arrays + [a for a in leaves if type(a) is TracedArray and not a.is_constant]

    def _record(self, record: Record, value: str) -> Unboxed:
        items = [self.of(item, f"{value}[{n}]") for n, item in enumerate(record.items)]
        tests = [self._has_type(value, record.kind), f"len({value}) == {len(items)}"]
        return Unboxed(
            " and ".join([*tests, *(item.test for item in items)]),
            [word for item in items for word in item.words],
            [pair for item in items for pair in item.variables],
            lambda values: tuple.__new__(record.kind, [item.build(values) for item in items]),
        )

    def _either(self, either: Either, value: str) -> Unboxed:
        self._choices += 1
        tag, options = f"t{self._choices}", [self.of(option, value) for option in either.options]
        choice = "".join(f"{n} if {option.test} else " for n, option in enumerate(options))
        words, variables = [Word(tag, i64)], []
        for n, option in enumerate(options):
            for expression, type, unused in option.words:
                words.append(Word(f"({expression}) if {tag} == {n} else {unused}", type, unused))
            variables += [
                (name, f"({e}) if {tag} == {n} else None") for name, e in option.variables
            ]

        def build(values: Iterator[SSAValue]) -> Any:
            term = Term(next(values))
            return as_one_number(TracedUnion(term, [option.build(values) for option in options]))

        return Unboxed(f"({tag} := {choice}-1) >= 0", words, variables, build)

    def boxed(self, prediction: Object | None, value: str) -> Unboxed:
        """The value as a run-time object. With no prediction, its class is not known."""
        name, kind = self._sites.variable(self._site), prediction.kind if prediction else None
        reach = max(self._reach, reach_of_class(kind)) if kind else self._reach
        reach = min(reach, Reach.OUTSIDE) if kind is np.ndarray else reach  # it can be put back
        traced = TracedObject(name, kind, reach, self._key)
        traced.views = self._views(prediction) if prediction else ()
        traced.values = [*self._site.scalars, *(array.buffer for array in self._site.ins)]
        test = "True" if kind is None or kind is object else self._has_type(value, kind)
        return Unboxed(test, [], [(name, value)], lambda _: traced)
