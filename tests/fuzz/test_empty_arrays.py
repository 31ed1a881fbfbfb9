"""No element of an empty array is read, however its empty axis ends up among the loops."""

import re

import pytest
from fuzz.arguments import Array
from fuzz.checking import check_program, guarded_cpu
from fuzz.programs import Program

from tenfold.llvm.builder import Module

EMPTIES = ["a", "a[: (b[:, 0] > 99).sum()]", "b[b[:, 0] > 99]"]
TRANSPOSES = [
    "(x - x[:, ::-1]).T",
    "(x * 2)[:, ::-1].T * b[0][:, None]",
    "np.take_along_axis(x.T, np.broadcast_to(np.zeros((1500, 1), int), (1500, len(x))), 1)",
]


@pytest.fixture(autouse=True)
def loads_stay_where_they_are(monkeypatch):
    """LLVM would hide most stray loads, by sinking them back into the loop that never runs."""
    text_of = Module.__str__

    def with_volatile_loads(module):
        return re.sub(r"= load (?!atomic|volatile)", "= load volatile ", text_of(module))

    monkeypatch.setattr(Module, "__str__", with_volatile_loads)


@pytest.mark.parametrize("transpose", TRANSPOSES)
@pytest.mark.parametrize("empty", EMPTIES)
def test_loops_over_an_empty_axis_read_nothing(empty, transpose):
    source = (
        f"def f(a, b):\n    x = {empty}\n    y = {transpose}\n"
        "    return [np.cumsum(y, 1), y.sum(1), y + 1]\n"
    )
    arguments = {"a": Array((0, 1500), "int32"), "b": Array((6, 1500), "int32")}
    with guarded_cpu() as heap:
        check_program(Program(source, arguments), heap)
