"""Streams a multipart body to disk, hashing its files on the way.

Starlette's own parser runs before the token is checked, and spools to a folder that may be memory.
"""

import hashlib
import re
import shutil
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

from fastapi import HTTPException, Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool

from bnode.data.uploads.description import SourceFile
from bnode.data.uploads.limits import UPLOAD_BYTES, UPLOAD_FILES, Limit
from bnode.service.routes.problems import InvalidRequestError

FILE_PARTS = {
    "file": {"type": "array", "items": {"type": "string", "format": "binary"}},
    "options": {"type": "string", "description": "A JSON object that settles guesses."},
}
"""As OpenAPI describes them."""
MAX_FIELD_BYTES = 1 << 20
HOW = "Send multipart/form-data, as `curl -F file=@data.csv` and `bnode upload` do."


class Form:
    """The nth file is saved in `folder` under the name n, from 0."""

    def __init__(
        self, folder: Path, fields: Sequence[str] = ("name", "options"), limit: Limit = UPLOAD_BYTES
    ) -> None:
        self._allowed, self._limit = fields, limit
        self.files: list[SourceFile] = []
        self.fields: dict[str, bytearray] = {}
        self._folder, self._ended = folder, False
        self._headers = bytearray()
        self._name, self._hash = "", hashlib.sha256()
        """Of the field, or of the file, that is arriving."""
        self._file: BinaryIO | None = None

    async def receive(self, request: Request) -> None:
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
            self._file = (self._folder / str(len(self.files))).open("wb")
            self._hash = hashlib.sha256()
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
