"""The library of transformations. Each test runs small loops before and after, and compares."""

import itertools

import numpy as np
import pytest
from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import i64
from xdsl.ir import Block

from tenfold.dialect.attributes import Width, lanes_of
from tenfold.dialect.builder import INDEX_OPS, OpBuilder, erase
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.kernel.accesses import Address, LoadOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.layout import buffer_type
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.tensor.values import ConstantOp, constant_value
from tenfold.dialect.types import INDEX, INT64, dtype_of, shape_of
from tenfold.lowering.analysis.dataflow import backward_slice, forward_slice
from tenfold.lowering.analysis.nests import (
    body_of,
    carried_args,
    index_of,
    layout_of_view,
    most_trips,
    parallel_nest,
)
from tenfold.lowering.transforms import loops, vectors
from tenfold.lowering.transforms.combiners import finish_reduction
from tenfold.lowering.transforms.indexing import delinearize, round_up
from tenfold.lowering.transforms.kernels import shift_axis, with_outer_axes
from tenfold.lowering.transforms.loops import compute
from tenfold.lowering.transforms.reductions import split_reduction
from tenfold.lowering.transforms.rewriting import (
    clone_ops,
    clone_slice,
    hoist_invariants,
    move,
    replace_op,
)
from tenfold.lowering.transforms.staging import stage_operands
from tenfold.lowering.transforms.tiling import NewAxis, Span, clone_nest, reorder, strip_mine, tile

SIZES = [(0, 5), (5, 0), (1, 1), (4, 8), (7, 10)]


class Program:
    """A block whose arguments are two extents, and the integer matrices `x` and `y`."""

    def __init__(self):
        self.block = Block([scf.YieldOp()], arg_types=[INDEX, INDEX, *[buffer_type(INT64)] * 2])
        self.builder = builder = OpBuilder(self.block, self.block.last_op)
        self.m, self.n, *buffers = self.block.args
        self.x, self.y = (
            loops.new_view(builder, b, [self.m, self.n], [self.n, 1]) for b in buffers
        )

    def nest(self):
        """`y[i, j] = 3 * x[i, j] + 1`"""
        axes = [NewAxis("i", self.m), NewAxis("j", self.n)]
        indices, inside = clone_nest(self.builder, axes, {})
        scaled = compute(inside, "multiply", loops.load(inside, self.x, indices), 3)
        loops.store(inside, compute(inside, "add", scaled, 1), self.y, indices)
        return parallel_nest(self.block.last_op.prev_op)

    def row_sums(self):
        """`y[i, 0] = sum(x[i])`. Gives the nest and the reduction."""
        (i,), inside = clone_nest(self.builder, [NewAxis("i", self.m)], {})
        loop, body = loops.new_reduction(inside, self.n, "j", ["add"], [self.x])
        finish_reduction(loop, [loops.load(body, self.x, [i, index_of(loop)])])
        loops.store(inside, loop.results[0], self.y, [i, 0])
        return [loop.parent_op()], loop

    def run(self, m, n):
        """Gives `y`, and the offsets of its stores in order."""
        x, self._y = list(range(10, 10 + m * n)), [None] * (m * max(n, 1))
        self._stores = []
        self._run(self.block, [m, n, x, self._y], {})
        return self._y, self._stores

    def _run(self, block, arguments, outer):
        """Values go out of scope with their block, so a use that is not dominated fails."""
        values = outer | dict(zip(block.args, arguments, strict=True))
        *ops, end = block.ops
        for op in ops:
            results = self._results(op, [values[v] for v in op.operands], values)
            values.update(zip(op.results, results, strict=True))
        return [values[v] for v in end.operands]

    def _results(self, op, operands, values):
        match op:
            case scf.ForOp():
                carried = operands[3:]
                for index in range(*operands[:3]):
                    carried = self._run(op.body.block, [index, *carried], values)
                return carried
            case scf.ParallelOp():
                bounds = ([values[v] for v in p] for p in (op.lowerBound, op.upperBound, op.step))
                for point in itertools.product(*map(range, *bounds)):
                    self._run(op.body.block, point, values)
                return []
            case scf.IfOp():
                return self._run(op.regions[not operands[0]].block, [], values)
            case arith.CmpiOp():
                return [operands[0] < operands[1]]
            case arith.ConstantOp():
                return [op.value.value.data]
            case ConstantOp():
                return [int(constant_value(op.result))]
            case AllocOp() | memref.AllocOp():
                return [[None] * (operands or shape_of(op.results[0].type))[0]]
            case memref.DeallocOp():
                operands[0].clear()
                return []
            case memref.ReinterpretCastOp():
                offset, _, strides = layout_of_view(op)
                return [(operands[0], *(values.get(n, n) for n in (offset, *strides)))]
            case memref.LoadOp():
                buffer, offset = _element(*operands)
                assert buffer[offset] is not None
                return [buffer[offset]]
            case memref.StoreOp():
                buffer, offset = _element(*operands[1:])
                buffer[offset] = operands[0]
                self._stores += [offset] * (buffer is self._y)
                return []
        if type(op) in INDEX_OPS:
            return [INDEX_OPS[type(op)][0](*operands)]
        with np.errstate(over="raise"):
            return [int(getattr(np, primitive_of(op).name)(*map(np.int64, operands)))]


