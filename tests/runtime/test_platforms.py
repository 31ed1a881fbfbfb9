"""Choosing a level of x86-64, and refusing what tenfold cannot run on."""

import os
import re
import subprocess
import sys

import pytest

import tenfold
from tenfold.runtime.cpu import python_api
from tenfold.runtime.cpu.machine import CpuMachine, host, restricted

only_on_x86 = pytest.mark.skipif(host().architecture != "x86_64", reason="needs an x86-64 CPU")


def run_python(program, **environment):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@only_on_x86
def test_baseline_code_has_no_later_instructions():
    program = (
        "import numpy as np, tenfold;"
        "f = tenfold.compile(lambda x: (np.floor(x) * np.exp(x)).astype(np.float16));"
        "assert f(np.ones(99, np.float32))[-1] == np.float16(np.e);"
        "print(f.lower(np.ones(99, np.float32)).ir('asm'))"
    )
    done = run_python(program, TENFOLD_CPU="x86-64")
    instructions = set(re.findall(r"^\t([a-z]\w+)", done.stdout, re.MULTILINE))
    assert "mulps" in instructions, done.stderr
    assert not [name for name in instructions if re.match("v|round|p?blend|pmov[sz]x", name)]


def test_a_cpu_whose_features_llvm_cannot_list():
    program = (
        "import numpy as np, tenfold, llvmlite.binding as llvm; from unittest.mock import Mock;"
        "llvm.get_host_cpu_features = Mock(side_effect=RuntimeError);"
        "llvm.get_host_cpu_name = lambda: 'generic';"
        "print(tenfold.compile(lambda x: x + 1)(np.ones(99)).sum())"
    )
    assert run_python(program).stdout == "198.0\n"


@only_on_x86
def test_a_level_that_the_cpu_lacks():
    baseline = restricted(host(), "x86-64")
    assert (baseline.vector_bits, baseline.converts_halves) == (128, False)
    with pytest.raises(tenfold.TenfoldError, match=r"needs cx16, .*sse4\.2.*this CPU lacks"):
        restricted(baseline, "x86-64-v2")


@pytest.mark.parametrize(("architecture", "level"), [("x86_64", "haswell"), ("aarch64", "x86-64")])
def test_a_level_that_does_not_exist(architecture, level):
    machine = CpuMachine(f"{architecture}-unknown-linux-gnu", "generic", frozenset())
    with pytest.raises(tenfold.TenfoldError, match="choices on this CPU are: native"):
        restricted(machine, level)


def test_windows_is_refused_on_import():
    program = (
        "import os, sysconfig, numpy; sysconfig.get_paths();"
        "os.name = 'nt'; del os.register_at_fork; import tenfold"
    )
    assert "ImportError: tenfold needs POSIX threads" in run_python(program).stderr


@pytest.mark.parametrize("field", ["_TYPE", "_PAYLOAD", "_DATA", "_NDIM", "_DTYPE", "_FLAGS"])
def test_another_layout_of_objects_is_refused(field, monkeypatch):
    python_api.check_layouts()
    monkeypatch.setattr(python_api, field, getattr(python_api, field) - 8)
    with pytest.raises(tenfold.TenfoldError, match="standard 64-bit build"):
        python_api.check_layouts()
