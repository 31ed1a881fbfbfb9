"""The runtime: it loads and runs compiled programs, and imports no part of the compiler.

loader.py        saves and loads a `Program`, and makes it callable
arrays/          a Tensor's memory, and its exchange with other libraries
cpu/  cuda/      each device's entry, memory and threads or streams
library_calls.py calls to NumPy and SciPy by name; `callbacks.py` checks what a callback gives
results.py       the results whose layout is only known after a call
callers.py       narrows a `Signature` to one kind of caller
program.py       the records: `Program`, `Signature`, `Code`, `HostCall` (with call_arguments.py)
guards.py        the conditions under which a program serves a call
disk_cache.py    code that processes share
devices.py  dtypes.py  addresses.py  mappings.py  errstate.py    names, memory and NumPy's state
"""
