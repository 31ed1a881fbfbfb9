"""Rewrites a function so that it can be traced. Nothing here knows of arrays.

rewriting.py    control flow becomes calls on a runtime, as in AutoGraph; start here
statements.py  expressions.py  reductions.py     do that for each kind of syntax
liveness.py  scopes.py                           the analyses that they need
generators.py   gives a `contextmanager` a form that calls the body of its `with`
exception_tables.py   the handlers that are left to Python, read from the bytecode
sites.py        what the runtime is told about each loop and branch
building.py     makes syntax nodes
sources.py      finds a function's syntax tree, and checks it against the bytecode
opcodes.py      afterwards, sends the bytecode's calls, loads and stores through hooks
"""
