"""Finds the source of a code object, and trusts it only if it compiles to that very code."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import inspect
import io
import itertools
import linecache
import sys
import tokenize
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from tenfold.frontend.capture.syntax.building import at, define
from tenfold.frontend.capture.syntax.scopes import parameters
from tenfold.jit.excerpt import Excerpt

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_CO_METHOD = getattr(inspect, "CO_METHOD", 0)
# These tell where a function was defined or how it was decorated, not what it does.
_INCIDENTAL_FLAGS = inspect.CO_NESTED | inspect.CO_ITERABLE_COROUTINE | _CO_METHOD
_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME", "LOAD_FROM_DICT")


# From the processes that sent functions here, whose notebook cells or files this one may lack.
# Each is a first line and a text. There is no file name, since cloudpickle drops the code's.
_RECEIVED: deque[tuple[int, str]] = deque(maxlen=4096)


def receive(sources: Iterable[tuple[int, str]]) -> None:
    _RECEIVED.extend([source for source in sources if source not in _RECEIVED])


def find_definition(code: CodeType, scope: dict[str, Any]) -> Definition | None:
    """A tree of the caller's own, without what runs when the function is defined."""
    found = _find(code, scope)
    return found[0] if found else None


def excerpts_of(functions: Iterable[FunctionType]) -> list[Excerpt]:
    """The text of those that have a source. A lambda comes without what is around it."""
    scopes = {id(function.__code__): function for function in functions}.values()
    return [*filter(None, (_excerpt(each.__code__, each.__globals__) for each in scopes))]


def _excerpt(code: CodeType, scope: dict[str, Any]) -> Excerpt | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has said all that when it first compiled
        try:
            found = _find(code, scope)
        except RecursionError:  # nested too deeply to compile from a tree
            return None
    if found is None:
        return None
    definition, lines = found
    text = "".join(lines[definition.lineno - 1 : definition.end_lineno])
    if isinstance(definition, ast.Lambda):
        text = ast.get_source_segment("".join(lines), definition) or ""
        text = f"({text})" if "\n" in text else text
    return Excerpt(code.co_filename, definition.lineno, text)


def _find(code: CodeType, scope: dict[str, Any]) -> tuple[Definition, list[str]] | None:
    for lines in _versions(code, scope):
        for parse in _candidates(code, lines):
            definition = _bare(parse(), code)
            if _compiles_to(definition, code):
                return definition, lines
            if "@pytest_ar" in scope:
                tested = _with_pytest_asserts(_bare(parse(), code), lines, scope)
                if tested is not None and _compiles_to(tested, code):
                    return definition, lines
    return None


def class_name(code: CodeType) -> str | None:
    """The innermost class around the code, by which its private names are mangled."""
    return next((name for name, is_class in reversed(_enclosing(code)) if is_class), None)


def compile_like(code: CodeType, definition: Definition, imported: Iterable[str] = ()) -> CodeType:
    """Compile a definition inside empty copies of the scopes that were around `code`."""
    statement = ast.Expr(definition) if isinstance(definition, ast.Lambda) else definition
    body: list[ast.stmt] = [statement]
    enclosing, cells = _enclosing(code), list(code.co_freevars)
    for name, is_class in reversed(enclosing):
        if is_class:
            body = [ast.ClassDef(name=name, bases=[], keywords=[], body=body, decorator_list=[])]
        else:
            body, cells = [define(name, cells, body)], []
    if cells:  # declared global, or generic: the qualified name leaves a scope out
        body = [define("<outer>", cells, [ast.Global([code.co_qualname.split(".")[0]]), *body])]
    imports = [ast.Import([ast.alias(name)]) for name in imported]
    module = ast.Module([at(part, definition) for part in [*imports, *body]], [])
    flags = code.co_flags & __future__.annotations.compiler_flag
    result: CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(len(enclosing) + bool(cells) + 1):
        (result,) = _inner(result)
    return result


def _enclosing(code: CodeType) -> list[tuple[str, bool]]:
    """The names of the scopes around the code, outermost first, and whether each is a class."""
    parts = code.co_qualname.split(".")
    return [
        (name, following != "<locals>" and not name.startswith("<"))
        for name, following in itertools.pairwise(parts)
        if name != "<locals>"
    ]


def _inner(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if type(constant) is CodeType]


