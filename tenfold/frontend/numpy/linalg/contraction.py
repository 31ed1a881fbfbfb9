"""Contractions: sums of products over labelled axes. Each of NumPy's products is one."""

from __future__ import annotations

import itertools
import math
import operator
import re
import string
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim
from tenfold.dialect.types import BOOL
from tenfold.frontend.numpy import errstate
from tenfold.frontend.numpy.operands import (
    as_array,
    layout_like,
    result_layout,
    result_type,
    supported,
)
from tenfold.frontend.numpy.reductions import framework
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.views import reshape
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import raising
from tenfold.frontend.tracer.ir.bounds import estimate
from tenfold.frontend.tracer.ir.structure import matmul
from tenfold.frontend.tracer.ir.terms import Term, common_shape, require_equal
from tenfold.frontend.tracer.reductions import reduce

Labels = Sequence[Hashable]

# With no more rows or columns than this, a matmul does not repay copying its operands.
_THIN = 4


@dataclass(frozen=True, eq=False)
class Factor:
    """An array with a label for each axis. Axes with one label share an index."""

    array: TracedArray
    labels: Labels

    @property
    def extents(self) -> dict[Hashable, Dim]:
        return dict(zip(self.labels, self.array.shape, strict=True))

    def arranged(self, labels: Labels) -> TracedArray:
        """A view with these axes, of extent 1 if they are new. Any other axis is at index 0."""
        layout, extents = self.array.layout, self.extents
        steps = list(zip(self.labels, layout.strides, strict=True))
        shape = tuple(extents.get(label, 1) for label in labels)
        strides = tuple(sum(step for own, step in steps if own == label) for label in labels)
        return self.array.with_layout(Layout(shape, strides, layout.offset))

    def only(self, labels: Labels) -> Factor:
        return Factor(self.arranged(labels), labels)


def common_extents(factors: Sequence[Factor]) -> dict[Hashable, Dim]:
    """Each label's extent. An extent of 1 broadcasts."""
    extents: dict[Hashable, Dim] = {}
    try:
        for factor in factors:
            for label, extent in factor.extents.items():
                (extents[label],) = common_shape((extents.get(label, extent),), (extent,))
    except ValueError:
        shapes = " ".join(str(factor.array.shape) for factor in factors)
        raise ValueError(f"operands could not be broadcast together with shapes {shapes}") from None
    return extents


def contract(factors: Sequence[Factor], output: Labels, dtype: np.dtype) -> Term:
    """Multiply in `dtype`, and sum over the labels that `output` lacks."""
    extents = common_extents(factors)
    pending = [_prepared(factor, extents, dtype) for factor in factors]
    wide = framework.accumulator(dtype)
    while len(pending) > 2:
        pair = min(
            itertools.combinations(pending, 2),
            key=lambda pair: _cost(pair, _needed(pair, pending, output), extents),
        )
        kept = _needed(pair, pending, output)
        pending = [factor for factor in pending if factor not in pair]
        pending.insert(0, Factor(TracedArray.of(_product(pair, kept, wide)), kept))
    return _product(pending, output, wide).astype(dtype)


def errors_of(product: Term, factors: Sequence[Factor], output: Labels) -> errstate.Errors:
    """The floating-point errors of a contraction. Ask before anything is written."""
    if not raising() or product.kind not in "fc":
        return {}

    def largest(factor: Factor) -> Term:
        labels = [*output, *(label for label in factor.labels if label not in output)]
        sizes = errstate.magnitude(factor.arranged(labels).term)
        return reduce("maximum", sizes, range(len(output), len(labels)))

    return errstate.of_contraction(product, list(map(largest, factors)))


def _prepared(factor: Factor, extents: dict[Hashable, Dim], dtype: np.dtype) -> Factor:
    """The factor with diagonals taken, broadcast axes dropped, and values that fit `dtype`."""
    factor = factor.only([own for own, n in factor.extents.items() if n != 1 or extents[own] == 1])
    array, shape = factor.array, tuple(extents[label] for label in factor.labels)
    if array.shape != shape:  # run-time extents, which the program checks
        factor = Factor(TracedArray.of(array.term, layout_like(array, "K", shape)), factor.labels)
    if np.can_cast(factor.array.dtype, dtype):
        return factor  # converted when it is read, so that it stays a view until then
    return Factor(TracedArray.of(factor.array.term.astype(dtype)), factor.labels)


