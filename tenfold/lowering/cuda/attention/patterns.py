"""Find attention among tensor ops.

Patterns are matched on *elements*: a tensor and the point at which it is taken. So no transpose,
broadcast or order of operands needs a case of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.elementwise import ELEMENTWISE_OPS, ElementwiseOp
from tenfold.dialect.kernel.accesses import Address
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import ReduceOp
from tenfold.dialect.tensor.references import AllocOp, ReadOp, WriteOp, layout_of, root_of
from tenfold.dialect.tensor.reindexing import ReindexOp, rows_between
from tenfold.dialect.tensor.values import ConvertOp, constant_value
from tenfold.dialect.types import INDEX, dtype_of, extents_of
from tenfold.lowering.analysis.tensors import View, is_tensor, users_of, views_and_users
from tenfold.lowering.fusion.scalarize import Point, beneath_views
from tenfold.runtime.dtypes import kind_of

# At most this many ops may lie between the first product and the results.
MAX_OPS = 96

_Arithmetic = ElementwiseOp | ConvertOp

# For each read, the write whose value it gets, and how it indexes that.
_Sources = dict[ReadOp, tuple[WriteOp, list[list[Dim]]]]


class Element(NamedTuple):
    """One element of a tensor that is not a view, or a scalar."""

    value: SSAValue
    point: Point

    @staticmethod
    def of(value: SSAValue, point: Sequence[Address]) -> Element:
        value, at = beneath_views(value, tuple(point))
        return Element(value, at)

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.value.type)

    @property
    def operands(self) -> list[Element]:
        """The elements that it is computed from, if it is computed element by element."""
        op = self.value.owner
        if not (isinstance(op, _Arithmetic) and is_tensor(self.value)):
            return []
        return [Element.of(operand, self.point) for operand in op.operands]

    def computes(self, *names: str) -> bool:
        is_named = any(isinstance(self.value.owner, ELEMENTWISE_OPS[name]) for name in names)
        return is_named and is_tensor(self.value)

    def varies_with(self, axis: SSAValue) -> bool:
        return any(index is axis for address in self.point for _, index in address.terms)

    @property
    def conversions(self) -> list[Element]:
        """Itself, and each float that it was converted from."""
        for source in self.operands if isinstance(self.value.owner, ConvertOp) else ():
            if kind_of(source.dtype) == kind_of(self.dtype) == "f":
                return [self, *source.conversions]
        return [self]

    def walk(self, enters: Callable[[Element], bool] = lambda _: True) -> list[Element]:
        """Itself, and the elements that it is computed from."""
        found, seen = [self], {self}
        for element in found:
            for operand in element.operands if enters(element) else ():
                if operand not in seen:
                    seen.add(operand)
                    found.append(operand)
        return found


class Factor(NamedTuple):
    """An operand of a product, at a point."""

    matmul: MatmulOp
    side: int
    point: Point

    @property
    def element(self) -> Element:
        return Element.of(self.matmul.operands[self.side], self.point)


class Axes(NamedTuple):
    """The indices of an attention."""

    batch: Sequence[SSAValue]
    query: SSAValue
    key: SSAValue
    depth: SSAValue
    """Along a query or a key."""
    column: SSAValue
    """Along a value or a result."""


@dataclass(frozen=True)
class Attention:
    """A match: the parts of an attention, in the order in which they are computed."""

    axes: Axes
    extents: dict[SSAValue, Dim]
    queries: Factor
    keys: Factor
    dot: Element
    score: Element
    top: Element
    """The maximum of a row of scores."""
    term: Element
    total: Element
    """The sum of a row of terms, which are the exponentials."""
    weights: Factor
    weight_dtypes: set[np.dtype]
    """All that a weight passes through, from the subtraction of the maximum on."""
    values: Factor
    mixed: Element
    result: SSAValue
    point: Point
    """Of the result."""
    inputs: list[Element]
    """What the arithmetic takes that does not come from the first product."""


def attention_at(matmul: MatmulOp) -> Attention | None:
    """The attention that has this as its second product, with the longest epilogue."""
    for side in (0, 1):
        point = tuple(map(Address.along, Block(arg_types=[INDEX] * len(matmul.shape)).args))
        key = point[-1 - side].terms[0][1]
        if _steps_to_exp(Element.of(matmul.operands[side], point), key):
            matches = (_match(matmul, side, result) for result in reversed(_ends_after(matmul)))
            if found := next(filter(None, matches), None):
                return found
    return None


def _ends_after(matmul: MatmulOp) -> list[SSAValue]:
    """The values at which an epilogue could end, since nothing else needs an earlier one."""
    members: list[Operation] = [matmul]
    ends: list[SSAValue] = [matmul.result]
    size = math.prod(matmul.shape)
    op: Operation | None = matmul
    while op is not None and len(members) < MAX_OPS:
        waiting = {user for member in members for user in users_of(member)}.difference(members)
        while op is not None and op not in waiting:
            op = op.next_op
        if not isinstance(op, _Arithmetic | ReindexOp) or math.prod(extents_of(op.result)) != size:
            break
        members.append(op)
        ends += [op.result] * (waiting == {op})
    return ends


def _factors_of(matmul: Element, axis: SSAValue) -> list[Factor]:
    op, (*batch, row, column) = matmul.value.owner, matmul.point
    assert isinstance(op, MatmulOp)
    return [
        Factor(op, 0, (*batch, row, Address.along(axis))),
        Factor(op, 1, (*batch, Address.along(axis), column)),
    ]


def _steps_to_exp(weight: Element, key: SSAValue) -> list[Element]:
    """The elements from a weight down to its `exp`, if only factors of the row lie between."""
    steps = weight.conversions
    while steps[-1].computes("multiply", "divide"):
        operands = steps[-1].operands
        varying = [operand for operand in operands if operand.varies_with(key)]
        if len(varying) != 1 or (steps[-1].computes("divide") and varying[0] != operands[0]):
            return []
        steps += varying[0].conversions
    return steps if steps[-1].computes("exp") else []


def _term_of(total: Element, combiner: str, key: SSAValue, length: Dim) -> Element | None:
    """What a reduction over the keys combines."""
    op = total.value.owner
    if not isinstance(op, ReduceOp) or op.combiner.data != combiner or len(op.axes) != 1:
        return None
    (axis,) = op.axes.get_values()
    if extents_of(op.input)[axis] != length or total.varies_with(key):
        return None
    return Element.of(op.input, (*total.point[:axis], Address.along(key), *total.point[axis:]))


def _bounds_below(pivot: Element) -> Iterator[Element]:
    """The elements that what is subtracted from the scores is sure not to be less than."""
    yield pivot
    if pivot.computes("maximum"):
        yield from pivot.operands
    elif pivot.computes("select"):  # `where(top == -inf, 0, top)`
        test, _, otherwise = pivot.operands
        if test.computes("equal") and test.operands[0] == otherwise:
            yield from [otherwise] * bool(constant_value(test.operands[1].value) == -np.inf)


def _axes_of(matmul: MatmulOp, side: int, result: SSAValue) -> tuple[Axes, Point, Element] | None:
    """The axes of the result, its point, and the element of the product that this needs."""
    shape = extents_of(result)
    key, depth, *own = Block(arg_types=[INDEX] * (2 + len(shape))).args
    point = tuple(
        Address() if n == 1 else Address.along(a) for a, n in zip(own, shape, strict=True)
    )
    behind = _dependents_of(matmul, result)
    needed = Element.of(result, point).walk(lambda element: element.value.owner in behind)
    found = [element for element in needed if element.value.owner is matmul]
    if len(found) != 1:
        return None
    *batch, row, column = found[0].point
    last = [axis for at in (row, column) for axis in own if at == Address.along(axis)]
    if len(set(last)) != 2 or any(index in last for at in batch for _, index in at.terms):
        return None
    others = [axis for axis, n in zip(own, shape, strict=True) if axis not in last and n != 1]
    return Axes(others, last[side], key, depth, last[1 - side]), point, found[0]


def _dependents_of(first: Operation, result: SSAValue) -> set[Operation]:
    """`first`, and the ops that use it in any way before the result. Empty if they are too many."""
    found = [first]
    for op in found:
        if len(found) > MAX_OPS:
            return set()
        if len(op.results) == 1 and op.results[0] is not result:
            found += [user for user in dict.fromkeys(users_of(op)) if user not in found]
    return set(found)


def _match(matmul: MatmulOp, side: int, result: SSAValue) -> Attention | None:
    if (space := _axes_of(matmul, side, result)) is None:
        return None
    (axes, point, mixed), length = space, extents_of(matmul.left)[-1]
    weights, values = _factors_of(mixed, axes.key)[:: 1 - 2 * side]
    if not (steps := _steps_to_exp(weights.element, axes.key)):
        return None
    exponent = steps[-1].operands[0].conversions
    if not exponent[-1].computes("subtract"):
        return None
    score, pivot = exponent[-1].operands
    tops = (e for e in _bounds_below(pivot) if _term_of(e, "maximum", axes.key, length) == score)
    if pivot.varies_with(axes.key) or (top := next(tops, None)) is None:
        return None

    end = Element.of(result, point)
    terms = {e: _term_of(e, "add", axes.key, length) for e in (*steps[0].walk(), *end.walk())}
    sums = [(term, e) for e, term in terms.items() if term and steps[-1] in term.conversions]
    dots = [(e, pair) for e in score.walk() if (pair := _queries_and_keys(e, axes))]
    if not sums or not dots or sums[0][1].varies_with(axes.column):
        return None
    (term, total), (dot, (queries, keys)) = sums[0], dots[0]

    inside = _dependents_of(queries.matmul, result)
    stages = {score: {dot}, term: {score, top}, steps[0]: {score, top, total}}
    inputs = _inputs_of(stages | {end: {mixed, top, total}}, inside)
    if inputs is None or not _is_private(inside, result) or values.element.value.owner in inside:
        return None
    extents = {axes.key: length, axes.depth: extents_of(queries.matmul.left)[-1]}
    extents |= {
        at.terms[0][1]: n for at, n in zip(point, extents_of(result), strict=True) if at.terms
    }
    return Attention(
        axes=axes,
        extents=extents,
        queries=queries,
        keys=keys,
        dot=dot,
        score=score,
        top=top,
        term=term,
        total=total,
        weights=weights,
        weight_dtypes={element.dtype for element in (*steps, *exponent)},
        values=values,
        mixed=mixed,
        result=result,
        point=point,
        inputs=inputs,
    )


def _queries_and_keys(dot: Element, axes: Axes) -> tuple[Factor, Factor] | None:
    if not isinstance(dot.value.owner, MatmulOp) or kind_of(dot.dtype) != "f":
        return None
    factors = _factors_of(dot, axes.depth)
    for queries, keys in (factors, factors[::-1]):
        rows = [
            [factor.element.varies_with(axis) for axis in (axes.query, axes.key)]
            for factor in (queries, keys)
        ]
        if rows == [[True, False], [False, True]]:
            return queries, keys
    return None


def _inputs_of(stages: dict[Element, set[Element]], inside: set[Operation]) -> list[Element] | None:
    """The stages' inputs; None if one reaches the first product but through its listed elements."""
    inputs: dict[Element, None] = {}
    for end, given in stages.items():
        for element in end.walk(lambda e: e not in given and e.value.owner in inside):  # noqa: B023
            if element.value.owner not in inside:
                inputs[element] = None
            elif element not in given and not element.operands:
                return None
    return list(inputs)


