"""The memory behind traced arrays. An array and its views share one `Storage`.

A storage stays out of memory for as long as it can. A constant is a NumPy buffer until the IR
needs it, and a computed array is a pure value; either becomes a reference when it is written, or
used in a loop or a branch, where a write might come before the read that is traced first.
Memory is real: `split_storage.py` puts complex numbers on top of a storage `of_parts`.
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument, Operation, SSAValue

from tenfold.dialect.control_flow import is_carried_buffer
from tenfold.dialect.kernel.accesses import Address, LoadOp, StoreOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.indexed import GatherOp, ScatterOp
from tenfold.dialect.tensor.references import DataOp, ReadOp, ViewOp, WriteOp, layout_of, root_of
from tenfold.dialect.types import part_dtype
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.structure import on_one_axis, viewed
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, constant
from tenfold.frontend.tracer.trace import Input, current, refuse

MIN_PATCHED_ELEMENTS = 1 << 12


@dataclass
class Uses:
    """How often a storage has been read and written."""

    reads: int = 0
    writes: int = 0


class Storage(Internal):
    """Computed values, in a buffer of `dtype` whose own layout is `layout`."""

    may_be_writeable = False
    """Whether a loop or a branch carries a read-only array here, or else another."""
    last_read: Operation | None = None
    """The op after which it was last read."""

    def __init__(self, dtype: np.dtype, layout: Layout, value: Term | None = None) -> None:
        self.dtype, self.layout, self._value = dtype, layout, value
        self._reference: SSAValue | None = None
        self.trace, self.uses = current(), Uses()
        self.scope = self.trace.scope

    @staticmethod
    def behind(buffer: SSAValue, dtype: np.dtype, layout: Layout) -> Storage:
        """The storage of a buffer that a loop or a branch carries."""
        storage = Storage(dtype, layout)
        storage._reference = buffer
        return storage

    @property
    def is_constant(self) -> bool:
        return False

    @property
    def version(self) -> Hashable:
        """A value that changes with each write."""
        return self.uses.writes

    @property
    def buffer_so_far(self) -> SSAValue | None:
        return self._reference

    @property
    def root(self) -> SSAValue | None:
        """The buffer, if it is in memory."""
        return self._reference

    @property
    def is_carried(self) -> bool:
        return self._reference is not None and is_carried(self._reference)

    @property
    def memory(self) -> Storage:
        """The storage that owns the buffer. Arrays of different dtypes may share it."""
        return self

    def of_parts(self) -> Storage:
        """The same complex contents in a real buffer, which has a last axis of 2."""
        return Storage(part_dtype(self.dtype), _with_parts(self.layout), self._value)

    def read(self, layout: Layout) -> Term:
        self._enter_scope()
        self.last_read = self.trace.builder.block.last_op
        term = None if self._value is None else _seen(self._value, self.layout, layout)
        is_static = self.layout.is_static and layout.is_static
        if term is None and type(self._value) is Term and self._reference is None and is_static:
            flat = on_one_axis(self._value, self._read_flat)
            term = None if flat is None else viewed(flat, Layout.dense(flat.shape), layout)
        if term is None and self._is_element(layout):
            return _load(self.buffer(), layout)
        return _read(self.reference(layout)) if term is None else term

    def _is_element(self, layout: Layout) -> bool:
        """Whether to reach it as a scalar, and not in a kernel."""
        return not layout.shape and (self.trace.is_in_flow or not layout.is_static)

    def _enter_scope(self) -> None:
        if self.scope is not self.trace.scope:
            self.shared_buffer()

    def _read_flat(self, read: ReadOp) -> Term | None:
        """Read again over one axis, if the array is laid out like this one and is unchanged."""
        source = layout_of(read.reference)
        is_alike = Layout(source.shape, source.strides).same_elements(self.layout)
        if (
            not (is_alike and source.is_static)
            or self.trace.scope.reads.get(read.reference) is not read.result
        ):
            return None
        return _read(_view(root_of(read.reference), Layout((source.size,), (1,), source.offset)))

    def gather(self, layout: Layout, indices: Sequence[Term]) -> Term:
        """The elements of a view at int64 indices: one for each axis, all of one shape."""
        op = GatherOp.of(self._source(layout), [index.value for index in indices])
        return Term(self.trace.builder.value(op))

    def scatter(
        self, layout: Layout, indices: Sequence[Term], value: Term, combiner: str | None = None
    ) -> None:
        """Store, or combine, a value of the indices' shape, element by element in C order."""
        reference = self.reference(layout)
        self._value = None
        tensor = value.broadcast(indices[0].shape).value
        _store(ScatterOp.of(tensor, reference, [index.value for index in indices], combiner))

    def readable(self, layout: Layout) -> SSAValue:
        """A reference for an op that only reads. Constants stay constant."""
        return self.memory._source(layout)

    def _source(self, layout: Layout) -> SSAValue:
        """A reference to read from."""
        return self.reference(layout)

    def write(self, layout: Layout, value: Term) -> None:
        if layout.same_elements(self.layout):
            self.discard()
        buffer, self._value = self.buffer(), None
        if self._is_element(layout) and not value.shape:
            _store(StoreOp.of(value.scalar().value, buffer, _address(layout)))
        else:
            _write(value.broadcast(layout.shape), _view(buffer, layout))

    def discard(self) -> None:
        """Forget contents that are about to be overwritten, unless that may not happen."""
        if self.scope is self.trace.scope:
            self._forget()

    def _forget(self) -> None:
        self._value = None

    def reference(self, layout: Layout) -> SSAValue:
        return _view(self.buffer(), layout)

    def buffer(self) -> SSAValue:
        """Put the storage in memory if it is not there yet, in the scope that made it."""
        if self._reference is not None and self.scope is self.trace.scope:
            return self._reference
        with self.trace.within(self.trace.scope.around(self.scope.block)):
            if self._reference is None:
                self._reference = root_of(self._filled_memory())
        return self._reference

    def _filled_memory(self) -> SSAValue:
        contents, layout = self._contents(), self.layout
        whole = self.trace.builder.allocate(self.dtype, layout)
        if isinstance(contents, ComplexTerm):
            for number, part in enumerate(contents.parts):
                place = Layout(layout.shape[:-1], layout.strides[:-1], number)
                _write(part.broadcast(place.shape), _view(root_of(whole), place))
        elif contents is not None:
            _write(contents.broadcast(layout.shape), whole)
        return whole

    def shared_buffer(self) -> SSAValue:
        """The buffer, for code whose writes this storage will not see in order."""
        buffer, self._value = self.buffer(), None
        return buffer

    def _contents(self) -> Term | None:
        return self._value


