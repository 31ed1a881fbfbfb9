"""Random programs give NumPy's answers, stay inside their memory, and have valid IR throughout.

`make test` runs the same few each time. `make fuzz` sets TENFOLD_FUZZ_EXAMPLES, and runs new ones.
"""

import os
from contextlib import nullcontext

import pytest
from fuzz.checking import check_program, guarded_cpu, round_trips
from fuzz.programs import programs
from hypothesis import HealthCheck, given, reject, settings

import tenfold

IS_LONG = "TENFOLD_FUZZ_EXAMPLES" in os.environ
EXAMPLES = int(os.environ.get("TENFOLD_FUZZ_EXAMPLES", "40"))
BATCH = min(EXAMPLES, 500)


@pytest.mark.parametrize("batch", range(-(-EXAMPLES // BATCH)))
def test_random_programs(batch, tmp_path):
    outcomes = []

    @settings(
        max_examples=BATCH,
        derandomize=not IS_LONG,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def run(program):
        (tmp_path / "program.txt").write_text(repr(program))  # in case the process dies
        try:
            with round_trips() if IS_LONG or len(outcomes) % 4 == 0 else nullcontext():
                check_program(program, heap)
        except tenfold.TraceError as refusal:
            outcomes.append(refusal)
            reject()
        outcomes.append(None)

    with guarded_cpu() as heap:
        run()
    refusals = [str(outcome) for outcome in outcomes if outcome]
    assert len(refusals) <= len(outcomes) // 10, refusals
