"""Time one step of training: the loss, its gradients, and a gradient-descent update.

    compare_training.py [--only NAME,...] [--rounds N]

`tenfold` is value_and_grad on the NumPy source, and `backend` is torch.compile with tenfold as its
backend. The method is that of compare.py. Every system must reach the loss that NumPy finds
for the parameters after its first step, and that loss must have fallen.
"""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from compare import Workloads, collect, load_workloads, median_seconds

PEERS = ("jax", "eager", "inductor")
# A back end cannot avoid PyTorch's own cost for each step, so it is compared within PyTorch.
RIVALS = {"tenfold": PEERS, "backend": PEERS[1:]}
RATE = 1e-3

# Takes a step and gives the loss before it; and gives the parameters as they are now.
Trainer = tuple[Callable[[], Any], Callable[[], list[np.ndarray]]]


def with_tenfold(loss: Callable, parameters: list, data: tuple) -> Trainer:
    import tenfold

    @tenfold.compile
    def step(parameters: list, *data: np.ndarray) -> Any:
        value, gradients = tenfold.value_and_grad(partial(loss, np))(parameters, *data)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter -= RATE * gradient
        return value

    return lambda: step(parameters, *data), lambda: parameters


def with_jax(loss: Callable, parameters: list, data: tuple) -> Trainer:
    import jax

    @partial(jax.jit, donate_argnums=0)
    def update(parameters: list, *data: Any) -> Any:
        value, gradients = jax.value_and_grad(partial(loss, jax.numpy))(parameters, *data)
        return value, [p - RATE * g for p, g in zip(parameters, gradients, strict=True)]

    parameters, data = jax.device_put((parameters, data))

    def step() -> Any:
        value, parameters[:] = update(parameters, *data)
        return value.block_until_ready()

    return step, lambda: list(map(np.array, parameters))


def with_torch(backend: str, loss: Callable, arrays: list, data: tuple) -> Trainer:
    import torch

    # nn.Linear keeps its weight transposed.
    parameters = [torch.from_numpy(np.asfortranarray(a)).requires_grad_() for a in arrays]
    forward = partial(loss, torch.nn.functional, parameters, *map(torch.from_numpy, data))
    torch.compiler.reset()
    if backend != "eager":
        forward = torch.compile(forward, backend=backend, fullgraph=True, dynamic=False)

    def step() -> Any:
        value = forward()
        gradients = torch.autograd.grad(value, parameters)
        with torch.no_grad():
            torch._foreach_add_(parameters, gradients, alpha=-RATE)
        return value.detach()

    return step, lambda: [parameter.detach().numpy() for parameter in parameters]


def measure(system: str, workloads: Workloads) -> None:
    warnings.simplefilter("ignore")
    for name, make in workloads.items():
        loss, torch_loss, parameters, data = make()
        if system in ("tenfold", "jax"):
            step, now = (with_tenfold if system == "tenfold" else with_jax)(loss, parameters, data)
        else:
            backend = "tenfold" if system == "backend" else system
            step, now = with_torch(backend, torch_loss, parameters, data)
        start = time.perf_counter()
        before = float(step())
        first = time.perf_counter() - start
        want = loss(np, now(), *data)
        if abs(float(step()) - want) < 1e-4 * want < want < before:
            time.sleep(0.15)  # lets the BLAS threads of the reference run go to sleep
            row = {"name": name, "first": first, "run": median_seconds(step, (), budget=1.5)}
            print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    workloads = load_workloads(str(Path(__file__).with_name("training_models.py")))
    if options.only:
        workloads = {name: workloads[name] for name in options.only.split(",")}
    if options.worker:
        return measure(options.worker, workloads)

    rows = collect([*PEERS, *RIVALS], options.rounds)
    if missing := [f"{s} on {name}" for s in rows for name in workloads if name not in rows[s]]:
        sys.exit(f"no result, or a wrong one, from {', '.join(missing)}; try --worker SYSTEM")
    print(f"{'ms per step':18}", *(f"{system:>9}" for system in rows), "  best rival / ours")
    for name in workloads:
        times = {system: rows[system][name]["run"] for system in rows}
        ratios = (
            f"{min(map(times.get, peers)) / times[ours]:7.2f}" for ours, peers in RIVALS.items()
        )
        print(f"{name:18}", *(f"{1e3 * time:9.3g}" for time in times.values()), *ratios)
    print("first step, s")
    for name in workloads:
        print(f"{name:18}", *(f"{found[name]['first']:9.2g}" for found in rows.values()))


if __name__ == "__main__":
    main()
