"""The hooks: what rewritten bytecode calls in place of a call, a load, a store or an operator.

calls.py              calls; builds the hooks of an attempt, and hooks each function that it reaches
stdlib.py             calls into NumPy and Python's library: which are pure, replaced or host calls
catalogue.py          what is known of each of those
reports.py            `print`, logging, warnings and clocks
progress.py           a `tqdm` bar around a loop
builtin_functions.py  `int`, `min`, `math.sqrt` and their like, on run-time scalars
sequences.py          operators, methods and built-in functions on lists and tuples; `tolist`
introspection.py      `copy`, `dataclasses` and class patterns
predicates.py         `isinstance`, `issubclass` and `is`
special_methods.py    operators and formats, which call a user's methods from C
loads.py  stores.py   globals, cells and attributes; `tensors.py` adds a Tensor's members
"""
