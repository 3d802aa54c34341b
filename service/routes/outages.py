"""The answer to any request while the database is away or damaged."""

import logging
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from sqlalchemy.exc import DatabaseError, OperationalError

from bnode.service.routes.problems import problem

logger = logging.getLogger(__name__)


def handle_outages(app: FastAPI) -> None:
    app.add_exception_handler(DatabaseError, _respond)


def _respond(request: Request, error: Exception) -> Response:
    # SQLite reports damage as a plain DatabaseError. The other kinds are faults of the program.
    if not (isinstance(error, OperationalError) or type(error) is DatabaseError):
        raise error
    logger.error("The database failed a request: %s", error.orig)
    message = "The server cannot use its database, and its log says why. Try again shortly."
    return problem(HTTPStatus.SERVICE_UNAVAILABLE, message, headers={"Retry-After": "5"})
