"""Paths, ranks and components."""

import numpy as np

from .catalogue import arguments_of
from .data import compressed_rows, integers, uniform


def _road_lengths(n, density):
    lengths = np.where(uniform(n, n) < density, 1 + 9 * uniform(n, n, seed=1), np.inf)
    np.fill_diagonal(lengths, 0)
    return lengths


def floyd_warshall(lengths):
    distance = lengths.copy()
    for k in range(len(distance)):
        distance = np.minimum(distance, distance[:, k, None] + distance[None, k, :])
    return distance


@arguments_of(floyd_warshall, small=(13, 0.3), realistic=(400, 0.05))
def road_map(n, density):
    return (_road_lengths(n, density),)


def dijkstra(lengths, source):
    n = len(lengths)
    distance = np.full(n, np.inf)
    previous = np.full(n, -1)
    done = np.zeros(n, dtype=np.bool_)
    distance[source] = 0
    while not done.all():
        waiting = np.nonzero(~done)[0]
        u = waiting[np.argmin(distance[waiting])]
        if np.isinf(distance[u]):
            break
        done[u] = True
        through = distance[u] + lengths[u]
        shorter = through < distance
        distance[shorter] = through[shorter]
        previous[shorter] = u
    return distance, previous


@arguments_of(dijkstra, small=(16, 0.25), realistic=(3000, 0.002))
def road_map_with_an_island(n, density):
    lengths = _road_lengths(n, density)
    lengths[:-1, -1] = np.inf
    return lengths, 0


def breadth_first_search(starts, neighbours, source):
    n = len(starts) - 1
    depth = np.full(n, -1)
    queue = np.empty(n, dtype=np.int64)
    queue[0], depth[source] = source, 0
    head, tail = 0, 1
    while head < tail:
        u = queue[head]
        head += 1
        for v in neighbours[starts[u] : starts[u + 1]]:
            if depth[v] >= 0:
                continue
            depth[v] = depth[u] + 1
            queue[tail] = v
            tail += 1
    return depth, queue[:tail]


@arguments_of(breadth_first_search, small=(40,), realistic=(60_000,))
def sparse_graph(n):
    return *compressed_rows(n, n, 1, 9), 0


def pagerank(starts, targets, damping, tolerance):
    n = len(starts) - 1
    degree = np.diff(starts)
    rank = np.full(n, 1 / n)
    for iteration in range(200):
        new = np.full(n, (1 - damping + damping * rank[degree == 0].sum()) / n)
        for page in range(n):
            for edge in range(starts[page], starts[page + 1]):
                new[targets[edge]] += damping * rank[page] / degree[page]
        if np.abs(new - rank).sum() < tolerance:
            return new, iteration
        rank = new
    raise RuntimeError("PageRank did not converge")


@arguments_of(pagerank, small=(20,), realistic=(2500,), tolerance=1e-12)
def web(n):
    return *compressed_rows(n, n, 0, 10), 0.85, 1e-8


def _find(parent, x):
    while parent[x] != x:
        parent[x] = parent[parent[x]]
        x = parent[x]
    return x


def union_find(n, edges):
    """The root and the size of each connected component."""
    parent = np.arange(n)
    size = np.ones(n, dtype=np.int64)
    for u, v in edges:
        a, b = _find(parent, u), _find(parent, v)
        if a == b:
            continue
        if size[a] < size[b]:
            a, b = b, a
        parent[b] = a
        size[a] += size[b]
    for x in range(n):
        parent[x] = _find(parent, x)
    roots = np.unique(parent)
    return roots, size[roots]


@arguments_of(union_find, small=(30, 24), realistic=(50_000, 40_000))
def edge_list(n, edges):
    return n, integers(0, n, edges, 2)
