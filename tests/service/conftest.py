from contextlib import closing

import pytest

from bnode.service.database import jobs
from bnode.service.scheduling.admission import Admission
from bnode.service.server import open_service
from bnode.service.settings import Settings
from bnode.spec.resolve import examine
from tests.serving import SMALL_JOB


@pytest.fixture
def service(tmp_path):
    """A home and its database, with no server."""
    opened = open_service(Settings.from_environment(tmp_path))
    with closing(opened.database):
        yield opened


@pytest.fixture
def enqueue(service):
    def enqueue(device="cpu"):
        document = SMALL_JOB | {"run": SMALL_JOB["run"] | {"device": device}}
        resolved = examine(document, service.catalog.describe)
        with service.database.writing() as session:
            return jobs.submit(session, Admission(resolved, [device], 10**8), "", None).id

    return enqueue
