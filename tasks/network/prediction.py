"""Answers a request for a network's predictions, in a helper process."""

import math
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from tokenize import TokenError
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from bnode.data.arrays import DataError
from bnode.data.files import Reading
from bnode.data.splits import load_splits
from bnode.data.uploads.raw import RawArray
from bnode.posterior.export.pointwise import Pointwise
from bnode.posterior.predict.network.drawn_network import DrawnNetwork
from bnode.posterior.predict.network.inputs import Prepared, prepare_inputs
from bnode.posterior.predict.network.predictive import predict
from bnode.posterior.predict.network.sources import prepare_dataset, prepare_files
from bnode.posterior.predict.selected import NetworkDraws
from bnode.solvers import SolverError
from bnode.spec.document import Document, parse_json
from bnode.spec.section import Section, SpecError
from bnode.tasks import prediction as limits
from bnode.tasks.json_size import measure_json
from bnode.tasks.network.pointwise import write_pointwise
from bnode.tasks.prediction import (
    BODY_FILE,
    PointwiseRequest,
    PredictionRequest,
    RefusedError,
    blaming,
    watch_pace,
)

HOW = (
    'Send {"inputs": [...]}, {"dataset": NAME, "split": SPLIT}, or files as `curl -F file=@1.png` '
    "does. All other settings go in the query."
)


class Body(Section):
    inputs: Any = None
    dataset: str | None = None
    split: str | None = None


def predict_examples(request: PredictionRequest, folder: Path, device: str) -> Document:
    """Implements `Task.predict` for a network."""
    draws = request.select(NetworkDraws)
    examples = read_examples(request, draws, folder)
    advice = "send fewer examples, name a GPU as the device"
    try:
        with blaming("inputs"):
            return predict(
                draws,
                examples,
                DrawnNetwork.of_job(draws.spec, draws.manifest, _open(device)),
                level=request.level,
                per_draw=request.per_draw,
                scratch=folder,
                progress=watch_pace(request.seconds, len(draws), advice),
            ).document()
    except SolverError as error:
        message = f"{error} Check first that the inputs are on the training data's scale."
        raise RefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, message, "inputs") from None


def answer_pointwise(request: PointwiseRequest, folder: Path) -> Pointwise:
    """Implements `Task.write_pointwise` for a network."""
    draws = request.select(NetworkDraws)
    splits = load_splits(draws.spec.data, request.catalog, draws.spec.likelihood.target_kind)
    request.check_dataset(splits.info.sha256)
    drawn = DrawnNetwork.of_job(draws.spec, draws.manifest, torch.device("cpu"))
    return write_pointwise(draws, drawn, splits.train, request.observations, folder)


def read_examples(request: PredictionRequest, draws: NetworkDraws, folder: Path) -> Prepared:
    """The examples that a request sends or names, read within the limits."""
    manifest = draws.manifest

    def check_count(examples: int, held: bool = True) -> None:
        subject = f"With {examples:,} examples, the"
        limits.EXAMPLES.check(examples, f"{subject} request")
        if held:
            values = examples * math.prod(manifest.input_shape)
            limits.INPUT_VALUES.check(values, f"{subject} request")
        # An example has a number for each class, or five for each target, and then each draw's.
        for_a_draw = draws.spec.likelihood.output_size(1)
        each = (1 if manifest.classes else 5) + request.per_draw * len(draws) * for_a_draw
        limits.ANSWER_NUMBERS.check(examples * manifest.output_size * each, f"{subject} answer")

    if request.files:
        with blaming("file"), TemporaryDirectory(dir=folder) as unpacked:
            reading = Reading(request.files.options, Path(unpacked), [], limits.UNPACKED_BYTES)
            return prepare_files(request.files.entries, reading, manifest, check_count)
    with blaming("body"):
        body = _read_body(folder / BODY_FILE, math.prod(manifest.input_shape))
    if body.dataset is None:
        with blaming("inputs"):
            if isinstance(body.inputs, list) and any(isinstance(row, dict) for row in body.inputs):
                check_count(len(body.inputs))  # Records are about to be filled out into columns.
            return prepare_inputs(body.inputs, manifest, check_count)
    with blaming("dataset"):
        return prepare_dataset(
            *(request.catalog, body.dataset, body.split, draws.spec, manifest),
            # A data set of arrays is read a block at a time.
            lambda examples: check_count(examples, held=manifest.input_names is not None),
        )


def _open(device: str) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        message = f"torch {torch.__version__} cannot use the GPU: run `bnode doctor`, or use cpu."
        raise RefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, message, "device")
    return torch.device(device)


def _read_body(path: Path, values_per_example: int) -> Body:
    with path.open("rb") as file:
        if file.read(np.lib.format.MAGIC_LEN).startswith(np.lib.format.MAGIC_PREFIX):
            return Body(inputs=_read_array(path))
    limits.JSON_BYTES.check(path.stat().st_size, "The body")
    size = measure_json(text := path.read_bytes())
    if size.longest > values_per_example:  # No list within one example is that long.
        limits.EXAMPLES.check(size.longest, f"With a list of {size.longest:,}, the request")
    limits.JSON_COMPOUNDS.check(size.compounds, "The body")
    try:
        document = parse_json(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"This is not valid JSON ({error}). {HOW}") from None
    if not isinstance(document, dict):
        raise DataError(f"This is not a JSON object. {HOW}")
    if "times" in document:
        raise DataError("A network job predicts from inputs, and not at times: use `predict`.")
    try:
        body = Body.model_validate(document)
    except ValidationError as error:
        first = SpecError.from_validation(error, document).mistakes[0]
        message = f"{first.message} {HOW}"
        raise RefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, message, first.field) from None
    if (body.inputs is None) == (body.dataset is None) or (body.split and body.dataset is None):
        raise DataError(f"This must hold either inputs or a data set. {HOW}")
    return body


def _read_array(path: Path) -> Any:
    try:
        array = RawArray.from_npy(path)
        array.check_length("it")
    except (ValueError, SyntaxError, TokenError) as error:
        raise DataError(f"This is not a whole .npy file ({error}).") from None
    if array.dtype.kind not in "biuf":
        raise DataError(f"The array holds {array.dtype}: send real numbers.")
    limits.INPUT_VALUES.check(math.prod(array.shape), "The array")
    if len(array.shape) > 1:
        limits.EXAMPLES.check(array.shape[0], f"With {array.shape[0]:,} examples, the array")
    return np.load(path, allow_pickle=False)
