"""Measures the curvature of the posterior, and the noise of the gradients, at one position."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bnode.data.arrays import Examples, Indices
from bnode.models.network.model import NetworkModel, seeded_globally
from bnode.posterior.report.inputs import Check
from bnode.samplers.adaptation.heating import Direction
from bnode.spec.network.tuning import Gradient
from bnode.training.chains.batches import augment
from bnode.training.randomness import survey_generator
from bnode.training.tuning.plan import SamplingPlan

CURVATURE_EXAMPLES = 256
POWER_ITERATIONS = 8
# Curvature is a difference of gradients, over a distance that raises the mean loss by this much.
# That is well clear of rounding, and spans the kinks of ReLUs as a chain's steps do.
PROBED_NATS = 1e-3
INFORMATION_BATCHES, INFORMATION_BATCH_SIZE = 16, 32
# With no activations kept for backward, so many pieces of a pass fit where one did.
FORWARD_PIECES = 4


class Probe:
    """A private copy of a chain's model, for gradients at any position and on any examples."""

    def __init__(self, plan: SamplingPlan, model: NetworkModel, train: Examples) -> None:
        self.plan, self.model, self.examples = plan, model.copy(), len(train.labels)
        self._train, self._original_buffers = train, model.buffers
        self.copy_buffers()
        self.check: Check = lambda: None
        """Called before each piece of a pass, which it may break off by raising."""
        self.repeats: Indices | None = None
        """Under importance sampling, how often the chain's epochs list each example."""

    def copy_buffers(self) -> None:
        """Takes the buffers that the chain's own model has now."""
        self.model.buffers.restore(self._original_buffers.tensors())

    def gradient(
        self, position: Tensor, rows: Indices, seed: int, weights: Tensor | None = None
    ) -> Tensor:
        """The gradient of the mean loss of some rows. `seed` fixes dropout and augmentation.

        `weights` has one for each example of the training split.
        """
        device, total = position.device, torch.zeros_like(position)
        generator = torch.Generator(device).manual_seed(seed)
        for piece in np.array_split(rows, -(-len(rows) // self.plan.gradients.piece_examples)):
            batch = *self._read(piece, generator), generator
            own = None if weights is None else weights[piece].to(position)
            # A layer may use torch's own generator, and a difference needs the same masks twice.
            with seeded_globally(device, seed):
                _, part = self.model.loss_and_grad(position, *batch, own)
            total.add_(part, alpha=len(piece) / len(rows))
        return total

    def output_gradients(self, position: Tensor, seed: int) -> Tensor:
        """For each example, the length of its loss's gradient in the outputs. It is on the host."""
        model, lengths = self.model, []
        model.position.copy_(position)
        generator = torch.Generator(position.device).manual_seed(seed)
        size = FORWARD_PIECES * self.plan.gradients.piece_examples
        for piece in np.array_split(np.arange(self.examples), -(-self.examples // size)):
            inputs, labels = self._read(piece, generator)
            with torch.no_grad():
                outputs = model.outputs(inputs, generator)
            density = model.likelihood.log_density(outputs.requires_grad_(), labels).sum()
            lengths.append(torch.autograd.grad(density, outputs)[0].norm(dim=1))
        return torch.cat(lengths).float().cpu()

    def _read(self, rows: Indices, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        self.check()
        inputs, labels = (
            torch.from_numpy(part[rows]).to(self.model.device) for part in self._train
        )
        inputs = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        return augment(inputs, self.plan.data.augment, generator), labels


class Survey:
    """Vectors are shaped [parameter]. `scales` multiply each parameter's step size."""

    def __init__(self, probe: Probe, position: Tensor, chain: int, step: int) -> None:
        self.probe, self.position, self.plan = probe, position, probe.plan.gradients
        self.prior_curvature = probe.plan.prior_curvature
        self.random = survey_generator(probe.plan.run.seed, chain, step)

    def information(self) -> Tensor:
        """Each parameter's curvature, roughly: the variance of one example's gradient."""
        size = min(INFORMATION_BATCH_SIZE, self.plan.piece_examples)
        mean, squares = torch.zeros_like(self.position), torch.zeros_like(self.position)
        for count in range(1, INFORMATION_BATCHES + 1):
            rows = self.random.integers(self.probe.examples, size=size)
            gradient = self.probe.gradient(self.position, rows, self._seed())
            change = gradient - mean
            mean += change / count
            squares += change * (gradient - mean)
        return squares * (size / (INFORMATION_BATCHES - 1)) + self.prior_curvature

    def worst_direction(self, scales: Tensor, anchor: Tensor | None, batches: int) -> Direction:
        """The greatest curvature, and the greatest noise among twice `batches` gradients.

        With an `anchor`, the noise is that which is left by control variates there.
        """
        roots = scales.sqrt()
        curvature, axis = self._sharpest(roots)
        if self.plan.kind is Gradient.WHOLE and not self.plan.perturbed:
            return Direction(curvature)

        listed, weights = np.arange(self.probe.examples), None
        if (repeats := self.probe.repeats) is not None:
            listed, weights = listed.repeat(repeats), torch.from_numpy(repeats.mean() / repeats)

        def sample() -> Tensor:
            rows = listed[self._rows(self.plan.step_examples, len(listed))]
            gradient = self.probe.gradient(self.position, rows, self._seed(), weights)
            if anchor is not None:
                gradient -= self.probe.gradient(anchor, rows, self._seed())
            return roots * gradient

        # The sharpest direction is usually the noisiest. A power iteration finds it if it is not.
        first, axis = _variance_along(axis, sample, batches)
        second, _ = _variance_along(axis, sample, batches)
        cancels = anchor is None and not self.plan.perturbed
        per_epoch = len(listed) / self.plan.step_examples if cancels else None
        return Direction(curvature, max(first, second), per_epoch)

    def _sharpest(self, roots: Tensor) -> tuple[float, Tensor]:
        """The Hessian's largest eigenvalue and its unit eigenvector, by power iteration."""
        rows, seed = self._rows(max(CURVATURE_EXAMPLES, self.plan.piece_examples)), self._seed()
        here = self.probe.gradient(self.position, rows, seed)
        # A tiny batch's gradient leans towards the sharp directions, so few iterations are needed.
        # Batch norm refuses a batch of one.
        start = roots * self.probe.gradient(self.position, self._rows(2), seed)
        blur = torch.from_numpy(self.random.normal(size=len(start))).to(start)
        axis = _unit(_unit(start) + _unit(blur))
        curvature = float(roots.square().max())
        for _ in range(POWER_ITERATIONS):
            distance = math.sqrt(2 * PROBED_NATS / curvature)
            there = self.probe.gradient(self.position + distance * roots * axis, rows, seed)
            image = roots * ((there - here) / distance + self.prior_curvature * roots * axis)
            curvature, axis = float(image.double().norm()), _unit(image)
            if not 0 < curvature < math.inf:
                raise FloatingPointError("the loss's curvature was not finite")
        return curvature, axis

    def _rows(self, count: int, among: int | None = None) -> Indices:
        examples = among or self.probe.examples
        return np.sort(self.random.choice(examples, min(count, examples), replace=False))

    def _seed(self) -> int:
        return int(self.random.integers(2**63))


def _variance_along(axis: Tensor, sample: Callable[[], Tensor], count: int) -> tuple[float, Tensor]:
    """The samples' variance along a unit vector, and where their covariance sends that vector."""
    mean, image = torch.zeros_like(axis), torch.zeros_like(axis)
    for seen in range(1, count + 1):
        change = sample() - mean
        mean += change / seen
        image += change * (change @ axis) * (1 - 1 / seen)
    if not math.isfinite(variance := float(image @ axis) / (count - 1)):
        raise FloatingPointError("the noise of the gradients was not finite")
    return max(0.0, variance), _unit(image)


def _unit(vector: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vector.double(), dim=0, eps=1e-300).to(vector)
