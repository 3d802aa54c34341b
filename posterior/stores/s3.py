"""A store in an S3 bucket. The endpoint, region and credentials come from AWS's usual variables."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

import obstore.store
from obstore.exceptions import BaseError

from bnode.posterior.stores.store import Entry, StoreError

# Without one of these, obstore would ask a cloud's metadata address for credentials, unbidden.
CREDENTIAL_SOURCES = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ("AWS_METADATA_ENDPOINT",),
)
ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
HEADER_VARIABLES = {"AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION"}
READ_SECONDS, WRITE_SECONDS = 15, 120
# One request leaves nothing behind if it is cut. Parts do, and no listing shows them.
WHOLE_BYTES, PART_BYTES, PARTS_AT_ONCE = 64 << 20, 16 << 20, 4
ERROR_CODE = re.compile(r"<Code>(\w{1,60})</Code>")
ERROR_STATUS = re.compile(r"status code: (\d{3})")


@dataclass(frozen=True)
class S3Store:
    bucket: str
    prefix: str
    """Empty, or ending in a slash."""

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    def within(self, folder: str) -> "S3Store":
        return S3Store(self.bucket, f"{self.prefix}{folder}/")

    def write(self, name: str, content: bytes | memoryview) -> None:
        with self._connected(WRITE_SECONDS) as client:
            client.put(
                self.prefix + name,
                content,
                use_multipart=len(content) > WHOLE_BYTES,
                chunk_size=PART_BYTES,
                max_concurrency=PARTS_AT_ONCE,
            )

    def takes_at_once(self, size_bytes: int) -> bool:
        """Never, since requests that share a slow link would all run out of time together."""
        return False

    def read(self, name: str, start: int, stop: int) -> bytes:
        with self._connected(READ_SECONDS) as client:
            try:
                return bytes(client.get_range(self.prefix + name, start=start, end=stop))
            except (BaseError, FileNotFoundError) as error:
                code, status = _code_and_status(error)
                if status == "416" or (status == "404" and code != "NoSuchBucket"):
                    return b""
                raise

    def entries(self) -> Iterator[Entry]:
        with self._connected(READ_SECONDS) as client:
            for page in client.list(self.prefix or None, chunk_size=1000):
                for each in page:
                    version = f"{each['e_tag']} {each['last_modified'].isoformat()}"
                    yield Entry(each["path"].removeprefix(self.prefix), each["size"], version)

    def delete(self, names: Sequence[str]) -> None:
        if names:
            with self._connected(WRITE_SECONDS) as client:
                client.delete([self.prefix + name for name in names])

    def clear(self) -> None:
        self.delete([entry.name for entry in self.entries()])

    @contextmanager
    def _connected(self, seconds: int) -> Iterator[obstore.store.S3Store]:
        try:
            yield _client(self.bucket, seconds, _configuration())
        except (BaseError, FileNotFoundError, ValueError) as error:
            # Not chained or quoted: a refusal can repeat the key's id and the session's token.
            raise StoreError(f"The bucket {self.bucket} {_explain(error)}.") from None


def _configuration() -> frozenset[tuple[str, str]]:
    return frozenset(entry for entry in os.environ.items() if entry[0].startswith("AWS_"))


@cache
def _client(
    bucket: str, seconds: int, configuration: frozenset[tuple[str, str]]
) -> obstore.store.S3Store:
    """An obstore client. It is cached, with its connections, until an AWS variable changes."""
    variables = {name: value for name, value in configuration if value}
    if not any(variables.keys() >= set(source) for source in CREDENTIAL_SOURCES):
        raise StoreError(
            f"There are no credentials for the bucket {bucket}: set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_METADATA_ENDPOINT to use an instance's role."
        )
    for name in sorted(variables.keys() & HEADER_VARIABLES):
        if not (variables[name].isascii() and variables[name].isprintable()):
            raise StoreError(f"{name} must be printable ASCII, with no line break.")
    endpoint = next(filter(None, map(variables.get, ENDPOINT_VARIABLES)), "https://aws")
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", endpoint, re.ASCII):
        raise StoreError("The S3 endpoint, in AWS_ENDPOINT_URL, must be like https://HOST:PORT.")
    return obstore.store.S3Store(
        bucket,
        client_options={
            "allow_http": endpoint.startswith("http:"),
            "timeout": timedelta(seconds=seconds),
        },
        # Enough for a dropped connection. Longer waits are the caller's, who can be cancelled.
        retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
    )


def _code_and_status(error: Exception) -> tuple[str | None, str | None]:
    """The server's error code and HTTP status, which obstore gives only within its message."""
    code, status = ERROR_CODE.search(str(error)), ERROR_STATUS.search(str(error))
    return code[1] if code else None, status[1] if status else None


def _explain(error: Exception) -> str:
    match _code_and_status(error):
        case "NoSuchBucket", _:
            return "does not exist"
        case code, "401" | "403":
            return f"refuses these credentials ({code or 'AccessDenied'})"
        case code, str(status):
            return f"answers with an error ({code or f'HTTP {status}'})"
    if "redirect" in str(error).lower():
        return "is in another region than AWS_REGION"
    return "cannot be reached"
