"""`tenfold.gemm`, the host call that has the device's BLAS multiply matrices."""

from typing import Self

import numpy as np
from xdsl.dialects.builtin import I1, UnitAttr, i1
from xdsl.irdl import irdl_op_definition, opt_prop_def, opt_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.layout import Index
from tenfold.dialect.tensor.library import Array, ArrayCallOp
from tenfold.dialect.tensor.references import verify_writable
from tenfold.runtime.call_arguments import Arguments, Slot
from tenfold.runtime.dtypes import kind_of
from tenfold.runtime.program import HostCall


@irdl_op_definition
class GemmOp(ArrayCallOp):
    """Store a batch of products of two matrices, perhaps with an epilogue.

        %skipped = tenfold.gemm relu
            ins(%a[0][8, 4][4, 1] : memref<8x4xf16>, %b[0][4, 2][1, 4] : memref<2x4xf16>,
                %bias[0][2][1] : memref<2xf16>)
            outs(%c[0][8, 2][2, 1] : memref<8x2xf16>)

    All axes but the last two are the batch. A factor's rows or its columns are contiguous, and
    the result's rows are. 16-bit factors are summed in f32, and the result may be that too.

    The epilogue adds a bias to each row, takes the maximum with 0, or does both. A library may be
    unable to, and then stores the bare product. The op's result says so, and the program must
    then apply the epilogue itself.
    """

    name = "tenfold.gemm"
    relu = opt_prop_def(UnitAttr)
    skipped = opt_result_def(I1)

    @classmethod
    def of(cls, ins: list[Array], outs: list[Array], *, relu: bool = False) -> Self:
        op = cls._create(ins, outs, result_types=[i1] * (relu or len(ins) > 2))
        if relu:
            op.relu = UnitAttr()
        return op

    def host_call(self) -> HostCall:
        inputs = tuple(map(Slot, range(self.input_count.data)))
        return self._host_call(self.name, Arguments(inputs, {"relu": self.relu is not None}))

    def verify_(self) -> None:
        self.verify_arrays()
        if len(self.ins) not in (2, 3) or len(self.outs) != 1:
            raise VerifyException("expected two factors, perhaps a bias, and one output")
        left, right, *bias, out = self.arrays
        if bool(self.results) != bool(bias or self.relu):
            raise VerifyException("the op has a result just if it has an epilogue")
        verify_writable(out.buffer)
        sums = np.dtype(np.float32) if left.dtype.itemsize == 2 else left.dtype
        if (
            kind_of(left.dtype) != "f"
            or right.dtype != left.dtype
            or out.dtype not in (left.dtype, sums)
            or any(array.dtype != out.dtype for array in bias)
        ):
            dtypes = ", ".join(array.dtype.name for array in self.arrays)
            raise VerifyException(f"there is no product of the dtypes {dtypes}")
        if not 2 <= len(out.shape) == len(left.shape) == len(right.shape):
            raise VerifyException("the factors and the output need the same rank, of 2 or more")
        *batch, rows, columns = out.shape
        depth = left.shape[-1]
        wanted = (*batch, rows, depth), (*batch, depth, columns), (columns,)
        if not all(map(_may_be_equal, (array.shape for array in self.ins), wanted)):
            raise VerifyException("the shapes of the arrays do not match")

    def print(self, printer: Printer) -> None:
        printer.print_string(" relu" * (self.relu is not None))
        self.print_arrays(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        relu = parser.parse_optional_keyword("relu") is not None
        return cls.of(*cls.parse_arrays(parser), relu=relu)


def _may_be_equal(first: tuple[Index, ...], second: tuple[Index, ...]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(
        a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int)
    )
