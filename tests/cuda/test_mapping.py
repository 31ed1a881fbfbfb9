"""Every mapping of work to threads gives NumPy's values, in the simulator or on a device."""

import re

import numpy as np
import pytest
from comparing import (
    assert_same,
    check,
    check_copies,
    check_with,
    compile_for_device,
    normal,
    sample,
)
from programs import PROGRAMS, folds, softmax

import tenfold
from tenfold.cli.run import run_module
from tenfold.codegen.cuda.interfaces import MAX_PARAMETERS
from tenfold.dialect.module import parse_module, to_text
from tenfold.dialect.target.gpu import SHARED_BYTES
from tenfold.jit.lowered import IR_STAGES
from tenfold.lowering.cuda.thresholds import GPU

pytestmark = pytest.mark.usefixtures("gpu")
each_program = pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)


def check_each(function, arrays, **tolerance):
    """One function for all, so that they share its code."""
    compiled = compile_for_device(function)
    for x in arrays:
        assert_same(compiled(x), function(x), **tolerance)


@each_program
def test_values(program):
    check_copies(program.function, *program.arguments, ulps=program.ulps, zero_signs=False)


@each_program
def test_stages_round_trip(program):
    lowered = program.lower()
    texts = {stage: lowered.ir(stage) for stage in IR_STAGES}
    assert re.search(program.sign, texts["target"])
    for text in texts.values():
        assert to_text(parse_module(text)) == text


@pytest.mark.parametrize("stage", IR_STAGES)
@pytest.mark.parametrize("name", ["row buffers", "transposed float32"])
def test_runs_from_the_text_of_a_stage(name, stage, gpu):
    program = PROGRAMS[name]
    module = parse_module(program.lower().ir(stage, locations=True))
    (got,) = run_module(module, [("", argument) for argument in program.arguments], gpu)
    assert_same(got, np.asarray(program.function(*program.arguments)), ulps=program.ulps)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64])
