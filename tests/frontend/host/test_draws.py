"""Random draws: the same streams, bits and types as in plain Python."""

import ctypes
import os
import random
import signal
import sys
import threading
from dataclasses import replace

import comparing
import numpy as np
import pytest

import tenfold
from tenfold.cli.main import main
from tenfold.frontend.capture.host import draws as host_draws
from tenfold.runtime.cpu import draws
from tenfold.runtime.cpu.samplers import DOMAINS, SAMPLERS

Generator, RandomState, PCG64 = np.random.Generator, np.random.RandomState, np.random.PCG64
X = np.array([0.5, 1.5, 2.0, 4.0])
ODDS = np.array([[0.1, 0.9, 0.0], [0.3, 0.3, 0.4], [0.5, 0.25, 0.25]])


def state_of(rng):
    if isinstance(rng, random.Random):
        return rng.getstate()
    return repr(rng.bit_generator.state if isinstance(rng, Generator) else rng.get_state(False))


def same_stream(function, make, *arguments, calls=2):
    """Compare some calls with Python's, and the state after each. Gives the compiled function."""
    compiled, ours, theirs = comparing.compile_for_device(function), make(1), make(1)
    for _ in range(calls):
        comparing.assert_same(compiled(ours, *arguments), function(theirs, *arguments))
        assert state_of(ours) == state_of(theirs)
    return compiled


def count_python_calls(function, *arguments):
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(1) if event == "call" else None)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return len(calls)


# Samplers

REALS = [-1.5, -0.0, 0.0, 5e-324, 0.03, 0.3, 0.5, 0.93, 1.0, 1.7, 12.5, 900.0, 1e19, np.nan]
INTS = [-(2**63), -7, -1, 0, 1, 2, 10, 33, 64, 500, 2**32 - 1, 2**32, 2**32 + 1, 2**63 - 1]


@pytest.mark.parametrize("name", [name for name in SAMPLERS if "(p)" not in name])
def test_a_sampler_draws_as_its_method_does_or_declines(name):
    sampler, picker = SAMPLERS[name], random.Random(0)
    cls, is_real = sampler.stream.CLASS, [DOMAINS[d][0].kind == "float" for d in sampler.domains]
    types = [ctypes.c_double if real else ctypes.c_int64 for real in is_real]
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.py_object, ctypes.c_void_p, *types)
    draw, word, drawn = prototype(draws.sampler_address(name)), np.zeros(1, np.int64), 0
    for bits in (np.random.MT19937, np.random.Philox):
        ours, theirs = (cls(1 if cls is random.Random else bits(1)) for _ in range(2))
        method, address = getattr(theirs, sampler.method), word.ctypes.data
        for _ in range(800):
            given = [picker.choice(REALS if real else INTS) for real in is_real]
            if draw(ours, address, *given):
                want, drawn = method(*given, **sampler.options), drawn + 1
                got = word.view(float if type(want) is float else int)[0]
                assert repr(type(want)(got)) == repr(want), given
        assert state_of(ours) == state_of(theirs)
    assert drawn > 50


def numpy_draws(rng, x):
    total, state, steps = np.zeros(3), 0, np.zeros(2, int)
    for i in range(700):
        a, b, k = rng.normal(x[i % 4], 2), rng.uniform(high=3, low=-i), rng.poisson(x[1])
        state = rng.choice(3, p=ODDS[state])
        total += rng.normal(size=3) + a * b + rng.choice(x) + rng.choice([-1, 1]) * state
        if i % 50 == 0:  # these are made in Python
            total += rng.normal(x[:3]) + rng.binomial(1000, 0.4) + rng.permutation(x)[0]
        steps += rng.poisson(2.5, 2) + rng.random(i % 3).size + rng.choice(4, 2, p=x / 8)
    return total, steps, state, a, b, k, rng.choice(x)


@pytest.mark.parametrize("make", [np.random.default_rng, RandomState])
def test_native_and_host_draws_interleave(make):
    assert same_stream(numpy_draws, make, X).cache_info().traces == 1


def test_a_handler_sees_a_draw_fail():
    def f(rng):
        total = 0
        for i in range(40):
            try:
                total += rng.integers(3, i % 7)
            except ValueError:
                total += 100
        return total

    same_stream(f, np.random.default_rng)


def test_the_same_program_runs_on_a_gpu(gpu):
    def walk(rng, x):
        for _ in range(9):
            x = x + rng.normal(size=4) * rng.random() + rng.integers(3)
        return x

    same_stream(walk, np.random.default_rng, X)


