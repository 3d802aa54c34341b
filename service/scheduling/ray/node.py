"""What Ray runs on a node: it checks that the node is set up, and becomes the worker."""

import os
import sys
from importlib import metadata

from bnode.service.settings import Settings
from bnode.service.worker import process as worker


def main(job_id: str, attempt: str) -> None:
    settings = Settings.from_environment()
    if (ours := metadata.version("bnode")) != (servers := os.environ["BNODE_SERVER_VERSION"]):
        raise SystemExit(f"This node has bnode {ours}: install the server's, which is {servers}")
    if settings.database_url is None:
        raise SystemExit("This node has no BNODE_DATABASE_URL: set it before `ray start`")
    try:
        # Ray's own log would be lost with the node.
        with settings.log_file(job_id).open("ab") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
    except OSError as error:
        raise SystemExit(
            f"This node cannot write to the server's home: mount it at {settings.home}. {error}"
        ) from None
    worker.main(job_id, attempt)


if __name__ == "__main__":
    main(*sys.argv[1:])
