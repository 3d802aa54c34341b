"""The posterior predictive distribution. The server and a downloaded file both predict here."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bnode.data.arrays import DataError
from bnode.posterior.predict.network.drawn_network import DrawnNetwork
from bnode.posterior.predict.network.forecasts import (
    ClassForecast,
    ClassMixture,
    ValueForecast,
    ValueMixture,
)
from bnode.posterior.predict.network.inputs import Prepared
from bnode.posterior.predict.network.intervals import NormalMixture
from bnode.posterior.predict.predictions import (
    DEFAULT_LEVEL,
    Floats,
    Prediction,
    RegressionPrediction,
)
from bnode.posterior.predict.selected import SelectedDraws
from bnode.posterior.storage.manifest import Manifest

# Every draw runs over one block of examples before the next block is read.
BLOCK_EXAMPLES = 16384
BLOCK_VALUES = 16 << 20
SPOOL_BYTES = 16 << 20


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
    manifest, inputs, count = draws.manifest, examples.inputs, len(draws)
    kept = ("probabilities",) if manifest.classes else ("means", "noise")

    def forecasts(block: Tensor, start: int, own: dict[str, list[Floats]]) -> Iterator[Any]:
        """Each draw's forecast. Its arrays that are named in `own` are also appended there."""
        for done, each in enumerate(drawn.forecasts(draws, block), start=1):
            _check_finite(each, start)
            for name, arrays in own.items():
                arrays.append(getattr(each, name))
            yield each
            progress((start + len(block) * done / count) / len(inputs))

    size = max(1, min(BLOCK_EXAMPLES, BLOCK_VALUES // math.prod(manifest.input_shape)))
    parts = []
    for start in range(0, len(inputs), size):
        # An array's type and strides change torch's rounding, yet its source must not matter.
        copy = np.array(inputs[start : start + size], manifest.input_type, order="C")
        own = {name: list[Floats]() for name in kept if per_draw}
        each = forecasts(torch.from_numpy(copy).to(drawn.model.device), start, own)
        if manifest.classes is None:
            part = _summarise_values(each, (len(copy), manifest.output_size), level, scratch)
        else:
            part = _summarise_classes(each)
        parts.append(part | {f"draw_{name}": np.stack(arrays) for name, arrays in own.items()})

    fields: dict[str, Any] = {
        name: _join(name, [part[name] for part in parts], len(draws.chains)) for name in parts[0]
    }
    fields |= {
        "draws": count,
        "warnings": [*draws.warnings, *drawn.warnings, *examples.doubts],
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
    joined = blocks[0] if blocks[0].ndim == 2 else np.concatenate(blocks, axis=1)
    return joined.reshape(chains, -1, *joined.shape[1:])


def _summarise_classes(forecasts: Iterable[ClassForecast]) -> dict[str, Floats]:
    mixture = ClassMixture()
    for each in forecasts:
        mixture.add(each)
    uncertainty = {name: values.clip(min=0) for name, values in mixture.uncertainty().items()}
    return uncertainty | {"probabilities": mixture.probabilities}


def _summarise_values(
    forecasts: Iterable[ValueForecast], shape: tuple[int, int], level: float, scratch: Path | None
) -> dict[str, Floats]:
    with SpooledTemporaryFile(SPOOL_BYTES, dir=str(scratch) if scratch else None) as file:
        moments, normals = ValueMixture(), NormalMixture(file, *shape)
        for each in forecasts:
            moments.add(each)
            normals.add(each.means, each.noise)
        lower, upper = normals.interval(level)
    return {
        "mean": moments.mean,
        "deviation": moments.deviation(),
        "model_deviation": moments.deviation(with_noise=False),
        "lower": lower,
        "upper": upper,
    }
