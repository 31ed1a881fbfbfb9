"""The hook for `is`, whose operands may be copies of the objects that Python would have."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from xdsl.ir import OpResult

from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import BOOL
from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.control_flow.groups import require_original
from tenfold.frontend.capture.control_flow.plan import current_flow
from tenfold.frontend.capture.control_flow.variants import for_each_type
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.numpy.indexing.masks import Selection
from tenfold.frontend.numpy.scalars.conversions import as_bool
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.scalar_kinds import scalar_term
from tenfold.frontend.tracer.trace import WrongType, current, refuse
from tenfold.frontend.tracer.values import Traced, TracedArray, TracedBool, TracedFloat, TracedInt


def identical(inputs: InputCapture, a: Any, b: Any) -> Any:
    """`a is b`. One outside value reached in two ways has two stand-ins."""
    for choice, other in ((a, b), (b, a)):
        if type(choice) is TracedUnion and a is not b:
            return choice.answer(functools.partial(identical, inputs, other))
        if a is not b and (tag := tags.tag_of(choice)) and tag.types & {bool, int, float}:
            return for_each_type(choice, functools.partial(identical, inputs, other))
    if {type(a), type(b)} == {Selection, TracedArray}:  # as `np.ascontiguousarray(y) is y`
        a, b = (v.compacted() if type(v) is Selection and not v.is_lazy else v for v in (a, b))
    if a is not b and _may_be_one_array(a, b):
        current().needs_unrolling("`is` cannot tell what a compiled loop or branch has handed on")
    if a is not b and a.__class__ is b.__class__:
        require_original(a)
        require_original(b)
        _keep_list_items_in_python(a, b)
    for carried, sentinel in ((a, b), (b, a)):
        if type(sentinel) is float and _is_carried_float(carried):
            return carried != carried if sentinel != sentinel else carried == sentinel
    if {type(a), type(b)} & {TracedBool, TracedInt} and a.__class__ is b.__class__:
        return a == b  # as in `found is True`
    is_unknown = any(isinstance(v, Traced) and not v.has_value for v in (a, b))
    if is_unknown and a is not b and a.__class__ is b.__class__:
        if isinstance(a, np.bool):  # there are only two
            return as_bool(a == b)
        if isinstance(a, np.generic | float | complex):
            _require_unequal_if_aliased(a, b)
    return inputs.identical(a, b)


def _require_unequal_if_aliased(a: Any, b: Any) -> None:
    """The program has only their values, which cannot tell one object from two that are equal."""
    if any(isinstance(number, Traced) and number.may_be_alias for number in (a, b)):
        current().locate()
        differ = (a != b) & ((a == a) | (b == b))
        cause = "`is` cannot tell equal numbers apart, once one has been chosen or carried"
        refusal = WrongType(f"{current().location}: {cause}. Use `==`, or keep the item's index.")
        current_flow().require(scalar_term(differ, BOOL).scalar(), refusal)


def _keep_list_items_in_python(a: Any, b: Any) -> None:
    """A list that a compiled loop fills holds copies of its arrays."""
    if type(a) is type(b) is TracedArray:
        flow = current_flow()
        items = [copy for copy in flow.copies if copy.memory is None]
        lists = [[item.key for item in items if item.source is v.storage.memory] for v in (a, b)]
        if all(lists):
            flow.plan.keep_in_python([key for keys in lists for key in keys])
            refuse(
                "`is` cannot tell the items of a list that a compiled loop has filled",
                "Compare their indices.",
            )


def _is_carried_float(value: Any) -> bool:
    """Such a float that equals a sentinel, like `np.nan`, is taken to be that very object."""
    if type(value) is not TracedFloat:
        return False
    source = value.term.value
    while isinstance(source.owner, ConvertOp):
        source = source.owner.input
    return bool(source.owner.regions) if isinstance(source, OpResult) else value.source is None


def _may_be_one_array(*values: Any) -> bool:
    arrays = [v for v in values if isinstance(v, TracedArray) and not v.is_scalar]
    return len(arrays) == 2 and any(array.storage.memory.is_carried for array in arrays)