def _versions(code: CodeType, scope: dict[str, Any]) -> Iterator[list[str]]:
    cached = linecache.getlines(code.co_filename, scope)
    yield cached
    # The module may have been edited and reloaded since its lines were cached.
    linecache.checkcache(code.co_filename)
    if (current := linecache.getlines(code.co_filename, scope)) != cached:
        yield current
    if typed_in := getattr(linecache, "_getlines_from_code", None):  # the REPL, from Python 3.13
        yield typed_in(code)
    if code.co_filename == "<string>":  # as under `python -c`
        yield from (io.StringIO(argument).readlines() for argument in sys.orig_argv)
    for first, text in list(_RECEIVED):
        if first == code.co_firstlineno:
            yield ["\n"] * (first - 1) + io.StringIO(text).readlines()


def _candidates(code: CodeType, lines: list[str]) -> list[Callable[[], Definition]]:
    """For each definition that starts on the code's first line, a way to get a new tree of it."""
    first = code.co_firstlineno
    if not 0 < first <= len(lines):
        return []
    try:
        if code.co_name == "<lambda>":
            found = _lambdas("".join(lines))
            return [partial(copy.deepcopy, node) for node in found if node.lineno == first]
        # Only the function's own lines are parsed, so the size of its module does not matter.
        parse = partial(_parse_block, "".join(inspect.getblock(lines[first - 1 :])), first)
        node = parse()
    except (SyntaxError, ValueError, IndexError, tokenize.TokenError):
        return []
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or node.name != code.co_name:
        return []
    unused = [node]
    return [lambda: unused.pop() if unused else parse()]


def _parse_block(text: str, first: int) -> Any:
    if text[0] in " \t":
        return ast.parse("\n" * (first - 2) + "if 1:\n" + text).body[0].body[0]  # type: ignore[attr-defined]
    return ast.parse("\n" * (first - 1) + text).body[0]


@lru_cache(maxsize=32)
def _lambdas(text: str) -> list[ast.Lambda]:
    """All of a file's lambdas. One can start inside any statement, so the whole file is parsed."""
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)]


def _bare(definition: Definition, code: CodeType) -> Definition:
    arguments = definition.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for parameter in parameters(arguments):
        parameter.annotation = None
    if not isinstance(definition, ast.Lambda):
        vars(definition).update(decorator_list=[], returns=None, type_params=[])
        definition.lineno = code.co_firstlineno  # that of the first decorator
    return definition


def _with_pytest_asserts(
    definition: Definition, lines: list[str], scope: dict[str, Any]
) -> Definition | None:
    """The definition with its asserts rewritten, as pytest has those of a test module."""
    if isinstance(definition, ast.Lambda):
        return None
    config = getattr(scope.get("__loader__"), "config", None)
    try:
        rewrite = sys.modules["_pytest.assertion.rewrite"].rewrite_asserts
        rewrite(ast.Module([definition], []), "".join(lines).encode(), scope["__file__"], config)
    except (KeyError, AttributeError, TypeError):  # it is private to pytest, and may change
        return None
    return definition


def _compiles_to(definition: Definition, code: CodeType) -> bool:
    # `a.f()` compiles differently if the module, or the notebook's statement, imports `a`.
    # So does `super().f`, if the module mentions `super` at its top level.
    owners = {
        node.value.id
        for node in ast.walk(definition)
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    }
    try:
        compiled = compile_like(code, definition, {*owners, "super"} - set(_method_owners(code)))
    except SyntaxError:
        return False
    return _essence(compiled) == _essence(code)


def _method_owners(code: CodeType) -> Iterator[str]:
    """The variables on which the code calls a method as if they were not imported."""
    variable = None
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname, instruction.argval
        if instruction.is_jump_target:
            variable = None
        if sys.version_info >= (3, 12):
            is_method = name == "LOAD_ATTR" and (instruction.arg or 0) & 1
        else:
            is_method = name == "LOAD_METHOD"
        if is_method and variable:
            yield variable
        if name == "LOAD_SUPER_ATTR":
            yield "super"
        if any(load in name for load in _VARIABLE_LOADS):
            variable = value[-1] if type(value) is tuple else value
        elif name not in ("EXTENDED_ARG", "NOP"):
            variable = None
    for inner in _inner(code):
        yield from _method_owners(inner)


def _essence(code: CodeType) -> CodeType:
    """The code, to be compared by its instructions, names and constants alone."""
    constants = tuple(_essence(c) if type(c) is CodeType else c for c in code.co_consts)
    flags = code.co_flags & ~_INCIDENTAL_FLAGS
    return code.replace(co_consts=constants, co_flags=flags, co_linetable=b"")
