"""Gives a function's code with its control flow turned into calls on a runtime.

Each body becomes a closure in which all that the statement assigns is `nonlocal`, so the runtime
can read and write those variables through the closure's cells.

    if c: ... else: ...     runtime.branch(site, c, then, otherwise or None)
    for x in xs: ...        runtime.loop_over(site, xs, body)
    while c: ...            runtime.loop_while(site, test, body)
    a if c else b           runtime.choose(site, c, lambda: a, lambda: b)
    a and b, a or b         runtime.both(site, a, lambda: b), runtime.either(site, a, lambda: b)
    not a                   runtime.negate(a)
    [a]                     runtime.new_list([a])
    [a for x in xs]         a loop that appends, unless runtime.is_short(xs)
    try: ... except: ...    runtime.handle(site, body, clauses, otherwise or None)
    try: ... finally: ...   runtime.finalize(site, body, final)
    with m as x: ...        runtime.within(site, m, body)
    raise e from c          raise runtime.raisable(e, c)

Where only the truth of `and`, `or` or a conditional matters, its operands pass `runtime.truth`.
"""

import ast
import dis
import warnings
import weakref
from types import CodeType
from typing import Any

from tenfold.frontend.capture.syntax.building import SyntaxBuilder, as_definition
from tenfold.frontend.capture.syntax.sources import class_name, compile_like, find_definition
from tenfold.frontend.capture.syntax.statements import rewrite_function

_CONTROL_FLOW = frozenset(
    [*dis.hasjrel, *dis.hasjabs, dis.opmap["UNARY_NOT"], dis.opmap["RAISE_VARARGS"]]
)

# By id, since code objects from different files can compare equal. None stands for the code
# itself, which must not be kept alive.
_CAPTURED: dict[tuple[int, int], CodeType | None] = {}


def captured(code: CodeType, scope: dict[str, Any], runtime: object) -> CodeType:
    """Code that fits the same closure; `code` itself if it needs no rewrite or has no source."""
    key = id(code), id(runtime)
    if key not in _CAPTURED:
        _CAPTURED[key] = _capture(code, scope, runtime) if _needs_rewriting(code) else None
        weakref.finalize(code, _CAPTURED.pop, key, None)
    return _CAPTURED[key] or code


def _needs_rewriting(code: CodeType) -> bool:
    """Whether it has control flow, or an empty list, which Python may have to keep."""
    steps = zip(code.co_code[::2], code.co_code[1::2], strict=True)
    return (
        bool(code.co_exceptiontable)
        or not _CONTROL_FLOW.isdisjoint(code.co_code[::2])
        or (dis.opmap["BUILD_LIST"], 0) in steps
        or any(_needs_rewriting(inner) for inner in code.co_consts if type(inner) is CodeType)
    )


def _capture(code: CodeType, scope: dict[str, Any], runtime: object) -> CodeType | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has said all that when it first compiled
            definition = find_definition(code, scope)
            return _rewrite(definition, code, runtime) if definition else None
    except (RecursionError, SyntaxError):
        return None  # nested too deeply for Python, once rewritten


def _rewrite(
    definition: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, code: CodeType, runtime: object
) -> CodeType | None:
    builder = SyntaxBuilder(runtime)
    function = as_definition(definition) if isinstance(definition, ast.Lambda) else definition
    rewrite_function(function, builder, class_name(code), code.co_freevars)
    if not builder.calls_runtime:
        return None
    rewritten = builder.link(compile_like(code, function), code.co_name, code.co_qualname)
    assert rewritten.co_freevars == code.co_freevars
    return rewritten.replace(co_flags=code.co_flags)
