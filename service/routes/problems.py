"""Every error leaves as an RFC 9457 problem document."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from bnode.posterior.storage.shards import DamagedShardError
from bnode.posterior.stores import StoreError
from bnode.service.redaction import redact
from bnode.spec.section import Mistake, SpecError


class InvalidRequestError(ValueError):
    """A 422 for one part of the query or one header."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.mistake = Mistake(field, message)


def handle_errors(app: FastAPI) -> None:
    kinds = HTTPException, RequestValidationError, SpecError, InvalidRequestError, DamagedShardError
    for kind in (*kinds, StoreError, Exception):
        app.add_exception_handler(kind, _respond)


def _respond(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            detail = error.detail
            if detail == HTTPStatus(error.status_code).phrase:
                detail = (
                    f"There is no route {request.method} {request.url.path:.200}: /docs lists them."
                )
            return problem(error.status_code, detail, headers=error.headers)
        case SpecError():
            return _unprocessable(error.mistakes)
        case InvalidRequestError():
            return _unprocessable([error.mistake])
        case RequestValidationError():
            return _unprocessable([_mistake(details) for details in error.errors()])
        case StoreError():
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, f"{error} Try again later.")
        case DamagedShardError():
            return problem(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
    return problem(HTTPStatus.INTERNAL_SERVER_ERROR, "The server failed: its log says why.")


def _mistake(details: Mapping[str, Sequence[object]]) -> Mistake:
    field = str(details["loc"][1])
    if details["type"] == "extra_forbidden":
        return Mistake(field, "Unknown parameter: /docs lists those of this route.")
    return Mistake(field, f"{details['msg']}.".replace("Input should", "This should"))


def _unprocessable(mistakes: Sequence[Mistake]) -> Response:
    return problem(HTTPStatus.UNPROCESSABLE_ENTITY, str(SpecError(*mistakes)), mistakes)


def problem(
    status: int,
    detail: str,
    mistakes: Sequence[Mistake] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    document: dict[str, object] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": redact(detail) if status >= HTTPStatus.INTERNAL_SERVER_ERROR else detail,
    }
    if mistakes:
        document["errors"] = [asdict(mistake) for mistake in mistakes]
    return Response(json.dumps(document), status, headers, "application/problem+json")
