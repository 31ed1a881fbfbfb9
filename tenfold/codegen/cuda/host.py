"""The host's side of a GPU program, as generated Python: loops, sizes, allocations and launches.

A buffer is an object with an address, so Python's reference counts own those that loops carry.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.codegen.cuda import host_arithmetic as arithmetic
from tenfold.codegen.cuda.grid import STATE_BYTES
from tenfold.codegen.cuda.outlining import Plan, failure_of
from tenfold.codegen.library_forms import dtype_named, form_of, op_with_form
from tenfold.dialect.control_flow import blocks_in, handed_on, is_flow
from tenfold.dialect.kernel.gemm import GemmOp
from tenfold.dialect.layout import join_indices
from tenfold.dialect.target.gpu import ACCESS_BYTES, LaunchOp, ScalarOp, SharedOp
from tenfold.dialect.target.persistent import ReceiveOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.dialect.types import INDEX, dtype_of
from tenfold.errors import TenfoldError, TraceError
from tenfold.lowering.cuda.threads.placement import STRETCHES
from tenfold.lowering.transforms.loops import is_arithmetic
from tenfold.runtime.cuda import gemm
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.library import LibraryCall, words_of
from tenfold.runtime.cuda.report import ALARM, RESULTS, DeviceReport
from tenfold.runtime.failures import Failures

Launcher = Callable[..., None]
"""`launch(grid, block, packed_parameters, shared_bytes, stream)`"""


class Borrowed(NamedTuple):
    """What a loop carries, or the program returns, for the memory of an argument."""

    address: int


def _buffer_at(address: int, *buffers: Any) -> Any:
    return next(buffer for buffer in buffers if buffer.address == address)


def _downloader(dtype_name: str) -> Callable[[Gpu, int], Any]:
    dtype = dtype_named(dtype_name)

    def download(device: Gpu, address: int) -> Any:
        number = np.empty(1, dtype)
        device.download(number.view(np.uint8), address)
        return arithmetic.on_host(number[0])

    return download


def _raiser(row: Sequence[Any]) -> Callable[[Sequence[int]], Exception]:
    return partial(Failures.from_rows([row]).exception, 1)


def _packer(word_count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{word_count}q").pack


def _library_caller(form: list[Any]) -> LibraryCall:
    return LibraryCall(op_with_form(form))


def _gemm_caller(*form: Any) -> gemm.GemmCall:
    return gemm.GemmCall(*form)


# A program's source starts by calling these, on literals, for the objects that it uses.
_MAKERS = {
    maker.__name__: maker
    for maker in (_downloader, _raiser, _packer, _library_caller, _gemm_caller, *arithmetic.MAKERS)
}


def link(
    source: str, launchers: Iterable[Launcher], device: Gpu, module: Any = None
) -> Callable[..., Any]:
    """The function that a `HostProgram`'s source defines, given one launcher for each launch."""
    scope: dict[str, Any] = _MAKERS | {
        "Borrowed": Borrowed,
        "buffer_at": _buffer_at,
        "device": device,
        "module": module,  # to keep it loaded
        "reporter": lambda rows: partial(DeviceReport.take, device, Failures.from_rows(rows)),
        "upload": lambda words: device.holding(np.array(words, np.int64).tobytes()),
    }
    scope |= {f"kernel{n}": launcher for n, launcher in enumerate(launchers)}
    try:
        code = compile(source, "<tenfold host program>", "exec")
    except SyntaxError as error:  # Python allows 20 loops, and 100 blocks, in each other
        raise TraceError(
            f"loops and branches are nested too deeply for a GPU ({error.msg}): split the "
            "function, or use device='cpu'"
        ) from None
    exec(code, scope)
    return scope.pop("bind")


def _is_memref(value: SSAValue) -> bool:
    return isinstance(value.type, MemRefType)


