"""The sizes past which tenfold refuses a function or a file: see docs/reference/errors.md."""

# Of a function that is traced

MAX_OPERATIONS = 50_000
"""Beyond this, compiling would take many minutes."""
MAX_STEPS = 500_000
"""Uses of an array and unrolled iterations. They take time, even if they leave no operation."""
MAX_INPUTS = 20_000
MAX_FLOW_DEPTH = 40
"""Each level of loops and branches takes about twenty of Python's 1,000 frames."""

# Of IR that is read from text

MAX_IR_OPERATIONS = 1_000_000
MAX_IR_DEPTH = 80
"""Open brackets of any kind. xDSL's parser takes up to ten of Python's frames for each."""
MAX_IR_RANK = 128
"""Well above NumPy's 64, because complex numbers and windows add axes."""
MAX_INTEGER_BITS = 1 << 16
MAX_EXPANSION = 1 << 24
"""The characters that an alias may stand for, and the elements that one number may fill."""

# Of IR that is run

MAX_RANK = 64
"""NumPy's own, for the arguments and the results."""
MAX_ELEMENTS = 1 << 52
"""Up to here a float64 counts exactly, and no size in bytes overflows."""


EXTENT_BOUND = 1 << 48
"""What a traced program checks its run-time extents against, and may then assume of them.

No memory holds more. Sums and small multiples of such extents stay within `MAX_ELEMENTS`.
"""
