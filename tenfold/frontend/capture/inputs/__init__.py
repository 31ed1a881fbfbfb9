"""What a function reads from outside: its arguments, globals, attributes, items and imports.

queries.py         calls that the guards repeat, such as those of a memoised function
input_capture.py   turns an outside value into what the function sees, and guards it
ambient.py         state that Python and NumPy consult by themselves
proxies.py         stand-ins for containers, with `mappings.py`; values that cannot be used at all
places.py          the stores into all that, which the trace keeps to itself
keeping.py         containers and objects whose changes it cannot follow, and so leaves to Python
kinds.py           sorts objects by how they can be guarded
"""