class HostProgram:
    """`source` defines `bind(*words)`, which works out what follows from the sizes alone.

    That gives `program(allocate, allocate_result, *words)`, which gives the body's buffers and
    indices. `allocate_result` has a function for each of those, for a buffer that is sure to be it.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, body = plan, plan.body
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
        if not any(kernel.reports for kernel in plan.kernels.values()):
            self._block(body.body.block)
        else:
            self._line("turn = 0")
            with self._nested("with new_report() as report:"):
                self._block(body.body.block)
        start = [f"{name} = {call}" for call, name in self._globals.items()]
        start.append(f"new_report = reporter({plan.failures.as_rows()!a})")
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

    def _global(self, maker: Callable[..., Any], *literals: Any) -> str:
        """The name of what `maker(*literals)` gives, once, when the program is linked."""
        call = f"{maker.__name__}({', '.join(map(ascii, literals))})"
        return self._globals.setdefault(call, f"g{len(self._globals)}")

    def _variable(self, value: SSAValue) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _is_argument(self, value: SSAValue) -> bool:
        return value.owner is self._plan.body.body.block

    def _value(self, value: SSAValue) -> str:
        """A scalar as `host_arithmetic` has it, and a buffer as an object."""
        if self._is_argument(value):
            word = self._word(value)
            if _is_memref(value):
                return f"Borrowed({word})"
            if arithmetic.is_word(value.type):
                return word
            return f"{self._global(arithmetic.from_word, dtype_of(value.type).name)}({word})"
        if value not in self._names:
            raise TenfoldError(f"the host cannot compute %{value.name_hint or 'a size'} for a GPU")
        return self._names[value]

    def _word(self, value: SSAValue | int) -> str:
        """An address, an index, or the bits of a scalar."""
        if isinstance(value, int):
            return str(value)
        if self._is_argument(value):
            return f"a{value.index}"  # type: ignore[attr-defined]
        if _is_memref(value):
            return f"{self._value(value)}.address"
        if arithmetic.is_word(value.type):
            return self._value(value)
        return (
            f"{self._global(arithmetic.to_word, dtype_of(value.type).name)}({self._value(value)})"
        )

    def _values(self, values: Iterable[SSAValue]) -> str:
        return ", ".join(map(self._value, values))

    def _assign(self, targets: Sequence[SSAValue], values: Sequence[SSAValue]) -> None:
        if targets:
            self._line(f"{', '.join(map(self._variable, targets))} = {self._values(values)}")

    def _block(self, block: Block, targets: Sequence[SSAValue] = ()) -> None:
        """The block's own buffers, once handed on to `targets`, are held only by those."""
        for op in block.ops:
            if not isinstance(op, scf.YieldOp | scf.ConditionOp):
                self._add(op)
        if targets:
            self._assign(targets, values := handed_on(block))
            for value in dict.fromkeys(filter(_is_memref, values)):
                if block in (value.owner, value.owner.parent):
                    self._line(f"{self._value(value)} = None")

    def _add(self, op: Operation) -> None:
        if is_arithmetic(op):
            if op.results[0] in self._plan.on_host:
                self._compute(op, op.results[0])
        elif isinstance(op, LaunchOp):
            self._begin_turn(op)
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
            raised = self._global(_raiser, astuple(failure_of(op)))
            details = self._values(op.details)
            self._line(f"if not {self._value(op.condition)}: raise {raised}([{details}])")
        elif isinstance(op, LibraryOp):
            self._raise_any_failure()
            words = ", ".join(map(self._word, words_of(op)))
            call, outs = self._global(_library_caller, form_of(op)), self._values(op.written)
            self._line(f"[{outs}] = {call}(device, [{outs}], {words})")
        elif isinstance(op, GemmOp):
            if gemm.writes_argument(op):
                self._raise_any_failure()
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
            download = self._global(_downloader, dtype_of(result.type).name)
            expression = f"{download}(device, {self._word(op.cell)})"
        else:
            operands = list(map(self._value, op.operands))
            expression = arithmetic.expression_of(op, operands, self._global)
        if arithmetic.is_index_arithmetic(op) and self._fixed.issuperset(op.operands):
            self._fixed.add(result)
            self._binding.append(f" {self._variable(result)} = {expression}")
        else:
            self._line(f"{self._variable(result)} = {expression}")

    def _for(self, loop: scf.ForOp) -> None:
        counter, *carried = loop.body.block.args
        if not is_flow(loop):  # the launches of one nest
            self._begin_turn(loop)
        self._assign(loop.results, loop.iter_args)
        bounds = self._values(loop.operands[:3])
        with self._nested(f"for {self._variable(counter)} in range({bounds}):"):
            if STRETCHES in loop.attributes:  # or Ctrl-C would wait for a whole queue of them
                self._line(
                    f"if {self._value(counter)} != {self._value(loop.lb)}: device.synchronize()"
                )
            may_have_failed = self._begin_trip(loop)
            self._take(carried, loop.results)
            self._block(loop.body.block, loop.results)
        self._may_have_failed |= may_have_failed

    def _while(self, loop: scf.WhileOp) -> None:
        test, body = blocks_in(loop)
        assert test.last_op is not None
        self._assign(test.args, loop.operands)
        with self._nested("while True:"):
            self._begin_trip(loop)
            self._block(test, loop.results)
            self._line(f"if not {self._value(test.last_op.operands[0])}: break")
            may_have_failed = self._may_have_failed
            self._take(body.args, loop.results)
            self._block(body, test.args)
        self._may_have_failed = may_have_failed

    def _take(self, targets: Sequence[SSAValue], results: Sequence[SSAValue]) -> None:
        """Between blocks, what a loop carries waits under the names of its results."""
        self._assign(targets, results)
        for result in filter(_is_memref, results):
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
        kernels = self._plan.kernels
        return any(kernels[op].reports for op in parent.walk() if isinstance(op, LaunchOp))

    def _begin_trip(self, loop: Operation) -> bool:
        self._may_have_failed |= self._reports(loop)
        if self._may_have_failed and is_flow(loop):
            self._line(f"if report.words[{ALARM}]: report.check()")
        return self._may_have_failed

    def _begin_turn(self, op: Operation) -> None:
        """The launches of one nest share a turn, so a failure in one lets the others finish."""
        parent = op.parent_op()
        if (not isinstance(parent, scf.ForOp) or is_flow(parent)) and self._reports(op):
            self._line("turn += 1")

    def _launch(self, op: LaunchOp) -> None:
        kernel, name = self._plan.kernels[op], f"kernel{len(self.launches)}"
        self.launches.append(op)
        pack = self._global(_packer, 1 if kernel.is_indirect else kernel.word_count)
        words = "".join(f"{self._word(value)}, " for value in kernel.parameters)
        words += f"report.address, {'turn' if kernel.reports else 0}, " * kernel.takes_report
        if kernel.is_persistent:
            self._line(f"state = device.zeros({STATE_BYTES})")
            words += "state.address, "
        if kernel.is_indirect:
            self._line(f"parameters = upload(({words}))")
            words = "parameters.address, "
        shared = " + ".join(
            f"({self._word(buffer.size)} * {dtype_of(buffer.result.type).itemsize} "
            f"+ {ACCESS_BYTES - 1} & -{ACCESS_BYTES})"
            for buffer in op.body.block.ops
            if isinstance(buffer, SharedOp) and buffer.sizes
        )
        blocks = self._word(op.blocks)
        shape = f"({blocks}, 1, 1), ({op.threads}, 1, 1)"
        self._line(f"if {blocks} > 0: {name}({shape}, {pack}({words}), {shared or 0}, stream)")
        if kernel.reports:
            self._line("report.post()")
        self._may_have_failed |= kernel.reports

    def _gemm(self, op: GemmOp) -> None:
        left, right, *bias, out = op.arrays
        sizes = "".join(f"{self._word(size)}, " for size in gemm.sizes_of(op))
        addresses = ", ".join(
            f"{self._word(array.buffer)} + {self._word(array.offset)} * {array.dtype.itemsize}"
            for array in (left, right, out, *bias)
        )
        call = f"{self._global(_gemm_caller, *gemm.form_of(op))}(device, ({sizes}), {addresses})"
        self._line(" = ".join([*map(self._variable, op.results), call]))

    def _receive(self, op: ReceiveOp) -> None:
        self._raise_any_failure()
        for number, result in enumerate(op.results, RESULTS):
            value = f"report.words[{number}]"
            if _is_memref(result):
                value = f"buffer_at({value}, {self._values(op.buffers)})"
            elif not arithmetic.is_word(result.type):
                value = f"{self._global(arithmetic.from_word, dtype_of(result.type).name)}({value})"
            self._line(f"{self._variable(result)} = {value}")

    def _raise_any_failure(self) -> None:
        if self._may_have_failed:
            self._line("report.check()")
        self._may_have_failed = False
