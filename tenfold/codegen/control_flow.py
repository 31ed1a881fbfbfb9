"""Loops and branches in LLVM IR. What they carry waits in cells, which LLVM turns into phis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import known_index
from tenfold.dialect.control_flow import handed_on, is_flow
from tenfold.llvm.builder import Cell
from tenfold.llvm.values import Type, Value
from tenfold.lowering.transforms.loops import is_tiny

if TYPE_CHECKING:
    from tenfold.codegen.emitter import Emitter


class Carrier:
    """Takes values from the end of one block to the start of another, or to an op's results."""

    def __init__(self, emitter: Emitter, types: Sequence[Type]) -> None:
        self._emitter = emitter
        self._cells = [Cell(emitter.function.stack_array(type, 1), type) for type in types]

    def put(self, values: Sequence[SSAValue]) -> None:
        for cell, value in zip(self._cells, values, strict=True):
            cell.set(self._emitter[value])

    def take(self, targets: Sequence[SSAValue]) -> list[Value]:
        values = [cell.get() for cell in self._cells]
        self._emitter.values.update(zip(targets, values, strict=True))
        return values


class Flow:
    """A device may add to what happens on each trip, and at the end of each block."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter, self.function = emitter, emitter.function

    def carrier(self, like: Sequence[SSAValue]) -> Carrier:
        return Carrier(self.emitter, [self.emitter.type_of(value) for value in like])

    def run_block(self, block: Block, onward: Carrier) -> None:
        self.emitter.emit_block(block)
        onward.put(handed_on(block))

    @contextmanager
    def counting(self, loop: scf.ForOp) -> Iterator[Value]:
        is_open = is_flow(loop) or is_tiny(known_index(loop.ub))
        start, stop, step = self.emitter.all([loop.lb, loop.ub, loop.step])
        with self.function.count(start, stop, step, is_open=is_open) as index:
            yield index

    def begin_trip(self, loop: Operation) -> None:
        """Called once the body has its arguments."""

    def emit_for(self, loop: scf.ForOp) -> list[Value]:
        index, *arguments = loop.body.block.args
        carrier = self.carrier(loop.results)
        carrier.put(loop.iter_args)
        with self.counting(loop) as self.emitter.values[index]:
            carrier.take(arguments)
            self.begin_trip(loop)
            self.run_block(loop.body.block, carrier)
        return carrier.take(loop.results)

    def emit_while(self, loop: scf.WhileOp) -> list[Value]:
        test, body = loop.before_region.block, loop.after_region.block
        to_test, to_body = self.carrier(test.args), self.carrier(body.args)
        to_test.put(loop.operands)
        with self.function.loop(is_open=True) as exit_if:
            to_test.take(test.args)
            self.run_block(test, to_body)
            assert test.last_op is not None
            exit_if(~self.emitter[test.last_op.operands[0]])
            to_body.take(body.args)
            self.begin_trip(loop)
            self.run_block(body, to_test)
        return to_body.take(loop.results)

    def emit_if(self, branch: scf.IfOp) -> list[Value]:
        carrier, condition = self.carrier(branch.results), self.emitter[branch.cond]
        if not branch.false_region.blocks:
            with self.function.when(condition):
                self.run_block(branch.true_region.block, carrier)
        else:
            self.function.branch(
                condition,
                lambda: self.run_block(branch.true_region.block, carrier),
                lambda: self.run_block(branch.false_region.block, carrier),
                is_usual=False,
            )
        return carrier.take(branch.results)
