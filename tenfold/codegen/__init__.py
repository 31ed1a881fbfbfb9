"""Code generation: the target stage in; LLVM IR, and the records that the runtime needs, out.

cpu/  cuda/      what each device adds to the emitter
emitter.py       the ops that mean the same on both devices, loops and branches among them
elementwise.py   the primitives, by way of integers.py, conversions.py and math/
memory.py        loads and stores through strided views
side_tables.py   the failures and host calls that code refers to by number
signature.py     the calling convention, read from a wrapper function
"""
