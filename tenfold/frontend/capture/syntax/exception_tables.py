"""Reads the handlers that the rewrite has left to Python out of a function's bytecode.

Those are in code with no source, around a `yield`, and `except*`. An error of the program's cannot
reach them, so the trace must know which errors they would have acted on.
"""

import builtins
import dis
import inspect
import io
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

_LOADS = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
_PADDING = ("EXTENDED_ARG", "NOP", "NOT_TAKEN")
# Managers that act only on tracing, and those of which the entry calls `__exit__` after an error.
_TRANSPARENT = ("errstate", "printoptions", "localcontext", "nullcontext", "no_grad")
_PASSIVE = ("open", "catch_warnings")


class NativeHandler(NamedTuple):
    """An `except`, a `finally` or a `with`."""

    classes: tuple[type, ...] = (BaseException,)
    is_passive: bool = False


def handlers_of(frame: FrameType, functions: Iterable[FunctionType]) -> list[NativeHandler]:
    """Those around where a hooked frame is. Its original code is in one of the functions."""
    hooked = frame.f_code
    if not _Code(hooked).handlers_around([frame.f_lasti]):
        return []
    originals = [c for f in functions for c in _nested(f.__code__) if _place(c) == _place(hooked)]
    found = [] if originals else [NativeHandler()]
    for code in map(_Code, originals):
        starts = code.handlers_around(step.offset for step in code.on_line(frame.f_lineno))
        contexts = [code.at(start)[1] for start in starts if code.is_context(start)]
        for line, group in itertools.groupby(contexts, _line_of):
            names = [step.argval for step in code.on_line(line) if step.opname in _LOADS]
            others = len(list(group)) - sum(name in _TRANSPARENT for name in names)
            is_passive = others <= sum(name in _PASSIVE for name in names)
            found += [NativeHandler(is_passive=is_passive)] * (others > 0)
        clauses = (start for start in starts if not code.is_context(start))
        found += [NativeHandler(code.classes_at(start, frame.f_globals)) for start in clauses]
    return sorted(found, key=lambda handler: not handler.is_passive)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _nested(constant) if type(constant) is CodeType else ()


def _place(code: CodeType) -> tuple[Any, ...]:
    return code.co_filename, code.co_firstlineno, code.co_name


def _line_of(step: dis.Instruction) -> int | None:
    return step.positions and step.positions.lineno


class _Code:
    """The instructions and the exception table of a code object."""

    def __init__(self, code: CodeType) -> None:
        bytecode: Any = dis.Bytecode(code)
        self._steps: list[dis.Instruction] = [s for s in bytecode if s.opname not in _PADDING]
        self._entries = bytecode.exception_entries

    def at(self, offset: int) -> list[dis.Instruction]:
        """The instructions from here on."""
        return [step for step in self._steps if step.offset >= offset]

    def on_line(self, line: int | None) -> list[dis.Instruction]:
        return [step for step in self._steps if _line_of(step) == line]

    def handlers_around(self, offsets: Iterable[int]) -> list[int]:
        """Where they start. The compiler's own, which only clean up, are passed through."""
        targets: dict[int, None] = {}
        for offset in (pending := list(offsets)):
            for entry in self._entries:
                if entry.start <= offset < entry.end and entry.target not in targets:
                    targets[entry.target] = None
                    pending.append(entry.target)
        return [target for target in targets if self.at(target)[0].opname == "PUSH_EXC_INFO"]

    def is_context(self, start: int) -> bool:
        return self.at(start)[1].opname == "WITH_EXCEPT_START"

    def classes_at(self, start: int, scope: dict[str, Any]) -> tuple[type, ...]:
        """What the clauses of a `try` catch. That is anything, unless they only name classes."""
        classes: list[Any] = []
        steps = iter(self.at(start)[1:])
        while (step := next(steps)).opname != "RERAISE":
            if step.opname == "LOAD_GLOBAL":
                classes.append(scope.get(step.argval, vars(builtins).get(step.argval)))
            elif step.opname == "LOAD_ATTR" and classes and type(classes[-1]) is ModuleType:
                classes[-1] = vars(classes[-1]).get(step.argval)
            elif step.opname == "CHECK_EXC_MATCH":
                steps = iter(self.at(next(steps).argval))
            elif step.opname != "BUILD_TUPLE":
                return (BaseException,)
        are_classes = classes and all(isinstance(kind, type) for kind in classes)
        return tuple(classes) if are_classes else (BaseException,)


def never_suppresses(manager: type) -> bool:
    """Whether the `__exit__` of this class is sure to let an error go on."""
    leave = inspect.getattr_static(manager, "__exit__", None)
    if type(leave) is not FunctionType:
        return issubclass(manager, io.IOBase) or manager.__module__ == "_thread"
    return all(
        not step.argval
        if step.opname == "RETURN_CONST"
        else before.opname == "LOAD_CONST" and not before.argval and not step.is_jump_target
        for before, step in itertools.pairwise(dis.get_instructions(leave))
        if step.opname in ("RETURN_CONST", "RETURN_VALUE")
    )
