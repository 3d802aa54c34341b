"""Predicts from a downloaded posterior, in the process that a server would start for it."""

import asyncio
import json
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bnode.client.documents import Document
from bnode.client.errors import ClientError
from bnode.client.request_bodies import check_sources
from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.data.files import link_files
from bnode.data.uploads.options import Options
from bnode.posterior.predict.predictions import Prediction, RegressionPrediction, from_document
from bnode.posterior.predict.selected import Choice
from bnode.service.devices import CPU, Hardware, NoSuchDeviceError
from bnode.service.prediction.predictor import Predictors
from bnode.service.settings import Settings
from bnode.spec.home import make_private
from bnode.spec.section import SpecError
from bnode.tasks.prediction import BODY_FILE, Files, PredictionRequest, RefusedError


def predict_from_download(
    download: Path,
    paths: Sequence[Path] | None,
    *,
    dataset: str | None,
    split: str | None,
    level: float,
    per_draw: bool,
    options: dict[str, Any],
    device: str,
    **choice: Any,
) -> Prediction | RegressionPrediction:
    """The arguments are those of `Client.predict`. A data set is looked for in the local home."""
    check_sources(bool(paths), dataset, split, stray_options=bool(options and not paths))
    body, asked = {"dataset": dataset, "split": split}, (level, per_draw, Choice(**choice))
    return from_document(_answer(download, body, *asked, paths, _checked(options), device))


def forecast_from_download(
    download: Path, question: Document, level: float, **choice: Any
) -> Document:
    return _answer(download, question, level, False, Choice(**choice), None, Options(), CPU)


def _answer(
    download: Path,
    body: Document,
    level: float,
    per_draw: bool,
    choice: Choice,
    paths: Sequence[Path] | None,
    options: Options,
    device: str,
) -> Document:
    settings = Settings.from_environment()
    with suppress(OSError):  # Only a built-in data set that has to be fetched needs the home.
        make_private(settings.home)
    if not download.is_file():
        raise ClientError(f"There is no file {download}: give a download's path, or a job's id.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / BODY_FILE).write_text(json.dumps(body))
        try:
            files = Files(entries=link_files(paths or [], folder), options=options)
            task = PredictionRequest(
                draws=download,
                choice=choice,
                files=files if paths else None,
                catalog=Catalog(settings.data_folder, settings.uploads_folder),
                level=level,
                per_draw=per_draw,
                seconds=None,
            )
            return asyncio.run(_run(task, folder, device))
        except (DataError, NoSuchDeviceError, RefusedError) as error:
            raise ClientError(str(error)) from None


def _checked(options: dict[str, Any]) -> Options:
    try:
        return Options.model_validate(options)
    except ValidationError as error:
        raise ClientError(f"--option {SpecError.from_validation(error, options)}") from None


async def _run(task: PredictionRequest, folder: Path, device: str) -> Document:
    predictors = Predictors(Hardware.discover())
    try:
        document: Document = json.loads(
            (await predictors.on(device).run(task, folder)).read_bytes()
        )
        return document
    finally:
        await predictors.close()
