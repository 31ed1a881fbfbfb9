"""`tenfold.probe`, the instrumentation of a program that is being profiled on the CPU."""

from typing import Self

from xdsl.dialects.builtin import IntAttr, UnitAttr
from xdsl.irdl import IRDLOperation, irdl_op_definition, opt_prop_def, prop_def


@irdl_op_definition
class ProbeOp(IRDLOperation):
    """Note that the section with this number starts here, and read the clock if it is `timed`.

    It is inserted after the last pass, so no stage's text has it, and the dialect does not list it.
    """

    name = "tenfold.probe"
    section = prop_def(IntAttr)
    timed = opt_prop_def(UnitAttr)

    @classmethod
    def of(cls, section: int, *, is_timed: bool) -> Self:
        flags = {"timed": UnitAttr()} if is_timed else {}
        return cls.create(properties={"section": IntAttr(section), **flags})
