"""How a network's outputs make labels more or less probable."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnode.spec.dataset import Scaling
from bnode.spec.network import model

# A learned noise's least deviation, over the target's. Without it, examples that share an exact
# value would have a density with no bound.
LEAST_NOISE = 1e-3


class Categorical(nn.Module):
    """One logit for each class."""

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        """Shaped [example, class]."""
        return outputs.log_softmax(dim=-1)

    def log_density(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The log likelihood of each example."""
        return -functional.nll_loss(self.log_probabilities(outputs), labels, reduction="none")

    def mean_loss(self, outputs: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean negative log likelihood of a batch, with each term times any weight."""
        if weights is None:
            return functional.nll_loss(self.log_probabilities(outputs), labels)
        return -(weights * self.log_density(outputs, labels)).mean()

    def information(self, outputs: Tensor) -> Tensor:
        """What a label is expected to tell of its outputs (Fisher): [example, output, output]."""
        shares = outputs.softmax(dim=1)
        return shares.diag_embed() - shares[:, :, None] * shares[:, None]


class Bernoulli(Categorical):
    """One logit, for the second of two classes against the first."""

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        return functional.logsigmoid(torch.cat([-outputs, outputs], dim=-1))

    def information(self, outputs: Tensor) -> Tensor:
        return (outputs.sigmoid() * (-outputs).sigmoid()).diag_embed()


class Gaussian(nn.Module):
    """Outputs are the means of the scaled targets. Each target has a noise of its own."""

    mean: Tensor
    deviation: Tensor
    log_noise: Tensor
    """The log of the noise's deviation, in units of `deviation`."""

    def __init__(self, scaling: Scaling, noise: float | None) -> None:
        super().__init__()
        for name, values in scaling:
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64), persistent=False)
        if noise is None:
            self.log_noise = nn.Parameter(torch.zeros(len(scaling.mean)))
        else:
            fixed = (noise / self.deviation).log().float()
            self.register_buffer("log_noise", fixed, persistent=False)

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The targets' means and the noise's deviations, in the user's units and in float64."""
        return self.mean + self.deviation * outputs, self.deviation * self.log_noise.exp()

    def log_density(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The log likelihood of each example."""
        means, noise = self.moments(outputs)
        terms = ((labels - means) / noise).square() / 2 + noise.log() + math.log(2 * math.pi) / 2
        return -terms.sum(dim=-1)

    def mean_loss(self, outputs: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        terms = self.log_density(outputs, labels)
        return -(terms if weights is None else weights * terms).mean().float()

    def information(self, outputs: Tensor) -> Tensor:
        return (-2 * self.log_noise).exp().expand_as(outputs).diag_embed()


class LearnedNoise(Gaussian):
    """The outputs are the scaled targets' means, and then as many that set their noise."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__(scaling, noise=1.0)

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Both are shaped [example, target]. Far from the data, a softplus grows less than exp."""
        means, noises = outputs.chunk(2, dim=-1)
        noise = LEAST_NOISE + functional.softplus(noises)
        return self.mean + self.deviation * means, self.deviation * noise

    def information(self, outputs: Tensor) -> Tensor:
        _, noises = outputs.chunk(2, dim=1)
        precision = (LEAST_NOISE + functional.softplus(noises)) ** -2
        return torch.cat([precision, 2 * precision * noises.sigmoid() ** 2], dim=1).diag_embed()


Likelihood = Categorical | Gaussian


def build_likelihood(spec: model.Likelihood, target_scaling: Scaling | None) -> Likelihood:
    if target_scaling is not None:
        if spec.noise == "learned":
            return LearnedNoise(target_scaling)
        return Gaussian(target_scaling, spec.noise)
    return Bernoulli() if spec.type == "bernoulli" else Categorical()
