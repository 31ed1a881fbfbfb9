"""The `tenfold` command."""

from __future__ import annotations

import argparse
import platform
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version

from llvmlite.binding import llvm_version_info

from tenfold.cli import cache, dump, run
from tenfold.cli.reporting import report_errors
from tenfold.dialect.module import FORMAT_VERSION
from tenfold.errors import DeviceError
from tenfold.runtime.cpu.machine import host
from tenfold.runtime.cpu.native import thread_count
from tenfold.runtime.cuda.cublas import CUBLAS
from tenfold.runtime.cuda.cupy_calls.call import CUPY
from tenfold.runtime.cuda.device import gpu


def _describe_gpu() -> dict[str, str]:
    try:
        device = gpu()
    except DeviceError as error:
        return {"GPU": f"none; {error}"}
    blas, cupy = CUBLAS.outcome(device), CUPY.outcome(device)
    return {
        "GPU": "{} (compute capability {}.{})".format(device.name, *device.capability),
        "cuBLASLt": f"none; {CUBLAS.complaint(blas)}" if isinstance(blas, str) else blas.version,
        "CuPy": f"none; {CUPY.complaint(cupy)}" if isinstance(cupy, str) else cupy.__version__,
    }


def info() -> None:
    machine = host()
    facts = {
        "tenfold": version("tenfold"),
        "IR format": FORMAT_VERSION,
        "Python": platform.python_version(),
        "NumPy": version("numpy"),
        "xDSL": version("xdsl"),
        "LLVM": f"{'.'.join(map(str, llvm_version_info))} (llvmlite {version('llvmlite')})",
        "CPU": f"{machine.cpu} ({machine.triple})",
        "vectors": f"{machine.vector_bits} bits",
        "threads": thread_count(),
        **_describe_gpu(),
    }
    for name, value in facts.items():
        print(f"{name:10} {value}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tenfold", description="A compiler for NumPy functions.")
    commands = parser.add_subparsers(dest="command", required=True)

    dump.add_command(commands)
    run.add_command(commands)
    cache.add_command(commands)

    command = commands.add_parser("info", help="show versions, the CPU and the GPU")
    command.set_defaults(start=lambda o: info())
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["dump"]:  # argparse would take -1e-3 for an option; a space stops that
        words = [f" {word}" if re.match(r"-\.?\d", word) else word for word in words]
    options = _parser().parse_args(words)
    return report_errors("tenfold", lambda: options.start(options))
