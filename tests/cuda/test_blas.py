"""Products by cuBLASLt: the real one if `--device cuda` has it, and otherwise a stand-in.

Operands are small whole numbers, so any order of sums is exact.
"""

import gc

import numpy as np
import pytest
from comparing import FLOATS, assert_same, check, check_copies, compile_for_device, normal
from vendor_fakes import CublasLt

import tenfold
from tenfold.cli.run import run_module
from tenfold.dialect.module import entry_of, parse_module, to_text
from tenfold.jit.compiler import PassRun
from tenfold.jit.devices import backend_for
from tenfold.lowering.cuda.blas import BlasPass, has_large_product
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.pipelines import cuda_pipeline
from tenfold.runtime.cuda import cublas, vendor
from tenfold.runtime.cuda.device import gpu as gpu_numbered
from tenfold.runtime.devices import ordinal_of


def small(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(GPU, "blas_few_results", 1)
    for size in GPU.blas_work:
        monkeypatch.setitem(GPU.blas_work, size, 100)
        monkeypatch.setitem(GPU.blas_work_per_byte, size, 0.01)


@pytest.fixture
def stand_in(gpu, any_size, monkeypatch):
    device = gpu_numbered(ordinal_of(gpu))
    library = CublasLt(device)
    monkeypatch.setattr(cublas, "_load", lambda: library)
    monkeypatch.setattr(cublas.CUBLAS, "outcomes", {})
    return library


@pytest.fixture
def queued(gpu, any_size, request, monkeypatch):
    """The problem of each product that the library has been given."""
    device, problems, queue = gpu_numbered(ordinal_of(gpu)), [], cublas.Plan.queue
    if isinstance(cublas.CUBLAS.outcome(device), str):
        request.getfixturevalue("stand_in")
        assert isinstance(cublas.CUBLAS.outcome(device), cublas.Cublas)

    def noting(plan, *addresses, nan=False):
        problems.extend([plan._problem] * (not nan))
        queue(plan, *addresses, nan=nan)

    monkeypatch.setattr(cublas.Plan, "queue", noting)
    return problems


def with_blas(function, *arguments):
    module = parse_module(tenfold.compile(function).lower(*arguments).ir("tensor"))
    is_foreseen = has_large_product(module)
    PassRun(module, verify=True).apply([*cuda_pipeline().fuse, BlasPass()])
    steps = [op.name.partition(".")[2] for op in entry_of(module).body.ops]
    assert is_foreseen or "gemm" not in steps
    return " ".join(step for step in steps if step in ("gemm", "kernel", "if"))


def layer(x, w, b):
    return np.maximum((x @ w).astype(x.dtype) + b, x.dtype.type(0))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_type_and_transposition(queued, dtype):
    def function(a, b, c, d):
        return [(x @ y).astype(dtype) for x in (a, c.T) for y in (b, d.T)]

    shapes = (24, 9), (9, 31), (9, 24), (31, 9)
    check(function, *(small(*shape, dtype=dtype) for shape in shapes), zero_signs=False)
    assert len({(p.left.is_row_major, p.right.is_row_major) for p in queued}) == 4
    assert {p.left.dtype for p in queued} == {dtype.name}


def accumulate(c, a, b):
    c += a @ b


def into_a_part(c, a, b):
    c.T[1:25, 2:22] = a @ b


def heads(q, k):
    return q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1)


