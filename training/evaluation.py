"""Scores a finished job's draws on its held-out data."""

import math
from collections.abc import Iterator

import torch

from bnode.data.splits import Splits
from bnode.posterior.ensemble import average_draws
from bnode.posterior.scores import Evaluation, Scores, blind_nll
from bnode.posterior.shards import Draw, StoredDraws
from bnode.spec.job import JobSpec
from bnode.training.observer import Observer

# Neighbouring draws predict nearly alike, so scoring more would cost time and change little.
MAX_SCORED_DRAWS = 256


class _StoppedError(Exception):
    pass


def evaluate(
    spec: JobSpec, splits: Splits, device: torch.device, stored: StoredDraws, observer: Observer
) -> Evaluation | None:
    """Scores the ensemble of evenly spaced draws on each held-out split.

    None if it is stopped, or if the chain was stopped before its first draw.
    """
    if not stored.count:
        return None
    selected = range(0, stored.count, math.ceil(stored.count / MAX_SCORED_DRAWS))

    def draws() -> Iterator[Draw]:
        for draw in stored.read(selected):
            if observer.should_stop():
                raise _StoppedError
            yield draw

    scores: dict[str, Scores] = {}
    for name, (inputs, labels) in splits.held_out.items():
        try:
            average = average_draws(spec, stored.manifest, draws(), inputs, device, labels)
        except _StoppedError:
            return None
        scores[name] = average.scores()
        if not scores[name].nll < (blind := blind_nll(splits.train.labels, labels)):
            observer.warn(
                f"On the {name} split the draws predict worse (NLL {scores[name].nll:.3g}) than "
                f"ignoring the inputs would ({blind:.3g}). If the loss jumps about, lower "
                "sampler.step_size; if it is still falling, run for longer."
            )
    return Evaluation(scores=scores, draws=len(selected), thin=selected.step)
