"""The REST API as Python calls. They return the API's own JSON documents."""

import json
import os
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from bnode.client.errors import ClientError
from bnode.client.file_parts import AnyPath, file_parts
from bnode.client.spec_file import read_spec
from bnode.client.transport import UPLOAD_TIMEOUT, Transport

Document = dict[str, Any]
Spec = Mapping[str, Any] | AnyPath

ACTIVE_STATES = ("queued", "running")
POLL_SECONDS = 0.25


class Event(NamedTuple):
    id: int
    kind: str
    """`state`, `warning` or `progress`. Later releases may add kinds."""
    data: Document


class Client:
    """`url` defaults to BNODE_URL or the local server; `token` to BNODE_TOKEN or the local one."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._transport = Transport(url, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def submit(self, spec: Spec, *, idempotency_key: str | None = None) -> Document:
        """`spec` is the document itself, the path of a file that holds it, or a preset's name."""
        headers = {} if idempotency_key is None else {"Idempotency-Key": idempotency_key}
        return self._post_spec("/v1/jobs", spec, headers)

    def validate(self, spec: Spec) -> Document:
        """What the job would be and need. Nothing is queued."""
        return self._post_spec("/v1/jobs/validate", spec, {})

    def jobs(self, *, state: str | None = None) -> Iterator[Document]:
        """Newest first, fetched a page at a time."""
        cursor = None
        while True:
            query = _query(state=state, cursor=cursor)
            page = self._transport.json("GET", "/v1/jobs", params=query)
            yield from page["items"]
            if (cursor := page["next_cursor"]) is None:
                return

    def job(self, job_id: str) -> Document:
        return self._transport.json("GET", _path(job_id))

    def wait(self, job_id: str, *, timeout: float | None = None) -> Document:
        """The job once it has succeeded, failed or been cancelled. Look at its `state`."""
        started = time.monotonic()
        while (job := self.job(job_id))["state"] in ACTIVE_STATES:
            if timeout is not None and time.monotonic() - started > timeout:
                raise TimeoutError(f"Job {job_id} is still {job['state']} after {timeout} s.")
            time.sleep(POLL_SECONDS)
        return job

    def cancel(self, job_id: str) -> Document:
        return self._transport.json("POST", _path(job_id, "/cancel"))

    def delete(self, job_id: str) -> None:
        self._transport.text("DELETE", _path(job_id))

    def events(self, job_id: str, *, after: int = 0) -> Iterator[Event]:
        """Those that follow event `after`, as they happen, until the job or the server ends."""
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
    ) -> Document:
        query = _query(names=names, start=start, stop=stop, points=points)
        return self._transport.json("GET", _path(job_id, "/metrics"), params=query)

    def logs(self, job_id: str) -> str:
        return self._transport.text("GET", _path(job_id, "/logs"))

    def report(self, job_id: str) -> Document:
        return self._transport.json("GET", _path(job_id, "/report"))

    def download(
        self,
        job_id: str,
        path: str | os.PathLike[str],
        *,
        chains: Sequence[int] | None = None,
        start: int | None = None,
        stop: int | None = None,
        thin: int | None = None,
        parameters: Sequence[str] | None = None,
    ) -> Path:
        """Saves draws `start:stop:thin` as safetensors. `path` changes only once all have come."""
        query = _query(chain=chains, start=start, stop=stop, thin=thin, parameters=parameters)
        route, target = _path(job_id, "/samples.safetensors"), Path(path)
        partial = target.parent / f".bnode-{secrets.token_hex(4)}.partial"
        try:
            with partial.open("wb") as file:
                with self._transport.stream("GET", route, params=query) as response:
                    file.writelines(response.iter_bytes())
                file.flush()
                os.fsync(file.fileno())
            return partial.replace(target)
        except OSError as error:
            raise ClientError(
                f"Cannot save {target} ({error.strerror}): choose another place."
            ) from None
        finally:
            if partial.exists():
                partial.unlink()

    def upload(
        self,
        path: AnyPath | Sequence[AnyPath],
        *,
        name: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Document:
        """Sends a file, a folder or several of them as one data set. Look at its `guesses`."""
        fields = _query(name=name, options=json.dumps(dict(options)) if options else None)
        with file_parts(path) as files:
            return self._transport.json(
                "POST", "/v1/datasets", data=fields, files=files, timeout=UPLOAD_TIMEOUT
            )

    def datasets(self) -> list[Document]:
        """The built-in ones, then the uploads."""
        return list(self._transport.json("GET", "/v1/datasets")["items"])

    def dataset(self, name: str) -> Document:
        return self._transport.json("GET", _dataset_path(name))

    def delete_dataset(self, name: str) -> None:
        self._transport.text("DELETE", _dataset_path(name))

    def _post_spec(self, path: str, spec: Spec, headers: dict[str, str]) -> Document:
        document = dict(spec) if isinstance(spec, Mapping) else read_spec(os.fspath(spec))
        # Unlike httpx, json.dumps lets NaN through, for the server to say which field holds it.
        body, headers = json.dumps(document), headers | {"Content-Type": "application/json"}
        return self._transport.json("POST", path, content=body, headers=headers)


def _path(job_id: str, suffix: str = "") -> str:
    if not isinstance(job_id, str):
        raise TypeError(f"Give a job's id, as in job['id'], not a {type(job_id).__name__}.")
    if not job_id.strip("."):
        raise ClientError(f"{job_id!r} is not a job's id: `bnode jobs` lists them.")
    return f"/v1/jobs/{quote(job_id, safe='')}{suffix}"


def _dataset_path(name: str) -> str:
    if "/" in name or not name.strip("."):
        raise ClientError(f"{name!r} is not a data set's name: `bnode datasets` lists them.")
    return f"/v1/datasets/{quote(name, safe='', errors='replace')}"


def _query(**values: Any) -> Document:
    return {name: value for name, value in values.items() if value is not None}
