"""Use-def chains: forward and backward slices, and what an op computes."""

from collections.abc import Container, Iterable, Sequence
from types import UnionType

from xdsl.dialects import arith, memref
from xdsl.ir import Operation, SSAValue
from xdsl.traits import is_side_effect_free

from tenfold.dialect.control_flow import ops_before
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.layout import Index
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.types import INDEX


def forward_slice(ops: Iterable[Operation], *values: SSAValue) -> set[SSAValue]:
    """The values, and what `ops` compute from them. Nested ops must be listed to be included."""
    found = set(values)
    for op in ops:
        if not found.isdisjoint(used_by(op)):
            found.update(op.results)
    return found


def backward_slice(
    value: SSAValue, ops: Iterable[Operation], known: Container[SSAValue] = ()
) -> list[Operation]:
    """Those of `ops` that it takes to compute `value`, in order, given the `known` values."""
    needed, found = {value}, []
    for op in reversed(list(ops)):
        if any(result in needed and result not in known for result in op.results):
            needed.update(used_by(op))
            found.append(op)
    return found[::-1]


def used_by(op: Operation) -> Iterable[SSAValue]:
    """The operands of an op, and those of all ops in its regions."""
    return (value for inner in op.walk() for value in inner.operands) if op.regions else op.operands


def defining_op(value: SSAValue) -> Operation:
    """The op that gives a value, which must not be a block argument."""
    assert isinstance(value.owner, Operation)
    return value.owner


def users(value: SSAValue) -> list[Operation]:
    return [use.operation for use in value.uses]


def contains(parent: Operation, kinds: type | UnionType) -> bool:
    """Whether the op, or any op in its regions, is of one of these kinds."""
    return any(isinstance(op, kinds) for op in parent.walk())


def is_arithmetic(op: Operation) -> bool:
    """Whether it only computes a number or a view, and so may run wherever that is used."""
    is_pure = isinstance(op, memref.ReinterpretCastOp) or is_side_effect_free(op)
    return is_pure and bool(op.results) and not op.regions


def previous_statement(op: Operation) -> Operation | None:
    """The nearest earlier op of its block that is more than arithmetic."""
    return next((earlier for earlier in ops_before(op) if not is_arithmetic(earlier)), None)


def is_index_arithmetic(op: Operation) -> bool:
    """Whether it is an upstream op that computes an index, or compares two."""
    if op.dialect_name() not in ("arith", "math") or isinstance(op, arith.IndexCastOp):
        return False
    return isinstance(op, arith.CmpiOp) or op.results[0].type == INDEX


def computes(op: Operation, name: str) -> bool:
    """Whether it is this primitive, in either spelling."""
    return primitive_of(op) is PRIMITIVES[name]


def primitive_name(op: Operation) -> str:
    """The name of the primitive that an elementwise op computes."""
    primitive = primitive_of(op)
    assert primitive is not None
    return primitive.name


def operands_of(value: SSAValue, primitive: str) -> Sequence[SSAValue]:
    """The operands of the op behind a value, if that is this primitive, and otherwise nothing."""
    op = value.owner
    return op.operands if isinstance(op, Operation) and computes(op, primitive) else ()


def is_outside(index: Index, parent: Operation) -> bool:
    """Whether an index is a number, or a value that is defined outside `parent`."""
    return not isinstance(index, SSAValue) or not parent.is_ancestor(index.owner)
