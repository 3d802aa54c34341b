"""The model of a user's own `nn.Module`, which is called as it is and never changed."""

import hashlib
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Self

import torch
from torch import Generator, Tensor, nn

from bnode.models.network.buffers import Buffers
from bnode.models.network.likelihoods import Gaussian, LearnedNoise, Likelihood, build_likelihood
from bnode.models.network.model import NetworkModel, Parts
from bnode.models.network.priors import LOG_NOISE
from bnode.spec.dataset import Scaling, Shape
from bnode.spec.network.module import ModuleInfo, ModuleSpec
from bnode.spec.network.tuning import Traits

# torchdiffeq reports a solve that fails with an assertion, whose message begins with one of these.
FAILED_SOLVES = ("underflow in dt", "non-finite values in state", "max_num_steps exceeded")


class UnscaledGaussian(Gaussian):
    """Outputs are the targets' means as they are. The scaling only gives the noise its unit."""

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs.double(), self.deviation * self.log_noise.exp()


class UnscaledLearnedNoise(LearnedNoise):
    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs.chunk(2, dim=-1)[0].double(), super().moments(outputs)[1]


class ModuleModel(NetworkModel):
    """Its weights are the module's parameters that require gradients, under their own names."""

    def __init__(
        self,
        original: nn.Module,
        spec: ModuleSpec,
        target_scaling: Scaling | None,
        buffers: Container[str],
        traits: Traits,
    ) -> None:
        """It works on a copy of `original`, which must not change while the model is in use.

        Args:
            original: On the device that the model is to run on, with each part in its mode.
            spec: For the likelihood and the prior, and for how the module is called.
            target_scaling: For a regression, the deviation of each target.
            buffers: The names of the buffers that each draw holds. The others stay as they are.
            traits: What a trial of the module showed.
        """
        self._arguments = original, spec, target_scaling, buffers, traits
        self.original = original
        self._own, self._info = copy_trainable(original), spec.module
        trainable = {name: it for name, it in self._own.named_parameters() if it.requires_grad}
        likelihood = _likelihood(spec, target_scaling, like=next(iter(trainable.values())))
        names = [*trainable, *(LOG_NOISE for _ in likelihood.parameters())]
        whole = nn.ModuleList([self._own, likelihood])
        parts = Parts(whole, names, likelihood, Buffers(self._own, only=buffers))
        super().__init__(parts, spec.prior, traits)

    def outputs(
        self, inputs: Tensor, generator: Generator | None = None, *, wait: bool = True
    ) -> Tensor:
        with _catching_failed_solves():
            return call_module(self._own, self._info, inputs)

    def copy(self) -> Self:
        return type(self)(*self._arguments)

    def _gradients(self, loss: Tensor) -> Sequence[Tensor]:
        with _catching_failed_solves():  # The adjoint method solves an ODE here too.
            return super()._gradients(loss)


def copy_trainable(module: nn.Module) -> nn.Module:
    """A copy that shares the frozen parameters, which may be nearly all of a large model."""
    return deepcopy(module, {id(it): it for it in module.parameters() if not it.requires_grad})


def fixed_sha256(module: nn.Module, stored: Container[str]) -> str:
    """The hash of the parameters and buffers that predictions depend on, but that no draw holds."""
    digest = hashlib.sha256()
    for name, tensor in (dict(module.named_parameters()) | Buffers(module).tensors()).items():
        if name not in stored:
            digest.update(
                tensor.detach().contiguous().flatten().view(torch.uint8).cpu().numpy().data
            )
    return digest.hexdigest()


def matching_copy(module: nn.Module, info: ModuleInfo, shapes: Mapping[str, Shape]) -> nn.Module:
    """A copy of `module` to take stored draws of these `shapes`. A ValueError if it cannot."""
    module = deepcopy(module)
    found = dict(module.named_parameters()) | Buffers(module).tensors()
    for name in shapes.keys() - {LOG_NOISE}:
        if name not in found or found[name].shape != shapes[name]:
            raise ValueError(
                f"The draws hold {name}, shaped {list(shapes[name])}, and this module does not: "
                f"pass a {info.name} like the one that was sampled."
            )
    if fixed_sha256(module, shapes) != info.fixed_sha256:
        raise ValueError(
            "This module's frozen parameters or buffers differ from those that were sampled with, "
            "so its predictions would be wrong: load the same weights into it first."
        )
    for name, weight in module.named_parameters():
        weight.requires_grad_(name in shapes)
    return module


def call_module(module: nn.Module, info: ModuleInfo, inputs: Tensor) -> Tensor:
    """Gives the module a batch in its own shape and type. The result is [example, output]."""
    given = inputs.reshape(len(inputs), *info.input_shape).to(getattr(torch, info.input_dtype))
    outputs = module(given.clone())  # It may work in place, and the data is used again.
    if not (isinstance(outputs, Tensor) and outputs.shape[:1] == inputs.shape[:1]):
        found = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        raise ValueError(
            f"For {len(inputs)} examples the module returned {found}. Have it return one tensor "
            "whose first axis is the example, or wrap it in a module that does."
        )
    return outputs.reshape(len(outputs), -1)


def _likelihood(spec: ModuleSpec, target_scaling: Scaling | None, like: Tensor) -> Likelihood:
    if target_scaling is None:
        return build_likelihood(spec.likelihood, None)
    if spec.likelihood.noise == "learned":
        return UnscaledLearnedNoise(target_scaling).to(like.device)
    likelihood = UnscaledGaussian(target_scaling, spec.likelihood.noise).to(like.device)
    likelihood.log_noise.data = likelihood.log_noise.data.to(like.dtype)
    return likelihood


@contextmanager
def _catching_failed_solves() -> Iterator[None]:
    """A chain that is told of a FloatingPointError goes back, and on with smaller steps."""
    try:
        yield
    except AssertionError as error:
        if symptom := next(filter(str(error).startswith, FAILED_SOLVES), None):
            raise FloatingPointError(f"a solve failed with {symptom!r}") from error
        raise
