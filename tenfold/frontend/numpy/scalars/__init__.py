"""Python's own numbers at run time: its operators, built-in functions and `math`.

aggregates.py            `min`, `max`, `sum`, `any`, `all` and `in`
mathematics.py           `math` and `cmath`
conversions.py           `int()`, `float()`, `round()` and their like
arithmetic.py            operators and comparisons: picks the formula for the operands' types
integers.py  floats.py   those formulas
errors.py                whether the program checks for an error, or a guard rules it out
"""
