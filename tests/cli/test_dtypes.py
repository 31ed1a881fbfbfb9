"""The IR carries the real dtypes of arguments and results, so `tenfold run` needs no Python."""

import numpy as np
import pytest
from comparing import assert_same
from xdsl.utils.exceptions import VerifyException

import tenfold
from tenfold.cli.run import run_module
from tenfold.codegen.signature import signature_of
from tenfold.dialect.module import entry_of, parse_module
from tenfold.jit.compiler import CodeCache
from tenfold.jit.devices import backend_for

Z = np.arange(12).reshape(3, 4) * (1 - 2j)
PACKED = np.array([(0, n) for n in range(5)], "u1,f8")["f1"]
CASES = {
    "complex": (lambda z: (z * z, z.T[::2], z.sum(), abs(z)), Z.astype("c8")),
    "strided complex": (lambda z: (z + 1, z[z.real > 3]), Z[::-1, ::2]),
    "big-endian": (lambda x: (x + 1, x[1:], x.astype(">i2")), np.arange(5, dtype=">f4")),
    "big-endian complex": (lambda z: (z.conj(), z), Z.astype(">c16")),
    "viewed": (lambda x: (x.view("i8"), (x * 2).view("u8")), np.arange(4.0)),
    "packed, with a run-time extent": (lambda x: (x[(x > 0).sum() // 2 :],), PACKED),
    "packed": (lambda x: (x * 2, x[1:]), PACKED),
}


def ir_of(function, *arguments):
    return parse_module(tenfold.compile(function).lower(*arguments).ir())


@pytest.mark.parametrize("name", CASES)
def test_arrays_go_in_and_come_out_as_they_are(name, device):
    function, array = CASES[name]
    got = run_module(ir_of(function, array), [("a.npy", array.copy())], device)
    want = [np.asarray(each) for each in function(array)]
    assert [each.dtype for each in got] == [each.dtype for each in want]
    assert_same(got, want, ulps=4)


@pytest.mark.parametrize(
    ("array", "raw"),
    [(Z, np.stack([Z.real, Z.imag], -1)), (x := np.arange(5, dtype=">f4"), x.view("u4"))],
)
def test_an_input_may_be_its_raw_elements(array, raw):
    (got,) = run_module(ir_of(lambda x: x + 1, array), [("a.npy", raw)])
    assert_same(got, array + 1)


def test_the_signature_comes_from_the_text():
    def step(z, x, scale):
        z *= scale
        return z.real + x

    module = ir_of(step, Z, np.ones(4, ">f8"), 2.0)
    CodeCache(backend_for("cpu")).code_for(module)
    signature = signature_of(entry_of(module))
    found = [(i.dtype.str, i.shape, i.strides, i.is_written) for i in signature.inputs]
    assert found == [
        ("<c16", (3, 4), (64, 16), True),
        (">f8", (4,), (8,), False),
        ("<f8", (), (), False),
    ]
    assert [(o.first, o.second, o.expected) for o in signature.overlaps] == [(0, 1, False)]


@pytest.mark.parametrize("dtype", ['"c16"', '"c8"', '"O"', '"u1"', '"no such"', '"f8,f8"', "3"])
def test_a_dtype_that_does_not_fit_is_refused(dtype):
    text = f"func.func @f(%x: memref<3xf64> {{tenfold.dtype = {dtype}}}) {{ return }}"
    with pytest.raises(VerifyException, match="is not a dtype that memref<3xf64> can hold"):
        run_module(parse_module(text), [("a.npy", np.ones(3))])
