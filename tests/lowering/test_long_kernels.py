"""Long chains of operations are cut into several kernels, which keeps compile time linear."""

import numpy as np
from comparing import assert_same, sample

import tenfold
from tenfold.lowering.fusion.merge_kernels import MAX_LENGTH


def test_a_long_chain_is_cut():
    def chain(x, factors):
        for factor in factors:  # digits, since a loop over many numbers is compiled
            x = x * int(factor) + 1
        return x

    compiled, x = tenfold.compile(chain), sample(100, np.int32)
    assert compiled.lower(x, "3" * 50).kernel_count == 1
    assert compiled.lower(x, "3" * MAX_LENGTH).kernel_count > 1
    assert_same(compiled(x, "3" * MAX_LENGTH), chain(x, "3" * MAX_LENGTH))
