"""Which references of a function may share memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.control_flow import (
    block_of,
    incoming,
    is_flow,
    is_handle,
    is_in_loop,
    origins_of,
)
from tenfold.dialect.kernel.accesses import StoreOp
from tenfold.dialect.module import overlaps_of
from tenfold.dialect.tensor.indexed import ScatterOp
from tenfold.dialect.tensor.references import WriteOp, root_of


class Aliasing:
    def __init__(self, function: FuncOp) -> None:
        self._overlaps = overlaps_of(function)
        self._near: dict[SSAValue, list[SSAValue]] = {}
        self._age: dict[SSAValue, int] = {}
        self._answers: dict[tuple[SSAValue, SSAValue], bool] = {}
        if any(map(is_flow, function.body.block.ops)):
            self._age = {value: age for age, value in enumerate(_references_in(function))}
        self._sources = {
            handle: list(map(root_of, incoming(handle))) for handle in filter(is_handle, self._age)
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
        """Also in different trips of a loop, between which its handles may have swapped."""
        origins = origins_of(first)
        reach = origins.union(*(self._overlaps.get(origin, ()) for origin in origins))
        return not reach.isdisjoint(origins_of(second))

    def _may_alias(self, first: SSAValue, second: SSAValue) -> bool:
        """Follow the later root back to what it came from.

        Two handles of one loop go back together, so that buffers which swap stay apart.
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

    def writes_near(self, ops: Iterable[Operation]) -> dict[SSAValue, list[Operation]]:
        """For each root, those of the ops that may change its memory, in order."""
        writes: dict[SSAValue, list[Operation]] = defaultdict(list)
        for op in ops:
            near = (root for written in roots_written_by(op) for root in self.roots_near(written))
            for root in dict.fromkeys(near):
                writes[root].append(op)
        return writes


def _origins_by_root(sources: dict[SSAValue, list[SSAValue]]) -> dict[SSAValue, set[SSAValue]]:
    """`origins_of` each handle and of each source, without following a long chain for each."""
    origins = {handle: set[SSAValue]() for handle in sources}
    origins |= {root: {root} for roots in sources.values() for root in roots if root not in sources}
    has_grown = True
    while has_grown:  # the handles are about in order, so each level of nesting takes a sweep
        has_grown = False
        for handle, roots in sources.items():
            count = len(origins[handle])
            origins[handle].update(*(origins[root] for root in roots))
            has_grown |= len(origins[handle]) > count
    return origins


def roots_written_by(op: Operation) -> Iterator[SSAValue]:
    """By the op itself, or in its regions. A library call only fills what nothing has read yet."""
    for inner in op.walk() if op.regions else (op,):
        if isinstance(inner, WriteOp | ScatterOp | StoreOp):
            yield root_of(inner.operands[1])


def _references_in(parent: Operation) -> Iterator[SSAValue]:
    """In the order in which they are defined."""
    for block in (block for region in parent.regions for block in region.blocks):
        yield from (value for value in block.args if isinstance(value.type, MemRefType))
        for op in block.ops:
            yield from _references_in(op) if op.regions else ()
            yield from (value for value in op.results if isinstance(value.type, MemRefType))
