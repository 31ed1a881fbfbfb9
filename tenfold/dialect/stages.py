"""The rules for a whole program that was read from text, before it is compiled and run."""

import math
from collections.abc import Iterator

from xdsl.dialects import scf
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    MemRefType,
    ModuleOp,
    NoneAttr,
    StridedLayoutAttr,
    TensorType,
    VectorType,
    i64,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import TENSOR_OPS
from tenfold.dialect.arguments import overlaps_of
from tenfold.dialect.attributes import Mark
from tenfold.dialect.control_flow import blocks_in, yielded_by
from tenfold.dialect.kernel.accesses import LoadOp, StoreOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.module import entry_of
from tenfold.dialect.sizes import SizeOp
from tenfold.dialect.tensor.references import is_buffer
from tenfold.dialect.types import INDEX, dtype_of, shape_of
from tenfold.limits import MAX_ELEMENTS, MAX_RANK

_UPSTREAM_OPS = (scf.ForOp, scf.IfOp, scf.WhileOp, scf.YieldOp, scf.ConditionOp, ReturnOp)
TENSOR_STAGE_OPS = frozenset([*TENSOR_OPS, LoadOp, StoreOp, *_UPSTREAM_OPS])


def is_tensor_stage(module: ModuleOp) -> bool:
    return all(type(op) in TENSOR_STAGE_OPS for op in entry_of(module).body.walk())


def verify_program(module: ModuleOp) -> None:
    """Check the signature, and the types of the tensor stage: what no single op can verify."""
    function = entry_of(module)
    _verify_signature(function)
    overlaps_of(function)
    if not is_tensor_stage(module):
        return
    for op in function.body.walk():
        _verify_in_tensor_stage(op)
    values = (value for op in function.walk() for value in _defined_by(op))
    for type in {value.type for value in values if not isinstance(value.owner, SizeOp)}:
        _verify_type(type)


def _defined_by(op: Operation) -> Iterator[SSAValue]:
    yield from op.results
    for block in blocks_in(op):
        yield from block.args


def _verify_signature(function: FuncOp) -> None:
    if len(function.body.blocks) != 1 or not isinstance(function.body.block.last_op, ReturnOp):
        raise VerifyException("a program's function is one block, which ends in a return")
    for argument in function.args:
        type = argument.type
        _verify_type(type)
        if isinstance(type, TensorType):
            raise VerifyException(f"a program takes memrefs and scalars, but not {type}")
        if isinstance(type, MemRefType) and Layout.of(type).span.start < 0:
            raise VerifyException(f"{type} reaches below the start of its buffer")
    for result in yielded_by(function.body.block):
        if not isinstance(result.type, TensorType | MemRefType):
            raise VerifyException(f"a program returns tensors and memrefs, but not {result.type}")
    for value in (*function.args, *yielded_by(function.body.block)):
        if (rank := len(shape_of(value.type))) > MAX_RANK:
            raise VerifyException(f"an array has at most {MAX_RANK} axes, but one here has {rank}")


def _verify_type(type: Attribute) -> None:
    dtype_of(type)
    numbers: list[int | None] = [math.prod(max(extent, 1) for extent in shape_of(type))]
    is_plain = not isinstance(type, VectorType)
    if isinstance(type, TensorType):
        is_plain = isinstance(type.encoding, NoneAttr)
    elif isinstance(type, MemRefType):
        is_plain = isinstance(type.memory_space, NoneAttr)
        if isinstance(type.layout, StridedLayoutAttr):
            numbers += [*type.layout.get_strides(), type.layout.get_offset()]
            is_plain &= DYNAMIC_INDEX not in numbers  # the number that stands for `?`
        else:
            is_plain &= isinstance(type.layout, NoneAttr)
    if not is_plain:
        raise VerifyException(f"{type} is not a type of the tensor stage")
    if any(number is not None and abs(number) > MAX_ELEMENTS for number in numbers):
        raise VerifyException(f"{type} is too large: the limit is {MAX_ELEMENTS:,} elements")


def _verify_in_tensor_stage(op: Operation) -> None:
    for name, attribute in op.attributes.items():
        if isinstance(attribute, Mark) or name.startswith("tenfold."):
            raise VerifyException(f"{name} is a mark of the later stages")
    if isinstance(op, scf.ForOp) and op.lb.type != i64:
        raise VerifyException(f"in the tensor stage, {op.name} counts in i64")
    if not op.regions:
        return
    for value in _defined_by(op):
        is_view = isinstance(value.type, MemRefType) and not is_buffer(value)
        if is_view or isinstance(value.type, TensorType) or value.type == INDEX:
            raise VerifyException(f"{op.name} carries scalars and whole buffers, not {value.type}")
