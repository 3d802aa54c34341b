"""Conditional and partial requests (RFC 9110) for an export, and its digest (RFC 9530)."""

import base64
import re
from http import HTTPStatus

from fastapi import HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from bnode.posterior.export.export import Export

WANTS_SHA256 = re.compile(r"(^|,)\s*sha-256\s*($|[,;]|=[1-9])")
ONE_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})", re.IGNORECASE)


def ranged_response(request: Request, export: Export, name: str) -> Response:
    etag, size = f'"{export.fingerprint}"', export.size_bytes
    headers = {"ETag": etag, "Accept-Ranges": "bytes", "Cache-Control": "private, no-cache"}
    cached = {
        entry.strip().removeprefix("W/")
        for entry in request.headers.get("If-None-Match", "").split(",")
    }
    if cached & {etag, "*"}:
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)

    part = None
    if request.headers.get("If-Range", etag) == etag:
        part = parse_range(request.headers.get("Range", ""), size)
    status = HTTPStatus.OK if part is None else HTTPStatus.PARTIAL_CONTENT
    if part is None:
        part = range(size)
    elif part:
        headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
    else:
        raise HTTPException(
            HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE,
            f"The range holds none of the file's {size} bytes.",
            headers={"Content-Range": f"bytes */{size}"},
        )
    headers["Content-Length"] = str(len(part))
    headers["Content-Disposition"] = f'attachment; filename="{name}"'
    if WANTS_SHA256.search(request.headers.get("Want-Repr-Digest", "")):
        headers["Repr-Digest"] = f"sha-256=:{base64.b64encode(export.sha256()).decode()}:"
    body = () if request.method == "HEAD" else export.read(part.start, part.stop)
    return StreamingResponse(body, status, headers, "application/octet-stream")


def parse_range(header: str, size: int) -> range | None:
    """The bytes asked for. Several ranges, or a malformed one, give None: send the whole."""
    if (match := ONE_RANGE.fullmatch(header.strip())) is None:
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size) if last else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)
