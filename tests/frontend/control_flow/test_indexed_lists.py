"""Lists at run-time indices, grids, and searches and comparisons of run-time numbers."""

import copy

import numpy as np
import pytest
from comparing import assert_same, assert_values, check, compile_for_device, normal, refusal

import tenfold

X, COSTS = normal(40), normal((40, 40))
KEYS = np.random.default_rng(0).integers(0, 40, 45)
MOVES, DX = [(0, 1), (1, 0), (0, -1), (-1, 0)], (1, 2.5, 3, 4)
LONG, MAZE = [i / 2 for i in range(100)], np.arange(1600).reshape(40, 40).tolist()


def route(costs):
    n = len(costs)
    table = [[0.0] * n for _ in range(n)]
    for i in range(1, n):
        for j in range(1, n):
            options = [table[i - 1][j], table[i][j - 1], table[i - 1][j - 1]]
            way = options.index(min(options))
            table[i][j] = options[way] + costs[i, j] * [1.0, 1.0, 1.5][way]
    return (float(table[-1][-1]), table)


def rolling_rows(a, b):
    prev = list(range(len(b) + 1))
    for i, u in enumerate(a):
        cur = [i + 1]
        for j, v in enumerate(b):
            cur.append(min(prev[j + 1] + 1, cur[j] + 1, prev[j] + (u != v)))
        prev = cur
    return prev


def knapsack(w, v, cap):
    cap = int(cap)
    best = [0] * (cap + 1)
    for i in range(len(w)):
        for c in range(cap, w[i] - 1, -1):
            best[c] = max(best[c], best[c - w[i]] + v[i])
    return (best, max(best), np.array(best))


def common_subsequence(a, b):
    m, n = (len(a), len(b))
    L = [[None] * (n + 1) for i in range(m + 1)]
    for i in range(m + 1):
        for j in range(n + 1):
            if i == 0 or j == 0:
                L[i][j] = 0
            elif a[i - 1] == b[j - 1]:
                L[i][j] = L[i - 1][j - 1] + 1
            else:
                L[i][j] = max(L[i - 1][j], L[i][j - 1])
    return (L[m][n], L)


def sieve(n):
    f = [True] * (n + 1)
    f[0] = f[1] = False
    for i in range(2, int(n**0.5) + 1):
        if f[i]:
            f[i * i :: i] = [False] * len(range(i * i, n + 1, i))
    return ([i for i, v in enumerate(f) if v], sum(f), f.count(True), any(f), all(f))


def insertion_sort(x):
    xs = list(x)
    for i in range(1, len(xs)):
        j = i
        while j > 0 and xs[j - 1] > xs[j]:
            xs[j - 1], xs[j] = (xs[j], xs[j - 1])
            j -= 1
    return (xs, xs == sorted(x), xs < x.tolist(), xs != x.tolist())


def lookups(a, ws):
    r = c = 0
    t = 0
    for k in a:
        dr, dc = MOVES[k]
        r += dr
        c += dc
        t += DX[k] * ws[-k] + LONG[r] + MAZE[r][c]
    for v in LONG:
        t += v * a[0]
    return (r, c, t)


def one_row_many_times(k):
    g = [[0] * 5] * 40
    for i in k:
        g[i][i % 5] += i
    return g


def adjacency_lists(k):
    adj = [[] for _ in range(40)]
    for i in range(44):
        adj[k[i]].append(int(k[i + 1]))
    dist = [-1] * 40
    q = [(int(k[0]), 0)]
    while q:
        u, d = q.pop(0)
        if dist[u] < 0:
            dist[u] = d
            for v in adj[u]:
                q.append((v, d + 1))
    return (dist, adj)


def swapped_rows(a):
    m = a.tolist()
    n = len(m)
    for c in range(n):
        piv = c
        for r in range(c + 1, n):
            if abs(m[r][c]) > abs(m[piv][c]):
                piv = r
        m[c], m[piv] = (m[piv], m[c])
        for r in range(c + 1, n):
            f = m[r][c] / m[c][c]
            m[r] = [u - f * v for u, v in zip(m[r], m[c], strict=True)]
    return m


def ints_beyond_64_bits(x):
    f = [0] * 100
    f[1] = 1
    for i in range(2, 100):
        f[i] = f[i - 1] + f[i - 2]
    return (f, x * 2)


def written_after_it_is_stored(k):
    g = []
    for i in range(20):
        row = [k[i], i + 1]
        if i > 10:
            g.append(row)
        row[0] = -1
    return g


def a_row_in_two_grids(k):
    g = [[0] * 4 for _ in range(40)]
    h = [[1] * 4 for _ in range(40)]
    for i in range(20):
        h[i] = g[i + 1]
        g[i + 1][0] = k[i]
    return (g, h)


def which_row_it_is(k):
    g = [[0] * 4] * 6
    for i in range(6):
        g[i][0] = k[i]
    return (g[0] is g[1], g)


