"""A Ray cluster's devices and jobs, through the HTTP API of its head.

Ray lets a job choose a model of GPU, but not a card. So `cuda:0`, `cuda:1`, ... each stand for all
the cards of one model, and `cpu` for all the cores.
"""

import os
import re
import ssl
from collections import defaultdict
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from bnode.service.devices import CPU, Device, NoSuchDeviceError, matching
from bnode.service.settings import StartupError, is_sendable

MODEL_LABEL = "ray.io/accelerator-type"
MEBIBYTE = 1 << 20
TIMEOUT_SECONDS = 5
# Ray lists no more.
MOST_NODES = 10_000
ADDRESS = re.compile(r"(?a)https?://([\w.-]+|\[[0-9a-f:]+\])(:(?P<port>\d{1,5}))?(/[\w./~-]*)?")


class RayError(ConnectionError):
    """A failed request to Ray. Its message continues "Ray, which" in a sentence."""


class Resource(NamedTuple):
    """One of the cluster's devices: all its cores, or all its GPUs of one model."""

    device: Device
    """The device. Its memory is what a job can count on, whichever node it gets."""
    counts: list[int]
    """The cards or cores of each living node."""
    model: str | None = None


class Cluster:
    """An `Inventory`. It answers from the last list of nodes, so that nobody waits for Ray."""

    fault = None

    def __init__(self, address: str) -> None:
        """`address` is that of the head node's dashboard."""
        if not (parts := ADDRESS.fullmatch(address)) or int(parts["port"] or 0) >= 1 << 16:
            raise StartupError(
                "BNODE_RAY_ADDRESS should be that of the head's dashboard, as in "
                "http://HOST:8265. A token belongs in RAY_AUTH_TOKEN."
            )
        self.address, token = address.rstrip("/"), _token()
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=TIMEOUT_SECONDS,
            # A proxy that is meant for the internet must not see the token.
            trust_env=False,
            verify=ssl.create_default_context(),
        )
        self.resources: dict[str, Resource] = {}
        self.outage: RayError | None = None
        self.refresh()
        if self.outage:
            raise StartupError(
                f"Cannot use Ray at {self.address}, which {self.outage}: check BNODE_RAY_ADDRESS "
                "and that the head runs with its dashboard."
            )

    def refresh(self) -> None:
        try:
            self.resources, self.outage = resources_of(self._nodes()), None
        except RayError as error:
            self.outage = error

    def candidates(self, request: str) -> list[str]:
        names = list(self.resources)
        if found := matching(request, [name for name in names if name != CPU]):
            return found
        raise NoSuchDeviceError(
            f"The Ray cluster has no device {request}: choose from {', '.join(names)}, or add a "
            "node that has it."
        )

    def describe(self) -> list[Device]:
        return [resource.device for resource in self.resources.values()]

    def _nodes(self) -> list[dict[str, Any]]:
        """All nodes, dead ones too, each with the `readings` of memory that it has reported."""
        # The second list forgets what a node had when it dies.
        listed = self._ask("GET", f"/api/v0/nodes?detail=true&limit={MOST_NODES}")
        match listed, self._ask("GET", "/nodes?view=summary"):
            case {"data": {"result": {"result": list(nodes)}}}, {"data": {"summary": list(rows)}}:
                readings = {row["raylet"]["nodeId"]: row for row in rows}
                return [node | {"readings": readings.get(node["node_id"], {})} for node in nodes]
        raise RayError("has no list of nodes at that address")

    def job(self, submission_id: str) -> dict[str, Any] | None:
        return self._ask("GET", f"/api/jobs/{submission_id}")

    def submit(self, request: dict[str, Any]) -> None:
        """Submits a Ray job. Ray refuses a second with the same `submission_id`."""
        self._ask("POST", "/api/jobs/", request)

    def stop(self, submission_id: str) -> None:
        self._ask("POST", f"/api/jobs/{submission_id}/stop")

    def _ask(self, method: str, path: str, body: object = None) -> dict[str, Any] | None:
        try:
            response = self._http.request(method, path, json=body)
        except httpx.HTTPError as error:
            raise RayError(f"does not answer ({error})") from None
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise RayError(
                "refuses the server's token (put the cluster's in RAY_AUTH_TOKEN, or set "
                "RAY_AUTH_MODE=disabled if it has none)"
            )
        if not response.is_success:
            raise RayError(f"answers {response.status_code} ({last_line(response.text)})")
        try:
            return dict(response.json())
        except (TypeError, ValueError):
            raise RayError("does not answer as Ray's dashboard would") from None


def resources_of(nodes: list[dict[str, Any]]) -> dict[str, Resource]:
    """The nodes' devices by name. A GPU model keeps its number when its nodes have died."""
    by_model = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node["start_time_ms"]):
        if _count(node, "GPU"):
            by_model[node["labels"].get(MODEL_LABEL)].append(node)
    found = [_gpus(f"cuda:{index}", *entry) for index, entry in enumerate(by_model.items())]
    found.append(_cores([node for node in nodes if _count(node, "CPU")]))
    return {resource.device.id: resource for resource in found}


def _gpus(name: str, model: str | None, nodes: list[dict[str, Any]]) -> Resource:
    counts = [_count(node, "GPU") for node in _living(nodes)]
    cards = (card for node in _living(nodes) for card in node["readings"].get("gpus") or ())
    sizes = [card["memoryTotal"] * MEBIBYTE for card in cards]
    return Resource(_device(name, f"{sum(counts)} × {model or 'GPU'}", sizes), counts, model)


def _cores(nodes: list[dict[str, Any]]) -> Resource:
    counts = [_count(node, "CPU") for node in _living(nodes)]
    sizes = [node["readings"]["mem"][0] for node in _living(nodes) if "mem" in node["readings"]]
    return Resource(_device(CPU, f"{sum(counts)} × core", sizes), counts)


def _device(name: str, words: str, sizes: list[int]) -> Device:
    smallest = min(filter(None, sizes), default=None)
    return Device(
        id=name, name=f"{words} in Ray", memory_total_bytes=smallest, memory_used_bytes=None
    )


def _living(nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [node for node in nodes if node["state"] == "ALIVE"]


def _count(node: dict[str, Any], resource: str) -> int:
    return int(node["resources_total"].get(resource, 0))


def last_line(text: str) -> str:
    """The last line of one of Ray's tracebacks or logs, which holds its cause."""
    return text.strip().rpartition("\n")[2][:300]


def _token() -> str:
    """Ray's token, from where Ray's own commands take it. Empty if there is none."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return ""
    token, named = os.environ.get("RAY_AUTH_TOKEN", ""), os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(named or "~/.ray/auth_token").expanduser()
    try:
        if not token and (named or path.exists()):
            token = path.read_text("latin-1")
    except OSError as error:
        raise StartupError(
            f"Cannot read Ray's token from {path} ({error.strerror}): check RAY_AUTH_TOKEN_PATH."
        ) from None
    if not is_sendable(token := token.strip()):
        raise StartupError("Ray's token is not printable ASCII: copy it from the head again.")
    return token
