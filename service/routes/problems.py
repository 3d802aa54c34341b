"""Every error leaves as an RFC 9457 problem document."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import DatabaseError, OperationalError
from starlette.exceptions import HTTPException

from bnode.posterior.storage.shards import DamagedShardError
from bnode.posterior.stores import StoreError
from bnode.service.redaction import redact
from bnode.spec.section import Mistake, SpecError

logger = logging.getLogger(__name__)


class InvalidRequestError(ValueError):
    """A 422 for one part of the query or one header."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.mistake = Mistake(field, message)


def handle_errors(app: FastAPI) -> None:
    """Makes the app answer every exception with a problem document."""
    kinds = HTTPException, RequestValidationError, SpecError, InvalidRequestError, DamagedShardError
    for kind in (*kinds, StoreError, Exception):
        app.add_exception_handler(kind, _respond)
    app.add_exception_handler(DatabaseError, _respond_to_outage)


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


def _respond_to_outage(request: Request, error: Exception) -> Response:
    # SQLite reports damage as a plain DatabaseError. The other kinds are faults of the program.
    if not (isinstance(error, OperationalError) or type(error) is DatabaseError):
        raise error
    logger.error("The database failed a request: %s", error.orig)
    message = "The server cannot use its database, and its log says why. Try again shortly."
    return problem(HTTPStatus.SERVICE_UNAVAILABLE, message, headers={"Retry-After": "5"})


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
    """A problem document. The detail of a server's fault is cleared of secrets."""
    document: dict[str, object] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": redact(detail) if status >= HTTPStatus.INTERNAL_SERVER_ERROR else detail,
    }
    if mistakes:
        document["errors"] = [asdict(mistake) for mistake in mistakes]
    return Response(json.dumps(document), status, headers, "application/problem+json")