class ConstantStorage(Storage):
    """Values that are known while tracing, until a traced value is written among them."""

    def __init__(
        self, dtype: np.dtype, layout: Layout, data: np.ndarray | None = None, fill: Any = None
    ) -> None:
        """Give the flat `data`, or one number to `fill` with. With neither, it is empty."""
        super().__init__(dtype, layout)
        self._data, self._fill = data, None if fill is None else dtype.type(fill)
        self._emitted: DataOp | None = None

    @property
    def is_constant(self) -> bool:
        return self._reference is None and self.scope is self.trace.scope

    @property
    def version(self) -> Hashable:
        """With a checksum, since NumPy's own writes to the buffer are not counted."""
        return self.uses.writes, None if self._data is None else zlib.crc32(
            self._data.view(np.uint8).data
        )

    @property
    def data(self) -> np.ndarray:
        """The buffer, for NumPy to read and write."""
        if self._data is None:
            self._data = np.zeros(self.layout.size, self.dtype)
            if self._fill is not None:
                self._data.view(self._fill.dtype)[...] = self._fill
        return self._data

    def of_parts(self) -> Storage:
        dtype = part_dtype(self.dtype)
        data = None if self._data is None else self._data.view(dtype)
        parts = ConstantStorage(dtype, _with_parts(self.layout), data)
        parts._fill = self._fill
        return parts

    def read(self, layout: Layout) -> Term:
        return self._read_constant(layout) if self.is_constant else super().read(layout)

    def _forget(self) -> None:
        self._data = self._fill = None

    def _contents(self) -> Term | None:
        if self._data is not None:
            return self._read_constant(self.layout)
        return None if self._fill is None else constant(self._fill, self._fill.dtype)

    def _filled_memory(self) -> SSAValue:
        """Fill and patch a large table that has only its border set, rather than copy it."""
        if self._data is None or self._data.size < MIN_PATCHED_ELEMENTS:
            return super()._filled_memory()
        bits = self._data.view(f"u{self.dtype.itemsize}")
        usual = np.sort(bits[np.arange(1, 16) ** 3 * 7919 % bits.size])[7]
        if np.count_nonzero(is_other := bits != usual) > bits.size // 8:
            return super()._filled_memory()
        builder, others = self.trace.builder, np.flatnonzero(is_other)
        whole = builder.allocate(self.dtype, self.layout)
        _write(constant(usual.view(self.dtype), self.dtype).broadcast(self.layout.shape), whole)
        if others.size:
            tables = (DataOp.of(a, Layout.dense(a.shape)) for a in (self._data[others], others))
            values, indices = (_read(builder.value(table)).value for table in tables)
            _store(ScatterOp.of(values, _view(whole, Layout.dense(bits.shape)), [indices], None))
        return whole

    def _read_constant(self, layout: Layout) -> Term:
        if not layout.is_static and self._data is None:
            return super().read(layout)
        if self._data is None or layout.size == 0:
            number = self.dtype.type(0) if self._fill is None else self._fill
            if (term := _seen(constant(number, number.dtype), self.layout, layout)) is not None:
                return term.broadcast(layout.shape) if layout.shape else term
        if layout.size == 1 and layout.is_static:
            term = constant(self.data[layout.offset], self.dtype)
            return term.broadcast(layout.shape) if layout.shape else term
        return _read(self._source(layout))

    def _source(self, layout: Layout) -> SSAValue:
        if not self.is_constant:
            return self.reference(layout)
        # NumPy may have written to the buffer since it was last put in the IR.
        if self._emitted is None or self._emitted.content.data != self.data.tobytes():
            self._emitted = self.trace.builder.insert(DataOp.of(self.data, self.layout))
        return _view(self._emitted.result, layout)


