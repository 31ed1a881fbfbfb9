"""Thread mapping: turn each parallel nest into a launch, in which a thread group takes each point.

    for i:                        launch (block, thread):
      y[i] = sum(x[i, :])   ->      i, member = the thread's group, and its rank there
                                    total = all_reduce(sum(x[i, member::size]))
                                    if member == 0: y[i] = total

A point with no inner loops gets one thread. Otherwise the group's size follows from the extents
when the program runs, so one kernel serves many short rows as well as a few long ones.
"""

from collections.abc import Set

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.attributes import Aligned, Group, GroupLayout, RowClass, blocks_for
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.control_flow import host_ops, is_user_control_flow
from tenfold.dialect.layout import Index, join_indices
from tenfold.dialect.target.gpu import SHARED_BYTES, THREADS, WARP, BarrierOp, LaunchOp, SharedOp
from tenfold.dialect.types import dtype_of, element_of
from tenfold.lowering.analysis import nests
from tenfold.lowering.analysis.dataflow import defining_op, is_outside
from tenfold.lowering.analysis.nests import body_of, index_of
from tenfold.lowering.cuda.threads.groups import (
    SCAN_RUN,
    ThreadGroup,
    combines_in_order,
    shared_loops,
    trips_of,
)
from tenfold.lowering.cuda.threads.launches import (
    MAX_BLOCKS,
    THREADS_PER_LINE,
    hoist_indices,
    new_launches,
    whole_accesses,
)
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import low_bits, product_of
from tenfold.lowering.transforms.rewriting import move
from tenfold.lowering.transforms.staging import move_views

BLOCK_BITS = THREADS.bit_length() - 1
# With threads to spare, each still takes this many iterations, to pay for combining its result.
TRIPS_PER_THREAD = 4
# Groups that hold their rows wait for each other at barriers, so few share a block.
MIN_ROW_THREADS = 128


class MapThreadsPass(FunctionPass):
    """Thread mapping: make a launch of each scheduled nest, with a thread group for each point."""

    name = "tenfold-cuda-map-threads"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, scf.ForOp) and (group := Group.of(op)):
                hoist_indices(op)
                hoist_indices(_Mapping(op, group.layout).launches())
        # Most sizes are the same on every trip, and the host is slow at working them out.
        for op in reversed(host_ops(function)):
            if is_user_control_flow(op) and not isinstance(op, scf.IfOp):
                hoist_indices(op)


