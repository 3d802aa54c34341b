"""What can be said about Ray with no cluster running."""

import socket
from dataclasses import replace

import pytest

from bnode.service.scheduling.ray.cluster import MODEL_LABEL, resources_of
from bnode.service.server import open_service
from bnode.service.settings import StartupError


def node(started, model=None, gibs=(), cores=8, state="ALIVE"):
    return {
        "start_time_ms": started,
        "state": state,
        "labels": {MODEL_LABEL: model} if model else {},
        "resources_total": {"CPU": float(cores), "GPU": float(len(gibs))},
        "readings": {"mem": [cores << 30], "gpus": [{"memoryTotal": 1024 * gib} for gib in gibs]},
    }


def test_each_model_of_gpu_is_one_device_and_keeps_its_number_when_its_nodes_die():
    nodes = [
        node(1000, "A100", [80, 80]),
        node(900, "T4", [16], state="DEAD"),
        node(800, cores=0),
        node(1100, "A100", [40], cores=4),
    ]
    found = [
        (name, each.model, each.counts, each.device.memory_total_bytes)
        for name, each in resources_of(nodes).items()
    ]
    assert found == [
        ("cuda:0", "T4", [], None),
        ("cuda:1", "A100", [2, 1], 40 << 30),
        ("cpu", None, [8, 4], 4 << 30),
    ]


def refusal(settings, address, database_url="postgresql:///never-reached"):
    with pytest.raises(StartupError) as caught:
        open_service(replace(settings, ray_address=address, database_url=database_url))
    return str(caught.value)


@pytest.mark.parametrize(
    "address",
    ["auto", "ray://127.0.0.1:10001", "http://me:secret@127.0.0.1", "http://127.0.0.1:99999"],
)
def test_a_malformed_address_is_explained_and_never_quoted(settings, address):
    message = refusal(settings, address)
    assert "http://HOST:8265" in message
    assert address not in message


def test_what_ray_needs_is_named_at_the_start(settings, monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert "needs BNODE_DATABASE_URL" in refusal(settings, address, database_url=None)
        monkeypatch.setenv("RAY_AUTH_MODE", "token")
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "absent"))
        assert "Cannot read Ray's token" in refusal(settings, address)
        monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
        assert "does not answer" in refusal(settings, address)
