"""Central differences of the plain NumPy function, in float64, are the oracle for gradients."""

import warnings

import comparing
import numpy as np

import tenfold

STEP = 1e-6


def weighted(function):
    """One number that every element of every float result counts towards, each differently."""

    def loss(*arguments):
        results = function(*arguments)
        total = 0.0
        for result in results if isinstance(results, (tuple, list)) else [results]:
            result = np.asarray(result)
            if result.dtype.kind in "fc":
                weights = np.cos(np.arange(result.size) + 1.0).reshape(result.shape)
                total = total + np.sum(result.real * weights)
                if result.dtype.kind == "c":
                    total = total + np.sum(result.imag * weights**2)
        return total

    return loss


def on_device(function):
    return tenfold.compile(function, device=comparing.device)


def copies(arguments):
    return [a.copy("K") if isinstance(a, np.ndarray) else a for a in arguments]


def central_differences(loss, arguments, number):
    def at(index, step):
        moved = copies(arguments)
        if isinstance(moved[number], np.ndarray):
            moved[number][index] += step
        else:
            moved[number] += step
        return loss(*moved)

    gradient = np.zeros_like(arguments[number])
    for index in np.ndindex(gradient.shape):
        for direction in (1, 1j) if gradient.dtype.kind == "c" else (1,):
            change = at(index, STEP * direction) - at(index, -STEP * direction)
            gradient[index] += direction * change / (2 * STEP)
    return gradient


def inexact(arguments):
    return tuple(n for n, a in enumerate(arguments) if np.asarray(a).dtype.kind in "fc")


def check_gradients(function, *arguments, second_order=True):
    """For every float argument. The second order is checked against differences of the first."""
    loss, argnums = weighted(function), inexact(arguments)
    first = on_device(tenfold.value_and_grad(loss, argnums))
    given, expected = copies(arguments), copies(arguments)
    value, gradients = first(*given)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.testing.assert_allclose(value, loss(*expected), rtol=1e-12, atol=1e-12)
        _compare(gradients, loss, arguments, argnums)
    for written, want in zip(given, expected, strict=True):
        np.testing.assert_allclose(written, want, rtol=1e-12, atol=1e-12)
    if second_order:
        second = on_device(tenfold.grad(weighted(tenfold.grad(loss, argnums)), argnums))
        _compare(second(*copies(arguments)), weighted(lambda *a: first(*a)[1]), arguments, argnums)


def _compare(gradients, loss, arguments, argnums):
    for number, gradient in zip(argnums, gradients, strict=True):
        assert type(gradient) is type(arguments[number])
        want = central_differences(loss, arguments, number)
        assert np.shape(gradient) == want.shape and np.asarray(gradient).dtype == want.dtype
        np.testing.assert_allclose(gradient, want, rtol=1e-6, atol=1e-6, equal_nan=False)
