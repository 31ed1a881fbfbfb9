"""Emits tensor-stage IR. Nothing here knows of the values that a Python function sees.

storage.py  split_storage.py   the memory behind arrays, kept as pure values while it can be
structure.py                   the ops that are not elementwise: iota, matmul, reindex, `scf.if`
complex/                       each primitive on complex numbers, in terms of real ones
shapes.py                      arithmetic on run-time extents, with their bounds and checks
terms.py                       SSA values with operators, which broadcast
bounds.py                      what is sure of a run-time extent, with no op emitted
"""
