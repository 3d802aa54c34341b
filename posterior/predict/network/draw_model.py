"""One draw as a module that stands alone."""

from typing import cast

import torch
from torch import Generator, Tensor

from bnode.models.network.buffers import Buffers
from bnode.models.network.likelihoods import Gaussian
from bnode.models.network.network import Network
from bnode.posterior.predict.network.inputs import channels_first, check_shape
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import Draw
from bnode.spec.dataset import Shape
from bnode.spec.network.job import JobSpec


class DrawModel(Network):
    """Raw inputs in. Out come log probabilities, or a regression's means in the user's units."""

    input_shape: Shape
    gives_float64: bool
    """Whether the targets are so far from zero that float32 would blur the means."""

    @classmethod
    def of_draw(cls, spec: JobSpec, manifest: Manifest, draw: Draw) -> "DrawModel":
        described = manifest.input_shape, manifest.scaling, manifest.target_scaling
        model = cast(DrawModel, cls.of_job(spec, *described))
        model.input_shape = manifest.input_shape
        targets = manifest.target_scaling
        model.gives_float64 = targets is not None and targets.float_type == "float64"
        for name, weight in model.named_parameters():
            weight.detach().copy_(torch.tensor(draw[name]))
        Buffers(model.layers, "layers").load(draw)
        return model.eval()

    def forward(self, inputs: Tensor, generator: Generator | None = None) -> Tensor:
        inputs = channels_first(inputs, self.input_shape)
        check_shape(inputs.shape, self.input_shape)
        outputs = super().forward(inputs.to(self.gain.dtype), generator)
        if isinstance(self.likelihood, Gaussian):
            means, _ = self.likelihood.moments(outputs)
            return means if self.gives_float64 else means.to(outputs.dtype)
        return self.likelihood.log_probabilities(outputs)
