"""Integers that sort as values do, so that one `maximum` finds a value and its index."""

import numpy as np
from xdsl.irdl import irdl_op_definition
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.tensor.values import CastOp
from tenfold.dialect.types import dtype_of

KEY = np.dtype(np.uint64)
# The types that have keys.
KEYED = tuple(map(np.dtype, (np.float32, np.int32, np.uint32)))


@irdl_op_definition
class KeyOp(CastOp):
    """A sort key: a 64-bit integer whose high word grows with a 32-bit number.

        %k = tenfold.key %a : f32 -> ui64

    The two zeros have one key, and all NaNs have the highest. The low word is 0, and is meant for
    the complement of an index. A reduction may take it that those indices start at 0 and grow along
    each loop.
    """

    name = "tenfold.key"

    def verify_(self) -> None:
        super().verify_()
        if dtype_of(self.input.type) not in KEYED or dtype_of(self.result.type) != KEY:
            raise VerifyException(f"a key is a {KEY}, made of a number of 32 bits")
