"""The entry point of the process that scores a running job. It prints each report as a line."""

import json
import logging
import os
import sys
import threading

# Any higher, and a job that keeps every core busy would leave it no time at all.
NICENESS = 5


def main(job_id: str) -> None:
    os.nice(NICENESS)
    threading.Thread(target=_end_with_worker, daemon=True).start()
    logging.basicConfig(format="%(asctime)s %(levelname)s Live report: %(message)s")
    # Whatever a custom layer prints must go to the log, and not in among the reports.
    reports = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Not at the top: importing torch takes seconds, in which the above must already hold.
    from bnode.service.live.refreshing import refreshed_reports

    for evaluation in refreshed_reports(job_id):
        print(json.dumps(evaluation.model_dump()), file=reports, flush=True)


def _end_with_worker() -> None:
    """The worker holds the other end of standard input, which closes however the worker ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