def test_views_at_every_alignment_leave_their_neighbours_alone(dtype, gpu):
    """Tensors, because an ndarray would be copied to an aligned address."""
    add = compile_for_device(lambda a, b, out: np.add(a, b, out=out))
    x = sample(200, dtype)
    on_device = tenfold.tensor(x, device=gpu)
    for shift in range(16 // x.itemsize + 1):
        want, got = np.ones(200, dtype), tenfold.tensor(np.ones(200, dtype), device=gpu)
        a, b, out = (slice(start, start + 70 + shift) for start in (shift, 16, 3 * shift))
        np.add(x[a], x[b], out=want[out])
        add(on_device[a], on_device[b], got[out])
        assert_same(got.numpy(), want)


def test_rows_that_each_start_at_another_alignment():
    check(lambda x: (x[:, 1:] * x[::-1, :-1], x[:, ::2] + 1, x[:, ::-1] - 1), sample((9, 67), "f4"))


@pytest.mark.parametrize("extent", [2, 3, 4])
def test_tiny_last_axes(extent):
    arrays = [sample((count, extent), np.float32) for count in (5, 6, 7, 8, 1029)]
    check_each(lambda x: (x - x[0], x.sum(1), x.max(0)), arrays, zero_signs=False)


def test_transposes_around_the_size_of_a_tile():
    shapes = [(5, 5), (31, 33), (32, 32), (33, 64), (97, 7)]
    check_each(lambda x: x.T.copy(), [sample(shape, np.float32) for shape in shapes])


# Rows of these lengths get each size of group, from one thread to a whole block.
LENGTHS = [2, 5, 13, 29, 61, 125, 253, 509, 1021, 9001]


def test_row_reductions_with_every_size_of_group():
    arrays = [sample((11, length), np.float32) for length in LENGTHS]
    check_each(lambda x: folds(x, 1), arrays, zero_signs=False)


def test_column_reductions_with_every_size_of_group():
    arrays = [sample((height, 6)) for height in (5, 9, 17, 33, 65, 129, 257, 511)]
    arrays += [sample((70, 301))]
    check_each(lambda x: (x.sum(0), x.min(0)), arrays, zero_signs=False)


def test_scans_with_every_size_of_group():
    check_each(lambda x: x.cumsum(1), [sample((3, length), np.int64) for length in LENGTHS])


@pytest.mark.parametrize("shape", [(700,), (3, 129), (300, 21), (40, 5), (2, 1)], ids=str)
def test_scans_that_keep_their_order(shape):
    x = 1 + normal(shape, np.float32) / 2
    x.flat[1::97], x.flat[2::97] = 1e30, 1e-30
    halves = normal(shape, np.float16, seed=1) + np.float16(9)
    check(lambda x, h: (x.cumprod(-1), h.cumsum(-1), x.astype("f8").cumprod(0)), x, halves)


def test_a_reduction_keeps_a_nan_from_any_member():
    x = normal((301, 301), np.float32)
    x[np.diag_indices(300)] = np.nan
    check(lambda x: (x.max(1), x.min(0), x.argmax(1)), x)


@pytest.mark.parametrize("width", [20, 40, 300, 1500])
def test_extremes_of_either_sign(width):
    x = np.abs(normal((8, width), np.float32)) * np.float32([[1], [-1]] * 4)
    x[2:4] *= np.float32(1e-42)
    x[4, 7], x[5, -1], x[6, 3], x[7, 0] = np.nan, -np.nan, -np.inf, np.inf
    check_copies(lambda x: (x.min(1), x.max(1)), x)


@pytest.mark.parametrize("components", [2, 3])
def test_forces_between_all_pairs(components):
    def forces(p, m):
        d = p[None] - p[:, None]
        r = (d * d).sum(-1) + 0.01
        return (d * (m / (r * np.sqrt(r)))[..., None]).sum(1)

    p, m = normal((70, components)), normal(70, seed=1)
    np.testing.assert_allclose(compile_for_device(forces)(p, m), forces(p, m), 1e-11, 1e-11)
    fused = tenfold.compile(forces).lower(p, m, target="cuda").ir("fused")
    assert fused.count("tenfold.kernel") == 2


def test_row_buffers_in_shared_and_in_global_memory(monkeypatch):
    """With so few blocks to a launch, the long rows take three."""
    monkeypatch.setattr(GPU, "max_blocks_with_global_rows", 2)
    fitting = SHARED_BYTES // 8
    shapes = [(70, 5), (70, 90), (3, fitting), (5, fitting + 1)]
    check_each(softmax, [normal(shape) for shape in shapes], ulps=8)


def centred_in_place(x, places):
    x -= x[:, :1] + x.max(1, keepdims=True)


def with_gathered_rows(x, places):
    shifted = x[places] - x.min(1, keepdims=True)
    return shifted, shifted.argmax(1), (shifted > x[:, :1]).any(1)


def over_rows_and_planes(x, places):
    planes = x.reshape(3, 5, 8)
    return softmax(planes - planes.max((1, 2), keepdims=True))


@pytest.mark.parametrize("function", [centred_in_place, with_gathered_rows, over_rows_and_planes])
def test_unmerged_rows(function, monkeypatch):
    arguments = sample((3, 40)), np.array([2, 0, -1])

    def kernels():
        return (
            tenfold.compile(function).lower(*arguments, target="cuda").ir("target").count("launch")
        )

    merged = kernels()
    monkeypatch.setattr(GPU, "min_row_piece", 1)
    assert kernels() > merged
    check_copies(function, *arguments, ulps=8, zero_signs=False)


def test_rows_updated_in_place():
    """The groups with no row load the last one, while its own group stores to it."""

    def centre(x):
        x -= x[:, :1] + x.max(1, keepdims=True)

    check_copies(centre, sample((5, 37)))


@pytest.mark.parametrize("bad", [9, -10, 2**40])
def test_a_bad_index_keeps_earlier_writes_and_stops_later_ones(bad):
    def function(x, places, before, after):
        before += 1
        picked = x[places]
        after += picked.sum()
        return picked

    places = np.abs(sample(700, np.int64)) % 9
    compiled = check_copies(function, sample(9), places, sample(300), sample(300))
    places[613] = bad
    check_copies(function, sample(9), places, sample(300), sample(300))
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 with size 9"):
        compiled(sample(9), places, sample(300), sample(300))


def test_the_first_check_to_fail_is_the_one_raised():
    def function(x, exponents, places):
        return x**exponents, x[places]

    exponents, places = np.ones(600, int), np.zeros(600, int)
    exponents[599], places[0] = -1, 600
    with pytest.raises(ValueError, match="negative"):
        compile_for_device(function)(sample(600, int), exponents, places)


def test_a_scatter_to_a_bad_index_stores_nothing():
    check_copies(PROGRAMS["scatter"].function, sample(9), np.array([1, 2, 9, 3]), sample(4, seed=1))


@pytest.mark.parametrize("shape", [(0, 7), (7, 0)])
def test_empty_arrays(shape):
    check(lambda x: (x + 1, x.T.copy(), x.sum(), x.sum(0), x.sum(1), x.cumsum(1)), sample(shape))


def test_arguments_that_overlap():
    def make():
        x = sample(1000)
        return x[1:], x[:-1]

    check_with(lambda a, b: np.add(a, b, out=a), make)


def test_more_parameters_than_a_kernel_can_take(gpu):
    if gpu != "cuda":
        pytest.skip("the simulator passes no parameters")

    def polynomial(x, coefficients):
        total = x
        for coefficient in coefficients:
            total = coefficient - total
        return total

    check(polynomial, sample(()), normal(MAX_PARAMETERS + 1).tolist())


def scalar_statements(x, index):
    x[0] = 1
    x[index] = 5
    x[1] = x[index - 1]
    x[2] = 7


@pytest.mark.parametrize("index", [3, 9, -4])
def test_a_failed_check_stops_later_scalar_statements(gpu, index):
    check_copies(scalar_statements, np.zeros(4), np.array(index))
