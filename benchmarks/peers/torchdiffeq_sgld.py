"""The reference model under SGLD with torchdiffeq's dopri5, backpropagated through its steps.

Arguments: the problem file, the device, and `keep` to copy every step's weights on the device.
"""

import json
import sys
import time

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

problem, device, keep = np.load(sys.argv[1]), sys.argv[2], "keep" in sys.argv[3:]
images, labels = (torch.tensor(problem[name], device=device) for name in ("images", "labels"))
batch_size, step_size, prior_scale = problem["settings"].tolist()
weights = {
    name: torch.tensor(problem[name], device=device, requires_grad=True)
    for name in problem
    if name.startswith("layers.")
}
span, kept = torch.tensor([0.0, 1.0], device=device), []


def layer(name: str) -> tuple[Tensor, Tensor]:
    return weights[f"layers.{name}.weight"], weights[f"layers.{name}.bias"]


def ode_block(block: int, state: Tensor) -> Tensor:
    def field(_time: Tensor, values: Tensor) -> Tensor:
        for index in range(3):
            values = functional.linear(values, *layer(f"{block}.field.{index}")).relu()
        return values

    options = {"method": "dopri5", "rtol": TOLERANCE, "atol": TOLERANCE}
    return torchdiffeq.odeint(field, state, span, **options)[-1]


def step() -> Tensor:
    batch = torch.randint(len(labels), (int(batch_size),), device=device)
    values = images[batch]
    for name in ("0", "2", "4"):
        values = functional.max_pool2d(functional.conv2d(values, *layer(name), padding=1).relu(), 2)
    values = ode_block(8, ode_block(7, values.flatten(1)))
    loss = functional.cross_entropy(functional.linear(values, *layer("9")), labels[batch])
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
    loss = float(torch.stack([step() for _ in range(STEPS)]).mean())
    return (time.perf_counter() - started) / STEPS, loss


timed_steps()
if keep:
    torch.cuda.reset_peak_memory_stats()
    allocated_bytes = torch.cuda.memory_allocated()
seconds, losses = zip(*(timed_steps() for _ in range(REPEATS)), strict=True)
result = {"step_seconds": seconds, "loss": np.mean(losses), "version": torchdiffeq.__version__}
if keep:
    growth_bytes = torch.cuda.memory_allocated() - allocated_bytes
    result["growth_bytes_per_step"] = growth_bytes / (REPEATS * STEPS)
    result |= {"steps": len(kept), "gpu_peak_bytes": torch.cuda.max_memory_allocated()}
print(json.dumps(result))