def layers(x):
    ws = [np.ones(40) * i for i in range(6)]
    fs = [np.sin, np.cos] * 3
    sc = [1.0, 2, 3, 4, 5, 6]
    acts = [None] * 6
    shape = [1] * 6
    for i in range(6):
        x = fs[i](x * ws[i]) * sc[i]
        acts[i] = x
        sc[i] = 0
        shape[i] = 1 + (i == 2) * 39
    return (x.reshape(shape), acts, sc)


COMPILED = {
    route: (COSTS,),
    rolling_rows: (KEYS % 4, KEYS[5:] % 3),
    knapsack: (KEYS[:40] % 8 + 1, X, np.array(30)),
    common_subsequence: (KEYS % 4, KEYS[5:] % 3),
    sieve: (500,),
    insertion_sort: (X,),
    lookups: (KEYS % 4, [1.5, 2.5, 3.5, 4.5]),
    one_row_many_times: (KEYS,),
    adjacency_lists: (KEYS,),
    swapped_rows: (COSTS[:8, :8],),
}


@pytest.mark.parametrize("function", COMPILED)
def test_the_loops_are_compiled(function):
    compiled = check(function, *COMPILED[function])
    assert compiled.lower(*COMPILED[function]).ir().count("\n") < 1500


@pytest.mark.parametrize(
    "function", [written_after_it_is_stored, a_row_in_two_grids, which_row_it_is]
)
def test_where_a_copy_of_a_row_would_show_it_is_unrolled(function):
    check(function, KEYS)


@pytest.mark.parametrize("function", [layers, ints_beyond_64_bits])
def test_an_unrolled_loop_keeps_pythons_lists(function):
    assert "scf" not in check(function, X, ulps=1024).lower(X).ir()


def test_the_program_does_not_grow_with_the_grid():
    def cube(x):
        n = len(x)
        grid = [[[0] * n for _ in range(n)] for _ in range(n)]
        for i in range(n):
            grid[i][-i][1] = grid[i - 1][0][1] + x[i]
        return grid

    small, large = (tenfold.compile(cube).lower(normal(n)).ir().count("\n") for n in (12, 90))
    assert small == large


def test_copies_of_a_grid_share_rows_as_in_python():
    def f(keys):
        grid = [[0] * 3 for _ in range(40)]
        grid[keys[0]] = grid[keys[1]]
        shallow, deep = copy.copy(grid), copy.deepcopy(grid)
        for key in keys:
            grid[key][0] += 1
            deep[key][1] -= 1
        return grid, shallow, deep, grid == deep

    _, _, deep, _ = check(f, KEYS)(KEYS)
    assert deep[KEYS[0]] is deep[KEYS[1]] and deep[0] is not deep[1]


def test_tolist():
    def f(a):
        cube = (a > 0).reshape(4, 10, 40)
        return (
            a[:2, :2].astype("f4").tolist(),
            a[0, 0].tolist(),
            a[a[:, 0] > 0].tolist(),
            cube.tolist(),
        )

    check(f, COSTS)


def test_short_sequences_need_no_loop():
    def f(x):
        a, b, c = x[0], x[1], x[2]
        ordered = sorted([(a, 0), (b, 1), (a, 2)], reverse=True)
        return ordered, (a, 1) < (b, 2), [a, b] == [a, c], min((a, 0), (b, 1)), [a, b, a].count(a)

    assert "scf.for" not in check(f, X).lower(X).ir()


def test_the_size_may_keep_changing():
    def f(x, n):
        totals = [0] * (n + 1)
        for i in range(n):
            totals[i + 1] = totals[i] + x[i]
        return totals

    compiled = compile_for_device(f)
    for n in (5, 6, 7, 0, 30):
        assert_same(compiled(X, n), f(X, n))
    assert compiled.cache_info().traces == 3


def stored_past_the_end(keys):
    counts = [0] * 30
    for key in keys:
        counts[key] = 1


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (stored_past_the_end, IndexError, "list assignment index out of range"),
        (lambda keys: list(keys)[keys[0] - 99], IndexError, "list index out of range"),
        (lambda keys: (1, 2, 3)[keys[0] + 5], IndexError, "tuple index out of range"),
        (lambda keys: [keys[0], keys[1]].index(99), ValueError, "not in list"),
        (lambda keys: np.array([[0] * key for key in keys]), ValueError, "inhomogeneous"),
    ],
)
def test_errors_are_pythons(function, error, message):
    with pytest.raises(error, match=message):
        compile_for_device(function)(KEYS)


def test_a_nan_is_found_as_the_least_but_not_sorted():
    def least(x):
        options = [x[0], x[1], x[2]]
        return options.index(min(options))

    check(least, x := np.array([np.nan, np.nan, 1]))
    assert "NaN" in refusal(lambda x: sorted(x), x)


def test_gradient():
    def f(x):
        grid = [[0.0] * 3 for _ in range(40)]
        for i in range(40):
            grid[i][i % 3] = x[i] ** 2 * [1, 2, 3][i % 3]
        return np.array(grid).sum()

    assert_values(tenfold.grad(f)(X), 2 * X * (np.arange(40) % 3 + 1), ulps=4)
