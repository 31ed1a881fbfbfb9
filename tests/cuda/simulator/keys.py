"""The meaning of `tenfold.key`."""

import numpy as np

from simulator.threads import meaning
from simulator.values import derived
from tenfold.dialect.tensor.keys import KeyOp


@meaning(KeyOp)
def _key(threads, op, value):
    data = value.data
    if data.dtype.kind == "f":
        size = np.abs(data).view(np.uint32).astype(np.int64)
        rank = np.where(np.isnan(data), 2**31 - 1, np.where(data < 0, -1 - size, size)) + 2**31
    else:
        rank = data.astype(np.int64) - np.iinfo(data.dtype).min
    return derived(rank.astype(np.uint64) << np.uint64(32), value)
