"""The GPT-2 example, with the weights of distilgpt2, against transformers."""

import torch
from comparing import compile_for_device
from transformers import AutoModelForCausalLM

from examples import gpt2


def test_greedy_tokens_equal_those_of_transformers():
    model, tokenizer = gpt2.load(gpt2.DEFAULT_MODEL)
    prompt, count = tokenizer.encode("The best way to learn mathematics is").ids, 20
    ids = torch.tensor([prompt])
    want = AutoModelForCausalLM.from_pretrained(gpt2.DEFAULT_MODEL).generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
    )
    got = gpt2.generate(compile_for_device(gpt2.forward), model, prompt, count)
    assert prompt + got.tokens == want[0].tolist()
