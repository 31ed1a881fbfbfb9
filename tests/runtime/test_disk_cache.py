"""The disk cache: what it keeps, what it trusts, and what a bad disk or a killed process costs."""

import contextlib
import hashlib
import logging
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from comparing import assert_same, sample

import tenfold
from tenfold.cli.main import main
from tenfold.codegen.cuda.machine import GpuMachine
from tenfold.runtime import disk_cache
from tenfold.runtime.cpu.machine import CpuMachine, host
from tenfold.runtime.cpu.native import runtime
from tenfold.runtime.disk_cache import DiskCache

NOBODY = 65534
X = sample(50)
# It prints its runs of LLVM, that for the runtime included.
PROGRAM = """
import numpy as np, tenfold
from tenfold.llvm.machine import Machine
runs, object_code = [], Machine.object_code
Machine.object_code = lambda *arguments: runs.append(1) or object_code(*arguments)
x = np.arange(200_000.0)
for f in (lambda x: x * 3 + 1, lambda x: np.sort(-x)):
    assert np.array_equal(tenfold.compile(f)(x), f(x))
print(len(runs))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    runtime()  # its entry would confuse the counts
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path / "new é" / "cache"))
    monkeypatch.delenv("TENFOLD_CACHE_MB")
    return tmp_path / "new é" / "cache"


def plain(x):
    return x * 3 + 1


def compiles(function=plain, *arguments, device=None):
    arguments, compiled = arguments or (X,), tenfold.compile(function, device=device)
    assert_same(compiled(*arguments), function(*arguments))
    return compiled.cache_info().compiles


def entries(folder):
    return sorted(folder.glob("*.tenfold"))


def start(program, **environment):
    command = [sys.executable, "-B", "-c", program]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE)


def test_a_hit_needs_no_lowering_and_serves_other_sizes(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "tenfold.cache")
    assert compiles() == 1
    monkeypatch.setattr("tenfold.lowering.loops.lower_kernels.LowerKernelsPass.apply", None)
    assert compiles(plain, sample(777)) == 0
    assert caplog.messages == ["plain is not in the disk cache", "plain comes from the disk cache"]


def test_functions_that_differ_a_little_get_their_own_code():
    functions = [lambda x: 1 / (x * 0.0), lambda x: 1 / (x * -0.0), lambda x: 1 / (x * 2)]
    with np.errstate(all="ignore"):
        assert [compiles(f) for f in functions * 2] == [1, 1, 1, 0, 0, 0]


def test_errors_of_stored_code_name_their_own_place():
    def error_from(file, body, *arguments):
        compiled = tenfold.compile(eval(compile(f"lambda a, i: {body}", file, "eval")))
        with pytest.raises((IndexError, np.linalg.LinAlgError)) as raised:
            compiled(*arguments)
        notes = getattr(raised.value, "__notes__", [])
        return " ".join(
            [raised.typename, str(raised.value), *notes]
        ), compiled.cache_info().compiles

    for body in ("a[i]", "np.linalg.inv(a)"):
        arguments = body, np.zeros((3, 3)), np.array([7])
        first, other, again = (error_from(f, *arguments) for f in ("é'.py", "b.py", "é'.py"))
        assert again == (first[0], 0) and "b.py" not in first[0]
        assert other[0] == first[0].replace("é'.py", "b.py")
    assert "é'.py:1" in first[0]


def test_library_calls_and_loops_are_stored(device, gpu):
    def function(x):
        while x.sum() < 1e3:
            x = abs(x) * 2
        return np.unique(x), np.fft.fft(np.floor(x)).shape, np.argsort(x)

    for name in {device, gpu}:
        assert [compiles(function, device=name) for _ in range(2)] == [1, 0]


def test_the_key_covers_the_machine_and_the_tools(monkeypatch):
    machines = [host(), CpuMachine(host().triple, "other", host().features)]
    machines += [CpuMachine(host().triple, host().cpu, frozenset(["other"]))]
    machines += [CpuMachine(host().triple, host().cpu, host().features, frozenset(["other"]))]
    machines += [GpuMachine("sm_80"), GpuMachine("sm_90")]
    assert len({disk_cache.key_for(machine, "ir") for machine in machines}) == 6
    monkeypatch.setattr(disk_cache, "_surroundings", disk_cache._surroundings.__wrapped__)
    assert compiles() == 1
    for name in ("xdsl", "llvmlite", "numpy", "ml_dtypes"):
        monkeypatch.setattr(f"{name}.__version__", "99.0")
        assert compiles() == 1
    monkeypatch.setattr(disk_cache, "_SOURCE", "edited")
    assert (compiles(), compiles()) == (1, 0)


def test_the_source_is_known_by_its_contents(tmp_path):
    (tmp_path / "jit").mkdir()
    digests = []
    for text in ("a = 1", "a = 2", "a = 1"):
        (tmp_path / "jit" / "pass.py").write_text(text)
        digests.append(disk_cache.source_digest(tmp_path))
    assert digests[0] == digests[2] != digests[1]


def test_a_dump_still_shows_every_pass(monkeypatch, tmp_path):
    compiles()
    monkeypatch.setenv("TENFOLD_DUMP", str(tmp_path / "dump"))
    assert compiles() == 1 and list(tmp_path.glob("dump/*/*-tenfold-hoist.mlir"))


@pytest.mark.parametrize("damage", ["flipped", "truncated", "empty", "swapped", "a pipe"])
def test_a_damaged_entry_is_rebuilt(folder, damage, caplog):
    compiles(lambda x: -x)
    (other,) = entries(folder)
    compiles()
    (entry,) = set(entries(folder)) - {other}
    good = entry.read_bytes()
    flipped = good[:-200] + bytes([good[-200] ^ 1]) + good[-199:]
    contents = {"flipped": flipped, "truncated": good[:-1], "swapped": other.read_bytes()}
    entry.write_bytes(contents.get(damage, b""))
    if damage == "a pipe":
        entry.unlink()
        os.mkfifo(entry, 0o600)
    caplog.set_level(logging.INFO, "tenfold.cache")
    assert (compiles(), compiles()) == (1, 0)
    assert "damaged" in caplog.text


def test_it_is_private_and_trusts_nothing_that_others_can_write(folder, monkeypatch, capsys):
    umask = os.umask(0)
    try:
        compiles()
    finally:
        os.umask(umask)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {file.stat().st_mode & 0o777 for file in folder.iterdir()} == {0o600}
    entries(folder)[0].chmod(0o620)
    assert (compiles(), compiles()) == (1, 0)
    folder.chmod(0o707)
    assert (compiles(), compiles(lambda x: -x), len(entries(folder))) == (1, 1, 1)
    assert main(["cache"]) == 0 and "off: other users can write" in capsys.readouterr().out
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert compiles() == 1


@contextlib.contextmanager
def as_an_ordinary_user():
    """Modes do not stop root."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_folder_still_serves(monkeypatch):
    compiles(), compiles(lambda x: -x)  # whatever they import is loaded now
    with as_an_ordinary_user(), tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("TENFOLD_CACHE_DIR", name)
        assert compiles() == 1
        for path in (*Path(name).iterdir(), Path(name)):
            path.chmod(0o500)
        assert [compiles(f) for f in (plain, lambda x: -x, lambda x: -x)] == [0, 1, 1]


