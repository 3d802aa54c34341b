"""The compose files, as compose itself reads them. That needs no engine."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.programs import require_program

CHECKOUT = Path(__file__).parents[1]
DOCKER = CHECKOUT / "docker"
SECRETS = {
    "compose.yaml": ["BNODE_TOKEN"],
    "compose.yaml compose.cuda.yaml": ["BNODE_TOKEN"],
    "compose.cluster.yaml": [
        *("BNODE_TOKEN", "POSTGRES_PASSWORD", "RAY_AUTH_TOKEN", "S3_ACCESS_KEY", "S3_SECRET_KEY")
    ],
}


def read(files, secrets):
    command = [require_program("docker-compose"), "--env-file", os.devnull]
    command += [f"--file={DOCKER / name}" for name in files.split()]
    environment = {name: f"given-{name}" for name in secrets}
    return subprocess.run(
        [*command, "config", "--format=json"], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("files", SECRETS)
def test_no_secret_has_a_default(files):
    for missing in SECRETS[files]:
        result = read(files, set(SECRETS[files]) - {missing})
        assert result.returncode
        assert f"required variable {missing}" in result.stderr


@pytest.mark.parametrize("files", SECRETS)
def test_only_the_api_is_published_and_secrets_stay_in_the_environment(files):
    result = read(files, SECRETS[files])
    assert (result.returncode, result.stderr) == (0, "")
    stages = re.findall(r"^FROM runtime AS (\w+)", (DOCKER / "Dockerfile").read_text(), re.M)
    for name, service in json.loads(result.stdout)["services"].items():
        is_server = name == "server"
        assert [port["host_ip"] for port in service.get("ports", [])] == ["127.0.0.1"] * is_server
        assert ("BNODE_TOKEN" in service.pop("environment")) == is_server
        assert "given-" not in json.dumps(service)
        assert "build" not in service or service["build"]["target"] in stages


def test_the_build_gets_what_the_wheel_needs_and_no_more():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    folders = project["tool"]["hatch"]["build"]["only-include"]
    admitted = re.findall(r"^!(.+)", (DOCKER / "Dockerfile.dockerignore").read_text(), re.M)
    assert set(admitted) == {*folders, "pyproject.toml", project["project"]["readme"]}
