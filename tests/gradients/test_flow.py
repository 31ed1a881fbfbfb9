"""Gradients through compiled loops and branches, against central differences."""

import numpy as np
import pytest
from comparing import normal
from differences import central_differences, check_gradients, inexact, on_device, weighted

import tenfold
from tenfold.dialect.module import new_context, parse_module, to_text
from tenfold.lowering.autodiff import GradPass


def recurrent(w, u, xs):
    h, loss = np.zeros(3), 0.0
    for x in xs:
        h = np.tanh(w @ h + u @ x)
        loss += np.sum(h**2)
    return loss, h


def swapped_buffers(a, b, rate):
    u, v = a, b
    for _ in range(7):
        v[1:-1] = u[1:-1] + rate * np.sin(u[2:] - 2 * u[1:-1] + u[:-2])
        u, v = v, u
    return u, a


def leapfrog(u, c):
    before = now = u
    for _ in range(6):
        before, now = now, 2 * now - before + 0.1 * c * np.cos(now) + 0.1 * u
    return before, now


def elements_with_a_branch(x, scale):
    total = 0.0
    for i in range(1, len(x)):
        if x[i] > 0:
            x[i] = np.log(x[i]) * x[i - 1] * scale
        else:
            total = total * np.cos(x[i]) + x[i - 1]
    return total, x


def triangle_of_elements(a, b):
    x = b.copy()
    for i in range(len(b)):
        for j in range(i):
            x[i] -= a[i, j] * x[j]
        x[i] /= 3 + a[i, i] ** 2
    return x


def elimination(a):
    a = a + 6 * np.eye(6)
    for k in range(5):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
    return a


def best_so_far(x, steps):
    best, least = x, np.inf
    for step in steps:
        x = np.sin(x) + step
        if (size := np.sum(x * x)) < least:
            best, least = x, size
    return best, least, x


def until_small(x):
    total = 0.0
    while np.sum(x * x) > 0.01:
        x = 0.6 * np.sin(x)
        total += x[0] * x[1]
    return total, x


def leaves_early(x):
    total = 1.0
    for i in range(len(x)):
        total = total * np.cos(x[i]) + 0.5
        if i > 2 and x[i] < 0:
            break
    return total


def branch_on_arrays(x, y):
    if x.sum() > 0:
        z = np.exp(x) * y
        y[0] = z[1] ** 2
    else:
        z = y
    z[1:] *= x[1:]
    return z, y


def indexed(table, x):
    rows = np.array([[0, 2, 2], [1, 1, 3], [3, 0, 2], [2, 2, 2], [1, 0, 3], [0, 0, 1]])
    for t in range(6):
        x = np.tanh(x + table[rows[t]])
        np.add.at(table, rows[t], 0.3 * x)
        table[rows[t]] *= np.cos(x)
    return x, table


def shrinking(x):
    total = 0.0
    for _ in range(5):
        x = np.sin(x[1:]) * x[:-1] + 1
        total += np.sum(x)
    return total


def solves(a, b):
    for _ in range(5):
        b = np.linalg.solve(a + np.diag(4 + b * b), b + 1)
    return b


def complex_steps(z, c):
    for _ in range(5):
        z = 0.3 * z * z + c
    return z


def nested_with_arrays(x, w):
    for _ in range(5):
        y = np.cos(x)
        for j in range(6):
            y = y * 0.5 + np.sin(y * w[j])
            if y[0] > 0.5:
                x = x * 0.9 + 0.1 * y
    return x


CASES = [
    (recurrent, (3, 3), (3, 2), (6, 2)),
    (swapped_buffers, 6, 6, ()),
    (leapfrog, 4, 4),
    (elements_with_a_branch, 9, ()),
    (triangle_of_elements, (6, 6), 6),
    (elimination, (6, 6)),
    (best_so_far, 3, (7, 3)),
    (until_small, 3),
    (leaves_early, 9),
    (branch_on_arrays, 3, 3),
    (indexed, 4, 3),
    (shrinking, 8),
    (solves, (3, 3), 3),
    (nested_with_arrays, 3, 6),
]
TWICE = (leapfrog, leaves_early)


def arguments_for(shapes):
    arrays = [normal(shape, seed=seed) for seed, shape in enumerate(shapes)]
    return [array if np.ndim(array) else float(array) for array in arrays]


