"""`tenfold.host_call`, through which a program reaches back into Python."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import IntAttr, MemRefType, StringAttr, f64, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.tensor.library import Array, ArrayCallOp
from tenfold.dialect.tensor.references import is_buffer, verify_writable
from tenfold.dialect.types import dtype_of
from tenfold.runtime.program import HostCall, Operand


@irdl_op_definition
class HostCallOp(ArrayCallOp):
    """Call a Python function of the caller's, in program order.

        %r, %n = tenfold.host_call "print" 3 (%sites, %t : i64, f64)
            ins(%a[0][8][1] : memref<8xf32>) outs() -> memref<?xf32>, i64

    The first scalar is the address of a tuple of functions, and the number picks one; the name is
    only for readers. It gets the other scalars, the `ins`, and the `outs`, which it may write. It
    may keep any of those arrays. It gives numbers, and arrays that become new buffers. What it
    raises stops the program, as a check does. `tenfold run` refuses this op.

        %x = tenfold.host_call "Generator.normal" 2 (%sites, %mean, %scale, %count : ...)
            ins() outs() draw 1 -> f64

    `draw` marks a random draw. A number after it lets a CPU draw in native code, where it can: the
    function with that number gives the generator, the name is that of a sampler, and the last
    scalars are its parameters and the number of elements (`runtime/cpu/samplers.py`).
    """

    name = "tenfold.host_call"
    label = prop_def(StringAttr)
    site = prop_def(IntAttr)
    scalar_count = prop_def(IntAttr)
    draw = opt_prop_def(IntAttr)
    values = var_result_def()

    @classmethod
    def of(
        cls,
        label: str,
        site: int,
        scalars: Sequence[SSAValue],
        ins: Sequence[Array] = (),
        outs: Sequence[Array] = (),
        types: Sequence[Attribute] = (),
        draw: int | None = None,
    ) -> Self:
        properties = {"label": StringAttr(label), "site": IntAttr(site)}
        properties["scalar_count"] = IntAttr(len(scalars))
        if draw is not None:
            properties["draw"] = IntAttr(draw)
        return cls._create(ins, outs, operands=scalars, properties=properties, result_types=types)

    @property
    def scalars(self) -> Sequence[SSAValue]:
        return self.operands[len(self.operands) - self.scalar_count.data :]

    @property
    def lease(self) -> int:
        """The number of the function that gives a native draw its generator; otherwise 0."""
        return 0 if self.draw is None else self.draw.data

    def host_call(self) -> HostCall:
        def operand(value: SSAValue) -> Operand:
            return Operand(dtype_of(value.type), int(isinstance(value.type, MemRefType)))

        return self._host_call(
            self.label.data,
            self.label.data if self.lease else "",
            site=self.site.data,
            scalars=tuple(map(operand, self.scalars[1:])),
            results=tuple(map(operand, self.results)),
        )

    def verify_(self) -> None:
        if not 0 < self.scalar_count.data <= len(self.operands) or self.scalars[0].type != i64:
            raise VerifyException("the first scalar must be an i64: the address of the functions")
        self.verify_arrays(least_outputs=0)
        for array in self.outs:
            verify_writable(array.buffer)
        is_whole = [isinstance(r.type, MemRefType) and is_buffer(r) for r in self.results]
        numbers = [r for r, whole in zip(self.results, is_whole, strict=True) if not whole]
        if any(value.type not in (i64, f64) for value in (*self.scalars, *numbers)):
            raise VerifyException("scalars must be i64 or f64, and other results whole buffers")
        if self.lease and (len(self.results) not in (1, 2) or self.scalars[-1].type != i64):
            raise VerifyException("a native draw has one or two results, and ends in a count")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_attribute(self.label)
        printer.print_string(f" {self.site.data} ")
        with printer.in_parens():
            printer.print_list(self.scalars, printer.print_ssa_value)
            printer.print_string(" : ")
            printer.print_list((value.type for value in self.scalars), printer.print_attribute)
        self.print_arrays(printer)
        if self.draw is not None:
            printer.print_string(f" draw {self.lease}" if self.lease else " draw")
        printer.print_string(" -> " * bool(self.results))
        printer.print_list(self.result_types, printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        label = parser.parse_str_literal()
        site = parser.parse_integer(allow_boolean=False, allow_negative=False)
        with parser.in_parens():
            position, none = parser.pos, parser.Delimiter.NONE
            names = parser.parse_comma_separated_list(none, parser.parse_unresolved_operand)
            parser.parse_punctuation(":")
            kinds = parser.parse_comma_separated_list(none, parser.parse_type)
            scalars = parser.resolve_operands(names, kinds, position)
        ins, outs = cls.parse_arrays(parser)
        draw = None
        if parser.parse_optional_keyword("draw"):
            draw = parser.parse_optional_integer(allow_boolean=False, allow_negative=False) or 0
        has_results = parser.parse_optional_punctuation("->")
        types = parser.parse_comma_separated_list(none, parser.parse_type) if has_results else []
        return cls.of(label, site, scalars, ins, outs, types, draw)


def is_lent(buffer: SSAValue) -> bool:
    """Whether Python gets this buffer, and so may see it after the program has ended."""
    return any(isinstance(use.operation, HostCallOp) for use in buffer.uses)


def is_adopted(value: SSAValue) -> bool:
    """Whether this is a buffer that Python has made."""
    return isinstance(value.owner, HostCallOp) and isinstance(value.type, MemRefType)
