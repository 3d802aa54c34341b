"""A download of draws that goes on where it stopped, and is checked against the server's digest."""

import base64
import hashlib
import json
import re
import time
import warnings
from dataclasses import asdict, dataclass
from http import HTTPStatus
from pathlib import Path

import httpx

from bnode.client.display import ByteBar
from bnode.client.documents import Document
from bnode.client.errors import ClientError
from bnode.client.partial_file import PartialFile
from bnode.client.transport import NO_READ_TIMEOUT, TIMEOUT, Transport

SUFFIXES = (".safetensors", ".npz", ".nc")
NOTE_VERSION = 1
# The pause before each further try. A try that gains any bytes starts the list again.
PAUSES_SECONDS = (0, 0.5, 1, 2, 4, 8)
FRESH_STARTS = 2
SHA256 = re.compile(r"sha-256=:([A-Za-z0-9+/]{43}=):")


def format_suffix(target: Path) -> str:
    """The suffix of the format that a file of this name is expected to hold."""
    suffix = target.suffix.lower() or ".safetensors"
    if suffix not in SUFFIXES:
        raise ClientError(
            f"Draws cannot be saved as {target.suffix}: end the name in .safetensors, .npz or .nc."
        )
    return suffix


class UnusableBytesError(Exception):
    """The bytes so far are not the start of the server's file."""


@dataclass(frozen=True)
class Snapshot:
    """The file that a request stood for at one moment."""

    stop: int
    """The draw to stop before, which keeps the file the same while the job stores more draws."""
    etag: str
    size_bytes: int
    sha256: str


@dataclass(frozen=True)
class Download:
    """Saves the draws that `query` selects into `partial`, in the format of `suffix`."""

    transport: Transport
    job_path: str
    suffix: str
    query: Document
    partial: PartialFile
    bar: ByteBar

    def run(self) -> Path:
        """Gives the file's path once it is whole and checked. Outages are waited out."""
        fresh_starts = failures = 0
        while True:
            before = self.partial.size
            try:
                snapshot = self._saved_snapshot() or self._take_snapshot()
                if saved := self.partial.already_saved(snapshot.sha256):
                    return saved
                before = self.partial.size
                self._fetch(snapshot)
                self._verify(snapshot)
                return self.partial.finish()
            except UnusableBytesError as error:
                self.partial.begin()
                if (fresh_starts := fresh_starts + 1) > FRESH_STARTS:
                    raise ClientError(f"{error}, once more: try again later.") from None
                warnings.warn(f"{error}, so the download starts again.", stacklevel=3)
            except ClientError as error:
                if not error.is_outage:
                    raise
                failures = self._pause(0 if self.partial.size > before else failures, error)

    @property
    def _route(self) -> str:
        return f"{self.job_path}/samples{self.suffix}"

    @property
    def _request(self) -> str:
        return f"{NOTE_VERSION} {self._route} {httpx.QueryParams(self.query)}"

    def _saved_snapshot(self) -> Snapshot | None:
        try:
            note = json.loads(self.partial.note())
            return Snapshot(**note["snapshot"]) if note["request"] == self._request else None
        except (ValueError, LookupError, TypeError):
            return None

    def _take_snapshot(self) -> Snapshot:
        self.bar.show("waiting for the server's checksum")
        draws = int(self.transport.json("GET", self.job_path)["draws"])
        stop = min(int(self.query.get("stop", draws)), draws)
        # One byte and not HEAD, whose refusals have no body to say why.
        headers = {"Range": "bytes=0-0", "Want-Repr-Digest": "sha-256=10"}
        query = self.query | {"stop": stop}
        with self.transport.stream(
            "GET", self._route, params=query, headers=headers, timeout=NO_READ_TIMEOUT
        ) as response:
            answer = response.headers
        if not ((digest := SHA256.search(answer.get("Repr-Digest", ""))) and "ETag" in answer):
            raise ClientError("The server's checksum did not arrive: check the proxy before it.")
        size = answer.get("Content-Range", "").partition("/")[2] or answer["Content-Length"]
        snapshot = Snapshot(stop, answer["ETag"], int(size), base64.b64decode(digest[1]).hex())
        self.partial.begin(json.dumps({"request": self._request, "snapshot": asdict(snapshot)}))
        return snapshot

    def _fetch(self, snapshot: Snapshot) -> None:
        if (done := self.partial.size) >= snapshot.size_bytes:
            return
        query, headers = self.query | {"stop": snapshot.stop}, {"Range": f"bytes={done}-"}
        headers["If-Range"] = snapshot.etag
        # The server may have to work out a NetCDF file's pointwise arrays again.
        timeout = NO_READ_TIMEOUT if self.suffix == ".nc" else TIMEOUT
        with self.transport.stream(
            "GET", self._route, params=query, headers=headers, timeout=timeout
        ) as response:
            if response.headers.get("ETag") != snapshot.etag:
                raise UnusableBytesError(
                    "The server's file has changed, as when a job gains a warning"
                )
            if done and response.status_code != HTTPStatus.PARTIAL_CONTENT:
                raise UnusableBytesError("A proxy sent the whole file in place of the rest")
            for chunk in response.iter_bytes():
                done += self.partial.file.write(chunk)
                self.partial.file.flush()
                self.bar.show("downloading", done, snapshot.size_bytes)

    def _verify(self, snapshot: Snapshot) -> None:
        self.bar.show("verifying", snapshot.size_bytes, snapshot.size_bytes)
        with self.partial.path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != snapshot.sha256:
                raise UnusableBytesError(f"{self.partial.path} does not match the server's SHA-256")

    def _pause(self, failures: int, error: ClientError) -> int:
        if failures == len(PAUSES_SECONDS):
            if self.partial.size:
                kept = f"The same download will go on from the bytes in {self.partial.path}."
                raise ClientError(f"{error} {kept}") from None
            raise error
        time.sleep(PAUSES_SECONDS[failures])
        return failures + 1
