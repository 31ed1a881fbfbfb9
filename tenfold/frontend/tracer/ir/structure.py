"""The ops that are not elementwise, on terms. NumPy's rules are for the callers to add."""

import math
from collections.abc import Callable

from xdsl.dialects import scf
from xdsl.ir import Region, SSAValue

from tenfold.dialect.control_flow import terminator
from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.references import ReadOp
from tenfold.dialect.tensor.reindexing import IotaOp, ReindexOp, rows_between
from tenfold.dialect.tensor.values import BroadcastOp, CastOp
from tenfold.dialect.types import Shape, dtype_of, shape_of, tensor_type
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, common_shape, emit
from tenfold.frontend.tracer.trace import Scope


def iota(shape: Shape, axis: int) -> Term:
    """Each element's index along `axis`, as int64."""
    return emit(IotaOp.over(shape, axis))


def positions(shape: Shape) -> Term:
    """Each element's index in C order. As one linear index, it lets contiguous axes merge."""
    rows = [[*Layout.dense(shape).strides, 0]]
    return emit(ReindexOp.of(iota((math.prod(shape),), 0).value, shape, rows))


def matmul(left: Term, right: Term) -> Term:
    """The matrix product. Both have one dtype and at least two axes; their batch axes broadcast."""
    if isinstance(left, ComplexTerm) and isinstance(right, ComplexTerm):
        (a, b), (c, d) = left.parts, right.parts
        return ComplexTerm(matmul(a, c) - matmul(b, d), matmul(a, d) + matmul(b, c))
    batch = common_shape(left.shape[:-2], right.shape[:-2])
    left, right = (term.broadcast((*batch, *term.shape[-2:])) for term in (left, right))
    return emit(MatmulOp.of(left.value, right.value))


def viewed(term: Term, whole: Layout, view: Layout) -> Term | None:
    """What `view` would read from a buffer that held `term` in the dense layout `whole`.

    None if its indices are not linear in the term's, as after a reshape that joins two axes.
    """
    if isinstance(term, ComplexTerm):
        real, imag = (viewed(part, whole, view) for part in term.parts)
        return None if real is None or imag is None else ComplexTerm(real, imag)
    if not term.is_tensor:
        return term.broadcast(view.shape) if view.shape else term
    rows = rows_between(whole, view)
    return None if rows is None else emit(ReindexOp.of(term.value, view.shape, rows))


def on_one_axis(term: Term, read_flat: Callable[[ReadOp], Term | None]) -> Term | None:
    """The same elementwise expression over one axis, if `read_flat` can give each of its reads.

    This lets a reshape that joins axes fuse, although its indices are not linear.
    """
    shape, flat = (math.prod(term.shape),), dict[SSAValue, Term]()
    pending = [term.value]
    while pending:
        op = pending[-1].owner
        if isinstance(op, ElementwiseOp | CastOp):
            if missing := [operand for operand in op.operands if operand not in flat]:
                pending += missing
                continue
            operands = [flat[operand].value for operand in op.operands]
            type = tensor_type(dtype_of(op.result.type), shape)
            result: Term | None = emit(op.create(operands=operands, result_types=[type]))
        elif isinstance(op, BroadcastOp) and not shape_of(op.input.type):
            result = Term(op.input).broadcast(shape)
        else:
            result = read_flat(op) if isinstance(op, ReadOp) else None
        if result is None:
            return None
        flat[pending.pop()] = result
    return flat[term.value]


def if_op(condition: Term, then: Scope, otherwise: Scope | None = None) -> scf.IfOp:
    """An `scf.if` of finished scopes, each of which ends with its `scf.yield`."""
    regions = [Region(then.block), Region(otherwise.block) if otherwise else Region()]
    types = terminator(then.block).operand_types
    return scf.IfOp.create(operands=[condition.value], result_types=types, regions=regions)