def python_draws(r, x):
    total = 0.0
    for i in range(700):
        a, b = r.gauss(x[i % 4], 2), r.uniform(1, 3) + r.expovariate(2)
        k = r.randint(-i, 5) + r.randrange(7) + r.randrange(3, 2**40, 5) + r.getrandbits(40)
        total += a * b + k + r.choice(x) + r.choice((-1, 1.5)) + r.choice(range(2, 90, 3))
        if i % 100 == 0:
            total += r.betavariate(2, 3) + tenfold.callback(r.gauss, 0, 1, returns=0.0)
    return total, a, b, k


def test_the_random_module_has_its_own_stream():
    assert same_stream(python_draws, random.Random, X).cache_info().traces == 1


def test_a_loop_of_draws_calls_no_python():
    def walk(rng, steps):
        x = np.zeros(2)
        for _ in range(steps[0]):
            x += rng.normal(size=2) + rng.integers(5) + np.random.randn() + random.randrange(3)
        return x

    compiled, rng = tenfold.compile(walk), np.random.default_rng(0)
    compiled(rng, np.array([1]))
    assert count_python_calls(compiled, rng, np.array([5000])) < 50


def declared(rng, x):
    n = int(x.sum())
    y = x.copy()
    rng.shuffle(y)
    return (
        *(y, rng.permutation(n), rng.permutation(ODDS), rng.random((n, 2)), rng.gamma(x[x > 1])),
        *(rng.normal(x, [[1], [2]]), rng.choice(x, 2, replace=False), rng.choice(ODDS)),
        *(rng.integers(5, dtype=np.int8), rng.integers(5, dtype=int), rng.integers([1, 2], 9)),
        *(rng.random(dtype=np.float32), rng.random(2, np.float32), rng.random(0)),
        *(rng.dirichlet(x, 2), rng.multinomial(n, ODDS[1]), rng.multivariate_normal(x, np.eye(4))),
    )


def test_a_declared_draw_costs_one_trace_at_any_size():
    compiled = same_stream(declared, np.random.default_rng, X)
    rng, twin = np.random.default_rng(2), np.random.default_rng(2)
    comparing.assert_same(compiled(rng, X + 1), declared(twin, X + 1))
    assert compiled.cache_info().traces == 1


@pytest.mark.parametrize("make", [np.random.default_rng, random.Random])
def test_lists_that_the_function_makes_are_shuffled_and_chosen_from(make):
    def deal(rng):
        cards, x, y = list(range(6)), 0, 0
        rng.shuffle(cards)
        for _ in range(40):
            dx, dy = rng.choice([(0, 1), (1, 0), (-1, 0)])
            x, y = x + dx, y + dy
        return cards, x, y

    same_stream(deal, make)


def test_a_restart_does_not_spawn_twice():
    same_stream(lambda rng: [child.random() for child in rng.spawn(2)], np.random.default_rng)


def test_seeding_inside_the_function():
    def seeded(seed):
        np.random.seed(seed), random.seed(seed)
        total = 0.0
        for i in range(20):
            rng, own = np.random.default_rng(i), random.Random(i)
            total += rng.random() + own.gauss(0, 1) + np.random.randn() + random.random()
        return total, np.random.rand(2), np.random.ranf()

    compiled = tenfold.compile(seeded)
    comparing.assert_same([compiled(3), compiled(3)], [seeded(3)] * 2)
    assert compiled.cache_info().traces == 1


def test_an_invalid_parameter_raises_numpys_error_and_frees_the_lock():
    def shrink(rng, scale):
        for _ in range(100):
            scale -= abs(rng.normal(0, scale)) + 0.1

    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    for function, rng in ((tenfold.compile(shrink), ours), (shrink, theirs)):
        with pytest.raises(ValueError, match="scale < 0"):
            function(rng, 5.0)
    assert state_of(ours) == state_of(theirs)

    def pick(rng, x):
        for _ in range(100):
            x[rng.integers(5)] += 1

    with pytest.raises(IndexError):
        tenfold.compile(pick)(ours, np.zeros(4))
    assert "unlocked" in repr(ours.bit_generator.lock)


def total_of(rng):
    total = 0
    for _ in range(50):
        total += rng.uniform(0, 2)
    return total


def test_a_replaced_method_is_called():
    class Loaded(Generator):
        def uniform(self, low, high):
            return 1

    compiled, patched = tenfold.compile(total_of), random.Random(0)
    assert compiled(Loaded(PCG64(0))) == 50
    assert compiled(patched) == total_of(random.Random(0))
    patched.random = lambda: 0.25
    assert compiled(patched) == 25


def test_a_sampler_that_disagrees_is_not_used(monkeypatch):
    wrong = replace(SAMPLERS["Generator.uniform"], draw=lambda s, low, high: s.uniform())
    monkeypatch.setitem(SAMPLERS, "Generator.uniform", wrong)
    monkeypatch.setattr(host_draws, "sampler_address", draws.sampler_address.__wrapped__)
    same_stream(total_of, np.random.default_rng)


