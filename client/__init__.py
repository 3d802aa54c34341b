"""The Python client and the `bnode` command."""

from bnode.client.api import Client, Event
from bnode.client.errors import ApiError, ClientError

__all__ = ["ApiError", "Client", "ClientError", "Event"]
