"""The `tenfold` command, with its subcommands `cache` and `info`."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version

from llvmlite.binding import llvm_version_info

from tenfold.cli import dump, run
from tenfold.cli.console import report_errors
from tenfold.dialect.module import FORMAT_VERSION
from tenfold.errors import DeviceError
from tenfold.runtime.cpu.machine import host
from tenfold.runtime.cpu.native import thread_count
from tenfold.runtime.cuda.cublas import CUBLAS
from tenfold.runtime.cuda.device import gpu
from tenfold.runtime.cuda.host_calls import CUPY
from tenfold.runtime.disk_cache import MEGABYTE, DiskCache, File


def _print_table(rows: dict[str, object]) -> None:
    for name, value in rows.items():
        print(f"{name:10} {value}")


def _entry_count(files: list[File]) -> int:
    return sum(not file.is_temporary for file in files)


def _megabytes(files: list[File]) -> str:
    return f"{sum(file.size for file in files) / MEGABYTE:.2f} MB"


def _show_cache(cache: DiskCache) -> None:
    files = cache.files()
    problem = (
        cache.problem() if cache.bound else "TENFOLD_CACHE_MB is 0, or there is no home folder"
    )
    is_locked = cache.folder.is_dir() and not os.access(cache.folder, os.W_OK)
    facts = {
        "folder": cache.folder,
        "state": f"off: {problem}" if problem else "read-only" if is_locked else "on",
        "entries": _entry_count(files),
        "size": f"{_megabytes(files)} of {round(cache.bound / MEGABYTE, 2):g} MB",
    }
    _print_table(facts)


def _clear_cache(cache: DiskCache) -> None:
    files = cache.clear()
    print(f"removed {_entry_count(files)} entries ({_megabytes(files)}) from {cache.folder}")


def _cache(options: argparse.Namespace) -> None:
    (_clear_cache if options.clear or options.action else _show_cache)(DiskCache.from_environment())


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
    _print_table(facts)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tenfold", description="A compiler for NumPy functions.")
    commands = parser.add_subparsers(dest="command", required=True)

    dump.add_command(commands)
    run.add_command(commands)

    command = commands.add_parser("cache", help="show or clear the disk cache")
    command.add_argument("action", nargs="?", choices=["clear"], help="the same as --clear")
    command.add_argument("--clear", action="store_true", help="remove every entry")
    command.set_defaults(start=_cache)

    command = commands.add_parser("info", help="show versions, the CPU and the GPU")
    command.set_defaults(start=lambda o: info())
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["dump"]:  # argparse would take -1e-3 for an option; a space stops that
        words = [f" {word}" if re.match(r"-\.?\d", word) else word for word in words]
    options = _parser().parse_args(words)
    return report_errors("tenfold", lambda: options.start(options))
