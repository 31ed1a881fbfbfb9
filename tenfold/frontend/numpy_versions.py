"""Where NumPy's releases differ. A compiled function follows the one that is installed."""

import numpy as np

_VERSION = np.lib.NumpyVersion(np.__version__)

ACCUMULATE_BROADCASTS_TO_OUT = _VERSION < "2.5.4"
INTERP_ALWAYS_NEEDS_SAMPLES = _VERSION < "2.5.0"
RECIPROCAL_OF_COMPLEX_ZERO_IS_NAN = _VERSION < "2.6.0"
# For the indices of `put` and `choose`. The stricter rule refuses uint64.
INDEX_CASTING = "safe" if _VERSION < "2.6.0" else "same_kind"
