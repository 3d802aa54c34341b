"""The entry point of the process that reads an upload. The submission comes on standard input."""

import errno
import sys
from pathlib import Path

from bnode.data.arrays import DataError
from bnode.data.uploads.description import Submission
from bnode.data.uploads.limits import LimitError

RESULT_FOLDER = "dataset"
REFUSAL_FILE = "refusal.txt"
REFUSALS = {3: LimitError, 4: DataError}
"""By the exit status that reports each. The message is then in REFUSAL_FILE."""
DISK_FULL = 5


def main(scratch: Path) -> int:
    # Not at the top: the server imports this module for its constants.
    from bnode.data.convert import convert

    submission = Submission.model_validate_json(sys.stdin.buffer.read())
    paths = [scratch / str(number) for number in range(len(submission.files))]
    unpacked, result = scratch / "unpacked", scratch / RESULT_FOLDER
    try:
        unpacked.mkdir()
        result.mkdir()
        convert(submission, paths, unpacked, result)
    except DataError as error:
        (scratch / REFUSAL_FILE).write_text(str(error), "utf-8", errors="backslashreplace")
        return next(status for status, kind in REFUSALS.items() if isinstance(error, kind))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return DISK_FULL
        raise
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
