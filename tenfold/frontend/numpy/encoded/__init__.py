"""The common operations on encoded arrays (`tracer/encoded.py`). All others are host calls.

calls.py     chooses what a call does, and has what records and times share
records.py   fields, indexing, assignment and copies
times.py     `datetime64` and `timedelta64`: units, arithmetic and the rules for NaT
"""
