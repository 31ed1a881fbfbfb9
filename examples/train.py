"""Train a small network to tell three spirals apart: `python examples/train.py [DEVICE]`."""

import sys
from itertools import pairwise

import numpy as np

import tenfold


def spirals(rng, count=384, arms=3):
    labels = np.arange(count) % arms
    radius = rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / arms + 4 * radius + rng.normal(0, 0.15, count)
    return (radius * [np.cos(angle), np.sin(angle)]).T.astype(np.float32), labels


def predict(layers, x):
    for weight, bias in layers[:-1]:
        x = np.tanh(x @ weight + bias)
    weight, bias = layers[-1]
    return x @ weight + bias


def cross_entropy(layers, x, labels):
    logits = predict(layers, x)
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(x)), labels])


@tenfold.compile
def step(layers, x, labels, rate):
    """The forward pass, the backward pass and the update are one compiled call."""
    loss, gradients = tenfold.value_and_grad(cross_entropy)(layers, x, labels)
    for layer, slopes in zip(layers, gradients, strict=True):
        for parameter, slope in zip(layer, slopes, strict=True):
            parameter -= rate * slope
    return loss


def train(device="cpu", steps=500):
    rng = np.random.default_rng(0)
    x, labels = (tenfold.tensor(array, device=device) for array in spirals(rng))
    layers = [
        [
            tenfold.tensor(a, np.float32, device)
            for a in (rng.normal(0, 2 / m**0.5, (m, n)), [0] * n)
        ]
        for m, n in pairwise([2, 32, 32, 3])
    ]
    losses = [step(layers, x, labels, 0.3).item() for _ in range(steps)]
    for number in [*range(0, steps, steps // 10), steps - 1]:
        print(f"step {number:4}  loss {losses[number]:.4f}")
    accuracy = np.mean(predict(layers, x).argmax(axis=1) == labels).item()
    print(f"accuracy {accuracy:.1%}, {step.cache_info()}")
    return losses, accuracy


if __name__ == "__main__":
    train(*sys.argv[1:2])
