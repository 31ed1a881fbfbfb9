"""The host's side of a GPU program, as generated Python: sizes, allocations and launches.

Every value is an integer: an index, an address, or the bits of a scalar that is only passed on.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects import arith, math, memref, scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import is_side_effect_free

from tenfold.dialect.cursor import INDEX_OPS, comparison_of
from tenfold.dialect.gpu import ACCESS_BYTES, LaunchOp, SharedOp
from tenfold.dialect.layout import join_indices
from tenfold.dialect.library import LibraryOp
from tenfold.dialect.references import CheckOp
from tenfold.dialect.types import INDEX, dtype_of
from tenfold.errors import TenfoldError
from tenfold.jit.cuda.device import Gpu, LoadedModule
from tenfold.jit.cuda.library import call_on_host, words_of
from tenfold.jit.cuda.pool import Buffer
from tenfold.jit.failures import Failures
from tenfold.lowering.loops import body_of, index_of, writes_arguments


@dataclass(frozen=True)
class Kernel:
    name: str
    parameters: Sequence[SSAValue]
    reports: bool
    """Whether one more parameter follows: the address at which to note a failed check."""
    is_indirect: bool
    """Whether it takes the address of its parameters, rather than the parameters."""


def _meaning_of(op: Operation) -> Callable[..., int] | None:
    """What the op does to Python ints, if the host computes it."""
    if isinstance(op, arith.CmpiOp):
        return comparison_of(op)
    if tuple(op.result_types) != (INDEX,):
        return None
    if isinstance(op, arith.SelectOp):
        return lambda condition, a, b: a if condition else b
    if isinstance(op, math.CountLeadingZerosOp):
        return lambda number: 64 - number.bit_length()
    return INDEX_OPS[type(op)][0] if type(op) in INDEX_OPS else None


def _index_constant(op: Operation) -> int | None:
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        return op.value.value.data if op.result.type == INDEX else None
    return None


def values_on_host(body: FuncOp) -> set[SSAValue]:
    known: set[SSAValue] = set(body.args)

    def visit(ops: Iterable[Operation]) -> None:
        for op in ops:
            is_computed = _meaning_of(op) is not None or _index_constant(op) is not None
            if (is_computed or isinstance(op, memref.AllocOp)) and known.issuperset(op.operands):
                known.update(op.results)
            elif isinstance(op, scf.ForOp):
                known.add(index_of(op))
                visit(body_of(op))

    visit(body.body.block.ops)
    return known


class HostProgram:
    """`source` defines `program(*words)`, which gives the buffers that the body returns."""

    def __init__(self, body: FuncOp, kernels: Mapping[LaunchOp, Kernel]) -> None:
        self._kernels, self._on_host = kernels, values_on_host(body)
        self._names: dict[SSAValue, str] = {a: f"a{a.index}" for a in body.args}
        self._scope: dict[str, Any] = {}
        self._lines = [f"def program({', '.join(self._names.values())}):"]
        self._indent, self._may_have_failed = " ", False
        if any(kernel.reports for kernel in kernels.values()):
            self._line("report = new_report()")
        for op in body.body.block.ops:
            # Kernels after a failed check are safe to run, while nobody sees what they write.
            if writes_arguments(op):
                self._raise_any_failure()
            self._add(op)
        self.source = "\n".join(self._lines)

    def _line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    def _name(self, value: SSAValue | int) -> str:
        if not isinstance(value, int) and value not in self._names:
            raise TenfoldError(f"the host cannot compute %{value.name_hint or 'a size'} for a GPU")
        return str(value) if isinstance(value, int) else self._names[value]

    def _add(self, op: Operation) -> None:
        name = f"v{len(self._names)}"
        if isinstance(op, LaunchOp):
            self._launch(op)
        elif isinstance(op, LibraryOp):
            self._raise_any_failure()
            self._scope[name := f"library{len(self._scope)}"] = call_on_host(op)
            self._line(f"{name}(device, {', '.join(map(self._name, words_of(op)))})")
        elif isinstance(op, scf.ForOp) and not op.results:
            self._line(f"for {name} in range({', '.join(map(self._name, op.operands))}):")
            self._names[index_of(op)], self._indent = name, self._indent + " "
            self._line("pass")
            for inner in body_of(op):
                self._add(inner)
            self._indent = self._indent[1:]
        elif isinstance(op, memref.AllocOp):
            extents = join_indices(op.memref.type.get_shape(), op.dynamic_sizes)
            size = " * ".join(map(self._name, (*extents, dtype_of(op.memref.type).itemsize)))
            self._line(f"{name} = allocate({size})")
            self._names[op.memref] = f"{name}.address"
        elif isinstance(op, memref.DeallocOp):
            self._line(f"del {self._buffer(op.memref)}")
        elif isinstance(op, ReturnOp):
            self._raise_any_failure()
            self._line(f"return [{', '.join(map(self._buffer, op.operands))}]")
        elif (number := _index_constant(op)) is not None:
            self._names[op.results[0]] = str(number)
        elif (meaning := _meaning_of(op)) is not None and op.results[0] in self._on_host:
            self._scope[f"f{name}"], self._names[op.results[0]] = meaning, name
            self._line(f"{name} = f{name}({', '.join(map(self._name, op.operands))})")
        elif op.regions or not (
            is_side_effect_free(op) or isinstance(op, memref.ReinterpretCastOp)
        ):
            raise TenfoldError(
                f"on a GPU, {op.name} must be inside a tenfold.gpu.launch; is this IR for the CPU?"
            )

    def _buffer(self, value: SSAValue) -> str:
        if not isinstance(value.owner, memref.AllocOp):
            raise TenfoldError("a body can only free or return a buffer that it has allocated")
        return self._names[value].removesuffix(".address")

    def _launch(self, op: LaunchOp) -> None:
        kernel = self._kernels[op]
        words = "".join(f"{self._name(value)}, " for value in kernel.parameters)
        words += "report.address, " * kernel.reports
        if kernel.is_indirect:
            self._line(f"parameters = upload(({words}))")
            words = "parameters.address, "
        shared = " + ".join(
            f"({self._name(buffer.size)} * {dtype_of(buffer.result.type).itemsize} "
            f"+ {ACCESS_BYTES - 1} & -{ACCESS_BYTES})"
            for buffer in op.body.block.ops
            if isinstance(buffer, SharedOp) and buffer.sizes
        )
        blocks = self._name(op.blocks)
        shape = f"({blocks}, 1, 1), ({op.threads}, 1, 1)"
        packed = f"pack_{kernel.name}({words})"
        self._line(f"if {blocks} > 0: {kernel.name}({shape}, {packed}, {shared or 0}, None)")
        self._may_have_failed |= kernel.reports

    def _raise_any_failure(self) -> None:
        """The only place where the host waits."""
        if self._may_have_failed:
            self._line("check(report)")
        self._may_have_failed = False

    def link(self, device: Gpu, module: LoadedModule, failures: Failures) -> Callable[..., Any]:
        report_words = 1 + CheckOp.MAX_DETAILS * len(failures)

        def check(report: Buffer) -> None:
            words = np.empty(report_words, np.int64)
            device.download(words.view(np.uint8), report.address)
            if status := -int(words.view(np.int32)[0]):
                details = words[1:].reshape(len(failures), -1)[status - 1]
                raise failures.exception(status, details.tolist())

        scope: dict[str, Any] = self._scope | {
            "allocate": device.allocate,
            "check": check,
            "device": device,
            "new_report": lambda: device.zeros(8 * report_words),
            "upload": lambda words: device.holding(np.array(words, np.int64).tobytes()),
            "module": module,  # to keep it loaded
        }
        for kernel in self._kernels.values():
            count = 1 if kernel.is_indirect else len(kernel.parameters) + kernel.reports
            scope[kernel.name] = module.kernel(kernel.name)
            scope[f"pack_{kernel.name}"] = struct.Struct(f"{count}q").pack
        exec(compile(self.source, "<tenfold host program>", "exec"), scope)
        return scope.pop("program")
