"""Activity analysis: which values depend on a variable, and which of those the output depends on.

A value is *varied* if a variable reaches it, and *active* if it also reaches the output. Only
active values get cotangents. Straight-line code is followed in order, and a loop or a branch as a
dataflow graph.

The analysis is about *owners*, each of which has one shadow. A tensor or a scalar is its own
owner. Memory counts as a whole: the owner of a view is its buffer, or that buffer's alias class.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from xdsl.dialects.builtin import FileLineColLoc, IndexType, MemRefType
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.control_flow import block_of, incoming, is_user_control_flow
from tenfold.dialect.kernel.accesses import LoadOp, StoreOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.gradients import GradOp, SurrogateOp
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.indexed import GatherOp, ScatterOp
from tenfold.dialect.tensor.library import Array, ArrayCallOp, LibraryOp
from tenfold.dialect.tensor.references import ReadOp, ViewOp, WriteOp, layout_of, root_of
from tenfold.dialect.tensor.values import BitcastOp
from tenfold.dialect.types import dtype_of
from tenfold.errors import TraceError
from tenfold.lowering.transforms.loop_carried import carried_by
from tenfold.runtime.dtypes import kind_of

Read = ReadOp | GatherOp | LoadOp
Store = WriteOp | ScatterOp | StoreOp


@dataclass(eq=False)
class AliasClass:
    """Carried buffers, together with all the buffers that any of them may be."""

    roots: list[SSAValue] = field(default_factory=list)


Owner = SSAValue | AliasClass
# What flows in, and what that changes.
Edge = tuple[list[Owner], list[Owner]]


class AliasClasses:
    """The alias classes of the buffers that some ops carry through loops and branches."""

    def __init__(self, ops: Iterable[Operation]) -> None:
        self._classes: dict[SSAValue, AliasClass] = {}
        for op in (inner for outer in ops for inner in outer.walk() if is_user_control_flow(inner)):
            for value in carried_by(op):
                if isinstance(value.type, MemRefType):
                    for source in incoming(value):
                        self._join(self._class_of(root_of(source)), self._class_of(value))

    def _class_of(self, root: SSAValue) -> AliasClass:
        return self._classes.setdefault(root, AliasClass([root]))

    def _join(self, first: AliasClass, second: AliasClass) -> None:
        if first is not second:
            first.roots += second.roots
            self._classes.update(dict.fromkeys(second.roots, first))

    def owner_of(self, value: SSAValue) -> Owner:
        root = root_of(value)
        return self._classes.get(root, root)


def written_by(op: Operation) -> Sequence[SSAValue]:
    if isinstance(op, ArrayCallOp):
        return op.written
    return op.operands[1:2] if isinstance(op, Store) else ()


def accessed_by(op: ReadOp | WriteOp | LoadOp | StoreOp) -> tuple[SSAValue, Layout]:
    """The reference that an op reads or writes, and which elements of its buffer."""
    if isinstance(op, ReadOp | WriteOp):
        return op.reference, layout_of(op.reference)
    return op.buffer, op.element_layout


def float_outputs(op: LibraryOp) -> list[Array]:
    return [array for array in op.outs if kind_of(array.dtype) in "fc"]


def is_float(value: SSAValue) -> bool:
    return not isinstance(value.type, IndexType) and kind_of(dtype_of(value.type)) == "f"


class Activity:
    """The activity analysis of one `tenfold.grad`."""

    def __init__(self, request: GradOp, classes: AliasClasses) -> None:
        self._classes = classes
        self.varied: set[Owner] = set(request.variables)
        """The owners that a variable reaches."""
        self.ops: list[Operation] = []
        """The ops of the request's block that a variable reaches."""
        self._varied_in: dict[Operation, set[Owner]] = {}
        if (block := request.parent) is None or any(
            block_of(variable) is not block for variable in request.variables
        ):
            raise VerifyException(f"the variables of {request.name} must be values of its block")
        for op in block.ops:
            if op is request:
                break
            self._follow(op)

    def _follow(self, op: Operation) -> None:
        edges = list(self._edges_in(op))
        if not (known := {a for ins, outs in edges if outs for a in ins if a in self.varied}):
            return
        if op.regions:
            known |= {a for _, outs in edges for a in outs if a in self.varied}
            self._varied_in[op] = _closure(known, edges)
            self.varied |= self._varied_in[op]
        else:
            self.varied.update(edges[0][1])
        self.ops.append(op)

    def _edges_in(self, op: Operation) -> Iterator[Edge]:
        for inner in op.walk() if op.regions else (op,):
            for ins, outs in self._steps(inner):
                yield self._owners(ins), self._owners(outs)

    def _owners(self, values: Iterable[SSAValue]) -> list[Owner]:
        return [self._classes.owner_of(value) for value in values if is_float(value)]

    @staticmethod
    def _steps(op: Operation) -> Iterator[tuple[Sequence[SSAValue], Sequence[SSAValue]]]:
        if op.regions and is_user_control_flow(op):
            scalars = (value for value in carried_by(op) if not isinstance(value.type, MemRefType))
            yield from ((incoming(value), [value]) for value in scalars)
        elif op.regions:  # so that it is found, and refused
            yield [value for inner in op.walk() for value in inner.operands], op.results
        elif isinstance(op, LibraryOp):
            yield op.operands, [out.buffer for out in float_outputs(op)]
        elif isinstance(op, HostCallOp):
            yield op.operands, [*op.written, *op.results]
        elif isinstance(op, SurrogateOp):
            yield op.operands[1:], op.results
        elif not isinstance(op, ViewOp | BitcastOp):
            yield op.operands, written_by(op) or op.results

    def within(self, op: Operation, reached: Iterable[Owner]) -> set[Owner]:
        """The active owners of a loop or a branch: those on a path to one that is `reached`."""
        backwards = [(outs, ins) for ins, outs in self._edges_in(op)]
        return self._varied_in[op] & _closure(self._varied_in[op].intersection(reached), backwards)

    def changes(self, op: Operation, owners: set[Owner]) -> bool:
        """Whether the op, or one inside it, gives or writes any of these."""
        return any(not owners.isdisjoint(outs) for _, outs in self._edges_in(op))

    def varied_ops(self) -> Iterator[Operation]:
        """The ops that give or write something varied, inside loops and branches too."""
        for op in self.ops:
            yield from (inner for inner in op.walk() if self.changes(inner, self.varied))


def _closure(start: set[Owner], edges: Iterable[Edge]) -> set[Owner]:
    onward: dict[Owner, list[Owner]] = defaultdict(list)
    for ins, outs in edges:
        for owner in ins:
            onward[owner] += outs
    found, pending = set(start), list(start)
    while pending:
        new = set(onward.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def refuse_host_call(op: HostCallOp, *_: object) -> NoReturn:
    """Python has no rule, so nothing that it computes from a variable may reach the output."""
    refuse_gradient_through(
        op,
        "runs in Python. Write it with functions that tenfold compiles, or make the call outside "
        "and pass its result in.",
    )


def refuse_gradient_through(op: HostCallOp, why: str) -> NoReturn:
    at = op.location
    place = f"{at.filename.data}:{at.line.data}: " if isinstance(at, FileLineColLoc) else ""
    raise TraceError(f"{place}a gradient cannot go through `{op.label.data}`, which {why}")
