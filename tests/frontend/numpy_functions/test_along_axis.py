"""`np.apply_along_axis` is a compiled loop, which SciPy's statistics need for their NaN policy."""

import numpy as np
import pytest
from comparing import check, normal, sample


def test_a_function_of_each_line():
    def function(x):
        tables = np.apply_along_axis(lambda line, k: np.outer(line[:2], line) * k, 0, x, 2)
        return tables, np.apply_along_axis(np.argmax, -1, x)

    check(function, sample((3, 4, 5)))


@pytest.mark.filterwarnings("error")
def test_statistics_with_a_nan_policy():
    stats = pytest.importorskip("scipy.stats")

    def function(x):
        return stats.skew(x), stats.zscore(x)

    x = normal(20)
    compiled = check(function, x, ulps=10_000)
    x[3] = np.nan
    assert np.isnan(compiled(x)[0])
