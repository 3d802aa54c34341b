"""The answer to any request while the database is away."""

import logging
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from sqlalchemy.exc import OperationalError

from bnode.service.routes.problems import problem

logger = logging.getLogger(__name__)


def handle_outages(app: FastAPI) -> None:
    app.add_exception_handler(OperationalError, _respond)


def _respond(request: Request, error: Exception) -> Response:
    logger.error("The database failed a request: %s", error.__cause__)
    message = "The server cannot use its database, and its log says why. Try again shortly."
    return problem(HTTPStatus.SERVICE_UNAVAILABLE, message, headers={"Retry-After": "5"})
