"""The garbage collector runs anybody's code, which must not land in the middle of a trace."""

import gc

import numpy as np

from tenfold.frontend.capture.fixpoint import trace_call
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.interface import PythonCall


def test_an_attempt_holds_it_off_without_the_help_of_compile():
    phases, thresholds = [], gc.get_threshold()
    gc.callbacks.append(lambda phase, _: phases.append(phase))
    gc.set_threshold(10)
    try:
        traced, _ = trace_call(
            PythonCall(lambda x: x + 1, (np.ones(3),), {}), SpecializationPolicy()
        )
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert traced.error is None and phases and gc.isenabled()
