"""Averages the probabilities of one draw after another with torchdiffeq, all images in one batch.

Arguments: the problem file, the device and the number of images.
"""

import json
import sys
import time

import numpy as np
import torch
import torchdiffeq
from torch_model import Model

REPEATS, CHECKED = 3, 128

problem, device = np.load(sys.argv[1]), sys.argv[2]
images, model = problem["images"][: int(sys.argv[3])], Model(problem, device, "torchdiffeq")
count = len(next(iter(model.draws.values())))


@torch.no_grad()
def timed_prediction(draws: int) -> float:
    started, inputs, total = time.perf_counter(), torch.tensor(images, device=device), 0
    for draw in range(draws):
        model.take(draw)
        total += model(inputs).softmax(dim=1)
    (total / draws).cpu()
    return time.perf_counter() - started


with torch.no_grad():
    logits = model(torch.tensor(images, device=device))[:CHECKED].tolist()
timed_prediction(2)
model.calls = 0
seconds = [timed_prediction(count) for _ in range(REPEATS)]
result = {"seconds": seconds, "calls": model.calls / (REPEATS * count), "logits": logits}
print(json.dumps(result | {"version": torchdiffeq.__version__}))
