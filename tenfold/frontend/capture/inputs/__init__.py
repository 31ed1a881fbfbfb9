"""What a function reads from outside: its arguments, globals, attributes, items and imports.

queries.py         calls that the guards repeat, such as those of a memoised function
input_capture.py   turns an outside value into what the function sees, and guards it
ambient.py         state that Python and NumPy consult by themselves
proxies.py         read-only containers, and values that cannot be used at all
kinds.py           sorts objects by how they can be guarded
"""
