"""What can go wrong in taking in files, as the API says it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from fastapi import HTTPException
from starlette.requests import ClientDisconnect

from bnode.data.arrays import DataError
from bnode.data.uploads.limits import LimitError
from bnode.service.routes.problems import InvalidRequestError


@contextmanager
def explaining_refusals() -> Iterator[None]:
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
