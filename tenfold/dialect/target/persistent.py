"""The ops of a persistent kernel: one launch that runs a loop of the program, statements and all.

    tenfold.gpu.launch (%block, %thread) in (%blocks, 256) {
      %rank, %size = tenfold.gpu.join
      %last = scf.for %trip = ... {
        ...                             // each block takes its share of a statement
        tenfold.gpu.sync grid
        tenfold.gpu.poll grid
      }
      tenfold.gpu.post %last : f32
    }
    %result = tenfold.gpu.receive -> f32

All threads follow the program's own control flow together.
"""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects import memref
from xdsl.dialects.builtin import IndexType, MemRefType, UnitAttr, i1
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import HasAncestor, HasParent, NoTerminator
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.target.gpu import LaunchOp
from tenfold.dialect.types import INDEX

MAX_RESULTS = 500


def is_persistent(launch: LaunchOp) -> bool:
    return any(isinstance(op, JoinOp) for op in launch.body.block.ops)


class PersistentOp(IRDLOperation):
    """The base of the ops that must be inside a persistent launch."""

    traits = traits_def(HasAncestor(LaunchOp))

    def verify_(self) -> None:
        launch = self.parent_op()
        while launch is not None and not isinstance(launch, LaunchOp):
            launch = launch.parent_op()
        if launch is None or not is_persistent(launch):
            raise VerifyException(f"{self.name} needs a launch that has a {JoinOp.name}")


@irdl_op_definition
class JoinOp(PersistentOp):
    """The block's number among those that take part, and how many do. The others leave here.

        %rank, %size = tenfold.gpu.join

    Only blocks that are running take part, so none waits for one that cannot start.
    """

    name = "tenfold.gpu.join"
    rank = result_def(IndexType)
    size = result_def(IndexType)
    traits = traits_def(HasParent(LaunchOp))
    assembly_format = "attr-dict"

    @classmethod
    def of(cls) -> Self:
        return cls.create(result_types=[INDEX, INDEX])


class MeetingOp(PersistentOp):
    """The base of the ops that all threads of a block must reach, or with `grid`, of all blocks."""

    grid = opt_prop_def(UnitAttr)

    @classmethod
    def of(cls, **flags: bool) -> Self:
        return cls.create(properties={name: UnitAttr() for name, on in flags.items() if on})


@irdl_op_definition
class SyncOp(MeetingOp):
    """A barrier. If it is `checked`, and a check has failed in one of the threads, all exit.

    tenfold.gpu.sync grid checked
    """

    name = "tenfold.gpu.sync"
    checked = opt_prop_def(UnitAttr)
    assembly_format = "(`grid` $grid^)? (`checked` $checked^)? attr-dict"


@irdl_op_definition
class PollOp(MeetingOp):
    """Exit if the host has asked for that, as it does on Ctrl-C. It only looks now and then.

    tenfold.gpu.poll grid
    """

    name = "tenfold.gpu.poll"
    assembly_format = "(`grid` $grid^)? attr-dict"


@irdl_op_definition
class PollAloneOp(PersistentOp):
    """A poll by one thread. If it is `checked`, the thread also exits once any other has failed.

    tenfold.gpu.poll_alone checked
    """

    name = "tenfold.gpu.poll_alone"
    checked = opt_prop_def(UnitAttr)
    assembly_format = "(`checked` $checked^)? attr-dict"


@irdl_op_definition
class ExitUnlessOp(PersistentOp):
    """Exit if a condition is false: go on after the innermost scope, or else leave the kernel.

    tenfold.gpu.exit_unless %ok
    """

    name = "tenfold.gpu.exit_unless"
    condition = operand_def(i1)
    assembly_format = "$condition attr-dict"


@irdl_op_definition
class ScopeOp(PersistentOp):
    """Run the body, up to any exit.

    tenfold.gpu.scope {
      tenfold.gpu.exit_unless %ok
    }
    """

    name = "tenfold.gpu.scope"
    body = region_def("single_block")
    traits = traits_def(HasAncestor(LaunchOp), NoTerminator())
    assembly_format = "attr-dict-with-keyword $body"

    @classmethod
    def of(cls) -> Self:
        return cls.create(regions=[Region(Block())])


@irdl_op_definition
class FreeBufferOp(PersistentOp):
    """The first of some buffers that no carried buffer is using: a loop's next allocation.

    %next = tenfold.gpu.free_buffer %a, %b besides %carried : memref<?xf32>
    """

    name = "tenfold.gpu.free_buffer"
    choices = var_operand_def(syntax.MEMREF_T)
    taken = var_operand_def(syntax.MEMREF_T)
    result = result_def(syntax.MEMREF_T)
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    assembly_format = "$choices `besides` $taken attr-dict `:` type($result)"

    @classmethod
    def of(cls, choices: Sequence[SSAValue], taken: Sequence[SSAValue]) -> Self:
        return cls.build(operands=[choices, taken], result_types=[choices[0].type])

    def verify_(self) -> None:
        super().verify_()
        if len(self.choices) <= len(self.taken):
            raise VerifyException("there must be more choices than taken buffers")


@irdl_op_definition
class PostOp(PersistentOp):
    """Hand scalars and buffers to the host. One thread does it.

    tenfold.gpu.post %last : f32
    """

    name = "tenfold.gpu.post"
    values = var_operand_def()
    assembly_format = "($values^ `:` type($values))? attr-dict"

    def verify_(self) -> None:
        super().verify_()
        if len(self.values) > MAX_RESULTS:
            raise VerifyException(f"a kernel can post at most {MAX_RESULTS} values")


@irdl_op_definition
class ReceiveOp(IRDLOperation):
    """Wait for the persistent kernel before it, and give what that posted.

        %last = tenfold.gpu.receive -> f32

    A buffer among the results is one of the operands.
    """

    name = "tenfold.gpu.receive"
    buffers = var_operand_def(MemRefType)
    values = var_result_def()
    assembly_format = "(`among` $buffers^ `:` type($buffers))? (`->` type($values)^)? attr-dict"

    @classmethod
    def of(cls, buffers: Sequence[SSAValue], types: Sequence[Attribute]) -> Self:
        return cls.create(operands=buffers, result_types=types)

    def verify_(self) -> None:
        op = self.prev_op
        while isinstance(op, memref.DeallocOp):
            op = op.prev_op
        if not (isinstance(op, LaunchOp) and is_persistent(op)):
            raise VerifyException(f"{self.name} must follow a persistent launch")