def _element(view, *indices):
    buffer, offset, *strides = view
    offset += sum(index * stride for index, stride in zip(indices, strides, strict=True))
    assert 0 <= offset < len(buffer)
    return buffer, offset


@pytest.fixture
def program():
    return Program()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("axis", [0, 1])
def test_strip_mining_keeps_the_order(program, axis, size):
    loop = program.nest()[axis]
    before = program.run(*size)
    outer, _ = strip_mine(loop, 3, "strip")
    assert program.run(*size) == before
    assert loop.parent_op() is outer and most_trips(loop) == 3


@pytest.mark.parametrize("size", SIZES)
def test_strip_mining_passes_carried_values_through(program, size):
    _, loop = program.row_sums()
    before = program.run(*size)
    strip_mine(loop, 4, "strip")
    assert program.run(*size) == before


@pytest.mark.parametrize("size", SIZES)
def test_a_strip_can_start_afresh(program, size):
    _, loop = program.row_sums()
    before = program.run(*size)
    outer, below = strip_mine(loop, 4, "strip", starts=loop.iter_args)
    loop.results[0].replace_all_uses_with(outer.results[0])
    loops.end_with(below, compute(below, "add", *carried_args(outer), *loop.results))
    assert program.run(*size) == before


def test_strips_of_a_users_loop_do_not_overflow(program):
    builder, top = program.builder, 2**63 - 1
    start, stop, step, trips, zero = (
        builder.constant(np.int64(n)) for n in (top - 9, top, 2, 4, 0)
    )
    loop, inside = loops.new_loop(builder, start, stop, step, "i", [zero])
    loops.end_with(inside, compute(inside, "add", *carried_args(loop), 1))
    loops.store(builder, loop.results[0], program.y, [0, 0])
    outer, _ = strip_mine(loop, trips, None)
    assert index_of(outer).type == i64
    assert program.run(1, 1)[0] == [5]


def test_interchange(program):
    i, j = program.nest()
    Width(8, 4).mark(j)
    before, _ = program.run(2, 3)
    inside = reorder(OpBuilder.before(i), [Span.whole(j), Span.whole(i)])
    move(body_of(j), inside)
    erase(i)
    assert program.run(2, 3) == (before, [0, 3, 1, 4, 2, 5])
    assert lanes_of(program.block.last_op.prev_op) == 8


@pytest.mark.parametrize("size", SIZES)
def test_a_tiled_schedule_visits_each_point_once(program, size):
    i, j = program.nest()
    values, order = program.run(*size)
    spans, builder = tile(OpBuilder.before(i), {i: 5, j: 4})
    strip, builder = spans[i].strips(builder, 2, "strip")
    move(body_of(j), reorder(builder, [spans[j], strip]))
    erase(i)
    tiled_values, tiled_order = program.run(*size)
    assert (tiled_values, sorted(tiled_order)) == (values, order)
    if size == (7, 10):
        assert tiled_order[:10] == [0, 10, 1, 11, 2, 12, 3, 13, 20, 30]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("position", [0, 1])
def test_a_split_reduction(program, position, size):
    nest, loop = program.row_sums()
    before = program.run(*size)
    part, total = split_reduction(loop, nest, OpBuilder.before(nest[0]), 3, position)
    assert program.run(*size) == before
    first = next(op for op in program.block.ops if isinstance(op, scf.ForOp))
    names = [index_of(axis).name_hint for axis in parallel_nest(first)]
    assert names == [["block", "i"], ["i", "block"]][position]
    assert most_trips(part) == 3 and total.parent_op() is nest[0]


def test_constant_extents_do_not_cut_a_cloned_nest(program):
    i, _ = program.nest()
    values = {}
    indices, _ = clone_nest(OpBuilder.before(i), [i, NewAxis("a", 7), NewAxis("b", 9)], values)
    assert list(map(index_of, parallel_nest(i.prev_op))) == indices
    assert values == {index_of(i): indices[0]}


