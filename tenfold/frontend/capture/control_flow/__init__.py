"""Loops and branches, captured into `scf`.

`rewriting.py` turns a function's control flow into calls on `runtime.py`, with each body as a
closure. The runtime runs a body once, on stand-ins, inside a region. Where an assumption fails,
it notes that in the `plan.py`, and the function is traced again.
"""
