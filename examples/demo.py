"""Compile one function, show its IR, check it against NumPy, and time both."""

import timeit

import numpy as np

import tenfold


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def milliseconds(function, x):
    return 1e3 * min(timeit.repeat(lambda: function(x), number=3, repeat=5)) / 3


def main():
    compiled = tenfold.compile(gelu)
    x = np.random.default_rng(0).standard_normal((1024, 4096), dtype=np.float32)

    lowered = compiled.lower(x)
    print(f"The traced function:\n\n{lowered.ir('tensor')}")
    print(f"Fused into {lowered.kernel_count} kernel:\n\n{lowered.ir('fused')}")

    got, want = compiled(x), gelu(x)
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
    print(f"The result matches NumPy's; the largest difference is {np.abs(got - want).max():.1e}.")

    plain, fast = milliseconds(gelu, x), milliseconds(compiled, x)
    print(f"NumPy {plain:.2f} ms, tenfold {fast:.2f} ms: {plain / fast:.1f} times as fast.")


if __name__ == "__main__":
    main()
