"""The `tenfold` dialect: the ops and types of every stage, and the means to build and read them.

Ops are filed by the stage that brings them in. Loops, branches and index arithmetic are upstream's
`scf` and `arith`. Imports go down this list:

    stages, module, parser     a whole program: its text, and what one from outside must be like
    expr, builder              building ops: values with operators, over an insertion point
    attributes                 the typed marks that passes leave for each other
    control_flow               the user's loops and branches, and the buffers that they carry
    target/                    one device: GPU threads, tensor cores, prefetches
    kernel/                    the fused stage: kernels and their accesses to memory
    elementwise                an op for each primitive, at every stage
    tensor/                    pure values, between reads and writes of references
    primitives, operand        the table of elementwise functions, with their derivatives
    syntax                     shared pieces of printers, parsers and verifiers
    arguments                  what a function says of its arguments, beyond their types
    layout, types, sizes       strides, dtypes, and extents that are only known at run time
"""

from types import ModuleType

from xdsl.dialect_interfaces.constant_materialization import ConstantMaterializationInterface
from xdsl.ir import Attribute, Dialect, Operation

from tenfold.dialect import elementwise, sizes
from tenfold.dialect.attributes import MARKS
from tenfold.dialect.kernel import accesses, atomic, gemm, kernels
from tenfold.dialect.target import fragments, gpu, persistent, prefetch, scans
from tenfold.dialect.tensor import (
    gradients,
    host_call,
    indexed,
    keys,
    library,
    matmul,
    reductions,
    references,
    reindexing,
    values,
)


def _ops_in(*modules: ModuleType) -> list[type[Operation]]:
    """The ops that the modules define. A base class has no name, and is left out."""
    return [
        op
        for module in modules
        for op in vars(module).values()
        if isinstance(op, type) and op.__module__ == module.__name__
        if issubclass(op, Operation) and "name" in vars(op)
    ]


# The ops that a saved program may hold. The passes make the others.
TENSOR_OPS = [
    *elementwise.ELEMENTWISE_OPS.values(),
    *_ops_in(values, sizes, reindexing, reductions, matmul),
    *_ops_in(references, indexed, gradients, library, host_call),
]
_KERNEL_OPS = _ops_in(keys, kernels, accesses, atomic, gemm)
_TARGET_OPS = _ops_in(prefetch, gpu, persistent, scans, fragments)


class _Constants(ConstantMaterializationInterface):
    def materialize_constant(self, value: Attribute, type: Attribute) -> Operation:
        return values.ConstantOp.of(value)


Tenfold = Dialect("tenfold", [*TENSOR_OPS, *_KERNEL_OPS, *_TARGET_OPS], [*MARKS], [_Constants()])
