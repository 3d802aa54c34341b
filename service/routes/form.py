"""Streams a multipart body to disk, hashing its files on the way.

Starlette's own parser runs before the token is checked, and spools to a folder that may be memory.
"""

import errno
import hashlib
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

from fastapi import HTTPException, Request
from pydantic import ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from bnode.data.arrays import DataError
from bnode.data.uploads.description import SourceFile
from bnode.data.uploads.limits import UPLOAD_BYTES, UPLOAD_FILES, Limit, LimitError
from bnode.data.uploads.options import Options
from bnode.service.routes.problems import InvalidRequestError
from bnode.spec.document import parse_json
from bnode.spec.section import Mistake, SpecError

FILE_PARTS = {
    "file": {"type": "array", "items": {"type": "string", "format": "binary"}},
    "options": {"type": "string", "description": "A JSON object that settles guesses."},
}
"""The OpenAPI schemas of the parts that every form takes."""
MAX_FIELD_BYTES = 1 << 20
HOW = "Send multipart/form-data, as `curl -F file=@data.csv` and `bnode upload` do."


class Form:
    """A form of `file` parts, which are saved in `folder`, and of small text fields.

    `fields` names the text fields that it takes, and `limit` bounds the size of the whole body.
    """

    def __init__(
        self, folder: Path, fields: Sequence[str] = ("name", "options"), limit: Limit = UPLOAD_BYTES
    ) -> None:
        self._allowed, self._limit = fields, limit
        self.files: list[SourceFile] = []
        self.paths: list[Path] = []
        """Where each of `files` is saved."""
        self.fields: dict[str, bytearray] = {}
        self._folder, self._ended = folder, False
        self._headers = bytearray()
        self._name, self._hash = "", hashlib.sha256()
        """The name of the field or file that is arriving, and the file's hash so far."""
        self._file: BinaryIO | None = None

    async def receive(self, request: Request) -> None:
        """Reads the request's body. Call it within `explaining_refusals`."""
        kind, parameters = parse_options_header(request.headers.get("Content-Type"))
        if kind != b"multipart/form-data" or b"boundary" not in parameters:
            raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"The body is no form. {HOW}")
        self._check_room(int(request.headers.get("Content-Length", 0)))
        try:
            parser, received = self._parser(parameters[b"boundary"]), 0
            async for chunk in request.stream():
                self._limit.check(received := received + len(chunk), "The upload")
                await run_in_threadpool(parser.write, chunk)
        except FormParserError as error:
            message = f"The form is malformed ({error}). {HOW}"
            raise HTTPException(HTTPStatus.BAD_REQUEST, message) from None
        finally:
            if self._file:
                self._file.close()
        if not self._ended:
            raise HTTPException(HTTPStatus.BAD_REQUEST, "The form is cut short: send it again.")
        if not self.files:
            raise InvalidRequestError("file", f"This is required. {HOW}")

    def options(self) -> Options:
        """Parses and checks the field `options`, which may be absent."""
        try:
            document = parse_json(self.fields.get("options") or bytearray(b"{}"))
        except (ValueError, RecursionError) as error:
            message = f'This is not valid JSON ({error}): write it like {{"decimal": ","}}.'
            raise InvalidRequestError("options", message) from None
        try:
            return Options.model_validate(document)
        except ValidationError as error:
            found = SpecError.from_validation(error, document).mistakes
            mistakes = (Mistake(f"options.{m.field}".rstrip("."), m.message) for m in found)
            raise SpecError(*mistakes) from None

    def _check_room(self, size_bytes: int) -> None:
        self._limit.check(size_bytes, "The upload")
        if size_bytes > (free := shutil.disk_usage(self._folder).free):
            message = f"The server's disk has only {free:,} bytes free: make room there."
            raise HTTPException(HTTPStatus.INSUFFICIENT_STORAGE, message)

    def _parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_part_begin": self._headers.clear,
                "on_header_begin": lambda: self._headers.extend(b"\n"),
                "on_header_field": self._add_to_headers,
                "on_header_value": self._add_to_headers,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._add_to_part,
                "on_part_end": self._end_part,
                "on_end": self._end,
            },
        )

    def _add_to_headers(self, data: bytes, start: int, stop: int) -> None:
        self._headers += data[start:stop]
        if len(self._headers) > MAX_FIELD_BYTES:
            raise FormParserError("a part's headers do not end")

    def _begin_part(self) -> None:
        disposition = re.search(rb"^content-disposition(.*)", self._headers, re.I | re.M)
        _, parameters = parse_options_header(bytes(disposition[1]) if disposition else b"")
        self._name = parameters.get(b"name", b"").decode(errors="replace")
        if self._name == "file":
            UPLOAD_FILES.check(len(self.files) + 1, "The upload")
            self._name = parameters.get(b"filename", b"").decode(errors="replace") or "file"
            self.paths.append(self._folder / str(len(self.files)))
            self._file, self._hash = self.paths[-1].open("wb"), hashlib.sha256()
        elif self._name in self._allowed and self._name not in self.fields:
            self.fields[self._name] = bytearray()
        else:
            others = " and ".join(f"`{name}`" for name in self._allowed)
            message = f"Unknown or repeated part: beside `file` parts, this form takes {others}."
            raise InvalidRequestError(self._name[:60], message)

    def _add_to_part(self, data: bytes, start: int, stop: int) -> None:
        if self._file:
            self._file.write(piece := memoryview(data)[start:stop])
            self._hash.update(piece)
            return
        self.fields[self._name] += data[start:stop]
        if len(self.fields[self._name]) > MAX_FIELD_BYTES:
            raise InvalidRequestError(self._name, "This is over a megabyte: send data as `file`.")

    def _end_part(self) -> None:
        if self._file:
            size, digest = self._file.tell(), self._hash.hexdigest()
            self.files.append(SourceFile(name=self._name, bytes=size, sha256=digest))
            self._file.close()
            self._file = None

    def _end(self) -> None:
        self._ended = True


@contextmanager
def explaining_refusals() -> Iterator[None]:
    """Turns whatever can go wrong in receiving and reading files into an HTTP error."""
    try:
        yield
    except LimitError as error:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(error)) from None
    except DataError as error:
        raise InvalidRequestError("file", str(error)) from None
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The upload broke off.") from None
    except OSError as error:
        if not is_disk_full(error):
            raise
        message = "The server's disk is full: make room there, and send the upload again."
        raise HTTPException(HTTPStatus.INSUFFICIENT_STORAGE, message) from None


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
