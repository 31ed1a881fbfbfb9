"""What the PTX must hold, and that NVIDIA's assembler takes it. None of this needs a GPU."""

import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
from assembler import assembled, tool
from comparing import FLOATS, REALS
from programs import PROGRAMS

import tenfold
from tenfold.codegen.cuda import interfaces
from tenfold.dialect.module import parse_module
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.types import element_type
from tenfold.jit.devices import backend_to_show
from tenfold.jit.lowered import Lowered
from tenfold.runtime.dtypes import kind_of

WORKLOADS = {
    name.removeprefix("bench_"): make
    for name, make in runpy.run_path(Path(__file__).parents[2] / "benchmarks/workloads.py").items()
    if name.startswith("bench_")
}
WIDE = r"\.(v4\.[bf]32|v2\.[bf]64)"


def ptx_of(function, *arguments, arch=None):
    return tenfold.compile(function).lower(*arguments, target="cuda", arch=arch).ir("ptx")


@pytest.mark.parametrize("name", ["bytes", "float16", "bfloat16", "float32", "float64", "pixels"])
def test_elementwise_kernels_move_128_bits_at_a_time(name):
    ptx = PROGRAMS[name].lower().ir("ptx")
    assert re.search(rf"st\.global{WIDE}", ptx)
    assert name == "pixels" or re.search(rf"ld\.global(\.nc)?{WIDE}", ptx)


def test_indices_have_64_bits_only_in_huge_arrays():
    """With 32, a block's first element would wrap around in an array of 2**31."""
    assert ".param .u32" in PROGRAMS["broadcasts"].lower().ir("ptx")
    ptx = ptx_of(np.add, *(np.empty(shape, np.int8) for shape in [(1 << 16, 1), (1, 1 << 15)]))
    (block,) = re.findall(r"mov\.u32\s+(%r\d+), %ctaid\.x", ptx)
    uses = re.findall(rf"^\s*([\w.]+)\s+%\w+,.*{block}\b", ptx, re.MULTILINE)
    assert uses and set(uses) <= {"cvt.u64.u32", "mul.wide.u32", "mad.wide.u32"}
    assert set(re.findall(r"\.param \.(\w+).*kernel0_param", ptx)) == {"u64"}


@pytest.mark.parametrize("name", ["row folds", "split of everything"])
def test_folds_use_shuffles_and_no_atomics(name):
    ptx = PROGRAMS[name].lower().ir("ptx")
    assert "shfl.sync.bfly" in ptx and not re.search(r"\b(atom|red)\.", ptx)


def test_a_warp_finds_a_maximum_in_one_instruction():
    x = np.empty((64, 500), np.float32)
    assert "redux.sync.max.s32" in ptx_of(lambda x: x.max(1), x)
    assert "redux" not in ptx_of(lambda x: x.max(1), x, arch="sm_75")


def test_transposes_go_through_shared_memory():
    ptx = PROGRAMS["transposed float32"].lower().ir("ptx")
    assert all(text in ptx for text in ("st.shared", "bar.sync", "ld.shared"))


def test_products_and_sums_are_not_contracted():
    """The assembler may fuse a `mul` and an `add` unless they name their rounding."""
    ptx = PROGRAMS["float32"].lower().ir("ptx")
    assert set(re.findall(r"\b(?:mul|add|fma)\S*\.f32", ptx)) == {"mul.rn.f32", "add.rn.f32"}


def machine_code(ptx, folder):
    assembled(ptx, "sm_90", folder)
    return subprocess.check_output([tool("nvdisasm"), "-c", folder / "kernels.cubin"], text=True)


