"""Alias analysis: which references of a function may share memory."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator

from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.arguments import overlaps_of
from tenfold.dialect.control_flow import (
    block_of,
    incoming,
    is_carried_buffer,
    is_in_loop,
    is_user_control_flow,
    origins_of,
)
from tenfold.dialect.kernel.accesses import StoreOp
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.indexed import ScatterOp
from tenfold.dialect.tensor.references import ReadOp, WriteOp, root_of


class Aliasing:
    """May-alias facts about a function's roots: its arguments, allocations and carried buffers."""

    def __init__(self, function: FuncOp) -> None:
        self._overlaps = overlaps_of(function)
        self._near: dict[SSAValue, list[SSAValue]] = {}
        self._age: dict[SSAValue, int] = {}
        self._answers: dict[tuple[SSAValue, SSAValue], bool] = {}
        if any(map(is_user_control_flow, function.body.block.ops)):
            self._age = {value: age for age, value in enumerate(_references_in(function))}
        self._sources = {
            carried: list(map(root_of, incoming(carried)))
            for carried in filter(is_carried_buffer, self._age)
        }
        self._origins = _origins_by_root(self._sources)
        self._origins |= {root: {root} for root in self._overlaps}

    def roots_near(self, root: SSAValue) -> list[SSAValue]:
        """The roots whose memory `root` may share, itself included."""
        if root not in self._origins:
            return [root]
        if root not in self._near:
            reach = self._origins[root].union(
                *(self._overlaps.get(o, ()) for o in self._origins[root])
            )
            others = (
                o for o, own in self._origins.items() if o is not root and not reach.isdisjoint(own)
            )
            # Memory that is made only once is whatever it can become.
            block = block_of(root)
            if root in self._sources or block is None or is_in_loop(block):
                others = (other for other in others if self._may_alias(root, other))
            self._near[root] = [root, *others]
        return self._near[root]

    def may_ever_alias(self, first: SSAValue, second: SSAValue) -> bool:
        """Whether two roots may meet even in different trips of a loop that swaps its buffers."""
        origins = origins_of(first)
        reach = origins.union(*(self._overlaps.get(origin, ()) for origin in origins))
        return not reach.isdisjoint(origins_of(second))

    def _may_alias(self, first: SSAValue, second: SSAValue) -> bool:
        """Follow the later root back to what it came from.

        Two carried buffers of one loop go back together, so that buffers which swap stay apart.
        """
        pairs, seen = [(first, second)], {(first, second)}
        for a, b in pairs:
            if (known := self._answers.get((a, b))) is False:
                continue
            if known or a is b or b in self._overlaps.get(a, ()):
                self._answers[first, second] = self._answers[second, first] = True
                return True
            if self._age.get(a, 0) < self._age.get(b, 0):
                a, b = b, a
            if a not in self._sources:
                continue  # new memory, or two arguments that are apart
            mine = self._sources[a]
            theirs = self._sources[b] if b.owner is a.owner else [b] * len(mine)
            for pair in zip(mine, theirs, strict=True):
                if pair not in seen:
                    seen.add(pair)
                    pairs.append(pair)
        self._answers |= dict.fromkeys(seen, False)
        return False

    def roots_changed_by(self, op: Operation) -> set[SSAValue]:
        """The roots whose memory an op may write to, under any name."""
        return {near for root in roots_written_by(op) for near in self.roots_near(root)}

    def stays_unchanged(
        self, roots: Iterable[SSAValue], first: Operation, last: Operation | None
    ) -> bool:
        """Whether `last` follows `first` in its block, with no write to these roots in between."""
        near, op = {other for root in roots for other in self.roots_near(root)}, first.next_op
        while op is not None and op is not last and near.isdisjoint(roots_written_by(op)):
            op = op.next_op
        return op is last


class WriteOrder:
    """The order of a block's ops, and for each root those of them that may write to its memory."""

    def __init__(self, block: Block, aliasing: Aliasing) -> None:
        self.position = {op: number for number, op in enumerate(block.ops)}
        self.writes: dict[SSAValue, list[Operation]] = defaultdict(list)
        for op in self.position:
            for root in aliasing.roots_changed_by(op):
                self.writes[root].append(op)

    def count_before(self, root: SSAValue, position: int) -> int:
        """How many writes may have changed the root by this position."""
        return bisect(self.writes[root], position, key=self.position.__getitem__)

    def is_clobbered(self, read: ReadOp, until: int) -> bool:
        """Whether a write may change what a read takes, between the read and a later position."""
        root = root_of(read.reference)
        return self.count_before(root, self.position[read]) != self.count_before(root, until)


def _origins_by_root(sources: dict[SSAValue, list[SSAValue]]) -> dict[SSAValue, set[SSAValue]]:
    """`origins_of` each carried buffer and source, without following a long chain for each."""
    origins = {carried: set[SSAValue]() for carried in sources}
    origins |= {root: {root} for roots in sources.values() for root in roots if root not in sources}
    has_grown = True
    while (
        has_grown
    ):  # the carried buffers are about in order, so each level of nesting takes a sweep
        has_grown = False
        for carried, roots in sources.items():
            count = len(origins[carried])
            origins[carried].update(*(origins[root] for root in roots))
            has_grown |= len(origins[carried]) > count
    return origins


def roots_written_by(op: Operation) -> Iterator[SSAValue]:
    """The roots that an op writes to, itself or in its regions.

    A library call does not count, since it only fills what nothing has read yet.
    """
    for inner in op.walk() if op.regions else (op,):
        if isinstance(inner, WriteOp | ScatterOp | StoreOp):
            yield root_of(inner.operands[1])
        elif isinstance(inner, HostCallOp):
            yield from map(root_of, inner.written)


def _references_in(parent: Operation) -> Iterator[SSAValue]:
    """All references below an op, in the order in which they are defined."""
    for block in (block for region in parent.regions for block in region.blocks):
        yield from (value for value in block.args if isinstance(value.type, MemRefType))
        for op in block.ops:
            yield from _references_in(op) if op.regions else ()
            yield from (value for value in op.results if isinstance(value.type, MemRefType))
