"""The ufuncs.

ufuncs.py     NumPy's rules for calling one: promotion, broadcasting, `out` and `where`
formulas.py   each one that is not a primitive, composed from those that are
"""