def _labels_of(factors: Sequence[Factor]) -> Labels:
    return list(dict.fromkeys(label for factor in factors for label in factor.labels))


def _needed(pair: Sequence[Factor], pending: Sequence[Factor], output: Labels) -> Labels:
    """The labels of the pair that cannot be summed yet."""
    later = {*output, *_labels_of([factor for factor in pending if factor not in pair])}
    return [label for label in _labels_of(pair) if label in later]


def _cost(pair: Sequence[Factor], kept: Labels, extents: dict[Hashable, Dim]) -> tuple[int, int]:
    """Take first the pair that leaves the least behind, and then the one with the least work."""
    size, work = (
        math.prod(estimate(extents[label]) for label in group) for group in (kept, _labels_of(pair))
    )
    return size - sum(math.prod(map(estimate, factor.array.shape)) for factor in pair), work


def _product(factors: Sequence[Factor], output: Labels, dtype: np.dtype) -> Term:
    """The contraction of one factor or two."""
    if len(factors) == 2:
        left, right = factors
        left = _summed_alone(left, {*output, *right.labels}, dtype)
        right = _summed_alone(right, {*output, *left.labels}, dtype)
        if (matrix := _matrix_product(left, right, output, dtype)) is not None:
            return matrix.arranged(output).term
        factors = left, right
    labels = [*output, *(label for label in _labels_of(factors) if label not in output)]
    product, *others = (factor.arranged(labels).term.astype(dtype) for factor in factors)
    for other in others:
        product = product & other if dtype == BOOL else product * other
    return reduce(framework.combiner_for("add", dtype), product, range(len(output), len(labels)))


def _summed_alone(factor: Factor, needed: Collection[Hashable], dtype: np.dtype) -> Factor:
    kept = [label for label in factor.labels if label in needed]
    if len(kept) == len(factor.labels):
        return factor
    return Factor(TracedArray.of(_product([factor], kept, dtype)), kept)


def _matrix_product(left: Factor, right: Factor, output: Labels, dtype: np.dtype) -> Factor | None:
    """None unless this multiplies matrices, in which each element is used many times."""
    extents = left.extents | right.extents
    rows = [label for label in output if label not in right.labels and extents[label] != 1]
    columns = [label for label in output if label not in left.labels and extents[label] != 1]
    summed = [left.labels[a] for a in left.array.layout.order if left.labels[a] not in output]
    if not (rows and columns and summed) or 0 in extents.values():
        return None
    if output.index(rows[-1]) > output.index(columns[-1]):
        return _matrix_product(right, left, output, dtype)

    def size(labels: Labels) -> Dim:
        return math.prod(extents[label] for label in labels)

    if len(summed) == 1:  # joining axes may take a copy, and batch axes take none
        rows, columns = rows[-1:], columns[-1:]
    elif min(estimate(size(rows)), estimate(size(columns))) <= _THIN:
        return None
    batch = [label for label in output if label not in (*rows, *columns)]

    def matrices(factor: Factor, down: Labels, across: Labels) -> Term:
        array = factor.arranged([*batch, *down, *across])
        joined = reshape(array, (*array.shape[: len(batch)], size(down), size(across)))
        # A count of true pairs may round, but never to zero.
        return joined.term.astype(np.float32 if dtype == BOOL else dtype)

    product = matmul(matrices(left, rows, summed), matrices(right, summed, columns)).astype(dtype)
    labels = [*batch, *rows, *columns]
    return Factor(reshape(TracedArray.of(product), [extents[label] for label in labels]), labels)


# `np.einsum`: its subscripts become the labels of a contraction.


_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def _spelled(sublist: Sequence[Any]) -> str:
    if any(item is not ... and not 0 <= operator.index(item) < len(_LETTERS) for item in sublist):
        raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
    return "".join("..." if item is ... else _LETTERS[item] for item in sublist)


