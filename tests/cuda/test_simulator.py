"""The simulator must find the faults that it is there for. Each test breaks a sound program."""

import numpy as np
import pytest
from comparing import assert_values, sample
from simulator import DEVICE, Fault, install

import tenfold
from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module

VIEW = "memref<?xi64, strided<[1]>>"
# Two blocks of 32 threads, which each fill a tile and write it out backwards.
REVERSE = f"""
func.func @reverse(%x: memref<64xi64>) -> memref<64xi64> {{
  %flat = tenfold.view %x : memref<64xi64> -> memref<?xi64>
  %n = arith.constant 64 : index
  %y = func.call @body(%flat, %n) : (memref<?xi64>, index) -> memref<?xi64>
  %result = tenfold.view %y : memref<?xi64> -> memref<64xi64>
  func.return %result : memref<64xi64>
}}
func.func private @body(%x: memref<?xi64>, %n: index) -> memref<?xi64> {{
  %c2 = arith.constant 2 : index
  %c31 = arith.constant 31 : index
  %c32 = arith.constant 32 : index
  %y = memref.alloc(%n) : memref<?xi64>
  %in = memref.reinterpret_cast %x to offset: [0], sizes: [%n], strides: [1]
      : memref<?xi64> to {VIEW}
  %out = memref.reinterpret_cast %y to offset: [0], sizes: [%n], strides: [1]
      : memref<?xi64> to {VIEW}
  tenfold.gpu.launch (%block, %thread) in (%c2, 32) {{
    %shared = tenfold.gpu.shared : memref<32xi64>
    %tile = memref.reinterpret_cast %shared to offset: [0], sizes: [%c32], strides: [1]
        : memref<32xi64> to {VIEW}
    %start = arith.muli %block, %c32 : index
    %i = arith.addi %start, %thread : index
    %mirror = arith.subi %c31, %thread : index
    %is_not_last = arith.cmpi slt, %thread, %c31 : index
    %a = memref.load %in[%i] : {VIEW}
    memref.store %a, %tile[%thread] : {VIEW}
    tenfold.gpu.barrier
    %b = memref.load %tile[%mirror] : {VIEW}
    memref.store %b, %out[%i] : {VIEW}
  }}
  func.return %y : memref<?xi64>
}}
"""
BARRIER = "tenfold.gpu.barrier"
FILL = f"memref.store %a, %tile[%thread] : {VIEW}"
WRITE_OUT = f"memref.store %b, %out[%i] : {VIEW}"


@pytest.fixture(autouse=True)
def simulator(monkeypatch):
    install(monkeypatch)


def run(text, x):
    (result,) = run_module(parse_module(text), [("x", x)], DEVICE)
    return result


def edited(text, old, new):
    assert old in text
    return text.replace(old, new)


def partly(op):
    return f"scf.if %is_not_last {{ {op} }}"


def assert_reverses(text):
    assert_values(run(text, np.arange(64)), np.arange(64).reshape(2, 32)[:, ::-1].ravel())


def test_a_sound_program_passes():
    assert_reverses(REVERSE)


FAULTS = {
    "no barrier": (BARRIER, "", "a result depends on a load from %tile that races"),
    "a store that overtakes a load": (WRITE_OUT, WRITE_OUT + FILL, "%tile that races"),
    "a load of another block's store": (
        WRITE_OUT,
        f"""{WRITE_OUT} {BARRIER}
        %c = memref.load %out[%thread] : {VIEW}
        {BARRIER}
        memref.store %c, %out[%i] : {VIEW}""",
        "%out that races",
    ),
    "two threads' stores": ("%tile[%thread]", "%tile[%block]", "races .* to store to %tile"),
    "two blocks' stores": ("%out[%i]", "%out[%thread]", "races .* to store to %out"),
    "a divergent barrier": (BARRIER, partly(BARRIER), "only 31 of 32 threads reach .*barrier"),
    "a divergent exchange": (
        FILL,
        FILL + partly("%c = tenfold.gpu.exchange %a xor %c2 : i64"),
        "only 31 of 32 threads reach .*exchange",
    ),
    "a load past a view": ("subi %c31,", "subi %c32,", "index 32 is out of bounds for axis 0"),
    "a store past a buffer": ("alloc(%n)", "alloc(%c32)", "32 is out of bounds for the buffer"),
    "a gap in the tile": (FILL, partly(FILL), "a result depends .* %tile that was never written"),
    "a check of garbage": (
        FILL,
        f"""%c = memref.load %out[%i] : {VIEW}
        %ok = tenfold.equal %c, %c : i64
        tenfold.check %ok else ValueError "bad" : i1""",
        "a check depends on a load from %out that was never written",
    ),
}


@pytest.mark.parametrize(("old", "new", "message"), FAULTS.values(), ids=FAULTS)
def test_finds(old, new, message):
    with pytest.raises(Fault, match=message):
        run(edited(REVERSE, old, new), np.arange(64))


def test_a_racing_load_may_be_thrown_away():
    assert_reverses(edited(REVERSE, FILL, f"%c = memref.load %out[%mirror] : {VIEW} {FILL}"))


def test_a_generated_transpose_needs_its_barrier():
    x = sample((40, 40))
    text = tenfold.compile(lambda x: x + x.T).lower(x, target="cuda").ir("target")
    assert_values(run(text, x), x + x.T)
    with pytest.raises(Fault, match="races with a store"):
        run(edited(text, BARRIER, ""), x)
