"""Turn each parallel nest into a launch, in which a team of threads takes each point.

A point with no inner loops gets one thread. Otherwise the team's size follows from the extents
when the program runs, so one kernel serves many short rows as well as a few long ones.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from functools import reduce

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase, known_index
from tenfold.dialect.control_flow import host_ops, is_flow
from tenfold.dialect.layout import Index
from tenfold.dialect.target.gpu import SHARED_BYTES, THREADS, WARP, BarrierOp, RowClass
from tenfold.dialect.target.persistent import blocks_for
from tenfold.dialect.tensor.references import CheckOp
from tenfold.lowering.cuda.threads.groups import (
    SCAN_RUN,
    Team,
    low_bits,
    shared_loops,
    takes_turns,
    trips_of,
)
from tenfold.lowering.cuda.threads.nests import (
    ALONE,
    INTERLEAVED,
    TEAM,
    hoist_indices,
    is_outside,
    new_launches,
)
from tenfold.lowering.cuda.threads.rows import Rows, in_registers
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loops import Store, buffers_touched

BLOCK_BITS = THREADS.bit_length() - 1
# About what a large GPU runs at once.
RESIDENT_THREADS = 1 << 18
# With threads to spare, each still takes this many iterations, to pay for combining its result.
TRIPS_PER_THREAD = 4
# This many adjacent threads, at 16 bytes each, cover a cache line.
THREADS_PER_LINE = 8
# Teams that hold their rows wait for each other at barriers, so few share a block.
MIN_ROW_THREADS = 128


@dataclass(frozen=True)
class MapThreadsPass(FunctionPass):
    """Map the nests that `tenfold-cuda-schedule` has marked."""

    name = "tenfold-cuda-map-threads"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, scf.ForOp) and TEAM in op.attributes:
                hoist_indices(op)
                hoist_indices(_Mapping(op).launches())
        # Most sizes are the same on every trip, and the host is slow at working them out.
        for op in reversed(host_ops(function)):
            if is_flow(op) and not isinstance(op, scf.IfOp):
                hoist_indices(op)


def _axes_from(loop: scf.ForOp) -> list[scf.ForOp]:
    """Like `loops.parallel_nest`, but an axis may step by a vector."""
    nest = [loop]
    while len(body := loops.body_of(nest[-1])) == 1:
        (op,) = body
        if not (isinstance(op, scf.ForOp) and loops.PARALLEL in op.attributes):
            break
        if known_index(op.lb) != 0 or not is_outside(op.ub, loop):
            break
        nest.append(op)
    return nest


class _Mapping:
    def __init__(self, outermost: scf.ForOp) -> None:
        self._nest, self._kind = _axes_from(outermost), outermost.attributes[TEAM]
        self._host = host = Cursor.before(outermost)
        self._counts = [host.divide_up(axis.ub, axis.step) for axis in self._nest]
        self._points = reduce(host.multiply, self._counts)
        self._class = RowClass.of(outermost)
        self._in_registers = {} if self._class is None else in_registers(self._nest, self._class)
        self._rows = Rows(self._nest, host)
        inner = (op for op in loops.body_of(self._nest[-1]) if isinstance(op, scf.ForOp))
        self._chains = [shared_loops(loop, outermost) for loop in inner if not self._is(ALONE)]

    def _is(self, kind: str) -> bool:
        return self._kind == StringAttr(kind)

    def launches(self) -> scf.ForOp:
        """A loop on the host, which runs once unless there are very many blocks."""
        host, bits = self._host, self._team_bits()
        threads = THREADS if self._class is None else max(self._class.team, MIN_ROW_THREADS)
        other_bits = host.subtract(threads.bit_length() - 1, bits)
        teams = host.power_of_two(other_bits)
        blocks = host.divide_up(self._points, teams)
        launches, launch = new_launches(host, blocks, threads, self._rows.plan(teams, blocks))
        cursor = Cursor(launch.body.block)
        cursor.location = host.location

        # A thread's number has two fields, and adjacent threads differ in the low one.
        split = other_bits if self._is(INTERLEAVED) else bits
        low = low_bits(cursor, launch.thread, split)
        high = cursor.compute(arith.ShRUIOp, launch.thread, split)
        team, member = (low, high) if self._is(INTERLEAVED) else (high, low)
        self._rows.place(launch, cursor, team)
        block = cursor.add(loops.index_of(launches), launch.block)
        point = cursor.add(cursor.multiply(block, teams), team)
        is_active = cursor.compare(point, "slt", self._points, "is_active")
        if self._chains:
            self._move_to(cursor.smaller(point, cursor.subtract(self._points, 1)), cursor)
            lowest_bit = other_bits if self._is(INTERLEAVED) else 0
            self._cooperate(list(launch.body.block.ops), Team(bits, lowest_bit, member, is_active))
        else:
            self._move_to(point, loops.new_if(cursor, is_active))
        erase(self._nest[0])
        return launches

    def _team_bits(self) -> Index:
        if not self._chains:
            return 0
        if self._class is not None:
            return self._class.team.bit_length() - 1
        if self._rows.surely_fit_once:  # a tile, which is made for one block
            return BLOCK_BITS
        host = self._host
        trips: Index = 1
        for chain in self._chains:
            if is_outside(loops.most_trips(chain[0]), self._nest[0]):
                trips = host.larger(
                    trips, reduce(host.multiply, (trips_of(host, c) for c in chain))
                )
        busy = host.divide_up(trips, TRIPS_PER_THREAD)
        blocks = blocks_for(self._nest[0])
        spare = host.times_within(blocks * THREADS if blocks else RESIDENT_THREADS, self._points)
        if self._is(INTERLEAVED):
            across = host.smaller(self._points, THREADS_PER_LINE)
            size = host.smaller(host.smaller(busy, spare), host.times_within(THREADS, across))
        else:
            size = host.larger(busy, host.smaller(trips, host.larger(spare, THREADS_PER_LINE)))
        if any(takes_turns(chain[0]) for chain in self._chains):
            size = host.smaller(host.smaller(size, host.divide_up(trips, SCAN_RUN)), WARP)
        if self._rows and blocks is None:
            size = host.larger(
                size, host.divide_up(host.multiply(self._rows.bytes, THREADS), SHARED_BYTES)
            )
        return host.smaller(host.bits_for(size), BLOCK_BITS)

    def _move_to(self, point: Index, cursor: Cursor) -> None:
        """Put the nest's body at `cursor`, with the indices of the point that has this number."""
        for axis, count in reversed(list(zip(self._nest, self._counts, strict=True))):
            position = point
            if axis is not self._nest[0]:
                point = cursor.compute(arith.DivUIOp, position, count)
                position = cursor.subtract(position, cursor.multiply(point, count))
            index = cursor.index(cursor.multiply(position, axis.step))
            index.name_hint = index.name_hint or loops.index_of(axis).name_hint
            loops.index_of(axis).replace_all_uses_with(index)
        loops.move(loops.body_of(self._nest[-1]), cursor)

    def _cooperate(self, body: list[Operation], team: Team) -> None:
        """Members share the loops and all compute what lies between, but only the first stores."""
        _insert_barriers(body, private=self._in_registers.keys())
        for op in body:
            if isinstance(op, Store | CheckOp):
                cursor = Cursor.before(op)
                is_first = cursor.compare(cursor.choose(team.is_active, team.member, 1), "eq", 0)
                loops.move([op], loops.new_if(cursor, is_first))
        for chain in self._chains:
            if self._class is None:
                team.share(chain)
            else:
                team.unroll(chain[0], self._class, self._in_registers)
        for view in [use.operation for row in self._in_registers for use in row.uses]:
            if view.results[0].first_use is None:
                erase(view)


def _insert_barriers(ops: list[Operation], private: Set[SSAValue]) -> None:
    """One member may store what another loads, so such steps must not overtake each other."""
    loaded: set[SSAValue] = set()
    stored: set[SSAValue] = set()
    for op in ops:
        loads, stores = (buffers - private for buffers in buffers_touched(op))
        if (loads | stores) & stored or stores & loaded:
            Cursor.before(op).insert(BarrierOp())
            loaded, stored = set(), set()
        loaded |= loads
        stored |= stores