class _Mapping:
    """The launch that replaces one nest."""

    def __init__(self, outermost: scf.ForOp, layout: GroupLayout) -> None:
        self._nest = nests.parallel_nest(outermost, any_step=True) or [outermost]
        self._is_interleaved = layout == "interleaved"
        self._host = host = OpBuilder.before(outermost)
        self._counts = [host.divide_up(axis.ub, axis.step) for axis in self._nest]
        self._points = product_of(host, self._counts)
        self._class = RowClass.of(outermost)
        self._in_registers = {} if self._class is None else _in_registers(self._nest, self._class)
        self._rows = RowBuffers(self._nest, host)
        inner = nests.child_loops(self._nest[-1])
        self._chains = [shared_loops(loop, outermost) for loop in inner if layout != "alone"]

    def launches(self) -> scf.ForOp:
        """A loop on the host, which runs once unless there are very many blocks."""
        host, bits = self._host, self._group_bits()
        threads = THREADS if self._class is None else max(self._class.threads, MIN_ROW_THREADS)
        other_bits = host.subtract(threads.bit_length() - 1, bits)
        groups = host.power_of_two(other_bits)
        blocks = host.divide_up(self._points, groups)
        launches, launch = new_launches(host, blocks, threads, self._rows.plan(groups, blocks))
        builder = OpBuilder(launch.body.block, location=host.location)

        # A thread's number has two fields, and adjacent threads differ in the low one.
        split = other_bits if self._is_interleaved else bits
        low = low_bits(builder, launch.thread, split)
        high = builder.compute(arith.ShRUIOp, launch.thread, split)
        group, member = (low, high) if self._is_interleaved else (high, low)
        self._rows.place(launch, builder, group)
        block = builder.add(index_of(launches), launch.block)
        point = builder.add(builder.multiply(block, groups), group)
        is_active = builder.compare(point, "slt", self._points, "is_active")
        if self._chains:
            self._move_to(builder.smaller(point, builder.subtract(self._points, 1)), builder)
            lowest_bit = other_bits if self._is_interleaved else 0
            self._cooperate(
                list(launch.body.block.ops), ThreadGroup(bits, lowest_bit, member, is_active)
            )
        else:
            self._move_to(point, loops.new_if(builder, is_active))
        erase(self._nest[0])
        return launches

    def _group_bits(self) -> Index:
        if not self._chains:
            return 0
        if self._class is not None:
            return self._class.threads.bit_length() - 1
        if self._rows.surely_fit_once:  # a tile, which is made for one block
            return BLOCK_BITS
        host = self._host
        trips: Index = 1
        for chain in self._chains:
            if is_outside(nests.most_trips(chain[0]), self._nest[0]):
                trips = host.larger(trips, product_of(host, (trips_of(host, c) for c in chain)))
        busy = host.divide_up(trips, TRIPS_PER_THREAD)
        blocks = blocks_for(self._nest[0])
        spare = host.times_within(
            blocks * THREADS if blocks else GPU.resident_threads, self._points
        )
        if self._is_interleaved:
            across = host.smaller(self._points, THREADS_PER_LINE)
            size = host.smaller(host.smaller(busy, spare), host.times_within(THREADS, across))
        else:
            size = host.larger(busy, host.smaller(trips, host.larger(spare, THREADS_PER_LINE)))
        if any(combines_in_order(chain[0]) for chain in self._chains):
            size = host.smaller(host.smaller(size, host.divide_up(trips, SCAN_RUN)), WARP)
        if self._rows and blocks is None:
            size = host.larger(
                size, host.divide_up(host.multiply(self._rows.bytes, THREADS), SHARED_BYTES)
            )
        return host.smaller(host.bits_for(size), BLOCK_BITS)

    def _move_to(self, point: Index, builder: OpBuilder) -> None:
        """Put the nest's body at `builder`, with the indices of the point that has this number."""
        for axis, count in reversed(list(zip(self._nest, self._counts, strict=True))):
            position = point
            if axis is not self._nest[0]:
                point = builder.compute(arith.DivUIOp, position, count)
                position = builder.subtract(position, builder.multiply(point, count))
            index = builder.index(builder.multiply(position, axis.step))
            index.name_hint = index.name_hint or index_of(axis).name_hint
            index_of(axis).replace_all_uses_with(index)
        move(body_of(self._nest[-1]), builder)

    def _cooperate(self, body: list[Operation], group: ThreadGroup) -> None:
        """Share the loops among members. All compute what lies between, and the first stores."""
        _insert_barriers(body, private=self._in_registers.keys())
        for op in body:
            if isinstance(op, nests.Effect):
                builder = OpBuilder.before(op)
                is_first = builder.compare(
                    builder.choose(group.is_active, group.member, 1), "eq", 0
                )
                move([op], loops.new_if(builder, is_first))
        for chain in self._chains:
            if self._class is None:
                group.share(chain)
            else:
                group.unroll(chain[0], self._class, self._in_registers)
        for view in [use.operation for row in self._in_registers for use in row.uses]:
            if view.results[0].first_use is None:
                erase(view)


def _insert_barriers(ops: list[Operation], private: Set[SSAValue]) -> None:
    """Put a barrier between any two ops where one member may store what another accesses."""
    loaded: set[SSAValue] = set()
    stored: set[SSAValue] = set()
    for op in ops:
        loads, stores = (buffers - private for buffers in nests.buffers_touched(op))
        if (loads | stores) & stored or stores & loaded:
            OpBuilder.before(op).insert(BarrierOp())
            loaded, stored = set(), set()
        loaded |= loads
        stored |= stores