@pytest.mark.parametrize(
    ("source", "target"), [("f2", "u1"), ("f4", "u1"), ("f4", "u2"), ("f8", "u2"), ("f8", "u4")]
)
def test_a_narrow_store_keeps_the_bits_of_a_float(source, target, tmp_path):
    def low_bits(x, y):
        y[::2] = (x[::3] + 3).view(f"u{x.itemsize}").astype(y.dtype)

    ptx = ptx_of(low_bits, np.ones(300, source), np.ones(200, target), arch="sm_90")
    stored = re.findall(r"st\.global\.\w+\s+\[[^]]*\],\s*(%[a-z]+)", ptx)
    assert stored and set(stored) == {"%narrow"}
    machine = machine_code(ptx, tmp_path)
    assert "STG" in machine and "F2I" not in machine


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_signs_are_set_by_logic(dtype, tmp_path):
    """An addition, which ptxas makes of `neg` and `abs`, would not set the sign of a NaN."""
    ptx = ptx_of(lambda x: (-x, abs(x), np.copysign(x, -1)), np.ones(64, dtype), arch="sm_90")
    assert not re.search(r"\b(neg|abs)\.b?f\d", ptx)
    machine = machine_code(ptx, tmp_path)
    assert "LOP3" in machine and not re.search(r"\b[FD]ADD\b", machine)


def test_too_many_parameters_go_through_memory(monkeypatch):
    monkeypatch.setattr(interfaces, "MAX_PARAMETERS", 3)
    ptx = PROGRAMS["broadcasts"].lower().ir("ptx")
    assert set(re.findall(r"kernel0_param_\d+", ptx)) == {"kernel0_param_0"}


def every_primitive(dtype):
    """A tensor-stage module with a result for each primitive that is defined on the dtype."""
    codes = {"T": dtype, **{code: np.dtype(code) for code in "?qiB"}}
    tensor = {code: f"tensor<9x{element_type(one)}>" for code, one in codes.items()}
    inputs = {"a": "T", "b": "T", "mask": "?", "count": "q"}
    types = {name: tensor[code].replace("tensor", "memref") for name, code in inputs.items()}
    lines = [f"%{name} = tenfold.read %{name}_in : {type}" for name, type in types.items()]
    operands = {"T": "%a", "TT": "%a, %b", "?TT": "%mask, %a, %b", "Tq": "%a, %count"}
    results = {}
    for name, primitive in PRIMITIVES.items():
        if kind_of(dtype) in primitive.kinds:
            results[f"%{name}"] = tensor[primitive.signature[-1]]
            lines += [
                f"%{name} = tenfold.{name} {operands[primitive.operand_codes]} : {tensor['T']}"
            ]
    for target in REALS:
        if target != dtype:
            results[f"%to_{target}"] = type = f"tensor<9x{element_type(target)}>"
            lines += [f"%to_{target} = tenfold.convert %a : {tensor['T']} -> {type}"]
    parameters = ", ".join(f"%{name}_in: {type}" for name, type in types.items())
    result_types = ", ".join(results.values())
    lines += [f"func.return {', '.join(results)} : {result_types}"]
    return parse_module(f"func.func @f({parameters}) -> ({result_types}) {{ {' '.join(lines)} }}")


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_every_primitive_compiles_with_no_library(dtype, tmp_path):
    """LLVM ends the process on an op that it cannot lower. The oldest GPU lacks the most."""
    ptx = Lowered(every_primitive(dtype), backend_to_show("cuda", "sm_75")).ir("ptx")
    assert ".entry" in ptx and ".extern .func" not in ptx
    refined = ptx.replace("rcp.approx.ftz.f32", "")  # the start of an exact quotient
    assert ".approx" not in refined and ".ftz" not in refined
    assembled(ptx, "sm_75", tmp_path)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize("name", ["bfloat16", "narrow folds", "row buffers", "scattered sums"])
def test_assembles(name, arch, tmp_path):
    assert f"for '{arch}'" in assembled(PROGRAMS[name].lower(arch).ir("ptx"), arch, tmp_path)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_benchmarks_do_not_spill(name, tmp_path):
    tenfold.compile(lambda x: -x)(np.ones(2))  # the CPU's options for LLVM must not linger
    function, arguments, *_ = WORKLOADS[name]()
    for arch in ("sm_80", "sm_90"):
        report = assembled(ptx_of(function, *arguments, arch=arch), arch, tmp_path)
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
