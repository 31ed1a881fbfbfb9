"""A staged list as the array that NumPy would make of it, and as a result for Python."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tenfold.dialect.types import BOOL
from tenfold.errors import TraceError
from tenfold.frontend.capture.control_flow.abstract_values import Array, Group
from tenfold.frontend.capture.control_flow.list_items import (
    NOTHING,
    Family,
    OrNone,
    shape_of,
    taken,
)
from tenfold.frontend.capture.control_flow.list_storage import Pool, parts_of
from tenfold.frontend.capture.control_flow.numbers import Number
from tenfold.frontend.numpy.operands import check_ints_fit
from tenfold.frontend.numpy.scalars.conversions import as_int, size_from
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import larger
from tenfold.frontend.tracer.ir.terms import Term, check, constant, term_of
from tenfold.frontend.tracer.scalar_kinds import FLOAT, scalar_term
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import as_number, dispatch

_RAGGED = "setting an array element with a sequence. The requested array has an inhomogeneous shape"


def _is_any(array: Any) -> Term:
    return scalar_term(dispatch(np.any, array), BOOL).scalar()


class Block:
    """The columns of the innermost items, with an axis for each level of lists around them."""

    def __init__(self, item: Any, parts: list[Any], pool: Pool | None) -> None:
        while pool is not None:
            item, parts, pool = item.item, _gathered(parts[0], pool), pool.inner
        self._item, self._parts = item, parts
        self._leaves = list(self._leaves_in(item, iter(parts)))
        self.extents = parts[0].shape[: parts[0].ndim - len(shape_of(self._first_leaf))]

    @property
    def _first_leaf(self) -> Any:
        item = self._item
        while isinstance(item, Group):
            item = item.items[0]
        return item

    def _leaves_in(self, item: Any, parts: Iterator[Any]) -> Iterator[tuple[Any, list[Any]]]:
        if isinstance(item, OrNone):
            cause = f"{current().location}: a list that still holds None is made into an array"
            refusal = TraceError(f"{cause}. Start with a number, such as np.nan.")
            current().flow.require((~_is_any(~next(parts))).value, refusal)
            yield from self._leaves_in(item.item, parts)
        elif isinstance(item, Group):
            for field in item.items:
                yield from self._leaves_in(field, parts)
        elif item != NOTHING:
            yield item, taken(item, parts)

    def dtypes(self) -> dict[np.dtype, Term]:
        """The dtypes that the array may have, with conditions; the widest last."""
        are_there: dict[Any, Term] = {}
        for leaf, parts in self._leaves:
            if len(parts) == 1:
                are_there[leaf.dtype.newbyteorder("=")] = constant(True, BOOL)
            for kind in tags.in_order(leaf.types) if len(parts) > 1 else ():
                is_there, dtype = _is_any(parts[1] == tags.TYPES.index(kind)), np.dtype(kind)
                are_there[dtype] = are_there[dtype] | is_there if dtype in are_there else is_there
        if not are_there:
            return {FLOAT: constant(True, BOOL)}
        widest = np.result_type(*are_there)
        dtypes = {
            d: t for d, t in tags.promotions(are_there).items() if t.constant is not np.False_
        }
        for extent in self.extents[1:]:  # with no items at all, it has NumPy's default
            if not is_at_most(1, extent) and set(dtypes) != {FLOAT}:
                cases = [(d, holds & (term_of(extent) > 0)) for d, holds in dtypes.items()]
                dtypes = tags.by_dtype([*cases, (FLOAT, term_of(extent) == 0)])
        return dict(sorted(dtypes.items(), key=lambda entry: entry[0] == widest))

    def check_fit(self, dtype: Any) -> None:
        """Check that each Python int fits the dtype, as NumPy does for a list."""
        if dtype is None or np.dtype(dtype).kind not in "iu" or np.dtype(dtype) == np.int64:
            return
        for leaf, (ints, *_) in self._leaves:
            if isinstance(leaf, Number) and leaf.kind is int:
                limits, ints = np.iinfo(dtype), ints.ravel()
                is_bad = (ints < limits.min) | (ints > limits.max)

                def fail(ints: Any = ints, is_bad: Any = is_bad) -> None:
                    check_ints_fit(as_int(ints[np.argmax(is_bad)]), dtype)

                current().flow.when(np.any(is_bad), fail, lambda: None)

    def as_array(self, dtype: np.dtype, order: str) -> Any:
        leaves = iter(self._leaves)

        def array_of(item: Any) -> Any:
            if isinstance(item, OrNone):
                return array_of(item.item)
            if isinstance(item, Group):
                return dispatch(np.stack, list(map(array_of, item.items)), len(self.extents))
            if item == NOTHING:
                return dispatch(np.zeros, tuple(map(as_number, self.extents)), dtype)
            payload, *tag = next(leaves)[1]
            is_whole = len(tag) == 2 and dtype.kind in "iu"
            array = tag[1] if is_whole else payload if dtype.kind == "c" else payload.real
            return array.astype(dtype, order)

        return array_of(self._item).astype(dtype, order, copy=False)


def _gathered(handles: Any, pool: Pool) -> list[Any]:
    """The cells of these rows, which must have one length, along a new axis."""
    starts, width = handles, pool.width
    if pool.spans is not None:
        starts, stops, _ = (dispatch(np.take, part, handles) for part in parts_of(pool.spans))
        longest = dispatch(np.max, stops - starts, initial=0)
        check(~_is_any(stops - starts != longest), ValueError, _RAGGED)
        width = as_number(larger(size_from(longest), 0))
    places = starts[..., None] + dispatch(np.arange, width)
    return [part[places] for part in parts_of(pool.cells)]


def rebuilding(item: Any, parts: Iterator[Any], pool: Pool | None, arrays: list[Any]) -> str:
    """A format for Python that makes the list. This adds the arrays for its fields to `arrays`."""

    def field(part: TracedArray) -> str:
        arrays.append(part)
        return f"{{{len(arrays) - 1}}}"

    trace = current()
    match item:
        case Number():
            fields = list(map(field, taken(item, parts)))
            if item.types and not trace.placement.gives_tensors:
                return f"{trace.guards.constant(tags.as_tagged_types)}({', '.join(fields)})"
            return f"list({fields[0]})" if item.is_numpy else f"{fields[0]}.tolist()"
        case Array():
            name = field(next(parts))
            return f"list({name})" if shape_of(item) else f"[v[...] for v in {name}]"
        case Group():
            return f"list(zip({', '.join(rebuilding(f, parts, None, arrays) for f in item.items)}))"
        case OrNone():
            flags = f"{field(next(parts))}.tolist()"
            if item.item == NOTHING:
                return f"[None for _ in {flags}]"
            values = rebuilding(item.item, parts, None, arrays)
            return f"[v if f else None for f, v in zip({flags}, {values})]"
        case Family() if pool is not None:
            handles = f"{field(next(parts))}.tolist()"
            cells = rebuilding(item.item, iter(parts_of(pool.cells)), pool.inner, arrays)
            if pool.spans is None:
                width = pool.width
                rows = (
                    f"(lambda c: [c[n : n + {width}] for n in range(0, len(c), {width})])({cells})"
                )
                return f"(lambda r: [r[h // {width}] for h in {handles}])({rows})"
            starts, stops = (f"{field(part)}.tolist()" for part in parts_of(pool.spans)[:2])
            rows = f"(lambda c: [c[a:b] for a, b in zip({starts}, {stops})])({cells})"
            return f"(lambda r: [r[h] for h in {handles}])({rows})"
    return "[]"
