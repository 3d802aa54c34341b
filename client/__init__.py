"""The Python client and the `bnode` command."""

from bnode.client.api import Client
from bnode.client.documents import Dataset, Event, Job, Metrics, Report, Validation
from bnode.client.errors import ApiError, ClientError

__all__ = [
    "ApiError",
    "Client",
    "ClientError",
    "Dataset",
    "Event",
    "Job",
    "Metrics",
    "Report",
    "Validation",
]
