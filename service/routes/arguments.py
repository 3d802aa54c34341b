"""A request's query and its JSON body, which is read only after the token, and up to a limit."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from starlette.requests import ClientDisconnect

from bnode.service.database.tables import Job
from bnode.service.routes.problems import InvalidRequestError
from bnode.spec.document import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_VALUES, parse_json
from bnode.spec.section import Mistake, SpecError
from bnode.tasks.json_size import measure_json


def choose_chains(job: Job, asked: Sequence[int]) -> Sequence[int]:
    """The chains that were asked for, in order, or else all. Refuses one that the job lacks."""
    if any(chain >= job.chains for chain in asked):
        raise InvalidRequestError("chain", f"The job's chains are numbered 0 to {job.chains - 1}.")
    return sorted(set(asked)) or range(job.chains)


class Parameters(BaseModel):
    """A route's query. An unknown parameter is refused, as ignoring it gives a wrong answer."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


def _split_commas(values: list[str]) -> list[str]:
    parts = (part.strip() for value in values for part in value.split(","))
    return list(dict.fromkeys(filter(None, parts)))


CommaSeparated = BeforeValidator(_split_commas)
Names = Annotated[list[str], CommaSeparated]
Indices = Annotated[list[Annotated[int, Field(ge=0)]], CommaSeparated]


def json_body(model: type[BaseModel], *, required: bool = True) -> dict[str, Any]:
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