A, B = small(24, 9), small(9, 20)
HALF_A, HALF_B = A.astype("f2"), B.astype("f2")
# The steps that it compiles to, the calls of the library, the function and its arguments.
CASES = {
    "parts": ("gemm", 1, lambda a, b: a[1:, 2:] @ b[:-2, 1:], HALF_A, HALF_B),
    "a batch": ("gemm", 1, np.matmul, small(3, 24, 9), small(3, 9, 20)),
    "a batch of rows": ("gemm", 1, np.matmul, small(3, 24, 9), B),
    "a broadcast factor": ("gemm", 1, np.matmul, A, small(3, 9, 20)),
    "a broadcast batch": ("gemm", 2, np.matmul, small(2, 1, 24, 9), small(3, 9, 20)),
    "heads": ("gemm", 2, heads, small(2, 24, 3, 9), small(2, 20, 3, 9)),
    "reversed": ("kernel gemm", 1, lambda a, b: a[::-1] @ b, A, B),
    "a step": ("kernel gemm", 1, lambda a, b: a @ b[:, ::2], A, B),
    "windows": (
        *("kernel gemm", 1),
        *(lambda x, b: np.lib.stride_tricks.sliding_window_view(x, 9) @ b, small(40), B),
    ),
    "an expression": ("kernel gemm", 1, lambda a, b: -a @ b, HALF_A, HALF_B),
    "mixed types": ("kernel gemm", 1, np.matmul, HALF_A, B),
    "a wide result": ("gemm", 1, lambda a, b: np.matmul(a, b, dtype="f4"), HALF_A, HALF_B),
    "rounded and widened": (
        *("gemm kernel", 1, lambda a, b: (a @ b).astype("f4")),
        *(HALF_A * 37, HALF_B * 33),
    ),
    "a bias": ("gemm if", 1, lambda a, b, c: a @ b + c[1:], A, B, small(21)),
    "a bias and a relu": ("gemm if", 1, layer, HALF_A, HALF_B, small(20, dtype="f2")),
    "a bias in a batch": ("gemm if", 1, layer, small(3, 24, 9), small(3, 9, 20), small(20)),
    "a relu": ("gemm if", 1, lambda a, b: np.maximum(0, a @ b), A.astype("f8"), B.astype("f8")),
    "a bias after a relu": ("gemm kernel", 1, lambda a, b: np.maximum(a @ b, 0) + b[0], A, B),
    "a bias for each row": ("gemm kernel", 1, lambda a, b: a @ b + a[:, :1], A, B),
    "a wider bias": ("gemm kernel", 1, lambda a, b, c: a @ b + c, HALF_A, HALF_B, B[0] / 4096),
    "another maximum": ("gemm kernel", 1, lambda a, b: np.maximum(a @ b, 1), A, B),
    "two products": ("gemm gemm kernel", 2, lambda a, b: a @ b * (a[:, 1:] @ b[1:]), A, B),
    "accumulated": ("gemm kernel", 1, accumulate, small(24, 20), A, B),
    "into a part": ("gemm", 1, into_a_part, small(30, 30), A, B),
    "complex": (None, 4, np.matmul, A + 1j * A[::-1], B - 1j * B[::-1]),
    "tiny": ("kernel", 0, np.matmul, small(16, 99), small(99, 16)),
    "integers": ("kernel", 0, np.matmul, A.astype(int), B.astype(int)),
}


@pytest.mark.parametrize("name", CASES)
def test_like_numpy(queued, name):
    steps, calls, function, *arguments = CASES[name]
    function = function if function is not np.matmul else lambda a, b: a @ b
    check_copies(function, *arguments, zero_signs=False)
    assert len(queued) == 2 * calls
    assert steps in (None, with_blas(function, *arguments))


def test_gradients(queued):
    def loss(w, b, x):
        return (layer(x, w, b) ** 2).sum()

    gradient, arguments = (
        tenfold.grad(loss, (0, 1, 2)),
        (small(18, 20), small(20), small(2, 24, 18)),
    )
    got = compile_for_device(gradient)(*arguments)
    assert_same(got, gradient(*arguments), zero_signs=False)
    assert len(queued) == 3


def test_run_time_extents(queued):
    def function(a, b, sizes):
        return a[: sizes[0], : sizes[1]] @ b[: sizes[1]] + b[0]

    compiled = compile_for_device(function)
    for sizes in map(np.array, ([24, 9], [1, 1], [5, 0], [0, 3])):
        assert_same(compiled(A, B, sizes), function(A, B, sizes), zero_signs=False)
    assert [problem.out.rows for problem in queued] == [24, 1, 5]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [(65, 129, 47), (64, 128, 48)])
def test_a_relu_keeps_nan(queued, shape, dtype):
    x, w, b = (small(*s, dtype=dtype) for s in (shape[:2], shape[1:], shape[2:]))
    x[3, 5], x[-1, 0], b[7] = np.nan, -np.nan, np.nan
    check(layer, x, w, b, zero_signs=False)


@pytest.mark.parametrize("habit", ["relu_keeps_nan", "has_epilogues"])
def test_an_epilogue_that_the_library_lacks(stand_in, habit):
    setattr(stand_in, habit, False)
    check(layer, np.where(A == 2, np.nan, A), B, B[0], zero_signs=False)
    check(layer, A, B, B[0], zero_signs=False)


def test_float32_keeps_its_bits_and_repeats(queued):
    a, b = normal((64, 2048), "f4"), normal((2048, 48), "f4", seed=1)
    product = compile_for_device(lambda a, b: a @ b)
    assert abs(product(a, b) - a.astype(float) @ b).max() < 1e-3  # TF32 gives 5e-2
    assert len({product(a, b).tobytes() for _ in range(3)}) == 1 and queued


def test_a_failed_check_stops_a_later_write(queued):
    def function(c, a, b, rows):
        picked = a[rows]
        c[...] = a @ b
        return picked

    check_copies(function, small(24, 20), A, B, np.array([1, 99]))
    assert not queued


