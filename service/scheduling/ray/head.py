"""The HTTP API of a Ray cluster's head: its jobs and its list of nodes."""

import os
import re
import ssl
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx

from bnode.service.settings import StartupError, is_sendable

TIMEOUT_SECONDS = 5
# Ray lists no more.
MOST_NODES = 10_000
ADDRESS = re.compile(r"(?a)https?://([\w.-]+|\[[0-9a-f:]+\])(:(?P<port>\d{1,5}))?(/[\w./~-]*)?")


class RayError(ConnectionError):
    """A failed request to Ray. Its message continues "Ray, which" in a sentence."""


class Head:
    """A client of the head node's dashboard."""

    def __init__(self, address: str) -> None:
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

    def nodes(self) -> list[dict[str, Any]]:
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
