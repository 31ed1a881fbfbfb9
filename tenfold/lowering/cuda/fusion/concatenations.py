"""Two passes that keep a concatenation out of memory: for copied pieces, and computed ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.control_flow import blocks_of, host_ops
from tenfold.dialect.expr import Expr
from tenfold.dialect.kernel.accesses import AccessOp, AddressedOp, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, Size, exact_quotient, is_static
from tenfold.dialect.tensor.indexed import GatherOp
from tenfold.dialect.tensor.references import (
    AllocOp,
    CheckOp,
    ReadOp,
    ViewOp,
    WriteOp,
    layout_of,
    root_of,
)
from tenfold.dialect.tensor.reindexing import IotaOp, ReindexOp, rows_between
from tenfold.dialect.tensor.values import BroadcastOp, ConvertOp
from tenfold.dialect.types import Shape, dtype_of, extents_of
from tenfold.lowering.analysis.aliasing import Aliasing, WriteOrder
from tenfold.lowering.analysis.dataflow import defining_op, users
from tenfold.lowering.analysis.kernels import parent_kernel
from tenfold.lowering.analysis.tensors import is_tensor, reindexed, views_and_users
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import FunctionPass, SizedPass
from tenfold.lowering.tensor.materialize import MaterializePass
from tenfold.lowering.transforms.kernels import shift_axis
from tenfold.lowering.transforms.rewriting import ValueMap, clone_ops, replace_op


class ForwardPiecesPass(FunctionPass):
    """Copy propagation: read a rolled or concatenated array from its sources, with a gather.

        write(read(x[7:]), t[:1]); write(read(x[:7]), t[1:]); read(t)
        ->  gather x[i + select(i < 1, 7, -1)]

    On a GPU each copy is a launch, and index arithmetic is nearly free. Pieces that are computed
    stay as they are, with no work done twice. This follows `tenfold-store-values`, whose
    temporaries are sources like any other.
    """

    name = "tenfold-cuda-forward-pieces"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        forwarded = [_Forwarding(block, aliasing).run() for block in blocks_of(function)]
        if any(forwarded):  # a gather may not be moved past a write, as the read of a copy could
            MaterializePass().rewrite(function)


@dataclass(frozen=True)
class _Fill:
    """A scalar, repeated."""

    shape: Shape
    scalar: SSAValue

    def at(self, indices: Sequence[Expr], dtype: np.dtype) -> Expr:
        return Expr(indices[0].builder, self.scalar).astype(dtype).broadcast(indices[0].shape)


@dataclass(frozen=True)
class _Runs:
    """An array in memory, of which each axis is walked in runs: a start and a length each."""

    root: SSAValue
    layout: Layout
    runs: tuple[tuple[tuple[Any, Any], ...], ...]

    @property
    def shape(self) -> Shape:
        return tuple(sum(length for _, length in runs) for runs in self.runs)

    def at(self, indices: Sequence[Expr], dtype: np.dtype) -> Expr:
        builder = indices[0].builder
        view = builder.folded(ViewOp.of(self.root, self.layout))
        moved = [_along(runs, index).value for runs, index in zip(self.runs, indices, strict=True)]
        return Expr(builder, builder.value(GatherOp.of(view, moved))).astype(dtype)


@dataclass(frozen=True)
class _Joined:
    """Pieces that lie one after another along an axis."""

    axis: int
    parts: Sequence[_Piece]

    @property
    def shape(self) -> Shape:
        length = sum(part.shape[self.axis] for part in self.parts)
        return _with(self.parts[0].shape, self.axis, length)

    def at(self, indices: Sequence[Expr], dtype: np.dtype) -> Expr:
        index, start = indices[self.axis], self.parts[0].shape[self.axis]
        value = self.parts[0].at(indices, dtype)
        for part in self.parts[1:]:
            own = part.at(_with(indices, self.axis, index - start), dtype)
            value, start = (index < start).select(value, own), start + part.shape[self.axis]
        return value


_Piece = _Fill | _Runs | _Joined


def _with(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def _along(runs: Sequence[tuple[Any, Any]], index: Expr) -> Expr:
    """The index into an array that is walked in runs. With one run it stays linear."""
    firsts = list(accumulate((length for _, length in runs), initial=0))
    shift = runs[0][0]
    for (start, _), first in zip(runs[1:], firsts[1:], strict=False):
        shift = (index < first).select(index.like(shift), start - first)
    return index + shift if len(runs) > 1 else index


def _sources(piece: _Piece) -> Iterator[_Runs]:
    if isinstance(piece, _Runs):
        yield piece
    elif isinstance(piece, _Joined):
        for part in piece.parts:
            yield from _sources(part)


def _piece_of(value: SSAValue) -> tuple[_Piece, ReadOp | None] | None:
    """What a write copies, and the read of that; None if it is computed."""
    shape = extents_of(value)
    value = value.owner.input if isinstance(value.owner, ConvertOp) else value
    views = []
    while isinstance(view := value.owner, BroadcastOp | ReindexOp):
        views.append(view)
        value = view.input
    if not is_tensor(value):
        return _Fill(shape, value), None
    if not isinstance(read := value.owner, ReadOp):
        return None
    layout = layout_of(read.reference)
    for view in reversed(views):
        if isinstance(view, BroadcastOp):
            layout = layout.broadcast_to(view.shape)
        else:
            layout = reindexed(layout, view.shape, view.rows)
    return _Runs(root_of(read.reference), layout, tuple(((0, n),) for n in shape)), read


def _cover(whole: Layout, pieces: dict[Any, _Piece], offset: Any, axis: int) -> _Piece | None:
    """Take the pieces, listed by their offsets, that span all axes from this one on."""
    if axis == len(whole.shape):
        return pieces.pop(offset, None)
    parts: list[_Piece] = []
    start: Dim = 0
    while start != whole.shape[axis]:
        part = _cover(whole, pieces, offset + start * whole.strides[axis], axis + 1)
        if part is None or (parts and part.shape[:axis] != parts[0].shape[:axis]):
            return None
        parts.append(part)
        start += part.shape[axis]
    return parts[0] if len(parts) == 1 else _from_one_array(parts, axis) or _Joined(axis, parts)


def _from_one_array(pieces: Sequence[_Piece], axis: int) -> _Runs | None:
    """The pieces as runs along an axis of one array, if they differ in nothing else."""
    parts = [piece for piece in pieces if isinstance(piece, _Runs)]
    if len(parts) < len(pieces):
        return None
    rests = {
        (p.root, p.layout.strides, _with(p.layout.shape, axis, 0), _with(p.runs, axis, ()))
        for p in parts
    }
    layout, lengths = parts[0].layout, [part.shape[axis] for part in parts]
    starts: list[Any] = [
        exact_quotient(p.layout.offset - layout.offset, layout.strides[axis]) for p in parts
    ]
    if len(rests) > 1 or None in starts:
        return None
    ends = [start + length for start, length in zip(starts, lengths, strict=True)]
    if is_static(starts + ends):
        low, high = min(starts), max(ends)
    elif len(parts) == 2 and ends[1] == 0:  # a rotation
        low, high = starts[1], ends[0]
    else:
        return None
    spanned = Layout(_with(layout.shape, axis, high - low), layout.strides, layout.offset)
    runs = tuple((start - low, length) for start, length in zip(starts, lengths, strict=True))
    return replace(
        parts[0],
        layout=spanned.moved(low * layout.strides[axis]),
        runs=_with(parts[0].runs, axis, runs),
    )


def _never_loads_from_nothing(piece: _Piece) -> bool:
    """Whether no part may be empty. One that is not selected is loaded too."""
    return not isinstance(piece, _Joined) or all(
        isinstance(part, _Fill)
        or (not isinstance(part.shape[piece.axis], Size) and _never_loads_from_nothing(part))
        for part in piece.parts
    )


class _Forwarding:
    """Forwards the concatenations of one block."""

    def __init__(self, block: Block, aliasing: Aliasing) -> None:
        self._order = order = WriteOrder(block, aliasing)
        self._position, self._writes = order.position, order.writes
        # The gathers made here. The program's own may rely on how their indices are clamped.
        self._own: set[Operation] = set()

    def run(self) -> bool:
        """Forward all that can be, the last buffer first, so that its gathers may follow."""
        allocations = [op for op in self._position if isinstance(op, AllocOp)]
        joined = [
            op for op in allocations if 1 < len(self._writes[op.result]) <= GPU.max_gathered_pieces
        ]
        joined.sort(key=lambda op: -self._position[self._writes[op.result][-1]])
        return sum(map(self._forward, joined)) > 0

    def _forward(self, alloc: AllocOp) -> bool:
        references, accesses = views_and_users(alloc.result)
        are_known = (isinstance(op, ReadOp | WriteOp) or op in self._own for op in accesses)
        if not all(are_known) or any(op.parent is not alloc.parent for op in accesses):
            return False
        writes = [op for op in accesses if isinstance(op, WriteOp)]
        readers = [op for op in accesses if op.results and op.results[0].first_use is not None]
        whole = _whole_layout(alloc, references)
        if whole is None or not readers or (piece := self._joined(whole, writes, readers)) is None:
            return False
        rows = [rows_between(whole, layout_of(reader.operands[0])) for reader in readers]
        if None in rows:
            return False
        for reader, own_rows in zip(readers, rows, strict=True):
            assert own_rows is not None
            self._replace(reader, piece, own_rows)
        for write in writes:
            value = write.value
            erase(write)
            while is_tensor(value) and value.first_use is None:
                value = (op := defining_op(value)).operands[0]
                erase(op)
        return True

    def _joined(
        self, whole: Layout, writes: list[WriteOp], readers: list[Operation]
    ) -> _Piece | None:
        """What the writes fill the buffer with, if that is still there for each reader."""
        when = [self._position[reader] for reader in readers]
        pieces: dict[Any, _Piece] = {}
        for write in writes:
            layout = layout_of(write.reference)
            if 0 in layout.shape:
                continue
            if (found := _piece_of(write.value)) is None or self._position[write] > min(when):
                return None
            piece, read = found
            if read is not None and self._order.is_clobbered(read, max(when)):
                return None
            is_box = len(layout.shape) == len(whole.shape) and layout.same_elements(
                Layout(layout.shape, whole.strides, layout.offset)
            )
            if not is_box or pieces.setdefault(layout.offset, piece) is not piece:
                return None
        joined = _cover(whole, pieces, 0, 0)
        if joined is None or pieces or sum(1 for _ in _sources(joined)) > GPU.max_gathered_sources:
            return None
        return joined if _never_loads_from_nothing(joined) else None

    def _replace(self, reader: Operation, piece: _Piece, rows: list[list[Dim]]) -> None:
        """Replace a reader with gathers. Each has its own indices, so none is worth storing."""
        builder, (result,) = OpBuilder.before(reader), reader.results
        earlier, dtype = reader.prev_op, dtype_of(result.type)
        if isinstance(reader, GatherOp):
            given = [Expr(builder, index) for index in reader.indices]
            value = piece.at([_combination(row, given) for row in rows], dtype)
        else:
            iotas = (IotaOp.over(piece.shape, axis) for axis in range(len(piece.shape)))
            value = piece.at([Expr(builder, builder.value(iota)) for iota in iotas], dtype)
            value = value.reindexed(extents_of(result), rows)
        result.replace_all_uses_with(value.value)
        while earlier is not None and (earlier := earlier.next_op) is not reader:
            if isinstance(earlier, GatherOp):
                self._own.add(earlier)
                self._position[earlier] = self._position[reader]
        erase(reader)


def _whole_layout(alloc: AllocOp, references: Sequence[SSAValue]) -> Layout | None:
    """The layout of a whole buffer. One of run-time size is flat, and a view gives its shape."""
    if not alloc.sizes:
        layout = layout_of(alloc.result)
        return layout if layout.size else None
    size = Size.of(alloc.sizes[0])
    views = (layout_of(view) for view in references[1:] if view.type != alloc.result.type)
    return next((v for v in views if v.size == size and v == Layout.dense(v.shape, v.order)), None)


def _combination(row: Sequence[Dim], indices: Sequence[Expr]) -> Expr:
    """One row of a `tenfold.reindex`, at these indices."""
    terms = [i if n == 1 else i * n for n, i in zip(row, indices, strict=False) if n]
    if row[-1] or not terms:
        terms.append(indices[0].like(row[-1]).broadcast(indices[0].shape))
    return sum(terms[1:], terms[0])


class SplitReadersPass(SizedPass):
    """Index-set splitting: cut the kernel that reads a concatenation where the pieces meet.

        t[i] = -x[32 + i]  for i < 32
        t[32 + i] = x[i]   for i < 32     ->      y[i] = f(-x[32 + i])  for i < 32
        y[i] = f(t[i])     for i < 64             y[32 + i] = f(x[i])   for i < 32

    Each part computes its own piece, so the concatenation is never stored.
    """

    name = "tenfold-cuda-split-readers"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for alloc in [op for op in host_ops(function) if isinstance(op, AllocOp)]:
            stores = [op for op in users(alloc.result) if isinstance(op, StoreOp)]
            others = [op for op in users(alloc.result) if op not in stores]
            if not (1 < len(stores) <= GPU.max_reader_copies and len(others) == 1):
                continue
            (load,) = others
            if isinstance(load, LoadOp) and all(_is_plain(op, alloc) for op in (load, *stores)):
                stores.sort(key=lambda store: store.address.constant)
                axis = _joined_axis(load, stores)
                if axis is not None and all(_can_wait(store, load, aliasing) for store in stores):
                    _split(load, stores, axis)
                    erase(alloc)


def _is_plain(access: AccessOp, alloc: AllocOp) -> bool:
    """Whether it is at a fixed address in an elementwise kernel that has one store."""
    kernel = access.parent_op()
    if not isinstance(kernel, KernelOp) or kernel.parent is not alloc.parent:
        return False
    ops = list(kernel.body.ops)
    strides = [s for op in ops if isinstance(op, AddressedOp) for s, _ in op.address.terms]
    return (
        not (kernel.sequential or kernel.results)
        and not any(isinstance(op, KernelOp | CheckOp) for op in ops)
        and sum(isinstance(op, StoreOp) for op in ops) == 1
        and all(isinstance(number, int) for number in (*kernel.extents, *strides))
        and all(index in kernel.axes for _, index in access.address.terms)
        and all(isinstance(use.operation, AddressedOp) for axis in kernel.axes for use in axis.uses)
    )


def _steps(access: AccessOp) -> list[tuple[Any, int]]:
    kernel = parent_kernel(access)
    return list(zip(kernel.extents, map(access.address.stride_of, kernel.axes), strict=True))


def _joined_axis(load: LoadOp, stores: list[StoreOp]) -> int | None:
    """The axis of the reader along which the stores, in turn, fill just what it loads."""
    whole, pieces = _steps(load), list(map(_steps, stores))
    offsets = [store.address.constant - load.address.constant for store in stores]
    layout = load.address.layout
    if layout is None or layout.may_repeat_elements() or any(len(p) != len(whole) for p in pieces):
        return None
    for axis, (extent, stride) in enumerate(whole):
        lengths = [piece[axis][0] for piece in pieces]
        *starts, stop = accumulate(lengths, initial=0)
        if (
            stop == extent
            and min(lengths) >= GPU.min_piece_length
            and pieces == [[*whole[:axis], (n, stride), *whole[axis + 1 :]] for n in lengths]
            and offsets == [start * stride for start in starts]
        ):
            return axis
    return None


def _can_wait(store: StoreOp, load: LoadOp, aliasing: Aliasing) -> bool:
    """Whether the piece comes before the reader, and its sources stay as they are through that."""
    piece = parent_kernel(store)
    sources = (root_of(op.buffer) for op in piece.body.ops if isinstance(op, LoadOp))
    return aliasing.stays_unchanged(sources, piece, parent_kernel(load).next_op)


def _split(load: LoadOp, stores: list[StoreOp], axis: int) -> None:
    reader, start = parent_kernel(load), 0
    for store in stores:
        piece, values = parent_kernel(store), ValueMap()
        part = OpBuilder.before(reader).insert(reader.clone(values))
        part.extents = piece.extents
        shift_axis(part.axes[axis], start)
        loaded = defining_op(values[load.result])
        values |= zip(piece.axes, part.axes, strict=True)
        clone_ops(
            (op for op in piece.body.ops if op is not store), OpBuilder.before(loaded), values
        )
        replace_op(loaded, values.get(store.value, store.value))
        start += _steps(store)[axis][0]
        erase(piece)
    erase(reader)
