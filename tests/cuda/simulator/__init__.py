"""Runs the target stage of a GPU in NumPy, and finds the faults that a GPU would let pass.

All threads of a launch run in lockstep, as the last axis of every array. A `Fault` is raised for
an access out of bounds, a barrier or exchange that part of a block misses, and two stores that
race. A load that races, or that reads what was never written, gives poison instead: kernels may
throw such a value away, so it is a fault only when it reaches the host, a check or a branch.

To add an op, write a function under `@meaning(TheOp)`, and import its file here.
"""

from simulator import arithmetic, atomics, effects, fragments, keys, persistent, scans
from simulator.backend import DEVICE, SimulatorBackend, install
from simulator.values import Fault

__all__ = [
    "DEVICE",
    "Fault",
    "SimulatorBackend",
    "arithmetic",
    "atomics",
    "effects",
    "fragments",
    "install",
    "keys",
    "persistent",
    "scans",
]
