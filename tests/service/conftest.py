from contextlib import closing
from dataclasses import replace

import pytest

from bnode.service.database import jobs
from bnode.service.scheduling.admission import Admission
from bnode.service.server import open_service
from bnode.service.settings import Settings
from bnode.spec.network.resolve import examine
from tests.postgres import Postgres
from tests.serving import SMALL_JOB


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture
def backend():
    """A module or a test may name another."""
    return "sqlite"


@pytest.fixture
def settings(tmp_path, backend, request):
    url = request.getfixturevalue("postgres").new_database() if backend == "postgres" else None
    return replace(Settings.from_environment(tmp_path), database_url=url)


@pytest.fixture
def service(settings):
    """A home and its database, with no server."""
    opened = open_service(settings)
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