def differentiated(gradient, *arguments):
    """The text after `tenfold-grad`, which must verify, print and parse."""
    module = parse_module(gradient.lower(*arguments).ir())
    GradPass().apply(new_context(), module)
    return to_text(parse_module(to_text(module)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_against_differences(case):
    function, arguments = case[0], arguments_for(case[1:])
    gradient = tenfold.grad(weighted(function), inexact(arguments))
    assert "scf." in differentiated(gradient, *arguments)
    check_gradients(function, *arguments, second_order=function in TWICE)


def test_complex_numbers():
    z, c = (normal(2, seed=n) + 1j * normal(2, seed=n + 2) for n in range(2))
    check_gradients(complex_steps, z * 0.5, c * 0.5, second_order=False)


def test_the_gradient_inside_a_loop_and_a_branch():
    def loss(w, x):
        h = x[0]
        for row in x[1:]:
            h = np.tanh(h * w + row)
        return np.sum(h * h)

    gradient = tenfold.grad(loss)

    def train(w, x):
        for step in range(8):
            if step % 3 != 2:
                w = w - 0.1 * gradient(w, x)
        return w

    w, x = normal(3), normal((7, 3), seed=1)
    assert on_device(train).lower(w, x).ir().count("tenfold.grad") == 1
    np.testing.assert_allclose(on_device(train)(w, x), train(w, x), rtol=1e-12)


def test_through_a_loop_of_gradient_steps():
    gradient = tenfold.grad(lambda v: np.sum(np.cos(v) * v[::-1]))

    def after_training(w, rate):
        for _ in range(6):
            w = w - rate * gradient(w)
        return w

    check_gradients(after_training, normal(3), 0.1, second_order=False)


def test_a_branch_not_taken_adds_nothing():
    def function(x, y):
        root, roots, total = np.sqrt(x[0]), np.sqrt(y), 0.0
        for i in range(len(x)):
            logarithm = np.log(x[i])
            if x[i] > 0:
                total += logarithm
            if x[i] > 9:
                total += root + roots.sum()
        return total

    x = np.array([0.0, 2.0, -1.0, 4.0, 0.0])
    of_x, of_y = on_device(tenfold.grad(function, (0, 1)))(x, x.copy())
    np.testing.assert_array_equal(of_x, [0, 0.5, 0, 0.25, 0])
    np.testing.assert_array_equal(of_y, 0)


def test_an_array_that_is_rebound_unused_adds_nothing():
    def function(x):
        root = x
        for _ in range(5):
            root = np.sqrt(x)
            x = x + 1
        return root.sum()

    np.testing.assert_allclose(on_device(tenfold.grad(function))(np.array([0.0, -3])), [0.25, 0.5])


def test_ints_that_change():
    def function(x, n):
        return np.sum(np.sin(x[:n])) * x[n]

    compiled, x = on_device(tenfold.grad(function)), normal(7)
    for n in (4, 5, 2, 0, -1):
        want = central_differences(function, (x, n), 0)
        np.testing.assert_allclose(compiled(x, n), want, rtol=1e-6, atol=1e-6)
    assert compiled.cache_info().traces == 3


def test_run_time_extents():
    def function(x, m, k):
        n = k[0]
        head = x[:n] * x[2 : k[1]]  # either may be broadcast
        for _ in range(n - 3):  # at times, a negative count
            head = np.cos(head)
        return np.sum(head[::-1] * np.cumsum(head)) + np.sum(np.tanh(m[:n, 1:n] @ m[1:n, :n]))

    compiled = on_device(tenfold.grad(function, (0, 1)))
    x, m = normal(6), normal((4, 4), seed=1)
    for k in map(np.array, ([1, 6], [4, 6], [3, 3], [0, 2])):
        for number, gradient in enumerate(compiled(x, m, k)):
            want = central_differences(function, (x, m, k), number)
            np.testing.assert_allclose(gradient, want, rtol=1e-6, atol=1e-6)


def test_a_variable_of_a_run_time_extent():
    def function(x, k):
        return tenfold.grad(lambda head: np.sum(head[1:] * head[:-1]))(x[: k[0]])

    np.testing.assert_array_equal(on_device(function)(np.arange(6.0), np.array([4])), [1, 2, 4, 2])


def products_of_prefixes(x):
    total = 0.0
    for i in range(1, 6):
        total += np.sum(np.cumprod(x[:i]))
    return total


def parts_of_windows(x):
    windows, total = np.lib.stride_tricks.sliding_window_view(x, 5)[::2], 0.0
    for i in range(1, 6):
        total += np.sum(np.sin(windows[:, :i]))
    return total


@pytest.mark.parametrize("function", [products_of_prefixes, parts_of_windows])
def test_rules_for_static_extents_unroll_the_loop(function):
    check_gradients(function, normal(7), second_order=False)


def test_what_cannot_be_unrolled_is_refused():
    gradient = tenfold.grad(lambda x, k: np.cumprod(x[: k[0]]).sum())
    with pytest.raises(tenfold.TraceError, match="only known when the function runs"):
        gradient(normal(4), np.array([2]))


def test_another_name_is_seen_through_a_swap():
    def function(a, same, other):
        for _ in range(5):
            same[0] = a[1]
            same, other = other, same
        return a.sum()

    a = normal(3)
    with pytest.raises(tenfold.TraceError, match="shares memory"):
        on_device(lambda a, b: tenfold.grad(function)(a, a, b))(a, a.copy())


def test_the_program_does_not_grow_with_the_trip_count():
    def lines(steps):
        def function(x):
            for _ in range(steps):
                x = x + 0.01 * np.sin(x)
            return x.sum()

        return differentiated(tenfold.grad(function), normal(4)).count("\n")

    assert lines(10) == lines(10_000)


def test_a_step_of_one_element_records_only_scalars():
    def function(x):
        for i in range(1, 100):
            x[i] = np.sin(x[i - 1]) * x[i]
        return x[99]

    loops = differentiated(tenfold.grad(function), normal(1000)).split("scf.for")[1:]
    assert len(loops) == 2
    assert not any("tensor<" in loop.partition("}")[0] for loop in loops)
