"""Turns whatever goes wrong in a command into a short message and a non-zero exit status."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError

from tenfold.errors import TenfoldError


def decoded(content: bytes, name: str) -> str:
    """The text of a file, which may start with a byte-order mark."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TenfoldError(f"{name} is not UTF-8 text: see byte {error.start}") from None
    if not text.strip():
        raise TenfoldError(f"{name} is empty")
    return text


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, UnicodeDecodeError):
        return f"the input is not UTF-8 text: see byte {error.start}"
    if isinstance(error, RecursionError):
        return "the input is nested too deeply"
    if isinstance(error, DiagnosticException):
        return "\n".join([str(error), *_marked_op(error)])
    if isinstance(error, TenfoldError | ParseError | ArgSpecParseError):
        return str(error).strip()
    return f"{type(error).__name__}: {error}"


def _marked_op(error: BaseException) -> list[str]:
    """xDSL attaches the whole module with one op underlined; keep that op's line."""
    lines = "\n".join(getattr(error, "__notes__", ())).splitlines()
    marks = [number for number, line in enumerate(lines) if line.lstrip().startswith("^^")]
    return [f"  in: {lines[mark - 1].strip()[:300]}" for mark in marks[:1]]


def report_errors(program: str, command: Callable[[], int | None]) -> int:
    try:
        status = command() or 0
        sys.stdout.flush()
    except BrokenPipeError:  # as from `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except (Exception, ArgSpecParseError) as error:  # xDSL's is a BaseException
        print(f"{program}: error: {_describe(error)}", file=sys.stderr)
        return 1
    return status
