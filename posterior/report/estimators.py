"""R-hat and the effective sample size (ESS) of many quantities at once.

They are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Rank-normalization,
folding, and localization: an improved R-hat for assessing convergence of MCMC. ArviZ gives the same
numbers, but takes the quantities one by one, which for a report's thousand costs seconds.

Every function takes values shaped [quantity, chain, draw], with at least 8 draws.
"""

import numpy as np

from bnode.posterior.predict.predictions import Floats

TAILS = (0.05, 0.95)


def rhat(values: Floats) -> Floats:
    """The larger of those of the ranks, and of the ranks of the distances from the median."""
    # A single chain is compared with itself, in quarters.
    halves = _halves(values if values.shape[1] > 1 else _halves(values))
    folded = abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    return np.fmax(*(_plain_rhat(_normal_scores(each)) for each in (halves, folded)))


def nested_rhat(values: Floats, superchains: int) -> Floats:
    """Whether chains have forgotten their starts, if chain i began at start i mod `superchains`.

    Margossian et al. (2024), Nested R-hat: assessing the convergence of Markov chain Monte Carlo
    when running many short chains. It is taken of the ranks, and each superchain counts as two, one
    for each half of its draws, so that a drift which all chains share is seen too.
    """
    quantities, chains, _ = values.shape
    size = chains // superchains
    scores = _normal_scores(_halves(values[:, : size * superchains]))
    groups = scores.reshape(quantities, 2, size, superchains, -1).swapaxes(2, 3)
    groups = groups.reshape(quantities, 2 * superchains, size, -1)
    means = groups.mean(axis=3)
    within = means.var(axis=2, ddof=1) + groups.var(axis=3, ddof=1).mean(axis=2)
    return np.asarray(np.sqrt(1 + means.mean(axis=2).var(axis=1, ddof=1) / within.mean(axis=1)))


def bulk_ess(values: Floats) -> Floats:
    return _plain_ess(_normal_scores(_halves(values)))


def tail_ess(values: Floats) -> Floats:
    """The smaller of those of the two quantiles in `TAILS`."""
    low, high = np.quantile(values, TAILS, axis=(1, 2), keepdims=True)
    return np.minimum(*(_plain_ess(_halves(1.0 * (values <= end))) for end in (low, high)))


def standard_error(values: Floats) -> Floats:
    """The Monte Carlo standard error of each quantity's mean."""
    return np.asarray(values.std(axis=(1, 2), ddof=1) / np.sqrt(_plain_ess(_halves(values))))


def _halves(values: Floats) -> Floats:
    """Each chain as two, so that one that drifts disagrees with itself."""
    half = values.shape[2] // 2
    return np.concatenate([values[..., :half], values[..., -half:]], axis=1)


def _normal_scores(values: Floats) -> Floats:
    """Blom's normal quantile for each value's rank over all chains. Ties share their mean rank."""
    from scipy.special import ndtri  # The API process imports this module, but has no use for it.

    flat = values.reshape(len(values), -1)
    ranks = np.empty(flat.shape)
    for own, row, order in zip(ranks, flat, flat.argsort(axis=1), strict=True):
        rising = row[order]
        own[order] = (rising.searchsorted(rising) + rising.searchsorted(rising, "right") + 1) / 2
    return np.reshape(ndtri((ranks - 3 / 8) / (flat.shape[1] + 1 / 4)), values.shape)


def _variances(values: Floats) -> tuple[Floats, Floats]:
    """The mean variance within a chain, and the estimate of the posterior's from all of them."""
    within = values.var(axis=2, ddof=1).mean(axis=1)
    between = values.mean(axis=2).var(axis=1, ddof=1)
    return within, within * (1 - 1 / values.shape[2]) + between


def _plain_rhat(values: Floats) -> Floats:
    within, pooled = _variances(values)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(pooled / within)


def _plain_ess(values: Floats) -> Floats:
    """Sums autocorrelations in pairs while those are positive, and makes them fall (Geyer)."""
    _, chains, draws = values.shape
    spectrum = np.fft.rfft(values - values.mean(axis=2, keepdims=True), 2 * draws)
    covariances = np.fft.irfft(np.square(abs(spectrum)).mean(axis=1))[:, :draws] / draws
    within, pooled = _variances(values)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlations = 1 - (within[:, None] - covariances) / pooled[:, None]
    correlations[:, 0] = 1
    even, odd = (correlations[:, first::2][:, : (draws - 1) // 2] for first in (0, 1))
    pairs = even + odd
    summed = np.logical_and.accumulate(pairs > 0, axis=1)
    summed[:, -1] = False
    time = 2 * np.sum(np.minimum.accumulate(pairs, axis=1), axis=1, where=summed) - 1
    # One more even lag steadies the estimate for chains that alternate.
    after = np.arange(len(values)), summed.sum(axis=1)
    time += np.where((even[after] > 0) | (pairs[after] >= 0), even[after], 0)
    size = chains * draws
    moves = np.ptp(values, axis=(1, 2)) > 0
    return np.asarray(size / np.where(moves, time.clip(1 / np.log10(size)), 1))
