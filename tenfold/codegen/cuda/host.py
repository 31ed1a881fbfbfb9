"""Generates the host's side of a GPU program, as Python: loops, allocations and launches.

    def bind(a0, a1, a2):                  # the argument block: two addresses and an extent
     v1 = (a2 + 255) // 256
     def program(allocate, allocate_result, a0, a1, a2):
      v2 = allocate_result[0](a2 * 4)
      if v1 > 0: kernel0((v1, 1, 1), (256, 1, 1), pack(a0, a1, a2, v2.address), 0, stream)
      return [v2]
     return program

A buffer is an object with an address, so Python's reference counts own those that loops carry.
`runtime/cuda/host_program.py` defines the names that the source uses.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tenfold.codegen.cuda import host_arithmetic as arithmetic
from tenfold.codegen.cuda.grid import STATE_BYTES
from tenfold.codegen.cuda.interfaces import Interfaces
from tenfold.codegen.emitter import is_memref
from tenfold.codegen.side_tables import failure_of
from tenfold.dialect.attributes import Strips
from tenfold.dialect.builder import known_index
from tenfold.dialect.control_flow import (
    blocks_in,
    is_user_control_flow,
    origins_of,
    terminator,
    yielded_by,
)
from tenfold.dialect.kernel.gemm import GemmOp
from tenfold.dialect.layout import join_indices
from tenfold.dialect.target.gpu import ACCESS_BYTES, LaunchOp, ScalarOp, SharedOp
from tenfold.dialect.target.persistent import ReceiveOp
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.dialect.types import INDEX, dtype_of
from tenfold.errors import TenfoldError
from tenfold.lowering.analysis.dataflow import is_arithmetic, is_index_arithmetic
from tenfold.runtime.cuda.report import ALARM, RESULTS


class HostProgram:
    """The Python `source` for one body, and the `launches` that it names kernel0, kernel1...

    `bind(*words)` works out what follows from the sizes alone, and gives `program`, which gives the
    body's buffers and indices. `allocate_result` has a function for each of those results, for a
    buffer that is sure to be it.
    """

    def __init__(self, interfaces: Interfaces) -> None:
        self._interfaces, body = interfaces, interfaces.body
        self._names: dict[SSAValue, str] = {}
        self._globals: dict[str, str] = {}
        self.launches: list[LaunchOp] = []
        words = ", ".join(f"a{argument.index}" for argument in body.args)
        # A wrapper passes only constants as indices.
        self._fixed: set[SSAValue] = {a for a in body.args if a.type == INDEX}
        self._binding = [f"def bind({words}):"]
        self._lines = [f" def program(allocate, allocate_result, {words}):"]
        self._lines.append("  stream = device.stream")
        returned = body.body.block.last_op
        assert isinstance(returned, ReturnOp)
        self._results = {value: number for number, value in enumerate(returned.operands)}
        self._indent, self._may_have_failed = "  ", False
        if not any(kernel.reports for kernel in interfaces.kernels.values()):
            self._block(body.body.block)
        else:
            self._line("epoch = 0")
            failures = self._global(f"failures[:{len(interfaces.tables.failures)}]")  # the kernels'
            with self._nested(f"with DeviceReport.take(device, {failures}) as report:"):
                self._block(body.body.block)
        start = [f"{name} = {expression}" for expression, name in self._globals.items()]
        self.source = "\n".join([*start, *self._binding, *self._lines, " return program"])

    def _line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    @contextmanager
    def _nested(self, head: str) -> Iterator[None]:
        self._line(head)
        self._indent, count = self._indent + " ", len(self._lines)
        yield
        if len(self._lines) == count:
            self._line("pass")
        self._indent = self._indent[1:]

    def _global(self, expression: str) -> str:
        """A name for an expression that is evaluated once, when the program is linked."""
        return self._globals.setdefault(expression, f"g{len(self._globals)}")

    def _converted(self, helper: str, value: SSAValue, text: str) -> str:
        """`text` through `from_word` or `to_word`, unless the value is its own word."""
        if arithmetic.is_word(value.type):
            return text
        convert = self._global(f"scalars.{helper}({dtype_of(value.type).name!r})")
        return f"{convert}({text})"

    def _variable(self, value: SSAValue) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _is_argument(self, value: SSAValue) -> bool:
        return value.owner is self._interfaces.body.body.block

    def _value(self, value: SSAValue) -> str:
        """A scalar as `host_arithmetic` has it, and a buffer as an object."""
        if self._is_argument(value):
            word = self._word(value)
            return (
                f"Borrowed({word})"
                if is_memref(value)
                else self._converted("from_word", value, word)
            )
        if value not in self._names:
            raise TenfoldError(f"the host cannot compute %{value.name_hint or 'a size'} for a GPU")
        return self._names[value]

    def _word(self, value: SSAValue | int) -> str:
        """An address, an index, or the bits of a scalar."""
        if isinstance(value, int):
            return str(value)
        if self._is_argument(value):
            return f"a{value.index}"  # type: ignore[attr-defined]
        if is_memref(value):
            return f"{self._value(value)}.address"
        return self._converted("to_word", value, self._value(value))

    def _values(self, values: Iterable[SSAValue]) -> str:
        return ", ".join(map(self._value, values))

    def _assign(self, targets: Sequence[SSAValue], values: Sequence[SSAValue]) -> None:
        if targets:
            self._line(f"{', '.join(map(self._variable, targets))} = {self._values(values)}")

    def _block(self, block: Block, targets: Sequence[SSAValue] = ()) -> None:
        """The block's own buffers, once yielded to `targets`, are held only by those."""
        for op in block.ops:
            if not isinstance(op, scf.YieldOp | scf.ConditionOp):
                self._add(op)
        if targets:
            self._assign(targets, values := yielded_by(block))
            for value in dict.fromkeys(filter(is_memref, values)):
                if block in (value.owner, value.owner.parent):
                    self._line(f"{self._value(value)} = None")

    def _add(self, op: Operation) -> None:
        if is_arithmetic(op):
            self._compute(op, op.results[0])
        elif isinstance(op, LaunchOp):
            self._begin_epoch(op)
            self._launch(op)
        elif isinstance(op, ReceiveOp):
            self._receive(op)
        elif isinstance(op, scf.ForOp):
            self._for(op)
        elif isinstance(op, scf.WhileOp):
            self._while(op)
        elif isinstance(op, scf.IfOp):
            self._if(op)
        elif isinstance(op, CheckOp):
            raised = f"failures[{self._interfaces.tables.status_of(failure_of(op)) - 1}].exception"
            details = self._values(op.details)
            self._line(f"if not {self._value(op.condition)}: raise {raised}([{details}])")
        elif isinstance(op, LibraryOp):
            self._raise_any_failure()
            words, outs = ", ".join(map(self._word, _words_of(op))), self._values(op.written)
            self._line(f"[{outs}] = {self._host_call(op)}(device, [{outs}], {words})")
        elif isinstance(op, HostCallOp):
            self._call_site(op)
        elif isinstance(op, GemmOp):
            self._gemm(op)
        elif isinstance(op, memref.AllocOp):
            extents = join_indices(op.memref.type.get_shape(), op.dynamic_sizes)
            size = " * ".join(map(self._word, (*extents, dtype_of(op.memref.type).itemsize)))
            number = self._results.get(op.memref)
            allocate = "allocate" if number is None else f"allocate_result[{number}]"
            self._line(f"{self._variable(op.memref)} = {allocate}({size})")
        elif isinstance(op, memref.DeallocOp):
            if self._is_argument(op.memref):
                raise TenfoldError("a body can only free a buffer that it has allocated")
            self._line(f"{self._value(op.memref)} = None")
        elif isinstance(op, ReturnOp):
            self._raise_any_failure()
            self._line(f"return [{self._values(op.operands)}]")
        else:
            raise TenfoldError(
                f"on a GPU, {op.name} must be inside a tenfold.gpu.launch; is this IR for the CPU?"
            )

    def _compute(self, op: Operation, result: SSAValue) -> None:
        if isinstance(op, ConstantOp | arith.ConstantOp):
            self._names[result] = arithmetic.literal_of(op, self._global)
            self._fixed.add(result)
            return
        if isinstance(op, ScalarOp):
            self._raise_any_failure()
            download = self._global(f"scalars.downloader({dtype_of(result.type).name!r})")
            expression = f"{download}(device, {self._word(op.buffer)})"
        else:
            operands = list(map(self._value, op.operands))
            expression = arithmetic.expression_of(op, operands, self._global)
        if is_index_arithmetic(op) and self._fixed.issuperset(op.operands):
            self._fixed.add(result)
            self._binding.append(f" {self._variable(result)} = {expression}")
        else:
            self._line(f"{self._variable(result)} = {expression}")

    def _for(self, loop: scf.ForOp) -> None:
        counter, *carried = loop.body.block.args
        if not is_user_control_flow(loop):  # the launches of one nest
            self._begin_epoch(loop)
        self._assign(loop.results, loop.iter_args)
        bounds = self._values(loop.operands[:3])
        with self._nested(f"for {self._variable(counter)} in range({bounds}):"):
            if Strips.is_on(loop):  # or Ctrl-C would wait for a whole queue of them
                is_later = f"{self._value(counter)} != {self._value(loop.lb)}"
                self._line(f"if {is_later}: device.synchronize()")
            may_have_failed = self._begin_iteration(loop)
            self._take(carried, loop.results)
            self._block(loop.body.block, loop.results)
        self._may_have_failed |= may_have_failed

    def _while(self, loop: scf.WhileOp) -> None:
        test, body = blocks_in(loop)
        self._assign(test.args, loop.operands)
        with self._nested("while True:"):
            self._begin_iteration(loop)
            self._block(test, loop.results)
            self._line(f"if not {self._value(terminator(test).operands[0])}: break")
            may_have_failed = self._may_have_failed
            self._take(body.args, loop.results)
            self._block(body, test.args)
        self._may_have_failed = may_have_failed

    def _take(self, targets: Sequence[SSAValue], results: Sequence[SSAValue]) -> None:
        """Move loop-carried values to a block, from the results' names, where they wait."""
        self._assign(targets, results)
        for result in filter(is_memref, results):
            self._line(f"{self._value(result)} = None")

    def _if(self, branch: scf.IfOp) -> None:
        before, after = self._may_have_failed, []
        heads = f"if {self._value(branch.cond)}:", "else:"
        for head, region in zip(heads, branch.regions, strict=True):
            self._may_have_failed = before
            for block in region.blocks:
                with self._nested(head):
                    self._block(block, branch.results)
            after.append(self._may_have_failed)
        self._may_have_failed = any(after)

    def _reports(self, parent: Operation) -> bool:
        kernels = self._interfaces.kernels
        return any(kernels[op].reports for op in parent.walk() if isinstance(op, LaunchOp))

    def _begin_iteration(self, loop: Operation) -> bool:
        self._may_have_failed |= self._reports(loop)
        if self._may_have_failed and is_user_control_flow(loop):
            self._line(f"if report.words[{ALARM}]: report.check()")
        return self._may_have_failed

    def _begin_epoch(self, op: Operation) -> None:
        """The launches of one nest share an epoch, so a failure in one lets the others finish."""
        parent = op.parent_op()
        if (not isinstance(parent, scf.ForOp) or is_user_control_flow(parent)) and self._reports(
            op
        ):
            self._line("epoch += 1")

    def _launch(self, op: LaunchOp) -> None:
        kernel, name = self._interfaces.kernels[op], f"kernel{len(self.launches)}"
        self.launches.append(op)
        pack = self._global(f"Struct('{1 if kernel.is_indirect else kernel.word_count}q').pack")
        words = "".join(f"{self._word(value)}, " for value in kernel.parameters)
        words += f"report.address, {'epoch' if kernel.reports else 0}, " * kernel.takes_report
        if kernel.is_persistent:
            self._line(f"state = device.zeros({STATE_BYTES})")
            words += "state.address, "
        if kernel.is_indirect:
            self._line(f"parameters = upload(({words}))")
            words = "parameters.address, "
        shared = " + ".join(
            f"({self._word(known_index(size))} * {dtype_of(buffer.result.type).itemsize} "
            f"+ {ACCESS_BYTES - 1} & -{ACCESS_BYTES})"
            for buffer in op.body.block.ops
            if isinstance(buffer, SharedOp)
            for size in buffer.sizes
        )
        blocks = self._word(op.blocks)
        shape = f"({blocks}, 1, 1), ({op.threads}, 1, 1)"
        self._line(f"if {blocks} > 0: {name}({shape}, {pack}({words}), {shared or 0}, stream)")
        if kernel.reports:
            self._line("report.post()")
        self._may_have_failed |= kernel.reports

    def _host_call(self, op: LibraryOp | GemmOp | HostCallOp) -> str:
        return self._global(f"host_calls[{self._interfaces.tables.add_host_call(op.host_call())}]")

    def _call_site(self, op: HostCallOp) -> None:
        self._raise_any_failure()
        arrays = "".join(
            f"({self._value(array.buffer)}, {', '.join(map(self._word, array.indices))}), "
            for array in op.arrays
        )
        results = ", ".join(map(self._variable, op.results))
        call = f"{self._host_call(op)}(device, ({arrays}), {self._values(op.scalars)})"
        self._line(f"[{results}] = {call}")

    def _gemm(self, op: GemmOp) -> None:
        left, right, *bias, out = op.arrays
        # After a failure nobody reads a temporary, so only a write to an argument must wait.
        if any(isinstance(origin, BlockArgument) for origin in origins_of(out.buffer)):
            self._raise_any_failure()
        numbers = *out.shape, left.shape[-1], *left.strides, *right.strides, *out.strides
        sizes = "".join(f"{self._word(size)}, " for size in numbers)
        addresses = ", ".join(
            f"{self._word(array.buffer)} + {self._word(array.offset)} * {array.dtype.itemsize}"
            for array in (left, right, out, *bias)
        )
        call = f"{self._host_call(op)}(device, ({sizes}), {addresses})"
        self._line(" = ".join([*map(self._variable, op.results), call]))

    def _receive(self, op: ReceiveOp) -> None:
        self._raise_any_failure()
        for number, result in enumerate(op.results, RESULTS):
            value = f"report.words[{number}]"
            if is_memref(result):
                value = f"buffer_at({value}, {self._values(op.buffers)})"
            else:
                value = self._converted("from_word", result, value)
            self._line(f"{self._variable(result)} = {value}")

    def _raise_any_failure(self) -> None:
        if self._may_have_failed:
            self._line("report.check()")
        self._may_have_failed = False


def _words_of(op: LibraryOp) -> list[SSAValue | int]:
    """What a `GpuHostCall` takes: the buffers, then each array's room, offset and layout."""
    rooms = [0] * len(op.ins) + [_room_in(buffer, op) for buffer in op.written]
    numbers = [
        n for array, room in zip(op.arrays, rooms, strict=True) for n in (room, *array.indices)
    ]
    return [*(array.buffer for array in op.arrays), *numbers]


def _room_in(buffer: SSAValue, op: LibraryOp) -> SSAValue | int:
    """The elements in a buffer that other memory may replace, and 0 for any other."""
    alloc = buffer.owner
    if not (isinstance(alloc, memref.AllocOp) and alloc.parent is op.parent):
        return 0
    extents = join_indices(alloc.memref.type.get_shape(), alloc.dynamic_sizes)
    return extents[0] if len(extents) == 1 else 0
