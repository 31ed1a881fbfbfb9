"""Tables that are filled cell by cell or row by row, and then walked back."""

import math

import numpy as np

from .catalogue import arguments_of
from .data import integers, normal, uniform


def edit_distance(a, b):
    cost = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    cost[:, 0], cost[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            swap = 0 if a[i - 1] == b[j - 1] else 1
            cost[i, j] = min(cost[i - 1, j] + 1, cost[i, j - 1] + 1, cost[i - 1, j - 1] + swap)
    return cost[-1, -1]


@arguments_of(edit_distance, small=(15, 12), realistic=(400, 350))
def two_strands(m, n):
    return integers(0, 4, m, dtype=np.uint8), integers(0, 4, n, seed=1, dtype=np.uint8)


def knapsack(weights, values, capacity):
    n = len(weights)
    best = np.zeros((n + 1, capacity + 1), dtype=np.int64)
    for i, (weight, value) in enumerate(zip(weights, values), start=1):
        best[i] = best[i - 1]
        if weight <= capacity:
            taken = best[i - 1, : capacity + 1 - weight] + value
            best[i, weight:] = np.maximum(best[i - 1, weight:], taken)
    chosen = np.zeros(n, dtype=np.bool_)
    room = capacity
    for i in reversed(range(n)):
        if best[i + 1, room] != best[i, room]:
            chosen[i] = True
            room -= weights[i]
    return best[n, capacity], chosen


@arguments_of(knapsack, small=(14, 45), realistic=(5000, 3000))
def items(n, capacity):
    return integers(1, 60, n), integers(1, 100, n, seed=1), capacity


def viterbi(observations, start, transition, emission):
    steps, states = len(observations), len(start)
    log_transition, log_emission = np.log(transition), np.log(emission)
    came_from = np.zeros((steps, states), dtype=np.int64)
    score = np.log(start) + log_emission[:, observations[0]]
    for t in range(1, steps):
        candidates = score[:, None] + log_transition
        came_from[t] = np.argmax(candidates, axis=0)
        score = np.max(candidates, axis=0) + log_emission[:, observations[t]]
    path = np.empty(steps, dtype=np.int64)
    path[-1] = np.argmax(score)
    for t in range(steps - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path, score.max()


@arguments_of(viterbi, small=(20, 6), realistic=(8000, 32))
def hidden_markov_model(steps, states):
    # With few symbols, paths that take the same steps in another order would tie.
    symbols = 4 * steps
    rng = np.random.default_rng(0)
    transition = rng.dirichlet(np.ones(states), states)
    emission = rng.dirichlet(np.ones(symbols), states)
    return rng.permutation(symbols)[:steps], rng.dirichlet(np.ones(states)), transition, emission


def dynamic_time_warping(x, y, window):
    """The distance within a band about the diagonal, and the length of the best path."""
    n, m = len(x), len(y)
    window = max(window, abs(n - m))
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(max(1, i - window), min(m, i + window) + 1):
            nearest = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = (x[i - 1] - y[j - 1]) ** 2 + nearest
    i, j, length = n, m, 1
    while i > 1 or j > 1:
        diagonal, up, left = cost[i - 1, j - 1], cost[i - 1, j], cost[i, j - 1]
        if diagonal <= up and diagonal <= left:
            i, j = i - 1, j - 1
        elif up <= left:
            i -= 1
        else:
            j -= 1
        length += 1
    return math.sqrt(cost[n, m]), length


@arguments_of(dynamic_time_warping, small=(18, 15, 5), realistic=(700, 660, 100))
def two_recordings(n, m, window):
    x = np.sin(np.linspace(0, 20, n)) + 0.1 * normal(n)
    return x, np.sin(np.linspace(0, 4.5, m) ** 2) + 0.1 * uniform(m), window


def _can_pair(a, b):
    """Bases are A, C, G, U = 0, 1, 2, 3."""
    return a + b == 3 or (a == 2 and b == 3) or (a == 3 and b == 2)


def nussinov(rna, shortest_loop):
    n = len(rna)
    pairs = np.zeros((n, n), dtype=np.int32)
    for span in range(shortest_loop + 1, n):
        for i in range(n - span):
            j = i + span
            best = max(pairs[i + 1, j], pairs[i, j - 1])
            if _can_pair(rna[i], rna[j]):
                best = max(best, pairs[i + 1, j - 1] + 1)
            for k in range(i + 1, j):
                best = max(best, pairs[i, k] + pairs[k + 1, j])
            pairs[i, j] = best
    return pairs


@arguments_of(nussinov, small=(18,), realistic=(130,))
def rna_strand(n):
    return integers(0, 4, n, dtype=np.int8), 3
