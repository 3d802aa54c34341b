"""The REST API as Python calls. They return the API's own JSON documents."""

import io
import json
import os
import secrets
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast
from urllib.parse import quote

from bnode.client.comparison import Comparison, compare
from bnode.client.display import ByteBar, StepBar, progress_console
from bnode.client.documents import (
    ACTIVE_STATES,
    Dataset,
    Document,
    Event,
    Job,
    Metrics,
    NewToken,
    Report,
    Token,
    Validation,
)
from bnode.client.download import Download, format_suffix
from bnode.client.errors import ApiError, ClientError
from bnode.client.partial_file import partial_file
from bnode.client.request_bodies import AnyPath, json_body, prediction_body, upload_body
from bnode.client.transport import NO_READ_TIMEOUT, Transport

if TYPE_CHECKING:
    import pandas as pd

    from bnode.posterior.predict.predictions import (
        Prediction,
        RegressionPrediction,
        SeriesPrediction,
    )

Spec = Mapping[str, Any] | AnyPath

POLL_SECONDS = 0.25


class Client:
    """A connection to a bnode server. A refusal raises ApiError, and other failures ClientError.

    `url` defaults to BNODE_URL or the local server, and `token` to BNODE_TOKEN. No token is needed
    for a server that runs on this machine from the home in BNODE_HOME.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._transport = Transport(url, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def submit(self, spec: Spec, *, idempotency_key: str | None = None) -> Job:
        """Queues a job. `spec` is a document, the path of a file with one, or a preset's name."""
        headers = {} if idempotency_key is None else {"Idempotency-Key": idempotency_key}
        return cast(Job, self._post_spec("/v1/jobs", spec, headers))

    def validate(self, spec: Spec) -> Validation:
        """What the job would be and need. Nothing is queued."""
        return cast(Validation, self._post_spec("/v1/jobs/validate", spec, {}))

    def jobs(self, *, state: str | None = None, sweep: str | None = None) -> Iterator[Job]:
        """The server's jobs, newest first, fetched a page at a time."""
        cursor = None
        while True:
            query = _query(state=state, sweep=sweep, cursor=cursor)
            page = self._transport.json("GET", "/v1/jobs", params=query)
            yield from page["items"]
            if (cursor := page["next_cursor"]) is None:
                return

    def job(self, job_id: str) -> Job:
        return cast(Job, self._transport.json("GET", _path(job_id)))

    def wait(self, job_id: str, *, timeout: float | None = None, progress: bool = False) -> Job:
        """The job once it has succeeded, failed or been cancelled. Look at its `state`."""
        started = time.monotonic()
        with StepBar(progress_console(progress)) as bar:
            while True:
                job = self.job(job_id)
                bar.show(job["state"], job["step"], job["total_steps"], f"{job['draws']} draws")
                if job["state"] not in ACTIVE_STATES:
                    return job
                if timeout is not None and time.monotonic() - started > timeout:
                    raise TimeoutError(f"Job {job_id} is still {job['state']} after {timeout} s.")
                time.sleep(POLL_SECONDS)

    def cancel(self, job_id: str) -> Job:
        return cast(Job, self._transport.json("POST", _path(job_id, "/cancel")))

    def resume(
        self,
        job_id: str,
        *,
        steps: int | None = None,
        epochs: int | None = None,
        max_seconds: float | None = None,
        priority: int | None = None,
        memory_limit_bytes: int | None = None,
    ) -> Job:
        """Goes on from the job's last checkpoint. `steps` or `epochs` is the run's new length.

        With `max_seconds` alone, it goes on until it converges or has spent that much more.
        """
        changes = _query(steps=steps, epochs=epochs, priority=priority)
        changes |= _query(max_seconds=max_seconds, memory_limit_bytes=memory_limit_bytes)
        return cast(Job, self._transport.json("POST", _path(job_id, "/resume"), json=changes))

    def delete(self, job_id: str) -> None:
        self._transport.text("DELETE", _path(job_id))

    def events(self, job_id: str, *, after: int = 0) -> Iterator[Event]:
        """The job's events after id `after`, as they happen, until the job or the server ends."""
        headers = {"Last-Event-ID": str(after)}
        with self._transport.stream("GET", _path(job_id, "/events"), headers=headers) as response:
            fields: dict[str, str] = {}
            for line in response.iter_lines():
                if line:
                    name, _, value = line.partition(":")
                    fields[name] = value.strip()
                elif "data" in fields:
                    yield Event(int(fields["id"]), fields["event"], json.loads(fields.pop("data")))

    def metrics(
        self,
        job_id: str,
        names: Sequence[str] | None = None,
        *,
        start: int | None = None,
        stop: int | None = None,
        points: int | None = None,
        chain: int | None = None,
    ) -> Metrics:
        """One chain's metrics, by default the first's, from step `start` to before `stop`."""
        query = _query(names=names, start=start, stop=stop, points=points, chain=chain)
        return cast(Metrics, self._transport.json("GET", _path(job_id, "/metrics"), params=query))

    def metrics_frame(
        self,
        job_id: str,
        names: Sequence[str] | None = None,
        *,
        chains: Sequence[int] | None = None,
        start: int | None = None,
        stop: int | None = None,
    ) -> "pd.DataFrame":
        """A row for each step of each chain, with the columns `chain`, `step` and the metrics."""
        import pandas as pd  # Slow to import.

        table = b"".join(self.metrics_csv(job_id, names, chains=chains, start=start, stop=stop))
        return pd.read_csv(io.BytesIO(table), engine="pyarrow")  # It reads every digit.

    def metrics_csv(
        self,
        job_id: str,
        names: Sequence[str] | None = None,
        *,
        chains: Sequence[int] | None = None,
        start: int | None = None,
        stop: int | None = None,
    ) -> Iterator[bytes]:
        """The table of `metrics_frame` as CSV, in chunks as they arrive."""
        route = _path(job_id, "/metrics.csv")
        query = _query(names=names, chain=chains, start=start, stop=stop)
        with self._transport.stream("GET", route, params=query) as response:
            yield from response.iter_bytes()

    def metrics_tensorboard(
        self, job_id: str, folder: AnyPath, names: Sequence[str] | None = None, **selection: Any
    ) -> Path:
        """Writes the table of `metrics_frame` as a run for each chain, under `folder`/ID."""
        from bnode.client.tensorboard import write_runs

        run = Path(folder, self.job(job_id)["id"])
        write_runs(self.metrics_csv(job_id, names, **selection), run)
        return run

    def logs(self, job_id: str) -> str:
        return self._transport.text("GET", _path(job_id, "/logs"))

    def report(self, job_id: str) -> Report:
        return cast(Report, self._transport.json("GET", _path(job_id, "/report")))

    def predict(
        self,
        job_id: str,
        inputs: Any = None,
        *,
        dataset: str | None = None,
        split: str | None = None,
        level: float | None = None,
        per_draw: bool = False,
        chains: Sequence[int] | None = None,
        start: int | None = None,
        stop: int | None = None,
        thin: int | None = None,
        options: Mapping[str, Any] | None = None,
        device: str | None = None,
    ) -> "Prediction | RegressionPrediction":
        """What `bnode.posterior.Posterior.predict` gives, from the draws that the job has so far.

        `inputs` is an array, a data frame, records, or the paths of files and folders. Or name a
        `dataset` in its place.
        """
        # This imports NumPy, which would slow the start of every command.
        from bnode.posterior.predict.predictions import from_document, with_index

        query = _query(chain=chains, start=start, stop=stop, thin=thin)
        query |= _query(level=level, per_draw=per_draw, device=device)
        with prediction_body(inputs, dataset, split, options) as body:
            answer = self._post_slow(_path(job_id, "/predict"), params=query, **body)
        return with_index(from_document(answer), inputs)

    def forecast(
        self,
        job_id: str,
        times: Any = None,
        *,
        series: str | float | None = None,
        new: bool = False,
        observed: Mapping[str, Any] | None = None,
        initial: Mapping[str, float] | None = None,
        inputs: Mapping[str, Any] | None = None,
        doses: Sequence[Mapping[str, Any]] | None = None,
        parameters: Mapping[str, float] | None = None,
        points: Mapping[str, Any] | None = None,
        level: float | None = None,
        quantiles: Sequence[float] | None = None,
        per_draw: bool = False,
        chains: Sequence[int] | None = None,
        start: int | None = None,
        stop: int | None = None,
        thin: int | None = None,
    ) -> "SeriesPrediction":
        """What `bnode.posterior.SeriesPosterior.predict` gives, from a dynamics job's draws."""
        from bnode.posterior.predict.dynamics.request import as_document
        from bnode.posterior.predict.predictions import SeriesPrediction

        asked = {"times": times, "series": series, "initial": initial, "inputs": inputs}
        asked |= {"new": new, "observed": observed, "doses": doses, "parameters": parameters}
        body = json_body(as_document(asked | {"points": points, "quantiles": quantiles}))
        query = _query(chain=chains, start=start, stop=stop, thin=thin)
        query |= _query(level=level, per_draw=per_draw)
        answer = self._post_slow(_path(job_id, "/predict"), params=query, **body)
        return SeriesPrediction.from_document(answer)

    def simulate(
        self,
        spec: Spec,
        times: Any = None,
        *,
        level: float | None = None,
        per_draw: bool = False,
        **question: Any,
    ) -> "SeriesPrediction":
        """Bands from the priors of a dynamics spec, whose `data` may be left out.

        `question` has the keys of a forecast's, and may give the number of `draws` and a `seed`.
        """
        from bnode.posterior.predict.dynamics import request
        from bnode.posterior.predict.predictions import SeriesPrediction

        body = json_body(
            request.as_document(question | {"times": times}) | {"spec": as_document(spec)}
        )
        query = _query(level=level, per_draw=per_draw)
        return SeriesPrediction.from_document(self._post_slow("/v1/simulate", params=query, **body))

    def sweep(
        self,
        spec: Spec,
        grid: Mapping[str, Sequence[Any]] = {},
        *,
        seeds: int | None = None,
        name: str | None = None,
    ) -> list[Job]:
        """Queues a job for each combination of the `grid`'s values, with seeds 1 to `seeds`.

        `grid` is like `{"prior.scale": [0.3, 1]}`. If any of the jobs is refused, none is left.
        """
        from bnode.client.sweeps import sweep_specs  # Slow to import.

        name = name or f"sweep-{secrets.token_hex(3)}"
        if next(self.jobs(sweep=name), None):
            raise ClientError(f"There is a sweep named {name!r} already: choose another name.")
        specs, queued = list(sweep_specs(as_document(spec), name, grid, seeds)), list[Job]()
        try:
            for each in specs:
                self.validate(each)
            for each in specs:
                queued.append(self.submit(each))
        except ApiError as error:
            for job in reversed(queued):
                with suppress(ApiError):  # It may have ended already.
                    self.cancel(job["id"])
                self.delete(self.wait(job["id"])["id"])
            raise ClientError(
                f"Nothing was queued, as {each['name']} was refused. {error}"
            ) from None
        return queued

    def comparison(self, jobs: str | Sequence[str]) -> Comparison:
        """The table of a sweep, by its name, or of some jobs, by their ids.

        Jobs that are given by id must have a score on the same observations.
        """
        if isinstance(jobs, str):
            if not (found := [*self.jobs(sweep=jobs)][::-1] if jobs else []):
                raise ClientError(f"There is no sweep {jobs!r}: name one, or give two or more ids.")
        elif len(set(jobs)) < max(2, len(jobs)):
            raise ClientError("Give the ids of two or more different jobs to compare.")
        else:
            found = list(map(self.job, jobs))
        table = compare(found, [self.report(job["id"]) for job in found])
        if table.doubt and not isinstance(jobs, str):
            raise ClientError(table.doubt)
        return table

    def compare(self, jobs: str | Sequence[str]) -> list[Document]:
        """The rows of a `comparison`. The best comes first, unless a warning says why not."""
        if doubt := (table := self.comparison(jobs)).doubt:
            warnings.warn(f"The rows are in no order. {doubt}", stacklevel=2)
        return table.rows

    def compare_frame(self, jobs: str | Sequence[str]) -> "pd.DataFrame":
        """The rows of `compare`, by the jobs' ids."""
        import pandas as pd  # Slow to import.

        return pd.DataFrame(self.compare(jobs)).set_index("id")

    def download(
        self,
        job_id: str,
        path: AnyPath | None = None,
        *,
        chains: Sequence[int] | None = None,
        start: int | None = None,
        stop: int | None = None,
        thin: int | None = None,
        parameters: Sequence[str] | None = None,
        observations: int | None = None,
        progress: bool = False,
    ) -> Path:
        """Saves draws `start:stop:thin`: as `.npz`, as `.nc`, or as `.safetensors`, the default.

        `path` changes only once all have come and match the server's SHA-256. A download that is
        interrupted goes on where it stopped, in this call or a later one, with the draws that the
        job had when it began. Without `path` the file is `JOB_ID.safetensors`, and a different
        file of that name is an error, never replaced. `observations` is how many of the fitted
        ones a `.nc` file holds.
        """
        query = _query(chain=chains, start=start, stop=stop, thin=thin, parameters=parameters)
        query |= _query(observations=observations)
        suffix = format_suffix(Path(path or ""))
        job = self.job(job_id)  # Not retried, so that a wrong address or id is reported at once.
        target = Path(f"{job['id']}.safetensors" if path is None else path)
        with (
            partial_file(target, replace=path is not None) as partial,
            ByteBar(progress_console(progress)) as bar,
        ):
            return Download(self._transport, _path(job_id), suffix, query, partial, bar).run()

    def upload(
        self,
        path: Any,
        *,
        name: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """Sends a file, a folder or several of them as one data set. Look at its `guesses`.

        In place of a path it takes a data frame, a pair (x, y), or arrays or columns by name.
        """
        fields = _query(name=name, options=json.dumps(dict(options)) if options else None)
        with upload_body(path, fields) as body:
            return cast(Dataset, self._post_slow("/v1/datasets", **body))

    def datasets(self) -> list[Dataset]:
        """The built-in data sets, then the uploads."""
        return list(self._transport.json("GET", "/v1/datasets")["items"])

    def dataset(self, name: str) -> Dataset:
        return cast(Dataset, self._transport.json("GET", _dataset_path(name)))

    def delete_dataset(self, name: str) -> None:
        self._transport.text("DELETE", _dataset_path(name))

    def create_token(self, name: str, *, read_only: bool = False) -> NewToken:
        """Makes a token, which is shown only this once. Only the owner's token may ask."""
        request = json.dumps({"name": name, "read_only": read_only})
        return cast(NewToken, self._transport.json("POST", "/v1/tokens", content=request))

    def tokens(self) -> list[Token]:
        return list(self._transport.json("GET", "/v1/tokens")["items"])

    def revoke_token(self, name: str) -> None:
        self._transport.text("DELETE", _named_path("tokens", name, "token", "bnode token list"))

    def sign_in_link(self) -> str:
        """A link that signs one browser in to the dashboard, with this client's rights."""
        with self._transport.stream("POST", "/dashboard/links") as response:
            return f"{response.url.join('../')}{json.loads(response.read())['fragment']}"

    def _post_spec(self, path: str, spec: Spec, headers: dict[str, str]) -> Document:
        body = json_body(as_document(spec))
        body["headers"] |= headers
        return self._transport.json("POST", path, **body)

    def _post_slow(self, path: str, **arguments: Any) -> Document:
        """Posts a request whose answer may take any time."""
        return self._transport.json("POST", path, timeout=NO_READ_TIMEOUT, **arguments)


def as_document(spec: Spec) -> Document:
    if isinstance(spec, Mapping):
        return dict(spec)
    from bnode.client.spec_file import read_spec  # Slow to import.

    return read_spec(os.fspath(spec))


def _path(job_id: str, suffix: str = "") -> str:
    if not isinstance(job_id, str):
        raise TypeError(f"Give a job's id, as in job['id'], not a {type(job_id).__name__}.")
    if not job_id.strip("."):
        raise ClientError(f"{job_id!r} is not a job's id: `bnode jobs` lists them.")
    return f"/v1/jobs/{quote(job_id, safe='')}{suffix}"


def _dataset_path(name: str) -> str:
    return _named_path("datasets", name, "data set", "bnode datasets")


def _named_path(route: str, name: str, kind: str, listing: str) -> str:
    if "/" in name or not name.strip("."):
        raise ClientError(f"{name!r} is not a {kind}'s name: `{listing}` lists them.")
    return f"/v1/{route}/{quote(name, safe='', errors='replace')}"


def _query(**values: Any) -> Document:
    return {name: value for name, value in values.items() if value is not None}
