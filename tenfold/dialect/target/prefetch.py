"""A hint to the CPU's caches. xDSL has no `memref.prefetch`."""

from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax


@irdl_op_definition
class PrefetchOp(IRDLOperation):
    """A hint that an element will be loaded soon.

        tenfold.prefetch %x[%i, %j] : memref<4x8xf32>

    It reads nothing, so the indices may lie outside the view.
    """

    name = "tenfold.prefetch"
    view = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    assembly_format = "$view `[` $indices `]` attr-dict `:` type($view)"

    def verify_(self) -> None:
        if len(self.indices) != (rank := syntax.memref_of(self.view).get_num_dims()):
            raise VerifyException(f"a view of rank {rank} takes as many indices")
