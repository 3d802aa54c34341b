"""A preset's model under SGLD with torchdiffeq's dopri5, backpropagated through its steps.

Arguments: the problem file, the device, the preset, and `keep` to hold every step's weights.
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
import torchdiffeq
from torch import Tensor
from torch.nn import functional

REPEATS, STEPS = 5, 20
TOLERANCE = 1e-3

torch.set_float32_matmul_precision("high")
torch.backends.cudnn.benchmark = True
torch.manual_seed(0)

problem, device, keep = np.load(sys.argv[1]), sys.argv[2], "keep" in sys.argv[4:]
images, labels = (torch.tensor(problem[name], device=device) for name in ("images", "labels"))
batch_size, step_size, prior_scale = problem["settings"].tolist()
weights = {
    name: torch.tensor(problem[name], device=device, requires_grad=True)
    for name in problem
    if name.startswith("layers.")
}
span, kept, calls = torch.tensor([0.0, 1.0], device=device), [], []


def layer(name: str) -> tuple[Tensor, Tensor]:
    return weights[f"layers.{name}.weight"], weights[f"layers.{name}.bias"]


def solve(field: Callable[[Tensor, Tensor], Tensor], state: Tensor) -> Tensor:
    def counted(time: Tensor, values: Tensor) -> Tensor:
        calls[-1] += 1
        return field(time, values)

    options = {"method": "dopri5", "rtol": TOLERANCE, "atol": TOLERANCE}
    return torchdiffeq.odeint(counted, state, span, **options)[-1]


def reference_model(values: Tensor) -> Tensor:
    for name in ("0", "2", "4"):
        values = functional.max_pool2d(functional.conv2d(values, *layer(name), padding=1).relu(), 2)
    values = values.flatten(1)
    for block in ("7", "8"):

        def field(_time: Tensor, state: Tensor, block: str = block) -> Tensor:
            for index in range(3):
                state = functional.linear(state, *layer(f"{block}.field.{index}")).relu()
            return state

        values = solve(field, values)
    return functional.linear(values, *layer("9"))


def odenet(values: Tensor) -> Tensor:
    gains = {name: 1 + weight for name, weight in weights.items() if name.endswith("extra_gain")}

    def norm(name: str, images: Tensor) -> Tensor:
        gain, bias = gains[f"layers.{name}.extra_gain"], weights[f"layers.{name}.bias"]
        return functional.group_norm(images, 32, gain, bias)

    def field(time: Tensor, state: Tensor) -> Tensor:
        for first, second in (("5.field.0", "5.field.2"), ("5.field.3", "5.field.5")):
            state = torch.cat([norm(first, state).relu(), time.expand_as(state[:, :1])], dim=1)
            state = functional.conv2d(state, *layer(second), padding=1)
        return norm("5.field.6", state)

    values = functional.conv2d(values, *layer("0"))
    for first, second in (("1", "2"), ("3", "4")):
        values = functional.conv2d(norm(first, values).relu(), *layer(second), stride=2, padding=1)
    values = norm("6", solve(field, values)).relu().mean(dim=(2, 3))
    return functional.linear(values, *layer("8"))


model = {"mnist-sgld": reference_model, "mnist-odenet": odenet}[sys.argv[3]]


def step() -> Tensor:
    calls.append(0)
    batch = torch.randint(len(labels), (int(batch_size),), device=device)
    loss = functional.cross_entropy(model(images[batch]), labels[batch])
    gradients = torch.autograd.grad(loss, list(weights.values()))
    with torch.no_grad():
        for weight, gradient in zip(weights.values(), gradients, strict=True):
            gradient.add_(weight, alpha=1 / (prior_scale**2 * len(labels)))
            weight.sub_(gradient, alpha=step_size)
            weight.add_(torch.randn_like(weight), alpha=(2 * step_size / len(labels)) ** 0.5)
        if keep:
            kept.append(torch.cat([weight.flatten() for weight in weights.values()]))
    return loss.detach()


def timed_steps() -> tuple[float, float]:
    started = time.perf_counter()
    loss = float(torch.stack([step() for _ in range(STEPS)]).median())
    return (time.perf_counter() - started) / STEPS, loss


timed_steps()
if keep:
    torch.cuda.reset_peak_memory_stats()
    allocated_bytes = torch.cuda.memory_allocated()
seconds, losses = zip(*(timed_steps() for _ in range(REPEATS)), strict=True)
result = {"step_seconds": seconds, "loss": np.median(losses), "nfe": np.mean(calls[STEPS:])}
result["version"] = torchdiffeq.__version__
if keep:
    growth_bytes = torch.cuda.memory_allocated() - allocated_bytes
    result["growth_bytes_per_step"] = growth_bytes / (REPEATS * STEPS)
    result |= {"steps": len(kept), "gpu_peak_bytes": torch.cuda.max_memory_allocated()}
print(json.dumps(result))
