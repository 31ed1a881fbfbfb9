"""The general mapping of a program to launches, which takes what no special pass has taken.

scalar_code.py       scalar code that touches memory; `placement.py` says what the host runs
stage_transposes.py  transposed operands go through shared memory
schedule.py          which loops become vectors, and how threads lie over memory
map_threads.py       each parallel nest becomes a launch
groups.py            how a thread group shares a reduction or a scan
hoist_loads.py       loads start before slow arithmetic
outline_kernels.py   what the host computes, and what each launch takes as parameters
launches.py          what all the GPU's passes share: limits, and making launches
"""
