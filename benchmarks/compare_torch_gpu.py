"""Time PyTorch models on a GPU: eagerly, under Inductor, and with tenfold as the back end.

    compare_torch_gpu.py [--backends eager,inductor,tenfold] [--only NAME,...] [--kernels]

Each pair of a model and a back end compiles in a process of its own, and they are then timed one
at a time. A batch of steps is queued before the host waits. Results must agree with eager mode's,
and products do not use TF32.
"""

import argparse
import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

BACKENDS = ("eager", "inductor", "tenfold")


class LlamaLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, hidden = heads, 11 * width // 4
        self.norms = nn.ParameterList(torch.ones(width) for _ in range(2))
        self.attention = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def normed(self, x: Tensor, number: int) -> Tensor:
        wide = x.float()
        scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)
        return self.norms[number] * (wide * scale).to(x.dtype)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def rotated(y: Tensor) -> Tensor:
            low, high = y.chunk(2, -1)
            return y * cos + torch.cat((-high, low), -1) * sin

        normed = self.normed(x, 0)
        q, k, v = (
            project(normed).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for project in self.attention[:3]
        )
        mixed = functional.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
        x = x + self.attention[3](mixed.transpose(1, 2).flatten(2))
        normed = self.normed(x, 1)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    def __init__(self, width: int = 1024, heads: int = 16, length: int = 512) -> None:
        super().__init__()
        self.layers = nn.ModuleList(LlamaLayer(width, heads) for _ in range(2))
        rates = 1e-4 ** torch.linspace(0, 1, width // heads // 2)
        angles = torch.outer(torch.arange(length), rates).repeat(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, self.cos, self.sin)
        return x


def convolution(before: int, after: int, size: int, stride: int) -> nn.Module:
    layer = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after))


class ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.first, self.second = (
            convolution(before, after, 3, stride),
            convolution(after, after, 3, 1),
        )
        self.shortcut = nn.Identity() if stride == 1 else convolution(before, after, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet() -> nn.Module:
    stem = convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    blocks = (ResidualBlock(*widths) for widths in ((64, 64), (64, 128), (128, 256), (256, 512)))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *blocks, *head)


encoder = partial(nn.TransformerEncoderLayer, 768, 12, 3072, 0.0, "gelu", batch_first=True)

# The model, its input's shape, its dtype, and whether a step trains it.
MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...], torch.dtype, bool]] = {
    "encoder_training_f32": (encoder, (16, 256, 768), torch.float32, True),
    "encoder_training_bf16": (encoder, (16, 256, 768), torch.bfloat16, True),
    "llama_inference_bf16": (Llama, (8, 512, 1024), torch.bfloat16, False),
    "resnet_inference_f32": (resnet, (16, 3, 224, 224), torch.float32, False),
}


def checked_step(name: str, backend: str) -> Callable[[], Tensor]:
    make, shape, dtype, trains = MODELS[name]
    torch.manual_seed(0)
    model = make().to("cuda", dtype).train(trains)
    x, target = (torch.randn(shape, device="cuda", dtype=dtype) for _ in range(2))

    def step(forward: Callable[[Tensor], Tensor]) -> Tensor:
        with torch.set_grad_enabled(trains):
            y = forward(x)
        if not trains:
            return y
        return torch.autograd.grad(y, list(model.parameters()), target)[0]

    ours = partial(step, model if backend == "eager" else torch.compile(model, backend=backend))
    got, want = ours().float(), step(model).float()
    if not (got - want).norm() <= (2e-3 if dtype == torch.float32 else 3e-2) * want.norm():
        raise ValueError("the result differs from eager mode's")
    return ours


def seconds_per_step(step: Callable[[], Tensor], batch: int = 20) -> float:
    samples = []
    for _ in range(9):
        start = time.perf_counter()
        for _ in range(batch):
            step()
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) / batch)
    return statistics.median(samples)


def print_kernels(title: str, step: Callable[[], Tensor]) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
    print(f"{title}: {sum(event.device_time_total for event in events):.0f} µs in kernels")
    for event in (event for event in events if event.device_time_total):
        print(f"  {event.device_time_total:7.0f} {event.count:3} {event.key[:70]}", flush=True)


def measure(name: str, backend: str, kernels: bool, ready: Any, turn: Any, results: Any) -> None:
    warnings.simplefilter("ignore")
    try:
        step = checked_step(name, backend)
    finally:
        ready.wait()
    with turn:
        results[name, backend] = seconds_per_step(step)
        if kernels:
            print_kernels(f"{name}, {backend}", step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backends", default=",".join(BACKENDS))
    parser.add_argument("--only", default=",".join(MODELS))
    parser.add_argument("--kernels", action="store_true", help="list each one's kernels")
    options = parser.parse_args()
    names, backends = options.only.split(","), options.backends.split(",")
    with multiprocessing.Manager() as manager:
        results = manager.dict()
        shared = manager.Barrier(len(names) * len(backends)), manager.Lock(), results
        workers = [
            multiprocessing.Process(target=measure, args=(name, backend, options.kernels, *shared))
            for name in names
            for backend in backends
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        print(f"{'ms per step':24}", *(f"{backend:>9}" for backend in backends))
        for name in names:
            times = (results.get((name, backend), float("nan")) for backend in backends)
            print(f"{name:24}", *(f"{seconds * 1e3:9.2f}" for seconds in times))


if __name__ == "__main__":
    main()
