"""Forward passes of neural networks."""

from itertools import pairwise

import numpy as np

from .catalogue import arguments_of
from .data import normal


def window_filter(images, weights):
    size = weights.shape[0]
    count, height, width, _ = images.shape
    out = np.empty((count, height - size + 1, width - size + 1, weights.shape[-1]))
    for y in range(out.shape[1]):
        for x in range(out.shape[2]):
            patch = images[:, y : y + size, x : x + size, :, None]
            out[:, y, x] = (patch * weights).sum(axis=(1, 2, 3))
    return out


@arguments_of(window_filter, small=(2, 9), realistic=(8, 64))
def colour_images(count, side):
    return normal(count, side, side, 3), normal(3, 3, 3, 8, seed=1)


def layers_in_a_list(x, layers):
    for layer in layers:
        x = np.tanh(x @ layer["w"] + layer["b"])
    return {"output": x, "energy": (x**2).mean()}


@arguments_of(layers_in_a_list, small=(8, 1), realistic=(8192, 6))
def perceptron(batch, scale):
    widths = [scale * width for width in (20, 50, 30, 40, 30, 4)]
    layers = [{"w": normal(m, n) / m**0.5, "b": normal(n)} for m, n in pairwise(widths)]
    return normal(batch, widths[0], seed=1), layers


def _convolve(x, filters, bias):
    count, _, height, width = x.shape
    channels, _, size, _ = filters.shape
    out = np.zeros((count, channels, height - size + 1, width - size + 1), dtype=x.dtype)
    for c in range(channels):
        for i in range(out.shape[2]):
            for j in range(out.shape[3]):
                window = x[:, :, i : i + size, j : j + size]
                out[:, c, i, j] = np.sum(window * filters[c], axis=(1, 2, 3)) + bias[c]
    return out


def _max_pool(x):
    count, channels, height, width = x.shape
    out = np.empty((count, channels, height // 2, width // 2), dtype=x.dtype)
    for i in range(height // 2):
        for j in range(width // 2):
            out[:, :, i, j] = np.max(x[:, :, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2], axis=(2, 3))
    return out


def convolutional_network(images, filters1, bias1, filters2, bias2, weights, bias):
    x = _max_pool(np.maximum(_convolve(images, filters1, bias1), 0))
    x = _max_pool(np.maximum(_convolve(x, filters2, bias2), 0))
    logits = x.reshape(len(x), -1) @ weights + bias
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


@arguments_of(
    convolutional_network, small=(2, 16, 3, 5, 5), realistic=(64, 28, 5, 6, 16), tolerance=1e-4
)
def digits_and_weights(count, side, size, first, second):
    pooled = ((side - size + 1) // 2 - size + 1) // 2
    shapes = [(first, 1, size, size), (first,), (second, first, size, size), (second,)]
    shapes += [(second * pooled**2, 10), (10,)]
    parameters = [0.1 * normal(*shape, seed=seed) for seed, shape in enumerate(shapes, 1)]
    return tuple(a.astype(np.float32) for a in (normal(count, 1, side, side), *parameters))