@pytest.mark.parametrize("make", [np.random.default_rng, random.Random])
def test_threads_share_out_one_stream(make):
    def fill(first, second, out):
        for i in range(len(out)):
            out[i, 0], out[i, 1] = first.random(), second.random()

    compiled, (a, b), out = tenfold.compile(fill), map(make, (1, 2)), np.empty((3, 40_000, 2))
    compiled(make(0), make(0), out[0])
    jobs = [(compiled, a, b), (compiled, b, a), (fill, a, b)]
    threads = [
        threading.Thread(target=f, args=(*r, o)) for (f, *r), o in zip(jobs, out, strict=True)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    twin, got = make(1), [*out[0, :, 0], *out[1, :, 1], *out[2, :, 0]]
    assert sorted(got) == sorted(twin.random() for _ in got)


@pytest.mark.parametrize("make", [np.random.default_rng, random.Random])
def test_an_endless_loop_lets_other_threads_draw_and_can_be_interrupted(make):
    def spin(rng, limit):
        while rng.random() < limit:
            pass

    def draw_and_interrupt():
        drawn.append(rng.random())
        os.kill(os.getpid(), signal.SIGINT)

    compiled, rng, drawn = tenfold.compile(spin), make(0), []
    compiled(rng, 0.5)
    old = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(0.05, draw_and_interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(rng, 2.0)
    signal.signal(signal.SIGINT, old)
    assert drawn


def with_a_probe(rng, x):
    total = 0.0
    for _ in range(30):
        total += rng.normal()
    return total + np.poly(x).sum() + rng.random()


def test_a_restart_and_lowering_put_the_generator_back(tmp_path, capfd):
    assert same_stream(with_a_probe, RandomState, X).cache_info().traces == 2
    rng = RandomState(1)
    text = tenfold.compile(with_a_probe).lower(rng, X).ir("tensor")
    assert state_of(rng) == state_of(RandomState(1))
    assert "draw 1 -> f64" in text
    (tmp_path / "f.mlir").write_text(text)
    assert main(["run", str(tmp_path / "f.mlir"), "-o", str(tmp_path / "out.npz")])
    assert "tenfold.host_call" in capfd.readouterr().err


def test_scipy_draws_from_the_same_streams():
    stats = pytest.importorskip("scipy.stats")

    def sample(rng, x):
        np.random.seed(4)
        return stats.gamma.rvs(x, random_state=rng), stats.norm(1, 2).rvs(3), np.random.rand()

    same_stream(sample, np.random.default_rng, X)


# Gradients


def noisy(x, rng):
    total = (rng.normal(x, x[0], size=(2, 4)) ** 2).sum() + rng.lognormal(x / 4, x[1]).sum()
    for _ in range(12):
        total += rng.uniform(x[0], x[3]) * rng.exponential(x[2]) + rng.lognormal(x[0], x[0])
        total += x[1] * rng.gamma(2.0) + rng.choice(x) * (x * rng.random(4)).max()
    return total


@pytest.mark.parametrize("make", [np.random.default_rng, RandomState])
def test_a_gradient_records_each_draw_and_reparameterizes(make):
    ours, theirs = make(1), make(1)
    value, slope = tenfold.value_and_grad(noisy)(X, ours)
    assert value == pytest.approx(noisy(X, theirs), rel=1e-14)
    assert state_of(ours) == state_of(theirs)
    steps = 1e-6 * np.eye(4)
    differences = [(noisy(X + h, make(1)) - noisy(X - h, make(1))) / 2e-6 for h in steps]
    np.testing.assert_allclose(slope, differences, rtol=1e-6)


def test_a_reparameterized_draw_keeps_its_bits_and_errors():
    def sample(x, rng, out):
        out[2:], out[0], out[1] = rng.lognormal(x, x[0], (48, 4)), rng.normal(x), rng.uniform(x, -x)
        return out.sum()

    slope, (ours, theirs) = tenfold.grad(sample), np.zeros((2, 50, 4))
    slope(X, RandomState(1), ours), sample(X, RandomState(1), theirs)
    np.testing.assert_array_equal(ours, theirs)
    with pytest.raises(ValueError, match="sigma < 0"):
        slope(-X, RandomState(1), ours)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, rng: rng.gamma(x[0]),
        lambda x, rng: x[0] * rng.poisson(x).sum(),
        lambda x, rng: x[rng.choice(4, p=x / x.sum())],
    ],
)
def test_any_other_draw_that_depends_on_a_variable_is_refused(draw):
    with pytest.raises(tenfold.TraceError, match="a gradient cannot go through `Generator"):
        tenfold.grad(draw)(X, np.random.default_rng(0))
