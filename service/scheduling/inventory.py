"""The devices that jobs are admitted to: this machine's, or a cluster's."""

from bnode.service.devices import Hardware
from bnode.service.scheduling.ray.cluster import Cluster

Inventory = Hardware | Cluster