@pytest.mark.parametrize("size", SIZES)
def test_a_staged_operand(program, size):
    i, j = program.nest()
    before, _ = program.run(*size)
    load, *_ = body_of(j)
    spans, builder = tile(OpBuilder.before(i), {i: 3, j: 4})
    with stage_operands(builder, {load: 5}, 3, spans[i], spans[j]) as views:
        values = {}
        inside = spans[i].loop(spans[j].loop(builder, values), values)
        at = [values[index_of(i)], values[index_of(j)]]
        loops.store(inside, clone_slice(load.res, [load], inside, values), views[load], at)
        replace_op(load, loops.load(OpBuilder.before(load), views[load], load.indices))
        move(body_of(j), reorder(builder, spans.values()))
    erase(i)
    assert program.run(*size)[0] == before
    assert program.x.has_one_use()


def test_slices(program):
    (i,), loop = program.row_sums()
    body, (total,) = body_of(i), loop.results
    identity, _, _ = body
    assert backward_slice(total, body) == [identity, loop]
    assert backward_slice(total, body, known=identity.results) == [loop]
    assert backward_slice(total, body, known=[total]) == []
    # Both directions see what a region uses.
    assert program.x.owner in backward_slice(total, [program.x.owner, *body])
    assert forward_slice(body, index_of(i)) == {index_of(i), total}


def test_a_cloned_slice_has_only_what_is_needed_and_not_yet_known(program):
    _, j = program.nest()
    body = body_of(j)
    _, _, scaled, _, added, _ = body
    builder, values = OpBuilder(Block()), {}
    first = clone_slice(scaled.results[0], body, builder, values)
    assert len(builder.block.ops) == 3
    second = clone_slice(added.results[0], body, builder, values)
    assert len(builder.block.ops) == 5 and second.owner.operands[0] is first
    assert clone_slice(program.x, body, builder, values) is program.x


def test_cloning_with_an_op_replaced(program):
    _, j = program.nest()
    body, builder = body_of(j), OpBuilder(j.body.block, j.body.block.last_op)
    clone_ops(body, builder, {}, instead={body[0]: lambda: builder.constant(np.int64(5))})
    assert program.run(1, 2) == ([16, 16], [0, 0, 1, 1])


def test_hoisting(program):
    i, j = program.nest()
    before, top = program.run(3, 4), OpBuilder.before(j.body.block.first_op)
    buffer = top.value(memref.AllocOp([top.add(program.n, program.m)], [], buffer_type(INT64)))
    release = top.insert(memref.DeallocOp.get(buffer))
    hoist_invariants(j, body_of(j), lambda op: not isinstance(op, ConstantOp))
    assert [op.name for op in body_of(i)] == ["arith.addi", "memref.alloc", j.name, release.name]
    assert sum(isinstance(op, ConstantOp) for op in body_of(j)) == 2
    hoist_invariants(i, body_of(j))
    assert len(body_of(j)) == 4
    assert program.run(3, 4) == before


@pytest.mark.parametrize(("size", "expected"), [((1, 2), 1), ((2, 1), 0)])
def test_versions(program, size, expected):
    builder = program.builder
    is_wide = builder.compare(program.m, "slt", program.n)
    (value,) = loops.new_versions(
        builder, is_wide, lambda arm, holds: [arm.constant(np.int64(holds))]
    )
    loops.store(builder, value, program.y, [0, 0])
    assert program.run(*size)[0][0] == expected


def test_widening_splats_only_the_scalars(program):
    builder = program.builder
    a, b = (builder.constant(np.float32(n)) for n in (1, 2))
    wide = vectors.splat(builder, a, (4,))
    op = vectors.widen(builder, compute(builder, "less", a, b).owner, [wide, b], (4,))
    assert op.operands[0] is wide and isinstance(op.operands[1].owner, vector.BroadcastOp)
    assert (dtype_of(op.results[0].type), shape_of(op.results[0].type)) == (np.bool_, (4,))
    assert compute(builder, "add", wide, 1).type == wide.type


def test_index_arithmetic_on_numbers_builds_nothing():
    builder = OpBuilder(Block())
    assert delinearize(builder, 123, 10, 5) == [3, 2, 2]
    assert [round_up(builder, n, 4) for n in (0, 1, 4, 5)] == [0, 4, 4, 8]
    assert builder.block.is_empty


def test_the_axes_of_a_kernel(program):
    kernel = program.builder.insert(KernelOp.of([2, 3]))
    i, j = kernel.axes
    address = Address(((3, i), (1, j)))
    load = OpBuilder(kernel.body.block).insert(LoadOp.of(program.block.args[2], address))
    shift_axis(i, 2)
    assert load.address == Address(address.terms, 6)
    shift_axis(j, 1, is_fixed=True)
    assert load.address == Address(((3, i),), 7)
    around = with_outer_axes(kernel, [i])
    assert (around.extents, kernel.extents) == ([2], [3])
    assert load.address == Address(((3, around.axes[0]),), 7)
