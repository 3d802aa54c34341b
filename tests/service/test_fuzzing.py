"""No request gets a 5xx. With BNODE_TEST_FUZZ_SECONDS set, schemathesis goes on for that long."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.serving import SMALL_JOB, idle_server

SECONDS = os.environ.get("BNODE_TEST_FUZZ_SECONDS")
# A route that starts a process takes seconds for a request, so only the long run has those.
SLOW = r"predict|images|\.nc|datasets$"
SHORT = f"--phases examples,fuzzing --max-examples 8 --exclude-path-regex {SLOW}"
CONFIGURATION = """
headers = {{ Authorization = "{authorization}" }}
dictionaries.finished.values = ["{finished}"]
dictionaries.spare.values = {spare}
parameters."path.job_id" = {{ dictionary = "finished", probability = 0.8 }}

# The finished job must stay so, and a queued one's events would never end.
[[operations]]
include-method = "DELETE"
parameters."path.job_id" = {{ dictionary = "spare", probability = 0.5 }}
[[operations]]
include-path-regex = "resume|cancel"
parameters."path.job_id" = {{ dictionary = "spare", probability = 0.8 }}
[[operations]]
include-path-regex = "events"
parameters.job_id = "{finished}"
"""
EXTREMES = [0, -1, 2**31 - 1, 65536, 10**400, 1e308, 5e-324, "", "\0", "9" * 5000, None, [], {}]


@pytest.fixture(scope="module")
def target(server, finished_job, tmp_path_factory):
    """A copy of the shared home. Its data folder is a file, so nothing can be downloaded."""
    home = tmp_path_factory.mktemp("fuzzed") / "home"
    shutil.copytree(server.home, home, ignore=shutil.ignore_patterns("bnode.sqlite*", "uploads"))
    with (
        closing(sqlite3.connect(server.home / "bnode.sqlite")) as original,
        closing(sqlite3.connect(home / "bnode.sqlite")) as copy,
    ):
        original.backup(copy)
    with idle_server(home, data_folder=home / "token") as idle:
        yield idle


@pytest.mark.timeout(0 if SECONDS else 300)
def test_schemathesis_finds_no_server_error(target, finished_job, tmp_path):
    spare = [target.client.cancel(target.client.submit(SMALL_JOB)["id"])["id"] for _ in range(20)]
    authorization = target.http.headers["Authorization"]
    (tmp_path / "schemathesis.toml").write_text(
        CONFIGURATION.format(authorization=authorization, finished=finished_job["id"], spare=spare)
    )
    options = "--checks not_a_server_error --suppress-health-check all --warnings off "
    options += "--max-redirects 3 --request-timeout 120 --no-color "
    options += f"--max-time {SECONDS} --continue-on-failure" if SECONDS else f"--seed 1 {SHORT}"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{target.url}/openapi.json"]
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    assert subprocess.call([*command, *options.split()], cwd=tmp_path, env=environment) == 0


def changed(data, node):
    """With one value, at any depth, replaced."""
    if not (node and isinstance(node, dict | list)):
        return data.draw(st.sampled_from(EXTREMES))
    key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    copy = node.copy()
    copy[key] = changed(data, node[key])
    return copy


@settings(max_examples=5000 if SECONDS else 100)
@given(st.data())
def test_a_spec_with_an_extreme_value_is_queued_or_refused(target, finished_job, data):
    """The OpenAPI document calls a spec an object, so schemathesis seldom gets far into one."""
    response = target.http.post("/v1/jobs", json=changed(data, finished_job["spec"]))
    assert response.status_code in (201, 422), response.text
    if response.is_success:
        target.client.delete(response.json()["id"])
