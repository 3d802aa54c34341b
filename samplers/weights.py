"""A model's weights as the single vector that a sampler moves."""

import torch
from torch import Tensor, nn


class FlatWeights:
    """Makes the trainable parameters of `model` views of one vector, `values`.

    Writing into `values` changes the model. Move the model to its device first.
    """

    def __init__(self, model: nn.Module) -> None:
        self.parameters = [weight for weight in model.parameters() if weight.requires_grad]
        if len({(weight.dtype, weight.device) for weight in self.parameters}) != 1:
            raise ValueError("The model needs trainable parameters, all of one dtype and device.")
        self.values = torch.cat([weight.detach().flatten() for weight in self.parameters])
        views = self.values.split([weight.numel() for weight in self.parameters])
        for weight, view in zip(self.parameters, views, strict=True):
            weight.data = view.view(weight.shape)

    def gradient(self, loss: Tensor) -> Tensor:
        """The gradient of `loss`, laid out like `values`. A weight that it misses is an error."""
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, self.parameters)])