def _is_private(inside: set[Operation], result: SSAValue) -> bool:
    """Whether these ops serve nothing but the result. None of them is unused."""
    kinds = _Arithmetic | View | MatmulOp | ReduceOp
    return result.owner in inside and all(isinstance(op, kinds) for op in inside)


class Forwarding:
    """Store-to-load forwarding, for a softmax that is written in place, as in `e /= e.sum()`.

        write %a, %tmp; exp(read %tmp)   ->   exp(%a)

    It bypasses the temporaries between a product and earlier ones, and must be kept or undone.
    """

    def __init__(self, matmul: MatmulOp) -> None:
        self._before: dict[Operation, Sequence[SSAValue]] = {}
        self._writes: list[WriteOp] = []
        ops: list[Operation] = [matmul]
        for op in ops:
            for number in range(len(op.operands) if len(ops) < MAX_OPS else 0):
                while isinstance(read := op.operands[number].owner, ReadOp) and self._bypass(read):
                    pass
                source = op.operands[number].owner
                is_new = source not in ops and not isinstance(source, MatmulOp)
                if is_new and isinstance(source, Operation) and is_tensor(op.operands[number]):
                    ops.append(source)

    def __bool__(self) -> bool:
        return bool(self._writes)

    def keep(self) -> None:
        for write in self._writes:
            erase(write)

    def undo(self) -> None:
        for op, operands in self._before.items():
            op.operands = operands

    def _bypass(self, read: ReadOp) -> bool:
        writes, sources = _accesses_of(root_of(read.reference))
        if read not in sources:
            return False
        for reader, (write, rows) in sources.items():
            value = OpBuilder.before(reader).folded(ReindexOp.of(write.value, reader.shape, rows))
            for use in list(reader.result.uses):
                self._before.setdefault(use.operation, tuple(use.operation.operands))
                use.operation.operands[use.index] = value
        for write in writes:
            self._before.setdefault(write, tuple(write.operands))
            write.operands = []
        self._writes += writes
        return True


