"""Dropout's rate and scale, and a digest of its masks that only the seed can change.

On a GPU the masks come from replays of one CUDA graph. Name modules to import first, as in
`python examples/seeded_dropout.py pandas`: the global generators are then used too.
"""

import hashlib
import importlib
import sys

import torch
from torch import Tensor

from bnode import models

RATE, VALUES, MASKS = 0.25, 100_000, 5


def draw_masks(device: str, seed: int, disturb: bool = False) -> Tensor:
    dropout = models.build([{"type": "dropout", "rate": RATE}], [VALUES]).to(device)
    ones, generator = (
        torch.ones(1, VALUES, device=device),
        torch.Generator(device).manual_seed(seed),
    )
    if device == "cuda":
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(generator)
        with torch.cuda.graph(graph):
            output = dropout(ones, generator)
    masks = []
    for _ in range(MASKS):
        if disturb:
            torch.seed()
            torch.rand(7, device=device)
        if device == "cuda":
            graph.replay()
        else:
            output = dropout(ones, generator)
        masks.append(output.cpu())
    return torch.cat(masks)


def main() -> None:
    for module in sys.argv[1:]:
        importlib.import_module(module)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    masks = draw_masks(device, seed=1, disturb=len(sys.argv) > 1)
    print(f"On {device}, {len(masks.unique(dim=0))} of {MASKS} masks differ.")
    print(f"They drop {(masks == 0).float().mean():.4f} and scale by {masks.max():.4f}.")
    print("Digest:", hashlib.sha256(masks.numpy()).hexdigest()[:16])


if __name__ == "__main__":
    main()