def test_products_share_a_workspace_but_not_with_a_graph(stand_in, gpu, monkeypatch):
    device = gpu_numbered(ordinal_of(gpu))
    blas = cublas.CUBLAS.outcome(device)
    small, large = blas.workspace(1000), blas.workspace(5000)
    assert small is not large and blas.workspace(1000) is large
    monkeypatch.setattr(type(device), "is_capturing", True)
    assert blas.workspace(1000) is not large


def test_an_epilogue_joins_the_kernel_after_it(queued):
    def block(x, w, residual):
        y = x @ w + residual
        return y - y.max(-1, keepdims=True)

    arguments = A, B, small(len(A), B.shape[1])
    check_copies(block, *arguments)
    module = parse_module(tenfold.compile(block).lower(*arguments).ir("tensor"))
    pipeline = cuda_pipeline(has_blas=True)
    PassRun(module, verify=True).apply(pipeline.fuse + pipeline.generalize[:-1])
    steps = [op.name for op in entry_of(module).body.ops if op.regions or "gemm" in op.name]
    assert queued and steps == ["tenfold.gemm", "tenfold.kernel"]


def test_a_product_that_is_also_returned_goes_straight_to_its_result(queued):
    def both(x, w, b):
        y = x @ w + b
        return y, np.abs(y) * 2

    arguments = A, B, small(B.shape[1])
    check_copies(both, *arguments)
    module = parse_module(tenfold.compile(both).lower(*arguments).ir("tensor"))
    PassRun(module, verify=True).apply([*cuda_pipeline().fuse, BlasPass()])
    assert queued and sum(op.name == "tenfold.alloc" for op in module.walk()) == 2


def test_plans_are_kept_and_destroyed(stand_in, monkeypatch):
    monkeypatch.setattr(cublas, "MAX_PLANS", 2)
    monkeypatch.setattr(cublas, "_RECENT_CALLS", 2)
    product = compile_for_device(lambda a, b: a @ b)
    for rows in (20, 21):
        product(A[:rows], B)
    made, alive = stand_in.made, len(stand_in.descriptors)
    product(A[:20], B)
    assert stand_in.made == made
    product(A, B)
    gc.collect()
    assert stand_in.made > made and len(stand_in.descriptors) == alive
    assert product.cache_info().compiles == 1


def test_every_stage_goes_on_from_text(queued, gpu):
    arguments = A, B, B[0].copy()
    module = parse_module(tenfold.compile(layer).lower(*arguments).ir("fused"))
    pipeline = backend_for(gpu).pipeline_for(module)
    for passes in (pipeline.generalize, pipeline.lower, pipeline.target):
        PassRun(module, verify=True).apply(passes)
        module = parse_module(to_text(module))
    (got,) = run_module(module, list(zip("xwb", arguments, strict=True)), gpu)
    assert_same(got, layer(*arguments), zero_signs=False)
    assert len(queued) == 1


@pytest.mark.parametrize(
    ("steps", "dtype", "left", "right", "after"),
    [
        ("gemm", "f2", (512, 512), (512, 512), None),
        ("gemm", "f8", (8, 256, 256), (8, 256, 256), None),
        ("kernel", "f8", (256, 256), (256, 256), None),
        ("kernel", "f4", (512, 512), (512, 512), None),
        ("gemm", "f4", (1024, 1024), (1024, 1024), None),
        ("kernel", "f2", (1 << 20, 16, 16), (1 << 20, 16, 16), None),
        ("kernel", "f4", (32, 1 << 21), (1 << 21, 32), None),
        ("gemm kernel", "f2", (4096, 1024), (1024, 4096), np.tanh),
        ("kernel", "f2", (4096, 32), (32, 4096), np.tanh),  # bound by memory, so better fused
    ],
)
def test_which_products_are_worth_a_call(steps, dtype, left, right, after):
    arguments = np.empty(left, dtype), np.empty(right, dtype)
    assert with_blas(lambda a, b: after(a @ b) if after else a @ b, *arguments) == steps


def test_a_library_that_does_not_work(stand_in, monkeypatch, recwarn):
    monkeypatch.setattr(vendor, "_has_warned", False)
    stand_in.cublasLtCreate = lambda handle: 1
    check(lambda a: a * 2, A)
    assert not cublas.CUBLAS.outcomes
    for rows in (20, 21):
        got = compile_for_device(lambda a, b: a @ b)(A[:rows], B)
        assert_same(got, A[:rows] @ B, zero_signs=False)
    (warning,) = recwarn
    assert "faster with cuBLASLt (DeviceError: cublasLtCreate failed" in str(warning.message)
