"""Models for one step of training, each as NumPy and JAX users write it and as PyTorch users do.

A `bench_*` returns both losses, the parameters and the data. The first loss takes the array
module, `np` or `jax.numpy`.
"""

from itertools import pairwise

import numpy as np

RNG = np.random.default_rng(0)


def _linear(inputs, outputs):
    weight = RNG.standard_normal((inputs, outputs), np.float32) / inputs**0.5
    return [weight, np.zeros(outputs, np.float32)]


def _mlp(batch, widths):
    def loss(np, parameters, x, labels):
        *hidden, (weight, bias) = zip(parameters[::2], parameters[1::2], strict=True)
        for w, b in hidden:
            x = np.maximum(x @ w + b, 0)
        logits = x @ weight + bias
        logits = logits - logits.max(axis=1, keepdims=True)
        return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(batch), labels])

    def torch_loss(functional, parameters, x, labels):
        *hidden, (weight, bias) = zip(parameters[::2], parameters[1::2], strict=True)
        for w, b in hidden:
            x = functional.relu(functional.linear(x, w.T, b))
        return functional.cross_entropy(functional.linear(x, weight.T, bias), labels)

    parameters = [array for pair in pairwise(widths) for array in _linear(*pair)]
    data = RNG.standard_normal((batch, widths[0]), np.float32), RNG.integers(widths[-1], size=batch)
    return loss, torch_loss, parameters, data


def bench_small_mlp():
    return _mlp(64, [32, 64, 64, 10])


def bench_mlp():
    return _mlp(256, [784, 512, 512, 10])


def bench_transformer_layer():
    batch, length, width, heads = 8, 128, 256, 4

    def normalised(np, x, gain, bias):
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5) * gain + bias

    def loss(np, parameters, x, target):
        g1, b1, qkv, qkv_bias, out, out_bias, g2, b2, up, up_bias, down, down_bias = parameters
        mixed = normalised(np, x, g1, b1) @ qkv + qkv_bias
        q, k, v = mixed.reshape(batch, length, 3, heads, -1).transpose(2, 0, 3, 1, 4)
        scores = q @ k.swapaxes(-1, -2) * (width / heads) ** -0.5
        e = np.exp(scores - scores.max(axis=-1, keepdims=True))
        attended = e / e.sum(axis=-1, keepdims=True) @ v
        x = x + attended.transpose(0, 2, 1, 3).reshape(x.shape) @ out + out_bias
        h = normalised(np, x, g2, b2) @ up + up_bias
        h = 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h**3)))
        return np.mean((x + h @ down + down_bias - target) ** 2)

    def torch_loss(functional, parameters, x, target):
        g1, b1, qkv, qkv_bias, out, out_bias, g2, b2, up, up_bias, down, down_bias = parameters
        mixed = functional.linear(functional.layer_norm(x, [width], g1, b1), qkv.T, qkv_bias)
        q, k, v = mixed.reshape(batch, length, 3, heads, -1).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v)
        x = x + functional.linear(attended.transpose(1, 2).reshape(x.shape), out.T, out_bias)
        h = functional.linear(functional.layer_norm(x, [width], g2, b2), up.T, up_bias)
        h = functional.gelu(h, approximate="tanh")
        return functional.mse_loss(x + functional.linear(h, down.T, down_bias), target)

    def norm():
        return [np.ones(width, np.float32), np.zeros(width, np.float32)]

    parameters = [*norm(), *_linear(width, 3 * width), *_linear(width, width), *norm()]
    parameters += [*_linear(width, 4 * width), *_linear(4 * width, width)]
    data = tuple(RNG.standard_normal((2, batch, length, width), np.float32))
    return loss, torch_loss, parameters, data
