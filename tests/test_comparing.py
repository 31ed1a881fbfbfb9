"""The helpers must not pass a test that tests nothing."""

import numpy as np
import pytest
from comparing import check_copies


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x.summ(axis=7), AttributeError),
        (lambda x: x + undefined, NameError),  # noqa: F821
        (lambda x: np.sum(x, axes=0), TypeError),
        (lambda x, y: x + y, TypeError),
    ],
)
def test_a_slip_fails_unless_the_test_names_it(function, error):
    with pytest.raises(error):
        check_copies(function, np.ones(3))
    check_copies(function, np.ones(3), raises=error)


def test_a_named_error_must_be_raised():
    with pytest.raises(AssertionError):
        check_copies(lambda x: x + 1, np.ones(3), raises=ValueError)
    with pytest.raises(IndexError):
        check_copies(lambda x: x[3], np.ones(3), raises=ValueError)
