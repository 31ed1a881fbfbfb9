"""The GPT-2 example, with small random weights."""

import numpy as np
import pytest
from comparing import compile_for_device

from examples import gpt2

WIDTH, VOCABULARY, CONTEXT = 24, 50, 64
PROMPT = [3, 41, 7, 7, 19, 0, 28]


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    def linear(inputs, outputs):
        return gpt2.Affine(normal(inputs, outputs) / inputs**0.5, 0.1 * normal(outputs))

    def norm():
        return gpt2.Affine(1 + 0.1 * normal(WIDTH), 0.1 * normal(WIDTH))

    def block():
        attention = linear(WIDTH, 3 * WIDTH), linear(WIDTH, WIDTH)
        mlp = linear(WIDTH, 4 * WIDTH), linear(4 * WIDTH, WIDTH)
        return gpt2.Block(norm(), *attention, norm(), *mlp)

    # Large token embeddings would make the model repeat its last token.
    embeddings = 0.2 * normal(VOCABULARY, WIDTH), normal(CONTEXT, WIDTH)
    return gpt2.Model(*embeddings, [block(), block()], norm(), heads=3)


def test_the_cache_gives_the_logits_of_a_whole_pass(model):
    whole = gpt2.forward(model, *gpt2.empty_cache(model), np.array(PROMPT), 0)
    cache = gpt2.empty_cache(model)
    gpt2.forward(model, *cache, np.array(PROMPT[:4]), 0)
    in_parts = gpt2.forward(model, *cache, np.array(PROMPT[4:]), 4)
    np.testing.assert_allclose(in_parts, whole, atol=1e-5)


def test_generation_equals_numpy_s_with_no_trace_per_token(model):
    compiled = compile_for_device(gpt2.forward)
    expected_cache = gpt2.empty_cache(model)
    traces = []

    def checked(model, keys, values, tokens, position):
        logits = compiled(model, keys, values, tokens, position)
        want = gpt2.forward(model, *expected_cache, tokens, position)
        for got, expected in zip((logits, keys, values), (want, *expected_cache), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-4, strict=True)
        traces.append(compiled.cache_info().traces)
        return logits

    count = CONTEXT - len(PROMPT) + 1  # the last step fills the cache
    want = gpt2.generate(gpt2.forward, model, PROMPT, count).tokens
    assert len(set(want)) > 10
    assert gpt2.generate(checked, model, PROMPT, count).tokens == want
    assert traces[-1] == traces[10] <= 8
