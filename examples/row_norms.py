"""The gradient of the sum of a matrix's row norms, one row being zero, on the CPU and the GPU."""

import torch
from torch import Tensor

from bnode import models


def row_norm_gradient(matrix: Tensor, norms: torch.nn.Module) -> Tensor:
    matrix = matrix.detach().requires_grad_()
    return torch.autograd.grad(norms(matrix[None]).sum(), matrix)[0]


def main() -> None:
    matrix = torch.tensor([[3.0, 4.0], [0.0, 0.0], [-5.0, 12.0]])
    norms = models.build([{"type": "slice_norm", "axis": 1}], matrix.shape)
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        print(row_norm_gradient(matrix.to(device), norms.to(device)))


if __name__ == "__main__":
    main()
