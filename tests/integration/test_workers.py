"""Compiled functions under cloudpickle, joblib, Dask and IPython."""

import functools
import importlib
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import cloudpickle
import dask.array as da
import joblib
import numpy as np
import pytest
from comparing import assert_same, sample
from dask.base import tokenize

import tenfold

X = sample(8)


def run(*words, **options):
    command = [sys.executable, *words]
    return subprocess.check_output(command, text=True, timeout=300, **options).splitlines()


def sent(value):
    return pickle.loads(cloudpickle.dumps(value))


def scaler(weights, mode):
    def helper(x):
        return x * weights

    return tenfold.compile(lambda x: helper(x) if mode == "scale" else -x)


def test_closures_share_traces_and_are_never_stale():
    copies = [sent(scaler(X + n, mode)) for n, mode in enumerate(["scale", "scale", "negate"])]
    for _ in range(2):
        assert_same([function(X) for function in copies], [X * X, X * (X + 1), -X])
    assert [function.cache_info().traces for function in copies] == [1, 0, 1]


def test_a_function_that_refers_to_itself():
    @tenfold.compile
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    assert_same(sent(power)(X, 2), X * X)
    assert_same(sent(power.__wrapped__)(X, 2), X * X)


def test_under_another_decorator_after_a_call():
    inner = tenfold.compile(lambda x: x + 1)
    inner(X)
    assert_same(sent(functools.wraps(inner)(lambda x: inner(x) * 2))(X), (X + 1) * 2)


def test_a_module_that_is_registered_to_go_by_value(tmp_path, monkeypatch):
    source = "import tenfold\n@tenfold.compile\ndef f(x):\n    return x if x[0] > 0 else -x\n"
    (file := tmp_path / "only_here.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    cloudpickle.register_pickle_by_value(module := importlib.import_module("only_here"))
    try:
        (tmp_path / "f.pickle").write_bytes(cloudpickle.dumps(module.f))
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules.pop("only_here"))
    file.unlink()
    script = "import pickle, numpy; print(pickle.load(open('f.pickle', 'rb'))(-numpy.ones(2)))"
    assert run("-c", script, cwd=tmp_path) == ["[1. 1.]"]


def test_joblib_threads_share_one_trace():
    function, start = tenfold.compile(lambda x: x * x), threading.Barrier(4)

    def task(n):
        start.wait(60)
        return function(X + n)

    results = joblib.Parallel(4, backend="threading")(map(joblib.delayed(task), range(4)))
    assert_same(results, [(X + n) ** 2 for n in range(4)])
    assert function.cache_info().traces == 1


MEMORY = """
import joblib, numpy as np, tenfold
memory = joblib.Memory("cache", verbose=0)

@tenfold.compile
def f(x):
    print("ran")
    return x * {}

print(memory.cache(f)(np.ones(1)), memory.cache(f)(np.ones(1)))
"""


def test_joblib_memory_outlives_the_process_and_sees_edits(tmp_path):
    printed = []
    for factor in (2, 2, 30):
        (tmp_path / "script.py").write_text(MEMORY.format(factor))
        printed.append(run("script.py", cwd=tmp_path))
    assert printed == [["ran", "[2.] [2.]"], ["[2.] [2.]"], ["ran", "[30.] [30.]"]]


def total(x, y):
    return (x * y).sum()


@pytest.mark.parametrize("digest", [joblib.hash, lambda v: tokenize(v, ensure_deterministic=True)])
def test_hashes_tell_functions_apart_and_ignore_their_traces(digest):
    def values():
        functions = [tenfold.compile(total), tenfold.grad(total), tenfold.grad(total, 1)]
        return [*functions, tenfold.tensor(X), tenfold.tensor(X + 1)]

    before, used = list(map(digest, values())), values()
    for function in used[:3]:
        function(X, X)
    assert list(map(digest, used)) == before and len(set(before)) == len(before)