def _accesses_of(root: SSAValue) -> tuple[list[WriteOp], _Sources]:
    """A temporary's writes and reads, if all are in one block and each read is of one write."""
    if not isinstance(alloc := root.owner, AllocOp):
        return [], {}
    accesses = set(views_and_users(root)[1])
    if not all(isinstance(op, ReadOp | WriteOp) and op.parent is alloc.parent for op in accesses):
        return [], {}
    writes, sources, op = list[WriteOp](), _Sources(), alloc.next_op
    while op is not None and len(writes) + len(sources) < len(accesses):
        if op in accesses and isinstance(op, WriteOp):
            writes.append(op)
        elif op in accesses and isinstance(op, ReadOp):
            if not writes or (rows := _rows_within(writes[-1], op)) is None:
                return [], {}
            sources[op] = writes[-1], rows
        op = op.next_op
    return writes, sources


def _rows_within(write: WriteOp, read: ReadOp) -> list[list[Dim]] | None:
    whole, part = layout_of(write.reference), layout_of(read.reference)
    is_dense = whole.size != 0 and whole.same_elements(Layout.dense(whole.shape, whole.order))
    if not is_dense or (whole.is_static and not part.is_static):
        return None
    if whole.is_static and part.span.stop > whole.span.stop:
        return None
    return rows_between(whole, part)