def _in_registers(nest: list[scf.ForOp], size: RowClass) -> dict[SSAValue, SSAValue]:
    """Make each buffer a thread's own part of it. Gives a view of that, for each."""
    views, items = {}, size.chunks * size.lanes
    for op in body_of(nest[-1]):
        if isinstance(op, memref.DeallocOp):
            erase(op)
        elif isinstance(op, memref.AllocOp):
            builder, element = OpBuilder.before(op), element_of(op.memref.type)
            own = builder.value(memref.AllocaOp.get(element, shape=[items]), op.memref.name_hint)
            op.memref.replace_all_uses_with(own)
            views[own] = loops.new_view(builder, own, [items], [1])
            Aligned().mark(defining_op(views[own]))
            erase(op)
    return views


class RowBuffers:
    """Memory for the buffers that a nest allocates at each point, such as a softmax's row.

    Each group gets a part of one buffer, in shared memory if all the parts fit there.
    """

    def __init__(self, nest: list[scf.ForOp], host: OpBuilder) -> None:
        self._host = host
        # The statements of a persistent kernel would all need shared memory at once.
        self._persistent_blocks = blocks_for(nest[0])
        self._sizes: dict[memref.AllocOp, Index] = {}
        self.bytes: Index = 0
        for op in nest[0].walk():
            if not isinstance(op, memref.AllocOp):
                continue
            extents = join_indices(op.memref.type.get_shape(), op.dynamic_sizes)
            if op.parent_op() is not nest[-1] or not all(is_outside(n, nest[0]) for n in extents):
                raise VerifyException(
                    "on a GPU, a nest allocates only at its points, and sizes come from outside it"
                )
            dtype = dtype_of(op.memref.type)
            self._sizes[op] = whole_accesses(host, product_of(host, extents), dtype)
            self.bytes = host.add(self.bytes, host.multiply(self._sizes[op], dtype.itemsize))

    def __bool__(self) -> bool:
        return bool(self._sizes)

    @property
    def surely_fit_once(self) -> bool:
        return isinstance(self.bytes, int) and 0 < self.bytes <= SHARED_BYTES

    def plan(self, groups: Index, blocks: Index) -> Index:
        """Allocate what is needed of global memory. Gives the most blocks for one launch."""
        host, self._groups = self._host, groups
        self._fit: SSAValue | None = None
        if self._persistent_blocks is not None:
            self._global = self._in_global(host.multiply(groups, self._persistent_blocks))
            return MAX_BLOCKS
        needed = host.multiply(self.bytes, groups) if self else 0
        if isinstance(needed, int) and needed <= SHARED_BYTES:
            return MAX_BLOCKS
        self._fit = host.compare(needed, "sle", SHARED_BYTES, "fit")
        blocks = host.smaller(blocks, GPU.max_blocks_with_global_rows)
        self._in_shared = host.choose(self._fit, groups, 0)
        self._global = self._in_global(host.choose(self._fit, 0, host.multiply(blocks, groups)))
        return host.choose(self._fit, MAX_BLOCKS, GPU.max_blocks_with_global_rows)

    def _in_global(self, groups: Index) -> dict[memref.AllocOp, SSAValue]:
        host = self._host
        return {
            op: loops.new_buffer(
                host, dtype_of(op.memref.type), host.multiply(size, groups), "rows"
            )
            for op, size in self._sizes.items()
        }

    def place(self, launch: LaunchOp, top: OpBuilder, group: Index) -> None:
        """`group` numbers this thread's group within its block, and `top` is in the launch."""
        if self._persistent_blocks is not None:
            for op, size in self._sizes.items():
                among_all = top.add(top.multiply(launch.block, self._groups), group)
                move_views(op, self._global[op], top.multiply(among_all, size))
            return
        groups = self._groups if self._fit is None else self._in_shared
        if self._fit is not None:
            among_all = top.add(top.multiply(launch.block, self._groups), group)
            group = top.choose(self._fit, group, among_all)
        for op, size in self._sizes.items():
            total = OpBuilder.before(launch).multiply(size, groups)
            memory = top.value(SharedOp.of(dtype_of(op.memref.type), total), op.memref.name_hint)
            if self._fit is not None:
                memory = top.value(arith.SelectOp(self._fit, memory, self._global[op]), "rows")
            move_views(op, memory, top.multiply(group, size))
