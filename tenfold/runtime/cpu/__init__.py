"""The CPU's runtime. Its native part is generated as LLVM IR, so installing needs no C compiler.

native.py       builds and loads that part, and links bodies against it
entry.py        the function that Python calls, which interprets a `Signature`
scalar_math.py  the kernels' math functions, for the host side of a GPU's program
host_calls.py   calls back into Python, and polling for Ctrl-C
probes.py       the clocks and the sampling thread of a profile
draws.py        native random draws, and their locking; samplers.py has each distribution
generators.py   the state of NumPy's and Python's generators; twister.py is their MT19937
python_api.py   all that tenfold knows of the C interfaces of CPython and NumPy
threads.py      the thread pool; cores.py says how large it is
buffers.py      the buffer pool
machine.py      the CPU's features, and the linker
"""
