"""`np.einsum`: its subscripts become the labels of a contraction."""

from __future__ import annotations

import operator
import re
import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tenfold.frontend.numpy.linalg.contraction import Factor, Labels, common_extents, contract
from tenfold.frontend.numpy.operands import as_array, result_layout, result_type, supported
from tenfold.frontend.numpy.reductions.framework import as_out, broadcast_to_out, deliver
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import require_equal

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
    arrays, target = [as_array(operand) for operand in operands], as_out(out)
    factors = list(map(_labelled, arrays, inputs))
    output = _output_labels(factors, subscripts)
    if len(factors) == 1 and target is None and set(output) == set(factors[0].labels):
        view = factors[0].arranged(output)
        return view if view.ndim else deliver(view.term)

    targets = [] if target is None else [target]
    dtype = result_type(*arrays, *targets) if dtype is None else supported(dtype)
    casts = [*((array.dtype, dtype) for array in arrays), *((dtype, t.dtype) for t in targets)]
    for source, goal in casts:
        if not np.can_cast(source, goal, casting):
            raise TypeError(f"Cannot cast {source!r} to {goal!r} according to the rule {casting!r}")
    result = contract(factors, output, dtype)
    if result.kind == "f" and set(output) == set(common_extents(factors)):
        result += 0  # NumPy adds even a single product to +0.0
    result = broadcast_to_out(out, result, range(len(output)))
    return deliver(result, out, _memory_order(factors, output, order or "K"))
