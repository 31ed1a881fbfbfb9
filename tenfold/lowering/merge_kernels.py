"""Merge kernels that walk the same space, and drop the temporaries between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.traits import Pure

from tenfold.dialect.cursor import erase
from tenfold.dialect.kernels import AccessOp, KernelOp, LoadOp, StoreOp
from tenfold.dialect.references import AllocOp, CheckOp, root_of
from tenfold.lowering.aliasing import Access, Aliasing, Relation
from tenfold.lowering.function_pass import FunctionPass

# How many unrelated kernels one may jump over to reach its partner, to stay linear.
MAX_KERNELS_PASSED = 32


@dataclass(frozen=True)
class MergeKernelsPass(FunctionPass):
    """Move each kernel's body into an earlier kernel that touches the same elements."""

    name = "tenfold-merge-kernels"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        earlier: list[_Kernel] = []
        for op in list(function.body.block.ops):
            if not isinstance(op, KernelOp):
                earlier.clear()
                continue
            kernel = _Kernel(op, aliasing)
            if (partner := _find_partner(kernel, earlier)) is None:
                earlier.append(kernel)
            else:
                partner.absorb(op)
        _remove_unused(function)


def _find_partner(kernel: _Kernel, earlier: list[_Kernel]) -> _Kernel | None:
    for other in reversed(earlier[-MAX_KERNELS_PASSED:]):
        relations = set(other.relations_to(kernel))
        if _should_fuse(other, kernel) and _may_fuse(other, kernel, relations):
            return other
        if not _may_swap(other, kernel, relations):
            break
    return None


def _may_fuse(first: _Kernel, second: _Kernel, relations: set[Relation]) -> bool:
    # A kernel runs to its end before a failed check is reported.
    writes_after_check = first.has_check and second.writes_arguments
    same_space = first.op.extents == second.op.extents
    return same_space and Relation.CROSSED not in relations and not writes_after_check


def _should_fuse(first: _Kernel, second: _Kernel) -> bool:
    """Only where memory traffic is saved, so that equal sizes alone never change the code."""
    return any(access in first.values for access in second.values)


def _may_swap(first: _Kernel, second: _Kernel, relations: set[Relation]) -> bool:
    may_fail = first.has_check or second.has_check
    order_shows = may_fail and first.is_observable and second.is_observable
    return relations <= {Relation.DISJOINT} and not order_shows


class _Kernel:
    """A kernel, and what is known at the end of its body."""

    def __init__(self, op: KernelOp, aliasing: Aliasing) -> None:
        self.op, self._aliasing = op, aliasing
        self.has_check = self.writes_arguments = False
        self.values: dict[Access, SSAValue] = {}
        self._stores: dict[Access, StoreOp] = {}
        self._by_root: dict[SSAValue, list[Access]] = defaultdict(list)
        self._computed: dict[Hashable, SSAValue] = {}
        for inner in list(op.body.block.ops):
            self._simplify(inner)

    @property
    def is_observable(self) -> bool:
        return self.has_check or self.writes_arguments

    def relations_to(self, other: _Kernel) -> Iterator[Relation]:
        """For each pair of accesses of which one at least is a store."""
        for theirs in other.values:
            for root in self._aliasing.roots_near(theirs.root):
                for mine in self._by_root.get(root, ()):
                    if mine in self._stores or theirs in other._stores:
                        yield self._aliasing.relate(mine, theirs)

    def absorb(self, other: KernelOp) -> None:
        for theirs, mine in zip(other.axes, self.op.axes, strict=True):
            theirs.replace_all_uses_with(mine)
        for op in list(other.body.block.ops):
            op.detach()
            self.op.body.block.add_op(op)
            self._simplify(op)
        erase(other)

    def _simplify(self, op: Operation) -> None:
        """Reuse a value that the body already has; drop a store that this op overwrites."""
        if isinstance(op, AccessOp):
            self._note_access(op)
        elif isinstance(op, CheckOp):
            self.has_check = True
        elif op.has_trait(Pure) and len(op.results) == 1:
            key = (op.name, op.results[0].type, *op.operands, *op.properties.values())
            _reuse(op, self._computed.setdefault(key, op.results[0]))

    def _note_access(self, op: AccessOp) -> None:
        access = Access.of(root_of(op.buffer), self.op.layout_of(op))
        known = access in self.values and access.layout is not None
        if access not in self.values:
            self._by_root[access.root].append(access)
        if isinstance(op, StoreOp):
            if known and access in self._stores:
                erase(self._stores[access])
            self._stores[access], self.values[access] = op, op.value
            self.writes_arguments |= isinstance(access.root, BlockArgument)
        elif known:
            _reuse(op, self.values[access])
        else:
            self.values[access] = op.results[0]


def _reuse(op: Operation, value: SSAValue) -> None:
    if value is not op.results[0]:
        op.results[0].replace_all_uses_with(value)
        erase(op)


def _remove_unused(function: FuncOp) -> None:
    """Walk backwards, so that removing a load can free the store that fed it."""
    for op in list(function.body.block.walk(reverse=True, region_first=True)):
        if isinstance(op, StoreOp):
            unused = isinstance(op.buffer.owner, AllocOp) and all(
                isinstance(use.operation, StoreOp) for use in op.buffer.uses
            )
        elif isinstance(op, KernelOp):
            unused = op.body.block.is_empty
        else:
            removable = isinstance(op, LoadOp | AllocOp) or op.has_trait(Pure)
            unused = removable and len(op.results) == 1 and op.results[0].first_use is None
        if unused:
            erase(op)
