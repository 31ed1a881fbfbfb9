"""Whole NumPy programs as people write them, with no thought of any compiler."""

from . import (
    dynamic_programming,
    dynamics,
    fluids,
    graphs,
    linear_algebra,
    networks,
    signals,
    statistics,
    stencils,
)
from .catalogue import Program

FIELDS = (
    linear_algebra,
    stencils,
    fluids,
    dynamics,
    dynamic_programming,
    graphs,
    signals,
    statistics,
    networks,
)
PROGRAMS = {
    found.function.__name__: found
    for field in FIELDS
    for found in vars(field).values()
    if isinstance(found, Program)
}
