"""`tenfold run`: compile saved IR of any stage, and run it on arrays from .npy files."""

from __future__ import annotations

import argparse
import io
import os
import re
import signal
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import BlockArgument

from tenfold.cli.console import Reported, read_array, read_text, report_errors, write_output
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.module import entry_of, parse_module
from tenfold.dialect.stages import is_tensor_stage, verify_program
from tenfold.dialect.target.gpu import LaunchOp
from tenfold.dialect.tensor.references import layout_of, root_of
from tenfold.dialect.types import dtype_of, is_bfloat16, shape_of
from tenfold.errors import TenfoldError
from tenfold.jit.compiler import CodeCache
from tenfold.jit.devices import backend_for
from tenfold.jit.lowered import IR_STAGES
from tenfold.lowering.tensor.check_bounds import check_bounds

Inputs = Sequence[tuple[str, np.ndarray]]
"""Each array comes with its name, for messages."""


def run(file: str, inputs: Sequence[str], output: str, device: str) -> None:
    if os.path.isfile(output) and any(os.path.samefile(output, name) for name in (file, *inputs)):
        raise TenfoldError(f"{output} is also an input; write the results to another file")

    def work() -> None:
        module = _read_module(file, device)
        results = run_module(module, [(name, read_array(name)) for name in inputs], device)
        archive = io.BytesIO()
        np.savez(archive, *results)
        write_output(output, archive.getvalue())

    _in_child_process(work)


def _read_module(file: str, device: str) -> ModuleOp:
    text = read_text(file)
    if re.search(r"^(\.target sm_|target triple = |[ \t]+\.text$)", text, re.MULTILINE):
        raise TenfoldError(f"{file} is LLVM's output; only {', '.join(IR_STAGES)} IR can be run")
    module = parse_module(text, file)
    if device == "cpu" and any(isinstance(op, LaunchOp | AtomicOp) for op in module.walk()):
        raise TenfoldError(f"{file} is IR for a GPU: run it with --device cuda")
    return module


def _in_child_process(work: Callable[[], None]) -> None:
    """Do the work in a fork, so that edited loops that leave their arrays give a message."""
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C also ends a long kernel
        os._exit(report_errors("tenfold", work))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status in (-signal.SIGKILL, -signal.SIGXCPU):
        raise TenfoldError("the program was killed, perhaps for the memory or time that it took")
    if status < 0:
        raise TenfoldError(
            f"the program died of {signal.Signals(-status).name}; check that the sizes, strides "
            "and loop bounds in the IR stay inside its arrays"
        )
    if status:
        raise Reported


def run_module(module: ModuleOp, inputs: Inputs, device: str = "cpu") -> list[np.ndarray]:
    return compile_module(module, inputs, device)()


def compile_module(
    module: ModuleOp, inputs: Inputs, device: str = "cpu"
) -> Callable[[], list[np.ndarray]]:
    """Lower the module in place, and give what runs it on these inputs."""
    verify_program(module)
    function = entry_of(module)
    if len(inputs) != len(function.args):
        wanted = ", ".join(f"%{a.name_hint or a.index}: {a.type}" for a in function.args)
        raise TenfoldError(
            f"@{function.sym_name.data} takes {len(function.args)} arrays ({wanted}), "
            f"but got {len(inputs)}"
        )
    arguments = [_as_argument(*pair, a) for pair, a in zip(inputs, function.args, strict=True)]
    if is_tensor_stage(module):
        check_bounds(function)
    # A write to an argument shows only if it is returned, and then it must come back from a GPU.
    *_, end = function.body.block.ops
    returned = {root_of(value) for value in end.operands}
    written = [argument.index for argument in function.args if argument in returned]
    body = CodeCache(backend_for(device), verify=True).code_for(module)
    executable = body.bind(entry_of(module), arguments, written)

    def call() -> list[np.ndarray]:
        outputs = executable.call(*arguments)
        return [outputs[position] for position in executable.positions]

    return call


def _as_argument(name: str, array: np.ndarray, parameter: BlockArgument) -> Any:
    """Copy the array into the layout that the IR was made for."""
    dtype, shape = dtype_of(parameter.type), shape_of(parameter.type)
    held = f"{array.dtype.name}{list(array.shape)}"
    if is_bfloat16(dtype) and array.dtype == "V2":  # .npy has no name for bfloat16
        array = array.view(dtype)
    if array.dtype.kind == "c":  # the IR has the two parts along a last axis
        array = np.stack([array.real, array.imag], axis=-1)
    if array.shape != shape or array.dtype.newbyteorder("=") != dtype:
        raise TenfoldError(
            f"{name} holds {held}, but "
            f"%{parameter.name_hint or parameter.index} is {dtype.name}{list(shape)}"
        )
    if not isinstance(parameter.type, MemRefType):
        return array.astype(dtype)[()]
    layout = layout_of(parameter)
    buffer = _new_buffer(max(layout.span.stop, layout.offset) * dtype.itemsize)
    strides = [stride * dtype.itemsize for stride in layout.strides]
    placed: np.ndarray = np.ndarray(shape, dtype, buffer, layout.offset * dtype.itemsize, strides)
    placed[...] = array
    if layout.may_repeat_elements() and placed.tobytes() != array.astype(dtype).tobytes():
        raise TenfoldError(f"{name} does not repeat its elements as {parameter.type} does")
    return placed


def _new_buffer(size: int) -> np.ndarray:
    return np.zeros(size, np.uint8)


def add_command(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("run", help="run saved IR of any stage")
    command.add_argument("file", metavar="FILE.mlir")
    command.add_argument("inputs", nargs="*", metavar="A.npy", help="one for each argument")
    command.add_argument("-o", "--output", required=True, metavar="OUT.npz")
    command.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    command.set_defaults(start=lambda o: run(o.file, o.inputs, o.output, o.device))
