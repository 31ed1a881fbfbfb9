"""Mutated IR is run or refused: it never gives a traceback, a crash or a hang.

TENFOLD_FUZZ_EXAMPLES=5000 makes this a long run, with a new seed.
"""

import os
from collections import Counter

import pytest
from fuzz_ir.mutations import mutated
from fuzz_ir.outcomes import attempt, outcome_of
from fuzz_ir.seeds import seed
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st
from saved_programs import library, text_of

EXAMPLES = os.environ.get("TENFOLD_FUZZ_EXAMPLES")


@pytest.fixture(scope="module", autouse=True)
def _compiler_is_loaded():
    """Once here, and not in each child process."""
    assert attempt(text_of(library), seconds_to_run=0) == "ran"


def test_mutated_ir():
    outcomes = Counter()

    @settings(
        max_examples=int(EXAMPLES or 60),
        derandomize=EXAMPLES is None,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # an example is already no more than three edits
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def run(random):
        text = mutated(random, seed(random))
        note(text)
        outcomes[outcome_of(text)] += 1

    run()
    # About one mutant in six reaches machine code. Most of the others stop at the parser.
    assert outcomes["ran"] + outcomes["raised"] >= outcomes.total() // 20, outcomes
