"""Gives the generator of a `contextmanager` a second form, which calls the body of its `with`.

That inverts control. The handlers around the `yield` then stay on the stack, and are rewritten like
any others:

    def timed(name):                def timed(name):
        try:                            def inlined(name, body):
            yield clock()                   try: runtime.resume(body, clock())
        finally:                            finally: report(name)
            report(name)                if runtime.is_inlining(): yield inlined, name
                                        ...as before...
"""

import ast
import copy

from tenfold.frontend.capture.syntax.building import SyntaxBuilder, at, define, load
from tenfold.frontend.capture.syntax.liveness import blocks, statements_in
from tenfold.frontend.capture.syntax.scopes import Function, names_in, parameters
from tenfold.frontend.capture.syntax.sites import INLINED


def with_inlined_form(function: Function, builder: SyntaxBuilder) -> list[ast.stmt]:
    """The function's body, with that form if it has a handler around a `yield`, and no loop."""
    pausing = {type(s) for s in statements_in(function.body) if blocks(s) and names_in(s).yields}
    if pausing.isdisjoint((ast.Try, ast.With)) or not pausing <= {ast.Try, ast.With, ast.If}:
        return function.body
    body, callback = copy.deepcopy(function.body), builder.fresh("body")
    for statement in statements_in(body):
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Yield):
            value = statement.value.value or ast.Constant(None)
            statement.value = at(builder.call("resume", load(callback), value), statement)
    if names_in(*body).pauses or isinstance(function, ast.AsyncFunctionDef):
        return function.body
    names = [parameter.arg for parameter in parameters(function.args)]
    given = ast.Yield(ast.Tuple([load(name) for name in (INLINED, *names)], ast.Load()))
    offer = ast.If(builder.call("is_inlining"), [ast.Expr(given)], [])
    added = [at(part, function) for part in (define(INLINED, [*names, callback], body), offer)]
    start = int(ast.get_docstring(function, clean=False) is not None)
    return [*function.body[:start], *added, *function.body[start:]]
