"""`tenfold dump`: print one stage of a Python function, for arguments given by their types."""

from __future__ import annotations

import ast
import contextlib
import importlib.machinery
import importlib.util
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from tenfold.dialect.types import NUMPY_DTYPES, bfloat16, element_type
from tenfold.errors import TenfoldError
from tenfold.frontend.compiled import CompiledFunction

_DTYPES_BY_NAME = {
    name: dtype
    for dtype in NUMPY_DTYPES
    for name in (str(element_type(dtype)), str(element_type(dtype)).replace("ui", "u"), dtype.name)
}


def parse_argument(text: str) -> Any:
    """`f32[4,8]` is an array, `f32` a NumPy scalar, and anything else a Python literal."""
    match = re.fullmatch(r"\s*(\w+)\s*(?:\[([\d\s,]*)\])?\s*", text)
    if match and match[1] in (*_DTYPES_BY_NAME, "bf16", "bfloat16"):
        dtype = _DTYPES_BY_NAME[match[1]] if match[1] in _DTYPES_BY_NAME else bfloat16()
        if match[2] is None:
            return dtype.type(1)
        return np.empty([int(extent) for extent in match[2].replace(",", " ").split()], dtype)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise TenfoldError(
            f"cannot read the argument {text!r}: write an array as 'f32[4,8]', a NumPy scalar as "
            "f32, or a Python literal such as 2.5. The dtypes are bool, i8 to i64, u8 to u64, "
            "f16, bf16, f32 and f64"
        ) from None


def load_function(reference: str) -> CompiledFunction:
    file, _, name = reference.rpartition(":")
    if not file or not name:
        raise TenfoldError(f"expected FILE.py:FUNCTION, but got {reference!r}")
    loader = importlib.machinery.SourceFileLoader("__tenfold_dump__", file)
    spec = importlib.util.spec_from_file_location(loader.name, file, loader=loader)
    assert spec is not None
    found: Any = sys.modules.setdefault(loader.name, importlib.util.module_from_spec(spec))
    sys.path.insert(0, str(Path(file).resolve().parent))  # as `python FILE.py` does
    try:
        loader.exec_module(found)
    finally:
        del sys.modules[loader.name]
    for part in name.split("."):
        if not hasattr(found, part):
            raise TenfoldError(f"{file} has no function {name!r}")
        found = getattr(found, part)
    return found if isinstance(found, CompiledFunction) else CompiledFunction(found)


def dump(reference: str, arguments: list[str], stage: str, target: str, locations: bool) -> None:
    samples = [parse_argument(argument) for argument in arguments]
    with contextlib.redirect_stdout(sys.stderr):  # what the file prints is not part of the IR
        lowered = load_function(reference).lower(*samples, target=target)
    sys.stdout.write(lowered.ir(stage, locations=locations))
