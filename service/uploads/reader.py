"""Makes a data set of a form's files.

They are read in a helper process, so that no parser can bloat or crash the server.
"""

import asyncio
import logging
import re
import unicodedata
from pathlib import Path, PurePosixPath

import psutil

from bnode.data.arrays import DataError
from bnode.data.catalog import BUILT_IN
from bnode.data.uploads.description import Submission
from bnode.data.uploads.limits import LimitError
from bnode.data.uploads.store import ID_PATTERN
from bnode.service.processes.helper import HelperError, HelperProcess
from bnode.service.routes.problems import InvalidRequestError
from bnode.service.uploads.form import Form, is_disk_full

CONVERT = "bnode.data.convert:convert"
MAX_NAME_CHARACTERS = 200

logger = logging.getLogger(__name__)


def read_submission(form: Form) -> Submission:
    """Checks the name and options of a form that has been received."""
    return Submission(name=_name(form), files=tuple(form.files), options=form.options().given())


async def read_upload(submission: Submission, paths: list[Path], scratch: Path) -> Path:
    """Converts the submission's files at `paths`, and returns the data set's folder in `scratch`.

    Raises a DataError for files that cannot be read, and an OSError if the disk is full.
    """
    unpacked, result = scratch / "unpacked", scratch / "dataset"
    unpacked.mkdir()
    result.mkdir()
    reader = HelperProcess(CONVERT, memory_limit_bytes=psutil.virtual_memory().total)
    try:
        await reader.call_async(
            submission, paths, unpacked, result, errors=[LimitError, DataError, OSError]
        )
    except (HelperError, OSError) as error:
        if is_disk_full(error):
            raise
        logger.error("The reader of an upload failed (%s).", error)
        cause = error if isinstance(error, HelperError) else type(error).__name__
        raise DataError(
            f"The reader crashed on {submission.files[0].name} ({cause}). The file may be "
            "damaged: save it again. The server's log may say more."
        ) from None
    finally:
        await asyncio.to_thread(reader.close)
    return result


def _name(form: Form) -> str:
    stem = PurePosixPath(re.sub(r"\.(gz|bz2|xz)$", "", form.files[0].name)).stem
    try:
        name = unicodedata.normalize("NFC", form.fields.get("name", b"").decode() or stem).strip()
    except UnicodeDecodeError:
        raise InvalidRequestError("name", "This is not UTF-8: send it as that.") from None
    if name in BUILT_IN:
        problem = "is a built-in data set"
    elif ID_PATTERN.fullmatch(name):
        problem = "has the form of an id"
    elif "/" in name or not name.strip(".") or any(unicodedata.category(c) == "Cc" for c in name):
        problem = "cannot be part of an address, as it is empty or has a slash or a control code"
    elif len(name) > MAX_NAME_CHARACTERS:
        problem = f"is over {MAX_NAME_CHARACTERS} characters"
    else:
        return name
    raise InvalidRequestError("name", f"{name!r:.60} {problem}: choose another name.")