def test_a_folder_that_cannot_be_made(monkeypatch):
    monkeypatch.setenv("TENFOLD_CACHE_DIR", f"{__file__}/cache")
    assert (compiles(), compiles()) == (1, 1)


def test_a_disk_that_fills_during_a_write(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        counts = compiles(), compiles()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert counts == (1, 1) and os.listdir(folder) == ["tenfold.tally"]
    assert (compiles(), compiles()) == (1, 0)


def key(number):
    return hashlib.sha256(str(number).encode()).hexdigest()


def test_the_least_recently_used_go_and_few_writes_list_the_folder(folder, monkeypatch):
    cache, payload = DiskCache(folder, 1 << 20), bytes(3000)
    listings, files = [], disk_cache._files
    monkeypatch.setattr(disk_cache, "_files", lambda folder: listings.append(1) or files(folder))
    for number in range(600):
        cache.put(key(number), "f", payload)
        os.utime(folder / f"{key(number)}.tenfold", (number, number))
        assert cache.get(key(0), "f") == payload
        assert len(os.listdir(folder)) - 1 <= 256
    assert len(listings) < 60
    assert [n for n in (1, 300, 400, 599) if cache.get(key(n), "f")] == [400, 599]
    cache.put(key(-1), "f", bytes(1 << 20))
    assert cache.get(key(-1), "f") is None and cache.get(key(0), "f") == payload


def test_settings(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("TENFOLD_CACHE_MB", "0")
    assert (compiles(), compiles(), folder.exists()) == (1, 1, False)
    monkeypatch.setenv("TENFOLD_CACHE_MB", "-1")
    with pytest.raises(tenfold.TenfoldError, match="TENFOLD_CACHE_MB must be a number"):
        compiles()
    for name in ("TENFOLD_CACHE_MB", "TENFOLD_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert compiles() == 1 and len(list(tmp_path.glob("**/tenfold/*.tenfold"))) == 1


@pytest.mark.parametrize("word", ["--clear", "clear"])
def test_the_command_shows_and_clears_only_entries(folder, word, capsys):
    assert main(["cache"]) == main(["cache", word]) == 0 and not folder.exists()
    compiles()
    (folder / "notes.tenfold.tmp").write_text("mine")
    assert main(["cache"]) == 0
    assert f"{folder}\nstate      on\nentries    1\n" in capsys.readouterr().out
    assert main(["cache", word]) == 0 and os.listdir(folder) == ["notes.tenfold.tmp"]
    assert compiles() == 1


def test_a_process_killed_while_it_writes(folder):
    # The kernel ends it with SIGXFSZ, 500 bytes into its first entry.
    killed = start(
        "import resource, signal\nsignal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))" + PROGRAM
    )
    assert killed.communicate()[0] == b"" and killed.returncode == -signal.SIGXFSZ
    (orphan,) = folder.glob("*.tmp")
    assert orphan.stat().st_size == 500 and not entries(folder)
    os.utime(orphan, (time.time() - 3600,) * 2)
    assert start(PROGRAM, TENFOLD_CACHE_MB="0.1").communicate()[0] == b"3\n"
    assert len(entries(folder)) == 3 and not orphan.exists()


def test_eight_processes_share_one_cache(folder):
    eight = """
import os, tenfold.frontend.capture.fixpoint
for number in range(8):
    if os.fork() == 0:
        break
else:
    os._exit(any([os.wait()[1] for _ in range(8)]))
"""
    parent = start(eight + PROGRAM, PYTHONHASHSEED="1")
    assert parent.communicate()[0].count(b"\n") == 8 and parent.returncode == 0
    assert len(entries(folder)) == 3 and not list(folder.glob("*.tmp"))
    # A library call knows its line, so that must be the same.
    later = start("\n" * eight.count("\n") + PROGRAM, PYTHONHASHSEED="2", TENFOLD_NUM_THREADS="3")
    assert later.communicate()[0] == b"0\n"
