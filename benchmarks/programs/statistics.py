"""Fitting, clustering and resampling."""

import math

import numpy as np

from .catalogue import arguments_of
from .data import integers, normal, uniform


def lloyd_clusters(points, centres):
    for _ in range(100):
        label = np.argmin(((points[:, None] - centres) ** 2).sum(axis=2), axis=1)
        total = np.zeros_like(centres)
        np.add.at(total, label, points)
        moved = total / np.bincount(label, minlength=len(centres))[:, None]
        if np.abs(moved - centres).max() < 1e-12:
            break
        centres = moved
    return centres, label


@arguments_of(lloyd_clusters, small=(150, 5), realistic=(5000, 8))
def cloud(n, clusters):
    points = normal(n, 2)
    return points, points[:clusters].copy()


def library_calls_between_kernels(x, y):
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    weights = np.linalg.solve(x.T @ x + 0.1 * np.eye(x.shape[1]), x.T @ y)
    error = y - x @ weights
    return weights, np.abs(np.fft.rfft(error)) ** 2, np.sort(error)[-5:], np.median(error)


@arguments_of(library_calls_between_kernels, small=(64, 6), realistic=(2**17, 20))
def regression_data(n, features):
    return normal(n, features), normal(n, seed=1)


def statistics_of_a_selection(values, group):
    means = np.zeros(10)
    for g in range(10):
        means[g] = values[(group == g) & ~np.isnan(values)].mean()
    return means


@arguments_of(statistics_of_a_selection, small=(300,), realistic=(2_000_000,))
def survey_with_gaps(n):
    values = normal(n)
    values[::97] = np.nan
    return values, integers(0, 10, n, seed=1)


def gaussian_mixture(x, means, tolerance):
    """Expectation-maximisation in one dimension."""
    k = len(means)
    weights, variances = np.full(k, 1 / k), np.full(k, x.var())
    previous = -math.inf
    for iteration in range(500):
        density = np.empty((len(x), k))
        for j in range(k):
            scale = weights[j] / math.sqrt(2 * math.pi * variances[j])
            density[:, j] = scale * np.exp(-((x - means[j]) ** 2) / (2 * variances[j]))
        evidence = density.sum(axis=1)
        likelihood = np.log(evidence).mean()
        if iteration > 0 and abs(likelihood - previous) < tolerance:
            break
        previous = likelihood
        responsibility = density / evidence[:, None]
        counts = responsibility.sum(axis=0)
        weights = counts / len(x)
        means = responsibility.T @ x / counts
        variances = (responsibility * (x[:, None] - means) ** 2).sum(axis=0) / counts
    return weights, means, variances, iteration


@arguments_of(gaussian_mixture, small=(120,), realistic=(30_000,))
def three_populations(n):
    return normal(n) + 4.0 * integers(-1, 2, n, seed=1), np.array([-2.0, 0.5, 3.0]), 1e-7


def _correlation(x, y):
    dx, dy = x - x.mean(), y - y.mean()
    return np.sum(dx * dy) / math.sqrt(np.sum(dx**2) * np.sum(dy**2))


def bootstrap(x, y, resamples):
    """An interval for a correlation without outliers, and the share of points in a resample."""
    estimates = np.empty(len(resamples))
    distinct = 0
    for b, indices in enumerate(resamples):
        xs, ys = x[indices], y[indices]
        keep = np.abs(ys - np.median(ys)) < 2.5 * ys.std()
        estimates[b] = _correlation(xs[keep], ys[keep])
        distinct += len(np.unique(indices))
    low, high = np.percentile(estimates, [2.5, 97.5])
    return low, high, distinct / resamples.size


@arguments_of(bootstrap, small=(40, 12), realistic=(500, 1000))
def paired_sample(n, resamples):
    x = normal(n)
    return x, 0.6 * x + normal(n, seed=1), integers(0, n, resamples, n)


def _sigmoid(z):
    return 1 / (1 + np.exp(-z))


def logistic_regression(x, y, ridge):
    """Newton's method. Return the coefficients and their standard errors."""
    assert len(x) == len(y) and ridge >= 0
    beta = np.zeros(x.shape[1])
    while True:
        p = _sigmoid(x @ beta)
        gradient = x.T @ (y - p) - ridge * beta
        hessian = (x.T * (p * (1 - p))) @ x + ridge * np.eye(len(beta))
        step = np.linalg.solve(hessian, gradient)
        beta += step
        if np.linalg.norm(step) < 1e-8:
            return beta, np.sqrt(np.diag(np.linalg.inv(hessian)))


@arguments_of(logistic_regression, small=(100, 5), realistic=(60_000, 20))
def labelled_sample(n, features):
    x = normal(n, features)
    return x, (uniform(n, seed=2) < _sigmoid(x @ normal(features, seed=1))).astype(float), 0.1
