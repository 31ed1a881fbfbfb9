"""Runs the user's Python on traced values, and captures all that it does. Start at `fixpoint.py`.

fixpoint.py  attempt.py   trace a call again and again, until an attempt changes nothing
transforms.py             `grad`, while its function is traced
hooks/                    what rewritten bytecode calls: calls, loads, stores and operators
results.py                a finished trace, and its entry; `rebuilding.py` makes real values
host/                     what Python is to do while the program runs
control_flow/             loops and branches; `exceptions.py` finds the traced values in an error
inputs/                   values from outside, and their guards
watchdog.py               refuses user code that would run past the hooks
specialization.py         which outside numbers are constants, and which are run-time values
syntax/                   rewrites a function's syntax tree and its bytecode
"""
