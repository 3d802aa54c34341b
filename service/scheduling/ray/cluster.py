"""The devices of a Ray cluster.

Ray lets a job choose a model of GPU, but not a card. So `cuda:0`, `cuda:1`, ... each stand for all
the cards of one model, and `cpu` for all the cores.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from bnode.service.devices import CPU, Device, NoSuchDeviceError, matching
from bnode.service.scheduling.ray.head import Head, RayError
from bnode.service.settings import StartupError

MODEL_LABEL = "ray.io/accelerator-type"
MEBIBYTE = 1 << 20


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

    def __init__(self, head: Head) -> None:
        self.head = head
        self.resources: dict[str, Resource] = {}
        self.outage: RayError | None = None
        self.refresh()
        if self.outage:
            raise StartupError(
                f"Cannot use Ray at {head.address}, which {self.outage}: check BNODE_RAY_ADDRESS "
                "and that the head runs with its dashboard."
            )

    def refresh(self) -> None:
        try:
            self.resources, self.outage = resources_of(self.head.nodes()), None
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
