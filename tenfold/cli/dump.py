"""`tenfold dump`: show the stages of a Python function, for arguments given by their types."""

import argparse
import ast
import contextlib
import importlib.machinery
import importlib.util
import linecache
import math
import mmap
import re
import sys
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from tenfold.api.compile import CompiledFunction
from tenfold.dialect.types import element_type
from tenfold.errors import TenfoldError
from tenfold.jit.lowered import IR_STAGES, Lowered, whole_page
from tenfold.runtime.dtypes import NUMPY_DTYPES, dtype_named

# Each dtype's name in NumPy, by its names in the IR and on the command line.
_DTYPE_NAMES = {"bf16": "bfloat16", "c64": "complex64", "c128": "complex128"}
for _dtype in NUMPY_DTYPES:
    _name = str(element_type(_dtype))
    _DTYPE_NAMES[_name] = _DTYPE_NAMES[_name.replace("ui", "u")] = _dtype.name
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # `mmap` names it from Python 3.13


def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros that take no memory until they are used, as they are to learn a host call's result."""
    size = max(math.prod(shape) * dtype.itemsize, 1)
    try:
        return np.ndarray(shape, dtype, mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE))
    except (OSError, OverflowError, ValueError):
        message = f"an array of the shape {list(shape)} would not fit in any memory"
        raise TenfoldError(message) from None


def parse_argument(text: str) -> Any:
    """`f32[4,8]` is an array, `f32` a NumPy scalar, and anything else a Python literal."""
    match = re.fullmatch(r"\s*(\w+)\s*(?:\[([\d\s,]*)\])?\s*", text)
    if match and match[1] in (*_DTYPE_NAMES, *_DTYPE_NAMES.values()):
        dtype = dtype_named(_DTYPE_NAMES.get(match[1], match[1]))
        if match[2] is None:
            return dtype.type(1)
        return _zeros(tuple(map(int, match[2].replace(",", " ").split())), dtype)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise TenfoldError(
            f"cannot read the argument {text!r}: write an array as 'f32[4,8]', a NumPy scalar as "
            "f32, or a Python literal such as 2.5. The dtypes are bool, i8 to i64, u8 to u64, "
            "f16, bf16, f32, f64, c64 and c128"
        ) from None


def _code_of(loader: importlib.machinery.SourceFileLoader) -> CodeType:
    try:
        return loader.source_to_code(loader.get_data(loader.path), loader.path)
    except (SyntaxError, ValueError) as error:
        raise TenfoldError(f"{loader.path} is not Python source: {error}") from None


def load_function(reference: str) -> CompiledFunction:
    file, _, name = reference.rpartition(":")
    if not file or not name:
        raise TenfoldError(f"expected FILE.py:FUNCTION, but got {reference!r}")
    loader = importlib.machinery.SourceFileLoader("__tenfold_dump__", file)
    spec = importlib.util.spec_from_file_location(loader.name, file, loader=loader)
    assert spec is not None
    found: Any = sys.modules.setdefault(loader.name, importlib.util.module_from_spec(spec))
    sys.path.insert(0, str(Path(file).resolve().parent))  # as `python FILE.py` does
    linecache.getlines(file)  # loops are compiled from the source, and it may change the folder
    try:
        exec(_code_of(loader), vars(found))
    finally:
        del sys.modules[loader.name]
    for part in name.split("."):
        if not hasattr(found, part):
            raise TenfoldError(f"{file} has no function {name!r}")
        found = getattr(found, part)
    return found if isinstance(found, CompiledFunction) else CompiledFunction(found)


def _lowered(reference: str, arguments: list[str], target: str | None, arch: str | None) -> Lowered:
    samples = list(map(parse_argument, arguments))
    with contextlib.redirect_stdout(sys.stderr):  # what the file prints is not part of the IR
        return load_function(reference).lower(*samples, target=target, arch=arch)


def dump(options: argparse.Namespace) -> None:
    words, html = [options.function, *options.arguments], options.html
    if html is not None and re.search(r"\.py:[\w.]+$", html):  # as in `dump --html FILE.py:F`
        words, html = [html, *words], "-"
    if html not in (None, "-") and not html.lower().endswith((".html", ".htm")):
        raise TenfoldError(f"--html takes a file such as page.html, or comes last; got {html!r}")
    page = None if html in (None, "-") else Path(html).absolute()  # before the file can chdir
    is_for_gpu = options.stage == "ptx" or options.arch is not None
    target = options.target or ("cuda" if is_for_gpu else None)
    lowered = _lowered(words[0], words[1:], target, options.arch)
    if html is None:
        sys.stdout.write(lowered.ir(options.stage, locations=options.locations))
    elif page is None:
        sys.stdout.buffer.write(whole_page(lowered).encode())
    else:
        page.write_bytes(whole_page(lowered).encode())


def add_command(commands: argparse._SubParsersAction) -> None:
    command = commands.add_parser("dump", help="print the stages of a Python function")
    command.add_argument("function", metavar="FILE.py:FUNCTION")
    command.add_argument(
        "arguments",
        nargs="*",
        metavar="ARGUMENT",
        help="an array such as 'f32[4,8]', a NumPy scalar such as f32, or a Python literal",
    )
    command.add_argument("--stage", choices=[*IR_STAGES, "llvm", "asm", "ptx"], default="tensor")
    command.add_argument("--target", choices=["cpu", "cuda"], help="default: the function's device")
    command.add_argument("--arch", help="the GPU architecture; default: sm_80")
    command.add_argument("--locations", action="store_true", help="add each op's source line")
    command.add_argument(
        "--html",
        nargs="?",
        const="-",
        metavar="PAGE.html",
        help="write a page with the source beside every stage; default: to standard output",
    )
    command.set_defaults(start=dump)
