"""The predictor's entry point: `python -m bnode.service.prediction.process DEVICE`.

Each line of standard input names a task's folder, in JSON. Each line of standard output says that
a task is over: it is empty if the answer is in the folder, and is otherwise a Refusal.
"""

import json
import os
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

from bnode.service.redaction import filter_output, printable_lines, redact


def main(device: str) -> None:
    # A custom layer may print, which must not pass for a reply.
    replies = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(2, 1)
    filter_output(redact, printable_lines)
    folders: SimpleQueue[Path] = SimpleQueue()
    threading.Thread(target=_listen, args=[folders], daemon=True).start()

    # Not at the top: torch is slow to import, and the server may go meanwhile.
    from bnode.service.prediction.answer import answer

    while True:
        refusal = answer(folders.get(), device)
        print(refusal.model_dump_json() if refusal else "", file=replies)


def _listen(folders: SimpleQueue[Path]) -> None:
    """The system closes the pipe however the server ends, and then no task is worth finishing."""
    for line in os.fdopen(os.dup(0), "rb"):
        folders.put(Path(json.loads(line)))
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
