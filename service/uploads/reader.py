"""Reads an upload in a process of its own, so that no parser can bloat or crash the server."""

import asyncio
import errno
import os
import sys
from pathlib import Path

from bnode.data.arrays import DataError
from bnode.data.uploads.description import Submission
from bnode.service.settings import environment_without_token
from bnode.service.uploads import child_main


async def read_upload(submission: Submission, scratch: Path) -> Path:
    """The finished folder, made from the files that a Form left in `scratch`."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", child_main.__name__, scratch),
        stdin=asyncio.subprocess.PIPE,
        env=environment_without_token(),
    )
    try:
        await child.communicate(submission.model_dump_json().encode())
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode in child_main.REFUSALS:
        message = (scratch / child_main.REFUSAL_FILE).read_text("utf-8")
        raise child_main.REFUSALS[child.returncode](message)
    if child.returncode == child_main.DISK_FULL:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if child.returncode != 0:
        raise DataError(
            f"The reader crashed on {submission.files[0].name} (status {child.returncode}). The "
            "file may be damaged: save it again. The server's log may say more."
        )
    return scratch / child_main.RESULT_FOLDER
