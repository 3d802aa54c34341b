"""A download of a linear model's draws, which are made up and not sampled."""

import json

import numpy as np
from safetensors.numpy import save_file

from bnode.posterior.storage.manifest import Manifest
from bnode.spec.dataset import DatasetInfo, Scaling
from bnode.spec.network.resolve import resolve


class MadeUp:
    """Three chains of six draws. With no `classes` it is a regression on two targets."""

    def __init__(self, folder, classes=None, input_names=None):
        random, units = np.random.default_rng(0), len(classes) if classes else 2
        self.weight = random.normal(size=(3, 6, units, 3))
        self.bias, self.log_noise = random.normal(size=(2, 3, 6, units))
        tensors = {"layers.0.weight": self.weight, "layers.0.bias": self.bias}
        tensors |= {} if classes else {"likelihood.log_noise": self.log_noise}
        info = DatasetInfo(
            input_shape=(3,), classes=classes, target_size=units, splits={"train": 1000}
        )
        document = {
            "data": {"dataset": "made-up"},
            "model": {"layers": [{"type": "dense", "units": units}]},
            "sampler": {"type": "sgld", "step_size": 0.01},
            "run": {"steps": 60},
        }
        manifest = Manifest(
            chains=3,
            parameters={name: tensor.shape[2:] for name, tensor in tensors.items()},
            input_shape=(3,),
            input_range=(-4, 4),
            input_names=input_names,
            scaling=Scaling(mean=(1,) * 3, deviation=(2,) * 3),
            classes=classes,
            target_scaling=None if classes else Scaling(mean=(100, 100), deviation=(5, 5)),
        )
        described = {
            "spec": resolve(document, lambda *_: info).model_dump(mode="json"),
            "manifest": manifest.model_dump(),
            "chains": [0, 1, 2],
            "steps": list(range(10, 61, 10)),
            "warnings": [],
            "format_version": 1,
        }
        metadata = {key: json.dumps(value) for key, value in described.items()}
        self.path = folder / "made-up.safetensors"
        tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
        save_file(tensors, self.path, metadata | {"format": "bnode-posterior"})

    def outputs(self, inputs):
        """Shaped [chain, draw, example, unit]."""
        return np.einsum("cduf,ef->cdeu", self.weight, (inputs - 1) / 2) + self.bias[:, :, None]