def test_dask_infers_dtypes_and_names_tasks_by_their_values():
    blocks = da.from_array(X, chunks=3)
    positive = blocks.map_blocks(tenfold.compile(lambda x: x > 0))
    assert positive.dtype == bool and type(positive._meta) is np.ndarray
    twice, thrice = (blocks.map_blocks(scaler(gain, "scale")) for gain in (2.0, 3.0))
    assert_same(da.compute(positive, twice, thrice), (X > 0, X * 2, X * 3))


def test_the_dask_example():
    printed = run(Path(__file__).parents[2] / "examples" / "dask_cluster.py")
    assert [line.partition(":")[0] for line in printed] == ["map_blocks", "map_overlap"]


# A notebook's workers can neither import its functions nor read their source.
CELLS = [
    """
import os, numpy as np, tenfold
LIMIT = 1
def settled(x):
    while x.sum() > LIMIT:
        x = x / 2
    return x
""",
    """
@tenfold.compile
def solve(x):
    return settled(x) if x[0] > 0 else -x

class Model:
    def flipped(self, x):
        return x if x[0] < 0 else -x

    @tenfold.compile
    def run(self, x):
        return self.flipped(x)

pick = tenfold.compile(lambda x: x if x[0] < 0 else
                       x * 2)
slope = tenfold.grad(lambda x: settled(x).sum())
x = np.full(2, 3.0)
print(solve(x), Model().run(x), pick(x), slope(x))
""",
    """
from pages import Page
shown = get_ipython().display_formatter.format(solve.lower(x))[0]
page = Page(shown["text/html"])
print(shown["text/plain"][:25], "scf.while" in page.ir["tensor"])
print([text in page.source["fused"] for text in ("def solve(x):", "while x.sum() > LIMIT:")])
""",
    """
from joblib import Parallel, delayed
def task(function, x):
    return function(x)[0].item(), os.getpid(), function.cache_info().traces

def report(results):
    values, workers, traces = zip(*results)
    print(set(values), os.getpid() not in workers, sum(traces) <= len(set(workers)))

with Parallel(2, batch_size=1, max_nbytes=0) as parallel:  # arrays go as read-only memory maps
    for function in (solve, pick, slope):
        report(parallel(delayed(task)(function, x) for _ in range(8)))
    print(*parallel([delayed(Model().run)(x), delayed(solve)(tenfold.tensor(x))]))
    LIMIT = 2
    report(parallel(delayed(task)(solve, x) for _ in range(8)))
    try:
        parallel([delayed(tenfold.compile(lambda x: x.fill(0)))(x)])
    except ValueError as error:
        print("read-only" in str(error))
""",
    """
import dask.array as da
from dask.distributed import Client
with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as client:
    print(da.full(6, 3.0, chunks=2).map_blocks(solve).compute())
    LIMIT = 1
    results = [client.submit(task, solve, x, pure=False).result() for _ in range(4)]
    print({value for value, _, _ in results}, [traces for _, _, traces in results])
""",
]
SHELL = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.display_formatter.active_types = shell.display_formatter.format_types  # as a kernel has it
for cell in sys.argv[1:]:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_a_notebook_with_joblib_and_dask(tmp_path):
    path = os.pathsep.join(
        [str(Path(__file__).parents[1] / "support"), os.environ.get("PYTHONPATH", "")]
    )
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path), "PYTHONPATH": path}
    assert run("-c", SHELL, *CELLS, env=environment, cwd=tmp_path) == [
        "[0.375 0.375] [-3. -3.] [6. 6.] [0.125 0.125]",
        "<Lowered solve(x: f64[2]) True",
        "[True, True]",
        "{0.375} True True",
        "{6.0} True True",
        "{0.125} True True",
        "[-3. -3.] [0.375 0.375]",
        "{0.75} True True",
        "True",
        "[0.75 0.75 0.75 0.75 0.75 0.75]",
        "{0.375} [1, 0, 0, 0]",
    ]
