"""A job's network as a user of torchdiffeq or torchode would write it, with TF32 allowed."""

import json
from typing import Any

import numpy as np
import torch
import torchdiffeq
from torch import Tensor
from torch.nn import functional

torch.set_float32_matmul_precision("high")
torch.backends.cudnn.benchmark = True
torch.manual_seed(0)

Layer = dict[str, Any]
ACTIVATIONS = {"none": lambda values: values, "relu": torch.relu, "tanh": torch.tanh}


class Model:
    def __init__(self, problem: Any, device: str, solver: str) -> None:
        self._layers, self._solver = json.loads(str(problem["model"])), solver
        self._span = torch.tensor([0.0, 1.0], device=device)
        self.draws: dict[str, np.ndarray] = {
            name: problem[name][0] for name in problem if name.startswith("layers.")
        }
        self.calls = 0
        self.take(0)

    def take(self, draw: int) -> None:
        self.weights = {
            name: torch.tensor(values[draw], device=self._span.device, requires_grad=True)
            for name, values in self.draws.items()
        }

    def __call__(self, images: Tensor) -> Tensor:
        self._gains = {name: 1 + each for name, each in self.weights.items() if "gain" in name}
        return self._run(self._layers, "layers", images, None)

    def _run(self, layers: list[Layer], prefix: str, values: Tensor, time: Any) -> Tensor:
        for index, layer in enumerate(layers):
            name = f"{prefix}.{index}"
            weights = self.weights.get(f"{name}.weight"), self.weights.get(f"{name}.bias")
            match layer["type"]:
                case "conv":
                    values = functional.conv2d(values, *weights, layer["stride"], layer["padding"])
                case "dense":
                    values = functional.linear(values, *weights)
                case "max_pool":
                    values = functional.max_pool2d(values, layer["size"])
                case "flatten":
                    values = values.flatten(1)
                case "global_mean_pool":
                    values = values.mean(dim=(2, 3))
                case "group_norm":
                    gain = self._gains[f"{name}.extra_gain"]
                    values = functional.group_norm(values, layer["groups"], gain, weights[1])
                case "time":
                    values = torch.cat([values, time.expand_as(values[:, :1])], dim=1)
                case "ode":
                    values = self._solve(layer, f"{name}.field", values)
                case other:
                    raise SystemExit(f"This peer has no {other} layer.")
            values = ACTIVATIONS[layer.get("activation", "none")](values)
        return values

    def _solve(self, layer: Layer, prefix: str, state: Tensor) -> Tensor:
        def field(time: Tensor, values: Tensor) -> Tensor:
            self.calls += 1
            return self._run(layer["field"], prefix, values, time)

        tolerances = {name: layer["solver"][name] for name in ("rtol", "atol")}
        if self._solver == "torchdiffeq":
            return torchdiffeq.odeint(field, state, self._span, method="dopri5", **tolerances)[-1]
        import torchode

        term = torchode.ODETerm(field)
        controller = torchode.IntegralController(**tolerances, term=term)
        solver = torchode.AutoDiffAdjoint(
            torchode.Tsit5(term), controller, backprop_through_step_size_control=False
        )
        start, end = self._span[:, None].expand(2, len(state))
        return solver.solve(torchode.InitialValueProblem(state, start, end)).ys[:, -1]
