"""What a kernel touches, and what is known at the end of its body as more is added to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.traits import Pure

from tenfold.dialect.builder import erase
from tenfold.dialect.control_flow import is_handle
from tenfold.dialect.kernel.accesses import AccessOp, StoreOp
from tenfold.dialect.kernel.kernels import MATMUL, KernelOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.dependence import Footprint

Footprints = dict[SSAValue, dict[Footprint, None]]


class Summary:
    """Making one also simplifies the body: a value that it already has is not loaded again."""

    def __init__(self, kernel: KernelOp, aliasing: Aliasing) -> None:
        self.kernel, self._aliasing = kernel, aliasing
        self.accesses: Footprints = defaultdict(dict)
        self.stores: Footprints = defaultdict(dict)
        self.length = 0
        self.has_check = self.has_loops = self.has_matmul = False
        self.is_sequential = kernel.sequential is not None
        self._values: dict[SSAValue, dict[Footprint, SSAValue]] = defaultdict(dict)
        self._unread: dict[SSAValue, dict[Footprint, StoreOp]] = defaultdict(dict)
        self._computed: dict[Hashable, SSAValue] = {}
        for op in list(kernel.body.block.ops):
            self.add(op)

    @property
    def footprints(self) -> Iterator[Footprint]:
        return (footprint for of_root in self.accesses.values() for footprint in of_root)

    @property
    def writes_arguments(self) -> bool:
        return any(isinstance(root, BlockArgument) or is_handle(root) for root in self.stores)

    def conflicts_with(self, later: Summary) -> list[tuple[Footprint, Footprint]]:
        """The pairs that may reach one element, and of which one at least is a store."""
        pairs = []
        for theirs in later.footprints:
            rivals = self.accesses if theirs in later.stores.get(theirs.root, ()) else self.stores
            for root in self._aliasing.roots_near(theirs.root):
                pairs += [
                    (mine, theirs) for mine in rivals.get(root, ()) if mine.may_intersect(theirs)
                ]
        return pairs

    def add(self, op: Operation) -> None:
        """Take in an op that is now the last of the body."""
        for inner in list(op.walk()):
            self.length += 1
            if isinstance(inner, AccessOp):
                self._add_access(inner, is_direct=inner is op and not self.is_sequential)
            elif isinstance(inner, CheckOp):
                self.has_check = True
            elif isinstance(inner, KernelOp):
                self.has_loops = True
                self.has_matmul |= MATMUL in inner.attributes
                self.is_sequential |= inner.sequential is not None
            elif inner is op and op.has_trait(Pure) and len(op.results) == 1:
                key = (op.name, op.results[0].type, *op.operands, *op.properties.values())
                _replace(op, self._computed.setdefault(key, op.results[0]))

    def _add_access(self, op: AccessOp, *, is_direct: bool) -> None:
        footprint = Footprint.of(op, self.kernel)
        root, is_direct = footprint.root, is_direct and footprint.is_exact
        self.accesses[root][footprint] = None
        if isinstance(op, StoreOp):
            self.stores[root][footprint] = None
            if not is_direct:
                self._values[root].clear()
                return
            if (overwritten := self._unread[root].get(footprint)) is not None:
                erase(overwritten)
            self._values[root][footprint], self._unread[root][footprint] = op.value, op
        elif (known := self._values[root].get(footprint)) is not None:
            _replace(op, known)
        elif is_direct:
            self._values[root][footprint] = op.results[0]
        else:
            self._unread[root].clear()


def _replace(op: Operation, value: SSAValue) -> None:
    if value is not op.results[0]:
        op.results[0].replace_all_uses_with(value)
        erase(op)
