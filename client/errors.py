"""What the client raises."""

import httpx

from bnode.service.redaction import redact


class ClientError(RuntimeError):
    """A request that could not be made, or an answer that did not arrive whole."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class DisconnectedError(ClientError):
    """The server could not be reached, or the connection broke. Another try may succeed."""


class ApiError(ClientError):
    """The server refused the request. The message is its explanation, unless another is given."""

    def __init__(self, response: httpx.Response, message: str | None = None) -> None:
        problem = {}
        if response.headers.get("Content-Type") == "application/problem+json":
            response.read()
            problem = response.json()
        doubt = "is that a bnode server?"
        if response.status_code in (httpx.codes.BAD_GATEWAY, httpx.codes.GATEWAY_TIMEOUT):
            doubt = "a proxy there cannot reach the server. Is `bnode serve` running behind it?"
        stranger = f"{response.url} answered {response.status_code}: {doubt}"
        super().__init__(message or problem.get("detail", stranger))
        self.status: int = response.status_code
        self.errors: list[dict[str, str]] = problem.get("errors", [])
        """The `field` and `message` of each mistake in the request."""
