"""Where the home is, and how it is kept from the machine's other users.

Whatever writes into the home first calls `make_private` on it. Other users then reach nothing
below it, whichever modes the files there have.
"""

import errno
import logging
import os
import stat
from pathlib import Path

OTHERS = stat.S_IRWXG | stat.S_IRWXO

logger = logging.getLogger(__name__)


def home_folder(given: Path | None = None) -> Path:
    """The given folder, or else BNODE_HOME, or else `~/.bnode`. It need not exist."""
    return Path(given or os.environ.get("BNODE_HOME") or "~/.bnode").expanduser().resolve()


def make_private(folder: Path) -> None:
    """Makes the folder for its owner alone, or closes one that exists. Raises an OSError."""
    folder.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    mode = stat.S_IMODE(folder.stat().st_mode)
    if not mode & OTHERS:
        return
    if mode & stat.S_ISVTX:  # Closing a folder such as /tmp would break everyone's programs.
        raise PermissionError(errno.EPERM, "It is meant for all users", str(folder))
    try:
        folder.chmod(mode & ~OTHERS)
    except PermissionError:
        message = "It is open to other users, and only its owner can close it"
        raise PermissionError(errno.EPERM, message, str(folder)) from None
    logger.warning("%s was open to other users (mode %o), and is now private.", folder, mode)
