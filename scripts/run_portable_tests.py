"""Runs tests on other Pythons, on the oldest dependencies, and on other CPUs.

    python scripts/run_portable_tests.py [--full] [SETUP ...] [-- PYTEST_ARGUMENTS]

`make test-portable PORTABLE=...` passes these arguments. `SETUPS` lists the setups, and what each
runs with and without --full. Each is installed once, under build/portable. Pythons come from the
path, pyenv or micromamba, and emulators from Debian's qemu-user. A setup that cannot be had is
reported as not run. So is `nehalem` where OPENBLAS_CORETYPE names a later CPU, since NumPy itself
then traps.

Under qemu, an instruction that the older x86 CPU lacks traps. But qemu on x86-64 does not reorder
memory as an Arm CPU does, so it cannot show a missing barrier; the thread pool relies on release
stores and sequentially consistent atomics alone. qemu 7.2 also crashes when a forked child starts
threads, so `fork` is untested on AArch64.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NEWEST = PROJECT["dependencies"]
OLDEST = [requirement.replace(">=", "==") for requirement in NEWEST]
LINTERS = ("import-linter", "mypy", "ruff")
TEST_TOOLS = [r for r in PROJECT["optional-dependencies"]["dev"] if not r.startswith(LINTERS)]
PIP_INSTALL = ["-m", "pip", "install", "--quiet"]


def tests(folder: str, names: str) -> list[str]:
    return [f"tests/{folder}/test_{name}".replace(":", ".py::test_", 1) for name in names.split()]


NUMPY = "frontend/numpy_functions"
# What depends most on the version of Python or of NumPy.
LANGUAGE = [
    *tests("frontend/capture", "opcodes.py guards.py python.py"),
    *tests("frontend/control_flow", "comprehensions.py loops.py"),
    *tests("frontend/host", "sharing.py"),
    *tests(NUMPY, "helpers.py effects.py library_sizes.py"),
    *tests(NUMPY, "complex:ufunc reductions:running_results_broadcast_to_out"),
    *tests("api", "dlpack.py"),
    *tests("runtime", "processes.py"),
]
# What depends most on the CPU: threads, memory, math, 16-bit floats, products and partial vectors.
MACHINE = [
    *tests("runtime", "runtime:many_callers_at_once runtime:the_pool_is_bounded"),
    *tests("codegen", "math:same_bits_as_numpy vector_memory:rows_of_every_length"),
    *tests(NUMPY, "ufuncs:float64_rounds_to_float16_once"),
    *tests(NUMPY, "ufuncs:ties_round_to_bfloat16_as_in_ml_dtypes"),
    *tests(NUMPY, "reductions:narrow_floats_add_up_in_float32"),
    *tests("lowering", "cpu_products:batches reductions:nonzero_indices_at_the_ends_of_words"),
]
MORE_MACHINE = [
    *tests("codegen", "math.py"),
    *tests(NUMPY, "ufuncs:astype layouts.py effects.py"),
    *tests("lowering", "cpu_products:any_layout_and_size"),
]
EVERYTHING = ["tests", "--ignore=tests/cuda"]


class Unavailable(Exception):
    pass


def run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


def works(*command: str | Path) -> bool:
    found = shutil.which(command[0]) is not None
    return found and subprocess.run(command, capture_output=True).returncode == 0


def pythons(version: str, folder: Path) -> Iterator[str | Path]:
    yield f"python{version}"
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    yield from pyenv.glob(f"versions/{version}.*[0-9]/bin/python")
    prefix = folder / "conda"
    if works("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", f"python={version}"):
        yield prefix / "bin/python"


def install_native(version: str, requirements: list[str], folder: Path) -> None:
    if not any(works(python, "-m", "venv", folder) for python in pythons(version, folder)):
        raise Unavailable(f"there is no Python {version} on the path, in pyenv or from micromamba")
    install = [*PIP_INSTALL, "--no-compile", *requirements, *TEST_TOOLS]
    run(folder / "bin/python", *install, "--editable", ROOT)


def write_launcher(folder: Path, script: str) -> None:
    (launcher := folder / "bin/python").parent.mkdir()
    launcher.write_text(f"#!/bin/sh\n{script}\n")
    launcher.chmod(0o755)


def install_x86(model: str, folder: Path) -> None:
    """This Python, on an older CPU. A later instruction traps."""
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        raise Unavailable("it needs an x86-64 host with qemu-user")
    write_launcher(folder, f'exec qemu-x86_64 -cpu {model} {shlex.quote(sys.executable)} "$@"')
    if not works(folder / "bin/python", "-c", "import numpy"):
        raise Unavailable(f"NumPy itself fails on a {model}; is OPENBLAS_CORETYPE a later CPU?")


def install_aarch64(folder: Path) -> None:
    """Unpack Debian's Python for Arm, with a package list of its own that leaves the system's."""
    if not (shutil.which("qemu-aarch64") and shutil.which("apt-get")):
        raise Unavailable("it needs Debian with qemu-user")
    apt, system = folder / "apt", folder / "system"
    for part in ("lists", "archives"):
        (apt / part / "partial").mkdir(parents=True)
    (apt / "status").touch()
    settings = ["APT::Architecture=arm64", "APT::Architectures=arm64", f"Dir::Cache={apt}"]
    settings += [f"Dir::State={apt}", f"Dir::State::status={apt / 'status'}"]
    apt_get = ["apt-get", "-qq", *(word for setting in settings for word in ("-o", setting))]
    packages = ["--download-only", "--no-install-recommends", "python3", "libstdc++6"]
    if not (works(*apt_get, "update") and works(*apt_get, "install", *packages)):
        raise Unavailable("apt-get cannot download Python for arm64")
    for package in apt.glob("archives/*.deb"):
        run("dpkg-deb", "--extract", package, system)

    python = (system / "usr/bin/python3").resolve()
    wheels = ["--only-binary=:all:", f"--python-version={python.name.removeprefix('python')}"]
    wheels += [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 32)]
    target = system / "usr/lib/python3/dist-packages"
    run(sys.executable, *PIP_INSTALL, *wheels, f"--target={target}", *NEWEST, *TEST_TOOLS)

    # LLVM learns the model from this file, and qemu would show it the host's.
    (system / "proc").mkdir(exist_ok=True)
    (system / "proc/cpuinfo").write_text(
        "Features\t: fp asimd atomics crc32\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n"
    )
    # With `-0`, sys.executable is the launcher, so that tests can start processes.
    home, prefix, program = (shlex.quote(str(p)) for p in (system / "usr", system, python))
    emulator = f'qemu-aarch64 -cpu neoverse-n1 -L {prefix} -0 "$0"'
    write_launcher(folder, f'PYTHONHOME={home} exec {emulator} {program} "$@"')


@dataclass(frozen=True)
class Setup:
    install: Callable[[Path], None]
    quick: list[str]
    full: list[str]
    x86_level: str = "native"


SETUPS = {
    "aarch64": Setup(install_aarch64, MACHINE, MACHINE + MORE_MACHINE),
    # The oldest CPU that NumPy's wheels run on, and the oldest with AVX2.
    "nehalem": Setup(partial(install_x86, "Nehalem"), MACHINE[:3], MACHINE),
    "haswell": Setup(partial(install_x86, "Haswell"), MACHINE[:3], MACHINE),
    "3.12-baseline": Setup(
        partial(install_native, "3.12", NEWEST),
        LANGUAGE + MACHINE + MORE_MACHINE,
        EVERYTHING,
        "x86-64",
    ),
    "3.13-avx2-oldest": Setup(
        partial(install_native, "3.13", OLDEST), LANGUAGE + MACHINE, EVERYTHING, "x86-64-v3"
    ),
    "3.14": Setup(partial(install_native, "3.14", NEWEST), LANGUAGE, EVERYTHING),
}


def installed(name: str) -> Path:
    folder = ROOT / "build" / "portable" / name
    recipe = hashlib.sha256(repr((NEWEST, TEST_TOOLS, sys.executable)).encode()).hexdigest()
    if not (stamp := folder / f"installed-{recipe[:8]}").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        SETUPS[name].install(folder)
        stamp.touch()
    return folder / "bin" / "python"


def outcome(name: str, python: Path, arguments: list[str]) -> tuple[bool, str]:
    """Whether the tests passed, and the line to show for that."""
    level = SETUPS[name].x86_level if platform.machine() == "x86_64" else "native"
    done = subprocess.run(
        [python, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *arguments],
        cwd=ROOT,
        env=os.environ | {"TENFOLD_CPU": level, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        return False, f"FAILED with status {done.returncode}\n{done.stdout}"
    return True, done.stdout.splitlines()[-1]


def main() -> int:
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("setups", nargs="*", metavar="SETUP", help=", ".join(SETUPS))
    parser.add_argument("--full", action="store_true", help="run far more tests")
    options = parser.parse_args(words[:end])
    if unknown := set(options.setups) - set(SETUPS):
        parser.error(f"there is no setup {', '.join(unknown)}; choose from {', '.join(SETUPS)}")

    def test(name: str, python: Path) -> bool:
        chosen = SETUPS[name].full if options.full else SETUPS[name].quick
        passed, text = outcome(name, python, words[end + 1 :] or chosen)
        print(f"{name}: {text}", flush=True)
        return passed

    # Installs take turns, since each writes tenfold's metadata into the checkout.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = []
        for name in options.setups or SETUPS:
            try:
                runs.append(pool.submit(test, name, installed(name)))
            except Unavailable as reason:
                print(f"{name}: NOT RUN, because {reason}", flush=True)
    return 0 if all(run.result() for run in runs) else 1


if __name__ == "__main__":
    sys.exit(main())
