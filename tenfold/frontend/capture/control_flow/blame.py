"""Finds the compiled loops to which it is due that a value is not known while tracing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.traits import IsTerminator

from tenfold.dialect.control_flow import blocks_in, incoming
from tenfold.dialect.tensor.references import ViewOp
from tenfold.frontend.capture.syntax.sites import Site


@dataclass
class Loop:
    site: Site
    inputs: Sequence[SSAValue]
    """For each argument of the body, its first value; for a counter, the bound."""


class BackwardSlicer:
    def __init__(self, outermost: Block) -> None:
        self._outermost = outermost
        self.loops: dict[Block, Loop] = {}
        """By the block of the body."""

    def loops_behind(self, values: Iterable[SSAValue]) -> list[Site]:
        """None at all if a value depends on an array from outside, which unrolling cannot help."""
        sites, pending = [], list(values)
        seen = set(pending)
        for value in pending:
            owner, is_memory = value.owner, isinstance(value.type, MemRefType)
            if owner is self._outermost and is_memory:
                return []
            blocks = [owner] if isinstance(owner, Block) else blocks_in(owner)
            sites += [self.loops[block].site for block in blocks if block in self.loops]
            sites += self._loops_around_users(value) if is_memory else []
            new = {*self._sources(value), *(_written_to(value) if is_memory else ())} - seen
            pending += new
            seen |= new
        return sites

    def _sources(self, value: SSAValue) -> Sequence[SSAValue]:
        owner = value.owner
        if isinstance(owner, Operation):
            steering = owner.operands[:1] if isinstance(owner, scf.IfOp) else ()
            return [*steering, *incoming(value)] if owner.regions else owner.operands
        if owner.parent is not None and (value is not owner.args[0] or owner not in self.loops):
            return [] if owner is self._outermost else incoming(value)
        assert isinstance(value, BlockArgument)
        return [self.loops[owner].inputs[value.index]] if owner in self.loops else []

    def _loops_around_users(self, buffer: SSAValue) -> list[Site]:
        """A constant array is no longer one, once a loop has used it."""
        sites = []
        for use in buffer.uses:
            block = use.operation.parent
            while block is not None:
                sites += [self.loops[block].site] if block in self.loops else []
                block = block.parent_block()
        return sites


def _written_to(reference: SSAValue) -> list[SSAValue]:
    found: list[SSAValue] = []
    for user in (use.operation for use in reference.uses):
        if isinstance(user, ViewOp):
            found += [user.result] if user.source is reference else []
        elif not (user.results or user.has_trait(IsTerminator)):
            found += user.operands
    return found
