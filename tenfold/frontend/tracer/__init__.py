"""The tracer: the values that a function computes with, and the trace that records their ops.

unions.py  tags.py  scalar_kinds.py     values whose type depends on the path taken
objects.py                              Python objects that only the running program has
encoded.py                              records and times, as arrays of plain numbers
inputs.py  constants.py  reductions.py  arrays from outside, known ones, and reduced ones
arrays.py  values.py  placeholders.py   what a function sees: arrays, numbers and text
ir/                                     tensor-stage values with operators, and their memory
trace.py                                one run of a function: its IR, inputs and guards
plan.py                                 what one attempt at tracing leaves for the next
shape_env.py                            what is known of run-time integers
context.py  locations.py                the running trace, and the user's line; load no compiler
"""
