"""SGLD with torchdiffeq's dopri5 or torchode's Tsit5, backpropagated through their steps.

Arguments: the problem file, the device, the solver, and `keep` to hold every step's weights.
"""

import json
import sys
import time
from importlib import metadata

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch_model import Model

REPEATS, STEPS = 5, 20

problem, (device, solver), keep = np.load(sys.argv[1]), sys.argv[2:4], "keep" in sys.argv[4:]
images, labels = (torch.tensor(problem[name], device=device) for name in ("images", "labels"))
batch_size, step_size, prior_scale = problem["settings"].tolist()
model, kept = Model(problem, device, solver), []
weights = list(model.weights.values())


def step() -> Tensor:
    batch = torch.randint(len(labels), (int(batch_size),), device=device)
    loss = functional.cross_entropy(model(images[batch]), labels[batch])
    gradients = torch.autograd.grad(loss, weights)
    with torch.no_grad():
        for weight, gradient in zip(weights, gradients, strict=True):
            gradient.add_(weight, alpha=1 / (prior_scale**2 * len(labels)))
            weight.sub_(gradient, alpha=step_size)
            weight.add_(torch.randn_like(weight), alpha=(2 * step_size / len(labels)) ** 0.5)
        if keep:
            kept.append(torch.cat([weight.flatten() for weight in weights]))
    return loss.detach()


def timed_steps() -> tuple[float, float]:
    started = time.perf_counter()
    loss = float(torch.stack([step() for _ in range(STEPS)]).median())
    return (time.perf_counter() - started) / STEPS, loss


result = {"logits": model(images[: int(batch_size)]).tolist(), "version": metadata.version(solver)}
timed_steps()
model.calls = 0
if keep:
    torch.cuda.reset_peak_memory_stats()
    allocated_bytes = torch.cuda.memory_allocated()
seconds, losses = zip(*(timed_steps() for _ in range(REPEATS)), strict=True)
result |= {"seconds": seconds, "loss": np.median(losses), "calls": model.calls / (REPEATS * STEPS)}
if keep:
    growth_bytes = torch.cuda.memory_allocated() - allocated_bytes
    result["growth_bytes_per_step"] = growth_bytes / (REPEATS * STEPS)
    result |= {"steps": len(kept), "gpu_peak_bytes": torch.cuda.max_memory_allocated()}
print(json.dumps(result))
