"""Continue a text with GPT-2, in plain NumPy: `python examples/gpt2.py "Once upon a time"`.

Loading a model needs the `gpt2` extra: `pip install '.[gpt2]'`.
"""

import argparse
import json
import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tenfold

DEFAULT_MODEL = "distilbert/distilgpt2"


class Affine(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


class Block(NamedTuple):
    attention_norm: Affine
    attention_in: Affine
    attention_out: Affine
    mlp_norm: Affine
    mlp_in: Affine
    mlp_out: Affine


class Model(NamedTuple):
    token_embedding: np.ndarray
    position_embedding: np.ndarray
    blocks: list[Block]
    final_norm: Affine
    heads: int


class Generated(NamedTuple):
    tokens: list[int]
    prompt_seconds: float
    """The pass over the prompt, which gives the first new token."""
    generation_seconds: float


def linear(x, layer):
    return x @ layer.weight + layer.bias


def layer_norm(x, layer):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred**2).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * layer.weight + layer.bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def attention(x, block, keys, values, layer, position):
    n, width = x.shape
    _, heads, _, size = keys.shape
    q, k, v = linear(x, block.attention_in).reshape(n, 3, heads, size).transpose(1, 2, 0, 3)
    keys[layer, :, position : position + n] = k
    values[layer, :, position : position + n] = v
    scores = q @ keys[layer, :, : position + n].transpose(0, 2, 1) / math.sqrt(size)
    visible = np.arange(position + n) <= position + np.arange(n)[:, None]
    mixed = softmax(np.where(visible, scores, -np.inf)) @ values[layer, :, : position + n]
    return linear(mixed.transpose(1, 0, 2).reshape(n, width), block.attention_out)


def forward(model, keys, values, tokens, position):
    """Add `tokens` to the cache, after `position` earlier ones. Return the next token's logits."""
    x = model.token_embedding[tokens] + model.position_embedding[position : position + len(tokens)]
    for layer, block in enumerate(model.blocks):
        x = x + attention(layer_norm(x, block.attention_norm), block, keys, values, layer, position)
        x = x + linear(gelu(linear(layer_norm(x, block.mlp_norm), block.mlp_in)), block.mlp_out)
    return model.token_embedding @ layer_norm(x[-1], model.final_norm)


def empty_cache(model):
    """Keys and values, each indexed by layer, head, position and feature."""
    context, width = model.position_embedding.shape
    shape = (len(model.blocks), model.heads, context, width // model.heads)
    return np.zeros(shape, np.float32), np.zeros(shape, np.float32)


def generate(step, model, prompt, count):
    """Choose the likeliest token, `count` times. `step` is `forward`, compiled or not."""
    keys, values = empty_cache(model)
    start = time.perf_counter()
    tokens = [int(step(model, keys, values, np.array(prompt), 0).argmax())]
    prompted = time.perf_counter()
    for position in range(len(prompt), len(prompt) + count - 1):
        tokens.append(int(step(model, keys, values, np.array(tokens[-1:]), position).argmax()))
    return Generated(tokens, prompted - start, time.perf_counter() - prompted)


def from_checkpoint(tensors, layers, heads):
    """Make a model from arrays under the names that Hugging Face gives them."""
    arrays = {
        name.removeprefix("transformer."): np.asarray(array, np.float32)
        for name, array in tensors.items()
    }

    def affine(name):
        return Affine(arrays[f"{name}.weight"], arrays[f"{name}.bias"])

    parts = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
    blocks = [Block(*(affine(f"h.{layer}.{part}") for part in parts)) for layer in range(layers)]
    return Model(arrays["wte.weight"], arrays["wpe.weight"], blocks, affine("ln_f"), heads)


def load(source):
    """The model and the tokenizer in a folder, or under a name on the Hugging Face hub."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    def fetch(name):
        return str(Path(source, name)) if Path(source).is_dir() else hf_hub_download(source, name)

    config = json.loads(Path(fetch("config.json")).read_text())
    if config.get("model_type") != "gpt2":
        raise ValueError(f"its type is {config.get('model_type')!r}, not 'gpt2'")
    tensors = load_file(fetch("model.safetensors"))
    model = from_checkpoint(tensors, config["n_layer"], config["n_head"])
    return model, Tokenizer.from_file(fetch("tokenizer.json"))


def main():
    parser = argparse.ArgumentParser(description="Continue a text with GPT-2, greedily.")
    parser.add_argument("prompt", nargs="?", default="The best way to learn mathematics is")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--numpy", action="store_true", help="do not compile")
    options = parser.parse_args()
    if not options.prompt or options.tokens < 1:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")
    try:
        model, tokenizer = load(options.model)
    except ImportError as error:
        parser.error(f"{error}; install the extra with: pip install '.[gpt2]'")
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {options.model}: {error}")
    prompt = tokenizer.encode(options.prompt).ids
    if len(prompt) + options.tokens > (context := len(model.position_embedding)):
        parser.error(f"{len(prompt)} + {options.tokens} tokens exceed the context of {context}")

    step = forward if options.numpy else tenfold.compile(forward)
    if not options.numpy:
        first = generate(step, model, prompt, min(options.tokens, 16))
        print(f"warm-up: {first.prompt_seconds + first.generation_seconds:.1f} s, with compilation")
    tokens, prompt_seconds, seconds = generate(step, model, prompt, options.tokens)
    print(tokenizer.decode(prompt + tokens, skip_special_tokens=False))
    print(f"prompt: {len(prompt)} tokens in {prompt_seconds * 1e3:.0f} ms")
    if steps := len(tokens) - 1:
        print(
            f"generation: {steps} steps in {seconds * 1e3:.0f} ms, {steps / seconds:.1f} a second"
        )


if __name__ == "__main__":
    main()
