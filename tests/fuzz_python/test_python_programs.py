"""Random Python programs give plain Python's results, errors and writes, or are refused.

`make test` runs the same few each time. `make fuzz` sets TENFOLD_FUZZ_EXAMPLES, and runs new ones.
"""

import os
import time

import pytest
from fuzz_python.checking import check_program
from fuzz_python.writer import program

import tenfold

IS_LONG = "TENFOLD_FUZZ_EXAMPLES" in os.environ
EXAMPLES = int(os.environ.get("TENFOLD_FUZZ_EXAMPLES", "80"))
BATCH = 500 if IS_LONG else 40


@pytest.mark.parametrize("start", range(0, EXAMPLES, BATCH))
def test_random_programs(start):
    first = time.time_ns() if IS_LONG else start
    seeds, refusals = range(first, first + min(BATCH, EXAMPLES - start)), []
    for seed in seeds:
        try:
            check_program(program(seed), seed)
        except tenfold.TraceError as refusal:
            refusals.append(str(refusal))
    assert len(refusals) <= len(seeds) // 3, refusals
