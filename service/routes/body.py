"""A request's body, read only once the token has been checked, and only up to a limit."""

from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from bnode.data.uploads.limits import Limit
from bnode.spec.document import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_VALUES, parse_json
from bnode.spec.section import Mistake, SpecError
from bnode.tasks.json_size import measure_json

JSON_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": {"type": "object"}, "example": {"preset": "digits-sgld"}}
        },
    }
}


def json_body(model: type[BaseModel], *, required: bool) -> dict[str, Any]:
    """The OpenAPI description of a request's JSON body."""
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"requestBody": {"required": required, "content": content}}


async def _read(request: Request) -> bytes:
    _check_size(int(request.headers.get("Content-Length", 0)), MAX_DOCUMENT_BYTES, "bytes")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body), MAX_DOCUMENT_BYTES, "bytes")
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The body broke off: send it again.") from None
    return bytes(body)


def _check_size(amount: int, most: int, unit: str) -> None:
    if amount > most:
        raise HTTPException(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"This body holds settings, and at most {most:,} {unit}: send data with "
            "`bnode upload`, or to POST /v1/datasets.",
        )


def _parse(body: bytes) -> object:
    _check_size(measure_json(body).values, MAX_DOCUMENT_VALUES, "values")
    try:
        return parse_json(body)
    except (ValueError, RecursionError) as error:
        message = f"The body is not valid JSON ({error}). For a YAML file, use `bnode submit`."
        raise SpecError(Mistake("", message)) from None


async def _document(request: Request) -> object:
    return _parse(await _read(request))


async def _optional_document(request: Request) -> object:
    return _parse(await _read(request) or b"{}")


Document = Annotated[object, Depends(_document)]
OptionalDocument = Annotated[object, Depends(_optional_document)]


async def save_body(request: Request, path: Path, limit: Limit) -> None:
    """Writes the body to `path`, within `limit`, for another process to parse."""
    limit.check(int(request.headers.get("Content-Length", 0)), "The body")
    with path.open("wb") as file:
        async for chunk in request.stream():
            limit.check(file.tell() + len(chunk), "The body")
            await run_in_threadpool(file.write, chunk)
