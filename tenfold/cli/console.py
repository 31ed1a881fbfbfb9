"""The commands' inputs and outputs, and their errors as short messages with an exit status."""

import io
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError

from tenfold.errors import TenfoldError


def read_text(path: str | None) -> str:
    """The text of a file or of the standard input, with any line ends and byte-order mark."""
    name = path or "the standard input"
    content = sys.stdin.buffer.read() if path is None else Path(path).read_bytes()
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise TenfoldError(f"{name} is not UTF-8 text: see byte {error.start}") from None
    if not text.strip():
        raise TenfoldError(f"{name} is empty")
    return text


def read_array(path: str) -> np.ndarray:
    with open(path, "rb") as stream:
        try:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        except Exception as error:  # a damaged header gives many kinds, MemoryError among them
            raise TenfoldError(
                f"{path} is not a .npy file of numbers ({error}); save each array with np.save"
            ) from None
        if stream.read(1):
            described = f"{array.dtype.name}{list(array.shape)}"
            raise TenfoldError(f"{path} holds more than the {described} that its header describes")
    return array


def write_output(path: str, content: bytes) -> None:
    try:
        Path(path).write_bytes(content)
    except OSError as error:  # that of a full disk names no file
        raise TenfoldError(f"{path}: {error.strerror}") from None


# A line of IR may hold megabytes of data. A message shows this many characters of it.
_WIDTH = 300


class Reported(Exception):
    """The command has failed, and has already said why."""


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, TenfoldError | ArgSpecParseError):
        return str(error).strip()
    if isinstance(error, RecursionError):
        return "the input is nested too deeply"
    if isinstance(error, DiagnosticException):
        return "\n".join([str(error), *_marked_op(error)])
    if isinstance(error, ParseError):
        return _marked_text(error)
    return f"{type(error).__name__}: {error}"


def _marked_text(error: ParseError) -> str:
    span = error.span
    line_start, line_end = (
        span.input.get_start_of_line(span.start),
        span.input.get_end_of_line(span.start),
    )
    first = max(line_start, span.start - _WIDTH // 2)
    line = span.input.content[first : min(line_end, first + _WIDTH)]
    marks = " " * (span.start - first) + "^" * max(min(span.len, len(line) + first - span.start), 1)
    return f"{span.get_location()}: {error.msg[: 2 * _WIDTH]}\n{line!s}\n{marks}"


def _marked_op(error: BaseException) -> list[str]:
    """xDSL attaches the whole module with one op underlined; keep that op's line."""
    lines = "\n".join(getattr(error, "__notes__", ())).splitlines()
    marks = [number for number, line in enumerate(lines) if line.lstrip().startswith("^^")]
    return [f"  in: {lines[mark - 1].strip()[:_WIDTH]}" for mark in marks[:1]]


def report_errors(program: str, command: Callable[[], int | None]) -> int:
    try:
        status = command() or 0
        sys.stdout.flush()
    except BrokenPipeError:  # as from `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except Reported:
        return 1
    except (Exception, ArgSpecParseError) as error:  # xDSL's is a BaseException
        print(f"{program}: error: {_describe(error)}", file=sys.stderr)
        return 1
    return status
