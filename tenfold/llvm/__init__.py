"""A small interface to LLVM, which knows nothing of tenfold's IR.

machine.py      a target, and the calls that optimise and assemble a module for it
operations.py   addressing, selection and intrinsics
builder.py      values, functions and modules, written as text
types.py        scalar and vector types
"""