def _split(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[str], str | None]:
    """The operands, the subscripts of each, and those of the output if they are given."""
    if isinstance(arguments[0], str):
        inputs, arrow, output = arguments[0].replace(" ", "").partition("->")
        return arguments[1:], inputs.split(","), output if arrow else None
    last = _spelled(arguments[-1]) if len(arguments) % 2 else None
    return arguments[:-1:2], [_spelled(sublist) for sublist in arguments[1::2]], last


def _parts(subscripts: str) -> tuple[str, bool, str]:
    """The letters before an ellipsis, whether there is one, and the letters after it."""
    if (match := _SUBSCRIPTS.fullmatch(subscripts)) is None:
        raise ValueError(f"einstein sum subscripts '{subscripts}' must be letters and one '...'")
    return match[1], match[2] is not None, match[3]


def _labelled(array: TracedArray, subscripts: str) -> Factor:
    """The axes under an ellipsis get negative numbers, so that they line up from the right."""
    before, has_ellipsis, after = _parts(subscripts)
    unnamed = array.ndim - len(before) - len(after)
    if unnamed < 0 or (unnamed and not has_ellipsis):
        raise ValueError(f"einstein sum subscripts '{subscripts}' do not fit shape {array.shape}")
    factor = Factor(array, [*before, *range(-unnamed, 0), *after])
    extents = tuple(factor.extents[label] for label in factor.labels)
    if not require_equal(extents, array.shape, "a repeated subscript has the extents {} and {}"):
        raise ValueError(
            f"a repeated subscript in '{subscripts}' has unequal extents {array.shape}"
        )
    return factor


def _output_labels(factors: Sequence[Factor], subscripts: str | None) -> Labels:
    used = [label for factor in factors for label in factor.labels]
    unnamed = sorted({label for label in used if isinstance(label, int)})
    if subscripts is None:
        return [*unnamed, *(letter for letter in _LETTERS if used.count(letter) == 1)]
    before, has_ellipsis, after = _parts(subscripts)
    if unnamed and not has_ellipsis:
        raise ValueError("output has more dimensions than subscripts, but no '...' for them")
    output: list[Hashable] = [*before, *unnamed, *after]
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise ValueError(f"each output subscript of '{subscripts}' must be an input's, used once")
    return output


def _memory_order(factors: Sequence[Factor], output: Labels, order: str) -> list[int]:
    """NumPy lays the result out as its iterator walks: along the summed axes too."""
    extents = common_extents(factors)
    labels = [*output, *sorted(set(extents) - set(output), key=str)]
    if order.upper() == "A":
        order = "F" if all(factor.array.is_contiguous("F") for factor in factors) else "C"
    views = [factor.arranged(labels) for factor in factors]
    layout = result_layout(views, tuple(extents[label] for label in labels), order)
    return [axis for axis in layout.order if axis < len(output)]


@implements(np.einsum)
def einsum(
    *arguments: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: str | None = "K",
    casting: Any = "safe",
) -> Any:
    """`optimize` is not needed: the operands are always taken two at a time."""
    operands, inputs, subscripts = _split(arguments)
    if len(operands) != len(inputs) or not operands:
        raise ValueError(
            f"einsum has subscripts for {len(inputs)} operands, but got {len(operands)}"
        )
    arrays, target = [as_array(operand) for operand in operands], framework.as_out(out)
    factors = list(map(_labelled, arrays, inputs))
    output = _output_labels(factors, subscripts)
    if len(factors) == 1 and target is None and set(output) == set(factors[0].labels):
        view = factors[0].arranged(output)
        return view if view.ndim else framework.deliver(view.term)

    targets = [] if target is None else [target]
    dtype = result_type(*arrays, *targets) if dtype is None else supported(dtype)
    casts = [*((array.dtype, dtype) for array in arrays), *((dtype, t.dtype) for t in targets)]
    for source, goal in casts:
        if not np.can_cast(source, goal, casting):
            raise TypeError(f"Cannot cast {source!r} to {goal!r} according to the rule {casting!r}")
    result = contract(factors, output, dtype)
    if result.kind == "f" and set(output) == set(common_extents(factors)):
        result += 0  # NumPy adds even a single product to +0.0
    result = framework.broadcast_to_out(out, result, range(len(output)))
    return framework.deliver(result, out, _memory_order(factors, output, order or "K"))