class InputStorage(Storage):
    """The memory of an array from outside the function."""

    def __init__(self, dtype: np.dtype, layout: Layout, input: Input) -> None:
        super().__init__(dtype, layout)
        self.input, self._reference, self.scope = input, input.value, self.trace.outermost

    def write(self, layout: Layout, value: Term) -> None:
        self.input.is_written = True
        super().write(layout, value)

    def scatter(
        self, layout: Layout, indices: Sequence[Term], value: Term, combiner: str | None = None
    ) -> None:
        self.input.is_written = True
        super().scatter(layout, indices, value, combiner)


def is_carried(root: SSAValue) -> bool:
    """Whether a loop or a branch carries it, so that it may be any memory."""
    if isinstance(root, BlockArgument):  # an open body has no op around it yet
        return root.block is not current().outermost.block
    return is_carried_buffer(root)


def in_parts(layout: Layout) -> Layout:
    """The layout of the real parts, for one that counts complex numbers."""
    return Layout(layout.shape, tuple(2 * stride for stride in layout.strides), 2 * layout.offset)


def _with_parts(layout: Layout) -> Layout:
    real = in_parts(layout)
    return Layout((*real.shape, 2), (*real.strides, 1), real.offset)


def _seen(value: Term, whole: Layout, view: Layout) -> Term | None:
    """What a view reads from a buffer that holds `value`, or None if that needs the buffer."""
    if isinstance(value, ComplexTerm):
        if not (whole.is_static and view.is_static):
            return _seen_part(value, whole, view)
        if any(stride % 2 for stride in view.canonical.strides):
            return None
        value = value.parts[view.offset % 2]
        whole = Layout(whole.shape[:-1], tuple(stride // 2 for stride in whole.strides[:-1]))
        view = Layout(view.shape, tuple(stride // 2 for stride in view.strides), view.offset // 2)
    if view.same_elements(whole) and value.shape == view.shape:
        return value
    return viewed(value, whole, view)


def _seen_part(value: ComplexTerm, whole: Layout, view: Layout) -> Term | None:
    """`_seen` for a complex value at run-time sizes. The view must start at the first number."""
    if view.offset not in (0, 1):
        return None
    return _seen(
        value.parts[view.offset],
        whole.keeping(range(len(whole.shape) - 1)),
        view.moved(-view.offset),
    )


def _view(root: SSAValue, layout: Layout) -> SSAValue:
    scope = current().scope
    if (root, layout) not in scope.views:
        scope.views[root, layout] = scope.builder.folded(ViewOp.of(root, layout))
    return scope.views[root, layout]


def _read(reference: SSAValue) -> Term:
    scope = current().scope
    if reference not in scope.reads:
        scope.reads[reference] = scope.builder.value(ReadOp.of(reference))
    return Term(scope.reads[reference])


def _address(element: Layout) -> Address:
    return Address((), element.offset).with_size_ops(current().builder.size)


def _load(buffer: SSAValue, element: Layout) -> Term:
    scope = current().scope
    if (buffer, element) not in scope.reads:
        scope.reads[buffer, element] = scope.builder.value(LoadOp.of(buffer, _address(element)))
    return Term(scope.reads[buffer, element])


def _write(value: Term, reference: SSAValue) -> None:
    _store(WriteOp.of(value.value, reference))


def _store(op: WriteOp | ScatterOp | StoreOp) -> None:
    trace = current()
    if not isinstance(op, StoreOp) and layout_of(op.reference).may_repeat_elements():
        refuse(
            "this writes to an array whose elements share memory with each other",
            "Write to a copy of it.",
        )
    trace.builder.insert(op)
    trace.operations += 1
    trace.scope.reads.clear()
