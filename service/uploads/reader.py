"""Reads an upload in a helper process, so that no parser can bloat or crash the server."""

import logging
from pathlib import Path

import psutil

from bnode.data.arrays import DataError
from bnode.data.uploads.description import Submission
from bnode.data.uploads.limits import LimitError
from bnode.service.processes.helper import HelperError, HelperProcess
from bnode.service.uploads.refusals import is_disk_full

CONVERT = "bnode.data.convert:convert"

logger = logging.getLogger(__name__)


async def read_upload(submission: Submission, scratch: Path) -> Path:
    """Converts the files that a Form left in `scratch`, and returns the data set's folder."""
    paths = [scratch / str(number) for number in range(len(submission.files))]
    unpacked, result = scratch / "unpacked", scratch / "dataset"
    unpacked.mkdir()
    result.mkdir()
    with HelperProcess(CONVERT, memory_limit_bytes=psutil.virtual_memory().total) as reader:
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
    return result
