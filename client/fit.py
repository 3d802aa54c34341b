"""`bnode.fit`: from data in hand to a posterior, through a server of its own or `BNODE_URL`'s."""

import hashlib
import os
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from bnode.client.api import Client, Spec, as_document
from bnode.client.connecting import connect
from bnode.client.documents import ACTIVE_STATES, Document, Job
from bnode.client.errors import ApiError, ClientError
from bnode.client.frames import as_array, as_frame, is_pair
from bnode.client.job_fit import JobFit
from bnode.service.settings import Settings
from bnode.spec.document import merge
from bnode.spec.presets import apply_preset, task_name

NAME_DIGITS, MOST_STEM_CHARACTERS = 8, 100
GRAVE_STATUSES = ("poor_fit", "not_converged")


def fit(
    data: Any,
    spec: Spec | None = None,
    *,
    target: str | None = None,
    options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> JobFit:
    """Runs one job to its end. An interrupt stops it, and gives the draws so far.

    The job and its data stay in the server's home, for the dashboard and `bnode resume`.

    Args:
        data: A data frame, a pair (x, y), arrays or columns by name, the path of a file or a
            folder, or the name of a data set. For a dynamics job a pair is (times, values).
        spec: A document, the path of a file with one, or a preset's name. Whatever it leaves out
            is chosen from the data. `{"task": "dynamics"}` fits a neural ODE to a time series.
        target: The column to predict, in place of the spec's `data.target`.
        options: Settle guesses about files, as those of an upload do.
        progress: Whether to show a progress bar.

    Raises:
        ClientError: The data or the spec was refused, or the job failed. The message says why.
    """
    document, roles = as_document(spec or {}), {"target": target} if target else {}
    if is_pair(data) and task_name(document) == "dynamics":
        data = _as_record(data[0], data[1], document)
    elif is_pair(data) and (frame := as_frame(data)) is not None:
        data, roles = frame, {"target": frame.columns[-1]}
    home = None if (url := os.environ.get("BNODE_URL")) else Settings.from_environment().home
    with connect(home, scheduling=True) as client:
        dataset, guesses = _as_dataset(client, data, options)
        named = {} if "preset" in document else {"name": dataset}
        job = client.submit(merge(named | document, {"data": {"dataset": dataset} | roles}))
        job = _finish(client, job, progress)
        reconnect = partial(connect, home) if home else partial(Client, url)
        result = JobFit(job, cast(Document, client.report(job["id"])), guesses, reconnect)
    verdict = result.report["verdict"]
    if job["state"] == "cancelled":
        message = f"The job was stopped at step {job['step']:,}, and has the draws up to there."
        result.warnings.append(message)
        warnings.warn(message, stacklevel=2)
    elif verdict and verdict["status"] in GRAVE_STATUSES:
        warnings.warn(f"{verdict['summary']} The report's findings say more.", stacklevel=2)
    return result


def _as_record(times: Any, values: Any, document: Document) -> Any:
    """The values are named after the spec's states, in order, unless they bring names."""
    if (frame := as_frame(values)) is not None:
        return frame.assign(time=as_array(times))
    columns = np.atleast_2d(as_array(values).T)
    states = list(cast(Document, apply_preset(document)).get("model", {}).get("states", ()))
    if states and len(states) != len(columns):
        raise ClientError(
            f"The values have {len(columns)} columns, and the model has {len(states)} states: give "
            "a data frame, whose columns are named after what they observe."
        )
    names = states or [f"y{number}" for number in range(len(columns))]
    return {"time": as_array(times)} | dict(zip(names, columns, strict=True))


def _as_dataset(
    client: Client, data: Any, options: Mapping[str, Any] | None
) -> tuple[str, list[str]]:
    """The name of the data set, and what was guessed in reading it."""
    name = None
    if isinstance(data, str | os.PathLike):
        if not (path := Path(data).expanduser()).exists():
            try:
                return client.dataset(str(data))["name"], []
            except ClientError as error:
                if error.is_outage or (isinstance(error, ApiError) and error.status != 404):
                    raise
        else:
            name = _name_of_version(path, options)
    dataset = client.upload(data, name=name, options=options)
    return dataset["name"], dataset["guesses"]


def _name_of_version(path: Path, options: Mapping[str, Any] | None) -> str:
    """A data set never changes, so a file that has been edited needs another name."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    digest = hashlib.sha256(repr((path.resolve(), stamps, options)).encode()).hexdigest()
    return f"{path.resolve().stem[:MOST_STEM_CHARACTERS]}-{digest[:NAME_DIGITS]}"


def _finish(client: Client, job: Job, progress: bool) -> Job:
    """The job once it has ended with some draws."""
    try:
        job = client.wait(job["id"], progress=progress)
    except KeyboardInterrupt:
        if client.job(job["id"])["state"] in ACTIVE_STATES:
            client.cancel(job["id"])
        if not (job := client.wait(job["id"]))["draws"]:
            raise
    if job["state"] == "failed" or not job["draws"]:
        raise ClientError(f"Job {job['id']} {job['state']}. {job['error'] or ''}".strip())
    return job
