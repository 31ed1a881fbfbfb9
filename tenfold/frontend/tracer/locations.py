"""Which code is the user's, and where in it the trace is."""

from __future__ import annotations

import importlib.util
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FrameType, FunctionType
from typing import Any

_OWN_PACKAGES = (
    *("tenfold", "numpy", "ml_dtypes", "bytecode"),
    *("xdsl", "immutabledict", "ordered_set", "typing_extensions"),
)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALLED = ("site-packages", "dist-packages", sysconfig.get_path("purelib"))
_INNERMOST: ContextVar[FrameType | None] = ContextVar("innermost", default=None)


@cache
def _own_paths() -> tuple[str, ...]:
    specs = filter(None, map(importlib.util.find_spec, _OWN_PACKAGES))
    return tuple(str(spec.origin).removesuffix("__init__.py") for spec in specs)


@cache
def _is_installed(file: str) -> bool:
    return any(folder in file for folder in _INSTALLED)


@cache
def _is_library_file(file: str) -> bool:
    is_standard = file.startswith(_STANDARD_LIBRARY) and not _is_installed(file)
    return is_standard or file.startswith(_own_paths())


def is_user_scope(scope: Mapping[str, Any]) -> bool:
    """Whether these globals belong to code that is not Python's, NumPy's or tenfold's own."""
    file = scope.get("__file__")
    if isinstance(file, str):
        return not _is_library_file(file)
    return getattr(scope.get("__spec__"), "origin", None) not in ("built-in", "frozen")


def is_user_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is None or is_user_scope(vars(module))


def is_installed_class(cls: type) -> bool:
    return _is_installed(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")


def is_extension_class(cls: type) -> bool:
    """Whether it is a user's or a package's class whose code is native, as Cython's is."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    is_native = file.endswith(tuple(EXTENSION_SUFFIXES)) and not issubclass(cls, BaseException)
    return is_native and is_user_class(cls)


def is_installed_function(value: Any) -> bool:
    """Whether it is written in Python, in a package other than NumPy and tenfold's own."""
    is_users = type(value) is FunctionType and is_user_scope(value.__globals__)
    return is_users and _is_installed(value.__code__.co_filename)


@dataclass(frozen=True)
class Location:
    """A line of the user's source."""

    file: str
    line: int
    function: str

    @staticmethod
    def of(code: CodeType, line: int | None = None) -> Location:
        return Location(code.co_filename, line or code.co_firstlineno, code.co_name)

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.function}"


@contextmanager
def seen_from(frame: FrameType | None) -> Iterator[None]:
    """Leave out of `frames` what this frame has called."""
    token = _INNERMOST.set(frame)
    try:
        yield
    finally:
        _INNERMOST.reset(token)


def frames() -> Iterator[FrameType]:
    frame: FrameType | None = _INNERMOST.get() or sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_location(outermost: FrameType | None) -> Location | None:
    """The innermost line of the user's own that is running, or else of an installed package."""
    fallback = None
    for frame in frames():
        if frame is outermost:
            break
        if is_user_scope(frame.f_globals):
            file = frame.f_code.co_filename
            if not _is_installed(file) and file != "<string>":
                return Location.of(frame.f_code, frame.f_lineno)
            fallback = fallback or Location.of(frame.f_code, frame.f_lineno)
    return fallback
