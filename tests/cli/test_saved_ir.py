"""Tensor-stage IR of format 1 opens and runs, for good, and cannot reach outside its arrays."""

import numpy as np
import pytest
from comparing import assert_same
from saved_programs import FOLDER, PROGRAMS, inputs_of, text_of

from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module
from tenfold.dialect.stages import TENSOR_STAGE_OPS


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_a_saved_file_gives_numpys_answers(function, device):
    got = run_module(parse_module(text_of(function)), inputs_of(function), device)
    want = function(*(array for _, array in inputs_of(function)))
    assert_same(got, [np.asarray(array) for array in want], ulps=4)


def test_the_saved_files_have_every_op():
    """Those with host calls open, but only their own Python can run them."""
    modules = [parse_module(file.read_text(encoding="utf-8")) for file in FOLDER.rglob("*.mlir")]
    seen = {type(op) for module in modules for op in module.walk()}
    assert len(list(FOLDER.glob("*.mlir"))) == len(PROGRAMS)
    assert [op.name for op in TENSOR_STAGE_OPS - seen] == [], "save a new program that has these"


PROGRAM = """
func.func @f(%x: memref<8xi64>, %k: i64) -> memref<8xi64> {{
  %n = tenfold.size [%k]
  %m = tenfold.size [-1 * %k + 8]
  %zero = tenfold.constant 0 : i64
  %one = tenfold.constant 1 : i64
  %whole = tenfold.view %x : memref<8xi64> -> memref<?xi64>
  %front = tenfold.view %x (%n) : memref<8xi64> -> {SOME}
  %a = tenfold.iota 0 (%n) : tensor<?xi64>
  %b = tenfold.iota 0 (%m) : tensor<?xi64>
  {}
  return %x : memref<8xi64>
}}
"""
SOME = "memref<?xi64, strided<[1]>>"
# For each way to go wrong: ops, a value of %k that is just safe, and one that is not.
EDGES = {
    "read": (f"%c = tenfold.read %front : {SOME}", 4, 9),
    "negative extent": (f"tenfold.write %a, %front : {SOME}", 0, -1),
    "write": (f"tenfold.write %b, %front : {SOME}", 4, 5),
    "elementwise": ("%c = tenfold.add %a, %b : tensor<?xi64>", 4, 3),
    "broadcast": ("%c = tenfold.broadcast %a (%m) : tensor<?xi64> -> tensor<2x?xi64>", 4, 3),
    "reindex": ("%c = tenfold.reindex %a [2 * d0] : tensor<?xi64> -> tensor<3xi64>", 5, 4),
    "load": ("%c = tenfold.load %x[%n] : memref<8xi64>", 7, 8),
    "store": ("tenfold.store %k, %x[%n + -1] : memref<8xi64>", 1, 0),
    "address that wraps": (
        """%far = tenfold.size [4611686018427387904 * %k]
        %v = tenfold.view %x (%far) : memref<8xi64> -> memref<5xi64, strided<[?]>>
        %c = tenfold.read %v : memref<5xi64, strided<[?]>>""",
        *(0, 1),
    ),
    "size that wraps": (
        """%big = tenfold.size [4294967296 * %k]
        %c = tenfold.iota 0 (%big, %big) : tensor<?x?xi64>""",
        *(0, 1),
    ),
    "gather from nothing": (f"%c = tenfold.gather %front[%b] : {SOME} -> tensor<?xi64>", 1, 0),
    "scatter": ("tenfold.scatter %a, %x[%b] : memref<8xi64> -> tensor<?xi64>", 4, 5),
    "matmul": (
        """%c = tenfold.iota 0 (%n) : tensor<2x?xi64>
        %d = tenfold.iota 0 (%m) : tensor<?x2xi64>
        %e = tenfold.matmul %c, %d : tensor<2x?xi64>, tensor<?x2xi64> -> tensor<2x2xi64>""",
        *(4, 5),
    ),
    "allocation": (
        """%t = tenfold.alloc(%n) : memref<?xi64>
        tenfold.store %k, %t[2] : memref<?xi64>""",
        *(3, 2),
    ),
    "carried buffer": (
        """%last = scf.for %i = %zero to %k step %one iter_args(%h = %whole) -> (memref<?xi64>) : i64 {
          tenfold.store %k, %h[7] : memref<?xi64>
          %small = tenfold.alloc(%n) : memref<?xi64>
          scf.yield %small : memref<?xi64>
        }""",  # noqa: E501
        *(1, 2),
    ),
    "library": (
        """%t = tenfold.alloc : memref<4xi64>
        tenfold.library "numpy.sort" "in0" ins(%x[0][%n][1] : memref<8xi64>)
            outs(%t[0][%n][1] : memref<4xi64>)""",
        *(4, 5),
    ),
}


@pytest.mark.parametrize(("ops", "safe", "unsafe"), EDGES.values(), ids=EDGES)
def test_run_time_sizes_are_checked(ops, safe, unsafe):
    def run(k):
        text = PROGRAM.format(ops, SOME=SOME)
        if unsafe not in range(9):  # so that it is not %b's extent which fails
            text = text.replace("[-1 * %k + 8]", "[%k * %k]")
        return run_module(parse_module(text), [("x", np.arange(8)), ("k", np.array(k))])

    assert run(safe)[0].shape == (8,)
    with pytest.raises(IndexError, match="do not fit"):
        run(unsafe)
