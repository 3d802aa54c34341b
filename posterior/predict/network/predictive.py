"""The posterior predictive distribution. The server and a downloaded file both predict here."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bnode.data.arrays import DataError
from bnode.posterior.predict.network.drawn_network import DrawnNetwork
from bnode.posterior.predict.network.inputs import Prepared
from bnode.posterior.predict.network.summaries import summarise_classes, summarise_values
from bnode.posterior.predict.predictions import (
    DEFAULT_LEVEL,
    Floats,
    Prediction,
    RegressionPrediction,
)
from bnode.posterior.predict.selected import SelectedDraws
from bnode.posterior.report.network.forecasts import ClassForecast, ValueForecast
from bnode.posterior.storage.manifest import Manifest

# Every draw runs over one block of examples before the next block is read.
BLOCK_EXAMPLES = 16384
BLOCK_VALUES = 16 << 20


@torch.no_grad()
def predict(
    draws: SelectedDraws[Any, Manifest],
    examples: Prepared,
    drawn: DrawnNetwork,
    *,
    level: float = DEFAULT_LEVEL,
    per_draw: bool = False,
    scratch: Path | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> Prediction | RegressionPrediction:
    """`progress` is told what share of the work is done. Large temporaries go in `scratch`."""
    if not 0 < level < 1:
        raise ValueError(f"level is a probability between 0 and 1, such as 0.95, not {level}.")
    manifest, inputs = draws.manifest, examples.inputs
    count = len(draws)

    def forecasts(block: Tensor, start: int) -> Iterator[Any]:
        for done, each in enumerate(drawn.forecasts(draws, block), start=1):
            _check_finite(each, start)
            yield each
            progress((start + len(block) * done / count) / len(inputs))

    size = max(1, min(BLOCK_EXAMPLES, BLOCK_VALUES // math.prod(manifest.input_shape)))
    parts = []
    for start in range(0, len(inputs), size):
        # An array's type and strides change torch's rounding, yet its source must not matter.
        copy = np.array(inputs[start : start + size], manifest.input_type, order="C")
        block = torch.from_numpy(copy).to(drawn.model.device)
        each = forecasts(block, start)
        if manifest.classes is None:
            shape = len(block), manifest.output_size
            part = summarise_values(each, shape, level, scratch, per_draw=per_draw)
        else:
            part = summarise_classes(each, per_draw=per_draw)
        parts.append(part)

    fields: dict[str, Any] = {
        name: _join(name, [part[name] for part in parts], len(draws.chains)) for name in parts[0]
    }
    fields |= {
        "draws": count,
        "warnings": [
            *draws.warnings,
            *drawn.warnings,
            *examples.doubts,
        ],
        "guesses": list(examples.guesses),
        "names": examples.names,
    }
    if manifest.classes is None:
        return RegressionPrediction(**fields, level=level)
    classes = np.asarray(manifest.classes)
    labels = classes[fields["probabilities"].argmax(axis=1)]
    return Prediction(**fields, labels=labels, classes=classes)


def _check_finite(forecast: ClassForecast | ValueForecast, start: int) -> None:
    values = forecast.means if isinstance(forecast, ValueForecast) else forecast.log_probabilities
    if not (finite := np.isfinite(values)).all():
        raise DataError(
            f"The network overflows on example {start + finite.all(axis=1).argmin()}: check that "
            "it is on the scale of the training data, and that the chain had not diverged."
        )


def _join(name: str, blocks: list[Floats], chains: int) -> Floats:
    """One field of all blocks. Those of single draws have the draws first, and gain the chains."""
    if not name.startswith("draw_"):
        return np.concatenate(blocks)
    joined = blocks[0] if name == "draw_noise" else np.concatenate(blocks, axis=1)
    return joined.reshape(chains, -1, *joined.shape[1:])
