"""Linear and logistic regressions, and their exact posteriors."""

import numpy as np
from scipy import optimize, special, stats

from benchmarks.posteriors.fitting import Floats, Table
from bnode.data.splits import Splits
from bnode.models.network.priors import LOG_NOISE_SCALE
from bnode.spec.network.job import JobSpec

MODEL = {"layers": [{"type": "dense", "units": 1}]}
SLOPES, INTERCEPT, NOISE = np.array([1.0, -2.0, 0.5]), 0.3, 0.5
PROPOSALS = 20_000


def simulate(kind: str, rows: int, seed: int, correlation: float = 0.0) -> Table:
    """Three normal features, and `linear` or `logistic` labels."""
    random = np.random.default_rng(seed)
    covariance = correlation + (1 - correlation) * np.eye(len(SLOPES))
    inputs = random.multivariate_normal(np.zeros(len(SLOPES)), covariance, rows)
    means = inputs @ SLOPES + INTERCEPT
    if kind == "linear":
        return Table(inputs, random.normal(means, NOISE))
    return Table(inputs, random.binomial(1, special.expit(means)))


def exact_moments(spec: JobSpec, splits: Splits) -> tuple[Floats, Floats]:
    """The posterior's means and deviations, in the order of the job's parameters.

    They come from importance sampling around the mode, which is within about 1% here.
    """
    inputs = (splits.train.inputs - np.array(splits.scaling.mean)) / splits.scaling.deviation
    design, labels = np.column_stack([inputs, np.ones(len(inputs))]), splits.train.labels
    slope_scale = spec.prior.scale / (len(SLOPES) ** 0.5 if spec.prior.fan_in else 1)
    scales = [slope_scale] * len(SLOPES) + [spec.prior.scale]
    if scaling := splits.target_scaling:
        labels = (labels[:, 0] - scaling.mean[0]) / scaling.deviation[0]
        scales.append(LOG_NOISE_SCALE)
        gram, moment, total = design.T @ design, design.T @ labels, labels @ labels

    def energy(point: Floats) -> float:
        prior = np.square(point / scales).sum() / 2
        if not scaling:
            logits = design @ point
            return prior + np.logaddexp(0, logits).sum() - labels @ logits
        weights, log_noise = point[:-1], point[-1]
        squares = total - 2 * weights @ moment + weights @ gram @ weights
        return prior + len(labels) * log_noise + squares * np.exp(-2 * log_noise) / 2

    mode = optimize.minimize(lambda point: energy(point) / len(labels), np.zeros(len(scales))).x
    moves = 1e-3 * np.eye(len(mode))
    hessian = [
        [energy(mode + a + b) - energy(mode + a) - energy(mode + b) + energy(mode) for a in moves]
        for b in moves
    ]
    proposal = stats.multivariate_t(mode, 1e-6 * np.linalg.inv(hessian), df=10, seed=0)
    points = proposal.rvs(PROPOSALS if scaling or len(labels) < 5000 else PROPOSALS // 4)
    shares = special.softmax([-energy(point) for point in points] - proposal.logpdf(points))
    means = shares @ points
    return means, np.sqrt(shares @ np.square(points - means))
