"""Posteriors that are known in closed form, because each example's gradient is Aᵢθ − bᵢ."""

import torch

EXAMPLES, PRIOR_SCALE = 20, 0.5
SHUFFLES = 500


class LinearGaussian:
    def __init__(self, slopes, offsets):
        self._slopes, self._offsets = slopes, offsets
        self.precision = slopes.sum(dim=0) + torch.eye(2) / PRIOR_SCALE**2
        self.mean = torch.linalg.solve(self.precision, offsets.sum(dim=0))

    def batches(self, size, generator):
        """The mean A and b of many batches, cut from shuffles of the data as a job's are."""
        shuffles = torch.rand(SHUFFLES, EXAMPLES, generator=generator).argsort(dim=1)
        rows = shuffles.view(-1, size)
        return self._slopes[rows].mean(dim=1), self._offsets[rows].mean(dim=1)

    def whiten(self, positions, temperature):
        """Standard normal, if the positions follow the tempered posterior."""
        return (positions - self.mean) @ torch.linalg.cholesky(self.precision / temperature)


def correlated_gaussian():
    """yᵢ ~ Normal(θ, Σ), with a correlation of 0.7."""
    covariance = torch.tensor([[1.0, 0.7], [0.7, 1.0]])
    noise = torch.randn(EXAMPLES, 2, generator=torch.Generator().manual_seed(1))
    observed = torch.tensor([1.0, -1.0]) + noise @ torch.linalg.cholesky(covariance).T
    precision = covariance.inverse()
    return LinearGaussian(precision.expand(EXAMPLES, 2, 2), observed @ precision)


def regression():
    """yᵢ ~ Normal(θ · (1, xᵢ), 1), with x off centre, which ties the slope to the intercept."""
    x, noise = torch.randn(2, EXAMPLES, generator=torch.Generator().manual_seed(2))
    features = torch.stack([torch.ones(EXAMPLES), x + 0.7], dim=1)
    observed = features @ torch.tensor([-1.0, 2.0]) + noise
    slopes = features[:, :, None] * features[:, None, :]
    return LinearGaussian(slopes, features * observed[:, None])
