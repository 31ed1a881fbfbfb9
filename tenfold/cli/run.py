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
from tenfold.codegen.signature import signature_of
from tenfold.dialect.arguments import Flag, argument_dtypes
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.module import entry_of, parse_module
from tenfold.dialect.stages import is_tensor_stage, verify_program
from tenfold.dialect.target.gpu import LaunchOp
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.references import layout_of, root_of
from tenfold.dialect.types import dtype_of, shape_of
from tenfold.errors import TenfoldError
from tenfold.jit.compiler import CodeCache
from tenfold.jit.devices import backend_for
from tenfold.jit.lowered import IR_STAGES
from tenfold.lowering.tensor.check_bounds import check_bounds
from tenfold.runtime.dtypes import is_bfloat16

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
    for op in module.walk():
        if isinstance(op, HostCallOp):
            raise TenfoldError(
                f"the program calls `{op.label.data}` through tenfold.host_call, which only the "
                "Python function that it was traced from can supply"
            )
    if len(inputs) != len(function.args):
        wanted = ", ".join(f"%{a.name_hint or a.index}: {a.type}" for a in function.args)
        raise TenfoldError(
            f"@{function.sym_name.data} takes {len(function.args)} arrays ({wanted}), "
            f"but got {len(inputs)}"
        )
    dtypes, parameters = argument_dtypes(function), function.args
    arguments = list(map(_as_argument, inputs, parameters, dtypes))
    if is_tensor_stage(module):
        check_bounds(function)
    # A write to an argument shows only if it is returned, and then it must come back from a GPU.
    *_, end = function.body.block.ops
    returned = {root_of(value) for value in end.operands}
    Flag.WRITTEN.set(function, (a.index for a in parameters if a in returned))
    body = CodeCache(backend_for(device), verify=True).code_for(module)
    executable = body.bind(signature_of(entry_of(module)))

    def call() -> list[np.ndarray]:
        outputs = executable.call(*arguments)
        return [outputs[position] for position in executable.positions]

    return call


def _as_argument(input: tuple[str, np.ndarray], parameter: BlockArgument, dtype: np.dtype) -> Any:
    """Copy an array into the layout that the IR was made for.

    It has the parameter's dtype, or else it is the raw elements that the IR sees.
    """
    (name, array), unit, shape = input, dtype_of(parameter.type), shape_of(parameter.type)
    rank, held = len(shape) - (dtype.itemsize > unit.itemsize), array
    if array.dtype == "V2" and is_bfloat16(dtype):  # .npy has no name for bfloat16
        array = array.view(dtype)
    if array.dtype.newbyteorder("=") == dtype.newbyteorder("=") and array.shape == shape[:rank]:
        array = array.astype(dtype).reshape(-1).view(unit).reshape(shape)
    elif array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    if array.shape != shape or array.dtype.newbyteorder("=") != unit:
        raise TenfoldError(
            f"{name} holds {held.dtype.name}{list(held.shape)}, but "
            f"%{parameter.name_hint or parameter.index} is {dtype.name}{list(shape[:rank])}"
        )
    if not isinstance(parameter.type, MemRefType):
        return array.astype(unit).view(dtype)[()]
    layout = layout_of(parameter)
    buffer = _new_buffer(max(layout.span.stop, layout.offset) * unit.itemsize)
    start, strides = layout.offset * unit.itemsize, [s * unit.itemsize for s in layout.strides]
    placed: np.ndarray = np.ndarray(shape, unit, buffer, start, strides)
    placed[...] = array
    if layout.may_repeat_elements() and placed.tobytes() != array.astype(unit).tobytes():
        raise TenfoldError(f"{name} does not repeat its elements as {parameter.type} does")
    return np.ndarray(shape[:rank], dtype, buffer, start, strides[:rank])


def _new_buffer(size: int) -> np.ndarray:
    return np.zeros(size, np.uint8)


def add_command(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("run", help="run saved IR of any stage")
    command.add_argument("file", metavar="FILE.mlir")
    command.add_argument("inputs", nargs="*", metavar="A.npy", help="one for each argument")
    command.add_argument("-o", "--output", required=True, metavar="OUT.npz")
    command.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    command.set_defaults(start=lambda o: run(o.file, o.inputs, o.output, o.device))
