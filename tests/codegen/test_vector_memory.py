"""The CPU's ways of moving vectors: turned squares, partial vectors and streamed stores."""

import dataclasses

import numpy as np
import pytest
from comparing import assert_same, sample

import tenfold
from tenfold.codegen.signature import signature_of
from tenfold.dialect.module import entry_of, parse_module
from tenfold.jit.compiler import CodeCache
from tenfold.jit.cpu import CpuBackend
from tenfold.lowering.cpu.nontemporal import MarkNontemporalPass
from tenfold.lowering.pipelines import cpu_pipeline
from tenfold.runtime.cpu.machine import host


def eagerly_streaming(function, vector_bits):
    """Runs a function that writes its last argument, with every store streamed that can be."""
    backend, pipeline = CpuBackend(host()), cpu_pipeline(vector_bits)
    target = [
        MarkNontemporalPass(0) if type(p) is MarkNontemporalPass else p for p in pipeline.target
    ]
    backend.pipeline = dataclasses.replace(pipeline, target=target)
    cache = CodeCache(backend, verify=True)

    def run(*arguments):
        module = parse_module(tenfold.compile(function).lower(*arguments).ir())
        cache.code_for(module).bind(signature_of(entry_of(module))).call(*arguments)

    return run


def assert_writes_just_its_window(run, function, shape, dtype, *inputs):
    got, want = np.ones((2, shape[0] + 2, shape[1] + 9), dtype)
    run(*inputs, got[1:-1, 4:-5])
    function(*inputs, want[1:-1, 4:-5])
    assert_same(got, want)


@pytest.mark.parametrize(
    ("dtype", "vector_bits"), [("u1", 256), ("i2", 128), ("f4", 512), ("f8", 256)]
)
def test_transposed_operands(dtype, vector_bits):
    def function(a, b, c, out):
        out[...] = a + b.T - np.rot90(c)

    run = eagerly_streaming(function, vector_bits)
    for shape in ((5, 7), (8, 16), (2, 37), (131, 9), (67, 2131)):
        a, b, c = (sample(s, dtype, seed=n) for n, s in enumerate((shape, *[shape[::-1]] * 2)))
        assert_writes_just_its_window(run, function, shape, dtype, a, b, c)


@pytest.mark.parametrize("axes", [(0, 2, 1), (2, 1, 0), (1, 2, 0)])
def test_permuted_operands_of_two_types(axes):
    def function(a, b, mask):
        return np.where(mask.transpose(axes), a, b.transpose(axes))

    b = sample((7, 70, 13))
    arguments = b.transpose(axes).copy() + 1, b, b > 0
    assert_same(tenfold.compile(function)(*arguments), function(*arguments))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_rows_of_every_length(dtype):
    def function(a, row, out):
        out[...] = a + row

    run = eagerly_streaming(function, 256)
    for length in (*range(5, 18), 2051):
        a, row = sample((17, length), dtype), sample(length, dtype, seed=1)
        assert_writes_just_its_window(run, function, a.shape, dtype, a, row)


def test_a_result_beyond_the_cache_is_streamed():
    compiled, x = tenfold.compile(lambda x: x + 1), np.arange(8_000_003, dtype=np.float32)
    assert np.array_equal(compiled(x), x + 1)
    assert "!nontemporal" in compiled.lower(x).ir("llvm")


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("step", [2, 3, 4, 5, -1, -2])
def test_strided_rows_leave_the_gaps_alone(dtype, step):
    def function(a, out):
        out[:, ::step] = a[:, ::step] + 1

    run = eagerly_streaming(function, host().vector_bits)
    for length in (26, 31, 64, 65, 129, 700):
        a = sample((6, length), dtype)
        assert_writes_just_its_window(run, function, a.shape, dtype, a)
