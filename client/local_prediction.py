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
from bnode.data.arrays import DataError
from bnode.data.catalog import Catalog
from bnode.data.files import link_files
from bnode.data.uploads.options import Options
from bnode.posterior.predict.selected import Choice
from bnode.service.devices import CPU, Hardware, NoSuchDeviceError
from bnode.service.prediction.predictor import Predictors
from bnode.service.settings import Settings
from bnode.spec.home import make_private
from bnode.spec.section import SpecError
from bnode.tasks.prediction import BODY_FILE, Files, PredictionRequest, RefusedError


def predict_from_download(
    download: Path,
    body: Document,
    paths: Sequence[Path] = (),
    *,
    level: float,
    per_draw: bool = False,
    options: Document | None = None,
    device: str = CPU,
    **choice: Any,
) -> Document:
    """The document that the route `predict` would give, from the draws in a download.

    `body` is the request's JSON: a forecast's question, or a data set of the local home. `paths`
    are files of inputs, read with `options`. `choice` is `chains`, `start`, `stop` and `thin`.
    """
    try:
        file_options = Options.model_validate(options or {})
    except ValidationError as error:
        raise ClientError(f"--option {SpecError.from_validation(error, options)}") from None
    settings = Settings.from_environment()
    with suppress(OSError):  # Only a built-in data set that has to be fetched needs the home.
        make_private(settings.home)
    if not download.is_file():
        raise ClientError(f"There is no file {download}: give a download's path, or a job's id.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / BODY_FILE).write_text(json.dumps(body))
        try:
            files = Files(entries=link_files(paths, folder), options=file_options)
            request = PredictionRequest(
                draws=download,
                choice=Choice(**choice),
                files=files if paths else None,
                catalog=Catalog(settings.data_folder, settings.uploads_folder),
                level=level,
                per_draw=per_draw,
                seconds=None,
            )
            return asyncio.run(_run(request, folder, device))
        except (DataError, NoSuchDeviceError, RefusedError) as error:
            raise ClientError(str(error)) from None


async def _run(request: PredictionRequest, folder: Path, device: str) -> Document:
    predictors = Predictors(Hardware.discover())
    try:
        answer = await predictors.on(device).run(request, folder)
        return dict(json.loads(answer.read_bytes()))
    finally:
        await predictors.close()
