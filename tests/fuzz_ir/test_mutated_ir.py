"""Mutated IR is run or refused: it never gives a traceback, a crash or a hang.

TENFOLD_FUZZ_EXAMPLES=5000 makes this a long run, with a new seed.
"""

import os

import pytest
from fuzz_ir.mutations import mutated
from fuzz_ir.outcomes import attempt, outcome_of
from fuzz_ir.seeds import seed
from hypothesis import HealthCheck, Phase, event, given, note, settings
from hypothesis import strategies as st
from saved_programs import library, text_of

EXAMPLES = os.environ.get("TENFOLD_FUZZ_EXAMPLES")


@pytest.fixture(scope="module", autouse=True)
def _compiler_is_loaded():
    """Once here, and not in each child process."""
    assert attempt(text_of(library), seconds_to_run=0) == "ran"


@settings(
    max_examples=int(EXAMPLES or 30),
    derandomize=EXAMPLES is None,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # an example is already no more than three edits
    suppress_health_check=list(HealthCheck),
)
@given(st.randoms(use_true_random=True))
def test_mutated_ir(random):
    text = mutated(random, seed(random))
    note(text)
    event(outcome_of(text))
